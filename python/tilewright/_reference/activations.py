"""How a product's activations are made ready.

These steps are in float32, as the contract has it: one other code would move a result by far more
than any rounding.
"""

import math

import numpy as np

from tilewright._arrays import Array

LIMITS = {"int8": 127, "float8_e4m3fn": 448}


def rotate_in_float32(x: Array) -> Array:
    """Apply the rotation with the order of additions that docs/precision.md gives."""
    size = math.gcd(x.shape[-1], 64)
    values = x.astype(np.float32)
    for stage in range(size.bit_length() - 1):
        a, b = values.reshape(-1, 2, 1 << stage).transpose(1, 0, 2)
        values = np.stack([a + b, a - b], 1)
    return values.reshape(x.shape) * np.float32(size**-0.5)


def quantize_in_float32(x: Array, dtype: str, block: int) -> tuple[Array, Array]:
    """Return the codes and scales of `dynamic_quant`."""
    values, k = x.astype(np.float32), x.shape[-1]
    if k == 0:
        return values.astype(dtype), np.zeros((*x.shape[:-1], 1), np.float32)
    amax = np.maximum.reduceat(abs(values), np.arange(0, k, block), -1)
    scale = np.where(amax < 2.0**-100, 0, amax / np.float32(LIMITS[dtype]))
    scale = np.where(np.isfinite(amax), scale, np.nan)
    inverse = np.where(scale > 0, 1 / scale, 0)[..., np.arange(k) // block]
    values = np.where(inverse == 0, 0, values * inverse)
    return (np.rint(values) if dtype == "int8" else values).astype(dtype), scale
