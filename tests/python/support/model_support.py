"""Small language models that are built from a config."""

import torch
import transformers

from tilewright.torch import quantize_model

TOKENS = torch.randint(0, 100, (2, 40), generator=torch.Generator().manual_seed(0))


def tiny(family="llama", seed=0, dtype="float32", **changes):
    torch.manual_seed(seed)
    sizes = {
        "vocab_size": 100,
        "hidden_size": 64,
        "intermediate_size": 176,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "head_dim": 16,
        "initializer_range": 0.1,
        "pad_token_id": None,
        "bos_token_id": None,
        "eos_token_id": None,
    }
    config = transformers.AutoConfig.for_model(family, **sizes | changes)
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=dtype)
    for name, parameter in model.named_parameters():
        if name.endswith(("norm.weight", "bias")):
            parameter.data += torch.randn_like(parameter) / 5
    return model


@torch.no_grad()
def logits(model):
    return model(TOKENS.to(model.device)).logits.float()


def error(model, expected):
    return ((logits(model) - expected).norm() / expected.norm()).item()


def converted(**changes):
    model = tiny(**changes)
    quantize_model(model, TOKENS)
    return model
