"""How each kind of checkpoint stores a linear layer."""

import math
import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from tilewright._arrays import Array
from tilewright._core import WEIGHT_FORMATS
from tilewright._model.checkpoint import Checkpoint
from tilewright._model.config import Fields, Member
from tilewright._model.linears import BLOCKS, FLOATS, Linear
from tilewright._ops.layout import transpose
from tilewright._ops.results import ceil_div
from tilewright._weight import Block

METHOD = "tilewright"
FORMAT_VERSION = 1
"""Of the folders that `Model.save` writes."""

_FLOAT8 = "float8_e4m3fn"
PACKED_FORMATS = ("int8", "int4", _FLOAT8, "mxfp4")
"""A `PackedLinear` stores its format as a place in this."""
# Where in a word AWQ keeps each of 8 neighbours.
_AWQ_PLACES = [0, 4, 1, 5, 2, 6, 3, 7]
# The layer of a `QuantMLP` that has a checkpoint's layer, and as which half.
_IN_BLOCK: dict[str, tuple[str, int | None]] = {
    **dict.fromkeys(["gate_proj", "w1"], ("gate_up", 0)),
    **dict.fromkeys(["up_proj", "w3"], ("gate_up", 1)),
    **dict.fromkeys(["gate_up_proj", "input_linear"], ("gate_up", None)),
    **dict.fromkeys(["down_proj", "w2", "output_linear"], ("down", None)),
}


def unpacked(words: Array, bits: int, count: int, places: list[int] | None = None) -> Array:
    """Return the first `count` codes of each row of words, as uint8. The lowest bits come first."""
    codes = np.ascontiguousarray(words).view(np.uint8)
    if bits == 4:
        codes = np.stack([codes & 15, codes >> 4], -1).reshape(len(codes), -1)
    if places:
        codes = codes.reshape(len(codes), -1, len(places))[..., places].reshape(len(codes), -1)
    return codes[:, :count]


def _centred(codes: Array, bits: int) -> Array:
    return (codes - np.uint8(1 << bits - 1)).view(np.int8)


