"""Every instruction set gives the pinned digests. `make test-arm` runs this file with NEON."""

import platform

import pytest
from digests import PINNED, digest

import tilewright as tw
from tilewright import _core

SETS = _core.instruction_sets()


@pytest.fixture(autouse=True)
def _restore():
    threads = tw.get_num_threads()
    yield
    tw.set_num_threads(threads)
    _core.use_instruction_set(SETS[0])


def test_the_baseline_vectors_are_among_the_sets():
    assert {"x86_64": "SSE2", "aarch64": "NEON_WITHOUT_AES"}[platform.machine()] in SETS


@pytest.mark.parametrize("instruction_set", SETS)
@pytest.mark.parametrize("threads", [1, 7])
def test_pinned_digests(instruction_set, threads):
    tw.set_num_threads(threads)
    _core.use_instruction_set(instruction_set)
    found = {name: digest(op(*args, **options)) for name, (_, op, args, options) in PINNED.items()}
    assert found == {name: case[0] for name, case in PINNED.items()}
