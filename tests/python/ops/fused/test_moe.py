"""A layer of experts, in every format: its steps' bits, in any batch and on any device."""

import numpy as np
import pytest
import torch
from support import (
    GPT_OSS,
    LAYOUTS,
    Runner,
    assert_same_bits,
    normal,
    ones,
    positive,
    refused,
    to_numpy,
)

import tilewright as tw

FORMATS = {
    "int8": ("int8", {}, {}),
    "rotated": ("int8", {"rotate": True}, {}),
    "int8 blocks": ("int8", {"block": 48}, {}),
    "w8a16": ("int8", {"rotate": True}, {"activations": None}),
    "w4a8": ("int4", {"block": 128}, {}),
    "w4a16": ("int4", {"block": 64}, {"activations": None}),
    "mxfp4": ("mxfp4", {"block": 32}, GPT_OSS),
    "float8": ("float8_e4m3fn", {}, {}),
    "float8 blocks": ("float8_e4m3fn", {"block": (128, 128)}, {}),
    "bfloat16": ("bfloat16", {}, {"activation": "gelu"}),
}
each_format = pytest.mark.parametrize("name", FORMATS)


def layer(random, name, count=12, hidden=384, inner=200):
    """Returns the weights, and the options."""
    format, packing, options = FORMATS[name]
    shapes = (count, 2 * inner, hidden), (count, hidden, inner)
    weights = [
        tw.quantize_weight(normal(random, one, spread=one[2] ** -0.5), format, **packing)
        for one in shapes
    ]
    biases = {
        "gate_up_bias": normal(random, shapes[0][:2]),
        "down_bias": normal(random, shapes[1][:2]),
    }
    return weights, options | biases | {"precision": "hopper"}


def tokens(random, count, hidden=384, experts=12, top_k=3):
    routes = tw.moe_route(normal(random, (count, experts)), top_k)
    routes[1][random.random(routes[1].shape) < 0.1] = -1
    return normal(random, (count, hidden), "bfloat16", 1), *routes


def by_steps(x, gate_up, down, weights, experts, **options):
    rows, places, counts = tw.moe_permute(x, experts, gate_up.shape[0])
    results = tw.quant_mlp(rows, gate_up, down, group_sizes=counts, **options)
    return tw.moe_combine(results, places, weights)


@each_format
def test_float64_and_the_bits_of_its_steps_on_the_cpu(run, random, name):
    (stacks, options), (x, *routes) = layer(random, name), tokens(random, 70)
    options["smooth_scale"] = positive(random, (12, 200))
    y = run.check(tw.moe, x, *stacks, *routes, **options)
    assert_same_bits(y, by_steps(x, *stacks, *routes, **options))


@each_format
def test_a_token_has_the_same_bits_in_any_batch(run, random, name):
    (stacks, options), (x, weights, experts) = layer(random, name), tokens(random, 900)
    experts[::2, 0] = 5  # Most of the tokens, and some of them twice.
    whole = run(tw.moe, x, *stacks, weights, experts, **options)
    for part in (np.s_[:1], np.s_[7:12], np.s_[::17], 899):
        some = run(tw.moe, x[part], *stacks, weights[part], experts[part], **options)
        assert_same_bits(some, whole[part])
    assert_same_bits(tw.moe(x[::17], *stacks, weights[::17], experts[::17], **options), whole[::17])


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("name", ["rotated", "bfloat16"])
def test_leading_axes_and_layouts(run, random, name, layout):
    (stacks, options), given = layer(random, name, hidden=90), tokens(random, 2400, 90)
    x, *routes = (LAYOUTS[layout](one.reshape(4, 600, -1)) for one in given)
    y = run(tw.moe, x, *stacks, *routes, **options)
    assert_same_bits(y.reshape(-1, 90), tw.moe(given[0], *stacks, *given[1:], **options))


@pytest.mark.parametrize(
    ("name", "quantizing"),
    [
        ("int8", {}),
        ("rotated", {"rotate": True}),
        ("float8 blocks", {"block": 128, "dtype": "float8_e4m3fn"}),
    ],
)
def test_codes_with_their_scales(run, random, name, quantizing):
    (stacks, options), (x, *routes) = layer(random, name), tokens(random, 300)
    codes, scale = tw.dynamic_quant(x, **quantizing)
    for given in (scale, scale.squeeze()):
        y = run(tw.moe, codes, *stacks, *routes, x_scale=given, **options)
        assert_same_bits(y, tw.moe(x, *stacks, *routes, **options))


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_plain_tensors(run, random, dtype):
    x, *routes = tokens(random, 40, 33)
    stacks = normal(random, (12, 18, 33), dtype, 0.2), normal(random, (12, 33, 9), dtype, 0.3)
    run.check(tw.moe, x.astype(dtype), *stacks, *routes)


def test_skipped_experts_and_no_tokens(run, random):
    (stacks, options), (x, weights, experts) = layer(random, "int8"), tokens(random, 5)
    x[:], experts[:] = np.nan, -1
    assert not run(tw.moe, x, *stacks, weights, experts, **options).view(np.uint16).any()
    assert run(tw.moe, x[:0], *stacks, weights[:0], experts[:0], **options).shape == (0, 384)


def test_a_token_of_nan_changes_no_other(run, random):
    (stacks, options), (x, *routes) = layer(random, "int8"), tokens(random, 50)
    wanted = tw.moe(x, *stacks, *routes, **options)
    x[0] = np.nan
    assert_same_bits(run(tw.moe, x, *stacks, *routes, **options)[1:], wanted[1:])


@pytest.mark.gpu
def test_a_graph_replays_with_new_routes(random):
    run = Runner("cuda")
    stacks, _ = layer(random, "int8")
    x, logits = run.place(normal(random, (64, 384), "bfloat16")), torch.zeros(64, 12, device="cuda")
    placed, graph = [*map(run.place, stacks)], torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = tw.moe(x, *placed, *tw.moe_route(logits, 2))
    for skew in (0, 20):
        logits.normal_()[:, 3] += skew
        graph.replay()
        assert_same_bits(
            to_numpy(y), tw.moe(to_numpy(x), *stacks, *tw.moe_route(to_numpy(logits), 2))
        )


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"experts": np.zeros((3, 2), "int32")}, "experts must have the leading axes of x, [4]"),
        ({"experts": np.full((4, 2), 5)}, "experts must be from -1 to 4, got 5 for token 0"),
        ({"weights": ones(4, 1)}, "weights must have one value for each choice, as [4, 2]"),
        ({"gate_up": ones(6, 8)}, "gate_up must have a matrix for each of 1 to 4096 experts"),
        ({"gate_up": ones(5, 6, 9)}, "gate_up must have shape [5, 2I, 8]"),
        ({"down": ones(4, 8, 3)}, "down must have shape [5, 8, 3]"),
        ({"down": ones(5, 8, 3, dtype="int8")}, "down must be float32, float16 or bfloat16"),
        ({"x_scale": ones(4)}, "x_scale must be given if and only if x is int8"),
        ({"down_bias": ones(5, 7)}, "down_bias must have shape [5, 8] or [8]"),
    ],
)
def test_refusals(changes, message):
    given = {"x": ones(4, 8), "gate_up": ones(5, 6, 8), "down": ones(5, 8, 3)}
    given |= {"weights": ones(4, 2), "experts": np.zeros((4, 2), "int32")}
    with refused(f"moe: {message}"):
        tw.moe(**given | changes)
