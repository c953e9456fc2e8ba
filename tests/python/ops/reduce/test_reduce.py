"""Reductions and index tracking, against float64 and NumPy's rules."""

import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import (
    FLOATS,
    INTEGERS,
    LAYOUTS,
    ROOT,
    Runner,
    assert_same_bits,
    normal,
    ones,
    refused,
    seeded,
    shapes,
)

import tilewright as tw
from tilewright._reference import bounds

INDEXED = [tw.argmax, tw.argmin, tw.max_with_index, tw.min_with_index]
NAN, INF = np.nan, np.inf


def documented_sum():
    page = (ROOT / "docs" / "precision.md").read_text("utf-8")
    names = {}
    exec(
        re.search(r"```python\n(import numpy[^`]*?def strict_sum.*?)```", page, re.DOTALL)[1], names
    )
    return names["strict_sum"]


def in_rows_and_columns(values):
    """Yields x, and the axis along which it has `values` in each of a few fibers."""
    yield np.tile(values, (3, 1)), 1
    yield np.tile(values[:, None], (1, 6)), 0
    yield np.tile(values[:, None], (1, 70)), 0


@seeded(400)
@given(
    data=st.data(),
    op=st.sampled_from([tw.sum, tw.mean, tw.max, tw.min, tw.var, tw.var_mean, *INDEXED]),
    shape=shapes(),
    layout=st.sampled_from(sorted(LAYOUTS)),
    keepdims=st.booleans(),
)
def test_any_axes_layout_and_dtype(run, random, data, op, shape, layout, keepdims):
    only_floats = op in (tw.mean, tw.var, tw.var_mean)
    dtype = data.draw(
        st.sampled_from(FLOATS) | st.sampled_from(FLOATS if only_floats else [*INTEGERS, "bool"])
    )
    order = data.draw(st.permutations(range(len(shape))))
    axes = [axis - len(shape) * (axis % 2) for axis in order[: data.draw(st.integers(0, 3))]]
    axis = (
        (axes[0] if axes else None)
        if op in INDEXED
        else data.draw(st.sampled_from([tuple(axes)] * 3 + [None]))
    )
    bits = random.integers(-(2**63), 2**63, shape)
    x = (
        normal(random, shape, dtype)
        if dtype in FLOATS
        else (bits % 3 if dtype == "bool" else bits).astype(dtype)
    )
    results = run.check(op, LAYOUTS[layout](x), axis, keepdims=keepdims)
    assert_same_bits(results, op(x, axis, keepdims=keepdims))


@pytest.mark.parametrize("length", [1, 5, 24, 129, 256, 257, 768, 4097, 50257, 600_001])
def test_the_documented_sum_has_our_bits(run, random, length):
    values = normal(random, length) * np.exp(normal(random, length))
    expected = documented_sum()(values)
    for x, axis in in_rows_and_columns(values):
        assert_same_bits(run(tw.sum, x, axis), np.full(x.shape[1 - axis], expected))


def test_several_axes_are_summed_in_their_logical_order(run, random):
    x = normal(random, (30, 4, 11, 13))
    expected = np.array([documented_sum()(x[:, channel].reshape(-1)) for channel in range(4)])
    for layout in LAYOUTS.values():
        assert_same_bits(run(tw.sum, layout(x), (3, 0, 2)), expected)


def test_a_long_sum_of_equal_values(run):
    x = np.full(2**24, 0.1, np.float32)
    for count in (2**24, 2**24 - 77):
        exact = count * float(x[0])
        assert abs(float(run(tw.sum, x[:count])) - exact) <= 2 * np.spacing(np.float32(exact))


@pytest.mark.parametrize("length", [100, 4096, 300_007])
def test_variance_of_a_large_mean(run, random, length):
    values = (1e4 + random.standard_normal(length)).astype(np.float32)
    exact = values.astype(np.float64).var(ddof=1)
    bound = bounds.var(values, correction=1)
    assert bound < 0.1 * exact  # One pass over the squares would be off by several times `exact`.
    for x, axis in in_rows_and_columns(values):
        assert (abs(run(tw.var, x, axis, correction=1) - exact) <= bound).all()


