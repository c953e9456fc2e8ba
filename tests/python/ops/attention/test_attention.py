"""Attention's values against float64, the cases that other libraries got wrong, and its errors."""

from dataclasses import replace

import numpy as np
import pytest
from attention_support import KV_DTYPES, Paged, Sequence, dense
from support import FLOATS, LAYOUTS, assert_same_bits, normal, ones, refused

import tilewright as tw
from tilewright import _reference

pytestmark = pytest.mark.parametrize("kv_dtype", KV_DTYPES)
# The root mean square of the error, over that of the result, for scores that spread by about 2.
TYPICAL = {"int8": 0.025, "bfloat16": 0.009, "float16": 0.0012}


def assert_near_float64(y, kv_dtype, *arguments, **options):
    (expected,) = _reference.expected("attention", *arguments, **options)
    assert np.linalg.norm(y - expected) <= TYPICAL[kv_dtype] * np.linalg.norm(expected)


def of_values(values, queries, channels=8):
    """q = 0, so that every key that is seen has the same weight."""
    v = np.repeat(np.float32(values), channels).reshape(-1, 1, channels)
    return Sequence(np.zeros((queries, 1, channels), "float32"), np.ones_like(v), v)


@pytest.mark.parametrize(
    ("queries", "keys", "heads", "kv_heads", "channels"),
    [
        (1, 1, 1, 1, 1),
        (1, 2100, 8, 2, 128),
        (3, 700, 7, 1, 96),
        (300, 300, 4, 4, 80),
        (150, 650, 6, 2, 64),
        (70, 1300, 2, 1, 256),
        (140, 140, 2, 1, 160),
        (40, 33, 3, 3, 21),
        (2, 530, 71, 1, 32),
    ],
)
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"causal": True},
        {"causal": True, "window": 130, "softcap": 3.0},
        {"window": 20, "scale": 0.05},
    ],
    ids=str,
)
def test_against_float64(run, random, kv_dtype, queries, keys, heads, kv_heads, channels, options):
    own = Sequence.draw(random, queries, keys, heads, kv_heads, channels, "float32")
    q, k, v = own.q[None], own.k[None], own.v[None]
    options = options | ({"sinks": normal(random, heads) + 4} if "window" in options else {})
    y = run.check(tw.attention, q, k, v, kv_dtype=kv_dtype, **options)
    assert_near_float64(y, kv_dtype, q, k, v, **options)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("queries", [2, 90])
def test_any_strides(run, random, kv_dtype, layout, dtype, queries):
    q, k, v = (
        normal(random, (2, *shape, 40), dtype, 1) for shape in ((queries, 4), (150, 2), (150, 2))
    )
    options = {"causal": True, "kv_dtype": kv_dtype}
    expected = run.check(tw.attention, q, k, v, **options)
    assert_same_bits(run(tw.attention, *map(LAYOUTS[layout], (q, k, v)), **options), expected)


def test_heads_before_tokens_and_shared_keys(run, random, kv_dtype):
    q = normal(random, (3, 4, 70, 64), "bfloat16").transpose(0, 2, 1, 3)
    k, v = (normal(random, (1, 2, 200, 64), "bfloat16").transpose(0, 2, 1, 3) for _ in range(2))
    expected = run(
        tw.attention, q.copy(), *(np.repeat(one, 3, 0) for one in (k, v)), kv_dtype=kv_dtype
    )
    assert_same_bits(run(tw.attention, q[:1], k, v, kv_dtype=kv_dtype), expected[:1])
    shared = (np.broadcast_to(one, (3, *one.shape[1:])) for one in (k, v))
    assert_same_bits(run(tw.attention, q, *shared, kv_dtype=kv_dtype), expected)


@pytest.mark.parametrize(
    ("values", "options", "expected"),
    [
        ([1, 2, 3, 4, 5], {"causal": True}, [2.5, 3]),
        ([1, 2], {"causal": True}, [0, 1, 1.5]),
        ([0, 1, 2, 3, 4, 5], {"causal": True, "window": 3}, [0, 0.5, 1, 2, 3, 4]),
        ([0, 1, 2, 3, 4, 5], {"window": 2}, [0.5, 1, 2, 3, 4, 4.5]),
        ([1] * 3000, {"causal": True, "window": 3, "sinks": np.zeros(1, "float32")}, [0.75]),
        ([1] * 513, {"causal": True, "window": 3, "sinks": np.zeros(1, "float32")}, [0.75]),
        ([], {}, [0, 0]),
    ],
    ids=["aligned", "more queries", "window", "both sides", "sink", "sink on an edge", "no keys"],
)
def test_which_keys_count(device, kv_dtype, values, options, expected):
    own = of_values(values, len(expected))
    y = dense(device, own, kv_dtype=kv_dtype, **options)
    np.testing.assert_allclose(y[:, 0, 0], expected, rtol=3e-3 if kv_dtype == "int8" else 2e-7)
    assert_same_bits(Paged(device, [own], kv_dtype).attend(**options)[0], y)


@pytest.mark.parametrize("page_size", [16, 128])
@pytest.mark.parametrize("queries", [1, 3])
def test_a_pages_tail_is_ignored(device, random, kv_dtype, page_size, queries):
    own = Sequence.draw(random, queries, 3, heads=16)
    y = Paged(device, [own], kv_dtype, page_size).attend(causal=True)[0]
    assert np.isfinite(y.astype("float32")).all()
    assert_same_bits(y, dense(device, own, causal=True, kv_dtype=kv_dtype))


