"""Inputs of the kinds that have broken other kernel libraries."""

import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from support import (
    CODES,
    GARBAGE,
    assert_same_bits,
    fused_inputs,
    misaligned,
    normal,
    to_numpy,
    to_torch,
)

import tilewright as tw

fused = tw.dequant_swiglu_quant


def on_gpu(options):
    return {name: to_torch(value, "cuda") for name, value in options.items()}


def test_offsets_beyond_32_bits(device):
    x = torch.ones((61700, 34816), dtype=torch.bfloat16, device=device)
    x[-1, 17408:] = -1  # So that a wrapped offset can't give the right answer.
    y, scale = fused(x)
    assert y[0].eq(127).all()
    assert y[-2].eq(127).all()
    assert y[-1].eq(-127).all()
    assert scale.eq(scale[0]).all()


def test_indices_and_offsets_beyond_32_bits(device):
    x = torch.zeros((61700, 34816), dtype=torch.bfloat16, device=device)
    x[-1, -3] = 7
    assert tw.argmax(x).item() == x.numel() - 3
    assert tw.sum(x, 1)[-2:].tolist() == [0, 7]
    assert tw.argmax(x, 0)[-4:].tolist() == [0, 61699, 0, 0]
    assert tw.softmax(x, out=x)[-1].argmax() == 34813


def test_more_rows_than_a_grid_has(run, random):
    run.check(tw.dynamic_quant, normal(random, (65537 * 70, 2), "float16"))


@pytest.mark.parametrize("columns", [12, 1, 3, 3420])
def test_half_of_a_row_misaligned(run, columns):
    y = run(tw.swiglu, np.ones((2, 2 * columns), np.float16))
    assert (y == np.float16(0.731)).all()


@pytest.mark.parametrize("which", ["x", "smooth_scale", "out"])
@pytest.mark.parametrize("columns", [64, 4096])
def test_misaligned_base(run, which, columns):
    arrays = {
        "x": np.full((4, columns), 3, np.float16),
        "smooth_scale": np.ones(columns, np.float32),
        "out": np.zeros((4, columns), np.int8),
    }
    arrays[which] = misaligned(arrays[which])
    x, smooth, out = map(run.place, arrays.values())
    tw.dynamic_quant(x, smooth_scale=smooth, out=(out, None))
    assert (to_numpy(out) == 127).all()


def test_strided_output_leaves_its_gaps_alone(run, random):
    x = normal(random, (5, 1000))
    buffer = run.place(np.full((5, 2000), GARBAGE, np.int8))
    tw.dynamic_quant(run.place(x), out=(buffer[:, ::2], None))
    assert_same_bits(to_numpy(buffer)[:, ::2], run(tw.dynamic_quant, x)[0])
    assert (to_numpy(buffer)[:, 1::2] == GARBAGE).all()


@pytest.mark.parametrize("shape", [(0, 256), (3, 0, 8), (4, 0)])
def test_no_tokens(run, shape):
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
def test_empty_experts(run, random, sizes):
    x, scales = fused_inputs(random, 32, 640, groups=(3,))
    run.check(fused, x, **scales, group_sizes=np.array(sizes))


def test_no_experts(run):
    options = {"smooth_scale": np.ones((0, 4), np.float32), "group_sizes": np.zeros(0, np.int32)}
    y, scale = run(tw.dynamic_quant, np.ones((2, 4), np.float32), **options)
    assert not y.any()
    assert not scale.any()