class _Stored:
    """The tensors of one linear layer."""

    def __init__(self, checkpoint: Checkpoint, member: Member) -> None:
        self.checkpoint, self.name = checkpoint, member.name
        self.rows, self.columns = self.shape = member.rows, member.columns
        self.span = range(member.rows) if member.span is None else member.span
        self.stacked = member.experts if member.is_stack else 0

    def __contains__(self, part: str) -> bool:
        return f"{self.name}.{part}" in self.checkpoint

    def read(self, part: str, dtypes: tuple[str, ...], *shapes: tuple[int, ...]) -> Array:
        return self.checkpoint.read(f"{self.name}.{part}", dtypes, *shapes)

    def by_row(
        self,
        part: str,
        dtypes: tuple[str, ...],
        *shapes: tuple[int, ...],
        each: int = 1,
        axis: int = 0,
    ) -> Array:
        """Read the span's part of a tensor, which has an entry along `axis` for `each` rows."""
        shape = shapes[0]
        if self.stacked and shape[0] % self.stacked == 0:  # It may have an axis of experts.
            apart = self.stacked, shape[0] // self.stacked, *shape[1:]
            if len(self.checkpoint.shape(f"{self.name}.{part}")) == len(apart):
                self.checkpoint.check(f"{self.name}.{part}", dtypes, apart)
                shapes = (shape, apart)
        span = range(self.span.start // each, ceil_div(self.span.stop, each))
        return self.checkpoint.read(f"{self.name}.{part}", dtypes, *shapes, span=span, axis=axis)

    def in_words(
        self, part: str, count: int, bits: int, axis: int, places: list[int] | None = None
    ) -> Array:
        """Return centred codes [rows, count], from int32 that each have those of several rows."""
        each = 32 // bits
        shape = (ceil_div(self.rows, each), count)[:: -1 if axis else 1]
        words = self.by_row(part, ("int32",), shape, each=each, axis=axis)
        skipped = self.span.start % each
        codes = unpacked(words if axis else words.T, bits, skipped + len(self.span), places)
        return _centred(codes[:, skipped:], bits).T

    def optional(
        self, part: str, dtypes: tuple[str, ...], *shapes: tuple[int, ...]
    ) -> Array | None:
        return self.read(part, dtypes, *shapes) if part in self else None

    def grid(self, block: Block) -> tuple[int, int]:
        """Return the blocks down and across."""
        rows, columns = block if isinstance(block, tuple) else (1, block or self.columns)
        return ceil_div(self.rows, rows), ceil_div(self.columns, columns)

    def table(self, part: str, dtypes: tuple[str, ...], block: Block) -> Array:
        """Return a value for each block. Without blocks, one may serve all rows."""
        grid = self.grid(block)
        if not block and math.prod(self.checkpoint.shape(f"{self.name}.{part}")) == 1:
            one = self.read(part, dtypes, (), (1,), (1, 1))
            return np.broadcast_to(one.reshape(1, 1), (len(self.span), 1))
        each = block[0] if isinstance(block, tuple) else 1
        return self.by_row(part, dtypes, grid, *([] if block else [(self.rows,)]), each=each)

    def scale(self, part: str, block: Block) -> Array:
        return self.table(part, FLOATS, block).astype("float32")

    def input_scale(self) -> float:
        scale = float(self.read("input_scale", FLOATS, (), (1,)).item())
        if not 0 < scale < np.inf:
            raise self.checkpoint.fail(
                f"{self.name}.input_scale", f"must be positive, and is {scale}"
            )
        return scale

    def reordered(self, linear: Linear, part: str) -> Linear:
        """Bring the columns of each block together, if a tensor gives each column's block."""
        groups = self.optional(part, ("int32", "int64"), (self.columns,))
        regular = np.arange(self.columns) // (
            linear.block if isinstance(linear.block, int) else self.columns
        )
        if groups is None or (groups == regular).all() or (groups == -1).all():
            return linear
        order = np.argsort(groups, kind="stable").astype(np.int32)
        if (groups[order] != regular).any():
            raise self.checkpoint.fail(
                f"{self.name}.{part}", "must give each group its size's columns"
            )
        return replace(linear, codes=linear.codes[:, order], order=order)


def _group_size(settings: Fields) -> int | None:
    size = settings.integer("group_size", -1, least=-1)
    return size if size > 0 else None


def _block(settings: Fields, name: str) -> Block:
    sides = settings.get(name)
    if isinstance(sides, str):  # As in "128x128".
        sides = [int(side) for side in re.findall(r"\d{1,9}", sides)]
    if sides is None:
        return None
    if (
        not isinstance(sides, list)
        or [type(side) is int and 0 < side < 2**31 for side in sides] != [True] * 2
    ):
        raise settings.fail(name, "must be a number of rows and of columns")
    return sides[1] if sides[0] == 1 else (sides[0], sides[1])


def _gptq(settings: Fields, stored: _Stored) -> Linear | None:
    if "qweight" not in stored:
        return None
    bits, block = settings.choice("bits", (4, 8)), _group_size(settings)
    key = "checkpoint_format" if settings.get("checkpoint_format") else "format"
    is_first_format = settings.choice(key, ("gptq", "gptq_v2"), "gptq") == "gptq"
    each, groups = 32 // bits, stored.grid(block)[1]
    shape = ceil_div(stored.columns, each), stored.rows
    words = stored.by_row("qweight", ("int32",), shape, axis=1)
    linear = Linear(
        _centred(unpacked(words.T, bits, stored.columns), bits),
        f"int{bits}",
        stored.by_row("scales", FLOATS, (groups, stored.rows), axis=1).T.astype("float32"),
        # That format stores each less 1.
        stored.in_words("qzeros", groups, bits, axis=1) + np.int8(is_first_format),
        block,
        keeps_floats=True,
    )
    return stored.reordered(linear, "g_idx")


