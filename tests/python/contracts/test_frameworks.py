"""How NumPy arrays and PyTorch tensors come in and go out."""

import subprocess
import sys
import tracemalloc

import ml_dtypes
import numpy as np
import pytest
import torch
from support import FLOATS, assert_same_bits, normal, to_numpy, to_torch

import tilewright as tw


@pytest.mark.parametrize("source", FLOATS)
def test_torch_in_torch_out(device, random, source):
    x = normal(random, (3, 64), source)
    y, scale = tw.dynamic_quant(to_torch(x, device), dtype=torch.float8_e4m3fn)
    assert (y.dtype, scale.dtype, y.device.type) == (torch.float8_e4m3fn, torch.float32, device)
    assert_same_bits((to_numpy(y), to_numpy(scale)), tw.dynamic_quant(x, dtype="float8_e4m3fn"))


@pytest.mark.parametrize(
    "dtype", ["bfloat16", torch.bfloat16, ml_dtypes.bfloat16, np.dtype(ml_dtypes.bfloat16)]
)
def test_ways_to_name_a_dtype(dtype):
    assert tw.dequantize(np.ones(2, np.int8), 2, dtype=dtype).dtype == ml_dtypes.bfloat16


def test_out_is_returned():
    x = np.ones((2, 8), np.float32)
    out = tw.dequant_swiglu_quant(x)
    assert all(map(np.shares_memory, tw.dequant_swiglu_quant(x, out=out), out))
    static = tw.dequant_swiglu_quant(x, scale=np.ones(4, np.float32))
    for given in (static, static[0]):
        assert tw.dequant_swiglu_quant(x, scale=static[1], out=given)[0] is static[0]


def test_parameters_and_numpy_scalars():
    x = torch.full((2, 4), 3.0)
    with torch.no_grad():
        assert tw.quantize(x, torch.nn.Parameter(torch.ones(4)), np.float32(1)).eq(4).all()
    assert tw.dynamic_quant(x, block=np.int64(2))[1].shape == (2, 2)


def test_autograd_knows_that_out_was_overwritten():
    weight, saved = torch.ones(4, requires_grad=True), torch.ones(4)
    loss = (weight * saved).sum()
    tw.swiglu(torch.ones(8), out=saved)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
    with pytest.raises(ValueError, match="out must not require a gradient"):
        tw.swiglu(torch.ones(8), out=weight)
    with torch.inference_mode():
        assert tw.swiglu(torch.zeros(8), out=torch.ones(4)).eq(0).all()


def test_unusual_numpy_arrays(random):
    x = normal(random, (3, 40))
    expected = tw.swiglu(x)
    read_only_at_an_odd_address = np.frombuffer(b"." + x.tobytes(), np.float32, offset=1)
    assert_same_bits(tw.swiglu(read_only_at_an_odd_address.reshape(3, 40)), expected)
    records = np.zeros((3, 40), [("tag", "u1"), ("value", "f4")])
    records["value"] = x
    assert_same_bits(tw.swiglu(records["value"]), expected)
    assert_same_bits(tw.swiglu(np.broadcast_to(x[0], (3, 40)))[2], expected[0])
    assert_same_bits(tw.swiglu(np.asfortranarray(x)), expected)
    for unreachable in (records["value"], read_only_at_an_odd_address.reshape(3, 40)):
        with pytest.raises(ValueError, match="out must be writable"):
            tw.add(x, x, out=unreachable)


def test_a_numpy_array_is_let_go():
    x = np.ones(8, np.float32)
    before = sys.getrefcount(x)
    tw.add(x, x, out=x)
    with pytest.raises(ValueError, match="must broadcast"):
        tw.add(x, x[:3])
    assert sys.getrefcount(x) == before


def test_a_column_slice_is_not_copied():
    x, out = np.ones((1000, 3000), np.float32), np.empty((1000, 1000), np.float32)
    tracemalloc.start()
    tw.swiglu(x[:, 1:2001], out=out)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 10_000


def test_tensors_borrow_pytorchs_threads_except_after_a_fork():
    program = """
import os, pathlib, torch, tilewright as tw

def helpers():
    names = pathlib.Path("/proc/self/task").glob("*/comm")
    return sum("tilewright" in name.read_text() for name in names)

def right(x):
    return (tw.exp(x).numpy() == 1).all()

torch.set_num_threads(3)
tw.set_num_threads(3)
x = torch.zeros(1 << 22)
assert tw.plan("exp", x).cores == 3
assert right(x) and helpers() == 0
if (child := os.fork()) == 0:
    os._exit(0 if right(x) else 1)
assert os.waitpid(child, 0)[1] == 0
torch.set_num_threads(1)  # Too few to borrow.
assert right(x) and helpers() > 0
"""
    subprocess.run([sys.executable, "-c", program], check=True, timeout=120)
