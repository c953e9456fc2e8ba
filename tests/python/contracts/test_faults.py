"""Inputs of the kinds that have broken other kernel libraries."""

import time
from pathlib import Path

import numpy as np
import pytest
import torch
from support import (
    CODES,
    FLOATS,
    GARBAGE,
    as_tuple,
    assert_same_bits,
    codes,
    fused_inputs,
    misaligned,
    normal,
    ones,
    positive,
    refused,
    to_numpy,
    to_torch,
)
from valid_calls import MatrixCalls

import tilewright as tw
from tilewright._ops import OPERATORS

fused = tw.dequant_swiglu_quant
GROUPED = [fused, tw.dynamic_quant, tw.quantize, tw.grouped_matmul, tw.quant_mlp]


def on_gpu(options):
    return {name: to_torch(value, "cuda") for name, value in options.items()}


def grouped_inputs(op, random, rows):
    """Float rows of 128 come first, and then parameters that differ among three groups."""
    x = normal(random, (rows, 128))
    if op is tw.grouped_matmul:
        return {"a": x, "b": normal(random, (3, 128, 72)), "bias": normal(random, (3, 72))}
    if op is tw.quant_mlp:
        return {
            "x": x,
            "gate_up": codes(random, (3, 256, 128)),
            "gate_up_scale": positive(random, (3, 256), size=1e-3),
            "down": codes(random, (3, 128, 128)),
            "down_scale": positive(random, (3, 128), size=1e-3),
        }
    name = {fused: "weight_scale", tw.dynamic_quant: "smooth_scale", tw.quantize: "scale"}[op]
    return {"x": x, name: positive(random, (3, 128))}


def test_offsets_beyond_32_bits(device):
    x = torch.ones((61700, 34816), dtype=torch.bfloat16, device=device)
    y = torch.full((61700, 17408), GARBAGE, dtype=torch.int8, device=device)
    _, scale = fused(x, out=(y, None))
    assert y[0].eq(127).all()
    assert torch.equal(y[-1], y[0])
    assert scale.eq(scale[0]).all()
    x[-1, 17408:] = -1  # So that a wrapped offset can't give the right answer.
    fused(x, out=(y, scale))
    assert y[-2].eq(127).all()
    assert y[-1].eq(-127).all()


def test_indices_and_offsets_beyond_32_bits(device):
    x = torch.zeros((61700, 34816), dtype=torch.bfloat16, device=device)
    x[-1, -3] = 7
    assert tw.argmax(x).item() == x.numel() - 3
    assert tw.sum(x, 1)[-2:].tolist() == [0, 7]
    assert tw.argmax(x, 0)[-4:].tolist() == [0, 61699, 0, 0]
    assert tw.softmax(x, out=x)[-1].argmax() == 34813


def test_more_batches_than_a_grid_has(run):
    a = ones(65537, 2, 2, dtype="float16")
    assert (run(tw.matmul, a, a) == 2).all()


def test_more_rows_than_a_grid_has(run, random):
    run.check(tw.dynamic_quant, normal(random, (65537 * 70, 2), "float16"))


@pytest.mark.parametrize("columns", [12, 1, 3, 3420])
def test_half_of_a_row_misaligned(run, columns):
    y = run(tw.swiglu, np.ones((2, 2 * columns), np.float16))
    assert (y == np.float16(0.731)).all()


@pytest.mark.parametrize("which", ["x", "weight", "out"])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_misaligned_base_of_a_norm(run, which, dtype):
    arrays = {
        "x": np.full((4, 64), 3, dtype),
        "weight": ones(64, dtype=dtype),
        "out": np.full((4, 64), GARBAGE, dtype),
    }
    arrays[which] = misaligned(arrays[which])
    x, weight, out = map(run.place, arrays.values())
    tw.rms_norm(x, weight, out=out)
    assert (to_numpy(out) == 1).all()


