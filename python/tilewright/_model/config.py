"""What a config.json says of a model, for each architecture that the decoder runs."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from tilewright._core import ArgumentError
from tilewright._json import whole
from tilewright._rope_table import rope_fields

_ACTIVATIONS = {
    "silu": "silu",
    "swish": "silu",
    "gelu": "gelu",
    "gelu_new": "gelu_tanh",
    "gelu_pytorch_tanh": "gelu_tanh",
}
# Fields with which related models change the mathematics, and the value at which each does nothing.
_NEUTRAL: dict[str, Any] = {
    **dict.fromkeys(["attn_logit_softcapping", "final_logit_softcapping", "clip_qkv"]),
    **dict.fromkeys(["attention_multiplier", "query_pre_attn_scalar", "attention_chunk_size"]),
    **dict.fromkeys(["no_rope_layers", "dual_chunk_attention_config", "scale_depth"]),
    **dict.fromkeys(["num_local_experts", "num_experts", "n_routed_experts"], 0),
    **dict.fromkeys(["embedding_multiplier", "residual_multiplier", "scale_emb"], 1),
    **dict.fromkeys(["logits_scaling", "logit_scale"], 1),
    **dict.fromkeys(["rope_interleaved", "use_bidirectional_attention", "alibi"], False),
    **dict.fromkeys(["use_qk_norm", "qk_layernorm", "use_parallel_residual"], False),
    "is_causal": True,
}
_MOST_LAYERS = 1024
_MOST_CONTEXT = 1 << 24
_ORIGINAL = "original_max_position_embeddings"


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


_QWEN = {"num_key_value_heads": 32, "max_position_embeddings": 32768, "sliding_window": 4096}
_QWEN |= {"max_window_layers": 28}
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
        {"rms_norm_eps": 1e-5, "max_position_embeddings": 4096, _ORIGINAL: 4096},
        window=True,
        is_fused=True,
    ),
}


class Fields:
    """A JSON object, whose values are checked as they are taken."""

    def __init__(self, values: Any, place: object) -> None:
        if not isinstance(values, dict):
            raise ArgumentError(f"{place}: must be a JSON object, got {values!r:.80}")
        self.values: dict[str, Any] = values
        self.place = place

    def fail(self, name: str, problem: str) -> ArgumentError:
        """Return an error about a field."""
        value = f"is {self.values[name]!r:.80}" if name in self.values else "is missing"
        return ArgumentError(f"{self.place}: {name} {value}, and {problem}")

    def get(self, name: str, default: Any = None) -> Any:
        """Return a field, or the default if it is absent or null."""
        return default if self.values.get(name) is None else self.values[name]

    def integer(
        self, name: str, default: int | None = None, least: int = 1, most: int = 2**31 - 1
    ) -> int:
        """Return a whole number."""
        value = whole(self.get(name, default))
        if type(value) is not int or not least <= value <= most:
            raise self.fail(name, f"must be a whole number from {least} to {most}")
        return value

    def number(self, name: str, default: float | None = None) -> float:
        """Return a finite number that isn't negative."""
        value = self.get(name, default)
        if type(value) not in (int, float) or not 0 <= value < 1e38:
            raise self.fail(name, "must be a number that isn't negative")
        return float(value)

    def choice(self, name: str, choices: Any, default: Any = None) -> Any:
        """Return one of some values."""
        if (value := self.get(name, default)) not in list(choices):
            raise self.fail(name, f"must be one of {', '.join(map(str, choices))}")
        return value

    def flag(self, name: bool | str, default: bool = False) -> bool:
        """Return a truth value, or the one that a field holds."""
        return name if isinstance(name, bool) else bool(self.choice(name, (True, False), default))

    def part(self, name: str) -> "Fields":
        """Return an object within this one, which may be absent."""
        return Fields(self.get(name, {}), f"{self.place}: {name}")


@dataclass(frozen=True)
class Member:
    """One linear layer of a checkpoint."""

    name: str
    rows: int
    columns: int
    has_bias: bool = False


