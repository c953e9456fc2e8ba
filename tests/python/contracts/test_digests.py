"""Every instruction set gives the pinned digests. `make test-arm` runs this file with NEON."""

import platform

import pytest
from digests import PINNED, digest

import tilewright as tw
from tilewright._bench.decoder import scrambled, scrambled_model

SETS = tw.instruction_sets()


@pytest.fixture(autouse=True)
def _restore():
    threads = tw.get_num_threads()
    yield
    tw.set_num_threads(threads)
    tw.set_instruction_set(SETS[0])


def test_the_baseline_vectors_are_among_the_sets():
    assert {"x86_64": "sse2", "aarch64": "neon"}[platform.machine()] in SETS


@pytest.mark.parametrize("instruction_set", SETS)
@pytest.mark.parametrize("threads", [1, 7])
def test_pinned_digests(instruction_set, threads):
    tw.set_num_threads(threads)
    tw.set_instruction_set(instruction_set)
    found = {name: digest(op(*args, **options)) for name, (_, op, args, options) in PINNED.items()}
    assert found == {name: case[0] for name, case in PINNED.items()}


@pytest.mark.parametrize("instruction_set", SETS)
@pytest.mark.parametrize(
    ("weights", "expected"),
    [("int8", "8078dc46db98715a"), ("int4", "9dc2072f88b5463e"), ("bfloat16", "0f93c87b876c6ce0")],
)
def test_a_whole_models_digest(instruction_set, weights, expected):
    tw.set_instruction_set(instruction_set)
    prompts = [(scrambled(0, length).astype(int) + 128).tolist() for length in (40, 3)]
    model = scrambled_model("tiny", "cpu", weights)
    found = model.generate(prompts, max_tokens=4, temperature=0.8, top_p=0.9)
    assert digest(tuple(one.logprobs for one in found)) == expected


def test_choosing_an_instruction_set():
    tw.set_instruction_set(SETS[-1])
    with pytest.raises(tw.ArgumentError, match=f"one of this machine's {SETS[0]}.*mmx"):
        tw.set_instruction_set("mmx")
    assert tw.get_instruction_set() == SETS[-1]
