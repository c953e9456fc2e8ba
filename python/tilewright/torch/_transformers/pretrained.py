"""`save_pretrained` and `from_pretrained` for converted models. docs/transformers.md has the format."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel
from transformers.quantizers.auto import register_quantization_config, register_quantizer
from transformers.quantizers.base import HfQuantizer
from transformers.utils.quantization_config import QuantizationConfigMixin

from tilewright._core import ArgumentError
from tilewright._model.checkpoint import Checkpoint, naming
from tilewright._model.config import Fields
from tilewright._model.formats import FORMAT_VERSION, METHOD, reader_for
from tilewright._model.weights import BLOCKS
from tilewright.torch._linear import ConvertedLinear, QuantLinear
from tilewright.torch._modules import QuantMLP, RMSNorm
from tilewright.torch._packed import PackedLinear, as_tensor
from tilewright.torch._parts import carry_settings
from tilewright.torch._stored import check_on_load
from tilewright.torch._transformers import whole
from tilewright.torch._transformers.attention import Rotary


def _described(module: nn.Module) -> dict[str, Any] | None:
    """Return the class and the arguments of a module of ours."""
    if isinstance(module, RMSNorm):
        return {"class": "RMSNorm", "eps": module.eps}
    if isinstance(module, QuantMLP):
        layers = {"gate_up": _described(module.gate_up), "down": _described(module.down)}
        return {"class": "QuantMLP"} | layers | module.swiglu_options
    if not isinstance(module, ConvertedLinear):
        return None
    sizes = {name: getattr(module, name) for name in ("in_features", "out_features", "groups")}
    sizes["bias"] = module.bias is not None
    if isinstance(module, PackedLinear):
        return {"class": "PackedLinear", "format": module.format, "rotated": module.rotated} | sizes
    return {"class": "QuantLinear"} | sizes


def _built(description: Fields, device: torch.device) -> Any:
    """Undo `_described`, for a module with quantized weights."""
    kind = description.choice("class", ("QuantLinear", "PackedLinear", "QuantMLP"))
    arguments = {name: one for name, one in description.values.items() if name != "class"}
    try:
        if kind == "QuantMLP":
            layers = {name: _built(description.part(name), device) for name in ("gate_up", "down")}
            return QuantMLP(**arguments | layers)
        return (QuantLinear if kind == "QuantLinear" else PackedLinear)(**arguments, device=device)
    except (TypeError, RuntimeError) as error:
        raise ArgumentError(f"{description.place}: {error}") from error


def _modules_of(module: nn.Module, prefix: str = "") -> Iterator[tuple[str, dict[str, Any]]]:
    for name, child in module.named_children():
        if description := _described(child):
            yield prefix + name, description
        else:
            yield from _modules_of(child, f"{prefix}{name}.")


def _guard(name: str, description: dict[str, Any]) -> dict[str, Tensor]:
    """transformers would give a layer with no weight a random one. It refuses an empty one."""
    if description["class"] != "QuantMLP":
        return {f"{name}.weight": torch.empty(0)}
    if groups := description["down"]["groups"]:
        return {f"{name}.down_proj": torch.empty(groups, 0, 0)}
    return {f"{name}.down_proj.weight": torch.empty(0)}


@register_quantization_config(METHOD)
class Settings(QuantizationConfigMixin):
    """The `quantization_config` of a saved model."""

    def __init__(self, **fields: Any) -> None:
        vars(self).update(fields, quant_method=METHOD)


@register_quantizer(METHOD)
class Quantizer(HfQuantizer):
    """transformers loads the float tensors, and this builds the other modules from the files."""

    requires_calibration = True  # It only loads what has been converted.
    is_trainable = False
    is_compileable = True

    def is_serializable(self, *_: Any, **__: Any) -> bool:
        return True

    def get_state_dict_and_metadata(self, model: Any, *_: Any, **__: Any) -> Any:
        modules = dict(_modules_of(model))
        rotary = getattr(model.base_model, "rotary_emb", None)
        linears = {
            name: {"format": one.format, "block": block and [1, block], "rotated": one.rotated}
            for name, one in model.named_modules()
            if isinstance(one, PackedLinear)
            for block in [BLOCKS.get(one.format)]
        }
        whole.own_config(model).quantization_config = Settings(
            format_version=FORMAT_VERSION,
            linears=linears,
            modules=modules,
            attention=rotary.options if isinstance(rotary, Rotary) else None,
        )
        guards = (_guard(*one) for one in modules.items() if one[1]["class"] != "RMSNorm")
        return model.state_dict() | next(guards, {}), {}

    def _process_model_before_weight_loading(
        self, model: Any, checkpoint_files: list[str] | None = None, **_: Any
    ) -> None:
        settings = Fields(vars(self.quantization_config), "quantization_config")
        reader_for(settings)  # Refuses a later version.
        if settings.get("modules") is None:
            raise ArgumentError(
                "this folder is from Model.save. Open it with tilewright.load_model"
            )
        self._settings, self._floats = settings, {}
        self._files = [Path(one) for one in checkpoint_files or ()]
        modules = settings.part("modules")
        for name in modules.values:
            try:
                module = model.get_submodule(name)
            except AttributeError:
                raise modules.fail(name, f"a {type(model).__name__} has no such module") from None
            if modules.part(name).get("class") != "RMSNorm":
                self._floats[name] = module  # It is on the meta device, and takes no memory.
                model.set_submodule(name, nn.Module())
                model.all_tied_weights_keys.pop(f"{name}.weight", None)
        patterns = {rf"^{re.escape(name)}\." for name in self._floats}
        model._keys_to_ignore_on_load_unexpected = {
            *(model._keys_to_ignore_on_load_unexpected or ()),
            *patterns,
        }

    def _process_model_after_weight_loading(self, model: Any, **_: Any) -> Any:
        settings, floats = vars(self).pop("_settings"), vars(self).pop("_floats")
        modules = settings.part("modules")
        if floats and not self._files:
            raise ArgumentError("a converted model must be loaded from a folder")
        checkpoint = Checkpoint(self._files[0].parent, self._files) if floats else None
        for name in modules.values:
            if checkpoint and name in floats:
                module = _loaded(model, name, modules.part(name), checkpoint)
                carry_settings(floats[name], module)
                model.set_submodule(name, module)
            else:
                norm = model.get_submodule(name)
                norm.__class__, norm.eps = RMSNorm, modules.part(name).number("eps")
        if any(name.endswith(".experts") for name in floats):
            whole.route_to_converted_experts(model, whole.config_of(model))
        if (options := settings.part("attention")).values:
            arguments = (options.get(name) for name in ("kv_cache", "precision", "max_context"))
            with naming(options.place):
                whole.Takeover(model, *arguments, is_quantized=bool(floats)).apply()
        for module in model.modules():  # Or `model.float()` would be refused.
            vars(module).pop("is_quantized", None)
        check_on_load(model.eval().requires_grad_(False))
        return model


def _loaded(model: Any, name: str, description: Fields, checkpoint: Checkpoint) -> nn.Module:
    owner = name
    while (near := next(model.get_submodule(owner).parameters(), None)) is None:
        owner = owner.rpartition(".")[0]
    module: nn.Module = _built(description, near.device).to(model.dtype)
    # transformers saves some models' blocks under older names.
    prefixes = (f"{name}.", f"{name}.".replace(".mlp.", ".block_sparse_moe."))
    state = {
        key.removeprefix(prefix): as_tensor(
            checkpoint.read(key, (checkpoint.dtype(key),), checkpoint.shape(key))
        )
        for prefix in prefixes
        for key in [one for one in checkpoint.unread if one.startswith(prefix)]
        if all(checkpoint.shape(key))
    }
    try:
        module.load_state_dict(state)
    except (ArgumentError, RuntimeError) as error:
        raise checkpoint.fail(name, f"can't be loaded: {' '.join(str(error).split())}") from error
    return module


def let_save(model: nn.Module) -> None:
    """Make `save_pretrained` record how the model, or those that it wraps, were converted."""
    if isinstance(model, PreTrainedModel):
        vars(model).setdefault("hf_quantizer", Quantizer(Settings()))
        return
    for child in model.children():
        let_save(child)
