"""Writes one call's golden folder."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np

import tilewright as tw
from tilewright._arrays import Array
from tilewright._golden import ascend, files, manifest, nz
from tilewright._golden.calls import Call
from tilewright._golden.expectation import Expectation, expect, output_names
from tilewright._reference import layout

# Scales, biases and the like stay in C order, also where they have two axes.
_MATRICES = {"x", "q", "a", "b", "add", "residual", "gate_up", "down", "y", "total"}


@dataclasses.dataclass(frozen=True)
class Settings:
    """The options of `golden` that hold for every call of a list."""

    seed: int
    suffix: str
    arithmetic: str
    all_nz: bool
    named_nz: frozenset[str]

    def check(self, call: Call) -> None:
        """Raise if they don't suit the call, before any work is done."""
        if self.arithmetic == "ascend":
            ascend.check(call)
        names = [*call.tensors, *output_names(call)]
        if unknown := self.named_nz.difference(names):
            raise tw.ArgumentError(f"--nz must name one of {', '.join(names)}, got {min(unknown)}")

    def is_nz(self, name: str, tensor: Array) -> bool:
        if name in self.named_nz and tensor.ndim < 2:
            raise tw.ArgumentError(f"--nz {name} needs two axes, got {list(tensor.shape)}")
        return name in self.named_nz or (self.all_nz and name in _MATRICES and tensor.ndim >= 2)


def write_call(folder: Path, call: Call, settings: Settings, **origin: Any) -> list[str]:
    """Fill an empty folder from a call that has its data. Return a line about each output."""
    outputs, distances = expect(call), {}
    if settings.arithmetic == "ascend":
        for (name, exact), values in zip(
            outputs.items(), ascend.dequant_swiglu_quant(call), strict=True
        ):
            distances[name] = tw.compare(values, exact.values)
            outputs[name] = Expectation(exact.dtype, values, None)

    def arranged(name: str, tensor: Array, dtype: str) -> Array:
        """float64 values take the fractals of the dtype that a kernel writes."""
        return layout.to_nz(tensor, nz.width(dtype)) if settings.is_nz(name, tensor) else tensor

    def record(name: str, tensor: Array, dtype: str) -> dict[str, Any]:
        is_nz = settings.is_nz(name, tensor)
        fields = {"dtype": dtype, "shape": tensor.shape, "layout": "nz" if is_nz else "nd"}
        return fields | ({"stored_shape": nz.stored_shape(tensor.shape, dtype)} if is_nz else {})

    def store(part: str, tensors: dict[str, tuple[Array, str]]) -> dict[str, dict[str, str]]:
        stored = {name: arranged(name, *one) for name, one in tensors.items()}
        return {
            name: {"file": path.relative_to(folder).as_posix(), "dtype": stored[name].dtype.name}
            for name, path in files.write(folder / part, settings.suffix, stored).items()
        }

    given = {name: (tensor, tensor.dtype.name) for name, tensor in call.tensors.items()}
    inputs = store("inputs", given)
    expected = store("expected", {name: (one.values, one.dtype) for name, one in outputs.items()})
    bounded = {name: one for name, one in outputs.items() if one.bound is not None}
    bounds = store("bounds", {name: (one.bound, one.dtype) for name, one in bounded.items()})
    records = {
        name: record(name, one.values, one.dtype)
        | {"criterion": _criterion(one.dtype, call.tier)}
        | {"expected": expected[name], "bound": bounds.get(name)}
        for name, one in outputs.items()
    }
    fields = {
        "op": call.op,
        "options": call.options,
        **origin,
        "seed": settings.seed,
        "arithmetic": settings.arithmetic,
        "tier": call.tier,
        "inputs": {name: record(name, *one) | inputs[name] for name, one in given.items()},
        "outputs": records,
    }
    manifest.write(folder, fields)
    return [_summary(name, one, distances.get(name)) for name, one in records.items()]


def _criterion(dtype: str, tier: int) -> str:
    nothing = np.empty(0, dtype)
    return tw.compare(nothing, nothing, tier=tier).criterion


def _summary(name: str, record: dict[str, Any], distance: tw.Comparison | None) -> str:
    line = f"{name}: {record['dtype']} {list(record['shape'])}"
    line += " in NZ" if record["layout"] == "nz" else ""
    if distance is not None:
        return f"{line}; against float64, the Ascend arithmetic {distance}"
    return f"{line}, {record['criterion']}{', or within its bound' if record['bound'] else ''}"