@pytest.mark.parametrize("which", ["x", "smooth_scale", "out"])
@pytest.mark.parametrize("columns", [64, 4096])
def test_misaligned_base_of_a_quantizer(run, which, columns):
    arrays = {
        "x": np.full((4, columns), 3, np.float16),
        "smooth_scale": np.ones(columns, np.float32),
        "out": np.zeros((4, columns), np.int8),
    }
    arrays[which] = misaligned(arrays[which])
    x, smooth, out = map(run.place, arrays.values())
    tw.dynamic_quant(x, smooth_scale=smooth, out=(out, None))
    assert (to_numpy(out) == 127).all()


@pytest.mark.parametrize("dtype", FLOATS)
def test_strided_output_of_a_grouped_product(run, random, dtype):
    a, b, sizes = normal(random, (40, 64), dtype), normal(random, (2, 64, 72), dtype), [25, 10]
    buffer = run.place(np.full((40, 144), GARBAGE, dtype))
    tw.grouped_matmul(*map(run.place, (a, b, np.array(sizes))), out=buffer[:, ::2])
    assert_same_bits(to_numpy(buffer)[:, ::2], run.check(tw.grouped_matmul, a, b, np.array(sizes)))
    assert (to_numpy(buffer)[:, 1::2] == GARBAGE).all()


def test_strided_output_leaves_its_gaps_alone(run, random):
    x = normal(random, (5, 1000))
    buffer = run.place(np.full((5, 2000), GARBAGE, np.int8))
    tw.dynamic_quant(run.place(x), out=(buffer[:, ::2], None))
    assert_same_bits(to_numpy(buffer)[:, ::2], run(tw.dynamic_quant, x)[0])
    assert (to_numpy(buffer)[:, 1::2] == GARBAGE).all()


@pytest.mark.parametrize("name", OPERATORS)
def test_no_tokens(run, name):
    op, arguments = OPERATORS[name], MatrixCalls(name, 2, 256).draw()
    before = run(op, **arguments)
    assert as_tuple(run(op, **MatrixCalls(name, 0, 256).draw()))[0].size == 0
    assert_same_bits(as_tuple(run(op, **arguments))[0], as_tuple(before)[0])