@pytest.mark.parametrize("length", [24, 1000, 70_001])
def test_variance_of_a_constant_is_zero(run, length):
    assert not run(tw.var, np.full((2, length), 3, np.float32), 1).any()


@pytest.mark.parametrize("length", [3, 100, 256, 300])
def test_variance_when_the_sum_overflows(run, length):
    values = np.full(length, 3e38, np.float32)
    for x, axis in in_rows_and_columns(values):
        assert not run(tw.var, x, axis).any()
    values[-1] = 2e38
    for x, axis in in_rows_and_columns(values):
        variance = run(tw.var, x, axis)
        assert not np.isfinite(variance).any()
        assert_same_bits(variance, tw.var(x, axis))


def test_var_mean_is_var_and_mean(run, random):
    x = normal(random, (5, 3001))
    assert_same_bits(run(tw.var_mean, x, 1), (run(tw.var, x, 1), run(tw.mean, x, 1)))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("length", [4, 300, 40_000])
@pytest.mark.parametrize(
    "specials",
    [(INF, 1), (-INF, 1), (INF, -INF), (NAN, INF), (-INF, -NAN), (NAN, -NAN), (7, 7), (-7, -7)],
    ids=str,
)
def test_special_values_and_ties(run, dtype, length, specials):
    values = np.zeros(length, dtype)
    values[[1, -2]] = specials
    for x, axis in in_rows_and_columns(values):
        for op in (tw.sum, tw.var_mean, tw.max_with_index, tw.min_with_index):
            run.check(op, x, axis)


def test_the_first_extreme_wins(run):
    x = np.zeros(5000, np.float32)
    x[[3, 4099]] = 7
    assert run(tw.argmax, x) == 3
    assert run(tw.argmin, np.array([9, NAN, 1, 2], np.float32)) == 1
    assert run(tw.argmax, np.full(700, -INF, np.float16)) == 0
    assert run(tw.argmax, np.full(700, -128, np.int8)) == 0
    for zeros in (np.array([-0.0, 0.0], np.float32), np.array([0.0, -0.0], np.float32)):
        assert_same_bits(run(tw.max, zeros, keepdims=True), zeros[:1])
        assert_same_bits(run(tw.min, zeros, keepdims=True), zeros[:1])


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("shape", [(3, 5, 7), (4, 70, 300), (2, 40_000, 3)], ids=str)
@pytest.mark.parametrize("axis", [None, 0, 1, 2, (1, 2), (0, 2)], ids=str)
def test_an_extreme_is_the_first_of_its_equals_in_any_layout(run, random, dtype, shape, axis):
    axes = tuple(np.atleast_1d(range(3) if axis is None else axis))
    for values in ([0.0, -0.0], [0.0, -0.0, -1, -INF], [NAN, -NAN, INF, -INF, 1, 2, 3]):
        x = random.choice(values, shape).astype(dtype)
        fibers = np.moveaxis(x, axes, range(-len(axes), 0))
        fibers = fibers.reshape(*fibers.shape[: -len(axes)], -1)
        for op, find in ((tw.max, np.argmax), (tw.min, np.argmin)):
            first = find(fibers.astype("f4"), -1, keepdims=True)
            expected = np.take_along_axis(fibers, first, -1)
            for stored in (x, x.T.copy().T, x.mT.copy().mT):
                assert run(op, stored, axis, keepdims=True).tobytes() == expected.tobytes()


def test_indices_beyond_24_bits(run):
    x = np.zeros(2**24 + 1000, np.float16)
    x[2**24 + 1] = x[2**24 + 3] = 1
    assert run(tw.argmax, x) == 2**24 + 1


def test_sums_of_negative_zeros_are_numpys(run):
    for length in (3, 256, 4096):
        assert_same_bits(
            run(tw.sum, np.full((2, length), -0.0, np.float32), 1), np.zeros(2, np.float32)
        )


def test_integer_sums_wrap_in_int64(run):
    assert run(tw.sum, np.full(1000, 127, np.int8)) == 127_000
    assert run(tw.sum, np.full(3, 2**62, np.int64)) == -(2**62)


