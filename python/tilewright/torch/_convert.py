"""Converts a model in place."""

import importlib.metadata
import importlib.util
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any

import torch
from torch import nn

from tilewright._arrays import DTypeLike
from tilewright._core import ArgumentError
from tilewright._model.config import Config
from tilewright._text import naming
from tilewright.torch._linear import ConvertedLinear
from tilewright.torch._packed import quantized_format
from tilewright.torch._parts import (
    Part,
    Recipe,
    UnsupportedError,
    carry_settings,
    looks_gated,
    recognize,
)
from tilewright.torch._smoothing import Calibration, Sample, Tokenizer
from tilewright.torch._stored import check_on_load

_HAS_TRANSFORMERS = bool(importlib.util.find_spec("transformers")) and (
    int(importlib.metadata.version("transformers").partition(".")[0]) >= 5
)
if _HAS_TRANSFORMERS:
    from tilewright.torch._transformers import pretrained, whole

    pretrained.register()

_SKIPPED = "skip names it"


@dataclass
class ConversionReport:
    """What `quantize_model` did. Printing it gives a summary."""

    converted: dict[str, str] = field(default_factory=dict)
    """The class that each replaced module now has."""
    left_alone: dict[str, str] = field(default_factory=dict)
    """Why each other module with weights was left alone."""
    calibration_tokens: int = 0
    is_quantized: bool = True

    def __str__(self) -> str:
        tokens = self.calibration_tokens
        smoothing = f"smoothed on {tokens:,} tokens" if tokens else "without calibration"
        smoothing = smoothing if self.is_quantized else "with the weights as they were"
        lines = [f"Converted, {smoothing}:", *_summary(self.converted)]
        if self.left_alone:
            lines += ["Left alone:", *_summary(self.left_alone)]
        return "\n".join(lines)


def _summary(notes: dict[str, str]) -> Iterator[str]:
    """Yield a line for each module, or for those that differ only in their layer's number."""
    kinds = {name: (re.sub(r"\b\d+\b", "*", name), note) for name, note in notes.items()}
    names = {kind: name for name, kind in kinds.items()}
    for kind, count in Counter(kinds.values()).items():
        pattern, note = kind
        yield f"  {names[kind]}: {note}" if count == 1 else f"  {pattern} ({count}): {note}"


@contextmanager
def _evaluating(model: nn.Module) -> Iterator[None]:
    modes = {module: module.training for module in model.modules()}
    try:
        with torch.no_grad():
            model.eval()
            yield
    finally:
        for module, training in modes.items():
            module.training = training


@contextmanager
def _without_autocast() -> Iterator[None]:
    """Let modules be compared with their formulas in float32."""
    with torch.autocast("cpu", enabled=False), torch.autocast("cuda", enabled=False):
        yield


def _skipped_modules(model: nn.Module, skip: str | Iterable[str]) -> set[nn.Module]:
    skipped: set[nn.Module] = set()
    for pattern in [skip] if isinstance(skip, str) else skip:
        named = [module for name, module in model.named_modules() if fnmatchcase(name, pattern)]
        if not named:
            raise ArgumentError(f"quantize_model: skip has {pattern!r}, which matches no module")
        skipped.update(inner for module in named for inner in module.modules())
    return skipped


def _why_no_candidate(name: str, module: nn.Module) -> str:
    if isinstance(module, nn.Embedding):
        return "an embedding is looked up, not multiplied"
    if name.endswith("lm_head"):
        return "the logits keep their precision unless lm_head=True"
    return f"this {type(module).__name__} is no SwiGLU block, attention projection or RMS norm"


def _why_keep(module: nn.Module, skipped: set[nn.Module]) -> str | None:
    if not skipped.isdisjoint(module.modules()):
        return _SKIPPED
    if any(inner._forward_hooks or inner._forward_pre_hooks for inner in module.modules()):
        return "it has hooks, which would be lost"
    return None


def _survey(
    name: str,
    module: nn.Module,
    skipped: set[nn.Module],
    lm_head: bool,
    experts: Mapping[nn.Module, Callable[[nn.Module], Part]],
) -> Iterator[tuple[str, Part | str]]:
    """Yield the outermost parts, and a reason for each other module with weights."""
    if name and (examine := experts.get(module) or recognize(name, module, lm_head=lm_head)):
        try:
            yield name, _why_keep(module, skipped) or examine(module)
        except UnsupportedError as reason:
            yield name, str(reason)
        return
    if list(module.parameters(recurse=False)):
        yield name, _why_no_candidate(name, module)
    for child_name, child in module.named_children():
        yield from _survey(f"{name}.{child_name}".lstrip("."), child, skipped, lm_head, experts)


def _check_supported(model: nn.Module, found: dict[str, Part | str]) -> None:
    blocks = {name: found[name] for name in found if looks_gated(model.get_submodule(name))}
    if any(isinstance(block, Part) or block == _SKIPPED for block in blocks.values()):
        return
    cause = "none of its submodules has gate_proj, up_proj and down_proj"
    if blocks:
        name, reason = next(iter(blocks.items()))
        cause = f"{name} can't be converted, as {reason}"
    raise ArgumentError(f"quantize_model: {type(model).__name__} is not supported: {cause}")