class Config:
    """A model's sizes, and the names of its tensors."""

    def __init__(self, stored: dict[str, Any], place: object, max_context: int | None) -> None:
        self.stored = stored
        kind = Fields(stored, place).choice("model_type", ARCHITECTURES)
        self.architecture = ARCHITECTURES[kind]
        self._fields = fields = Fields(dict(self.architecture.defaults) | stored, place)
        classes = fields.get("architectures", [])
        if not isinstance(classes, list) or not all(
            str(one).endswith("ForCausalLM") for one in classes
        ):
            raise fields.fail("architectures", "only models that predict the next token are run")
        for name, neutral in _NEUTRAL.items():
            if fields.get(name, neutral) != neutral:
                raise fields.fail(name, f"{kind} is run without it, so the results would be wrong")

        self.vocabulary = fields.integer("vocab_size", most=1 << 24)
        self.hidden = fields.integer("hidden_size")
        self.inner = fields.integer("intermediate_size")
        self.layers = fields.integer("num_hidden_layers", most=_MOST_LAYERS)
        self.heads = fields.integer("num_attention_heads")
        self.kv_heads = fields.integer("num_key_value_heads", self.heads)
        if self.heads % self.kv_heads:
            raise fields.fail("num_key_value_heads", f"must divide the {self.heads} heads")
        self.head_dim = fields.integer("head_dim", self.hidden // self.heads, 2, 256)
        self.eps = fields.number("rms_norm_eps", 1e-6)
        self.activation = _ACTIVATIONS[fields.choice("hidden_act", _ACTIVATIONS, "silu")]
        self.is_tied = fields.flag("tie_word_embeddings")
        self.quantization = fields.part(
            "compression_config" if fields.get("compression_config") else "quantization_config"
        )
        self._read_rope(max_context)
        self.windows = self._read_windows()

    def _read_rope(self, max_context: int | None) -> None:
        fields = self._fields
        given = fields.part("rope_scaling" if fields.get("rope_scaling") else "rope_parameters")
        outer = ("rope_theta", "partial_rotary_factor")
        rope = Fields({name: fields.get(name) for name in outer} | given.values, given.place)
        share = rope.number("partial_rotary_factor", 1)
        self.rotary_dim = int(self.head_dim * share)
        if share > 1 or (share < 1 and not self.architecture.is_fused):
            raise rope.fail("partial_rotary_factor", "this architecture turns whole heads")
        longest = usual = fields.integer("max_position_embeddings", 2048)
        scaling = dict(rope.values)
        kind = rope.get("rope_type", rope.get("type"))
        if self.architecture.is_fused and kind in ("su", "yarn"):  # Phi-3's first names for it.
            kind = scaling["rope_type"] = "longrope"
        if kind in ("llama3", "yarn", "longrope"):
            original = fields.integer(_ORIGINAL, rope.integer(_ORIGINAL, longest))
            scaling |= {_ORIGINAL: original, "factor": rope.number("factor", longest / original)}
            usual = original if kind == "longrope" else longest
            longest = max(longest, int(original * scaling["factor"]))
        elif kind == "linear":
            longest = max(longest, int(longest * rope.number("factor")))
        self.rope_base, self.rope_scaling = rope_fields(scaling, subject=given.place)
        self.max_context = min(usual, _MOST_CONTEXT) if max_context is None else max_context
        if type(self.max_context) is not int or not 1 <= self.max_context <= longest:
            raise ArgumentError(
                f"max_context must be from 1 to this model's {longest}, got {max_context!r}"
            )

    def _read_windows(self) -> list[int | None]:
        fields = self._fields
        window = fields.integer("sliding_window") if fields.get("sliding_window") else None
        if not fields.flag(self.architecture.window):
            if (
                self.architecture.window is False
                and (window or self.max_context) < self.max_context
            ):
                raise fields.fail("sliding_window", "this architecture has no window")
            window = None
        first = 0 if self.architecture.window is True else fields.integer("max_window_layers", 0, 0)
        usual = [
            "sliding_attention" if window and index >= first else "full_attention"
            for index in range(self.layers)
        ]
        kinds = fields.get("layer_types", usual)
        allowed = ["full_attention", *["sliding_attention"] * bool(window)]
        if (
            not isinstance(kinds, list)
            or len(kinds) != self.layers
            or any(one not in allowed for one in kinds)
        ):
            raise fields.fail("layer_types", f"must give each layer {' or '.join(allowed)}")
        return [window if kind == "sliding_attention" else None for kind in kinds]

    def projections(self, layer: int) -> dict[str, list[Member]]:
        """Return the linear layers whose results lie side by side in each of a layer's products."""
        own, flag = self.architecture, self._fields.flag
        queries, keys = self.heads * self.head_dim, self.kv_heads * self.head_dim

        def members(
            part: str, sizes: dict[str, int], columns: int, bias: bool | str
        ) -> list[Member]:
            prefix = f"model.layers.{layer}.{part}"
            return [
                Member(f"{prefix}.{name}_proj", rows, columns, flag(bias))
                for name, rows in sizes.items()
            ]

        qkv = {"qkv": queries + 2 * keys} if own.is_fused else {"q": queries, "k": keys, "v": keys}
        gate_up = (
            {"gate_up": 2 * self.inner} if own.is_fused else {"gate": self.inner, "up": self.inner}
        )
        return {
            "qkv": members("self_attn", qkv, self.hidden, own.qkv_bias),
            "output": members("self_attn", {"o": self.hidden}, queries, own.output_bias),
            "gate_up": members("mlp", gate_up, self.hidden, own.mlp_bias),
            "down": members("mlp", {"down": self.hidden}, self.inner, own.mlp_bias),
        }

    def norms(self, layer: int) -> dict[str, tuple[str, int]]:
        """Return the name and the size of each of a layer's norms."""
        found = {"attention_norm": ("input_layernorm", self.hidden)}
        found["mlp_norm"] = "post_attention_layernorm", self.hidden
        if self.architecture.has_head_norms:
            found |= {name: (f"self_attn.{name}", self.head_dim) for name in ("q_norm", "k_norm")}
        return {
            role: (f"model.layers.{layer}.{name}.weight", size)
            for role, (name, size) in found.items()
        }

    def mathematics(self) -> dict[str, Any]:
        """Return all that decides a result, beside the weights and `load_model`'s options."""
        names = "heads kv_heads head_dim rotary_dim rope_base rope_scaling eps activation windows"
        return {name: getattr(self, name) for name in names.split()}
