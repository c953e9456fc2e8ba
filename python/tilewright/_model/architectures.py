"""The families of models that the decoder runs, by their `model_type`."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from tilewright._rope_table import ORIGINAL


@dataclass(frozen=True)
class Mixture:
    """Where a checkpoint has a layer's experts. A name without {} for a number holds them all."""

    block: str
    router: str
    gate_up: tuple[str, ...]
    down: str
    router_in_memory: str = "mlp.gate"
    """As transformers 5 names it in a loaded model, where `experts` lies beside it."""
    is_qwen: bool = False
    """Its experts have a size of their own, it may not renormalize, and layers may be dense."""


@dataclass(frozen=True)
class Architecture:
    """How a family of models differs from Llama."""

    defaults: Mapping[str, Any] = field(default_factory=dict)
    """transformers' values for the fields that a config leaves out."""
    qkv_bias: bool | str = False
    """Whether there is one, or the field that says."""
    output_bias: bool | str = False
    mlp_bias: bool | str = False
    window: bool | str = False
    """Whether `sliding_window` counts, or the field that says."""
    has_head_norms: bool = False
    is_fused: bool = False
    """Whether the checkpoint has qkv_proj and gate_up_proj, and RoPE may turn part of a head."""
    is_gpt_oss: bool = False
    """It has sinks, a clamped gate, transposed experts, and a window in every other layer."""
    has_multipliers: bool = False
    """Whether it has Granite's."""
    mixture: Mixture | None = None


_QWEN = {"num_key_value_heads": 32, "max_position_embeddings": 32768, "sliding_window": 4096}
_QWEN |= {"max_window_layers": 28}
_MIXTRAL: dict[str, Any] = {"num_local_experts": 8, "num_experts_per_tok": 2}
_GPT_OSS_YARN = {"rope_type": "yarn", "factor": 32, "truncate": False, ORIGINAL: 4096}
ARCHITECTURES = {
    "llama": Architecture({}, "attention_bias", "attention_bias", "mlp_bias"),
    "mistral": Architecture(
        {"num_key_value_heads": 8, "max_position_embeddings": 131072, "sliding_window": 4096},
        window=True,
    ),
    "qwen2": Architecture(_QWEN, qkv_bias=True, window="use_sliding_window"),
    "qwen3": Architecture(
        _QWEN | {"head_dim": 128},
        "attention_bias",
        "attention_bias",
        window="use_sliding_window",
        has_head_norms=True,
    ),
    "phi3": Architecture(
        {"rms_norm_eps": 1e-5, "max_position_embeddings": 4096, ORIGINAL: 4096},
        window=True,
        is_fused=True,
    ),
    "granite": Architecture(
        {}, "attention_bias", "attention_bias", "mlp_bias", has_multipliers=True
    ),
    "mixtral": Architecture(
        _MIXTRAL
        | {
            "num_key_value_heads": 8,
            "rope_theta": 1e6,
            "max_position_embeddings": 131072,
            "rms_norm_eps": 1e-5,
        },
        window=True,
        mixture=Mixture(
            "block_sparse_moe", "gate", ("experts.{}.w1", "experts.{}.w3"), "experts.{}.w2"
        ),
    ),
    "qwen3_moe": Architecture(
        {"num_key_value_heads": 4, "max_position_embeddings": 32768, "sliding_window": 4096}
        | {"num_local_experts": 128, "num_experts_per_tok": 8, "moe_intermediate_size": 768},
        "attention_bias",
        "attention_bias",
        window="use_sliding_window",
        has_head_norms=True,
        mixture=Mixture(
            "mlp",
            "gate",
            ("experts.{}.gate_proj", "experts.{}.up_proj"),
            "experts.{}.down_proj",
            is_qwen=True,
        ),
    ),
    "granitemoe": Architecture(
        _MIXTRAL,
        "attention_bias",
        "attention_bias",
        has_multipliers=True,
        mixture=Mixture(
            "block_sparse_moe",
            "router.layer",
            ("input_linear",),
            "output_linear",
            "block_sparse_moe.router",
        ),
    ),
    "gpt_oss": Architecture(
        {"num_key_value_heads": 8, "head_dim": 64, "sliding_window": 128, "attention_bias": True}
        | {"num_local_experts": 128, "num_experts_per_tok": 4, "rms_norm_eps": 1e-5}
        | {
            "max_position_embeddings": 131072,
            "rope_theta": 150000,
            "rope_parameters": _GPT_OSS_YARN,
        },
        "attention_bias",
        "attention_bias",
        mlp_bias=True,
        window=True,
        is_gpt_oss=True,
        mixture=Mixture(
            "mlp", "router", ("experts.gate_up_proj",), "experts.down_proj", "mlp.router"
        ),
    ),
}
