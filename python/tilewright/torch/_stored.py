"""The layout in which a `QuantLinear` is saved. docs/pytorch.md describes it."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from tilewright._core import ArgumentError

FORMAT_VERSION = 1

_DTYPES = {
    "codes": torch.int8,
    "scale": torch.float32,
    "smooth_scale": torch.float32,
    "bias": torch.float32,
}


def check_on_load(module: nn.Module) -> None:
    """Make `load_state_dict` check all layers in `module` before it changes any of them."""
    module.register_load_state_dict_pre_hook(_check)  # type: ignore[no-untyped-call]


def _check(module: nn.Module, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
    """Prepare for loading. Pickled modules refer to this function by its name."""
    for name in [name for name, one in state.items() if _is_guard(name, one)]:
        del state[name]  # It is `load_state_dict`'s own copy.
    _check_format(module, state, prefix)
    _make_writable(module)


def _is_guard(name: str, value: object) -> bool:
    """Return whether it is the empty tensor that keeps transformers from loading a folder alone."""
    is_weight = name.endswith(("_proj.weight", "lm_head.weight", "experts.down_proj"))
    return is_weight and isinstance(value, Tensor) and value.numel() == 0


def _make_writable(module: nn.Module) -> None:
    """Replace tensors that were made under `inference_mode`, as only that mode may write to them.

    The new ones have the same memory, which a CUDA graph may have captured.
    """
    if torch.is_inference_mode_enabled():
        return
    aliases: dict[Tensor, Tensor] = {}
    for inner in module.modules():
        tables: list[dict[str, Any]] = [inner._parameters, inner._buffers]
        for table in tables:
            for name, tensor in table.items():
                if type(tensor) not in (Tensor, nn.Parameter) or not tensor.is_inference():
                    continue
                alias = tensor.new_empty(0).set_(tensor.detach())
                if isinstance(tensor, nn.Parameter):
                    alias = nn.Parameter(alias, tensor.requires_grad)
                table[name] = aliases.setdefault(tensor, alias)  # Tied weights stay tied.


def _check_format(module: nn.Module, state: Mapping[str, Tensor], prefix: str) -> None:
    """Refuse what PyTorch would convert or skip without a word."""
    for name, _version in module.named_buffers():
        if name.rpartition(".")[2] != "format_version":
            continue
        layer = prefix + name.removesuffix("format_version")
        version = state.get(prefix + name)
        if version is not None and version.flatten().tolist() != [FORMAT_VERSION]:
            raise ArgumentError(
                f"{prefix}{name} is {version.tolist()}, but this release of Tilewright reads "
                f"version {FORMAT_VERSION}"
            )
        block = layer.removesuffix("gate_up.")
        floats = (f"{layer}weight", f"{block}gate_proj.weight", f"{block}gate_up_proj.weight")
        if found := next((key for key in floats if key in state), None):
            raise ArgumentError(
                f"{found} is from a model that was not converted: load it before "
                "quantize_model, or pass the `skip` and `lm_head` of the saved model"
            )
        for field, dtype in _DTYPES.items():
            stored = state.get(layer + field)
            if stored is not None and stored.dtype != dtype:
                raise ArgumentError(f"{layer}{field} must be {dtype}, got {stored.dtype}")
