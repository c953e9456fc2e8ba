"""The workloads that are matrix products. Their weights are stored [N, K], as in a model."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

import tilewright as tw
from tilewright import _reference
from tilewright._arrays import Array
from tilewright._json import is_shape

_SIZES = {
    "matmul": ("m", "n", "k"),
    "quant_matmul": ("m", "n", "k"),
    "grouped_matmul": ("m", "n", "k", "groups"),
    "w8a8_mlp": ("m", "hidden", "inter"),
}
OPS = _SIZES.keys()
# float64 is slow, so this many rows and columns from the whole range are checked.
_CHECKED_ROWS = 32
_CHECKED_COLUMNS = 256


def spread(size: int, count: int) -> Array:
    """Return up to `count` indices, evenly from first to last."""
    return np.linspace(0, size - 1, min(size, count)).round().astype(int)


def uneven_groups(random: np.random.Generator, rows: int, groups: int) -> Array:
    """Return counts that total `rows`, with every way of sharing them equally likely."""
    return random.multinomial(rows, random.dirichlet(np.ones(groups)))


def groups_of_sample(group_sizes: Array, rows: Array) -> Array:
    """Return how many of the sorted `rows` each group has."""
    return np.diff(np.searchsorted(rows, np.cumsum(group_sizes)), prepend=0)


def w8a8_mlp(
    x: Array, residual: Array, weight: Array, out: tuple[Array, ...] = (None,) * 4, **weights: Array
) -> tuple[Array, ...]:
    """Return the results of `add_rms_norm_quant`, and then that of `quant_mlp` on its codes."""
    codes, scale, total = tw.add_rms_norm_quant(x, residual, weight, out=out[:3])
    y = tw.quant_mlp(codes, x_scale=scale, out=out[3], **weights)
    return codes, scale, total, y


@dataclass(frozen=True)
class Product:
    """One product on one shape. The feed-forward block has N = I and K = H."""

    id: str
    op: str
    m: int
    n: int
    k: int
    dtype: str
    options: dict[str, Any] = field(default_factory=dict)
    batch: int = 0
    groups: int = 0

    streamed = frozenset({"a", "b", "x", "residual", "gate_up", "down"})

    @property
    def operations(self) -> int:
        """Multiplications and additions."""
        products = 3 if self.op == "w8a8_mlp" else max(self.batch, 1)
        return 2 * products * self.m * self.n * self.k

    @property
    def checked_rows(self) -> Array:
        return spread(self.m, _CHECKED_ROWS)

    @property
    def checked_columns(self) -> Array:
        return spread(self.n, _CHECKED_COLUMNS)

    @property
    def operator(self) -> Callable[..., Any]:
        if self.op == "w8a8_mlp":
            return w8a8_mlp
        product = getattr(tw, self.op)
        return lambda a, b, **options: product(a, b.mT, **options)

    def specs(self) -> dict[str, tw.Spec]:
        """Return each tensor argument by name, the main one first."""
        m, n, k = self.m, self.n, self.k
        if self.op == "w8a8_mlp":
            return {
                "x": tw.Spec((m, k), self.dtype),
                "residual": tw.Spec((m, k), self.dtype),
                "weight": tw.Spec((k,), self.dtype),
                "gate_up": tw.Spec((2 * n, k), "int8"),
                "gate_up_scale": tw.Spec((2 * n,), "float32"),
                "down": tw.Spec((k, n), "int8"),
                "down_scale": tw.Spec((k,), "float32"),
            }
        batch, groups = ((count,) if count else () for count in (self.batch, self.groups))
        specs = {
            "a": tw.Spec((*batch, m, k), self.dtype),
            "b": tw.Spec((*batch, *groups, n, k), self.dtype),
        }
        if self.dtype == "int8" and self.op != "matmul":
            specs["a_scale"] = tw.Spec((*batch, m, 1), "float32")
            specs["b_scale"] = tw.Spec((*groups, n), "float32")
        return specs | ({"group_sizes": tw.Spec(groups, "int32")} if groups else {})

    def plan(self, tensors: dict[str, Array], target: str) -> tw.Plan:
        """Return the plan of the product, or of the block's `quant_mlp`."""
        if self.op != "w8a8_mlp":
            others = tensors | {"b": tensors["b"].mT} | self.options
            return tw.plan(self.op, target=target, **others)
        weights = {name: one for name, one in tensors.items() if name.startswith(("gate", "down"))}
        codes = tw.Spec((self.m, self.k), "int8")
        return tw.plan(tw.quant_mlp, codes, x_scale=1, target=target, **weights)

    def tensors(self) -> dict[str, Array]:
        """Return random arguments, scaled so that the gates are of the order of 1."""
        random = np.random.default_rng(0)
        tensors = {}
        values: Array
        for name, spec in self.specs().items():
            if name == "group_sizes":
                values = uneven_groups(random, self.m, self.groups)
            elif spec.dtype == "int8":
                values = random.integers(-128, 128, spec.shape, np.int8)
            elif name in self.streamed:
                values = random.standard_normal(spec.shape, np.float32)
            else:
                size = 1 if name == "weight" else 1 / (64 * math.sqrt(self.k))
                values = random.uniform(0.5, 1.5, spec.shape) * size
            tensors[name] = values.astype(spec.dtype, copy=False)
        return tensors

    def check(self, tensors: dict[str, Array], results: list[Array]) -> list[tw.Comparison]:
        """Compare a sample of the results with float64."""
        rows, columns = self.checked_rows, self.checked_columns
        if self.op == "w8a8_mlp":
            weights = dict(tensors)
            x, residual, weight = (weights.pop(name) for name in ("x", "residual", "weight"))
            codes, scale, total, y = (result[rows] for result in results)
            normed = (codes, scale, total)
            return [
                *_reference.judge("add_rms_norm_quant", normed, x[rows], residual[rows], weight),
                *_reference.judge("quant_mlp", y, codes, x_scale=scale, **weights),
            ]
        sample = {"a": tensors["a"][..., rows, :], "b": tensors["b"][..., columns, :].mT}
        if self.dtype == "int8":
            sample["a_scale"] = tensors["a_scale"][..., rows, :]
            sample["b_scale"] = tensors["b_scale"][..., columns]
        if self.groups:
            sample["group_sizes"] = groups_of_sample(tensors["group_sizes"], rows)
        result = results[0][..., rows, :][..., columns]
        return _reference.judge(self.op, result, **sample, **self.options)


