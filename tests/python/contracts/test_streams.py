"""A CUDA call keeps to its stream's order, and can be captured in a graph."""

import subprocess
import sys

import pytest
import torch
from support import assert_same_bits, normal, to_numpy

import tilewright as tw

pytestmark = pytest.mark.gpu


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
