"""All of a model's weights on its device: loading them, replacing some, and getting them back."""

import itertools
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from types import SimpleNamespace

import numpy as np

from tilewright import _core
from tilewright._arrays import Array, dtype_name
from tilewright._core import ArgumentError
from tilewright._memory import described, device_named, fetched, placed
from tilewright._model import formats
from tilewright._model.checkpoint import Checkpoint, Progress, naming
from tilewright._model.config import Config, Member
from tilewright._model.linears import FLOATS, Linear, Packed, pack

EMBEDDING, FINAL_NORM, HEAD = "model.embed_tokens.weight", "model.norm.weight", "lm_head"
_BLOCKS = {"int4": 128, "mxfp4": 32}
_BITS = {"float32": 32, "float16": 16, "bfloat16": 16, "int4": 4.125, "mxfp4": 4.5}
# Frequencies that the config gives too, and scales for a float8 cache, which isn't used.
_UNNEEDED = re.compile(r".*\.(rotary_emb\.inv_freq|[kvq]_scale|kv_scale|[kv]_zero_point)")
# An int8 key has one scale, so channels that are this much larger than usual drown the others.
_UNEVEN_KEYS = 20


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
        block = _BLOCKS.get(self.format) if self.block is None else self.block
        if linear.rotated and (linear.format, linear.block) == (self.format, block):
            return linear  # It was made this way, and rounding again would move it.
        return Linear(
            linear.values(),
            self.format,
            block=block,
            rotated=self.format not in FLOATS,
            bias=linear.bias,
        )


@dataclass(frozen=True)
class Weights:
    """They never change. An update makes others, which share what it leaves alone."""

    config: Config
    device: str
    tensors: dict[str, Array]
    """The embedding and the norms, by name."""
    projections: dict[str, list[Packed]]
    """By the name of their first member."""

    @property
    def dtype(self) -> str:
        """Of the embedding, and so of the activations."""
        return str(described(self.tensors[EMBEDDING]).dtype)

    def _packed(self) -> Iterator[Packed]:
        return (one for projection in self.projections.values() for one in projection)

    @property
    def is_quantized(self) -> bool:
        return any(one.weight.format not in FLOATS for one in self._packed())

    @property
    def nbytes(self) -> int:
        embedding = self.config.vocabulary * self.config.hidden * np.dtype(self.dtype).itemsize
        return embedding + sum(one.weight.nbytes for one in self._packed())

    def has_uneven_keys(self) -> bool:
        """Return whether a bias or a norm makes a few channels of the keys far larger than most."""
        config = self.config
        sizes = [
            fetched(one) for name, one in self.tensors.items() if name.endswith("k_norm.weight")
        ]
        for layer in range(config.layers):
            parts = self.projections[config.projections(layer)["qkv"][0].name]
            if all(one.bias is not None for one in parts):
                bias = np.concatenate([fetched(one.bias) for one in parts])
                keys = bias[config.heads * config.head_dim :][: config.kv_heads * config.head_dim]
                sizes.append(np.maximum(abs(keys), 1))  # The product adds about that much.
        return any(abs(one).max() > _UNEVEN_KEYS * np.median(abs(one)) for one in sizes)

    def for_decoder(self) -> SimpleNamespace:
        """Return them as include/tilewright/model.h arranges them."""
        config = self.config
        layers = [
            SimpleNamespace(
                **{"q_norm": None, "k_norm": None, "sinks": None, "router": []}
                | {"window": config.windows[layer]}
                | {role: self.tensors[name] for role, (name, _) in config.vectors(layer).items()}
                | {
                    role: self.projections[members[0].name]
                    for role, members in config.projections(layer).items()
                }
            )
            for layer in range(config.layers)
        ]
        embedding, final_norm = self.tensors[EMBEDDING], self.tensors[FINAL_NORM]
        return SimpleNamespace(
            embedding=embedding, layers=layers, final_norm=final_norm, head=self.projections[HEAD]
        )

    def on_host(self, progress: Progress | None = None) -> Iterator[tuple[str, Array | Linear]]:
        """Yield them one by one, in an order and a form that don't depend on the device."""
        yield from ((name, fetched(self.tensors[name])) for name in sorted(self.tensors))
        for done, name in enumerate(sorted(self.projections), 1):
            for packed in self.projections[name]:
                yield from packed.unpack().items()
            if progress:
                progress(done, len(self.projections))

    def updated(self, given: Mapping[str, Array]) -> "Weights":
        """Return others, in which the named tensors have these values."""
        given = self._by_member(given)
        shapes = {name: described(one).shape for name, one in self.tensors.items()}
        for packed in self._packed():
            for name, rows in packed.members.items():
                shapes[f"{name}.weight"] = rows, packed.weight.shape[-1]
                shapes |= {} if packed.bias is None else {f"{name}.bias": (rows,)}
        for name, values in given.items():
            if name not in shapes:
                raise ArgumentError(f"update_weights: the model has no tensor {name!r}")
            _check_floats(name, values, shapes[name])
        if self.config.is_tied and (shared := given.keys() & {EMBEDDING, f"{HEAD}.weight"}):
            given = {**given, **dict.fromkeys([EMBEDDING, f"{HEAD}.weight"], given[max(shared)])}

        tensors = dict(self.tensors)
        for name in given.keys() & tensors.keys():
            dtype = self.dtype if name == EMBEDDING else "float32"
            tensors[name] = placed(_on_host(given[name]).astype(dtype), self.device)
        projections = {name: self._updated(one, given) for name, one in self.projections.items()}
        return replace(self, tensors=tensors, projections=projections)

    def _by_member(self, given: Mapping[str, Array]) -> dict[str, Array]:
        """In a loaded model, transformers has one tensor for all experts, and names of its own."""
        config, own = self.config, dict(given)
        mixture, is_transposed = config.architecture.mixture, config.architecture.is_gpt_oss
        for layer in config.mixed_layers if mixture else ():
            projections = config.projections(layer)
            router = f"model.layers.{layer}.{mixture and mixture.router_in_memory}"
            if f"{router}.weight" in own:
                own[f"{projections['router'][0].name}.weight"] = own.pop(f"{router}.weight")
            for role, part in itertools.product(("gate_up", "down"), ("weight", "bias")):
                first = (members := projections[role])[0]
                name = (
                    f"{router.rpartition('.')[0]}.experts.{role}_proj{'_bias' * (part == 'bias')}"
                )
                if name not in own and first.is_stack:
                    name = f"{first.name}.{part}"
                if name not in own:
                    continue
                rows = first.rows * len(members) // first.experts
                columns = (first.columns,) if part == "weight" else ()
                shape = (*columns, rows) if is_transposed else (rows, *columns)
                _check_floats(name, own[name], (first.experts, *shape))
                values = own.pop(name)
                values = values.swapaxes(1, -1) if is_transposed else values
                parts = values.reshape(len(members), first.rows, *columns)
                own |= {f"{one.name}.{part}": parts[index] for index, one in enumerate(members)}
        return own

    def _updated(self, projection: list[Packed], given: Mapping[str, Array]) -> list[Packed]:
        names = [name for packed in projection for name in packed.members]
        if not any(f"{name}.{part}" in given for name in names for part in ("weight", "bias")):
            return projection
        linears = {
            name: linear for packed in projection for name, linear in packed.unpack().items()
        }
        for name in names:
            if f"{name}.weight" in given:
                with naming(f"update_weights: {name}"):
                    linears[name] = linears[name].with_values(_on_host(given[f"{name}.weight"]))
            if f"{name}.bias" in given:
                linears[name] = replace(
                    linears[name], bias=_on_host(given[f"{name}.bias"]).astype("float32")
                )
        return pack(linears, self.device, projection[0].experts)


