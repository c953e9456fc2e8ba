"""Selecting slices by their indices."""

import numpy as np
import pytest
from support import LAYOUTS, assert_same_bits, normal, ones, refused

import tilewright as tw


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", ["int8", "bfloat16", "float64"])
@pytest.mark.parametrize("axis", [0, 1, -1])
def test_against_numpy(run, random, layout, dtype, axis):
    x = normal(random, (30, 7, 48), dtype, 30)
    index = random.integers(0, x.shape[axis], 900)
    assert_same_bits(
        run(tw.index_select, LAYOUTS[layout](x), index[::2], axis), np.take(x, index[::2], axis)
    )


def test_an_index_out_of_range_gives_zeros(run):
    y = run(tw.index_select, ones(3, 2), np.array([-1, 2, 3, 2**62]))
    assert y[:, 0].tolist() == [0, 1, 0, 0]
    assert not run(tw.index_select, ones(0, 2), np.array([0])).any()


def test_refusals():
    with refused("index_select: index must have one axis"):
        tw.index_select(ones(3), np.array([[0]]))
    with refused("index_select: axis must be an axis of x"):
        tw.index_select(ones(3), np.array([0]), 1)
