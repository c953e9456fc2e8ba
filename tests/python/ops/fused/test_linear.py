"""Products with packed weights, alone and in the feed-forward block."""

import numpy as np
import pytest
import torch
from recipes import FLOAT8, QUANTIZED, product_in_runs, random_weight
from support import (
    FLOATS,
    LAYOUTS,
    Runner,
    assert_same_bits,
    codes,
    normal,
    ones,
    positive,
    refused,
    to_torch,
)

import tilewright as tw
import tilewright.torch

# A format, its block, whether it has zero points, and its scales' dtype.
KINDS = [
    ("int4", 128, False, "bfloat16"),
    ("int4", 128, True, "float16"),
    ("int4", 32, False, "float32"),
    ("int4", 64, True, "bfloat16"),
    ("int4", None, False, "float32"),
    ("int4", 20, True, "float32"),
    ("mxfp4", 32, False, "float32"),
    ("int8", 32, False, "float16"),
    ("int8", (16, 256), False, "float32"),
    ("int8", 128, True, "float32"),
    ("int8", None, True, "float32"),
    (FLOAT8, None, False, "float32"),
    (FLOAT8, (128, 128), False, "float32"),
    (FLOAT8, 96, False, "bfloat16"),
    (FLOAT8, 100, False, "float32"),
]
kinds = pytest.mark.parametrize("kind", KINDS, ids=str)
EXACT = {"out_dtype": "float32", "precision": "hopper"}


def inputs_for(random, weight, rows):
    """Yields x and its scales: codes by row and by block, and both kinds of 16-bit floats."""
    k, blocks = weight.shape[-1], weight.unpack()[1].shape[-1]
    x = normal(random, (rows, k), FLOAT8) if weight.format == FLOAT8 else codes(random, (rows, k))
    yield x, positive(random, (rows, 1))
    if blocks > 1:
        yield x, positive(random, (rows, blocks))
    yield normal(random, (rows, k), "bfloat16"), None
    yield normal(random, (rows, k), "float16"), None


def assert_follows_the_recipe(run, random, kind, rows, shape):
    weight = random_weight(random, shape, *kind)
    for x, scale in inputs_for(random, weight, max(rows)):
        expected = product_in_runs(x, weight, scale)
        for m in rows:
            own = None if scale is None else scale[:m]
            assert_same_bits(
                run(tw.linear, x[:m], weight, x_scale=own, activations=None, **EXACT), expected[:m]
            )


@kinds
def test_bits_follow_the_recipe_for_any_m(run, random, kind):
    assert_follows_the_recipe(run, random, kind, [1, 2, 3, 4, 17, 33, 70], (150, 601))


@kinds
@pytest.mark.parametrize("k", [1, 32])
def test_a_single_block(run, random, kind, k):
    assert_follows_the_recipe(run, random, kind, [2, 70], (40, k))


@kinds
@pytest.mark.usefixtures("instruction_set")
def test_every_instruction_set(random, kind):
    assert_follows_the_recipe(Runner("cpu"), random, kind, [1, 3, 7], (70, 1700))


@kinds
@pytest.mark.gpu
@pytest.mark.parametrize("shape", [(4100, 520), (128, 4096)])
def test_a_gpu_has_the_cpus_bits_with_every_tile(random, kind, shape):
    weight = random_weight(random, shape, *kind)
    placed = weight.to("cuda")
    for x, scale in inputs_for(random, weight, 1100):
        expected = to_torch(
            tw.linear(x, weight, x_scale=scale, activations=None, precision="hopper"), "cuda"
        )
        rows, scales = to_torch(x, "cuda"), to_torch(scale, "cuda")
        for m in (1, 16, 32, 64, 96, 128, 192, 256, 512, 1024, 1100):
            own = None if scale is None else scales[:m]
            result = tw.linear(rows[:m], placed, x_scale=own, activations=None, precision="hopper")
            assert torch.equal(result, expected[:m]), (x.dtype, m)


@kinds
@pytest.mark.parametrize("activations", ["auto", None])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_against_float64(run, random, kind, activations, dtype):
    weight = random_weight(random, (77, 520), *kind)
    for shape in [(520,), (2, 9, 520)]:
        run.check(
            tw.linear,
            normal(random, shape, dtype),
            weight,
            normal(random, 77),
            activations=activations,
        )


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("precision", ["strict", "hopper"])
@pytest.mark.parametrize(
    "shape", [(1, 200, 301), (3, 65, 31), (50, 130, 1000), (2, 20, 5000), (9, 20, 5000)]
)
def test_a_float_weight_has_the_bits_of_matmul(run, random, dtype, precision, shape):
    m, n, k = shape
    x, w, bias = normal(random, (m, k), dtype), normal(random, (n, k), dtype), normal(random, n)
    expected = run(tw.matmul, x, w.T, bias=bias, precision=precision)
    assert_same_bits(run(tw.linear, x, tw.pack_weight(w), bias, precision=precision), expected)
    assert_same_bits(run(tw.linear, x, w, bias, precision=precision), expected)


