"""Reads a checkpoint into weights, in the format that was asked for."""

import itertools
import re
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from tilewright import _core
from tilewright._arrays import DTypeLike, dtype_name
from tilewright._core import ArgumentError
from tilewright._memory import device_named, placed
from tilewright._model import formats
from tilewright._model.checkpoint import Checkpoint, Progress
from tilewright._model.config import Config, Member
from tilewright._model.linears import BLOCKS, FLOATS, Linear, Packed, joined, pack
from tilewright._model.share import Share
from tilewright._model.weights import EMBEDDING, FINAL_NORM, HEAD, Weights
from tilewright._text import naming

if TYPE_CHECKING:
    from tilewright._model.ranks import Ranks

_BITS = {"float32": 32, "float16": 16, "bfloat16": 16, "int4": 4.125, "mxfp4": 4.5}
# Frequencies that the config gives too, and scales for a float8 cache, which isn't used.
_UNNEEDED = re.compile(r".*\.(rotary_emb\.inv_freq|[kvq]_scale|kv_scale|[kv]_zero_point)")


def format_named(name: DTypeLike | None) -> str | None:
    """Return the full name of a format."""
    format = None if name is None else dtype_name(name)
    return "float8_e4m3fn" if format == "float8" else format


@dataclass(frozen=True)
class Recipe:
    """The format that `load_model` was asked for."""

    format: str | None = None
    block: int | None = None

    def __post_init__(self) -> None:
        if self.format not in (None, *_core.WEIGHT_FORMATS):
            names = ", ".join(_core.WEIGHT_FORMATS)
            raise ArgumentError(f"weights must be one of {names}, got {self.format!r}")
        if self.block is not None and (
            self.format in (None, *FLOATS) or type(self.block) is not int
        ):
            raise ArgumentError(
                f"block must be a number, with quantized weights, got {self.block!r}"
            )

    def applied(self, linear: Linear, dtype: str) -> Linear:
        """Return a layer that packing will bring to this format, beside activations of `dtype`."""
        if self.format is None:
            return replace(linear, format=dtype) if linear.scale is None else linear
        block = BLOCKS.get(self.format) if self.block is None else self.block
        if linear.rotated and (linear.format, linear.block) == (self.format, block):
            return linear  # It was made this way, and rounding again would move it.
        return Linear(
            linear.values(),
            self.format,
            block=block,
            rotated=self.format not in FLOATS,
            bias=linear.bias,
        )


def _check_memory(
    config: Config, checkpoint: Checkpoint, recipe: Recipe, device: str, dtype: str, ranks: int
) -> None:
    total = table = config.vocabulary * config.hidden
    for layers in filter(
        None, (config.mixed_layers, {*range(config.layers)} - config.mixed_layers)
    ):
        members = itertools.chain(*config.projections(min(layers)).values())
        total += len(layers) * sum(one.rows * one.columns for one in members)
    needed = checkpoint.nbytes
    # A config that is far larger than its files gets an error about a shape instead.
    if recipe.format is not None and total <= 2 * needed:
        linears = total * _BITS.get(recipe.format, 8) / 8
        needed = int(linears) + table * np.dtype(dtype).itemsize
    needed //= ranks
    if needed > (free := _core.free_memory(device_named("load_model", device)[1])):
        raise MemoryError(
            f"the model needs {needed / 1e9:,.2f} GB on {device}, which has {free / 1e9:,.2f} GB "
            "free"
        )


def load(
    config: Config,
    checkpoint: Checkpoint,
    recipe: Recipe,
    device: str,
    progress: Progress | None,
    ranks: "Ranks | None" = None,
) -> Weights:
    """Read a checkpoint, a product at a time."""
    read = formats.reader_for(config.quantization)
    # Of two tensors that are tied, a tool may keep either.
    embedding = (
        f"{HEAD}.weight"
        if config.is_tied and EMBEDDING not in checkpoint and f"{HEAD}.weight" in checkpoint
        else EMBEDDING
    )
    dtype = recipe.format if recipe.format in FLOATS else checkpoint.dtype(embedding)
    shape = config.vocabulary, config.hidden
    if dtype not in FLOATS:
        raise checkpoint.fail(embedding, f"must be {' or '.join(FLOATS)}, and is {dtype}")
    share, elsewhere = ranks.share if ranks else Share(config), set[str]()
    _check_memory(config, checkpoint, recipe, device, dtype, share.count)

    def projection(role: str, members: list[Member], source: str | None = None) -> list[Packed]:
        # A router is tiny, and its errors would change which experts run.
        own = Recipe() if role == "router" and recipe.format not in FLOATS else recipe
        linears = {
            name: joined(read(checkpoint, replace(one, name=source or name)) for one in runs)
            for name, runs in share.parts(role, members)
        }
        elsewhere.update(one.name for one in members if one.name not in linears)
        with naming(f"{checkpoint.folder}: {members[0].name}"):
            linears = {name: own.applied(linears.pop(name), dtype) for name in list(linears)}
            return pack(linears, device, members[0].experts and len(share.own(share.experts)))

    # The head takes the most memory on its way, so it comes first, and the embedding last.
    has_head = any(name.startswith(f"{HEAD}.") for name in checkpoint.unread)
    source = None if has_head or not config.is_tied else EMBEDDING.removesuffix(".weight")
    projections = {HEAD: projection("head", [Member(HEAD, *shape)], source)}
    norms = [(FINAL_NORM, config.hidden)]
    for layer in range(config.layers):
        projections |= {
            members[0].name: projection(role, members)
            for role, members in config.projections(layer).items()
        }
        norms += config.vectors(layer).values()
        if progress:
            progress(layer + 1, config.layers)
    tensors = {
        name: placed(checkpoint.read(name, FLOATS, (size,)).astype("float32"), device)
        for name, size in norms
    }
    tensors[EMBEDDING] = placed(
        checkpoint.read(embedding, FLOATS, shape, span=share.own(share.vocabulary)).astype(
            dtype, copy=False
        ),
        device,
    )
    unread = [name for name in checkpoint.unread if name.rpartition(".")[0] not in elsewhere]
    # A tensor with no values is a guard, which keeps other libraries from loading the folder.
    unread = [name for name in unread if all(checkpoint.shape(name))]
    if unread := sorted(name for name in unread if not _UNNEEDED.fullmatch(name)):
        raise checkpoint.fail(unread[0], "has no place in the model that the config describes")
    return Weights(config, device, tensors, projections, ranks)