def _awq(settings: Fields, stored: _Stored) -> Linear | None:
    if "qweight" not in stored:
        return None
    settings.choice("bits", (4,), 4)
    settings.choice("format" if settings.get("format") else "version", ("gemm", "GEMM"), "gemm")
    block = _group_size(settings)
    groups = stored.grid(block)[1]
    codes, zero = (
        stored.in_words(part, count, 4, 1, _AWQ_PLACES)
        for part, count in (("qweight", stored.columns), ("qzeros", groups))
    )
    scale = stored.by_row("scales", FLOATS, (groups, stored.rows), axis=1).T.astype("float32")
    return Linear(codes, "int4", scale, zero, block, keeps_floats=True)


def _float8(settings: Fields, stored: _Stored) -> Linear | None:
    part = next((one for one in ("weight_scale_inv", "weight_scale") if one in stored), None)
    if part is None:
        return None
    block = _block(settings, "weight_block_size")
    is_static = settings.choice("activation_scheme", ("dynamic", "static"), "dynamic") == "static"
    codes = stored.by_row("weight", (_FLOAT8,), stored.shape)
    input_scale = stored.input_scale() if is_static else None
    return Linear(codes, _FLOAT8, stored.scale(part, block), block=block, input_scale=input_scale)


def _scheme_for(settings: Fields, name: str) -> Fields:
    """Return the group of a compressed-tensors config whose targets name a layer most closely."""
    groups, found = settings.part("config_groups"), dict[int, Fields]()
    for group in map(groups.part, groups.values):
        targets = group.get("targets", [])
        if not isinstance(targets, list):
            raise group.fail("targets", "must be a list")
        for target in map(str, targets):
            try:
                matches = target.startswith("re:") and re.match(target[3:], name)
            except re.error as error:
                raise group.fail("targets", f"has a broken pattern: {error}") from error
            if target in (name, "Linear") or matches:
                found.setdefault(0 if target == name else 1 if matches else 2, group)
    if not found:
        raise settings.fail("config_groups", f"has no target for {name}, which is quantized")
    return found[min(found)]


def _compressed_weight(scheme: Fields, stored: _Stored) -> Linear:
    strategy = scheme.choice("strategy", ("tensor", "channel", "group", "block"))
    block = _block(scheme, "block_structure") if strategy == "block" else _group_size(scheme)
    bits = scheme.choice("num_bits", (4, 8))
    is_float = scheme.choice("type", ("int", "float"), "int") == "float"
    stored.optional("weight_shape", ("int32", "int64"), (2,))
    if is_float and bits == 4:
        scheme.choice("group_size", (32,))  # Blocks of 16 are NVFP4.
        pairs = stored.by_row(
            "weight_packed", ("uint8",), (stored.rows, ceil_div(stored.columns, 2))
        )
        exponents = stored.table("weight_scale", ("uint8",), block)
        return Linear(unpacked(pairs, 4, stored.columns), "mxfp4", exponents, block=block)
    scale, each = stored.scale("weight_scale", block), 32 // bits
    if "weight_packed" in stored:
        words = stored.by_row(
            "weight_packed", ("int32",), (stored.rows, ceil_div(stored.columns, each))
        )
        codes = _centred(unpacked(words, bits, stored.columns), bits)
    else:
        codes = stored.by_row("weight", (_FLOAT8 if is_float else "int8",), stored.shape)
    zero = None
    if not scheme.flag("symmetric", default=True) or "weight_zero_point" in stored:
        if stored.checkpoint.dtype(f"{stored.name}.weight_zero_point") == "int32":
            zero = stored.in_words("weight_zero_point", scale.shape[1], bits, axis=0)
        else:
            zero = stored.table("weight_zero_point", ("int8", _FLOAT8), block).astype("int8")
    return stored.reordered(
        Linear(codes, _FLOAT8 if is_float else f"int{bits}", scale, zero, block), "weight_g_idx"
    )