@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("part", ["k", "v"])
@pytest.mark.parametrize(("first", "end"), [(0, 700), (299, 303), (498, 502)])
def test_a_bad_token_reaches_only_the_queries_that_see_it(
    device, random, kv_dtype, bad, part, first, end
):
    clean = Sequence.draw(random, 700, 700)
    spoiled = replace(clean, **{part: getattr(clean, part).copy()})
    getattr(spoiled, part)[300, 1, 5] = bad
    options = {"causal": True, "window": 200, "kv_dtype": kv_dtype}
    expected, y = (dense(device, one.chunk(first, end), **options) for one in (clean, spoiled))
    sees = np.zeros(clean.q.shape, bool)
    sees[300:500, 2:, 5 if part == "v" and kv_dtype != "int8" else slice(None)] = True
    sees = sees[first:end]
    assert_same_bits(y[~sees], expected[~sees])
    if part == "v" or np.isnan(bad):  # A score of -inf only hides its key.
        assert np.isnan(y[sees]).all()


def test_a_sink_token_leaves_the_others_their_accuracy(device, random, kv_dtype):
    own = Sequence.draw(random, 2, 32768, channels=128, dtype="float32")
    own.q[:] = own.q[0, 0] + own.q / 8
    own.k[0] = own.q[0, 0] * 17 * 128**0.5 / (own.q[0, 0] ** 2).sum()
    own.v[0] = 0  # So all of the result comes from the other keys.
    marked = replace(own, v=np.zeros_like(own.v) + (np.arange(32768) == 0)[:, None, None])
    assert (
        _reference.expected("attention", *(one[None] for one in vars(marked).values()))[0].min()
        > 0.7
    )
    y = dense(device, own, kv_dtype=kv_dtype)
    # The sink's own score is off by the rounding of so long a key, which scales the whole result.
    (expected,) = _reference.expected("attention", own.q[None], own.k[None], own.v[None])
    assert np.linalg.norm(y - expected) <= 1.5 * TYPICAL[kv_dtype] * np.linalg.norm(expected)


@pytest.mark.parametrize("spread", [1e-20, 30, 300])
def test_scores_of_any_usual_size(device, random, kv_dtype, spread):
    own = Sequence.draw(random, 40, 600, dtype="float32")
    own = replace(
        own, q=own.q * np.float32(spread), k=own.k * np.float32(spread), v=np.ones_like(own.v)
    )
    np.testing.assert_allclose(dense(device, own, causal=True, kv_dtype=kv_dtype), 1, rtol=0.01)


def test_scores_past_the_limit_give_nan(device, kv_dtype):
    huge = np.full((3, 1, 64), 2000, "float32")
    assert np.isnan(dense(device, Sequence(huge, huge, huge), kv_dtype=kv_dtype)).all()


@pytest.mark.parametrize("shape", [(0, 3, 2, 8), (2, 0, 2, 8), (2, 3, 0, 8)])
def test_no_queries(run, kv_dtype, shape):
    k = ones(shape[0], 5, 2, 8)
    assert run(tw.attention, ones(*shape), k, k, kv_dtype=kv_dtype).shape == shape


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"q": ones(3, 4, 8)}, "q must have shape [B, T, H, D], got [3, 4, 8]"),
        ({"q": ones(2, 3, 4, 257)}, "q must have heads of 1 to 256 channels"),
        ({"q": ones(2, 3, 3, 8)}, "k must have a number of heads that divides q's 3, got 2"),
        ({"k": ones(1, 5, 2, 8)}, "k must have shape [2, S, Hkv, 8]"),
        ({"v": ones(2, 4, 2, 8)}, "v must have the shape of k, [2, 5, 2, 8]"),
        ({"v": ones(2, 5, 2, 8, dtype="float16")}, "v must be float32, got float16"),
        ({"window": 0}, "window must be at least 1, got 0"),
        ({"scale": -1.0}, "scale must be finite and not negative, got -1"),
        ({"softcap": 0.0}, "softcap must be from 1e-6 to 1e6, got 0"),
        ({"sinks": ones(2)}, "sinks must have shape [4], with one for each head of q"),
        ({"kv_starts": ones(2)}, "kv_starts must be int32 or int64, got float32"),
        (
            {"kv_starts": np.array([0, 6])},
            "kv_starts must be from 0 to 5, the tokens of k, got 6 for sequence 1",
        ),
        (
            {"kv_starts": np.array([2, 0]), "kv_lengths": np.array([4, 5])},
            "kv_lengths must be from 0 to 3",
        ),
        ({"q_lengths": np.array([3, -1])}, "q_lengths must be from 0 to 3"),
        ({"kv_dtype": "float32"}, "kv_dtype must be int8, float16 or bfloat16, got float32"),
    ],
)
def test_refusals(kv_dtype, changes, message):
    arguments = {
        "q": ones(2, 3, 4, 8),
        "k": ones(2, 5, 2, 8),
        "v": ones(2, 5, 2, 8),
        "kv_dtype": kv_dtype,
    }
    out = ones(2, 3, 4, 8)
    with refused(f"attention: {message}"):
        tw.attention(**arguments | changes, out=out)
    assert (out == 1).all()


@pytest.mark.parametrize("target", ["cpu", "h100"])
@pytest.mark.parametrize("queries", [1, 64, None])
def test_memory_grows_no_faster_than_the_length(kv_dtype, target, queries):
    def workspace(keys):
        q, k = (
            tw.Spec((1, queries or keys, 32, 128), "bfloat16"),
            tw.Spec((1, keys, 8, 128), "bfloat16"),
        )
        return tw.plan(tw.attention, q, k, k, kv_dtype=kv_dtype, target=target).workspace

    assert workspace(2**20) <= 2 * 2**20 * 8 * 128 * 2 + 2**26 + 2**20
    assert all(workspace(2**bits) <= 2 * 2**bits * 8 * 128 * 2 + 257 * 2**20 for bits in range(20))