def test_float16_sums_are_rounded_once(run):
    assert run(tw.mean, np.full(70_000, 60_000, np.float16)) == np.float16(60_000)


def test_a_broadcast_input(run, random):
    x = normal(random, (1, 300))
    placed = run.place(x)
    wide = np.broadcast_to(x, (500, 300)) if run.device == "cpu" else placed.expand(500, 300)
    for axis in (0, 1, None):
        assert_same_bits(run(tw.sum, wide, axis), Runner("cpu")(tw.sum, x.repeat(500, 0), axis))


@pytest.mark.parametrize("shape", [(0, 256), (256, 0), (3, 0, 5), (0, 0)])
@pytest.mark.parametrize("axis", [0, 1, None])
def test_empty_axes(run, shape, axis):
    for op in (tw.sum, tw.mean, tw.var, tw.var_mean):
        run.check(op, ones(*shape), axis)
    run.check(tw.sum, ones(*shape, dtype="int32"), axis)
    if axis is not None and shape[axis] > 0:
        assert run.check(tw.max_with_index, ones(*shape), axis)[0].size == 0


def test_no_axes(run):
    assert run(tw.sum, np.array(2.5, np.float32)) == 2.5
    assert run(tw.argmax, np.array(2.5, np.float32)) == 0


def test_a_correction_of_the_whole_count(run):
    x = np.array([[1, 2], [3, 3]], np.float32)
    np.testing.assert_array_equal(run(tw.var, x, 1, correction=2), [INF, NAN])


@pytest.mark.parametrize(
    ("op", "x", "options", "message"),
    [
        (
            tw.sum,
            ones(2, 3),
            {"axis": 2},
            "sum: axis must be from -2 to 1 for x of shape [2, 3], got 2",
        ),
        (tw.argmax, ones(2, 3), {"axis": -3}, "argmax: axis must be from -2 to 1"),
        (tw.sum, ones(), {"axis": 0}, "axis must be absent, as x has no axes"),
        (
            tw.mean,
            ones(2, 3),
            {"axis": (1, -1)},
            "name each axis once, got axis 1 twice in [1, -1]",
        ),
        (tw.sum, ones(2, 3), {"axis": (0,) * 9}, "sum: axis must name each of at most 8 axes once"),
        (
            tw.max,
            ones(2, 0),
            {"axis": 1},
            "max: x must not be empty along the axes that are reduced",
        ),
        (tw.argmin, ones(0), {}, "argmin: x must not be empty"),
        (tw.mean, ones(2, dtype="int32"), {}, "x must be float32, float16 or bfloat16, got int32"),
        (tw.sum, ones(2, dtype="float64"), {}, "got float64"),
        (tw.var, ones(2), {"correction": NAN}, "correction must be finite"),
        (tw.sum, ones(2, 3), {"axis": 1, "out": ones(2, 1)}, "out must have shape [2], got [2, 1]"),
        (tw.argmax, ones(2, 3), {"axis": 1, "out": ones(2)}, "out must be int64, got float32"),
    ],
)
def test_bad_arguments(run, op, x, options, message):
    with refused(message):
        op(run.place(x), **{name: run.place(value) for name, value in options.items()})


@pytest.mark.parametrize(
    ("op", "options", "message"),
    [
        (tw.sum, {"axis": 1.0}, "axis must be None, an integer or a tuple of them, got float"),
        (tw.sum, {"axis": (0, "1")}, "each axis must be an integer"),
        (tw.argmax, {"axis": (0, 1)}, "axis must be an integer"),
        (tw.sum, {"axis": True}, "axis must be an integer, got bool"),
        (tw.sum, {"keepdims": "no"}, "keepdims must be True or False, got str"),
    ],
)
def test_bad_types(op, options, message):
    with refused(message, TypeError):
        op(ones(2, 3), **options)


def test_a_reduction_is_never_in_place(run):
    x = run.place(ones(4, 1))
    with refused("out must not overlap x"):
        tw.sum(x, 1, keepdims=True, out=x)
