"""All of a model's weights on its device: replacing some, and getting them back."""

import hashlib
import itertools
import math
from collections import ChainMap
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from types import SimpleNamespace
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from tilewright._arrays import Array, dtype_name
from tilewright._core import ArgumentError
from tilewright._memory import described, fetched, placed
from tilewright._model.checkpoint import Progress
from tilewright._model.config import Config, Member
from tilewright._model.linears import FLOATS, Linear, Packed, joined, pack
from tilewright._model.share import Share
from tilewright._text import naming

if TYPE_CHECKING:
    from tilewright._model.ranks import Ranks

_Value = TypeVar("_Value")

EMBEDDING, FINAL_NORM, HEAD = "model.embed_tokens.weight", "model.norm.weight", "lm_head"
# An int8 key has one scale, so channels that are this much larger than usual drown the others.
_UNEVEN_KEYS = 20


def are_uneven(key_norms: list[Array], key_biases: list[Array]) -> bool:
    """Return whether any of these makes a few channels of the keys far larger than most."""
    sizes = [abs(one.astype("float32")) for one in key_norms]
    # The product adds about 1.
    sizes += [np.maximum(abs(one.astype("float32")), 1) for one in key_biases]
    return any(one.max() > _UNEVEN_KEYS * np.median(one) for one in sizes)


