"""Bad input names its cause, and leaves the outputs as they were."""

import numpy as np
import pytest
import torch
from support import GARBAGE, assert_same_bits, ones, refused, to_numpy

import tilewright as tw

fused = tw.dequant_swiglu_quant


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"x": ones(6, 9)}, "x must have an even last axis"),
        ({"x": ones()}, "x must have at least one axis"),
        ({"x": ones(6, 8, dtype="float64")}, "int32, float32, float16 or bfloat16, got float64"),
        ({"x": ones(*[1] * 8, 2)}, "at most 8 axes, got 9"),
        ({"x": ones(6, 10)}, "out must have shape [6, 5], got [6, 4]"),
        ({"weight_scale": ones(4)}, "weight_scale must have shape [8], got [4]"),
        ({"weight_scale": ones(2, 8)}, "weight_scale must have shape [8], got [2, 8]"),
        ({"weight_scale": ones(8, dtype="int32")}, "weight_scale must be float32, float16 or"),
        ({"activation_scale": ones(5)}, "as [6] or [6, 1], got [5]"),
        ({"bias": ones(8, dtype="int32")}, "bias must be a float when x is float32"),
        ({"smooth_scale": ones(8)}, "smooth_scale must have shape [4], got [8]"),
        ({"group_sizes": ones(2)}, "group_sizes must be int32 or int64, got float32"),
        ({"group_sizes": ones(2, 1, dtype="int32")}, "group_sizes must have one axis"),
        ({"group_sizes": np.array([3, 3]), "bias": ones(3, 8)}, "shape [2, 8] or [8], got [3, 8]"),
        ({"gate": "left"}, "gate must be one of 'first', 'second', 'even', got 'left'"),
        ({"activation": None}, "activation must be one of"),
        ({"precision": "exact"}, "precision must be one of"),
        ({"clamp": -1}, "clamp must be positive, got -1"),
        ({"clamp": float("nan")}, "clamp must be positive, got nan"),
        ({"alpha": float("inf")}, "alpha must be finite"),
        ({"offset": 1.0}, "offset must come with a static scale"),
        ({"scale": ones(3)}, "scale must broadcast to [6, 4], got shape [3]"),
        ({"scale": ones(4), "group_sizes": np.array([3, 3])}, "after a first axis of 2 groups"),
        ({"scale": 1.0}, "out must have 1 tensor, one for each result, got 2"),
        ({"dtype": "int16"}, "dtype must be int8 or float8_e4m3fn, got int16"),
        ({"dtype": "int4"}, "no dtype int4"),
        ({"dtype": "float8_e4m3fn"}, "out must be float8_e4m3fn, got int8"),
    ],
)
def test_fused_arguments(run, changes, message):
    before = np.full((6, 4), GARBAGE, np.int8), np.full((6, 1), GARBAGE, np.float32)
    out = tuple(run.place(array.copy()) for array in before)
    arguments = {name: run.place(value) for name, value in ({"x": ones(6, 8)} | changes).items()}
    with refused(message) as error:
        fused(**arguments, out=out)
    assert str(error.value).startswith("dequant_swiglu_quant: ")
    assert_same_bits(tuple(map(to_numpy, out)), before)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: tw.swiglu(ones(2, dtype="int32")), "swiglu: x must be float32, float16 or"),
        (lambda: tw.dynamic_quant(ones(4), block=0), "block must be positive, got 0"),
        (lambda: tw.quantize(ones(2, 300), ones(2, 2), block=128), "broadcast to [2, 3]"),
        (lambda: tw.quantize(ones(4), ones(2, 4)), "scale must broadcast to [4]"),
        (lambda: tw.dequantize(ones(4), 1.0), "q must be int8, float8_e4m3fn or int32"),
        (lambda: tw.swiglu(ones(2, dtype=">f4")), "x can't be used: Tilewright has no dtype >f4"),
        (lambda: tw.swiglu(ones(2, dtype="datetime64[s]")), "no dtype datetime64[s]"),
        (lambda: tw.swiglu(torch.ones(2, device="meta")), "x can't be used"),
        (lambda: tw.swiglu(torch.ones(2).to_sparse()), "x can't be used"),
        (lambda: tw.swiglu(torch.ones(2, dtype=torch.cfloat).conj().imag), "a negated view"),
        (lambda: tw.swiglu(tw.Spec((2,), "float32")), "x is a Spec, which has no data"),
        (lambda: tw.swiglu(ones(2), out=np.broadcast_to(ones(1), 1)), "out must be writable"),
        (lambda: tw.dynamic_quant(ones(2), out=ones(2)), "out must have 2 tensors"),
        (lambda: tw.set_num_threads(0), "must be from 1 to 4096, got 0"),
    ],
)
def test_other_arguments(call, message):
    with refused(message):
        call()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: tw.swiglu([1.0, 2.0]), "x must be a NumPy array or a tensor of PyTorch"),
        (lambda: tw.swiglu(ones(2), alpha="1"), "alpha must be a number, got str"),
        (lambda: tw.quantize(ones(2), None), "scale must be a number or a tensor, got NoneType"),
        (lambda: tw.dynamic_quant(ones(2), block=1.5), "block must be an integer"),
    ],
)
def test_wrong_python_types(call, message):
    with refused(message, TypeError):
        call()


def test_overlap(device):
    buffer = torch.ones((4, 12), device=device)
    with refused("swiglu: out must not overlap x"):
        tw.swiglu(buffer[:, :8], out=buffer[:, 7:11])
    with refused("out must not overlap itself"):
        tw.swiglu(buffer[:, :8], out=torch.ones(4, device=device).expand(4, 4))
    with refused("the scale in out must not overlap out"):
        fused(buffer.clone(), out=(buffer.view(torch.int8)[:, :6], buffer[:, 1:2]))
    with refused("the scale in out must not overlap activation_scale"):
        fused(buffer.clone(), activation_scale=buffer[:, 0], out=(None, buffer[:, :1]))
    assert buffer.eq(1).all()
    tw.swiglu(buffer[:, :8], out=buffer[:, 8:])  # Neighbouring slices share nothing.
    assert buffer[:, 8:].sub(0.7310586).abs().max() < 1e-6


def test_a_result_for_each_row_is_never_in_place(device):
    """With rows of one element, it has the shape of x."""
    x, residual = torch.ones((2, 3, 1), device=device)
    with refused("the rstd in out must not overlap x"):
        tw.rms_norm_with_rstd(x, out=(None, x))
    with refused("the scale in out must not overlap residual"):
        tw.add_rms_norm_quant(x, residual, x[0].clone(), out=(None, residual, None))


@pytest.mark.gpu
def test_mixed_devices():
    x = torch.ones((2, 8), device="cuda")
    with refused("weight_scale must be on the device of x, cuda:0, got cpu"):
        fused(x, weight_scale=torch.ones(8))
    with refused("out must be on the device of x, cpu, got cuda:0"):
        tw.swiglu(ones(2, 16), out=x)
    assert fused(x)[0].eq(127).all()
