"""A linear layer on the host, and the packed form in which several share one product."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tilewright._arrays import Array
from tilewright._memory import fetched, placed
from tilewright._ops.results import ceil_div
from tilewright._weight import Block, Weight, moved, pack_weight, quantize_weight

FLOATS = ("bfloat16", "float16", "float32")


@dataclass(frozen=True)
class Linear:
    """The weight ``(codes - zero) * scale``, and what include/tilewright/model.h adds to it."""

    codes: Array
    format: str
    scale: Array | None = None
    """[blocks down, blocks across], like `zero`."""
    zero: Array | None = None
    block: Block = None
    rotated: bool = False
    bias: Array | None = None
    keeps_floats: bool = False
    order: Array | None = None
    smooth_scale: Array | None = None
    input_scale: float | None = None

    @property
    def block_rows(self) -> int:
        """The rows that share scales."""
        return self.block[0] if isinstance(self.block, tuple) else 1

    def weight(self) -> Weight:
        """Pack it for the CPU. Floats are quantized if the format isn't theirs."""
        if self.scale is None and self.codes.dtype.name != self.format:
            return quantize_weight(self.codes, self.format, block=self.block, rotate=self.rotated)
        options: dict[str, Any] = {"format": self.format, "block": self.block}
        return pack_weight(self.codes, self.scale, self.zero, **options, rotated=self.rotated)

    def values(self) -> Array:
        """Return the floats that its input is multiplied by, in effect."""
        if self.scale is None:
            return self.codes
        values = self.weight().dequantize()
        if self.smooth_scale is not None:
            values *= self.smooth_scale
        return values if self.order is None else values[:, np.argsort(self.order)]

    def with_values(self, values: Array) -> "Linear":
        """Return one in the same format that stands for other floats."""
        values = values if self.order is None else values[:, self.order]
        values = (
            values if self.smooth_scale is None else values.astype("float32") / self.smooth_scale
        )
        weight = quantize_weight(values, self.format, block=self.block, rotate=self.rotated)
        codes, scale, _ = weight.unpack()
        zero = None if self.zero is None else np.zeros_like(self.zero)
        return replace(self, codes=codes, scale=scale, zero=zero)

    def rows(self, first: int, end: int) -> "Linear":
        """Return some of its rows, from the start of a block."""
        blocks = slice(first // self.block_rows, ceil_div(end, self.block_rows))
        cuts = {
            "codes": slice(first, end),
            "bias": slice(first, end),
            "scale": blocks,
            "zero": blocks,
        }
        parts = {name: getattr(self, name) for name in cuts}
        return replace(
            self, **{name: part[cuts[name]] for name, part in parts.items() if part is not None}
        )

    def can_precede(self, other: "Linear") -> bool:
        """Return whether the two can be one weight."""

        def form(linear: Linear) -> tuple[Any, ...]:
            options = (
                linear.format,
                linear.block,
                linear.rotated,
                linear.keeps_floats,
                linear.input_scale,
            )
            return (
                *options,
                linear.codes.dtype,
                *(one is None for one in (linear.scale, linear.zero, linear.bias)),
            )

        return (
            form(self) == form(other)
            and len(self.codes) % self.block_rows == 0
            and all(
                np.array_equal(getattr(self, name), getattr(other, name))
                for name in ("order", "smooth_scale")
            )
        )


@dataclass(frozen=True)
class Packed:
    """One or more linear layers as one weight, on a device."""

    members: dict[str, int]
    """Their names, and their numbers of rows."""
    weight: Weight
    bias: Array | None = None
    keeps_floats: bool = False
    order: Array | None = None
    smooth_scale: Array | None = None
    input_scale: float | None = None

    def unpack(self) -> dict[str, Linear]:
        """Return its members on the host."""
        weight = self.weight
        codes, scale, zero = weight.unpack()
        rest = {one.name: fetched(getattr(self, one.name)) for one in dataclasses.fields(self)[2:]}
        whole = Linear(codes, weight.format, scale, zero, weight.block, weight.rotated, **rest)
        ends = itertools.pairwise(itertools.accumulate(self.members.values(), initial=0))
        return {name: whole.rows(*rows) for name, rows in zip(self.members, ends, strict=True)}


def _runs(linears: dict[str, Linear]) -> Iterator[list[str]]:
    run: list[str] = []
    for name in linears:
        if run and not linears[run[-1]].can_precede(linears[name]):
            yield run
            run = []
        run.append(name)
    yield run


def _stacked(parts: Sequence[Array]) -> Array:
    return parts[0] if len(parts) == 1 or parts[0] is None else np.concatenate(parts)


def pack(linears: dict[str, Linear], device: str) -> list[Packed]:
    """Return as few weights as the formats allow. It empties `linears`, to free them early."""
    packed = []
    for names in list(_runs(linears)):
        members = {name: len(linears[name].codes) for name in names}
        run = [linears.pop(name) for name in names]
        stacked = ("codes", "scale", "zero", "bias")
        whole = replace(
            run[0], **{name: _stacked([getattr(one, name) for one in run]) for name in stacked}
        )
        del run
        rest = {
            one.name: placed(getattr(whole, one.name), device)
            for one in dataclasses.fields(Packed)[2:]
        }
        weight = whole.weight()
        del whole
        packed.append(Packed(members, moved(weight, device), **rest))
    return packed