def _takeover(op: str, model: nn.Module, *options: Any, is_quantized: bool) -> "whole.Takeover":
    if not _HAS_TRANSFORMERS:
        raise ArgumentError(f"{op}: installing attention needs transformers 5 or later")
    with naming(op):
        return whole.Takeover(model, *options, is_quantized=is_quantized)


def _config_without_dense_blocks(model: nn.Module) -> Config | None:
    """Return the config of a mixture that has nothing but its experts to convert."""
    with suppress(ArgumentError):
        if (
            _HAS_TRANSFORMERS
            and len((config := whole.config_of(model)).mixed_layers) == config.layers
        ):
            return config
    return None


def make_reproducible(
    model: nn.Module,
    *,
    kv_cache: DTypeLike = "auto",
    precision: str = "strict",
    max_context: int | None = None,
) -> ConversionReport:
    """Run a transformers model's whole forward pass on our operators, and change no weight.

    A token's logits then depend only on the tokens before it. It works in place, and leaves the
    model in eval mode with its parameters frozen. After an error the model is unchanged.

    Args:
        model: Of an architecture that `tw.load_model` runs.
        kv_cache: As for `tw.load_model`, like `precision` and `max_context`.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"make_reproducible: model must be a Module, got {type(model).__name__}")
    is_quantized = any(isinstance(module, ConvertedLinear) for module in model.modules())
    options = kv_cache, precision, max_context
    converted = _takeover("make_reproducible", model, *options, is_quantized=is_quantized).apply()
    return ConversionReport(converted, is_quantized=False)


def quantize_model(
    model: nn.Module,
    calibration: Sample | Iterable[Sample] | None = None,
    *,
    tokenizer: Tokenizer | None = None,
    skip: str | Iterable[str] = (),
    lm_head: bool = False,
    weights: DTypeLike = "int8",
    rotate: bool = False,
    attention: bool = False,
    kv_cache: DTypeLike = "auto",
    precision: str = "strict",
    max_context: int | None = None,
) -> ConversionReport:
    """Convert a Llama-style model to quantized weights and activations, in place.

    Its gated feed-forward blocks and experts become `QuantMLP`, its attention projections
    `QuantLinear` or `PackedLinear`, and its RMS norms `RMSNorm`. It is then for inference: in eval
    mode, with its parameters frozen. After an error it is unchanged.

    Args:
        model: With float weights on the CPU or a GPU, and Hugging Face's names for its modules.
        calibration: Samples that the model is run on first, to smooth its activations' outliers:
            texts, tensors of token ids, or mappings such as a tokenizer returns. A thousand tokens
            are enough.
        tokenizer: For samples that are texts.
        skip: Names of modules to leave alone, with all that they hold. `*` matches anything.
        lm_head: Also converts the layer that gives the logits, which is much of a small model.
        weights: "int8", "int4", "float8" or "mxfp4".
        rotate: Spreads outliers by a Hadamard matrix, which needs no calibration.
        attention: Also does what `make_reproducible` does, with the next three options.

    Raises:
        ArgumentError: The model has no block that can be converted, or an option is wrong.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"quantize_model: model must be a Module, got {type(model).__name__}")
    if any(isinstance(module, ConvertedLinear) for module in model.modules()):
        raise ArgumentError(f"quantize_model: this {type(model).__name__} is already converted")
    observed, options = Calibration(), (kv_cache, precision, max_context)
    recipe = Recipe(
        quantized_format("quantize_model: weights", weights), bool(rotate), observed.smooth_scale
    )
    takeover = (
        _takeover("quantize_model", model, *options, is_quantized=True) if attention else None
    )
    if not attention and options != ("auto", "strict", None):
        raise ArgumentError(
            "quantize_model: kv_cache, precision and max_context need attention=True"
        )
    config = takeover.config if takeover else _config_without_dense_blocks(model)
    experts = whole.experts_in(model, config) if config else {}
    replacements: dict[nn.Module, nn.Module] = {}
    with _evaluating(model):
        with _without_autocast():
            found = dict(_survey("", model, _skipped_modules(model, skip), lm_head, experts))
        _check_supported(model, found)
        parts = {name: part for name, part in found.items() if isinstance(part, Part)}
        if calibration is not None:
            layers = {layer for part in parts.values() for layer in part.layers}
            observed.observe(model, layers, calibration, tokenizer)
        for name, part in parts.items():
            with naming(f"quantize_model: {name}"):
                replacements[model.get_submodule(name)] = part.build(recipe)

    for old, new in replacements.items():
        carry_settings(old, new)
    # A module may be shared, and so have several names.
    for name, module in list(model.named_modules(remove_duplicate=False)):
        if module in replacements:
            model.set_submodule(name, replacements[module])
    converted = {name: type(model.get_submodule(name)).__name__ for name in parts}
    if config:
        whole.route_to_converted_experts(model, config)
    if takeover:
        converted |= takeover.apply()
    check_on_load(model.eval().requires_grad_(False))
    return ConversionReport(
        converted=converted,
        left_alone={name: reason for name, reason in found.items() if isinstance(reason, str)},
        calibration_tokens=observed.tokens,
    )
