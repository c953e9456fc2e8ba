"""What loading refuses, and the memory that it takes."""

import subprocess
import sys

import numpy as np
import pytest
from decoder_support import copied, edit_json, saved
from support import refused

import tilewright as tw

UP = "model.layers.1.mlp.up_proj"
PEAK = """
import re, sys, pathlib, tilewright as tw, safetensors
def memory(name):
    status = pathlib.Path("/proc/self/status").read_text()
    return 1024 * int(re.search(name + r":\\s*(\\d+)", status)[1])
before = memory("VmRSS")
model = tw.load_model(sys.argv[1], weights="int8")
print(memory("VmHWM") - before, model.nbytes)
"""


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"model_type": "gemma2"}, "model_type is 'gemma2', and must be one of llama, mistral"),
        ({"model_type": ["llama"]}, "model_type is ['llama']"),
        (
            {"architectures": ["LlamaForSequenceClassification"]},
            "only models that predict the next token",
        ),
        (
            {"attn_logit_softcapping": 50.0},
            "attn_logit_softcapping is 50.0, and llama is run without it",
        ),
        ({"rope_interleaved": True}, "rope_interleaved is True"),
        ({"sliding_window": 100}, "this architecture has no window"),
        ({"partial_rotary_factor": 0.5}, "this architecture turns whole heads"),
        ({"rope_scaling": {"type": "dynamic", "factor": 2}}, "rope_type must be one of"),
        (
            {"rope_scaling": {"type": "linear", "factor": 2, "mrope_section": [1]}},
            "has no use for 'mrope_section'",
        ),
        ({"hidden_act": "relu"}, "hidden_act is 'relu'"),
        ({"layer_types": ["full_attention", "linear_attention"]}, "layer_types is"),
        ({"hidden_size": "192"}, "hidden_size is '192', and must be a whole number"),
        ({"vocab_size": None}, "vocab_size is None"),
        ({"num_key_value_heads": 4}, "must divide the 6 heads"),
        ({"num_hidden_layers": 10**9}, "must be a whole number from 1 to 1024"),
        ({"num_hidden_layers": 3}, "model.layers.2.self_attn.q_proj.weight is missing"),
        ({"num_hidden_layers": 1}, "has no place in the model that the config describes"),
        (
            {"intermediate_size": 2**30},
            "has shape [328, 192], and the config needs [1073741824, 192]",
        ),
        ({"attention_bias": True}, "q_proj.bias is missing"),
        ({"eos_token_id": "2"}, "eos_token_id must be tokens"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_configs(llama, tmp_path, config, message):
    with refused(message) as caught:
        tw.load_model(copied(llama, tmp_path / "model", **config), weights="int8")
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize(
    ("tensors", "message"),
    [
        ({f"{UP}.weight": np.ones((192, 328), "float32")}, f"{UP}.weight has shape [192, 328]"),
        ({f"{UP}.bias": np.ones(328, "float32")}, "the config has no such bias"),
        ({f"{UP}.weight": np.full((328, 192), np.inf, "bfloat16")}, "must be finite"),
        ({"lm_head.weight": None}, "lm_head.weight is missing"),
    ],
)
def test_tensors(llama, tmp_path, tensors, message):
    with refused(message):
        tw.load_model(copied(llama, tmp_path / "model", tensors), weights="int8")


def test_files(tmp_path):
    folder = saved(tmp_path, shard="500KB")
    shard, index = sorted(folder.glob("*.safetensors"))[1], folder / "model.safetensors.index.json"
    for spoil, message in [
        (lambda: shard.write_bytes(shard.read_bytes()[:-1]), f"{shard}: is cut short or damaged"),
        (shard.unlink, f"{shard}: this file of the model's weights is missing"),
        (lambda: edit_json(index, weight_map={"a": "../b"}), "must name files of its own folder"),
        (
            lambda: [one.rename(one.with_suffix(".bin")) for one in folder.glob("model*")],
            "Pickled weights aren't read",
        ),
        (lambda: (folder / "tokenizer.json").write_text("{"), "tokenizer.json: can't be read"),
        (lambda: (folder / "config.json").write_text("[]"), "must hold a JSON object"),
        ((folder / "config.json").unlink, "config.json: No such file"),
    ]:
        spoil()
        with refused(message):
            tw.load_model(folder)
    with refused("there is no such folder"):
        tw.load_model(folder / "nothing")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weights": "int3"}, "weights must be one of"),
        ({"block": 32}, "block must be a number, with quantized weights"),
        ({"weights": "int8", "block": 0}, "block must be positive"),
        ({"kv_cache": "float8"}, "kv_cache must be one of"),
        ({"precision": "hopper"}, "precision must be one of strict, fast"),
        ({"max_context": 4096}, "max_context must be from 1 to this model's 2048"),
        ({"device": "tpu"}, "device must be"),
        ({"step_tokens": 0}, "step_tokens must be from 1"),
    ],
    ids=str,
)
def test_options(llama, options, message):
    with refused(message):
        tw.load_model(llama, **options)


def test_too_little_memory(llama, monkeypatch):
    monkeypatch.setattr(tw._core, "free_memory", lambda _gpu: 1000)
    with refused("the model needs 0.00 GB on cpu", MemoryError):
        tw.load_model(llama)


def test_the_floats_are_never_all_in_memory(tmp_path):
    saved(tmp_path, hidden_size=768, intermediate_size=2048, num_hidden_layers=16)
    peak, nbytes = map(int, subprocess.check_output([sys.executable, "-c", PEAK, tmp_path]).split())
    assert 100e6 < nbytes < peak < 1.4 * nbytes
