"""Sampling: against float64, its distribution, and the cases that other libraries got wrong."""

import numpy as np
import pytest
from support import FLOATS, LAYOUTS, assert_same_bits, normal, ones, refused

import tilewright as tw
from tilewright._reference import tokens as reference

SEEDS = np.arange(2000)
OPTIONS = [
    {},
    {"temperature": 0},
    {"temperature": 0.3, "top_k": 40},
    {"top_k": 1500},
    {"top_p": 0.9},
    {"temperature": 3.0, "top_p": 0.999},
    {"min_p": 0.05},
    {"temperature": 1.5, "top_k": 300, "top_p": 0.6, "min_p": 0.01},
]


def drawn(run, logits, **options):
    return run(tw.sample, np.tile(np.float32(logits), (len(SEEDS), 1)), seeds=SEEDS, **options)


def test_the_random_numbers_are_philox():
    """Random123's known answer, for a key and a counter of zeros."""
    assert reference.uniform(0, 0) == pytest.approx(0xE169C58D_6627E8D5 / 2**64, abs=1e-15)


@pytest.mark.parametrize("options", OPTIONS, ids=str)
@pytest.mark.parametrize("vocabulary", [1, 2, 33, 1025, 5000, 151_936])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_against_float64(run, random, options, vocabulary, dtype):
    """bfloat16 has many ties."""
    logits = normal(random, (6, vocabulary), dtype, 3)
    options = options | {
        "seeds": random.integers(-(2**63), 2**63, 6),
        "positions": np.arange(6, dtype="int32"),
    }
    assert_same_bits(run(tw.sample, logits, **options), reference.sample(logits, **options))


@pytest.mark.parametrize("options", OPTIONS, ids=str)
@pytest.mark.usefixtures("instruction_set")
def test_any_device_and_instruction_set(run, random, options):
    logits = normal(random, (300, 3000), spread=1) * 10.0 ** random.integers(
        -6, 3, (300, 1)
    ).astype("float32")
    logits[random.random(logits.shape) < 0.01] = -np.inf
    logits[:20] = 0
    tokens = run(tw.sample, logits, positions=np.arange(300), **options)
    tw.set_instruction_set(tw.instruction_sets()[0])
    assert_same_bits(tokens, tw.sample(logits, positions=np.arange(300), **options))


@pytest.mark.parametrize("options", OPTIONS, ids=str)
@pytest.mark.parametrize("vocabulary", [9001, 40_001])
def test_few_long_rows_that_are_flat_or_mostly_masked(run, random, options, vocabulary):
    logits = normal(random, (5, vocabulary))
    logits[0] = 0
    logits[1, :-3] = logits[2, 5:] = logits[3] = -np.inf
    assert_same_bits(run(tw.sample, logits, **options), reference.sample(logits, **options))


@pytest.mark.parametrize("varied", ["seeds", "positions"])
def test_the_distribution(run, varied):
    probabilities, count = np.float32([0.05, 0.5, 0, 0.25, 0.2]), 40_000
    with np.errstate(divide="ignore"):
        logits = np.broadcast_to(np.log(probabilities), (count, 5))
    counts = np.bincount(run(tw.sample, logits, **{varied: np.arange(count)}), minlength=5)
    assert (abs(counts - count * probabilities) <= 4 * np.sqrt(count * probabilities)).all()


@pytest.mark.parametrize(
    ("logits", "options", "expected"),
    [
        ([2, 7, 7], {"top_k": 1}, {1}),
        ([7, 2, 7, 7], {"top_k": 2}, {0, 2}),
        ([-0.0, 0, 0, 0], {"top_p": 0.5}, {0, 1}),
        ([1, 2, 3], {"top_p": 0}, {2}),
        ([1, 3, 3], {"min_p": 1}, {1, 2}),
        ([0, -np.inf], {}, {0}),
        ([-np.inf, 0], {"temperature": 3e38}, {1}),
        ([np.nan, 1, 1], {"temperature": 1e-45}, {1, 2}),
        ([np.inf, 3e38, np.inf], {}, {0, 2}),
        ([np.nan, -np.inf], {"temperature": 0}, {0}),
        ([np.nan, -np.inf], {"top_p": 0.9}, {0, 1}),
    ],
    ids=str,
)
def test_which_tokens_can_be_drawn(run, logits, options, expected):
    assert set(drawn(run, logits, **options).tolist()) == expected


def test_draws_at_the_ends_of_their_range(run):
    """These rows have the least and the greatest of a million random numbers."""
    positions = np.arange(2**20)
    tokens = tw.sample(np.broadcast_to(np.float32([-12, 0, -12]), (2**20, 3)), positions=positions)
    extremes = positions[tokens != 1]
    assert {0, 2} <= set(tokens.tolist())
    logits = np.tile(np.float32([-np.inf, 0, -np.inf]), (len(extremes), 1))
    assert (run(tw.sample, logits, positions=extremes) == 1).all()


def test_a_row_ignores_its_neighbours_and_their_options(run, random):
    logits = normal(random, (40, 700))
    options = {
        "temperature": random.choice(np.float32([0, 0.7, 2, -1, np.nan]), 40),
        "top_k": random.choice([0, 1, 50, 10**12, -1], 40),
        "top_p": random.choice(np.float32([1, 0.5, 2, -1, np.nan]), 40),
        "min_p": random.choice(np.float32([0, 0.1, 2, np.nan]), 40),
        "seeds": random.integers(0, 3, 40),
    }
    together = run(tw.sample, logits, **options)
    assert_same_bits(together, reference.sample(logits, **options))
    for row in range(40):
        assert (
            run(tw.sample, logits[row], **{name: one[row, ...] for name, one in options.items()})
            == together[row]
        )


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", FLOATS)
def test_any_strides(run, random, layout, dtype):
    logits, seeds = normal(random, (3, 5, 130), dtype), np.arange(5)
    assert_same_bits(
        run(tw.sample, LAYOUTS[layout](logits), seeds=seeds), tw.sample(logits, seeds=seeds)
    )


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"logits": ones(2, 0)}, "logits must have a last axis of 1 to 16777216 tokens"),
        ({"temperature": -1}, "temperature must be finite and not negative, got -1"),
        ({"top_k": -1}, "top_k must not be negative"),
        ({"top_p": 1.5}, "top_p must be from 0 to 1"),
        ({"seeds": 0.5}, "seeds must be an integer"),
        ({"positions": np.arange(3)}, "positions must broadcast to the rows of logits, [2]"),
    ],
)
def test_refusals(changes, message):
    with refused(f"sample: {message}"):
        tw.sample(**{"logits": ones(2, 5)} | changes)