@pytest.mark.parametrize("static", [{}, {"scale": 0.1, "offset": 5.0}], ids=["dynamic", "static"])
@pytest.mark.parametrize("dtype", CODES)
def test_stale_padding(run, random, static, dtype):
    x, rows = normal(random, (10, 2048)), normal(random, 10)
    options = {"group_sizes": np.array([2, 4]), "dtype": dtype, **static}
    clean = run(fused, x[:6], activation_scale=rows[:6], **options)
    x[6:], rows[6:] = np.nan, np.nan
    y, scale = run(fused, x, activation_scale=rows, **options)
    assert_same_bits(y[:6], clean[0])
    assert not y[6:].view(np.uint8).any()
    if not static:
        assert_same_bits(scale, np.concatenate([clean[1], np.zeros((4, 1), np.float32)]))


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("given", "clamped"),
    [([2, 3, 6], [2, 3, 1]), ([-4, 2, 2**62], [0, 2, 4]), ([2**63 - 1] * 3, [6, 0, 0])],
)
def test_bad_counts_are_clamped_on_the_gpu(random, given, clamped):
    x, scales = fused_inputs(random, 6, 640, groups=(3,))
    results = fused(**on_gpu({"x": x, "group_sizes": np.array(given), **scales}))
    assert_same_bits(
        tuple(map(to_numpy, results)), fused(x, **scales, group_sizes=np.array(clamped))
    )


def test_float8_overflow(run):
    codes = run(tw.quantize, np.array([500, -500], np.float32), 1, dtype="float8_e4m3fn")
    assert codes.astype(np.float32).tolist() == [448, -448]


def test_float16_overflow_stays_in_float32(run):
    y, scale = run(fused, np.full((1, 16), 300, np.float16))
    assert (y == 127).all()
    assert scale == np.float32(90_000) / np.float32(127)


@pytest.mark.gpu
@pytest.mark.parametrize("columns", [256, 14336, 400_000])
def test_side_stream(columns):
    x = torch.zeros((4, columns), device="cuda")
    tw.dynamic_quant(x)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(100_000_000)
        x.fill_(2)
        y, _ = tw.dynamic_quant(x)
        assert not torch.cuda.current_stream().query()  # The call didn't wait.
        assert y.eq(127).all()


@pytest.mark.gpu
def test_each_kernel_sees_the_one_before():
    """Kernels start before their predecessors end, and must not read or write early."""
    x = torch.zeros((64, 8192), device="cuda")
    codes = torch.empty_like(x, dtype=torch.int8)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(100):
            tw.quantize(x, 1.0, 1.0, out=codes)
            tw.dequantize(codes, 1.0, out=x)
    graph.replay()
    assert x.eq(100).all()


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


@pytest.mark.gpu
def test_graph_replay_keeps_its_workspace(random):
    x = torch.zeros((3, 700_000), device="cuda")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = tw.softmax(x), tw.var(x, 1)
    tw.sum(torch.ones((65536, 1024), device="cuda"), 0)
    canaries = [torch.full((size,), 7, device="cuda") for size in (4, 64, 4096)]
    changed = normal(random, x.shape)
    x.copy_(torch.from_numpy(changed))
    graph.replay()
    assert_same_bits(tuple(map(to_numpy, results)), (tw.softmax(changed), tw.var(changed, 1)))
    assert all(canary.eq(7).all() for canary in canaries)


@pytest.mark.gpu
@pytest.mark.parametrize("side", [100, 1500, 1536])
def test_transposes_and_elementwise_kernels_see_the_one_before(side):
    x = torch.arange(side * side, dtype=torch.int32, device="cuda").view(side, side)
    y, expected = torch.empty_like(x), x + 100
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(100):
            tw.transpose(x, out=y)
            tw.add(y.T, 1, out=x)
    graph.replay()
    assert torch.equal(x, expected)


@pytest.mark.gpu
def test_the_first_call_can_be_captured():
    program = """
import torch, tilewright as tw
x, graph = torch.ones((4, 28672), device="cuda"), torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    y, _ = tw.dequant_swiglu_quant(x)
graph.replay()
assert y.eq(127).all()
"""
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0


def test_idle_threads_leave_the_cores_to_other_pools(threads):
    threads(3)
    tw.dynamic_quant(np.ones((256, 4096), np.float32))

    def states():
        tasks = [path.read_text() for path in Path("/proc/self/task").glob("*/stat")]
        return {task.split(") ")[1][0] for task in tasks if "(tilewright)" in task}

    deadline = time.monotonic() + 10
    while states() != {"S"} and time.monotonic() < deadline:
        time.sleep(0.01)
    assert states() == {"S"}
