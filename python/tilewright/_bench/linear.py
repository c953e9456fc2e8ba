"""The workloads of `linear`, whose weights are packed."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

import tilewright as tw
from tilewright import _reference
from tilewright._arrays import Array
from tilewright._bench import products
from tilewright._reference.weights import block_of

_CODES = ("int8", "float8_e4m3fn")


@dataclass(frozen=True)
class Linear(products.Product):
    """`dtype` is that of x. Codes come with their scales, so no quantizer is timed."""

    format: str = "int8"
    block: Any = None

    streamed = frozenset({"x", "weight"})

    @property
    def operator(self) -> Callable[..., Any]:
        return tw.linear

    @property
    def is_plain_int8(self) -> bool:
        return self.dtype == self.format == "int8" and self.block is None

    def plan(self, tensors: dict[str, Array], target: str) -> tw.Plan:
        return tw.plan(tw.linear, target=target, **tensors, **self.options)

    def tensors(self) -> dict[str, Array]:
        random = np.random.default_rng(0)
        x, values = (
            random.standard_normal((rows, self.k), np.float32) for rows in (self.m, self.n)
        )
        weight = tw.quantize_weight(values, self.format, block=self.block)
        if self.dtype not in _CODES:
            return {"x": x.astype(self.dtype), "weight": weight}
        block = block_of(weight)[1] if weight.block and weight.format in _CODES else None
        codes, scale = tw.dynamic_quant(x, dtype=self.dtype, block=block)
        return {"x": codes, "x_scale": scale, "weight": weight}

    def check(self, tensors: dict[str, Array], results: list[Array]) -> list[tw.Comparison]:
        rows, columns = self.checked_rows, self.checked_columns
        weight = tensors["weight"]
        codes, scale, _ = weight.unpack()
        down, across = block_of(weight)
        sample = {name: array[rows] for name, array in tensors.items() if name != "weight"}
        sample["weight"] = tw.pack_weight(
            codes[columns],
            None if scale is None else scale[columns // down],
            format=weight.format,
            block=weight.block and across,
        )
        return _reference.judge("linear", results[0][rows][:, columns], **sample, **self.options)


def parse(entry: dict[str, Any]) -> Linear:
    """Return the workload that an entry of a list describes."""
    products.check_entry(entry, ("m", "n", "k"), ("format", "block"))
    options, block = entry.get("options", {}), entry.get("block")
    if not (isinstance(options, dict) and options.keys() <= {"activations", "precision"}):
        raise tw.ArgumentError(f'"options" may give activations and precision, got {options!r}')
    if not isinstance(entry.get("format"), str):
        raise tw.ArgumentError(f'"format" must be a name, got {entry.get("format")!r}')
    common = {
        "dtype": entry["dtype"],
        "options": options,
        "format": entry["format"],
        "block": tuple(block) if isinstance(block, list) else block,
    }
    tiny = Linear(entry["id"], "linear", 1, 1, 1, **common)
    tiny.plan(tiny.tensors(), "cpu")  # Validates.
    return Linear(entry["id"], "linear", entry["m"], entry["n"], entry["k"], **common)