@pytest.mark.parametrize("shape", [(0, 256), (3, 0, 8), (4, 0)])
def test_shapes_of_empty_codes_and_scales(run, shape):
    x = np.empty(shape, np.float32)
    halved = (*shape[:-1], shape[-1] // 2)
    y, scale = run(fused, x)
    assert (y.shape, scale.shape) == (halved, (*shape[:-1], 1))
    assert not scale.any()
    assert run(tw.swiglu, x).shape == halved
    assert run(tw.dynamic_quant, x, block=128)[1].shape == (*shape[:-1], -(-shape[-1] // 128))
    assert run(tw.dequantize, run(tw.quantize, x, 1.0), 1.0).shape == shape
    assert run(tw.quantize, np.ones(2, np.float32), 1.0).tolist() == [1, 1]


@pytest.mark.parametrize("sizes", [[16, 0, 16], [0, 0, 32], [0, 0, 0]])
@pytest.mark.parametrize("op", GROUPED)
def test_empty_experts(run, random, op, sizes):
    run.check(op, **grouped_inputs(op, random, 32), group_sizes=np.array(sizes))


def test_no_experts(run):
    options = {"smooth_scale": np.ones((0, 4), np.float32), "group_sizes": np.zeros(0, np.int32)}
    y, scale = run(tw.dynamic_quant, np.ones((2, 4), np.float32), **options)
    assert not y.any()
    assert not scale.any()


@pytest.mark.parametrize("op", GROUPED)
def test_stale_rows(run, random, op):
    arguments = grouped_inputs(op, random, 10) | {"group_sizes": np.array([2, 0, 4])}
    name, x = next(iter(arguments.items()))
    clean = as_tuple(run(op, **arguments | {name: x[:6]}))
    x[6:] = np.nan
    results = as_tuple(run(op, **arguments))
    assert_same_bits(tuple(result[:6] for result in results), clean)
    for result in results:
        assert not result[6:].view(np.uint8).any()


@pytest.mark.parametrize("static", [{}, {"scale": 0.1, "offset": 5.0}], ids=["dynamic", "static"])
@pytest.mark.parametrize("dtype", CODES)
def test_stale_rows_and_scales(run, random, static, dtype):
    x, rows = normal(random, (10, 2048)), normal(random, 10)
    options = {"group_sizes": np.array([2, 4]), "dtype": dtype, **static}
    clean = run(fused, x[:6], activation_scale=rows[:6], **options)
    x[6:], rows[6:] = np.nan, np.nan
    y, scale = run(fused, x, activation_scale=rows, **options)
    assert_same_bits(y[:6], clean[0])
    assert not y[6:].view(np.uint8).any()
    if not static:
        assert_same_bits(scale, np.concatenate([clean[1], np.zeros((4, 1), np.float32)]))


def test_stale_scales_of_a_grouped_product(run, random):
    a, b, scales = codes(random, (10, 64)), codes(random, (2, 64, 72)), positive(random, 10)
    clean = run.check(tw.grouped_matmul, a[:6], b, np.array([2, 4]), a_scale=scales[:6])
    scales[6:] = np.nan
    result = run(tw.grouped_matmul, a, b, np.array([2, 4]), a_scale=scales)
    assert_same_bits(result, np.concatenate([clean, np.zeros((4, 72), clean.dtype)]))


@pytest.mark.parametrize(
    ("given", "clamped", "message"),
    [
        ([2, 3, 6], [2, 3, 1], "counts of rows, not cumulative offsets"),
        ([-4, 2, 2**62], [0, 2, 4], "got -4 for group 0"),
        ([2**63 - 1] * 3, [6, 0, 0], "that total at most 6"),
    ],
)
@pytest.mark.parametrize("op", GROUPED)
def test_offsets_passed_as_counts(run, random, op, given, clamped, message):
    arguments = grouped_inputs(op, random, 6)
    expected = op(**arguments, group_sizes=np.array(clamped))
    if run.device == "cuda":
        assert_same_bits(run(op, **arguments, group_sizes=np.array(given)), expected)
        return
    out = tuple(np.full_like(result, GARBAGE) for result in as_tuple(expected))
    with refused(message):
        op(**arguments, group_sizes=np.array(given), out=out)
    assert all((result == GARBAGE).all() for result in out)


@pytest.mark.parametrize("dtype", CODES)
def test_zero_row(run, dtype):
    y, scale = run(tw.dynamic_quant, np.zeros((1, 256), np.float32), dtype=dtype)
    assert not y.view(np.uint8).any()
    assert not scale.view(np.uint8).any()


def test_float8_overflow(run):
    y = run(tw.quantize, np.array([500, -500], np.float32), 1, dtype="float8_e4m3fn")
    assert y.astype(np.float32).tolist() == [448, -448]


@pytest.mark.usefixtures("instruction_set")
@pytest.mark.parametrize(("value", "total"), [(127, 1032256), (-128, 1048576)])
def test_int8_saturation(run, value, total):
    a, b = np.full((4, 64), value, np.int8), np.full((64, 4), value, np.int8)
    assert (run(tw.quant_matmul, a, b, out_dtype="int32") == total).all()


def test_float16_overflow_in_a_norm(run):
    assert (run(tw.rms_norm, np.full((1, 8), 300, np.float16)) == 1).all()


def test_float16_overflow_in_a_gate(run):
    y, scale = run(fused, np.full((1, 16), 300, np.float16))
    assert (y == 127).all()
    assert scale == np.float32(90_000) / np.float32(127)


@pytest.mark.parametrize("dtype", [*FLOATS, "int32"])
def test_ties(run, dtype):
    x = np.zeros(5000, dtype)
    x[[3, 4099]] = 7
    assert run(tw.argmax, x) == 3
    assert run(tw.argmin, -x) == 3
    assert run(tw.max_with_index, x, 0) == (7, 3)


@pytest.mark.gpu
def test_wrong_stream():
    x = torch.zeros((4, 256), device="cuda")
    y = tw.quantize(x, 1.0)
    x.fill_(0)  # Loading a kernel for the first time may wait for the device.
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(100_000_000)
        x.fill_(2)
        tw.quantize(x, 1.0, out=y)
        assert not torch.cuda.current_stream().query()  # The call didn't wait.
        assert y.eq(2).all()


@pytest.mark.gpu
@pytest.mark.parametrize("columns", [640, 14336, 200_000])
def test_graph_replay_with_new_group_sizes(random, columns):
    x, scales = fused_inputs(random, 6, columns, groups=(2,))
    placed = on_gpu({"x": x, "group_sizes": np.array([1, 5]), **scales})
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = fused(**placed)
    tw.dynamic_quant(torch.ones((64, 400_000), device="cuda"))
    canaries = [torch.full((size,), 7, device="cuda") for size in (4, 64, 4096)]
    placed["group_sizes"].copy_(torch.tensor([4, 1]))
    graph.replay()
    assert_same_bits(
        tuple(map(to_numpy, results)), fused(x, **scales, group_sizes=np.array([4, 1]))
    )
    assert all(canary.eq(7).all() for canary in canaries)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_batch_dependence(run, random, dtype):
    x, residual = (run.place(normal(random, (1024, 4096), dtype)) for _ in range(2))
    weight = run.place(normal(random, 4096, dtype))
    y, total = (run.place(np.full((1024, 4096), GARBAGE, dtype)) for _ in range(2))
    for row in range(1024):
        tw.add_rms_norm(x[row], residual[row], weight, out=(y[row], total[row]))
    whole = tw.add_rms_norm(x, residual, weight)
    assert_same_bits((to_numpy(y), to_numpy(total)), tuple(map(to_numpy, whole)))


def test_idle_threads_leave_the_cores_to_other_pools(threads):
    threads(3)
    x = np.ones((256, 4096), np.float32)
    for _ in range(3):
        torch.from_numpy(x).exp()
        tw.dynamic_quant(x)

    def states():
        tasks = [path.read_text() for path in Path("/proc/self/task").glob("*/stat")]
        return {task.split(") ")[1][0] for task in tasks if "(tilewright)" in task}

    deadline = time.monotonic() + 10
    while states() != {"S"} and time.monotonic() < deadline:
        time.sleep(0.01)
    assert states() == {"S"}


@pytest.mark.usefixtures("instruction_set")
@pytest.mark.parametrize("rows", [1, 4, 1024])
def test_bfloat16_products_run_the_loops_of_float32(rows):
    narrow, wide = (
        tw.plan(tw.matmul, tw.Spec((rows, 4096), dtype), tw.Spec((4096, 4096), dtype))
        for dtype in ("bfloat16", "float32")
    )
    assert (narrow.strategy, narrow.cores) == (wide.strategy, wide.cores)
    assert narrow.tiling == wide.tiling


@pytest.mark.parametrize("target", ["cpu", "h100"])
def test_a_transpose_of_a_power_of_two_is_like_its_neighbour(target):
    even, odd = (
        tw.plan(tw.transpose, tw.Spec((side, side), "float32"), target=target)
        for side in (1024, 1023)
    )
    assert even.strategy == odd.strategy == "gather"
    assert odd.cores / 2 <= even.cores <= 2 * odd.cores
    if target == "cpu":  # Rows an odd number of lines apart use every set of a cache.
        assert even.tiling["pitch"] % 128 == 64


@pytest.mark.parametrize("target", ["cpu", "h100"])
def test_no_number_of_rows_doubles_the_work(threads, target):
    threads(8)
    weight = tw.Spec((4096, 4096), "bfloat16")
    for rows in range(16, 1100):
        plan = tw.plan(tw.matmul, tw.Spec((rows, 4096), "bfloat16"), weight, target=target)
        height = plan.tiling["tile_rows"]
        assert -(-rows // height) * height < 2 * rows, plan


@pytest.mark.gpu
def test_an_unseen_number_of_rows_is_not_tuned():
    """Timing a kernel means waiting for it, which a capture forbids."""
    a, b = (torch.ones(shape, device="cuda").bfloat16() for shape in ((999, 64), (64, 256)))
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = [tw.matmul(a[:rows], b) for rows in (13, 131, 517, 999)]
    graph.replay()
    assert all(result.eq(64).all() for result in results)
