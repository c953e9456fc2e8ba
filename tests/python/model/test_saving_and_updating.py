"""Saving a model, and giving it new weights."""

import json
import resource
import subprocess
import sys

import numpy as np
import pytest
import safetensors.numpy
import torch
from decoder_support import copied, float_model, prompts_of, saved
from support import assert_same_bits, refused

import tilewright as tw
from tilewright._model import saving

DOWN = "model.layers.1.mlp.down_proj"


@pytest.mark.parametrize("weights", [None, "int8", "int4", "float8", "mxfp4", "float32"])
@pytest.mark.parametrize("kind", ["qwen2", "phi3"])
def test_a_saved_model_has_the_same_bits(tmp_path, device, random, monkeypatch, weights, kind):
    monkeypatch.setattr(saving, "_SHARD_BYTES", 200_000)
    source = saved(tmp_path / "source", kind, tie_word_embeddings=True, intermediate_size=327)
    model, (tokens,) = tw.load_model(source, device=device, weights=weights), prompts_of(random, 30)
    model.save(tmp_path / "new" / "model")
    again = tw.load_model(tmp_path / "new" / "model")
    assert_same_bits(again.logits(tokens), model.logits(tokens))
    assert again.digest() == model.digest()
    assert (
        sum(path.stat().st_size for path in (tmp_path / "new").rglob("*.safetensors"))
        < 1.05 * model.nbytes
    )


def test_format_1_opens(llama, tmp_path):
    """The folder is made as docs/checkpoints.md says, so a change of the format fails this."""
    parts = {
        "codes": np.full((192, 164), 0x3F, "uint8"),
        "scale": np.full((192, 3), 0.5, "bfloat16"),
        "zero": np.ones((192, 3), "int8"),
    }
    linear = {"format": "int4", "block": [1, 128], "rotated": False, "keeps_floats": True}
    settings = {"quant_method": "tilewright", "format_version": 1, "linears": {DOWN: linear}}
    tensors = {f"{DOWN}.{part}": one for part, one in (parts | {"weight": None}).items()}
    model = tw.load_model(copied(llama, tmp_path / "old", tensors, quantization_config=settings))
    assert (dict(model._weights.on_host())[DOWN].values().reshape(-1, 2) == [3, -3]).all()
    model.save(tmp_path / "new")
    assert (
        json.loads((tmp_path / "new/config.json").read_bytes())["quantization_config"] == settings
    )
    stored = safetensors.numpy.load_file(tmp_path / "new/model-00001.safetensors")
    for part, values in parts.items():
        assert_same_bits(stored[f"{DOWN}.{part}"], values)


def test_saving_keeps_the_tokenizer(chat, tmp_path):
    model, messages = tw.load_model(chat, weights="int8"), [{"role": "user", "content": "Hi"}]
    model.save(tmp_path)
    assert tw.load_model(tmp_path).generate([messages], max_tokens=9) == model.generate(
        [messages], max_tokens=9
    )


def test_saving_replaces_nothing(llama, tmp_path):
    (tmp_path / "notes").write_text("mine")
    with refused("only to a new or an empty folder"):
        tw.load_model(llama).save(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["notes"]


def test_a_save_that_fails_leaves_nothing(llama, tmp_path):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    command = [sys.executable, "-m", "tilewright", "quantize", llama, tmp_path / "new"]
    result = subprocess.run(command, preexec_fn=limit, capture_output=True, text=True, check=False)
    assert (result.returncode, result.stderr.count("\n")) == (2, 1)
    assert "can't be written" in result.stderr
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("weights", [None, "int8", "int4"])
@pytest.mark.parametrize(("kind", "is_tied"), [("qwen2", True), ("qwen3", False), ("phi3", False)])
@pytest.mark.parametrize("part", ["", "k_proj", "norm", "mlp"])
def test_an_update_gives_the_bits_of_loading(
    tmp_path, device, random, weights, kind, is_tied, part
):
    old, new = (float_model(kind, seed, tie_word_embeddings=is_tied).bfloat16() for seed in (0, 1))
    old.save_pretrained(tmp_path / "old")
    model, prompts = (
        tw.load_model(tmp_path / "old", device=device, weights=weights),
        prompts_of(random, 20),
    )
    model.generate(prompts, max_tokens=3)  # Its graphs have the old addresses.
    changed = {name: one for name, one in new.to(device).named_parameters() if part in name}
    model.update_weights(changed.items())
    old.load_state_dict(changed, strict=False)
    old.save_pretrained(tmp_path / "new")
    fresh = tw.load_model(tmp_path / "new", weights=weights)
    assert model.generate(prompts, max_tokens=3) == fresh.generate(prompts, max_tokens=3)
    assert model.digest() == fresh.digest()


def test_an_unfinished_sequence_owes_nothing_to_the_old_weights(llama, device, random):
    model, (prompt,) = tw.load_model(llama, device=device, weights="int8"), prompts_of(random, 20)
    stream = model.stream(prompt, max_tokens=9)
    first = next(stream).tokens
    model.update_weights(float_model(seed=1).state_dict())
    rest = np.concatenate([piece.logprobs for piece in stream])
    assert_same_bits(rest, model.generate([prompt + first], max_tokens=8)[0].logprobs)


@pytest.mark.parametrize(
    ("name", "values", "message"),
    [
        ("model.nothing", np.ones(3, "float32"), "the model has no tensor 'model.nothing'"),
        (
            f"{DOWN}.weight",
            np.ones((328, 192), "float32"),
            "must be floats of shape [192, 328], got float32 [328, 192]",
        ),
        (
            f"{DOWN}.weight",
            torch.ones(192, 328, dtype=torch.int8),
            "must be floats of shape [192, 328], got int8",
        ),
        (f"{DOWN}.weight", np.full((192, 328), np.nan, "float32"), "must be finite"),
    ],
)
def test_a_refused_update_changes_nothing(llama, name, values, message):
    model = tw.load_model(llama, weights="int8")
    before = model.logits([1, 2])
    with refused(message):
        model.update_weights({"model.norm.weight": np.ones(192, "float32"), name: values})
    assert_same_bits(model.logits([1, 2]), before)
