"""dequant_swiglu_quant and swiglu against float64."""

import numpy as np
import pytest
from support import CODES, FLOATS, GPT_OSS, assert_same_bits, fused_inputs, normal, positive

import tilewright as tw

fused = tw.dequant_swiglu_quant


@pytest.mark.parametrize("gate", ["first", "second", "even"])
@pytest.mark.parametrize("activation", ["silu", "gelu", "gelu_tanh"])
@pytest.mark.parametrize("dtype", FLOATS)
def test_swiglu(run, random, gate, activation, dtype):
    x = normal(random, (3, 5, 2 * 77), dtype, spread=3)
    run.check(tw.swiglu, x, gate=gate, activation=activation)
    run.check(tw.swiglu, x, gate=gate, activation=activation, clamp=2.5, alpha=1.5, linear_bias=1)


def test_swiglu_by_hand(run):
    x = np.array([[1, 2, 3, 4]], np.float32)
    np.testing.assert_allclose(run(tw.swiglu, x), [[2.1931757, 7.0463766]], rtol=1e-6)
    np.testing.assert_allclose(run(tw.swiglu, x, gate="second"), [[2.8577224, 7.85611]], rtol=1e-6)
    np.testing.assert_allclose(run(tw.swiglu, x, gate="even"), [[1.4621172, 11.43089]], rtol=1e-6)


def test_swiglu_limits(run):
    gates = np.array([-1e30, -95, 1e30, np.nan, np.inf], np.float32)
    y = run(tw.swiglu, np.concatenate([gates, np.ones_like(gates)]))
    expected = np.array([-0.0, -95 * np.exp(-95.0), 1e30, 0, np.inf], np.float32)
    expected.view(np.uint32)[3] = 0x7FFFFFFF
    assert_same_bits(y, expected)


def test_clamp_lets_nan_through(run):
    x = np.array([[np.nan, 1], [1, np.nan], [np.inf, -np.inf]], np.float32)
    y = run.check(tw.swiglu, x, clamp=7)
    assert np.isnan(y).ravel().tolist() == [True, True, False]


@pytest.mark.parametrize(
    ("rows", "columns"),
    [(1, 1), (700, 3), (300, 128), (41, 1000), (600, 2880), (32, 14336), (1, 18944), (3, 300_001)],
)
@pytest.mark.parametrize("options", [{}, GPT_OSS], ids=["halves", "gpt-oss"])
def test_shapes(run, random, rows, columns, options):
    x, scales = fused_inputs(random, rows, columns)
    run.check(fused, x, **scales, **options)


@pytest.mark.parametrize("activation", ["silu", "gelu", "gelu_tanh"])
@pytest.mark.parametrize("dtype", CODES)
@pytest.mark.parametrize("precision", ["strict", "fast"])
def test_activations_and_codes(run, random, activation, dtype, precision):
    x, scales = fused_inputs(random, 9, 1536)
    run.check(fused, x, **scales, activation=activation, dtype=dtype, precision=precision)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("parameters", FLOATS)
def test_float_input_and_parameters(run, random, dtype, parameters):
    run.check(
        fused,
        normal(random, (2, 3, 1200), dtype),
        weight_scale=positive(random, (1, 1200), parameters),
        activation_scale=positive(random, (2, 3, 1), parameters),
        bias=normal(random, 1200, parameters),
        smooth_scale=normal(random, 600, parameters),
    )


@pytest.mark.parametrize("shape", [(6,), (6, 1), (2, 3), (2, 3, 1)])
def test_activation_scale_shapes(run, random, shape):
    run.check(fused, normal(random, (2, 3, 16)), activation_scale=positive(random, shape))


def test_integer_bias_wraps(run):
    x = np.array([[2**31 - 1, 3]], np.int32)
    options = {"bias": np.array([2**31 - 1, 1], np.int32)}
    assert_same_bits(run.check(fused, x, **options), run(fused, np.array([[-2, 4]], np.int32)))


@pytest.mark.parametrize("columns", [24, 2048])
@pytest.mark.parametrize("count_type", [np.int32, np.int64])
def test_groups(run, random, columns, count_type):
    sizes = random.multinomial(1500, random.dirichlet(np.full(70, 0.3))).astype(count_type)
    x, scales = fused_inputs(random, 1520, columns, groups=(70,))
    bias = random.integers(-5000, 5000, (70, 2 * columns), np.int32)
    y, scale = run.check(fused, x, **scales, bias=bias, group_sizes=sizes)
    assert scale[:1500].all()
    assert not y[1500:].any()


@pytest.mark.parametrize("dtype", CODES)
@pytest.mark.parametrize("shape", [(), (1,), (600,), (7, 1), (7, 600)])
def test_static(run, random, dtype, shape):
    x, scales = fused_inputs(random, 7, 600)
    scale = positive(random, shape, size=0.1)
    _, returned = run.check(fused, x, **scales, scale=scale, offset=3.0, dtype=dtype)
    assert_same_bits(returned, scale)


@pytest.mark.parametrize("shape", [(3,), (3, 1), (3, 40), (3, 9, 1)])
def test_static_with_groups(run, random, shape):
    x, scales = fused_inputs(random, 9, 40, groups=(3,))
    static = {"scale": positive(random, shape, size=0.1), "offset": normal(random, shape)}
    run.check(fused, x, **scales, **static, group_sizes=np.array([3, 0, 5], np.int32))


def test_equals_its_parts(run, random):
    x = normal(random, (5, 3000))
    assert_same_bits(run(fused, x, **GPT_OSS), run(tw.dynamic_quant, run(tw.swiglu, x, **GPT_OSS)))
