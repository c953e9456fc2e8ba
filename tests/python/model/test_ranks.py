"""One model on several processes, with Gloo."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest
import rank_pool
import torch
from decoder_support import ARCHITECTURES, copied, float_model, saved
from rank_pool import Pool, behaviour
from support import refused
from test_formats import GPTQ, MLP, OUTPUT, QKV, gptq_layer, nibbles, with_layers

import tilewright as tw
from tilewright.torch import quantize_model


@pytest.fixture(scope="module")
def pool(tmp_path_factory):
    ranks = Pool(4, tmp_path_factory.mktemp("ranks"))
    yield ranks
    ranks.close()


def assert_as_one(pool, folder, counts=(3,), device="cpu", **options):
    wanted = behaviour(tw.load_model(folder, **options))
    for count in counts:
        assert (
            pool.run(count, rank_pool.loaded, folder, device=device, **options) == [wanted] * count
        )


@pytest.mark.parametrize("weights", ["int8", "int4", "bfloat16"])
@pytest.mark.parametrize("kind", ["llama", "mixtral"])
def test_any_number_of_ranks_gives_the_same_bits(pool, tmp_path, device, kind, weights):
    """6 heads and 2 key heads divide by neither 3 nor 4."""
    counts = (1, 2, 3, 4) if device == "cpu" else (2, 3)
    assert_as_one(
        pool, saved(tmp_path, kind, **ARCHITECTURES[kind]), counts, device, weights=weights
    )


@pytest.mark.parametrize("kind", ARCHITECTURES)
def test_each_architecture(pool, tmp_path, device, kind):
    changes = {"num_key_value_heads": 3, "vocab_size": 331, "tie_word_embeddings": True}
    folder = saved(tmp_path, kind, torch.float16, **ARCHITECTURES[kind] | changes)
    assert_as_one(pool, folder, (2,), device, weights="float8", cache_tokens=128, step_tokens=50)
    assert_as_one(pool, folder, (4,) if device == "cpu" else (2,), device)


@pytest.mark.parametrize("options", [{}, {"weights": "mxfp4", "rotate": True}])
@pytest.mark.parametrize("kind", ["llama", "mixtral"])
def test_what_transformers_saved(pool, tmp_path, kind, options):
    model = float_model(kind, **ARCHITECTURES[kind])
    quantize_model(model, torch.arange(100), **options)
    model.save_pretrained(tmp_path)
    assert_as_one(pool, tmp_path)


def test_blocks_of_rows_that_a_rank_cuts(pool, llama, tmp_path, device, random):
    shapes = {f"{MLP}.{name}_proj": 328 for name in ("gate", "up")} | QKV | {OUTPUT: 192}
    layers = {
        name: {
            "weight": random.standard_normal((rows, 192)).astype("float8_e4m3fn"),
            "weight_scale_inv": random.uniform(0.03, 0.1, (-(-rows // 128), 2)).astype("float32"),
        }
        for name, rows in shapes.items()
    }
    settings = {"quant_method": "fp8", "weight_block_size": [128, 128]}
    assert_as_one(pool, with_layers(llama, tmp_path, settings, layers), (2, 3), device)


@pytest.mark.parametrize("method", ["gptq", "awq"])
def test_four_bits_with_zero_points_and_reordered_columns(pool, llama, tmp_path, random, method):
    layers = {}
    for name, rows in (QKV | {OUTPUT: 192}).items():
        codes, zeros = random.integers(0, 16, (rows, 192)), random.integers(5, 9, (rows, 3))
        zeros[: rows // 2] = 7 if method == "gptq" else 8  # One rank's are all 0.
        scales, groups = random.uniform(0.01, 0.02, zeros.shape), random.permutation(192) // 64
        layers[name] = gptq_layer(codes, zeros, scales, groups if method == "gptq" else None)
        layers[name] |= {"qweight": nibbles(codes.T)} if method == "awq" else {}
    assert_as_one(
        pool, with_layers(llama, tmp_path, GPTQ | {"quant_method": method}, layers), (2, 3)
    )


@pytest.mark.parametrize("kind", ["llama", "mixtral"])
def test_each_rank_reads_and_holds_its_share(pool, tmp_path, kind):
    sizes = {"hidden_size": 512, "num_attention_heads": 16, "vocab_size": 4096}
    folder = saved(tmp_path, kind, **ARCHITECTURES[kind] | sizes)
    whole, found = tw.load_model(folder).nbytes, pool.run(4, rank_pool.costs, folder)
    assert [heads for *_, heads in found] == [[0], [0], [1], [1]]
    for held, read, _ in found:
        assert whole / 5 < held < whole / 3.5
        assert read < whole / 3.5


@pytest.mark.parametrize("kind", ["phi3", "gpt_oss"])
def test_updating_and_saving(pool, tmp_path, kind):
    folder, other = (
        saved(tmp_path / str(seed), kind, seed=seed, **ARCHITECTURES[kind]) for seed in (0, 1)
    )
    values = float_model(kind, 1, **ARCHITECTURES[kind]).bfloat16().state_dict()
    wanted = behaviour(tw.load_model(other, weights="int8"))
    assert pool.run(3, rank_pool.updated, folder, values, tmp_path / "saved") == [wanted] * 3
    assert behaviour(tw.load_model(tmp_path / "saved")) == wanted
    for error in pool.run(3, rank_pool.updated, folder, values, tmp_path / "saved"):
        assert "saved: exists" in error


def test_a_rank_with_other_weights_or_options(pool, llama, tmp_path):
    name = f"{OUTPUT}.weight"
    changed = float_model().bfloat16().state_dict()[name].view(torch.int16).numpy().copy()
    changed[-1, -1] ^= 1
    for message, loading in {
        f"differ in the weights of {name}": {
            "name_or_folder": copied(llama, tmp_path / "a", {name: changed.view("bfloat16")})
        },
        "differ in the config's rms_norm_eps": {
            "name_or_folder": copied(llama, tmp_path / "b", rms_norm_eps=0.1)
        },
        "ranks 0 and 2 differ in weights": {"weights": "int8"},
        "there is no such folder": {"name_or_folder": tmp_path / "absent"},
    }.items():
        for error in pool.run(3, rank_pool.with_a_stranger, llama, loading):
            assert message in error
    copy = {"name_or_folder": saved(tmp_path / "sharded", shard="200KB")}
    assert (
        pool.run(3, rank_pool.with_a_stranger, llama, copy) == [behaviour(tw.load_model(llama))] * 3
    )


@pytest.mark.parametrize(
    ("calling", "name"),
    [({"prompts": [[1]]}, "the prompts"), ({"max_tokens": 9}, "max_tokens"), ({"seed": 1}, "seed")],
)
def test_a_rank_with_another_call(pool, llama, calling, name):
    for error, after in pool.run(2, rank_pool.with_a_stranger, llama, calling=calling):
        assert f"ranks 0 and 1 differ in {name}" in error
        assert after == behaviour(tw.load_model(llama))


def test_a_call_that_fails_on_one_rank_fails_on_all(pool, llama):
    for error, after in pool.run(3, rank_pool.with_a_stranger, llama, calling={"prompts": [[0.5]]}):
        assert "a token must be an integer" in error
        assert after == behaviour(tw.load_model(llama))
    for error in pool.run(2, rank_pool.with_two_models, llama):
        assert "ranks 0 and 1 are calling different models" in error


def test_a_stream_may_change_threads(pool, llama):
    (wanted,) = tw.load_model(llama).generate(rank_pool.PROMPTS[:1], max_tokens=3)
    assert pool.run(2, rank_pool.streamed_by_threads, llama) == [wanted.tokens] * 2


def test_too_many_ranks(pool, tmp_path):
    for error in pool.run(3, rank_pool.loaded, saved(tmp_path, num_attention_heads=2)):
        assert "3 ranks are more than the model's 2 heads" in error
    with refused("group must be a torch.distributed.ProcessGroup", TypeError):
        tw.load_model(tmp_path, group=2)


def test_a_rank_that_dies_ends_the_others(llama, tmp_path):
    ranks = Pool(4, tmp_path)
    found = ranks.run(4, rank_pool.with_a_death, llama)
    ranks.close()
    assert found.pop(1) is None
    for error in found:
        assert error.startswith("DeviceError")
        assert "has lost the others" in error


@pytest.mark.gpu
def test_nccl_carries_one_rank(tmp_path):
    """It refuses two on one GPU."""
    folder = saved(tmp_path / "model", "mixtral", **ARCHITECTURES["mixtral"])
    torch.distributed.init_process_group("nccl", f"file://{tmp_path}/store", rank=0, world_size=1)
    try:
        found = rank_pool.loaded(
            torch.distributed.group.WORLD, folder, device="cuda", weights="int8"
        )
    finally:
        torch.distributed.destroy_process_group()
    assert found == behaviour(tw.load_model(folder, weights="int8"))


def test_torchrun(chat, tmp_path, device):
    words = ["-m", "tilewright", "generate", chat, "Why?", "--weights", "int8", "--json"]
    words += ["--max-tokens", "9", "--device", device, "--record", tmp_path / "run.json"]
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2"]
    launcher += [
        "--rdzv-backend",
        "c10d",
        "--rdzv-endpoint",
        "127.0.0.1:0",
        "--local-addr",
        "127.0.0.1",
    ]
    local = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    printed = subprocess.run(
        [*launcher, *words], check=True, stdout=subprocess.PIPE, env=local, timeout=200
    )
    (wanted,) = tw.load_model(chat, weights="int8").generate(
        [[{"role": "user", "content": "Why?"}]], max_tokens=9
    )
    assert np.array_equal(json.loads(printed.stdout)["logprobs"], wanted.logprobs)
    recheck = ["-m", "tilewright", "recheck", tmp_path / "run.json", "--device", "cpu"]
    subprocess.run([sys.executable, *recheck], check=True)
