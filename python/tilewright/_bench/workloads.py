"""Reads a list of workloads, and turns each into a call on random data."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

import tilewright as tw
from tilewright._arrays import Array
from tilewright._bench import attention, decoder, experts, linear, mappings, products
from tilewright._json import is_shape, read_list, whole
from tilewright._ops import OPERATORS, family_of

GPT_OSS = {"gate": "even", "clamp": 7.0, "alpha": 1.702, "linear_bias": 1.0}
_OPTIONS = {*GPT_OSS, "activation", "block", "correction", "dtype", "precision", "rotate"}
# The parameters that a norm gets, which have the dtype of x, as in a model.
_PARAMETERS = {
    "rms_norm": ["weight"],
    "layer_norm": ["weight", "bias"],
    "batch_norm": ["weight", "bias"],
    "rms_norm_with_rstd": ["weight"],
    "add_rms_norm": ["weight"],
    "add_rms_norm_with_rstd": ["weight"],
    "add_rms_norm_quant": ["weight"],
}


@dataclass(frozen=True)
class Workload:
    """One operator on one shape."""

    id: str
    op: str
    shape: tuple[int, ...]
    dtype: str
    options: dict[str, Any] = field(default_factory=dict)
    groups: int = 0

    streamed = frozenset({"x", "q", "residual"})
    """The arguments that have the workload's whole shape."""

    @property
    def operator(self) -> Callable[..., Any]:
        return OPERATORS[self.op]

    def specs(self) -> dict[str, tw.Spec]:
        """Return each tensor argument by name, the main one first."""
        rows, width = math.prod(self.shape[:-1]), self.shape[-1]
        groups = (self.groups,) if self.groups else ()
        specs = {"q" if self.op == "dequantize" else "x": tw.Spec(self.shape, self.dtype)}
        if self.op == "dequant_swiglu_quant":
            specs["smooth_scale"] = tw.Spec((*groups, width // 2), "float32")
            if self.dtype == "int32":
                specs["weight_scale"] = tw.Spec((*groups, width), "float32")
                specs["activation_scale"] = tw.Spec((rows, 1), "float32")
        elif self.op == "quantize":
            specs["scale"] = tw.Spec((*groups, 1), "float32")
        elif self.op == "dequantize":
            specs["scale"] = tw.Spec((*self.shape[:-1], 1), "float32")
        elif self.op == "rope":
            tokens = self.shape[:-2][-1:]
            specs["table"] = tw.Spec((*tokens, width), "float32")
            specs["positions"] = tw.Spec(tokens, "int32")
        if self.op.startswith("add_rms_norm"):
            specs["residual"] = specs["x"]
        for name in _PARAMETERS.get(self.op, []):
            length = self.shape[1:2] if self.op == "batch_norm" else (width,)
            specs[name] = tw.Spec(length, self.dtype)
        if self.groups:
            specs["group_sizes"] = tw.Spec(groups, "int32")
        return specs

    def tensors(self) -> dict[str, Array]:
        """Return random arguments, scaled so that the gates are of the order of 1."""
        random = np.random.default_rng(0)
        tensors = {}
        values: Array
        for name, spec in self.specs().items():
            if name == "group_sizes":
                values = products.uneven_groups(random, math.prod(self.shape[:-1]), self.groups)
            elif name == "positions":
                values = np.arange(spec.shape[0])
            elif name == "table":
                values = tw.rope_table(*spec.shape)
            elif spec.dtype in ("int32", "int8"):
                limit = 20_000 if spec.dtype == "int32" else 127
                values = random.integers(-limit, limit, spec.shape, np.int32)
            elif name in self.streamed:
                values = (random.random(spec.shape, np.float32) - 0.5) * 8
            else:
                values = random.uniform(0.5, 1.5, spec.shape) * (
                    1 if name in ("smooth_scale", "weight", "bias") else 0.015
                )
            tensors[name] = values.astype(spec.dtype, copy=False)
        return tensors


OPS = [op for op in OPERATORS if op != "quant_mlp" and family_of(op) not in ("tokens", "experts")]
OPS += ["w8a8_mlp", "moe", "paged_attention", decoder.OP]
"""What a workload's "op" may be."""

AnyWorkload: TypeAlias = Workload | products.Product | mappings.Mapping | attention.Attention


def load(path: Path | None, device: str) -> tuple[list[AnyWorkload | decoder.Step], list[str]]:
    """Return the workloads in a file, or the built-in ones, and the ids that have no operator."""
    workloads: list[AnyWorkload | decoder.Step] = []
    unsupported = []
    for place, listed in read_list(path or Path(__file__).with_name(f"{device}.json"), "workload"):
        entry = whole(listed)
        try:
            match entry:
                case {"id": str(), "op": "mul"}:  # PyTorch's name.
                    workloads.append(mappings.parse(entry | {"op": "multiply"}))
                case {"id": str(), "op": str(op)} if op in mappings.OPS:
                    workloads.append(mappings.parse(entry))
                case {"id": str(name), "op": str(op)} if op not in OPS:
                    unsupported.append(name)
                case {"id": str(), "op": str(op)} if op in attention.OPS:
                    workloads.append(attention.parse(entry))
                case {"id": str(), "op": decoder.OP}:
                    workloads.append(decoder.parse(entry))
                case {"id": str(), "op": "moe"}:
                    workloads.append(experts.parse(entry))
                case {"id": str(), "op": "linear"}:
                    workloads.append(linear.parse(entry))
                case {"id": str(), "op": str(op)} if op in products.OPS:
                    workloads.append(products.parse(entry))
                case {"id": str(), "op": str()}:
                    workloads.append(_parse(entry))
                case _:
                    raise tw.ArgumentError('it must be an object with an "id" and an "op"')
        except (ValueError, TypeError, OverflowError) as error:
            raise tw.ArgumentError(f"{place}: {error}") from error
    return workloads, unsupported


def _parse(entry: dict[str, Any]) -> Workload:
    unknown = entry.keys() - {"id", "op", "shape", "dtype", "axes", "mode", "options", "groups"}
    if unknown:
        raise tw.ArgumentError(f"unknown key {min(unknown)!r}")
    shape = mappings.sizes_of(entry, "shape")
    groups, mode = entry.get("groups", 0), entry.get("mode", 0)
    if not isinstance(entry.get("dtype"), str):
        raise tw.ArgumentError(f'"dtype" must be a name, got {entry.get("dtype")!r}')
    if not is_shape([groups]):
        raise tw.ArgumentError(f'"groups" must be a count, got {groups!r}')
    if mode not in (0, 1):
        raise tw.ArgumentError(f'"mode" must be 0 or 1, got {mode!r}')
    options = entry.get("options", {})
    if not (isinstance(options, dict) and options.keys() <= _OPTIONS):
        names = ", ".join(sorted(_OPTIONS))
        raise tw.ArgumentError(f'"options" must be an object with some of {names}, got {options!r}')
    options = (GPT_OSS if mode else {}) | options
    match entry.get("axes"):
        case None:
            pass
        case [int(axis)]:
            options["axis"] = axis
        case list(axes):
            options["axis"] = tuple(axes)
        case other:
            raise tw.ArgumentError(f'"axes" must be a list of integers, got {other!r}')
    workload = Workload(entry["id"], entry["op"], shape, entry["dtype"], options, groups)
    arguments: dict[str, Any] = {**workload.specs(), **options}
    tw.plan(workload.op, target="cpu", **arguments)  # Validates.
    return workload
