"""The CPU's shortcuts around its math library."""

import numpy as np
import pytest

import tilewright as tw

pytestmark = pytest.mark.usefixtures("instruction_set")
EDGES = np.float32([0, -0.0, 1, -1, np.inf, -np.inf, np.nan, 1e-45, -1e-45, 3e38])


def assert_within(ulps, actual, exact):
    rounded = exact.astype(np.float32)
    is_ordinary = np.isfinite(rounded) & (exact != 0)
    np.testing.assert_array_equal(actual[~is_ordinary], rounded[~is_ordinary])
    assert (np.signbit(actual) == np.signbit(rounded))[~np.isnan(exact)].all()
    assert (abs(actual - exact) <= ulps * abs(np.spacing(rounded)))[is_ordinary].all()


@pytest.mark.parametrize("exponent", [-4, -3, -2, -1, -0.5, 0.5, 1, 3, 4])
@np.errstate(all="ignore")
def test_small_powers(random, exponent):
    x = np.concatenate([EDGES, random.integers(0, 2**32, 100_000, np.uint32).view(np.float32)])
    exact = np.power(x.astype(np.float64), np.full(len(x), exponent, np.float64))
    assert_within(0.501, tw.pow(x, exponent), exact)


@pytest.mark.parametrize("name", ["asin", "acos", "atanh", "acosh", "log1p", "log10"])
@np.errstate(all="ignore")
def test_arguments_outside_the_domain_leave_the_others_alone(random, name):
    x = np.concatenate([EDGES, random.standard_normal(10_000, np.float32) * 2])
    assert_within(4, getattr(tw, name)(x), getattr(np, name)(x.astype(np.float64)))
