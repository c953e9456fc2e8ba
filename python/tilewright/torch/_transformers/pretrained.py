"""Saving and loading converted models. docs/transformers.md has the format."""

import functools
import inspect
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel
from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.core_model_loading import WeightRenaming, rename_source_key
from transformers.quantizers.auto import register_quantization_config, register_quantizer
from transformers.quantizers.base import HfQuantizer
from transformers.utils.quantization_config import QuantizationConfigMixin

from tilewright._core import ArgumentError
from tilewright._model.checkpoint import Checkpoint
from tilewright._model.config import Fields
from tilewright._model.formats import FORMAT_VERSION, METHOD, reader_for
from tilewright._model.linears import BLOCKS
from tilewright._text import naming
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

    def is_serializable(self, *_: Any, **__: Any) -> bool:
        return True

    def _process_model_before_weight_loading(
        self, model: Any, checkpoint_files: list[str] | None = None, **_: Any
    ) -> None:
        settings = Fields(vars(self.quantization_config), "quantization_config")
        reader_for(settings)  # Refuses a later version.
        if settings.get("modules") is None:
            raise ArgumentError(
                "this folder is from Model.save. Open it with tilewright.load_model"
            )
        self._files = [Path(one) for one in checkpoint_files or ()]
        self._settings, self._names = settings, _names_in(model, settings.part("modules"))
        ignored = set(model._keys_to_ignore_on_load_unexpected or ())
        for stored, name in self._names.items():
            if (description := settings.part("modules").part(stored)).get("class") != "RMSNorm":
                model.set_submodule(name, _Placeholder(model.get_submodule(name), description))
                model.all_tied_weights_keys.pop(f"{name}.weight", None)
                ignored |= {rf"^{re.escape(one)}\." for one in (name, stored)}
        model._keys_to_ignore_on_load_unexpected = ignored

    def _process_model_after_weight_loading(self, model: Any, **_: Any) -> Any:
        modules = self._settings.part("modules")
        stored_tensors = _StoredTensors(model, self._files)
        for stored, name in self._names.items():
            old = model.get_submodule(name)
            if isinstance(old, _Placeholder):
                new = _built(modules.part(stored), old.device).to(model.dtype)
                stored_tensors.load(new, stored)
                carry_settings(old.original, new)
                model.set_submodule(name, new)
            else:
                old.__class__, old.eps = RMSNorm, modules.part(stored).number("eps")
        # From here on it is like a model that has just been converted.
        self.remove_quantization_config(model)  # type: ignore[no-untyped-call]
        for module in model.modules():
            vars(module).pop("is_quantized", None)
        if any(name.endswith(".experts") for name in self._names):
            whole.route_to_converted_experts(model, whole.config_of(model))
        if (options := self._settings.part("attention")).values:
            arguments = (options.get(name) for name in ("kv_cache", "precision", "max_context"))
            with naming(options.place):
                whole.Takeover(model, *arguments, is_quantized=False).apply()
        check_on_load(model.eval().requires_grad_(False))
        return model


def _names_in(model: Any, modules: Fields) -> dict[str, str]:
    """Return each stored module's name in a model that may have another head, or none."""
    own, prefix = dict(model.named_modules()), f"{model.base_model_prefix}."
    found: dict[str, str] = {}
    for stored in modules.values:
        names = [
            one for one in (stored, stored.removeprefix(prefix), prefix + stored) if one in own
        ]
        if not names and stored != "lm_head":
            raise modules.fail(stored, f"a {type(model).__name__} has no such module")
        found |= {stored: names[0]} if names else {}
    return found


class _Placeholder(nn.Module):
    """Stands for a float module, which stays on the meta device, while transformers loads."""

    def __init__(self, original: nn.Module, description: Fields) -> None:
        super().__init__()
        vars(self)["original"] = original
        format = description.part("down").get("format", description.get("format"))
        size = sum(one.numel() for one in original.parameters()) // (2 if format in BLOCKS else 1)
        # It tells a device map the size, and then us the device.
        self.register_buffer("room", torch.empty(size, dtype=torch.uint8), persistent=False)

    def __getattr__(self, name: str) -> Any:
        if name == "room":
            return super().__getattr__(name)
        return getattr(self.original, name)  # A parent may want to initialize its weight.

    @property
    def device(self) -> torch.device:
        hook = vars(self).get("_hf_hook")
        if self.room.is_meta or getattr(hook, "offload", False):
            raise ArgumentError("a converted model's layers can't be offloaded")
        return torch.device(self.room.device)


class _StoredTensors:
    """A folder's tensors, by their names in memory. transformers saves some under older ones."""

    def __init__(self, model: Any, files: list[Path]) -> None:
        if not files:
            raise ArgumentError("a converted model must be loaded from a folder")
        self._checkpoint = checkpoint = Checkpoint(files[0].parent, files)
        mapping = get_model_conversion_mapping(model)
        renamings = [one for one in mapping if isinstance(one, WeightRenaming)]
        keys = [key for key in checkpoint.unread if all(checkpoint.shape(key))]
        self._keys = {rename_source_key(key, renamings, [])[0]: key for key in keys}
        self._keys |= {key: key for key in keys}

    def load(self, module: nn.Module, name: str) -> None:
        checkpoint = self._checkpoint
        state = {
            own[len(name) + 1 :]: as_tensor(
                checkpoint.read(key, (checkpoint.dtype(key),), checkpoint.shape(key))
            )
            for own, key in self._keys.items()
            if own.startswith(f"{name}.")
        }
        try:
            module.load_state_dict(state)
        except (ArgumentError, RuntimeError) as error:
            problem = " ".join(str(error).split())
            raise checkpoint.fail(name, f"can't be loaded: {problem}") from error


def _recording(save: Callable[..., Any]) -> Callable[..., Any]:
    """Return a `save_pretrained` that records how a model was converted, if it was.

    Only a wrapper sees a model of which some part was converted, or which was unpickled.
    """

    @functools.wraps(save)
    def save_pretrained(model: Any, *args: Any, **options: Any) -> Any:
        modules = dict(_modules_of(model))
        if not modules or getattr(model.config, "quantization_config", None) is not None:
            return save(model, *args, **options)
        call = inspect.signature(save).bind(model, *args, **options)
        state = (
            model.state_dict()
            if call.arguments.get("state_dict") is None
            else call.arguments["state_dict"]
        )
        guards = (_guard(*one) for one in modules.items() if one[1]["class"] != "RMSNorm")
        call.arguments["state_dict"] = dict(state) | next(guards, {})
        rotary = getattr(model.base_model, "rotary_emb", None)
        model.config.quantization_config = Settings(
            format_version=FORMAT_VERSION,
            modules=modules,
            attention=rotary.options if isinstance(rotary, Rotary) else None,
        )
        try:
            return save(*call.args, **call.kwargs)
        finally:
            del model.config.quantization_config

    return save_pretrained


def register() -> None:
    """Make every model's `save_pretrained` record its conversion."""
    PreTrainedModel.save_pretrained = _recording(PreTrainedModel.save_pretrained)  # type: ignore[method-assign]
