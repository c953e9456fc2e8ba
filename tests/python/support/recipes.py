"""The arithmetic of docs/precision.md in NumPy, to the bit, and weights to try it on."""

import numpy as np

import tilewright as tw
from tilewright._reference.weights import block_of

FLOAT8 = "float8_e4m3fn"
QUANTIZED = ["int8", FLOAT8, "int4", "mxfp4"]
E2M1 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6], np.float32)


def _exponent(x, lowest):
    return np.where((x == 0) | ~np.isfinite(x), -1000, np.maximum(np.frexp(x)[1] - 1, lowest))


def _cut(x, unit):
    return np.ldexp(np.trunc(np.ldexp(x, -unit)), unit)


@np.errstate(all="ignore")
def hopper_sums(a, w, dtype):
    """a @ w.T as an H100's tensor cores add it, for factors of `dtype`."""
    depth, aligned, kept = (32, 13, 13) if dtype == FLOAT8 else (16, 25, 23)
    lowest = {"bfloat16": -126, "float16": -14, FLOAT8: -6}[dtype]
    a, w = a.astype(np.float64)[:, None], w.astype(np.float64)[None]
    total = np.zeros((a.shape[0], w.shape[1]))
    for k in range(0, a.shape[-1], depth):
        p, q = a[..., k : k + depth], w[..., k : k + depth]
        top = (_exponent(p, lowest) + _exponent(q, lowest)).max(-1)
        unit = np.maximum(np.maximum(top, _exponent(total, -126)), -133) - aligned
        total = _cut(p * q, unit[..., None]).sum(-1) + _cut(total, unit)
        total = _cut(total, np.maximum(_exponent(total, -126), -126) - kept)
        total = total.astype(np.float32).astype(np.float64)
    return total.astype(np.float32)


def canonical(values):
    """A float32 result has one NaN, and no negative zero."""
    nan = np.array(0x7FFFFFFF, np.uint32).view(np.float32)
    return np.where(np.isnan(values), nan, values + np.float32(0))


def _fma(a, b, c):
    return (a.astype(np.longdouble) * b + c).astype(np.float32)


@np.errstate(all="ignore")
def product_in_runs(x, weight, x_scale=None):
    """`linear` to float32, for int8 `x` or with Hopper's rounding, where it has runs."""
    codes, scale, zero = weight.unpack()
    (n, k), (rows, block) = weight.shape, block_of(weight)
    block = min(block, k)
    run = 128 if block == k or -(-block // 32) % 4 == 0 else 32
    scale = scale[np.arange(n) // rows]
    by_block = x_scale is not None and x_scale.shape[1] > 1
    scales_runs = block < k or weight.format in ("int4", "mxfp4")
    total = np.zeros((len(x), n), np.float32)
    for index, start in enumerate(range(0, k, block)):
        factor = scale[:, index] if scales_runs else np.float32(1)
        factor = factor * x_scale[:, index, None] if by_block else factor
        point = 0 if zero is None else zero[np.arange(n) // rows, index, None]
        for first in range(start, min(start + block, k), run):
            part = slice(first, min(first + run, start + block))
            a, w = x[:, part].astype(np.float64), codes[:, part].astype(np.float64) - point
            sums = a @ w.T if x.dtype == np.int8 else hopper_sums(a, w, x.dtype.name)
            total = _fma(sums, factor, total)
    total = total if scales_runs else total * scale[:, 0]
    return canonical(total if x_scale is None or by_block else total * x_scale)


def random_parts(random, shape, format, block=None, zeros=False):
    """Codes from a format's whole range, and scales and zero points that fit them."""
    block = 32 if format == "mxfp4" else block
    rows, columns = block if isinstance(block, tuple) else (1, block or max(shape[-1], 1))
    table = (*shape[:-2], -(-shape[-2] // rows), -(-shape[-1] // columns) if block else 1)
    scale = random.uniform(0.01, 0.02, table).astype(np.float32)
    if format == FLOAT8:
        return (random.standard_normal(shape) * 8).astype(FLOAT8), scale, None
    if format == "mxfp4":
        values = random.choice(E2M1, shape) * random.choice([-1, 1], shape)
        return (
            values.astype(FLOAT8),
            np.exp2(random.integers(-9, -3, table), dtype=np.float32),
            None,
        )
    limit = 8 if format == "int4" else 128
    zero = random.integers(-limit, min(limit + 1, 128), table, np.int8) if zeros else None
    return random.integers(-limit, limit, shape, np.int8), scale, zero


def random_weight(random, shape, format, block=None, zeros=False, scales="float32"):
    codes, scale, zero = random_parts(random, shape, format, block, zeros)
    return tw.pack_weight(codes, scale.astype(scales), zero, format=format, block=block)
