"""A small CPU call that comes again is bound once. It must still follow its own arguments."""

import resource
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from support import as_tuple, assert_same_bits, refused
from valid_calls import Calls

import tilewright as tw
from tilewright import _core
from tilewright._ops import OPERATORS, family_of

ENOUGH = 4  # The second call binds, and later ones reuse that.


def unbound(op, arguments):
    """Calls with a flipped technique are always planned anew, and this one changes no bit."""
    _core.flip_technique("stream_results")
    try:
        return as_tuple(OPERATORS[op](**arguments))
    finally:
        _core.flip_technique(None)


@pytest.mark.parametrize("op", OPERATORS)
def test_other_tensors_of_the_same_layout(op, random):
    def shuffled(value):
        if not isinstance(value, np.ndarray):
            return value
        return random.permutation(value.ravel()).reshape(value.shape)

    for seed in range(3 if family_of(op) == "elementwise" else 20):
        drawn = Calls(op, seed, [1, 2, 3, 17, 64], 2000).draw()
        # They are all alive at once, and so at different addresses.
        calls = [{key: shuffled(value) for key, value in drawn.items()} for _ in range(ENOUGH)]
        results = [as_tuple(OPERATORS[op](**arguments)) for arguments in calls]
        for arguments, actual in zip(calls, results, strict=True):
            for one, expected in zip(actual, unbound(op, arguments), strict=True):
                assert_same_bits(np.asarray(one), np.asarray(expected))


def test_numbers_and_their_types_count():
    x = np.array([2**53, 0], np.int64)
    for number in [1, 2, 2**53 + 1, True] * 2:
        for _ in range(ENOUGH):
            assert tw.add(x, number).tolist() == [2**53 + number, int(number)]


def test_which_tensors_are_the_same_one_counts():
    for pattern in ["aaa", "abc", "aab", "aba", "abb", "abc"]:
        for _ in range(ENOUGH):
            arrays = {name: np.full(8, ord(name), np.float32) for name in "abc"}
            a, b, out = (arrays[name] for name in pattern)
            expected = a * b
            assert_same_bits(tw.multiply(a, b, out=out), expected)


def test_an_overlap_is_refused_after_calls_without_one():
    memory = np.ones(64, np.float32)
    for _ in range(ENOUGH):
        tw.exp(memory[:16], out=memory[32:48])
    with refused("overlap"):
        tw.exp(memory[:16], out=memory[4:20])
    with refused("shape"):
        tw.exp(memory[:16], out=memory[32:40])


def test_group_sizes_are_read_and_checked_each_time():
    x, scales = np.ones((4, 1), np.float32), np.array([1, 0.5], np.float32)
    for first in range(ENOUGH):
        codes = tw.quantize(x, scales, group_sizes=np.array([first, 4 - first]))
        assert codes.ravel().tolist() == [1] * first + [2] * (4 - first)
    with refused("group_sizes"):
        tw.quantize(x, scales, group_sizes=np.array([3, 2]))


def test_what_pytorch_keeps_beside_the_bytes_is_still_seen():
    x = torch.ones(8)
    for _ in range(ENOUGH):
        tw.exp(x)
    with refused("negated"):
        tw.exp(torch._neg_view(x))
    with refused("gradient"):
        tw.exp(x.requires_grad_())


def test_threads_that_make_the_same_call():
    def is_right(value):
        x = np.full(4096, value, np.int32)
        return all((tw.add(x, x) == 2 * value).all() for _ in range(500))

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(is_right, range(8)))


def test_a_large_workspace_stays_warm(threads):
    threads(1)
    x = np.ones((1500, 1500), np.float32).T

    def page_faults():
        before = resource.getrusage(resource.RUSAGE_THREAD).ru_minflt
        assert tw.sum(x) == x.size
        return resource.getrusage(resource.RUSAGE_THREAD).ru_minflt - before

    assert sum([page_faults() for _ in range(12)][3:]) < x.nbytes / resource.getpagesize() / 2
