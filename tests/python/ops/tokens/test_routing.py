"""Choosing experts, sorting rows by them, and adding the rows up again."""

import numpy as np
import pytest
import torch
from support import FLOATS, LAYOUTS, assert_same_bits, normal, ones, refused
from transformers import DeepseekV3Config
from transformers.models.deepseek_v3.modeling_deepseek_v3 import DeepseekV3TopkRouter

import tilewright as tw
from tilewright._reference import experts as reference

DEEPSEEK = {"scoring": "sigmoid", "groups": 8, "top_groups": 4, "scale": 2.5}
OPTIONS = [
    {},
    {"renormalize": False},
    {"scoring": "sigmoid", "renormalize": False},
    {"groups": 4, "top_groups": 2},
    {"groups": 64, "top_groups": 40},
    DEEPSEEK,
    DEEPSEEK | {"group_score": "max"},
    DEEPSEEK | {"group_score": "top_two"},
]


@pytest.mark.parametrize("has_bias", [False, True])
@pytest.mark.parametrize("options", OPTIONS, ids=str)
@pytest.mark.parametrize(("experts", "top_k"), [(64, 1), (256, 8), (4096, 70)])
def test_routes(run, random, experts, top_k, options, has_bias):
    logits = normal(random, (3, 17, experts), spread=1)
    options = options | ({"bias": normal(random, experts, spread=0.1)} if has_bias else {})
    routes = run.check(tw.moe_route, logits, top_k, **options)
    assert_same_bits(routes, tw.moe_route(logits, top_k, **options))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", FLOATS)
def test_dtypes_with_ties_and_layouts(run, random, dtype, layout):
    run.check(tw.moe_route, LAYOUTS[layout](normal(random, (5, 40, 37)).round(1).astype(dtype)), 37)


def test_deepseek_as_transformers_routes_it(random):
    router = DeepseekV3TopkRouter(DeepseekV3Config(hidden_size=256)).requires_grad_(False)
    logits, bias = normal(random, (50, 256)), normal(random, 256, spread=0.2)
    router.weight.copy_(torch.eye(256))
    router.e_score_correction_bias.copy_(torch.from_numpy(bias))
    _, their_weights, theirs = router(torch.from_numpy(logits))
    weights, experts = tw.moe_route(logits, 8, bias=bias, **DEEPSEEK)
    assert (np.sort(experts) == np.sort(theirs)).all()
    np.testing.assert_allclose(np.sort(weights), np.sort(their_weights), 1e-6)


def test_a_bias_is_not_rounded_to_the_logits_dtype(run):
    _, experts = run(tw.moe_route, ones(2, dtype="bfloat16"), 1, bias=np.float32([7.00, 7.01]))
    assert experts.tolist() == [1]


def test_weights_without_renormalizing(run):
    weights, experts = run(tw.moe_route, np.log(np.float32([1, 2, 5])), 2, renormalize=False)
    assert (weights.tolist(), experts.tolist()) == (pytest.approx([0.625, 0.25]), [2, 1])


@pytest.mark.parametrize("options", [{}, DEEPSEEK | {"bias": ones(64)}])
def test_a_row_of_nan_gets_no_expert_and_changes_no_other(run, random, options):
    logits = normal(random, (70, 64))
    wanted = tw.moe_route(logits, 4, **options)
    logits[3], logits[40, 63] = np.nan, -np.nan
    wanted[0][[3, 40]], wanted[1][[3, 40]] = 0, -1
    assert_same_bits(run(tw.moe_route, logits, 4, **options), wanted)


@pytest.mark.parametrize("scoring", ["softmax", "sigmoid"])
def test_extreme_logits_give_distinct_experts_and_finite_weights(run, scoring):
    inf = np.inf
    logits = np.float32([[-inf] * 4, [0, inf, -inf, inf], [-300, 200, -200, 300]])
    weights, experts = run.check(tw.moe_route, logits, 3, scoring=scoring)
    assert experts.tolist() == [[0, 1, 2], [1, 3, 0], [3, 1, 2]]
    assert np.isfinite(weights).all()


@pytest.mark.parametrize(
    ("top_k", "options", "message"),
    [
        (13, {}, "top_k must be from 1 to the 12 experts"),
        (5, {"groups": 3, "top_groups": 1}, "top_k must be from 1 to the 4 experts"),
        (1, {"groups": 5, "top_groups": 1}, "groups must divide the 12 experts"),
        (1, {"groups": 3}, "groups and top_groups must be given together"),
        (1, {"groups": 3, "top_groups": 4}, "top_groups must be from 1 to the 3 groups"),
        (1, {"bias": ones(3)}, "bias must have shape [12]"),
        (1, {"scale": np.inf}, "scale must be finite"),
    ],
)
def test_refusals(top_k, options, message):
    with refused(f"moe_route: {message}"):
        tw.moe_route(ones(2, 12), top_k, **options)


@pytest.mark.parametrize(
    ("tokens", "top_k", "count", "width"),
    [(1, 8, 128, 2048), (33, 3, 5, 77), (5000, 8, 4096, 24), (70_000, 4, 3, 2), (0, 2, 4, 8)],
)
@pytest.mark.parametrize("dtype", ["int8", "bfloat16"])
def test_permuting_is_a_stable_sort(run, random, tokens, top_k, count, width, dtype):
    x, experts = normal(random, (tokens, width), dtype), random.integers(-1, count, (tokens, top_k))
    assert_same_bits(
        run(tw.moe_permute, x, experts, count), reference.moe_permute(x, experts, count)
    )


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("width", [5, 2056])
def test_permuting_and_combining_in_any_layout(run, random, layout, dtype, width):
    lay = LAYOUTS[layout]
    x, weights = normal(random, (3, 7, width), dtype), normal(random, (3, 7, 11), dtype)
    experts = random.integers(-1, 6, weights.shape, np.int32)
    rows, places, counts = run(tw.moe_permute, lay(x), lay(experts), 6)
    assert_same_bits((rows, places, counts), reference.moe_permute(x, experts, 6))
    y = run.check(tw.moe_combine, lay(rows), lay(places), lay(weights))
    assert_same_bits(y, tw.moe_combine(rows, places, weights))


def test_rows_are_added_in_the_order_of_the_choices(run):
    rows, places = (
        np.float32([[1e8], [1], [-1e8], [np.nan]]),
        np.int32([[0, 1, 2, -1], [0, 2, 1, 4]]),
    )
    weights = np.float32([[1, 1, 1, np.nan]] * 2)
    assert run(tw.moe_combine, rows, places, weights).tolist() == [[0], [1]]


@pytest.mark.parametrize("bad", [-2, 4, 2**32])
def test_a_bad_expert_is_an_error_on_a_cpu_and_is_skipped_on_a_gpu(run, bad):
    x, experts = ones(2, 8), np.array([[0], [bad]])
    if run.device == "cpu":
        with refused(f"moe_permute: experts must be from -1 to 3, got {bad} for token 1"):
            run(tw.moe_permute, x, experts, 4)
    else:
        assert run(tw.moe_permute, x, experts, 4)[1].tolist() == [[0], [-1]]