@pytest.mark.parametrize("format", ["int8", FLOAT8])
@pytest.mark.parametrize("rotate", [False, True])
@pytest.mark.parametrize("m", [1, 3, 40])
def test_scales_by_row_have_the_bits_of_quant_matmul(run, random, format, rotate, m):
    x, bias = normal(random, (m, 1216), "bfloat16"), normal(random, 130)
    weight = tw.quantize_weight(normal(random, (130, 1216)), format, rotate=rotate)
    q, scale = tw.dynamic_quant(x, dtype=format, rotate=rotate)
    w, w_scale, _ = weight.unpack()
    expected = run(tw.quant_matmul, q, w.T, scale, w_scale, bias=bias)
    assert_same_bits(run(tw.linear, x, weight, bias), expected)
    assert_same_bits(run(tw.linear, q, weight, bias, x_scale=scale), expected)


@pytest.mark.parametrize("format", [*QUANTIZED, "bfloat16"])
@pytest.mark.parametrize("activations", ["auto", None])
def test_rotated_weights_give_the_unrotated_product(run, random, format, activations):
    x = normal(random, (20, 192), "bfloat16")
    block = 32 if format in QUANTIZED else None
    weight = tw.quantize_weight(normal(random, (50, 192)), format, block=block, rotate=True)
    result = run.check(tw.linear, x, weight, activations=activations, out_dtype="float32")
    exact = x.astype(np.float32) @ weight.dequantize().T
    assert np.linalg.norm(result - exact) < 0.04 * np.linalg.norm(exact)


def test_rotation_tames_an_outlier(random):
    x, w = normal(random, (32, 512)), normal(random, (64, 512))
    x[:, 7] *= 100
    w[:, 7] /= 100
    errors = [
        np.linalg.norm(tw.linear(x, tw.quantize_weight(w, "int8", rotate=rotate)) - x @ w.T)
        for rotate in (False, True)
    ]
    assert errors[1] < errors[0] / 3


@kinds
@pytest.mark.parametrize("activations", ["auto", None])
def test_each_group_has_the_bits_of_its_own_weight(run, random, kind, activations):
    weight = random_weight(random, (4, 72, 300), *kind)
    x, bias, sizes = (
        normal(random, (190, 300), "bfloat16"),
        normal(random, (4, 72)),
        [1, 0, 140, 37],
    )
    result = run.check(
        tw.linear, x, weight, bias, group_sizes=np.array(sizes), activations=activations
    )
    parts = (None if part is None else part[2] for part in weight.unpack())
    own = tw.pack_weight(*parts, format=weight.format, block=weight.block)
    assert_same_bits(result[1:141], run(tw.linear, x[1:141], own, bias[2], activations=activations))
    assert not result[178:].any()


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
@pytest.mark.parametrize("block", [64, 50])
def test_x_may_have_any_strides(run, random, layout, block):
    weight = random_weight(random, (40, 200), "int8", block)
    x = normal(random, (3, 5, 200), "float16")
    q, scale = tw.dynamic_quant(x, block=block)
    expected = run(tw.linear, x, weight)
    assert_same_bits(run(tw.linear, layout(x), weight), expected)
    assert_same_bits(
        run(tw.linear, layout(q), weight, x_scale=layout(scale), out_dtype="float16"), expected
    )
    kept = [run(tw.linear, each, weight, activations=None) for each in (x, layout(x))]
    assert_same_bits(*kept)


@kinds
@pytest.mark.parametrize("shape", [(0, 5, 40), (3, 0, 40), (3, 5, 0)])
def test_empty_axes(run, random, kind, shape):
    m, n, k = shape
    result = run(tw.linear, ones(m, k), random_weight(random, (n, k), *kind), ones(n))
    assert_same_bits(result, ones(m, n))


def test_int8_has_no_limit_on_k(run):
    lowest = np.full((2, 2**17 + 128), -128, np.int8)
    result = run(tw.linear, lowest, tw.pack_weight(lowest), x_scale=1.0, out_dtype="float32")
    assert (result == 2**31 + 2**21).all()


@kinds
def test_a_nan_stays_in_its_row(run, random, kind):
    x, weight = normal(random, (5, 130), "bfloat16"), random_weight(random, (20, 130), *kind)
    for activations in ("auto", None):
        clean = run(tw.linear, x, weight, activations=activations)
        spoiled = x.copy()
        spoiled[2, 129] = np.nan
        result = run(tw.linear, spoiled, weight, activations=activations)
        assert np.isnan(result[2]).all()
        assert_same_bits(np.delete(result, 2, 0), np.delete(clean, 2, 0))