def _compressed_tensors(settings: Fields, stored: _Stored) -> Linear | None:
    if "weight_scale" not in stored:
        return None
    scheme = _scheme_for(settings, stored.name)
    if scheme.get("output_activations"):
        raise scheme.fail("output_activations", "results can't be quantized")
    linear = _compressed_weight(scheme.part("weights"), stored)
    inputs = scheme.part("input_activations")
    if not inputs.values:
        return replace(linear, keeps_floats=True)
    inputs.choice("num_bits", (8,))
    inputs.choice("type", ("float" if linear.format == _FLOAT8 else "int",), "int")
    inputs.choice("symmetric", (True,), True)
    if inputs.flag("dynamic"):
        return linear
    inputs.choice("strategy", ("tensor",), "tensor")
    stored.optional("input_zero_point", ("int8", _FLOAT8), (), (1,))
    return replace(linear, input_scale=stored.input_scale())


def saved_codes(stored: Array, format: str, columns: int) -> Array:
    """Return codes that `Model.save` stored, as `pack_weight` takes them."""
    if format not in ("int4", "mxfp4"):
        return stored
    nibbles = unpacked(stored, 4, columns)
    return _centred(nibbles, 4) if format == "int4" else nibbles


def _saved(settings: Fields, stored: _Stored) -> Linear | None:
    """As `Model.save` writes it."""
    if "codes" not in stored or "format_version" in stored or "form" in stored:
        return None
    own = settings.part("linears").part(stored.name)
    linear = _in_codes(stored, own.choice("format", WEIGHT_FORMATS[3:]), _block(own, "block"))
    return replace(linear, rotated=own.flag("rotated"), keeps_floats=own.flag("keeps_floats"))


def _packed(stored: _Stored) -> Linear | None:
    """As `PackedLinear` writes it."""
    if "form" not in stored:
        return None
    version, number, rotated = stored.read("form", ("int32",), (3,))
    if version != FORMAT_VERSION or not 0 <= number < len(PACKED_FORMATS):
        raise stored.checkpoint.fail(f"{stored.name}.form", "needs a later Tilewright")
    format = PACKED_FORMATS[number]
    return replace(_in_codes(stored, format, BLOCKS.get(format)), rotated=bool(rotated))


def _in_codes(stored: _Stored, format: str, block: Block) -> Linear:
    dtype, each = ("uint8", 2) if format in ("int4", "mxfp4") else (format, 1)
    codes = stored.by_row("codes", (dtype,), (stored.rows, ceil_div(stored.columns, each)))
    return Linear(
        saved_codes(codes, format, stored.columns),
        format,
        stored.scale("scale", block),
        stored.table("zero", ("int8",), block) if "zero" in stored else None,
        block,
        order=stored.optional("order", ("int32",), (stored.columns,)),
        smooth_scale=stored.optional("smooth_scale", ("float32",), (stored.columns,)),
        input_scale=stored.input_scale() if "input_scale" in stored else None,
    )


def _in_block(member: Member) -> Member:
    """Return a layer's place in a `QuantMLP`, whose `gate_up` and `down` have all experts' rows."""
    found = re.fullmatch(r"(.*?)(?:\.experts(?:\.(\d+))?)?\.(\w+)", member.name)
    if found is None or found[3] not in _IN_BLOCK:
        return member
    name, half = _IN_BLOCK[found[3]]
    each = member.rows * (1 if half is None else 2)
    span = member.span or range(member.rows)
    first = int(found[2] or 0) * each + (half or 0) * member.rows
    return replace(
        member,
        name=f"{found[1]}{'.experts' * bool(member.experts)}.{name}",
        rows=each * (member.experts if found[2] else 1),
        span=range(first + span.start, first + span.stop),
    )


