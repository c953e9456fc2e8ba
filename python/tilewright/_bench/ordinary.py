"""Seeded calls such as programs make, on PyTorch's tensors, to look for cliffs on a CPU."""

import math
import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import numpy as np
import torch
import torch.nn.functional as F  # noqa: N812
from torch import Tensor

import tilewright as tw
from tilewright._bench.peers import PEERS
from tilewright._reference.elementwise import DOMAINS

_ELEMENTS = (5e4, 5e6)
_SECONDS = 0.1
_LEAST_TURNS = 5
_UNARY = """abs acos asinh atan ceil cos cosh erf erfinv exp expm1 floor gelu isnan lgamma log log1p
    negative reciprocal relu round rsqrt sigmoid silu sin sqrt tan tanh"""
_BINARY = "add add subtract multiply multiply divide maximum minimum copysign atan2 hypot"
_REDUCTIONS = "sum sum mean max min argmax var max_with_index"
_T = TypeVar("_T")


@dataclass(frozen=True)
class OrdinaryCall:
    """One of the seeded calls. Both sides allocate their results, and caches may hold the data."""

    seed: int

    @property
    def id(self) -> str:
        return f"{self.seed}-{_Drawer(self.seed, 'meta').draw()[0]}"

    def measure(self) -> tuple[float, float, int, bool]:
        """Return our seconds, PyTorch's, the bytes moved, and whether the results agree."""
        torch.set_num_threads(tw.get_num_threads())
        _, ours, theirs = _Drawer(self.seed, "cpu").draw()
        result = _first(ours())
        widened = [_widened(argument) for argument in theirs.args]
        expected = _first(theirs.func(*widened, **theirs.keywords)).to(result.dtype).float()
        scale = expected.nan_to_num(0, 0, 0).abs().mean().item()
        agrees = torch.allclose(result.float(), expected, 0.02, 0.02 * scale + 1e-3, equal_nan=True)
        turns: list[tuple[float, float]] = []
        deadline = time.perf_counter() + _SECONDS
        while len(turns) < _LEAST_TURNS or time.perf_counter() < deadline:
            turns.append((_seconds(ours), _seconds(theirs)))
        moved = sum(one.nbytes for one in (*ours.args, result) if isinstance(one, Tensor))
        own, peer = map(statistics.median, zip(*turns, strict=True))
        return own, peer, moved, agrees


def _first(result: Any) -> Tensor:
    first: Tensor = result[0] if isinstance(result, tuple) else result
    return first


def _widened(argument: Any) -> Any:
    return argument.float() if isinstance(argument, Tensor) else argument


def _seconds(call: Callable[[], object]) -> float:
    call()  # Leaves the caches and the allocator as this side has them.
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def _named(sizes: tuple[int, ...]) -> str:
    return "x".join(map(str, sizes))