def check_entry(entry: dict[str, Any], sizes: Sequence[str], others: Sequence[str] = ()) -> None:
    """Check the keys of an entry of a list of workloads, its sizes and its dtype."""
    if unknown := entry.keys() - {"id", "op", "dtype", "options", *sizes, *others}:
        raise tw.ArgumentError(f"unknown key {min(unknown)!r}")
    for key in sizes:
        if not is_shape([entry.get(key)]) or entry[key] < 1:
            raise tw.ArgumentError(f'"{key}" must be a positive integer, got {entry.get(key)!r}')
    if not isinstance(entry.get("dtype"), str):
        raise tw.ArgumentError(f'"dtype" must be a name, got {entry.get("dtype")!r}')


def parse(entry: dict[str, Any]) -> Product:
    """Return the product that an entry of a list of workloads describes."""
    op = entry["op"]
    is_batched = op in ("matmul", "quant_matmul") and "batch" in entry
    check_entry(entry, _SIZES[op] + ("batch",) * is_batched)
    options = entry.get("options", {})
    if options != {} and not (
        op == "matmul" and isinstance(options, dict) and [*options] == ["precision"]
    ):
        raise tw.ArgumentError(f'"options" may only give a matmul its precision, got {options!r}')
    n, k = (entry["inter"], entry["hidden"]) if op == "w8a8_mlp" else (entry["n"], entry["k"])
    counts = {key: entry.get(key, 0) for key in ("batch", "groups")}
    product = Product(entry["id"], op, entry["m"], n, k, entry["dtype"], options, **counts)
    # Planning validates, and arrays that repeat one element need no memory.
    specs = product.specs()
    product.plan(
        {name: np.broadcast_to(np.zeros((), one.dtype), one.shape) for name, one in specs.items()},
        "cpu",
    )
    if op == "w8a8_mlp":
        tw.plan(tw.add_rms_norm_quant, specs["x"], specs["residual"], specs["weight"], target="cpu")
    return product