def _converted(stored: _Stored) -> Linear | None:
    """As `QuantLinear` writes it."""
    if "format_version" not in stored:
        return None
    if (version := stored.read("format_version", ("int32",), ())) != 1:
        raise stored.checkpoint.fail(
            stored.name, f"is in format version {version}, of a later Tilewright"
        )
    smooth_scale = stored.read("smooth_scale", ("float32",), (stored.columns,))
    return Linear(
        stored.by_row("codes", ("int8",), stored.shape),
        "int8",
        stored.scale("scale", None),
        bias=stored.by_row("bias", FLOATS, (stored.rows,)) if "bias" in stored else None,
        smooth_scale=None if (smooth_scale == 1).all() else smooth_scale,
    )


def _gpt_oss(stored: _Stored) -> Linear | None:
    """Its stacks of experts are floats that lie transposed, or else MXFP4."""
    checkpoint, name, count = stored.checkpoint, stored.name, stored.stacked
    if not count or f"{name}_bias" not in checkpoint:
        return None
    each = count, stored.rows // count
    experts = range(stored.span.start // each[1], stored.span.stop // each[1])
    read, rows = partial(checkpoint.read, span=experts), len(stored.span)
    bias = read(f"{name}_bias", FLOATS, each).astype("float32").reshape(-1)
    if f"{name}_blocks" not in checkpoint:
        values = read(name, FLOATS, (count, stored.columns, each[1]))
        return Linear(transpose(values, (0, 2, 1)).reshape(rows, -1), values.dtype.name, bias=bias)
    grid = stored.grid(32)
    pairs = read(f"{name}_blocks", ("uint8",), (*each, grid[1], 16))
    exponents = read(f"{name}_scales", ("uint8",), (*each, grid[1])).reshape(rows, -1)
    codes = unpacked(pairs.reshape(rows, -1), 4, stored.columns)
    return Linear(codes, "mxfp4", exponents, block=32, bias=bias, keeps_floats=True)


_READERS = {
    "compressed-tensors": _compressed_tensors,
    "gptq": _gptq,
    "awq": _awq,
    "fp8": _float8,
    "mxfp4": lambda _settings, stored: _gpt_oss(stored),
    METHOD: _saved,
}


def _read(
    reader: Callable[[_Stored], Linear | None], checkpoint: Checkpoint, member: Member
) -> Linear:
    if "codes" not in (stored := _Stored(checkpoint, _in_block(member))):
        stored = _Stored(checkpoint, member)
    linear = reader(stored) or _gpt_oss(stored) or _converted(stored) or _packed(stored)
    if linear is None:
        codes = stored.by_row("weight", FLOATS, stored.shape)
        linear = Linear(codes, codes.dtype.name)
    if skipped := stored.span.start % linear.block_rows:
        linear = linear.with_scales_by_row(skipped)
    linear = linear.without_idle_zeros()
    if linear.bias is not None or not (member.has_bias or "bias" in stored):
        return linear
    bias = stored.by_row("bias", FLOATS, (stored.rows,)).astype("float32")
    if not member.has_bias and bias.any():  # Some tools give every layer one, of zeros.
        raise checkpoint.fail(f"{member.name}.bias", "is there, and the config has no such bias")
    return replace(linear, bias=bias if member.has_bias else None)


def reader_for(settings: Fields) -> Callable[[Checkpoint, Member], Linear]:
    """Return what reads a layer, for a config's `quantization_config`."""
    if not settings.values:
        return partial(_read, lambda _stored: None)
    method = settings.choice("quant_method", _READERS)
    if method == METHOD and settings.integer("format_version") > FORMAT_VERSION:
        raise settings.fail("format_version", "needs a later Tilewright")
    if settings.get("transform_config"):
        raise settings.fail("transform_config", "such transforms aren't run")
    settings.part("sparsity_config").choice("format", ("dense",), "dense")
    return partial(_read, partial(_READERS[method], settings))
