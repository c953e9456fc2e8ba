"""What a config.json says of a model, for each architecture that the decoder runs."""

from dataclasses import dataclass
from typing import Any

from tilewright._core import ArgumentError
from tilewright._json import whole
from tilewright._model.architectures import ARCHITECTURES, Mixture
from tilewright._rope_table import ORIGINAL, rope_fields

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
    **dict.fromkeys(["query_pre_attn_scalar", "attention_chunk_size"]),
    **dict.fromkeys(["no_rope_layers", "dual_chunk_attention_config", "scale_depth"]),
    **dict.fromkeys(["n_routed_experts", "n_shared_experts", "shared_intermediate_size"], 0),
    **dict.fromkeys(["shared_expert_intermediate_size"], 0),
    **dict.fromkeys(["scale_emb", "logit_scale"], 1),
    **dict.fromkeys(["rope_interleaved", "use_bidirectional_attention", "alibi"], False),
    **dict.fromkeys(["use_qk_norm", "qk_layernorm", "use_parallel_residual"], False),
    "is_causal": True,
}
_WITHOUT_EXPERTS = {"num_local_experts": 0, "num_experts": 0}
_WITHOUT_MULTIPLIERS: dict[str, Any] = {"attention_multiplier": None, "logits_scaling": 1}
_WITHOUT_MULTIPLIERS |= {"embedding_multiplier": 1, "residual_multiplier": 1}
_MOST_LAYERS = 1024
_MOST_EXPERTS = 4096
_MOST_CONTEXT = 1 << 24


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

    def numbers(self, name: str) -> list[float]:
        """Return a list of such numbers."""
        if not isinstance(values := self.get(name), list):
            raise self.fail(name, "must be a list of numbers")
        return [Fields({name: one}, self.place).number(name) for one in values]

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
    experts: int = 0
    """Of the mixture that it is part of."""
    is_stack: bool = False
    """Whether its rows are those of all the experts, one after another."""
    span: range | None = None
    """The rows to read, if not all."""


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
        unused = _NEUTRAL | ({} if self.architecture.mixture else _WITHOUT_EXPERTS)
        unused |= {} if self.architecture.has_multipliers else _WITHOUT_MULTIPLIERS
        for name, neutral in unused.items():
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
        self.options = self._read_options()
        """The decoder's options that only some architectures set."""
        self.mixed_layers: set[int] = set()
        self.experts = 0
        if mixture := self.architecture.mixture:
            self._read_experts(mixture)

    def _read_options(self) -> dict[str, Any]:
        fields = self._fields
        options = {"experts_per_token": 1, "renormalize": True, "attention_scale": None}
        gate = {"gate": "first", "clamp": None, "alpha": 1.0, "linear_bias": 0.0}
        if self.architecture.is_gpt_oss:
            fields.choice("hidden_act", ("silu",), "silu")
            limit = fields.number("swiglu_limit", 7)
            gate = {"gate": "even", "clamp": limit, "alpha": 1.702, "linear_bias": 1.0}
        if not (divisor := fields.number("logits_scaling", 1)):
            raise fields.fail("logits_scaling", "must be positive")
        scales = {
            "embedding_scale": fields.number("embedding_multiplier", 1),
            "residual_scale": fields.number("residual_multiplier", 1),
            "logit_scale": 1 / divisor,
        }
        if self.architecture.has_multipliers:
            scales["attention_scale"] = fields.number("attention_multiplier", 1)
        return {**options, **gate, **scales}

    def _read_experts(self, mixture: Mixture) -> None:
        fields = self._fields
        count = "num_local_experts" if fields.get("num_experts") is None else "num_experts"
        self.experts = fields.integer(count, most=_MOST_EXPERTS)
        self._expert_inner = self.inner
        self.options["experts_per_token"] = fields.integer("num_experts_per_tok", most=self.experts)
        self.mixed_layers = set(range(self.layers))
        if mixture.is_qwen:
            self._expert_inner = fields.integer("moe_intermediate_size")
            self.options["renormalize"] = fields.flag("norm_topk_prob")
            step = fields.integer("decoder_sparse_step", 1)
            dense = fields.get("mlp_only_layers", [])
            if not isinstance(dense, list):
                raise fields.fail("mlp_only_layers", "must be a list of layers")
            self.mixed_layers = {i for i in range(step - 1, self.layers, step) if i not in dense}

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
            original = fields.integer(ORIGINAL, rope.integer(ORIGINAL, longest))
            scaling |= {ORIGINAL: original, "factor": rope.number("factor", longest / original)}
            usual = original if kind == "longrope" else longest
            longest = max(longest, int(original * scaling["factor"]))
        elif kind == "linear":
            longest = max(longest, int(longest * rope.number("factor")))
        self.rope_base, self.rope_scaling = rope_fields(scaling, subject=given.place)
        for name in self.rope_scaling.keys() - {"rope_type", "finetuned", "factor", ORIGINAL}:
            if name == "truncate":
                self.rope_scaling[name] = rope.flag(name)
            elif name in ("short_factor", "long_factor"):
                rope.numbers(name)
            else:
                rope.number(name)
        for name in ("rope_theta", "factor", ORIGINAL):
            rope.number(name, 1)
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
        has_first = "max_window_layers" in self.architecture.defaults
        first = fields.integer("max_window_layers", 0, 0) if has_first else 0
        sliding = range(first, self.layers, 2 if self.architecture.is_gpt_oss else 1)
        usual = [
            "sliding_attention" if window and index in sliding else "full_attention"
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
        attention = {
            "qkv": members("self_attn", qkv, self.hidden, own.qkv_bias),
            "output": members("self_attn", {"o": self.hidden}, queries, own.output_bias),
        }
        if own.mixture and layer in self.mixed_layers:
            return attention | self._mixture(
                own.mixture, f"model.layers.{layer}.{own.mixture.block}"
            )
        return attention | {
            "gate_up": members("mlp", gate_up, self.hidden, own.mlp_bias),
            "down": members("mlp", {"down": self.hidden}, self.inner, own.mlp_bias),
        }

    def _mixture(self, mixture: Mixture, block: str) -> dict[str, list[Member]]:
        count, inner, bias = self.experts, self._expert_inner, self.architecture.mlp_bias is True

        def members(names: tuple[str, ...], rows: int, columns: int) -> list[Member]:
            if "{}" not in names[0]:
                return [
                    Member(f"{block}.{names[0]}", count * rows, columns, bias, count, is_stack=True)
                ]
            return [
                Member(f"{block}.{name.format(expert)}", rows // len(names), columns, bias, count)
                for expert in range(count)
                for name in names
            ]

        return {
            "router": [Member(f"{block}.{mixture.router}", count, self.hidden, bias)],
            "gate_up": members(mixture.gate_up, 2 * inner, self.hidden),
            "down": members((mixture.down,), self.hidden, inner),
        }

    def vectors(self, layer: int) -> dict[str, tuple[str, int]]:
        """Return the name and the size of each of a layer's norms, and of its sinks."""
        found = {"attention_norm": ("input_layernorm.weight", self.hidden)}
        found["mlp_norm"] = "post_attention_layernorm.weight", self.hidden
        if self.architecture.is_gpt_oss:
            found["sinks"] = "self_attn.sinks", self.heads
        if self.architecture.has_head_norms:
            found |= {
                name: (f"self_attn.{name}.weight", self.head_dim) for name in ("q_norm", "k_norm")
            }
        return {
            role: (f"model.layers.{layer}.{name}", size) for role, (name, size) in found.items()
        }

    def mathematics(self) -> dict[str, Any]:
        """Return all that decides a result, beside the weights and `load_model`'s options."""
        names = "heads kv_heads head_dim rotary_dim rope_base rope_scaling eps activation windows"
        return {name: getattr(self, name) for name in names.split()} | self.options
