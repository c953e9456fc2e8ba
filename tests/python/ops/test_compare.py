import numpy as np
import pytest
import torch

import tilewright as tw


def off_by(relative, dtype="float32", count=100):
    """Ones, and a float64 reference whose element 3 is that much away."""
    expected = np.ones(count)
    expected[3] = 1 / (1 + relative)
    return np.ones(count, dtype), expected


def test_metrics():
    actual = np.array([[1, 2], [3, 5]], np.float32)
    verdict = tw.compare(actual, np.array([[1, 2], [3, 4.0]]))
    assert not verdict
    assert (verdict.mare, verdict.mere) == pytest.approx((0.25, 0.0625))
    assert (verdict.max_abs_error, verdict.max_ulp_error) == (1, 2**21)
    assert (verdict.worst_index, verdict.worst_actual, verdict.worst_expected) == ((1, 1), 5, 4)
    assert "FAILED" in str(verdict)


@pytest.mark.parametrize(
    ("dtype", "options", "limit"),
    [
        ("float32", {}, 2 * 2**-13),
        ("float32", {"tier": 2}, 2 * 2**-10),
        ("float32", {"standard": "cann"}, 10 * 2**-13),
        ("float16", {}, 2 * 2**-10),
        ("bfloat16", {}, 2 * 2**-7),
    ],
)
def test_largest_error_allowed(dtype, options, limit):
    assert tw.compare(*off_by(0.99 * limit, dtype), **options).passed
    assert not tw.compare(*off_by(1.01 * limit, dtype), **options).passed


def test_mean_error_counts_too():
    assert not tw.compare(np.ones(4, np.float32), np.full(4, 1 + 1.5 * 2**-13)).passed


def test_one_ulp_is_forgiven_only_by_tight():
    expected = np.array([1.4 * 2.0**-24])
    assert tw.compare(np.array([2.0**-23], np.float16), expected).mare == 0
    assert not tw.compare(np.array([3 * 2.0**-24], np.float16), expected).passed
    assert not tw.compare(expected.astype(np.float16), expected, standard="cann").passed


def test_atol():
    actual, expected = np.array([1e-3, 1], np.float32), np.array([0, 1.0])
    assert not tw.compare(actual, expected, atol=9e-4).passed
    assert tw.compare(actual, expected, atol=2e-3).passed
    assert tw.compare(actual, expected, atol=np.array([2e-3, 0])).passed
    assert not tw.compare(actual, expected, atol=np.array([0, 2e-3])).passed


@pytest.mark.parametrize(
    ("dtype", "actual", "expected", "passed"),
    [
        ("int8", 5, 6, True),
        ("int8", -128, 127, False),
        ("int16", 5, 7, False),
        ("int32", 5, 6, False),
        ("int64", 2**60, 2**60 + 1, False),
        ("float8_e4m3fn", 416, 448, True),
        ("float8_e4m3fn", 384, 448, False),
        ("float8_e4m3fn", 14, 16, False),
        ("float32", np.nan, np.nan, True),
        ("float32", np.nan, 1.0, False),
        ("float32", 1, np.inf, False),
        ("float32", np.inf, -np.inf, False),
        ("float16", np.inf, 70000.0, True),
        ("float16", np.inf, 65000.0, False),
    ],
)
def test_codes_and_special_values(dtype, actual, expected, passed):
    assert tw.compare(np.array([actual], dtype), np.array([expected])).passed == passed


def test_torch_strided_and_empty(device):
    values = torch.arange(6.0, device=device).reshape(2, 3)
    assert tw.compare(values.T, values.T.cpu().numpy().copy()).passed
    assert tw.compare(values[:0], values[:0]).passed


@pytest.mark.parametrize(
    ("expected", "options", "message"),
    [
        (np.ones(3), {}, "expected must have the shape of actual"),
        (np.ones(2), {"tier": 4}, "tier must be 1, 2 or 3"),
        (np.ones(2), {"atol": -1}, "atol must be zero or more"),
        (np.ones(2), {"atol": np.ones(3)}, "atol must broadcast"),
        (np.ones(2), {"standard": "loose"}, "standard must be one of"),
    ],
)
def test_bad_arguments(expected, options, message):
    with pytest.raises(ValueError, match=message):
        tw.compare(np.ones(2), expected, **options)
