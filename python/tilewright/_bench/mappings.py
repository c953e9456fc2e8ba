"""The workloads of transposes and elementwise functions, which map elements to elements."""

import functools
import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

import tilewright as tw
from tilewright import _reference
from tilewright._arrays import Array
from tilewright._bench.products import spread
from tilewright._json import is_shape
from tilewright._ops import OPERATORS, family_of
from tilewright._reference.elementwise import DOMAINS

OPS = [op for op in OPERATORS if family_of(op) in ("layout", "elementwise")]
_CHECKED_ELEMENTS = 200_000
_RANDOM_BYTES = {"cpu": 25_000_000, "cuda": 200_000_000}


@functools.lru_cache(maxsize=1)
def _noise(log2_bytes: int) -> Array:
    return np.random.default_rng(0).integers(0, 2**64, 2**log2_bytes // 8, np.uint64).view(np.uint8)


def _bits(array: Array) -> Array:
    """Return integers that `compare` allows no error in."""
    return np.ascontiguousarray(array).view(np.uint8).astype(np.int32)


@dataclass(frozen=True)
class Mapping:
    """One operator on one shape. Further operands have the shape `other`, and so has a table."""

    id: str
    op: str
    shape: tuple[int, ...]
    dtype: str
    options: dict[str, Any] = field(default_factory=dict)
    other: tuple[int, ...] | None = None
    transposed: bool = False
    """Whether the last operand is stored with its last two axes swapped."""

    groups = 0

    @property
    def moves_bits(self) -> bool:
        return family_of(self.op) == "layout" or self.op == "take"

    @property
    def streamed(self) -> frozenset[str]:
        """The arguments that have the workload's whole size."""
        size = math.prod(self.shape)
        return frozenset(
            name for name, spec in self.specs().items() if math.prod(spec.shape) == size
        )

    def specs(self) -> dict[str, tw.Spec]:
        """Return each tensor as it is stored."""
        other = self.shape if self.other is None else self.other
        if self.op == "take":
            return {"table": tw.Spec(other, self.dtype), "index": tw.Spec(self.shape, "int32")}
        parameters = inspect.signature(OPERATORS[self.op]).parameters
        names = [name for name in parameters if name in ("x", "a", "b", "lo", "hi", "exponent")]
        shapes = [self.shape] + [other] * (len(names) - 1)
        if self.transposed:
            shapes[-1] = (*shapes[-1][:-2], *shapes[-1][:-3:-1])
        return {
            name: tw.Spec(shape, "int32" if name == "exponent" else self.dtype)
            for name, shape in zip(names, shapes, strict=True)
        }

    def operands(self, tensors: dict[str, Array]) -> list[Array]:
        """Return the stored tensors as the operator's first arguments."""
        *first, last = tensors.values()
        return [*first, last.mT if self.transposed else last]

    def bind(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Return a function of the stored tensors and the options, by name."""
        names = list(self.specs())

        def call(**arguments: Any) -> Any:
            return function(
                *self.operands({name: arguments.pop(name) for name in names}), **arguments
            )

        return call

    @property
    def operator(self) -> Callable[..., Any]:
        return self.bind(OPERATORS[self.op])

    def plan(self, tensors: dict[str, Array], target: str) -> tw.Plan:
        return tw.plan(self.op, *self.operands(tensors), target=target, **self.options)

    def tensors(self) -> dict[str, Array]:
        """Return random arguments in the function's domain. Some of `take`'s indices miss."""
        random = np.random.default_rng(0)
        low, high = DOMAINS.get(self.op, (-4, 4))
        tensors: dict[str, Array] = {}
        for name, spec in self.specs().items():
            if name == "index":
                tensors[name] = random.integers(-1, tensors["table"].size, spec.shape, np.int32)
            elif self.moves_bits:
                size = math.prod(spec.shape) * np.dtype(spec.dtype).itemsize
                noise = _noise(max(size.bit_length(), 3))[:size]
                tensors[name] = (
                    (noise & 1 if spec.dtype == "bool" else noise)
                    .view(spec.dtype)
                    .reshape(spec.shape)
                )
            else:
                values = random.random(spec.shape, np.float32) * (high - low) + low
                tensors[name] = np.asarray(values).astype(spec.dtype)
        return tensors

    def check(self, tensors: dict[str, Array], results: list[Array]) -> list[tw.Comparison]:
        """Compare elements from the whole of the result with NumPy's."""
        (y,) = results
        operands = self.operands(tensors)
        chosen = np.unravel_index(spread(y.size, _CHECKED_ELEMENTS), y.shape)
        if self.moves_bits:
            (whole,) = _reference.expected(self.op, *operands, **self.options)
            return [tw.compare(_bits(y[chosen]), _bits(whole[chosen]))]
        sample = [np.broadcast_to(operand, y.shape)[chosen] for operand in operands]
        if self.op == "cast":
            return [tw.compare(y[chosen], sample[0].astype(y.dtype))]
        if self.op == "nextafter":
            return [tw.compare(y[chosen], np.nextafter(*sample))]
        return _reference.judge(self.op, y[chosen], *sample, **self.options)


def sizes_of(entry: dict[str, Any], key: str) -> tuple[int, ...]:
    """Return a shape that an entry of a list of workloads gives."""
    sizes: Any = entry.get(key)
    if not (is_shape(sizes) and sizes and all(sizes)):
        raise tw.ArgumentError(f'"{key}" must be a list of positive integers, got {sizes!r}')
    return tuple(sizes)


def parse(entry: dict[str, Any]) -> Mapping:
    """Check an entry of a list of workloads."""
    keys = {"id", "op", "shape", "dtype", "perm", "other", "options", "transposed"}
    if unknown := entry.keys() - keys:
        raise tw.ArgumentError(f"unknown key {min(unknown)!r}")
    options = entry.get("options", {})
    if not isinstance(entry.get("dtype"), str):
        raise tw.ArgumentError(f'"dtype" must be a name, got {entry.get("dtype")!r}')
    if not isinstance(options, dict) or options.keys() & {"out", "target"}:
        raise tw.ArgumentError(f'"options" must be an object of the operator\'s, got {options!r}')
    mapping = Mapping(
        entry["id"],
        entry["op"],
        sizes_of(entry, "shape"),
        entry["dtype"],
        options | ({"perm": entry["perm"]} if "perm" in entry else {}),
        sizes_of(entry, "other") if "other" in entry else None,
        entry.get("transposed", False),
    )
    specs = mapping.specs()
    if type(mapping.transposed) is not bool or (
        mapping.transposed and len([*specs.values()][-1].shape) < 2
    ):
        raise tw.ArgumentError('"transposed" must be false, or true for an operand with two axes')
    hollow = {
        name: np.broadcast_to(np.zeros((), spec.dtype), spec.shape) for name, spec in specs.items()
    }
    mapping.plan(hollow, "cpu")  # Validates.
    return mapping


def random_transposes(count: int, device: str) -> list[Mapping]:
    """Return seeded permutations of 2 to 6 axes of any sizes, with elements of 1 to 8 bytes."""
    random = np.random.default_rng(0)
    found: list[Mapping] = []
    while len(found) < count:
        rank = 2 + len(found) % 5
        dtype = ["int8", "float16", "float32", "float64"][len(found) % 4]
        elements = _RANDOM_BYTES[device] / np.dtype(dtype).itemsize
        shape = np.maximum(np.rint(elements ** random.dirichlet([2] * rank)), 2).astype(int)
        shape[shape.argmax()] = round(shape.max() * elements / shape.prod())
        perm = random.permutation(rank).tolist()
        if perm != sorted(perm):
            name = f"{dtype}-{'x'.join(map(str, shape))}-{''.join(map(str, perm))}"
            found.append(Mapping(name, "transpose", tuple(shape.tolist()), dtype, {"perm": perm}))
    return found
