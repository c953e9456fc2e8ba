"""Damaged files, and a long life of mixed requests."""

import ctypes
import gc
import itertools
import os
import subprocess
import sys

import mutations
import numpy as np
import pytest
import torch
from cli_support import succeed
from decoder_support import (
    ARCHITECTURES,
    VOCABULARY,
    add_tokenizer,
    float_model,
    prompts_of,
    saved,
)

import tilewright as tw
from tilewright.torch import quantize_model

EFFORT = int(os.environ.get("TILEWRIGHT_HOSTILE_EFFORT", "1"))
LONGROPE = {"rope_type": "longrope", "short_factor": [1.0] * 16, "long_factor": [2.0] * 16}


def assert_survives(folder, *words):
    command = [sys.executable, mutations.__file__, folder, "0", str(200 * EFFORT), *words]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr[-1000:]
    assert done.stdout == ""


@pytest.mark.parametrize("kind", ["shards", "gpt_oss", "qwen3_moe", "int4", "transformers"])
def test_a_damaged_checkpoint_gives_a_result_or_one_line(tmp_path, kind):
    folder = tmp_path / "model"
    if kind == "shards":
        add_tokenizer(
            saved(
                folder,
                "phi3",
                shard="500KB",
                rope_parameters=LONGROPE,
                original_max_position_embeddings=512,
            )
        )
    elif kind == "int4":
        tw.load_model(add_tokenizer(saved(tmp_path / "source")), weights="int4").save(folder)
    elif kind == "transformers":
        model = float_model()
        quantize_model(model, torch.arange(20)[None])
        model.save_pretrained(folder)
        add_tokenizer(folder)
    else:
        add_tokenizer(saved(folder, kind, **ARCHITECTURES[kind]))
    assert_survives(folder, "generate", folder, "Hi", "--max-tokens=2", "--device=cpu")


def test_a_damaged_record_gives_a_verdict_or_one_line(chat, tmp_path):
    record = tmp_path / "run.json"
    options = "--weights int8 --max-tokens 3 --temperature 1 --top-k 9 --top-p 0.9 --record"
    succeed("generate", chat, "Hi", options, record)
    assert_survives(tmp_path, "recheck", record, "--device=cpu")


def heap_bytes():
    """What malloc has handed out, from its arenas and in mappings of their own."""

    class Totals(ctypes.Structure):
        _fields_ = [("counts", ctypes.c_size_t * 10)]

    gc.collect()
    read = ctypes.CDLL(None).mallinfo2
    read.restype = Totals
    counts = read().counts
    return counts[4] + counts[7]


def test_ten_thousand_mixed_requests_leak_nothing_and_equal_lone_ones(tmp_path, device, random):
    folder = saved(tmp_path, hidden_size=96, intermediate_size=64)
    alone = tw.load_model(folder, device=device, weights="int8")
    # So few pages that requests wait, and are read again.
    model = tw.load_model(
        folder, device=device, weights="int8", cache_tokens=1024, step_tokens=96, max_sequences=12
    )

    def serve(count):
        prompts = prompts_of(random, *np.minimum(random.geometric(0.04, count), 300))
        options = {
            "max_tokens": random.integers(1, 9, count).tolist(),
            "temperature": random.choice([0, 0.7, 1.5], count).tolist(),
            "top_k": random.choice([1, 5, VOCABULARY], count).tolist(),
            "top_p": random.choice([0.5, 1], count).tolist(),
            "seed": random.integers(0, 2**31, count).tolist(),
        }
        stream = model.stream(prompts[0], max_tokens=500, ignore_eos=True)
        list(itertools.islice(stream, 2))  # It runs on beside the others, and is then dropped.
        together = model.generate(prompts, stop=[7], **options)
        with pytest.raises(tw.ArgumentError):
            model.generate([*prompts[:3], [VOCABULARY]], max_tokens=1)
        scores = model.score([one.prompt_tokens + one.tokens for one in together[::10]])
        del stream
        for one, score in zip(together[::10], scores, strict=True):
            assert score[-len(one.tokens) :].tobytes() == one.logprobs.tobytes()
        for index, prompt in enumerate(prompts):
            own = {name: values[index] for name, values in options.items()}
            assert [together[index]] == alone.generate([prompt], stop=[7], **own)
        assert model._decoder.pages_in_use() == 0

    # A model keeps a graph for each shape of decoding step, and a rare shape would otherwise get
    # its own late. Here the batch shrinks by one at a time, beside a short and a long sequence.
    for length, others in ((1, 11), (513, 7)):
        counts = [60, *range(20, 20 + others)]
        model.generate([[1] * length, *[[1]] * others], max_tokens=counts, ignore_eos=True)
    used = []
    for _ in range(20):
        serve(500)
        used.append((heap_bytes(), sys.getallocatedblocks()))
    # The first half fills caches, and free lists go on growing slowly. A leak of malloc's smallest
    # block in each request would be 160 KB, and of a Python object 5,000 blocks.
    heap, blocks = np.min(used[-3:], 0) - np.max(used[7:10], 0)
    assert heap < 120_000
    assert blocks < 1000
