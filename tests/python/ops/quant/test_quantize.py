"""dynamic_quant, quantize and dequantize: against float64, and bit for bit against NumPy."""

import numpy as np
import pytest
from support import CODES, FLOATS, assert_same_bits, normal, positive

import tilewright as tw


def encode(values, dtype):
    if dtype == "int8":
        return np.clip(np.rint(values), -128, 127).astype(dtype)
    return np.clip(values, -448, 448).astype(dtype)


@pytest.mark.parametrize("source", FLOATS)
@pytest.mark.parametrize("dtype", CODES)
@pytest.mark.parametrize("shape", [(5,), (900, 23), (3, 7, 7168), (2, 200_000)])
def test_dynamic_follows_its_formula_exactly(run, random, source, dtype, shape):
    x, smooth = normal(random, shape, source), normal(random, shape[-1], source)
    values = x.astype(np.float32) * smooth.astype(np.float32)
    scale = np.abs(values).max(-1, keepdims=True) / np.float32(127 if dtype == "int8" else 448)
    results = run.check(tw.dynamic_quant, x, smooth_scale=smooth, dtype=dtype)
    assert_same_bits(results, (encode(values * (1 / scale), dtype), scale))


@pytest.mark.parametrize(
    ("columns", "block"), [(7168, 128), (300, 128), (10, 1), (50, 7), (5, 64), (9000, 4096)]
)
@pytest.mark.parametrize("dtype", CODES)
def test_blocks(run, random, columns, block, dtype):
    x = normal(random, (11, columns), "bfloat16")
    smooth = {"smooth_scale": positive(random, (2, columns)), "group_sizes": np.array([4, 6])}
    run.check(tw.dynamic_quant, x, block=block, dtype=dtype, **smooth)
    y, scale = run.check(tw.dynamic_quant, x, block=block, dtype=dtype)
    assert scale.shape == (11, -(-columns // block))
    run.check(tw.quantize, x, scale, block=block, dtype=dtype)
    restored = run.check(tw.dequantize, y, scale, block=block)
    half_step = 0.5 if dtype == "int8" else 16
    assert np.abs(restored - x.astype(np.float32)).max() <= 1.001 * half_step * scale.max()


@pytest.mark.parametrize("dtype", CODES)
@pytest.mark.parametrize("columns", [4, 5000])
def test_degenerate_rows_leave_the_others_alone(run, random, dtype, columns):
    x = normal(random, (7, columns))
    x[1], x[2], x[3, -1], x[4, 0], x[5] = 0, -(2.0**-101), np.nan, -np.inf, 2.0**-100
    y, scale = run.check(tw.dynamic_quant, x, dtype=dtype)
    assert not y[1:5].view(np.uint8).any()
    assert scale[1:5].view(np.uint32).ravel().tolist() == [0, 0, 0x7FFFFFFF, 0x7FFFFFFF]
    assert (y[5].astype(np.float32) == (127 if dtype == "int8" else 448)).all()
    assert_same_bits((y[::6], scale[::6]), run(tw.dynamic_quant, x[::6], dtype=dtype))


@pytest.mark.parametrize("dtype", CODES)
@pytest.mark.parametrize("shape", [(), (1,), (600,), (5, 1), (4, 1, 1), (4, 1, 600), (4, 5, 600)])
def test_static_follows_its_formula_exactly(run, random, dtype, shape):
    x = normal(random, (4, 5, 600), "float16")
    scale, offset = positive(random, shape, size=0.01), normal(random, shape[-1:])
    q = run.check(tw.quantize, x, scale, offset, dtype=dtype)
    assert_same_bits(q, encode(x.astype(np.float32) / scale + offset, dtype))
    for result in FLOATS:
        expected = ((q.astype(np.float32) - offset) * scale).astype(result)
        assert_same_bits(run.check(tw.dequantize, q, scale, offset, dtype=result), expected)


@pytest.mark.parametrize("columns", [7, 4096])
def test_static_multiplies_by_a_smooth_scale(run, random, columns):
    x, smooth = normal(random, (9, columns)), positive(random, (3, columns), size=30)
    sizes = np.array([4, 0, 5], np.int32)
    y = run.check(tw.quantize, x, 1.0, 0.5, smooth_scale=smooth, group_sizes=sizes)
    assert_same_bits(y, tw.quantize(x * smooth.repeat(sizes, 0), 1.0, 0.5))


def test_rounds_half_to_even_and_saturates(run):
    x = np.array([0.5, 1.5, 2.5, -0.5, -1.5, 127.5, -128.5, 1e30, -np.inf, np.nan], np.float32)
    assert run(tw.quantize, x, 1).tolist() == [0, 2, 2, 0, -2, 127, -128, 127, -128, 0]


def test_every_float16_and_float8_value(run):
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    halves = halves[~np.isnan(halves)]
    codes = run(tw.quantize, halves, 1.0, dtype="float8_e4m3fn")
    assert_same_bits(codes, encode(halves.astype(np.float32), "float8_e4m3fn"))
    assert_same_bits(run(tw.dequantize, codes, 1.0), codes.astype(np.float32))


def test_a_tensor_with_no_axes(run):
    assert run(tw.quantize, np.array(2.6, np.float32), 0.5) == 5
    assert run(tw.dequantize, np.array(70_000, np.int32), 0.5, 2) == 34_999


def test_static_groups_with_blocks(run, random):
    x = normal(random, (8, 100))
    run.check(tw.quantize, x, positive(random, (2, 4)), block=32, group_sizes=np.array([5, 2]))


@pytest.mark.parametrize("dtype", CODES)
@pytest.mark.parametrize("offset", [0.0, -0.0, 0.5, -3.25, 1e-30, 1e9])
def test_static_division_is_exact_beside_every_tie(run, random, dtype, offset):
    """A GPU multiplies by a row's inverse scale and corrects, where it safely can."""
    scale = np.ldexp(random.uniform(-2, 2, (600, 1)), random.integers(-40, 40, (600, 1)))
    scale = scale.astype(np.float32)
    grid = np.unique(np.nan_to_num(np.arange(256, dtype=np.uint8).view(dtype).astype(float)))
    ties = (((grid[1:] + grid[:-1]) / 2 - offset) * scale).astype(np.float32)
    beside = [ties * np.float32(1 + step * 2**-24) for step in (-2, -1, 0, 2, 4)]
    extremes = np.array([0, 1e-45, 1e-38, 1e-31, 3e38, np.inf], np.float32)
    x = np.hstack([*beside, np.tile([*extremes, *-extremes], (600, 1))])
    with np.errstate(all="ignore"):
        exact = np.clip(x / scale + np.float32(offset), grid[0], grid[-1])
    expected = (np.rint(exact) if dtype == "int8" else exact).astype(dtype)
    assert_same_bits(run(tw.quantize, x, scale, offset, dtype=dtype), expected)
