"""topk, against a stable sort."""

import numpy as np
import pytest
from support import FLOATS, LAYOUTS, assert_same_bits, normal, ones, refused

import tilewright as tw
from tilewright._reference import tokens as reference


def check(run, x, k, axis=-1):
    values, indices = run(tw.topk, x, k, axis)
    assert_same_bits(indices, reference.topk(x, k, axis)[1])
    wanted = np.take_along_axis(x, indices, axis)
    np.testing.assert_array_equal(values.astype("f"), wanted.astype("f"))
    assert values.dtype == x.dtype


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    ("rows", "length", "k"),
    [
        (300, 128, 8),
        (5, 1, 1),
        (7, 33, 33),
        (3, 1000, 65),
        (2, 151_936, 50),
        (2, 20_000, 2049),
        (3, 70_001, 2048),
        (40, 33_333, 1),
        (1, 7000, 7000),
        (4, 9, 0),
    ],
)
def test_sizes(run, random, dtype, rows, length, k):
    check(run, normal(random, (rows, length), dtype), k)


@pytest.mark.parametrize("k", [1, 40, 3000])
@pytest.mark.parametrize("length", [9000, 140_001])
def test_rows_that_rise_fall_or_stay(run, k, length):
    rising = np.arange(length, dtype=np.float32)
    check(run, np.stack([rising, -rising, 0 * rising]), k)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("axis", [0, 1, -1])
def test_axes_and_layouts(run, random, axis, layout):
    check(run, LAYOUTS[layout](normal(random, (9, 70, 5), "float16")), 4, axis)


def test_ties_go_to_the_lower_index(run):
    assert run(tw.topk, np.float32([2, 7, 7]), 1)[1].tolist() == [1]


def test_nan_is_the_largest_and_zeros_are_equal(run):
    x = np.float32([-np.inf, -0.0, -np.nan, np.inf, 0.0, np.nan])
    values, indices = run(tw.topk, x, 6)
    assert indices.tolist() == [2, 5, 3, 1, 4, 0]
    assert np.signbit(values[3:5]).tolist() == [True, False]


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ((ones(3, 4), 5), "topk: k must be from 0 to the axis's 4 values, got 5"),
        ((ones(3, 4), 1, 2), "topk: axis must be an axis of x"),
        ((ones(3, dtype="int32"), 1), "topk: x must be float32, float16 or bfloat16"),
    ],
)
def test_refusals(args, message):
    with refused(message):
        tw.topk(*args)
