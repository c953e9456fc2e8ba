"""Softmax and the norms, against float64."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import (
    CODES,
    FLOATS,
    GARBAGE,
    LAYOUTS,
    as_tuple,
    assert_same_bits,
    misaligned,
    normal,
    ones,
    positive,
    refused,
    seeded,
    shapes,
    to_numpy,
)

import tilewright as tw
from tilewright._reference import bounds, norm

SOFTMAXES = [tw.softmax, tw.log_softmax]
ADDING = [tw.add_rms_norm, tw.add_rms_norm_with_rstd, tw.add_rms_norm_quant]
ALL = [*SOFTMAXES, tw.rms_norm, tw.rms_norm_with_rstd, tw.layer_norm, tw.batch_norm, *ADDING]
# A short row, one of 3 chunks, a block's, an odd one, a cluster's, and one beyond the chip.
LENGTHS = [6, 768, 4096, 4099, 50257, 1_200_000]
NAN, INF = np.nan, np.inf


def arguments(op, random, shape, dtype="float32", parameter_dtype=None):
    arrays = [normal(random, shape, dtype) for _ in range(2 if op in ADDING else 1)]
    count = 0 if op in SOFTMAXES else 2 if op in (tw.layer_norm, tw.batch_norm) else 1
    length = shape[1] if op is tw.batch_norm else shape[-1]
    return arrays + [normal(random, length, parameter_dtype or dtype) for _ in range(count)]


@seeded(400)
@given(
    data=st.data(),
    op=st.sampled_from(ALL),
    shape=shapes(least_rank=2),
    dtypes=st.tuples(*[st.sampled_from(FLOATS)] * 2),
    layouts=st.lists(st.sampled_from(sorted(LAYOUTS)), min_size=6, max_size=6),
)
def test_any_shape_layout_and_dtype(run, random, data, op, shape, dtypes, layouts):
    inputs = arguments(op, random, shape, *dtypes)
    axis = st.integers(-len(shape), len(shape) - 1)
    options = {"axis": data.draw(axis)} if op in SOFTMAXES else {}
    expected = as_tuple(run.check(op, *inputs, **options))
    assert_same_bits(expected, op(*inputs, **options))
    arrays = [*inputs, *map(np.ones_like, expected)]
    placed = [run.place(LAYOUTS[name](one)) for name, one in zip(layouts, arrays, strict=False)]
    out = op(*placed[: len(inputs)], **options, out=tuple(placed[len(inputs) :]))
    assert_same_bits(tuple(map(to_numpy, as_tuple(out))), expected)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("length", LENGTHS)
@pytest.mark.parametrize("op", ALL)
def test_every_length_and_in_place(run, random, op, length, dtype):
    inputs = arguments(op, random, (1, 2, length), dtype)
    expected = as_tuple(run.check(op, *inputs))
    x, *others = (run.place(one.copy()) for one in inputs)
    out = {
        tw.rms_norm_with_rstd: (x, None),
        tw.add_rms_norm: (x, *others[:1]),
        tw.add_rms_norm_with_rstd: (x, *others[:1], None),
        tw.add_rms_norm_quant: (None, None, *others[:1]),
    }
    results = op(x, *others, out=out.get(op, x))
    assert_same_bits(tuple(map(to_numpy, as_tuple(results))), expected)


@pytest.mark.parametrize("op", [op for op in ALL if op is not tw.batch_norm])
def test_a_row_alone_or_in_a_batch(run, random, op):
    inputs = arguments(op, random, (1024, 4096), "bfloat16")
    inputs[0][1, 5], inputs[0][511] = NAN, INF
    whole = as_tuple(run(op, *inputs))
    for rows in (slice(0, 1), slice(512, 515), slice(1023, 1024)):
        alone = run.check(op, *(one[rows] if one.ndim == 2 else one for one in inputs))
        assert_same_bits(alone, tuple(one[rows] for one in whole))


@pytest.mark.parametrize("shape", [(1024, 96), (5000, 6), (40_000, 33), (3, 700)])
@pytest.mark.parametrize("op", SOFTMAXES)
def test_softmax_of_columns_is_that_of_rows(run, random, op, shape):
    x = normal(random, shape)
    assert_same_bits(run.check(op, x, 0), run(op, x.T.copy()).T)


@pytest.mark.parametrize("length", [8, 1000, 20_000])
@pytest.mark.parametrize("op", SOFTMAXES)
def test_softmax_of_extremes(run, random, op, length):
    x = normal(random, (9, length))
    x[0] = -INF
    x[1, :-2] = -INF  # Whole chunks are masked.
    x[2, 1], x[3, -1] = NAN, INF
    x[4] += 1e4
    x[5] = -3e38
    x[6, ::2] = -1e9
    x[7] *= 40
    x[8, -1] = 1e30
    y = run.check(op, x)
    assert np.isnan(y[[0, 2, 3]]).all()
    assert np.isnan(y).sum() == 3 * length
    assert (y[1, :-2] == (0 if op is tw.softmax else -INF)).all()
    assert_same_bits(run(op, x.T.copy(), 0).T, y)


def test_softmax_underflows_through_the_subnormals(run):
    y = run(tw.softmax, np.array([0, -100, -120], np.float32))
    assert y.tolist() == [1, np.float32(np.exp(-100.0)), 0]


@pytest.mark.parametrize("op", SOFTMAXES)
def test_fast_softmax(run, random, op):
    x = normal(random, (7, 5000))
    fast = run.check(op, x, precision="fast")
    if op is tw.softmax:  # A logarithm may round the difference away.
        strict = run(op, x * 12)
        np.testing.assert_allclose(run(op, x * 12, precision="fast"), strict, 2**-15, 2**-126)
        assert np.array_equal(fast, run(op, x)) == (run.device == "cpu")


@pytest.mark.parametrize("length", [100, 4096, 300_007])
def test_layer_norm_of_a_large_mean(run, random, length):
    x = (1e4 + random.standard_normal((2, length))).astype(np.float32)
    bound = bounds.layer_norm(x)
    assert bound.mean() < 0.06
    assert (abs(run(tw.layer_norm, x) - norm.layer_norm(x)) <= bound).all()


def test_layer_norm_over_the_parameters_axes(run, random):
    x, parameter = normal(random, (3, 20, 70)), normal(random, (20, 70))
    flat = run.check(tw.layer_norm, x.reshape(3, -1), parameter.reshape(-1))
    for layout in LAYOUTS.values():
        assert_same_bits(run(tw.layer_norm, layout(x), layout(parameter)), flat.reshape(x.shape))
    run.check(tw.layer_norm, x, bias=parameter)


@pytest.mark.parametrize("shape", [(300, 6), (4, 3, 7, 7), (9, 70, 7, 7), (3, 5, 64, 64)])
def test_batch_norm_with_given_statistics(run, random, shape):
    x, weight, bias = arguments(tw.batch_norm, random, shape)
    given = {"mean": normal(random, shape[1], "float16"), "var": positive(random, shape[1])}
    y = run.check(tw.batch_norm, x, weight, bias, **given, eps=0.1)
    channels_last = np.moveaxis(np.moveaxis(x, 1, -1).copy(), -1, 1)
    assert_same_bits(run(tw.batch_norm, channels_last, weight, bias, **given, eps=0.1), y)
    assert_same_bits(run(tw.batch_norm, channels_last), run.check(tw.batch_norm, x))


@pytest.mark.parametrize("dtype", FLOATS)
def test_add_rms_norm_normalizes_the_rounded_total(run, random, dtype):
    x, residual, weight = arguments(tw.add_rms_norm, random, (9, 1000), dtype)
    residual[0] *= np.array(1e-3, dtype)
    y, total = run(tw.add_rms_norm, x, residual, weight, eps=0.5)
    assert_same_bits(total, (x.astype(np.float32) + residual.astype(np.float32)).astype(dtype))
    assert_same_bits(y, run(tw.rms_norm, total, weight, eps=0.5))


@pytest.mark.parametrize("length", [100, 7168, 600_000])
@pytest.mark.parametrize("dtype", CODES)
def test_add_rms_norm_quant_is_its_steps_in_float32(run, random, dtype, length):
    x, residual, weight = arguments(tw.add_rms_norm, random, (4, length), "bfloat16")
    x[1], residual[1], x[2, 7] = 0, 0, INF
    options = {"smooth_scale": positive(random, length), "dtype": dtype}
    y, scale, total = run.check(tw.add_rms_norm_quant, x, residual, weight, **options)
    unrounded = run(tw.rms_norm, total.astype(np.float32), weight)
    assert_same_bits((y, scale), run(tw.dynamic_quant, unrounded, **options))
    np.testing.assert_array_equal(scale[1:3, 0], [0, NAN])


@pytest.mark.parametrize("length", [100, 7168, 600_000])
def test_add_rms_norm_quant_adds_its_bias_before_smoothing(run, random, length):
    x, residual, weight = arguments(tw.add_rms_norm, random, (4, length))
    bias, smooth = normal(random, length, "bfloat16"), positive(random, length)
    fused = run.check(tw.add_rms_norm_quant, x, residual, weight, bias=bias, smooth_scale=smooth)
    shifted = tw.rms_norm(fused[2], weight) + bias.astype(np.float32)
    assert_same_bits(fused[:2], tw.dynamic_quant(shifted, smooth_scale=smooth))


def test_rstd_is_what_the_norm_multiplies_by(run, random):
    x = normal(random, (3, 700))
    x[1, 5] = -NAN
    y, rstd = run.check(tw.rms_norm_with_rstd, x)
    assert_same_bits(y, tw.multiply(x, rstd))
    assert rstd.view(np.uint32)[1] == 0x7FFFFFFF


@pytest.mark.parametrize("which", range(3), ids=["x", "weight", "out"])
def test_misaligned_base(run, which):
    arrays = [
        np.full((4, 64), 3, np.float16),
        ones(64, dtype="float16"),
        np.zeros((4, 64), np.float16),
    ]
    arrays[which] = misaligned(arrays[which])
    x, weight, out = map(run.place, arrays)
    assert (to_numpy(tw.rms_norm(x, weight, out=out)) == 1).all()


def test_constant_rows(run):
    assert not run(tw.layer_norm, np.full((2, 777), 3, np.float32)).any()
    assert not run(tw.rms_norm, np.zeros((2, 777), np.float32)).any()


@pytest.mark.parametrize("shape", [(0, 256), (3, 0)])
@pytest.mark.parametrize("op", ALL)
def test_empty(run, random, op, shape):
    assert as_tuple(run.check(op, *arguments(op, random, shape)))[0].shape == shape


@pytest.mark.parametrize(
    ("op", "changes", "message"),
    [
        (tw.softmax, {"axis": 2}, "softmax: axis must be from -2 to 1"),
        (tw.softmax, {"precision": "exact"}, "precision must be one of"),
        (tw.log_softmax, {"x": ones()}, "x must have at least one axis"),
        (tw.softmax, {"x": ones(6, 8, dtype="int32")}, "float16 or bfloat16, got int32"),
        (
            tw.rms_norm,
            {"weight": ones(7)},
            "weight must have shape [8] for x of shape [6, 8], got [7]",
        ),
        (tw.rms_norm, {"weight": ones(6, 8)}, "weight must have shape [8]"),
        (tw.rms_norm, {"eps": -1.0}, "eps must be finite and not negative, got -1"),
        (tw.layer_norm, {"weight": ones(5, 8)}, "weight must have shape [6, 8]"),
        (tw.layer_norm, {"weight": ones(1, 6, 8)}, "weight must have shape [6, 8]"),
        (tw.layer_norm, {"weight": ones()}, "weight must have shape [8]"),
        (tw.layer_norm, {"weight": ones(8), "bias": ones(6, 8)}, "bias must have shape [8]"),
        (tw.batch_norm, {"x": ones(6)}, "x must have at least two axes"),
        (tw.batch_norm, {"weight": ones(6)}, "weight must have shape [8]"),
        (tw.batch_norm, {"mean": ones(8)}, "mean and var must be given together, got only mean"),
        (
            tw.add_rms_norm,
            {"residual": ones(8)},
            "residual must have the shape of x, [6, 8], got [8]",
        ),
        (tw.add_rms_norm, {"residual": ones(6, 8, dtype="float16")}, "be float32, got float16"),
        (tw.add_rms_norm_quant, {"smooth_scale": ones(6)}, "smooth_scale must have shape [8]"),
        (tw.add_rms_norm_quant, {"dtype": "int16"}, "dtype must be int8 or float8_e4m3fn"),
    ],
)
def test_bad_arguments(run, op, changes, message):
    given = {"x": ones(6, 8)} | (
        {"residual": ones(6, 8), "weight": ones(8)} if op in ADDING else {}
    )
    out = run.place(np.full((6, 8), GARBAGE, np.float32))
    with refused(message):
        op(**{name: run.place(value) for name, value in (given | changes).items()}, out=out)
    assert (to_numpy(out) == GARBAGE).all()


def test_only_exact_overlap_is_in_place(run):
    memory, other = run.place(ones(9, 8)), run.place(ones(8, 8))
    x = memory[:8]
    with refused("out must be x itself or not overlap it"):
        tw.softmax(x, out=memory[1:])
    with refused("out must be x itself or not overlap it"):
        tw.rms_norm(x, out=x.T)
    with refused("out must not overlap weight"):
        tw.rms_norm(x, x[0], out=x)
    with refused("the total in out must not overlap out"):
        tw.add_rms_norm(x, other, memory[8], out=(x, x))
