"""Any byte but 0 is true. Pillow, for one, makes it 255."""

import numpy as np
import pytest
from support import FLOATS, INTEGERS, as_tuple, assert_same_bits

import tilewright as tw

REDUCTIONS = [tw.sum, tw.max, tw.min, tw.argmax, tw.argmin, tw.max_with_index, tw.min_with_index]


def truths(random, shape, share=0.5):
    """Returns booleans whose true bytes are of all values, and the same with bytes of 1."""
    plain = random.random(shape) < share
    return (plain * random.integers(1, 256, shape, np.uint8)).view(bool), plain


def test_a_sum_counts_them(run):
    assert run(tw.sum, np.full(100, 255, np.uint8).view(bool)) == 100


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("share", [0.5, 1])
@pytest.mark.parametrize("op", REDUCTIONS)
def test_reductions(run, random, op, share, axis):
    for shape in [(5, 3), (300, 70), (3, 100_001)]:
        odd, plain = truths(random, shape, share)
        for result, expected in zip(
            *(as_tuple(run(op, x, axis)) for x in (odd, plain)), strict=True
        ):
            np.testing.assert_array_equal(result, expected, strict=True)


@pytest.mark.usefixtures("instruction_set")
def test_the_first_true_is_the_largest_on_every_instruction_set():
    x = np.array([0, 1, 255, 128] * 50, np.uint8).view(bool)
    assert (tw.sum(x), tw.argmax(x), tw.argmin(x[2:4])) == (150, 1, 0)


@pytest.mark.parametrize("dtype", [*FLOATS, *INTEGERS, "float64", "float8_e4m3fn"])
def test_casts(run, random, dtype):
    odd, plain = truths(random, (37, 129))
    assert_same_bits(run(tw.cast, odd, dtype), plain.astype(np.float32).astype(dtype))
    assert_same_bits(run(tw.cast, odd.T, dtype), plain.T.astype(np.float32).astype(dtype))


def test_compare(random):
    odd, plain = truths(random, 100)
    assert tw.compare(odd, plain).passed
    assert not tw.compare(odd, ~plain).passed
