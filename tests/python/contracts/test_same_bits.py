"""Strict results don't depend on the device, threads, batch, layout or floating-point mode.

tests/cpp/strategy_test.cpp adds every strategy, on random calls.
"""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from digests import PINNED, digest, pattern
from hypothesis import given
from hypothesis import strategies as st
from support import LAYOUTS, Runner, assert_same_bits, fused_inputs, seeded, to_numpy

import tilewright as tw

fused = tw.dequant_swiglu_quant


@pytest.mark.parametrize("name", PINNED)
def test_pinned_digest(run, name):
    expected, op, args, options = PINNED[name]
    assert digest(run(op, *args, **options)) == expected


def test_flush_to_zero_in_the_caller():
    expected, op, args, options = PINNED["silu"]
    tiny = np.full(4, 1e-22, np.float32)
    normalized = tw.rms_norm(tiny, eps=1e-40)
    assert torch.set_flush_denormal(True)
    try:
        assert_same_bits(tw.rms_norm(tiny, eps=1e-40), normalized)
        assert digest(op(*args, **options)) == expected
        assert np.float32(1e-38) / np.float32(16) == 0  # The caller's mode is back.
    finally:
        torch.set_flush_denormal(False)


@pytest.mark.parametrize("columns", [96, 4096, 14336])
def test_a_row_alone_or_in_a_batch(run, random, columns):
    x, scales = fused_inputs(random, 300, columns)
    y, scale = run(fused, x, **scales)
    for row in (slice(0, 1), slice(150, 153), slice(299, 300)):
        alone = scales | {"activation_scale": scales["activation_scale"][row]}
        assert_same_bits(run(fused, x[row], **alone), (y[row], scale[row]))


@seeded(150)
@given(
    leading=st.lists(st.integers(1, 4), max_size=4),
    columns=st.integers(1, 70) | st.sampled_from([1024, 3420]),
    dtype=st.sampled_from(["float32", "bfloat16"]),
    gate=st.sampled_from(["first", "second", "even"]),
    layouts=st.tuples(*[st.sampled_from(sorted(LAYOUTS))] * 5),
)
def test_any_layout(run, leading, columns, dtype, gate, layouts):
    arrays = [
        pattern(*leading, 2 * columns).astype(dtype),
        pattern(2 * columns).astype(dtype) / np.array(4, dtype),
        pattern(columns),
    ]
    expected = Runner("cpu").check(
        fused, arrays[0], weight_scale=arrays[1], smooth_scale=arrays[2], gate=gate
    )
    arrays += map(np.ones_like, expected)
    x, weights, smooth, *out = (
        run.place(LAYOUTS[name](array)) for name, array in zip(layouts, arrays, strict=True)
    )
    fused(x, weight_scale=weights, smooth_scale=smooth, gate=gate, out=tuple(out))
    assert_same_bits(tuple(map(to_numpy, out)), expected)


def test_eight_threads_at_once():
    cases = list(PINNED.values()) * 4
    with ThreadPoolExecutor(8) as pool:
        digests = list(pool.map(lambda case: digest(case[1](*case[2], **case[3])), cases))
    assert digests == [case[0] for case in cases]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_after_fork(threads):
    threads(3)
    expected, op, args, options = PINNED["fused"]
    op(*args, **options)
    if (child := os.fork()) == 0:
        os._exit(0 if digest(op(*args, **options)) == expected else 1)
    assert os.waitpid(child, 0)[1] == 0
