"""Small random models in folders, as transformers saves them."""

import json
import shutil

import numpy as np
import safetensors.torch
import tokenizers
import torch
import transformers
from support import to_torch

VOCABULARY = 320
SIZES = {
    "vocab_size": VOCABULARY,
    "hidden_size": 192,
    "intermediate_size": 328,
    "num_hidden_layers": 2,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "max_position_embeddings": 2048,
    "pad_token_id": None,
    "bos_token_id": None,
    "eos_token_id": None,
}
EXPERTS = {"num_local_experts": 6, "num_experts_per_tok": 2, "intermediate_size": 96}
GRANITE = {"embedding_multiplier": 3.0, "residual_multiplier": 0.4, "logits_scaling": 6.0}
GRANITE |= {"attention_multiplier": 0.1}
ARCHITECTURES = {
    "llama": {},
    "mistral": {"sliding_window": 40},
    "qwen2": {},
    "qwen3": {"head_dim": 48},
    "phi3": {"partial_rotary_factor": 0.5},
    "granite": GRANITE,
    "mixtral": EXPERTS,
    "qwen3_moe": EXPERTS | {"moe_intermediate_size": 72},
    "granitemoe": EXPERTS | GRANITE,
    "gpt_oss": EXPERTS | {"sliding_window": 40},
}
TEMPLATE = (
    "{% for message in messages %}<|start|>{{ message.role }}: "
    "{{ message.content }}<|end|>{% endfor %}"
    "{% if add_generation_prompt %}<|start|>assistant:{% endif %}"
)


def float_model(kind="llama", seed=0, **changes):
    """Its biases and norms are random too, and its attention is far from even."""
    torch.manual_seed(seed)
    config = transformers.AutoConfig.for_model(kind, **SIZES | changes)
    model = transformers.AutoModelForCausalLM.from_config(config).eval().requires_grad_(False)
    for name, values in model.named_parameters():
        spread = 0.2 if values.ndim == 1 else 1.3 * values.shape[-1] ** -0.5
        values.normal_("norm" in name, spread)
    return model


def saved(folder, kind="llama", dtype=torch.bfloat16, seed=0, shard="1GB", **changes):
    float_model(kind, seed, **changes).to(dtype).save_pretrained(folder, max_shard_size=shard)
    return folder


def add_tokenizer(folder):
    """Has a token for each byte, and two special ones."""
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    words = [*alphabet, *(a + b for a in "abcdefgh" for b in "stuvwxyz")][: VOCABULARY - 2]
    tokenizer = tokenizers.Tokenizer(
        tokenizers.models.BPE({word: i for i, word in enumerate(words)}, [])
    )
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    tokenizer.add_special_tokens(["<|start|>", "<|end|>"])
    tokenizer.save(str(folder / "tokenizer.json"))
    edit_json(folder / "tokenizer_config.json", eos_token="<|end|>", chat_template=TEMPLATE)
    return folder


def edit_json(path, **changes):
    old = json.loads(path.read_text("utf-8")) if path.exists() else {}
    path.write_text(json.dumps(old | changes), "utf-8")


def copied(source, target, tensors=None, **config):
    """A copy with other fields, and other tensors, of which None removes one."""
    shutil.copytree(source, target)
    edit_json(target / "config.json", **config)
    if tensors:
        path = target / "model.safetensors"
        given = {
            name: one if one is None else to_torch(np.ascontiguousarray(one))
            for name, one in tensors.items()
        }
        merged = safetensors.torch.load_file(path) | given
        safetensors.torch.save_file(
            {name: one.clone() for name, one in merged.items() if one is not None}, path
        )
    return target


def prompts_of(random, *lengths):
    return [random.integers(0, VOCABULARY, length).tolist() for length in lengths]


def distance(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def linears_of(model):
    """By name, on the host."""
    return {name: one for name, one in model._weights.on_host() if hasattr(one, "codes")}
