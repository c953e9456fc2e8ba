"""Variances and norms at the edges of float32: equal elements, and squares that overflow."""

import numpy as np
import pytest
from support import FLOATS, assert_same_bits, normal

import tilewright as tw

VALUES = [60000.3, -0.1, 1 / 3, 1e-25, 1.1e-38, 7e-42, 1e30, -3e38]
# Less than a vector, a chunk's edges, a tail after several chunks, a cluster, and two passes.
LENGTHS = [1, 3, 7, 100, 255, 256, 257, 1000, 4099, 50257, 600_011]


def constant_rows(length, dtype="float32"):
    values = VALUES[:3] if dtype == "float16" else VALUES
    return np.repeat(np.array(values, np.float32).astype(dtype)[:, None], length, 1)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("length", LENGTHS)
def test_constant_rows(run, length, dtype):
    x = constant_rows(length, dtype)
    assert (run(tw.layer_norm, x) == 0).all()
    variance, mean = run(tw.var_mean, x, 1)
    assert (variance == 0).all()
    assert_same_bits(mean, run(tw.mean, x, 1))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("length", LENGTHS)
def test_constant_columns(run, length, dtype):
    x = constant_rows(length, dtype).T.copy()
    bias = np.arange(x.shape[1], dtype=np.float32)
    assert (run(tw.batch_norm, x, bias=bias) == bias).all()
    assert (run(tw.var, x, 0) == 0).all()


def test_constant_channels_of_images(run):
    x = constant_rows(3 * 7 * 11 * 5).reshape(-1, 3, 35, 11).transpose(1, 0, 2, 3).copy()
    assert (run(tw.batch_norm, x) == 0).all()
    assert run(tw.var, x[:, 0], correction=1) == 0


@pytest.mark.usefixtures("instruction_set")
def test_constant_fibers_on_every_instruction_set():
    x = constant_rows(1000)
    assert (tw.layer_norm(x) == 0).all()
    assert (tw.var(x.T.copy(), 0) == 0).all()


@pytest.mark.parametrize("target", ["ascend910b", "ascend950"])
def test_constant_rows_in_a_replay(target):
    assert (tw.replay("layer_norm", constant_rows(1000), target=target)[0] == 0).all()


@pytest.mark.parametrize("length", [7, 100, 257, 1000])
def test_one_element_that_differs_is_seen_at_any_place(run, length):
    x = np.full((length, length), 600.3, np.float32)
    np.fill_diagonal(x, 610.3)
    for axis in (0, 1):
        run.check(tw.var, x, axis)
    run.check(tw.layer_norm, x)


def test_constant_stretches_beside_others(run, random):
    x = normal(random, (4, 1000))
    x[0, 768:] = x[1, :512] = 0.3
    x[2] = np.where(np.arange(1000) < 512, 0.3, 0.7)
    x[3] = np.where(np.arange(1000) < 768, 0, 0.7)
    assert_same_bits(run.check(tw.var, x, 1), run.check(tw.var, x.T.copy(), 0))
    run.check(tw.layer_norm, x)


@pytest.mark.parametrize("special", [np.nan, np.inf])
def test_specials_among_equal_elements(run, special):
    x = np.full((3, 300), 0.3, np.float32)
    x[0], x[1, 5], x[2, 290] = special, special, special
    assert np.isnan(run(tw.var, x, 1)).all()
    assert np.isnan(run(tw.var, x.T.copy(), 0)).all()


@pytest.mark.parametrize("length", [2, 1000])
def test_the_stated_range_of_squares(run, length):
    def alternating(size):
        return np.resize(np.array([size, -size], np.float32), (1, length))

    largest = alternating(1.8e19 / length**0.5)
    for op in (tw.rms_norm, tw.layer_norm):
        np.testing.assert_allclose(run(op, largest), alternating(1), 1e-6)
        np.testing.assert_allclose(run(op, alternating(1e-18), eps=0), alternating(1), 1e-6)
        assert (run(op, alternating(3e19)) == 0).all()
    assert run(tw.var, alternating(3e19)) == np.inf
