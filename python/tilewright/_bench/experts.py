"""The workloads that are a layer of experts, with its routing."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

import tilewright as tw
from tilewright import _reference
from tilewright._arrays import Array
from tilewright._bench import products

_SIZES = ("m", "hidden", "inter", "groups", "top_k")
# Making every expert's floats would take longer than all the rest.
_DISTINCT = 5
_CHECKED_TOKENS = 4


def layer(
    x: Array,
    logits: Array,
    gate_up: tw.Weight,
    down: tw.Weight,
    top_k: int,
    out: tuple[Array, ...] = (None,) * 3,
) -> tuple[Array, ...]:
    """Return the results of `moe_route`, and then that of `moe`."""
    routes = tw.moe_route(logits, top_k, out=(out[0], out[1]))
    return *routes, tw.moe(x, gate_up, down, *routes, out=out[2])


def _some_experts(weight: tw.Weight, chosen: Array) -> tw.Weight:
    codes, scale, _ = weight.unpack()
    scale = None if scale is None else scale[chosen]
    return tw.pack_weight(codes[chosen], scale, format=weight.format, block=weight.block)


@dataclass(frozen=True)
class Experts(products.Product):
    """M counts tokens, N is I and K is H."""

    format: str = "int8"
    block: Any = None
    skew: float = 0
    """The share of the tokens that choose the first expert, beside those that do by chance."""

    streamed = frozenset({"x", "logits"})

    @property
    def operations(self) -> int:
        return 6 * self.m * int(self.options["top_k"]) * self.n * self.k

    @property
    def operator(self) -> Callable[..., Any]:
        return layer

    def plan(self, tensors: dict[str, Array], target: str) -> tw.Plan:
        routes = tw.moe_route(tensors["logits"], **self.options)
        weights = tensors["gate_up"], tensors["down"]
        return tw.plan(tw.moe, tensors["x"], *weights, *routes, target=target)

    def tensors(self) -> dict[str, Array]:
        random = np.random.default_rng(0)
        x, logits = (random.standard_normal((self.m, n), np.float32) for n in (self.k, self.groups))
        logits[:, 0] += 10 * (random.random(self.m) < self.skew)
        tensors: dict[str, Array] = {"x": x.astype(self.dtype), "logits": logits}
        for name, shape in {"gate_up": (2 * self.n, self.k), "down": (self.k, self.n)}.items():
            values = random.standard_normal((_DISTINCT, *shape), np.float32) / math.sqrt(shape[1])
            few = tw.quantize_weight(values, self.format, block=self.block)
            tensors[name] = _some_experts(few, np.arange(self.groups) % _DISTINCT)
        return tensors

    def turned(self, tensors: dict[str, Array], turn: int) -> dict[str, Array]:
        """Return the inputs with other routes, so that no cache holds their experts."""
        step = self.options["top_k"] + 1
        return tensors | {"logits": np.roll(tensors["logits"], turn * step, 1)}

    def unread_bytes(self, tensors: dict[str, Array], results: list[Array]) -> int:
        """Of the experts that no token chose."""
        each = (tensors["gate_up"].nbytes + tensors["down"].nbytes) // self.groups
        return int(each * (self.groups - len(np.unique(results[1]))))

    def check(self, tensors: dict[str, Array], results: list[Array]) -> list[tw.Comparison]:
        rows = products.spread(self.m, _CHECKED_TOKENS)
        weights, experts, y = (one[rows] for one in results)
        stacks = [_some_experts(tensors[name], np.s_[:_DISTINCT]) for name in ("gate_up", "down")]
        logits, x = tensors["logits"][rows], tensors["x"][rows]
        return [
            *_reference.judge("moe_route", (weights, experts), logits, **self.options),
            *_reference.judge("moe", y, x, *stacks, weights, experts % _DISTINCT),
        ]


def parse(entry: dict[str, Any]) -> Experts:
    """Return the workload that an entry of a list describes."""
    products.check_entry(entry, _SIZES, ("format", "block", "skew"))
    block, skew = entry.get("block"), entry.get("skew", 0)
    if "options" in entry or type(skew) not in (int, float) or not 0 <= skew <= 1:
        raise tw.ArgumentError('moe takes no "options", and a "skew" from 0 to 1')
    workload = Experts(
        **{name: entry[name] for name in ("id", "op", "m", "dtype")},
        n=entry["inter"],
        k=entry["hidden"],
        options={"top_k": entry["top_k"]},
        groups=entry["groups"],
        format=entry.get("format", "int8"),
        block=tuple(block) if isinstance(block, list) else block,
        skew=skew,
    )
    tw.plan(tw.moe_route, tw.Spec((1, workload.groups), "float32"), entry["top_k"], target="cpu")
    tiny = replace(workload, m=1, n=1, k=1)
    tiny.plan(tiny.tensors(), "cpu")  # Validates.
    return workload
