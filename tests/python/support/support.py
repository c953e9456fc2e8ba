"""Inputs, layouts and assertions that the tests of the operators share."""

import re
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

import tilewright as tw
from tilewright import _reference
from tilewright._reference import as_tuple

ROOT = Path(__file__).parents[3]
FLOATS = ["float32", "float16", "bfloat16"]
INTEGERS = ["int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"]
CODES = ["int8", "float8_e4m3fn"]
GPT_OSS = {"gate": "even", "clamp": 7.0, "alpha": 1.702, "linear_bias": 1}
GARBAGE = 0x5A
GUARD = 256


def to_torch(array, device="cpu"):
    """Copies a view's whole buffer, so that its strides and misalignment carry over."""
    if not isinstance(array, np.ndarray):
        return array
    dtype = getattr(torch, array.dtype.name)
    if array.size == 0:
        return torch.empty(array.shape, dtype=dtype, device=device)
    if min(array.strides, default=0) < 0:  # PyTorch has no negative strides.
        array = array.copy()
    owner = array if array.base is None else array.base
    buffer = torch.from_numpy(owner.ravel("K").view(np.uint8).copy()).to(device).view(dtype)
    strides = [stride // array.itemsize for stride in array.strides]
    offset = (array.ctypes.data - owner.ctypes.data) // array.itemsize
    return buffer.as_strided(array.shape, strides, offset)


def to_numpy(tensor):
    if not isinstance(tensor, torch.Tensor):
        return tensor
    dtype = np.dtype(str(tensor.dtype).removeprefix("torch."))
    words = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64, 16: torch.complex128}
    return tensor.view(words[dtype.itemsize]).cpu().numpy().view(dtype)


def assert_same_bits(actual, expected):
    for one, other in zip(as_tuple(actual), as_tuple(expected), strict=True):
        assert (one.dtype, one.shape) == (other.dtype, other.shape)
        bits = f"u{one.itemsize}" if one.itemsize < 16 else "u8,u8"
        np.testing.assert_array_equal(one.view(bits), other.view(bits))


def assert_same_buffers(tensor, array):
    """For a tensor that `to_torch` made of the array: the gaps in their views count too."""
    whole = tensor.as_strided((tensor.untyped_storage().nbytes() // tensor.itemsize,), (1,), 0)
    assert_same_bits(to_numpy(whole), (array if array.base is None else array.base).ravel("K"))


def misaligned(array):
    """The same values, starting one element into a buffer."""
    buffer = np.empty(array.size + 1, array.dtype)
    buffer[1:] = array.reshape(-1)
    return buffer[1:].reshape(array.shape)


LAYOUTS = {
    "contiguous": lambda a: a,
    "misaligned": misaligned,
    "column slice": lambda a: np.concatenate([a[..., :1], a, a], -1)[..., 1 : 1 + a.shape[-1]],
    "every other": lambda a: np.repeat(a, 2, -1)[..., ::2],
    "transposed": np.asfortranarray,
    "reversed": lambda a: np.flip(np.flip(a).copy()),
}


def seeded(examples):
    """Settings for a property test that tries the same examples on every run."""
    return settings(
        max_examples=examples,
        deadline=None,
        derandomize=True,
        database=None,
        suppress_health_check=[HealthCheck.function_scoped_fixture],
    )


@st.composite
def shapes(draw, least_rank=1):
    """Up to five short axes, of which one may be made long."""
    shape = draw(st.lists(st.integers(1, 5), min_size=least_rank, max_size=5))
    longer = st.integers(1, 70) | st.integers(200, 300) | st.sampled_from([768, 1024, 2007, 9001])
    shape[draw(st.integers(0, len(shape) - 1))] = draw(longer)
    return tuple(shape)


def refused(message, kind=ValueError):
    return pytest.raises(kind, match=re.escape(message))


def ones(*shape, dtype="float32"):
    return np.ones(shape, dtype)


class Runner:
    def __init__(self, device):
        self.device = device

    def place(self, value):
        if isinstance(value, tw.Weight):
            return value.to(self.device)
        return value if self.device == "cpu" else to_torch(value, self.device)

    def __call__(self, op, *args, **options):
        """Runs twice: allocating, and into garbage between guard bytes. Both must agree."""
        args = [self.place(value) for value in args]
        options = {name: self.place(value) for name, value in options.items()}
        results = tuple(map(to_numpy, as_tuple(op(*args, **options))))
        is_static = op is tw.dequant_swiglu_quant and "scale" in options
        written = results[:1] if is_static else results
        buffers = [
            self.place(np.full(one.nbytes + 2 * GUARD, GARBAGE, np.uint8)) for one in written
        ]
        out = tuple(
            buffer[GUARD:-GUARD].view(self.place(one).dtype).reshape(one.shape)
            for buffer, one in zip(buffers, written, strict=True)
        )
        op(*args, **options, out=out)
        assert_same_bits(tuple(map(to_numpy, out)), written)
        for buffer in map(to_numpy, buffers):
            assert (buffer[:GUARD] == GARBAGE).all()
            assert (buffer[-GUARD:] == GARBAGE).all()
        return results if len(results) > 1 else results[0]

    def check(self, op, *args, **options):
        """Runs, compares with float64, and returns the results."""
        results = self(op, *args, **options)
        for verdict in _reference.judge(op.__name__, results, *args, **options):
            assert verdict.passed, verdict
        return results


def normal(random, shape, dtype="float32", spread=2.0):
    return np.asarray(random.standard_normal(shape) * spread).astype(dtype)


def positive(random, shape, dtype="float32", size=1.0):
    return np.asarray(random.uniform(0.5, 1.5, shape) * size).astype(dtype)


def codes(random, shape):
    return random.integers(-128, 128, shape, np.int8)


def fused_inputs(random, rows, columns, groups=()):
    """int32 x, and scales that bring the gates to the order of 1."""
    x = random.integers(-20_000, 20_000, (rows, 2 * columns), np.int32)
    return x, {
        "weight_scale": positive(random, (*groups, 2 * columns), size=0.015),
        "activation_scale": positive(random, rows, size=0.015),
        "smooth_scale": normal(random, (*groups, columns)),
    }
