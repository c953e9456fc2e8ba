"""Under Triton's interpreter, each kernel stays inside its tensors and passes `verify`."""

import dataclasses
import os
from pathlib import Path

import numpy as np
import pytest
from cli_support import succeed
from seeded_calls import TARGETS, draw, draw_pins, sampled

import tilewright as tw
from tilewright._cli.call_words import parse_call, parse_named
from tilewright._golden import ascend, inputs
from tilewright._golden.calls import Call
from tilewright._golden.cases import read_cases
from tilewright._ops import family_of
from tilewright._triton import toolchain, trial
from tilewright._triton.calls import program_for, served
from tilewright._triton.standalone.launch import run

pytestmark = pytest.mark.usefixtures("loaded")
FUSED = "dequant_swiglu_quant"


def verified(call, folder, target, pins=None, drawing=None):
    """Returns the strategy."""
    trial.write_golden(call, drawing or inputs.drawing(call, 0), folder)
    strategy, wrong, _ = trial.run_on_golden(call, folder, target, pins)
    succeed("verify", folder / "actual", folder / "golden")
    assert wrong == []
    return strategy


def results_of(call, target="ascend910b:2", pins=None):
    program, _ = program_for(call.op, call.without_data().arguments, target, pins)
    return tuple(run(program, toolchain.kernels(), call.tensors).values())


SEEDED = [(op, n) for op in served() for n in range(6 if family_of(op) == "elementwise" else 24)]


@pytest.mark.parametrize(("op", "seed"), sampled(SEEDED))
def test_seeded_calls(op, seed, tmp_path):
    call = draw(op, seed, [3000, 100_000, 3000][seed % 3])
    target = f"{TARGETS[seed % 2]}:{[3, 2, 5][seed % 3]}"
    verified(call, tmp_path, target, draw_pins(call, target, seed) if seed % 3 == 2 else None)


SCALES = "weight_scale=float32:3x{0} activation_scale=float32:7 group_sizes=4,0,2"
STRATEGIES = [
    ("whole_rows", f"{FUSED} int32:7x2002 {SCALES.format(2002)} smooth_scale=float16:3x1001", ""),
    ("held_rows", f"{FUSED} int32:7x10246 {SCALES.format(10246)} bias=int32:10246", ""),
    ("held_rows", f"{FUSED} bfloat16:3x28678 gate=even clamp=7.0 alpha=1.702 linear_bias=1.0", ""),
    ("two_passes", f"{FUSED} int32:7x100002 {SCALES.format(100002)} gate=second", ""),
    ("segments", f"{FUSED} float16:5x20002 scale=float32:10001 offset=float32:10001", ""),
    ("held_rows", "dynamic_quant float16:5x20001 smooth_scale=float32:20001", ""),
    ("two_passes", "dynamic_quant bfloat16:5x1001", "rows_per_tile=2 segment=96"),
    *(
        (strategy, f"{op} float32:{shape}", pins)
        for op in ("sum", "var_mean", "argmax", "min_with_index")
        for strategy, shape, pins in [
            ("whole_rows", "301x37 axis=1", ""),
            ("split_rows", "6x1001 axis=1", "segment=96 segments_per_group=11"),
            ("shared_rows", "70001 axis=0", ""),
            ("whole_columns", "3x37x301 axis=1", ""),
            ("split_columns", "1001x70 axis=0", "segment=96 segments_per_group=11"),
            ("shared_columns", "20001x7 axis=0", ""),
        ]
    ),
    *((f"{kind}_rows", f"{op} bfloat16:3x{width}", "")
      for op in ("softmax", "log_softmax", "layer_norm", "rms_norm")
      for kind, width in [("whole", 1001), ("shared", 30001)]),
    ("whole_columns", "softmax float16:37x301 axis=0", ""),
    ("shared_columns", "softmax float16:3001x70 axis=0", ""),
    ("whole_rows", "add_rms_norm_quant bfloat16:9x1001 bfloat16:9x1001 float32:1001", ""),
    ("shared_rows", "add_rms_norm_quant float16:3x20001 float16:3x20001 float32:20001", ""),
    ("transposed_tiles", "transpose int8:3x301x403 perm=0,2,1", ""),
    ("n_last", "transpose float32:31x43x37 perm=1,0,2", ""),
    ("cube", "matmul bfloat16:130x70.T bfloat16:101x130.T bias=float32:101", "baseK=32"),
    ("cube", "quant_matmul int8:2x1x70x99 int8:3x99x41 float32:70 float32:41", ""),
    ("cube", "grouped_matmul float16:70x99 float16:4x99x41 group_sizes=33,0,1,30", ""),
    ("cube+split_k_workspace", "matmul float32:5x70001 float32:70001x7 add=float16:5x7", ""),
    ("cube+split_k_workspace", "quant_matmul int8:5x70001 int8:7x70001.T out_dtype=int32", ""),
    ("streamed", "gelu bfloat16:30001", ""),
    ("hoisted", "add float16:301x103 float16:103", ""),
]  # fmt: skip


