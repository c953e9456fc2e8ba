"""Each architecture and each field of its config means what it does in transformers."""

import numpy as np
import pytest
import torch
import transformers
from decoder_support import copied, distance, edit_json, prompts_of, saved
from support import assert_same_bits

import tilewright as tw

ORIGINAL = {"original_max_position_embeddings": 128}
LONGROPE = {
    "rope_type": "longrope",
    "short_factor": np.linspace(1, 2, 16).tolist(),
    "long_factor": np.linspace(1, 30, 16).tolist(),
}
WINDOWS = {"use_sliding_window": True, "sliding_window": 50, "max_window_layers": 1}
CASES = {
    "llama": ("llama", {}),
    "tied": ("llama", {"tie_word_embeddings": True, "num_key_value_heads": 6}),
    "biases": (
        "llama",
        {"attention_bias": True, "mlp_bias": True, "head_dim": 80, "rms_norm_eps": 0.01},
    ),
    "gelu": ("llama", {"hidden_act": "gelu_pytorch_tanh"}),
    "linear": (
        "llama",
        {"rope_parameters": {"rope_type": "linear", "factor": 4.0, "rope_theta": 500.0}},
    ),
    "llama3": (
        "llama",
        {
            "rope_parameters": ORIGINAL
            | {
                "rope_type": "llama3",
                "factor": 8.0,
                "low_freq_factor": 1.0,
                "high_freq_factor": 4.0,
            }
        },
    ),
    "mistral": ("mistral", {"sliding_window": 70}),
    "no window": ("mistral", {"sliding_window": None}),
    "qwen2": ("qwen2", {"sliding_window": 50, "tie_word_embeddings": True}),
    "qwen2 windows": ("qwen2", WINDOWS),
    "yarn": ("qwen2", {"rope_parameters": ORIGINAL | {"rope_type": "yarn", "factor": 16.0}}),
    "attention_factor": (
        "qwen2",
        {
            "rope_parameters": ORIGINAL
            | {"rope_type": "yarn", "factor": 16.0, "attention_factor": 1.0}
        },
    ),
    "qwen3": ("qwen3", {"head_dim": 64}),
    "qwen3 biases": ("qwen3", WINDOWS | {"attention_bias": True}),
    "phi3": ("phi3", {"sliding_window": 90, "partial_rotary_factor": 0.5}),
}


def theirs(folder, tokens):
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    with torch.no_grad():
        return model(torch.tensor([tokens])).logits[0].numpy()


@pytest.mark.parametrize(("kind", "changes"), CASES.values(), ids=CASES)
def test_logits_agree_with_transformers(tmp_path, device, random, kind, changes):
    folder, (tokens,) = (
        saved(tmp_path, kind, torch.float32, shard="1MB", **changes),
        prompts_of(random, 200),
    )
    assert len(list(folder.glob("*.safetensors"))) > 1
    assert (
        distance(tw.load_model(folder, device=device).logits(tokens), theirs(folder, tokens))
        < 0.002
    )


@pytest.mark.parametrize(
    ("dtype", "weights", "tolerance"),
    [
        (torch.bfloat16, None, 0.03),
        (torch.float16, None, 0.004),
        (torch.bfloat16, "float32", 0.002),
        (torch.float32, "int8", 0.07),
        (torch.float16, "int8", 0.07),
        (torch.float16, "float8", 0.25),
        (torch.bfloat16, "int4", 0.55),
    ],
)
def test_dtypes_and_formats(tmp_path, device, random, dtype, weights, tolerance):
    folder, (tokens,) = saved(tmp_path, dtype=dtype), prompts_of(random, 100)
    model = tw.load_model(folder, device=device, weights=weights)
    assert distance(model.logits(tokens), theirs(folder, tokens)) < tolerance
    assert (model.kv_cache == "int8") == (weights in ("int8", "float8", "int4"))


@pytest.mark.parametrize(("max_context", "length"), [(None, 128), (1024, 300)])
def test_longrope_takes_its_long_factors_only_when_asked(tmp_path, random, max_context, length):
    folder = saved(tmp_path, "phi3", torch.float32, rope_parameters=dict(LONGROPE), **ORIGINAL)
    model, (tokens,) = tw.load_model(folder, max_context=max_context), prompts_of(random, length)
    assert model.max_context == (max_context or 128)
    assert distance(model.logits(tokens), theirs(folder, tokens)) < 0.002


def test_a_config_of_earlier_releases(tmp_path, random):
    scaling = {"factor": 4.0}
    new = saved(
        tmp_path / "new", rope_parameters=scaling | {"rope_type": "linear", "rope_theta": 777.0}
    )
    notes = {
        "pretraining_tp": 1,
        "rope_interleaved": False,
        "is_llama_config": True,
        "hidden_size": 192.0,
    }
    old = copied(
        new,
        tmp_path / "old",
        {"model.layers.0.self_attn.rotary_emb.inv_freq": np.ones(16, "float32")},
    )
    edit_json(
        old / "config.json",
        rope_parameters=None,
        rope_theta=777,
        rope_scaling=scaling | {"type": "linear"},
        **notes,
    )
    text = (old / "config.json").read_text("utf-8")
    (old / "config.json").write_text(text.replace(", ", ",\r\n"), "utf-8-sig")
    (tokens,) = prompts_of(random, 50)
    assert_same_bits(tw.load_model(old).logits(tokens), tw.load_model(new).logits(tokens))


@pytest.mark.parametrize(("kind", "name"), [("qwen2", "k_proj.bias"), ("qwen3", "k_norm.weight")])
def test_keys_with_huge_channels_get_a_16_bit_cache(tmp_path, kind, name):
    even = saved(tmp_path / "even", kind, head_dim=32)
    values = np.ones(64 if kind == "qwen2" else 32, "bfloat16")
    values[15] = 100
    uneven = copied(even, tmp_path / "uneven", {f"model.layers.1.self_attn.{name}": values})
    assert [tw.load_model(one, weights="int8").kv_cache for one in (even, uneven)] == [
        "int8",
        "bfloat16",
    ]
