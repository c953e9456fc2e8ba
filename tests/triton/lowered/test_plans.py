"""What the planner says fits does, in Huawei's compiler, with its double buffering."""

import pytest
from seeded_calls import TARGETS, draw, draw_pins, sampled

from tilewright._cli.call_words import parse_call
from tilewright._ops import family_of
from tilewright._triton import lowering, toolchain
from tilewright._triton.calls import program_for, served
from tilewright._triton.examples import example_calls


def assert_lowers(call, target, pins=None):
    program, plan = program_for(call.op, call.arguments, target, pins)
    outcomes = list(lowering.lower_program(program, toolchain.kernels(), target))
    assert outcomes
    for one in outcomes:
        assert (one.error, one.overflow, one.lost_double_buffering) == (None, None, False), plan
        assert one.buffers
    return plan, outcomes


SEEDED = [(op, n) for op in served() for n in range(2 if family_of(op) == "elementwise" else 12)]


@pytest.mark.parametrize(("op", "seed"), sampled(SEEDED))
def test_seeded_plans(op, seed):
    call = draw(op, seed, [30_000_000, 300_000_000, 100_000][seed % 3])
    target = TARGETS[seed % 2]
    assert_lowers(call, target, draw_pins(call, target, seed) if seed >= 8 else None)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("words", sampled(example_calls(are_small=False)), ids=" ".join)
def test_the_calls_of_try_kernels(words, target):
    assert_lowers(parse_call(words[0], words[1:]), target)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    "words",
    [
        "matmul float16:1x4096 float16:4096x4096",
        "matmul float16:1x40960 float16:40960x1",
        "matmul float16:8x1x128 float16:8x128x512",
        "matmul float16:512x512 float16:512",
        "matmul float16:512 float16:512",
        "matmul float16:70x1 float16:1x70",
        "quant_matmul int8:1x4096 int8:1024x4096.T float32:1 float32:1024",
        "grouped_matmul bfloat16:1x512 bfloat16:8x768x512.T int64:8",
        "dequant_swiglu_quant int32:1x28672",
        "argmax float32:1x151936 axis=1",
        "sum float32:1x300 axis=0",
        "add_rms_norm_quant float16:1x4096 float16:1x4096 float16:4096",
        "transpose float32:1x1",
        "clip int32:1 hi=inf",
    ],
)
def test_axes_of_one_element(words, target):
    assert_lowers(parse_call(words.split()[0], words.split()[1:]), target)


def test_a_tile_with_more_fibers_than_there_are():
    assert_lowers(parse_call("softmax", ["float32:1x999"]), "ascend910b", {"fibers_per_tile": 2})


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    "words",
    [
        "dequant_swiglu_quant int32:4096x10240 weight_scale=float32:10240",
        "dequant_swiglu_quant int32:4096x57344 weight_scale=float32:57344",
        "softmax bfloat16:32768x4096",
        "transpose float32:8192x8192",
        "matmul bfloat16:16384x8192 bfloat16:16384x8192.T",
        "quant_matmul int8:16384x8192 int8:8192x16384 float32:16384 float32:16384",
    ],
)
def test_the_compiler_doubles_what_the_plan_does(words, target):
    op, *words = words.split()
    plan, [lowered] = assert_lowers(parse_call(op, words), target)
    first = next(one for one in plan.to_dict()["allocations"] if one["name"] in ("x", "a"))
    doubled = [one for one in lowered.buffers if len(one.addresses) == 2]
    assert sum(one.bytes for one in doubled if one.memory == first["memory"]) >= first["bytes"]
    if "matmul" in op:
        assert all(lowered.used[memory] == plan.buffers[memory] for memory in ("L1", "L0C"))
        assert plan.tiling["serpentine"] == plan.tiling["stagger"] == 1
