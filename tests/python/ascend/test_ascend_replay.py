"""A replay gives the CPU's results through the plan's own buffers."""

import numpy as np
import pytest
import torch
from random_calls import ARCHITECTURES, FAMILIES, random_call
from support import assert_same_bits, codes, fused_inputs, normal, ones, refused

import tilewright as tw
from tilewright import _reference


def replay_and_judge(target, op, *args, **options):
    results, report = tw.replay(op, *args, target=target, **options)
    assert tw.check_plan(report.plan) == []
    if "matmul" in op and args[0].dtype != np.int8:
        assert all(_reference.judge(op, results, *args, **options)), report.plan
    else:
        assert_same_bits(results, getattr(tw, op)(*args, **options))
    return report


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("target", ARCHITECTURES)
def test_random_calls(target, family):
    for seed in range(60):
        most = 1e7 if family == "product" else 6e5
        call = random_call(family, [ARCHITECTURES.index(target), seed], 10, most, with_data=True)
        replay_and_judge(target, call.op, *call.args, **call.options)


def floats(*shape, dtype="float32"):
    return lambda random: normal(random, shape, dtype)


def bytes_of(*shape):
    return lambda random: codes(random, shape)


GIVEN = {"mean": ones(3), "var": ones(3)}
VECTOR_STRATEGIES = [
    ("stream", "swiglu", [floats(3, 40_002)], {}),
    ("short_rows", "dynamic_quant", [floats(700, 300)], {"block": 128}),
    ("row_per_core", "dynamic_quant", [floats(50, 8001, dtype="bfloat16")], {}),
    ("two_pass", "dequant_swiglu_quant", [floats(3, 50_002)], {"gate": "even"}),
    ("short_rows", "var_mean", [floats(5000, 7)], {"axis": 1}),
    ("row_per_core", "layer_norm", [floats(50, 4099)], {}),
    ("segments_in_turn", "var", [floats(192, 3, 7001)], {"axis": (1, 2)}),
    ("group_reduce", "var_mean", [floats(30, 3, 111, 111)], {"axis": (0, 2, 3)}),
    ("group_reduce", "max_with_index", [floats(2, 300_001)], {"axis": 1}),
    ("two_pass", "softmax", [floats(2, 151_936)], {}),
    ("two_pass", "add_rms_norm_quant", [floats(3, 70_001)] * 2 + [floats(70_001)], {}),
    ("stream", "batch_norm", [floats(4, 3, 99, 99)], GIVEN),
    ("column_stream", "batch_norm", [floats(9000, 3)], GIVEN),
    ("columns_per_core", "argmin", [floats(3, 150, 1001)], {"axis": 1}),
    ("column_segments_in_turn", "sum", [floats(192, 2100, 9)], {"axis": 1}),
    ("column_group_reduce", "argmax", [floats(40_000, 33)], {"axis": 0}),
    ("column_two_pass", "log_softmax", [floats(3000, 100)], {"axis": 0}),
    ("copy", "transpose", [floats(1001, 301)], {"perm": (0, 1)}),
    ("n_last", "transpose", [floats(300, 101, 35)], {"perm": (1, 0, 2)}),
    ("cube", "quant_matmul", [bytes_of(300, 520), bytes_of(520, 777)], {}),
    ("cube+resident_b", "matmul", [floats(40_000, 40), floats(40, 24)], {}),
    ("cube+split_k_in_order", "matmul", [floats(96, 17, 4100), floats(96, 4100, 5)], {}),
    ("cube+split_k_workspace", "matmul", [floats(20, 70_000), floats(70_000, 9)], {}),
    (
        "cube+split_k_atomic",
        "matmul",
        [floats(20, 70_000), floats(70_000, 9)],
        {"precision": "fast"},
    ),
]
STRATEGIES = [
    *((target, *case) for target in ARCHITECTURES for case in VECTOR_STRATEGIES),
    ("ascend910b", "block_transpose", "transpose", [bytes_of(7, 1001, 333)], {"perm": (0, 2, 1)}),
    ("ascend950", "gather", "transpose", [floats(1001, 1203)], {}),
    ("ascend950", "gather", "transpose", [bytes_of(4, 401, 999, 3)], {"perm": (0, 3, 1, 2)}),
    ("ascend950", "small", "transpose", [floats(99, 101)], {}),
    ("ascend950", "nddma_one_cut", "transpose", [floats(40_001, 4, 8)], {"perm": (0, 2, 1)}),
    ("ascend950", "nddma_two_cuts", "transpose", [floats(3001, 131, 3)], {"perm": (1, 0, 2)}),
    (
        "ascend950",
        "nddma_high_rank",
        "transpose",
        [floats(*[11] * 5, 7)],
        {"perm": (4, 3, 2, 1, 0, 5)},
    ),
]