@dataclass(frozen=True)
class Weights:
    """They never change. An update makes others, which share what it leaves alone."""

    config: Config
    device: str
    tensors: dict[str, Array]
    """The embedding and the norms, by name."""
    projections: dict[str, list[Packed]]
    """By the name of their first member."""
    ranks: "Ranks | None" = None
    """If there are any, these are only this rank's share."""

    @property
    def share(self) -> Share:
        return self.ranks.share if self.ranks else Share(self.config)

    def _gathered(self, value: _Value) -> list[_Value]:
        return self.ranks.gathered("collects the weights", value) if self.ranks else [value]

    def _own_rows(self, role: str, members: list[Member]) -> dict[str, Array]:
        return {
            name: np.concatenate([one.span or () for one in runs])
            for name, runs in self.share.parts(role, members)
        }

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
        embedding = (
            math.prod(described(self.tensors[EMBEDDING]).shape) * np.dtype(self.dtype).itemsize
        )
        return int(embedding) + sum(one.weight.nbytes for one in self._packed())

    def has_uneven_keys(self) -> bool:
        """Return whether an int8 cache would serve its keys badly."""
        config, heads = self.config, self.share.kv_heads
        biases = []
        norms = [
            fetched(one) for name, one in self.tensors.items() if name.endswith("k_norm.weight")
        ]
        for layer in range(config.layers):
            parts = self.projections[config.projections(layer)["qkv"][0].name]
            if all(one.bias is not None for one in parts):
                bias = np.concatenate([fetched(one.bias) for one in parts])
                own = bias.reshape(-1, config.head_dim)[-2 * len(heads) : -len(heads)]
                by_head = ChainMap(*self._gathered(dict(zip(heads, own, strict=True))))
                biases.append(np.array(list(by_head.values())))
        return are_uneven(norms, biases)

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
        """Yield the whole model's, in an order and a form that don't depend on the device."""
        yield from ((name, self.tensor_on_host(name)) for name in sorted(self.tensors))
        products = sorted(_products(self.config), key=lambda product: product[1][0].name)
        for done, (role, members) in enumerate(products, 1):
            linears = _unpacked(self.projections[members[0].name])
            if self.ranks is None:
                yield from linears.items()
            else:
                found = self._gathered((linears, self._own_rows(role, members)))
                for name in (one.name for one in members):
                    rows = np.concatenate([own[name] for _, own in found if name in own])
                    whole = joined(own[name] for own, _ in found if name in own)
                    yield name, whole.picked(np.unique(rows, return_index=True)[1])
            if progress:
                progress(done, len(products))

    def tensor_on_host(self, name: str) -> Array:
        """Return the whole embedding, or a norm."""
        own = fetched(self.tensors[name])
        return np.concatenate(self._gathered(own)) if self.ranks and name == EMBEDDING else own

    def updated(self, given: Mapping[str, Array]) -> "Weights":
        """Return others, in which the named tensors have these values."""
        given = self._by_member(given)
        shapes = {name: described(one).shape for name, one in self.tensors.items()}
        shapes[EMBEDDING] = self.config.vocabulary, self.config.hidden
        for one in (one for _, members in _products(self.config) for one in members):
            shapes[f"{one.name}.weight"] = one.rows, one.columns
            shapes |= {f"{one.name}.bias": (one.rows,)} if one.has_bias else {}
        for name, values in given.items():
            if name not in shapes:
                raise ArgumentError(f"update_weights: the model has no tensor {name!r}")
            _check_floats(name, values, shapes[name])
        if self.config.is_tied and (shared := given.keys() & {EMBEDDING, f"{HEAD}.weight"}):
            given = {**given, **dict.fromkeys([EMBEDDING, f"{HEAD}.weight"], given[max(shared)])}
        if self.ranks:
            self.ranks.check_same("update_weights", {name: _digest(given[name]) for name in given})
            given = self._own_part(given)

        tensors = dict(self.tensors)
        for name in given.keys() & tensors.keys():
            dtype = self.dtype if name == EMBEDDING else "float32"
            tensors[name] = placed(on_host(given[name]).astype(dtype), self.device)
        projections = {name: self._updated(one, given) for name, one in self.projections.items()}
        return replace(self, tensors=tensors, projections=projections)

    def _own_part(self, given: Mapping[str, Array]) -> dict[str, Array]:
        rows = {EMBEDDING: np.array(self.share.own(self.share.vocabulary))}
        for product in _products(self.config):
            for name, own in self._own_rows(*product).items():
                rows |= {f"{name}.weight": own, f"{name}.bias": own}
        return {name: one[rows[name]] if name in rows else one for name, one in given.items()}

    def _by_member(self, given: Mapping[str, Array]) -> dict[str, Array]:
        """In a loaded model, transformers has one tensor for all experts, and names of its own."""
        config, own = self.config, dict(given)
        mixture, is_transposed = config.architecture.mixture, config.architecture.is_gpt_oss
        if mixture is None:
            return own
        for layer in config.mixed_layers:
            projections = config.projections(layer)
            router = f"model.layers.{layer}.{mixture.router_in_memory}"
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
        linears = _unpacked(projection)
        for name in names:
            if f"{name}.weight" in given:
                with naming(f"update_weights: {name}"):
                    linears[name] = linears[name].with_values(on_host(given[f"{name}.weight"]))
            if f"{name}.bias" in given:
                linears[name] = replace(
                    linears[name], bias=on_host(given[f"{name}.bias"]).astype("float32")
                )
        return pack(linears, self.device, projection[0].experts)


def _products(config: Config) -> Iterator[tuple[str, list[Member]]]:
    """Yield the role and the members of each."""
    yield "head", [Member(HEAD, config.vocabulary, config.hidden)]
    for layer in range(config.layers):
        yield from config.projections(layer).items()


def _unpacked(projection: list[Packed]) -> dict[str, Linear]:
    return {name: linear for packed in projection for name, linear in packed.unpack().items()}


def _digest(values: Array) -> bytes:
    return hashlib.sha256(np.ascontiguousarray(on_host(values)).view(np.uint8).data).digest()


def _check_floats(name: str, values: Array, shape: tuple[int, ...]) -> None:
    dtype = dtype_name(getattr(values, "dtype", type(values).__name__))
    if dtype not in FLOATS or tuple(values.shape) != shape:
        found = f"{dtype} {list(getattr(values, 'shape', []))}"
        raise ArgumentError(
            f"update_weights: {name} must be floats of shape {list(shape)}, got {found}"
        )


def on_host(values: Array) -> Array:
    """Return NumPy's or PyTorch's values as a NumPy array."""
    if isinstance(values, np.ndarray):
        return values
    import torch

    dtype = dtype_name(values.dtype)
    return values.detach().cpu().contiguous().view(torch.uint8).numpy().view(dtype)