class _Drawer:
    """Each family's method returns a name, our call and PyTorch's."""

    def __init__(self, seed: int, device: str) -> None:
        self.random = np.random.default_rng(seed)
        self.device = device
        self.generator = torch.Generator().manual_seed(seed)
        self.dtype = self.pick(["float32", "float32", "bfloat16", "float16"])
        self.elements = math.exp(self.random.uniform(*np.log(_ELEMENTS)))
        self.layout = "dense"

    def draw(self) -> tuple[str, partial[Any], partial[Any]]:
        families = [self.unary, self.binary, self.reduction] * 2
        name, ours, theirs = self.pick([*families, self.norm, self.product, self.other])()
        return f"{name}-{self.dtype}-{self.layout}", ours, theirs

    def pick(self, choices: list[_T]) -> _T:
        return choices[self.random.integers(len(choices))]

    def values(self, shape: tuple[int, ...], low: float = -4, high: float = 4) -> Tensor:
        empty = torch.empty(shape, device=self.device)
        return empty.uniform_(low, high, generator=self.generator).to(getattr(torch, self.dtype))

    def tensor(self, low: float = -4, high: float = 4) -> Tensor:
        """Return a matrix, a batch of sequences or of images, in one of its usual layouts."""
        width = self.pick([3, 10, 32, 64, 100, 128, 256, 768, 1000, 1024, 4096, 32000])
        side = self.pick([7, 14, 28, 32, 56, 112])
        image = (self.pick([3, 16, 64, 256]), side, side)
        inner = self.pick([(width,), (width,), (self.pick([8, 50, 128]), min(width, 1024)), image])
        shape = (max(round(self.elements / math.prod(inner)), 2), *inner)
        special = "channels_last" if inner is image else self.pick(["transposed", "sliced"])
        self.layout = self.pick(["dense", "dense", special])
        if self.layout == "sliced":
            return self.values((*shape[:-1], 2 * shape[-1]), low, high)[..., : shape[-1]]
        x = self.values(shape, low, high)
        if self.layout == "transposed":
            return x.mT.contiguous().mT
        return x if self.layout == "dense" else x.contiguous(memory_format=torch.channels_last)

    def same(self, op: str, *arguments: Any, **options: Any) -> Any:
        shapes = [_named(one.shape) if isinstance(one, Tensor) else one for one in arguments]
        name = "-".join(map(str, [op, *shapes, *options.values()])).replace(" ", "")
        peer = PEERS.get(op) or getattr(torch, op)
        return name, *(partial(one, *arguments, **options) for one in (getattr(tw, op), peer))

    def unary(self) -> Any:
        op = self.pick(_UNARY.split())
        return self.same(op, self.tensor(*DOMAINS.get(op, (-4, 4))))

    def binary(self) -> Any:
        x = self.tensor()
        per_channel = (x.shape[1], *[1] * (x.ndim - 2))
        shape = self.pick([None, None, x.shape, x.shape[-1:], (*x.shape[:-1], 1), per_channel])
        other = x.flip(0) if shape is None else self.values(shape)
        return self.same(self.pick(_BINARY.split()), x, other)

    def reduction(self) -> Any:
        op, x = self.pick(_REDUCTIONS.split()), self.tensor()
        axes: list[Any] = [-1, -1, 0, 1] + [None] * (op != "max_with_index")
        if x.ndim == 4 and op not in ("argmax", "max_with_index"):
            axes += [(2, 3), (0, 2, 3)]
        axis = self.pick(axes)
        return self.same(op, x) if axis is None else self.same(op, x, axis=axis)

    def norm(self) -> Any:
        x = self.tensor()
        op = self.pick(["softmax", "log_softmax", "layer_norm", "rms_norm"])
        if x.ndim == 4 and op.endswith("norm"):
            weight, bias, mean, var = (self.values(x.shape[1:2], 0.5, 1.5) for _ in range(4))
            if self.pick([True, False]):
                return self.same("batch_norm", x, weight, bias)
            ours = partial(tw.batch_norm, x, weight, bias, mean=mean, var=var)
            theirs = partial(F.batch_norm, x, mean, var, weight, bias)
            return f"batch_norm-{_named(x.shape)}-given", ours, theirs
        if op.endswith("softmax"):
            return self.same(op, x, axis=1 if x.ndim == 4 else -1)
        parameters = [self.values(x.shape[-1:]) for _ in range(1 + (op == "layer_norm"))]
        return self.same(op, x, *parameters)

    def product(self) -> Any:
        sizes = [1, 3, 8, 16, 64, 100, 256, 768]
        n, k = self.pick(sizes), self.pick(sizes[1:])
        self.dtype = self.pick(["float32", "float32", "bfloat16"])
        m = self.pick([2, 4, 16, 64, 128])
        count = max(round(self.elements / 4 / (m * (n + k) + n * k)), 1)
        shapes = self.pick([((count * m, k), (k, n)), ((count, m, k), (count, k, n))])
        a, b = map(self.values, shapes)
        self.layout = self.pick(["dense", "transposed"])
        b = b if self.layout == "dense" else b.mT.contiguous().mT
        name = f"matmul-{_named(a.shape)}-{_named(b.shape)}"
        precision: Any = "fast" if self.dtype == "bfloat16" else "strict"
        return name, partial(tw.matmul, a, b, precision=precision), partial(torch.matmul, a, b)

    def other(self) -> Any:
        op = self.pick(["pow", "clip", "cast", "transpose"])
        x = self.tensor(0.1 if op == "pow" else -4)
        if op == "pow":
            return self.same(op, x, self.pick([2, 3, 0.5, -1, -0.5, 1.5]))
        if op == "clip":
            return self.same(op, x, -1, 1)
        if op == "cast":
            others = [
                one for one in ("float32", "bfloat16", "float64", "int32") if one != self.dtype
            ]
            return self.same(op, x, dtype=self.pick(others))
        return self.same(op, x, perm=self.random.permutation(x.ndim).tolist())


def calls(count: int) -> Iterator[OrdinaryCall]:
    """Return the first `count` calls."""
    return map(OrdinaryCall, range(count))