@pytest.mark.parametrize(("strategy", "words", "pins"), STRATEGIES)
def test_each_strategy(strategy, words, pins, tmp_path):
    op, *words = words.split()
    pins = parse_named(pins.split())
    assert verified(parse_call(op, words), tmp_path, "ascend910b:3", pins) == strategy


@pytest.mark.parametrize("columns_first", [False, True])
@pytest.mark.parametrize(("across", "along"), [(2, 3), (4, 4), (3, 5)])
def test_serpentine_and_stagger_take_each_tile_once(across, along, columns_first):
    """Only large products get such orders from the planner, so this one's is set by hand."""
    random = np.random.default_rng(0)
    a, b = random.integers(-128, 128, (2, 230, 230), np.int8)
    call = Call("quant_matmul", {"a": a, "b": b[:, :200], "out_dtype": "int32"})
    pins = {"baseM": 32, "baseN": 32}
    program, _ = program_for(call.op, call.without_data().arguments, "ascend910b:5", pins)
    program["launches"][0]["values"].update(
        ACROSS=across, ALONG=along, COLUMNS_FIRST=columns_first, SERPENTINE=True, STAGGER=True
    )
    y = run(program, toolchain.kernels(), call.tensors)["y"]
    assert (y == a.astype(int) @ b[:, :200]).all()


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("width", [2048, 4224, 5120, 14336, 28672])
def test_the_fused_kernel_reads_its_input_once(width, target, loaded):
    call = parse_call(FUSED, [f"int32:3x{2 * width}", f"weight_scale=float32:{2 * width}"])
    results_of(call.filled(inputs.drawing(call, 0)), target)
    assert loaded[3, 2 * width] == 3 * 2 * width


def assert_has_the_ascend_bits(call):
    for ours, recipe in zip(results_of(call), ascend.dequant_swiglu_quant(call), strict=True):
        np.testing.assert_array_equal(ours, recipe, strict=True)


@pytest.mark.parametrize("seed", sampled(range(60)))
def test_the_fused_kernel_has_the_bits_of_the_ascend_arithmetic(seed):
    given = draw(FUSED, 100 + seed, 100_000).arguments
    call = Call(FUSED, {name: given[name] for name in given if name not in ("scale", "offset")})
    assert_has_the_ascend_bits(call.filled(inputs.drawing(call, seed)))


LIST = os.environ.get("TILEWRIGHT_CASES")


@pytest.mark.skipif(not LIST, reason="CASES names no list")
@pytest.mark.parametrize("number", sampled(range(50)))
def test_public_cases(number, tmp_path):
    case = read_cases(Path(LIST))[number]
    fewer = {
        name: tw.Spec([min(spec.shape[0], 48), *spec.shape[1:]], spec.dtype)
        for name, spec in case.call.tensors.items()
        if name in ("x", "activation_scale")
    }
    case = dataclasses.replace(case, call=Call(FUSED, case.call.arguments | fewer))
    verified(case.call, tmp_path, TARGETS[number % 2], drawing=case.drawing(0))
    assert_has_the_ascend_bits(case.fill())


@pytest.mark.parametrize("width", [40, 30_001])
@pytest.mark.parametrize("op", ["dynamic_quant", "max_with_index", "argmin", "sum", "softmax"])
def test_rows_that_are_zero_or_not_finite_give_what_the_operator_does(op, width):
    x = np.zeros((5, width), np.float32)
    x[1, [7, -2]], x[2, 3], x[3, :-1], x[4] = np.nan, np.inf, -np.inf, -np.inf
    options = {} if op == "dynamic_quant" else {"axis": 1}
    wanted = getattr(tw, op)(x, **options)
    wanted = wanted if isinstance(wanted, tuple) else (wanted,)
    for ours, own in zip(results_of(Call(op, {"x": x} | options)), wanted, strict=True):
        np.testing.assert_allclose(ours, own, rtol=1e-6)


def test_groups_that_are_negative_or_too_large_stay_inside_the_tensors():
    x, smooth = np.ones((6, 64), np.float32), np.arange(1, 4, dtype=np.float32).repeat(64)
    sizes = np.array([-5, 2, 2**40])
    call = Call(
        "dynamic_quant", {"x": x, "smooth_scale": smooth.reshape(3, 64), "group_sizes": sizes}
    )
    assert (results_of(call)[1].ravel() * 127).round().tolist() == [2, 2, 3, 3, 3, 3]


@pytest.mark.parametrize("op", ["dynamic_quant", "softmax", "transpose", "exp"])
def test_no_rows(op):
    assert results_of(Call(op, {"x": np.ones((0, 64), np.float32)}))[0].size == 0