def _check_floats(name: str, values: Array, shape: tuple[int, ...]) -> None:
    dtype = dtype_name(getattr(values, "dtype", type(values).__name__))
    if dtype not in FLOATS or tuple(values.shape) != shape:
        found = f"{dtype} {list(getattr(values, 'shape', []))}"
        raise ArgumentError(
            f"update_weights: {name} must be floats of shape {list(shape)}, got {found}"
        )


def _on_host(values: Array) -> Array:
    if isinstance(values, np.ndarray):
        return values
    import torch

    dtype = dtype_name(values.dtype)
    return values.detach().cpu().contiguous().view(torch.uint8).numpy().view(dtype)


def _check_memory(
    config: Config, checkpoint: Checkpoint, recipe: Recipe, device: str, dtype: str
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
    if needed > (free := _core.free_memory(device_named("load_model", device)[1])):
        raise MemoryError(
            f"the model needs {needed / 1e9:,.2f} GB on {device}, which has {free / 1e9:,.2f} GB "
            "free"
        )


def load(
    config: Config, checkpoint: Checkpoint, recipe: Recipe, device: str, progress: Progress | None
) -> Weights:
    """Read a checkpoint, a product at a time."""
    read: Callable[[Checkpoint, Member], Linear] = formats.reader_for(config.quantization)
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
    _check_memory(config, checkpoint, recipe, device, dtype)

    def projection(role: str, members: list[Member], source: str | None = None) -> list[Packed]:
        # A router is tiny, and its errors would change which experts run.
        own = Recipe() if role == "router" and recipe.format not in FLOATS else recipe
        linears = {
            one.name: read(checkpoint, replace(one, name=source or one.name)) for one in members
        }
        with naming(f"{checkpoint.folder}: {members[0].name}"):
            linears = {name: own.applied(linears.pop(name), dtype) for name in list(linears)}
            return pack(linears, device, members[0].experts)

    # The head takes the most memory on its way, so it comes first, and the embedding last.
    has_head = any(name.startswith(f"{HEAD}.") for name in checkpoint.unread)
    source = None if has_head or not config.is_tied else EMBEDDING.removesuffix(".weight")
    projections = {HEAD: projection(HEAD, [Member(HEAD, *shape)], source)}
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
        checkpoint.read(embedding, FLOATS, shape).astype(dtype, copy=False), device
    )
    if unread := sorted(name for name in checkpoint.unread if not _UNNEEDED.fullmatch(name)):
        raise checkpoint.fail(unread[0], "has no place in the model that the config describes")
    return Weights(config, device, tensors, projections)
