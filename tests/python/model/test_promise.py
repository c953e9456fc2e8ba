"""A token's logits depend on the model and the tokens before it, and on nothing else."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from decoder_support import prompts_of, saved
from support import assert_same_bits

import tilewright as tw

FORMATS = ["int8", "int4", "float8_e4m3fn", "bfloat16"]
SAMPLING = {"temperature": 0.9, "top_k": 200, "top_p": 0.95}
each_format = pytest.mark.parametrize("weights", FORMATS)


@each_format
def test_however_a_prompt_is_cut(llama, device, random, weights):
    (prompt,) = prompts_of(random, 700)
    expected = tw.load_model(llama, device=device, weights=weights, step_tokens=1024).logits(prompt)
    for step_tokens, length in [(1, 140), (7, 300), (129, 700)]:
        model = tw.load_model(llama, device=device, weights=weights, step_tokens=step_tokens)
        assert_same_bits(model.logits(prompt[:length]), expected[:length])


@each_format
def test_alone_in_a_batch_or_scored(llama, device, random, weights):
    model = tw.load_model(llama, device=device, weights=weights, step_tokens=300)
    prompts = prompts_of(random, 1, 505, 63, 64, 120, *random.integers(1, 30, 14))
    limits, seeds = random.integers(10, 25, len(prompts)), range(len(prompts))
    together = model.generate(prompts, max_tokens=limits, seed=seeds, **SAMPLING)
    alone = [
        model.generate([prompts[i]], max_tokens=limits[i], seed=i, **SAMPLING)[0] for i in seeds
    ]
    assert together == alone
    assert [len(one.tokens) for one in together] == limits.tolist()
    scores = model.score([one.prompt_tokens + one.tokens for one in together])
    for score, one in zip(scores, together, strict=True):
        assert_same_bits(score[len(one.prompt_tokens) - 1 :], one.logprobs)
    assert model._decoder.pages_in_use() == 0


def test_tokens_are_those_that_the_operators_give_for_the_logits(llama, device, random):
    model = tw.load_model(llama, device=device, weights="int8")
    (one,) = model.generate(prompts_of(random, 9), max_tokens=40, seed=5, min_p=0.02, **SAMPLING)
    logits = model.logits(one.prompt_tokens + one.tokens)[8:-1]
    assert (
        tw.sample(logits, seeds=5, positions=np.arange(9, 49), min_p=0.02, **SAMPLING).tolist()
        == one.tokens
    )
    assert_same_bits(tw.log_softmax(logits)[np.arange(40), one.tokens], one.logprobs)


@pytest.mark.parametrize(
    "limits",
    [{"cache_tokens": 256}, {"cache_tokens": 448, "step_tokens": 50}, {"max_sequences": 3}],
    ids=str,
)
def test_when_work_must_wait_or_be_read_again(llama, device, random, limits):
    prompts = prompts_of(random, *random.integers(1, 110, 12))
    options = {"max_tokens": 140, "seed": range(12), **SAMPLING}
    expected = tw.load_model(llama, device=device, weights="int8").generate(prompts, **options)
    model, done = tw.load_model(llama, device=device, weights="int8", **limits), []
    assert (
        model.generate(prompts, progress=lambda count, _: done.append(count), **options) == expected
    )
    assert (min(np.diff(done)) < 0) == ("cache_tokens" in limits)  # Some work was dropped.
    assert model._decoder.pages_in_use() == 0


def test_a_cache_that_grows_under_a_running_sequence(llama, device, random):
    model = tw.load_model(llama, device=device, weights="int8")
    first, *others = prompts_of(random, 70, 900, 900)
    stream = model.stream(first, max_tokens=30)
    tokens = next(stream).tokens
    model.score(others)
    tokens += [token for piece in stream for token in piece.tokens]
    assert tokens == model.generate([first], max_tokens=30)[0].tokens


@each_format
def test_any_thread_count_and_instruction_set(llama, random, threads, weights):
    prompts, sets = prompts_of(random, 70, 3), tw.instruction_sets()

    def generate():
        return tw.load_model(llama, weights=weights).generate(prompts, max_tokens=4, **SAMPLING)

    expected = generate()
    try:
        for count, name in zip([1, 3, 16, 2], sets * 4, strict=False):
            threads(count)
            tw.set_instruction_set(name)
            assert generate() == expected
    finally:
        tw.set_instruction_set(sets[0])


@pytest.mark.gpu
@pytest.mark.parametrize("weights", [*FORMATS, "mxfp4", "float16", "float32"])
@pytest.mark.parametrize(
    ("kind", "changes"),
    [
        ("llama", {"mlp_bias": True}),
        ("qwen3", {"head_dim": 128}),
        ("phi3", {"sliding_window": 100, "partial_rotary_factor": 0.75}),
    ],
)
def test_cpu_and_gpu(tmp_path, random, weights, kind, changes):
    folder, prompts = saved(tmp_path, kind, **changes), prompts_of(random, 600, 1, 40)
    cpu, gpu = (tw.load_model(folder, device=device, weights=weights) for device in ("cpu", "cuda"))
    assert_same_bits(gpu.logits(prompts[0]), cpu.logits(prompts[0]))
    assert gpu.generate(prompts, max_tokens=12, **SAMPLING) == cpu.generate(
        prompts, max_tokens=12, **SAMPLING
    )
    assert gpu.digest() == cpu.digest()


def test_fast_products_still_ignore_the_batch(llama, device, random):
    model, prompts = (
        tw.load_model(llama, device=device, precision="fast"),
        prompts_of(random, 200, 5),
    )
    assert model.generate(prompts, max_tokens=9) == [
        model.generate([one], max_tokens=9)[0] for one in prompts
    ]


def test_a_thread_updates_while_another_generates(llama, device, random):
    """The values stay the same, so any moment is as good as another."""
    model, prompts = tw.load_model(llama, device=device, weights="int8"), prompts_of(random, 9, 80)
    same = {"model.norm.weight": dict(model._weights.on_host())["model.norm.weight"]}
    expected = model.generate(prompts, max_tokens=60)
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(model.generate, prompts, max_tokens=60)
        for _ in range(20):
            model.update_weights(same)
        assert running.result() == expected


def test_threads_share_a_model(llama, device, random):
    model, start = (
        tw.load_model(llama, device=device, weights="int8", cache_tokens=640),
        threading.Barrier(4),
    )
    batches = [prompts_of(random, *random.integers(1, 150, 5)) for _ in range(4)]

    def work(prompts):
        return model.generate(prompts, max_tokens=30, **SAMPLING), model.logits(
            prompts[0]
        ).tobytes()

    def at_once(prompts):
        start.wait()
        return work(prompts)

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(at_once, batches)) == list(map(work, batches))