@pytest.mark.parametrize(
    ("format", "block"),
    [
        ("int8", None),
        ("int8", 32),
        ("int4", 64),
        ("mxfp4", None),
        (FLOAT8, (128, 128)),
        ("bfloat16", None),
    ],
)
@pytest.mark.parametrize("rotate", [False, True])
@pytest.mark.parametrize("activations", ["auto", None])
@pytest.mark.parametrize(("gate", "groups"), [("first", ()), ("even", (3,))])
def test_the_block_is_two_linears(run, random, format, block, rotate, activations, gate, groups):
    x = normal(random, (37, 192), "bfloat16")
    gate_up, down = (
        tw.quantize_weight(
            normal(random, (*groups, *shape), spread=0.05), format, block=block, rotate=rotate
        )
        for shape in [(640, 192), (192, 320)]
    )
    options = {"activations": activations, "group_sizes": np.array([5, 0, 30]) if groups else None}
    inner = tw.swiglu(run(tw.linear, x, gate_up, out_dtype="float32", **options), gate=gate)
    if activations is None or format == "bfloat16":
        if rotate:  # The block rotates before it rounds.
            inner = tw.quantize_weight(inner, "float32", rotate=True).unpack()[0]
        inner, last = (
            inner.astype("bfloat16"),
            tw.pack_weight(*down.unpack(), format=format, block=down.block),
        )
    else:
        last = down
    expected = run(tw.linear, inner, last, out_dtype="bfloat16", **options)
    assert_same_bits(run(tw.quant_mlp, x, gate_up, down, gate=gate, **options), expected)


def test_the_block_takes_tensors_of_rotated_codes(run, random):
    x = normal(random, (5, 128))
    weights = [
        tw.quantize_weight(normal(random, shape), "int8", rotate=True)
        for shape in [(128, 128), (128, 64)]
    ]
    tensors = [part for weight in weights for part in weight.unpack()[:2]]
    assert_same_bits(
        run(tw.quant_mlp, x, *tensors, rotate=True),
        run(tw.quant_mlp, x, gate_up=weights[0], down=weights[1]),
    )


def test_repeated_calls_read_the_weight_that_they_are_given(random):
    x = normal(random, (1, 256))
    weights = [random_weight(random, (64, 256), "int4", 64, zeros=True) for _ in range(4)]
    for weight in weights * 2:
        q, scale = tw.dynamic_quant(x)
        assert_same_bits(tw.linear(x, weight), product_in_runs(q, weight, scale))


@pytest.mark.parametrize("dynamic", [False, True])
def test_weights_pass_through_a_compiled_graph(device, dynamic):
    generator = torch.Generator().manual_seed(0)
    x, *floats = (
        torch.randn(shape, generator=generator).to(device)
        for shape in [(5, 64), (128, 64), (64, 64)]
    )

    def block(x, gate_up, down):
        return tw.linear(tw.quant_mlp(x, gate_up, down), down, activations=None)

    torch.compiler.reset()
    compiled = torch.compile(block, fullgraph=True, dynamic=dynamic, backend="aot_eager")
    for format, factor in [("int4", 1), ("int4", 2), ("int8", 1)]:
        weights = [tw.quantize_weight(factor * each, format, block=32) for each in floats]
        assert torch.equal(compiled(x, *weights), block(x, *weights))


def test_plans_need_no_device(random):
    weight = random_weight(random, (256, 512), "int4", 128)
    x = tw.Spec((16, 512), "bfloat16")
    plan = tw.plan(tw.linear, x, weight, target="h100")
    assert (plan.strategy, plan.tier, plan.tiling["run_length"]) == ("wgmma_small_m", 1, 128)
    assert tw.plan(tw.linear, x, weight, activations=None, target="h100").tier == 2
    with refused("linear: there is no plan for ascend910b"):
        tw.plan(tw.linear, x, weight, target="ascend910b")


X, Q = ones(2, 64), ones(2, 64, dtype="int8")
INT4 = tw.quantize_weight(ones(64, 64), "int4", block=32)
HALF = tw.quantize_weight(ones(64, 64), "float16")
REFUSALS = {
    "weight must have shape [N, 63], for x of shape [2, 63], got [64, 64]": lambda: tw.linear(
        X[:, 1:], INT4
    ),
    "x must be float16, as weight is float16, got float32": lambda: tw.linear(X, HALF),
    "x must be floats or int8, as weight is int4, got float8_e4m3fn": lambda: tw.linear(
        X.astype(FLOAT8), INT4, x_scale=1.0
    ),
    "activations must be int8, auto or none, as weight is int4, got float8_e4m3fn": lambda: (
        tw.linear(X, INT4, activations=FLOAT8)
    ),
    "activations must be auto or none, as weight is float16, got int8": lambda: tw.linear(
        X, HALF, activations="int8"
    ),
    "x_scale must be given if and only if x is int8": lambda: tw.linear(Q, INT4),
    "x_scale must have one value for each row": lambda: tw.linear(Q, INT4, x_scale=ones(2, 4)),
    "weight must be a Weight to meet float32 activations": lambda: tw.linear(
        X, Q, activations=None
    ),
    "group_sizes must be given when weight has a first axis of groups": lambda: tw.linear(
        X, tw.pack_weight(Q[None])
    ),
    "must be two Weights, or two tensors with": lambda: tw.quant_mlp(X, INT4, 1.0, INT4, 1.0),
    "gate_up must be rotated when rotate is given": lambda: tw.quant_mlp(
        X, INT4, tw.pack_weight(ones(64, 32, dtype="int8")), rotate=True
    ),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_refusals_name_the_cause(message):
    with refused(message):
        REFUSALS[message]()
