"""A linear layer on the host, and the packed form in which several share one product."""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from tilewright._arrays import Array
from tilewright._core import ArgumentError
from tilewright._memory import fetched, placed
from tilewright._ops.results import ceil_div
from tilewright._weight import Block, Weight, moved, pack_weight, quantize_weight

FLOATS = ("bfloat16", "float16", "float32")
BLOCKS = {"int4": 128, "mxfp4": 32}
"""The columns that share a scale, unless a user says. Other formats have one for a row."""
_BY_ROW = ("codes", "scale", "zero", "bias")
_Key = TypeVar("_Key")


def _by_expert(rows: Array | None, experts: int) -> Array:
    return rows.reshape(experts, -1, *rows.shape[1:]) if experts and rows is not None else rows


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

    def weight(self, experts: int = 0) -> Weight:
        """Pack it for the CPU. Floats are quantized if the format isn't theirs."""
        codes, scale, zero = (
            _by_expert(one, experts) for one in (self.codes, self.scale, self.zero)
        )
        if scale is None and codes.dtype.name != self.format:
            return quantize_weight(codes, self.format, block=self.block, rotate=self.rotated)
        options: dict[str, Any] = {"format": self.format, "block": self.block}
        return pack_weight(codes, scale, zero, **options, rotated=self.rotated)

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
        return self._cut(slice(first, end), blocks)

    def _cut(self, rows: slice | Array, blocks: slice | Array) -> "Linear":
        cuts = {"codes": rows, "bias": rows, "scale": blocks, "zero": blocks}
        parts = {name: getattr(self, name) for name in cuts}
        return replace(
            self, **{name: part[cuts[name]] for name, part in parts.items() if part is not None}
        )

    def with_scales_by_row(self, skipped: int = 0) -> "Linear":
        """Return it with blocks of one row. Its first row may lie some way into a block."""
        if not isinstance(self.block, tuple):
            return self
        scale, zero = (
            None if one is None else one.repeat(self.block[0], 0)[skipped:][: len(self.codes)]
            for one in (self.scale, self.zero)
        )
        return replace(self, scale=scale, zero=zero, block=self.block[1])

    def without_idle_zeros(self) -> "Linear":
        """Return it without zero points, if they are all 0."""
        return self if self.zero is None or self.zero.any() else replace(self, zero=None)

    def picked(self, rows: Array) -> "Linear":
        """Return any of its rows."""
        return self.with_scales_by_row()._cut(rows, rows)

    def can_precede(self, other: "Linear") -> bool:
        """Return whether the two can be one weight."""

        def form(one: Linear) -> tuple[Any, ...]:
            options = one.format, one.block, one.rotated, one.keeps_floats, one.input_scale
            absent = [part is None for part in (one.scale, one.zero, one.bias)]
            return options, one.codes.dtype, absent

        return form(self) == form(other) and all(
            np.array_equal(getattr(self, name), getattr(other, name))
            for name in ("order", "smooth_scale")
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

    @property
    def experts(self) -> int:
        """0, unless its members' rows are those of several experts, one after another."""
        return self.weight.shape[0] if len(self.weight.shape) == 3 else 0

    def unpack(self) -> dict[str, Linear]:
        """Return its members on the host."""
        weight = self.weight
        codes, scale, zero = (
            None if one is None else one.reshape(-1, one.shape[-1]) for one in weight.unpack()
        )
        rest = {one.name: fetched(getattr(self, one.name)) for one in dataclasses.fields(self)[2:]}
        rest["bias"] = None if self.bias is None else rest["bias"].reshape(-1)
        whole = Linear(codes, weight.format, scale, zero, weight.block, weight.rotated, **rest)
        ends = itertools.pairwise(itertools.accumulate(self.members.values(), initial=0))
        return {
            name: whole.rows(*rows).without_idle_zeros()
            for name, rows in zip(self.members, ends, strict=True)
        }


def _runs(linears: dict[str, Linear]) -> Iterator[list[str]]:
    run: list[str] = []
    for name in linears:
        if run and not linears[run[-1]].can_precede(linears[name]):
            yield run
            run = []
        run.append(name)
    yield run


def _stacked(parts: list[Array]) -> Array:
    """It empties `parts` as it goes, so that the whole takes little more memory than they did."""
    if len(parts) == 1 or parts[0] is None:
        return parts.pop()
    whole = np.empty((sum(map(len, parts)), *parts[0].shape[1:]), np.result_type(*parts))
    end = len(whole)
    while parts:
        whole[end - len(parts[-1]) : end] = parts[-1]
        end -= len(parts.pop())
    return whole


def _make_alike(linears: dict[_Key, Linear], experts: int = 0) -> None:
    """Remove the differences that change no result, so that they never keep layers apart.

    Which layers share a product does change results, and must not depend on which rows a rank has.
    """
    heights = {one.block_rows for one in linears.values()}
    counts = [len(one.codes) for one in linears.values()]
    counts = counts[:-1] + ([sum(counts) // experts] if experts else [])
    is_ragged = len(heights) > 1 or any(count % max(heights) for count in counts)
    with_zeros = {one.format for one in linears.values() if one.zero is not None}
    for name, given in linears.items():
        one = given.with_scales_by_row() if is_ragged else given
        if one.format in with_zeros and one.zero is None and one.scale is not None:
            one = replace(one, zero=np.zeros_like(one.scale, np.int8))
        # All experts are one weight. Each token finds its own scale, as theirs might differ.
        linears[name] = replace(one, input_scale=None) if experts else one


def _joined(linears: dict[_Key, Linear], names: Sequence[_Key]) -> Linear:
    """It takes them out of `linears`, to free them early."""
    parts = {part: [getattr(linears[name], part) for name in names] for part in _BY_ROW}
    whole = [replace(linears.pop(name), codes=None) for name in names][0]  # noqa: RUF015
    return replace(whole, **{part: _stacked(each) for part, each in parts.items()})


def joined(runs: Iterable[Linear]) -> Linear:
    """Return one with the rows of several runs of a layer."""
    linears = dict(enumerate(runs))
    _make_alike(linears)
    return _joined(linears, range(len(linears)))


def pack(linears: dict[str, Linear], device: str, experts: int = 0) -> list[Packed]:
    """Return as few weights as the formats allow. It empties `linears`, to free them early."""
    _make_alike(linears, experts)
    runs, packed = list(_runs(linears)), []
    if experts and (len(runs) > 1 or linears[runs[0][0]].order is not None):
        raise ArgumentError(
            "the experts must all have one format, with no reordered columns. "
            'Load it with weights="int8" or another format'
        )
    for names in runs:
        members = {name: len(linears[name].codes) for name in names}
        whole = _joined(linears, names)
        rest = {one.name: getattr(whole, one.name) for one in dataclasses.fields(Packed)[2:]}
        rest["bias"] = _by_expert(whole.bias, experts)
        weight = whole.weight(experts)
        del whole
        rest = {name: placed(value, device) for name, value in rest.items()}
        packed.append(Packed(members, moved(weight, device), **rest))
    return packed
