"""Makes the whole forward pass of a transformers model ours."""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any

from torch import nn
from transformers import PreTrainedModel

from tilewright._arrays import dtype_name
from tilewright._core import ArgumentError
from tilewright._model.config import Config
from tilewright._model.formats import METHOD
from tilewright._model.model import auto_cache, check_run_options
from tilewright._model.weights import are_uneven, on_host
from tilewright.torch._linear import ConvertedLinear
from tilewright.torch._modules import QuantMLP, RMSNorm
from tilewright.torch._parts import Part, UnsupportedError, check_storage
from tilewright.torch._transformers import attention, blocks


def config_of(model: Any, max_context: int | None = None) -> Config:
    """Return the config of a model that the decoder would run too, or raise."""
    if not isinstance(model, PreTrainedModel):
        raise ArgumentError(f"{type(model).__name__} is not one of transformers' models")
    stored = model.config.to_dict() | {"architectures": None, "quantization_config": None}
    config = Config(stored, f"{type(model).__name__}'s config", max_context)
    layers = getattr(model.base_model, "layers", None)
    if not isinstance(layers, nn.ModuleList) or len(layers) != config.layers:
        raise ArgumentError(
            f"this {type(model).__name__} hasn't its config's {config.layers} layers"
        )
    for module in (model.base_model, *layers):
        if not type(module).__module__.startswith("transformers.models."):
            raise ArgumentError(f"{type(module).__name__} is not transformers' own class")
    return config


def _feed_forward(layer: Any) -> Any:
    return layer.mlp if hasattr(layer, "mlp") else layer.block_sparse_moe


def mixtures_in(model: Any, config: Config) -> list[Any]:
    """Return the blocks that have experts."""
    return [_feed_forward(model.base_model.layers[index]) for index in sorted(config.mixed_layers)]


def experts_in(model: Any, config: Config) -> dict[nn.Module, Callable[[nn.Module], Part]]:
    """Return what examines each mixture's experts."""
    examine = partial(blocks.examine_experts, config)
    return {block.experts: examine for block in mixtures_in(model, config)}


def route_to_converted_experts(model: Any, config: Config) -> None:
    """Let each mixture whose experts have been quantized call them."""
    for block in mixtures_in(model, config):
        if isinstance(block.experts, QuantMLP):
            blocks.Mixture.take_over(block, config)


def _own_config(model: Any) -> Any:
    """Give a model a copy of its config, which other models may share, and return that."""
    shared, own = model.config, copy.deepcopy(model.config)
    for module in model.modules():
        if vars(module).get("config") is shared:
            module.config = own
    return own


def _check_modules(model: nn.Module) -> None:
    devices = {one.device for one in model.parameters()}
    if len(devices) > 1:
        raise ArgumentError(f"the model must be on one device, and is on {len(devices)}")
    for name, module in model.named_modules():
        try:
            if isinstance(module, attention.Attention):
                raise ArgumentError(f"this {type(model).__name__} already has our attention")
            if name and "forward" in vars(module):
                raise UnsupportedError("its forward was replaced")
            is_product = name.endswith(("_proj", "lm_head")) or isinstance(module, nn.Linear)
            if (
                is_product
                and type(module) is not nn.Linear
                and not isinstance(module, ConvertedLinear)
            ):
                raise UnsupportedError(f"it is a {type(module).__name__}, not a Linear")
            for parameter in module.parameters(recurse=False):
                check_storage(parameter)
        except UnsupportedError as reason:
            raise ArgumentError(f"{name} can't be made reproducible, as {reason}") from None


def _has_uneven_keys(model: Any) -> bool:
    modules = [layer.self_attn for layer in model.base_model.layers]
    biases = [getattr(getattr(one, "k_proj", None), "bias", None) for one in modules]
    norms = [on_host(one.k_norm.weight) for one in modules if hasattr(one, "k_norm")]
    return are_uneven(norms, [on_host(one) for one in biases if one is not None])


class Takeover:
    """Checks all that could fail, before `apply` changes the model."""

    def __init__(
        self,
        model: Any,
        kv_cache: Any,
        precision: str,
        max_context: int | None,
        *,
        is_quantized: bool,
    ) -> None:
        self._model, self.config = model, config_of(model, max_context)
        self._precision = precision
        check_run_options(kv_cache := dtype_name(kv_cache), precision)
        _check_modules(model)
        if kv_cache == "auto":
            suits_int8 = is_quantized and not _has_uneven_keys(model)
            kv_cache = auto_cache(dtype_name(model.dtype), suits_int8=suits_int8)
        self._rotary = attention.Rotary(self.config, kv_cache, model.device)

    def apply(self) -> dict[str, str]:
        """Return the class that each changed module now has."""
        model, config, base = self._model, self.config, self._model.base_model
        before = {name: type(module) for name, module in model.named_modules()}
        _own_config(model)._attn_implementation = METHOD
        base.rotary_emb = self._rotary
        base.register_forward_pre_hook(attention.mark_absent_positions, with_kwargs=True)
        for index, layer in enumerate(base.layers):
            layer.self_attn.__class__, block = attention.Attention, _feed_forward(layer)
            layer.self_attn.layer_idx = index  # Layers may have been removed.
            if index in config.mixed_layers:
                blocks.Mixture.take_over(block, config)
            elif not isinstance(block, QuantMLP):
                block.__class__ = blocks.FloatMLP
                block.swiglu_options = blocks.swiglu_options(config)
            if (factor := config.options["residual_scale"]) != 1:
                layer.residual_multiplier = 1.0
                layer.self_attn.register_forward_hook(blocks.Scaled(factor))
                if isinstance(block, blocks.Mixture):
                    block.routing["scale"] = factor
                else:
                    block.register_forward_hook(blocks.Scaled(factor))
        for module in model.modules():
            if type(module) is nn.Linear:
                module.__class__ = blocks.FloatLinear
            elif type(module).__name__.endswith("RMSNorm") and type(module) is not RMSNorm:
                module.__class__, module.eps = RMSNorm, module.variance_epsilon
            if isinstance(module, nn.Linear | attention.Attention | blocks.Mixture):
                # An operator's own "fast" would let a row's result depend on the batch.
                module.precision = "hopper" if self._precision == "strict" else "strict"
        self._rotary.options = {
            "kv_cache": self._rotary.kv_cache,
            "precision": self._precision,
            "max_context": config.max_context,
        }
        model.eval().requires_grad_(False)
        after = {name: type(module) for name, module in model.named_modules()}
        return {name: kind.__name__ for name, kind in after.items() if before.get(name) is not kind}