@pytest.mark.parametrize(("target", "strategy", "op", "makers", "options"), STRATEGIES)
def test_each_strategy(random, target, strategy, op, makers, options):
    report = replay_and_judge(target, op, *(make(random) for make in makers), **options)
    assert report.plan.strategy == strategy


@pytest.mark.parametrize("target", ARCHITECTURES)
def test_layouts_and_empty_tensors(random, target):
    x = normal(random, (4, 6, 10, 40), "float16")
    replay_and_judge(target, "batch_to_space", x, (2, 2))
    replay_and_judge(target, "space_to_batch", x, (3, 2))
    replay_and_judge(target, "from_nz", tw.to_nz(x), (10, 40))
    replay_and_judge(target, "transpose", x[::-1, :, ::3, ::-2])
    replay_and_judge(target, "transpose", x.view("S2"))
    for shape in ((0, 8), (3, 0)):
        for op in ("dynamic_quant", "sum", "softmax", "rms_norm_with_rstd", "transpose"):
            replay_and_judge(target, op, ones(*shape))
        replay_and_judge(target, "matmul", ones(*shape), ones(shape[1], 5), bias=ones(5))


def test_the_report(random):
    x, options = fused_inputs(random, 480, 1024)
    _, report = tw.replay(tw.dequant_swiglu_quant, x, target="ascend910b", **options)
    parameters = options["weight_scale"].nbytes + options["smooth_scale"].nbytes
    assert report.bytes_loaded == x.nbytes + 48 * parameters + 480 * 4  # Once for each core.
    assert report.bytes_stored == 480 * (1024 + 4)
    assert report.bytes_moved == sum(report.core_bytes)
    assert (len(report.core_bytes), report.balance) == (48, 1)
    assert report.shortest_burst < report.mean_burst < report.longest_burst
    assert max(report.bursts) <= report.longest_burst
    sizes = {each["name"]: each["bytes"] for each in report.plan.to_dict()["allocations"]}
    assert report.buffer_peaks["x"] == sizes["x"]
    assert all(0 < report.buffer_peaks[name] <= size for name, size in sizes.items())
    assert "never run on a device" in str(report)


def test_a_tensor_gives_tensors():
    y, _ = tw.replay("softmax", torch.zeros(2, 4), target="ascend950")
    assert torch.equal(y, torch.full((2, 4), 0.25))


def test_a_plan_is_replayed_under_the_name_that_it_was_made_for():
    x = ones(4, 64)
    plan = tw.plan("softmax", x, target="Ascend910B3")
    y, _ = tw.replay("softmax", x, target="Ascend910B3", plan=plan)
    assert_same_bits(y, tw.softmax(x))


def test_bad_calls():
    x = ones(4, 64)
    other = tw.plan("dynamic_quant", ones(5, 64), target="ascend950")
    for message, arguments, options in [
        ("must be an Ascend chip", [x], {"target": "cpu"}),
        ("is a Spec", [tw.Spec((4, 64), "float32")], {}),
        ("must be contiguous", [x[:, ::2]], {}),
        ("takes no out", [x], {"out": x}),
        ("group_sizes must hold counts", [x], {"group_sizes": np.array([9])}),
        ("the plan is for another call, as this one has rows = 4", [x], {"plan": other}),
        ("the plan is for ascend950, but target", [x], {"plan": other, "target": "ascend910b"}),
    ]:
        with refused(message):
            tw.replay("dynamic_quant", *arguments, **{"target": "ascend950"} | options)
