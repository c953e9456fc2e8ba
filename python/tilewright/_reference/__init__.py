"""The operators in float64 NumPy, written from their contracts and apart from the kernels."""

from typing import Any

import tilewright as tw
from tilewright._arrays import Array
from tilewright._reference import (
    attention,
    bounds,
    elementwise,
    experts,
    layout,
    matmul,
    norm,
    product_bounds,
    quant,
    reduce,
    tokens,
    weights,
)


def as_tuple(results: Array | tuple[Array, ...]) -> tuple[Array, ...]:
    """Return an operator's one result, or its several, as a tuple."""
    return results if isinstance(results, tuple) else (results,)


def expected(op: str, *args: Any, **options: Any) -> tuple[Array, ...]:
    """Return the float64 results of an operator's call on NumPy arrays."""
    if op in elementwise.FUNCTIONS:
        return (elementwise.apply(op, *args, **options),)
    families = quant, reduce, norm, matmul, weights, layout, attention, tokens, experts
    family = next(module for module in families if hasattr(module, op))
    return as_tuple(getattr(family, op)(*args, **options))


def error_bounds(op: str, *args: Any, **options: Any) -> tuple[Array, ...]:
    """Return each result's derived absolute bound, or nothing if the operator needs none."""
    named: dict[str, Any] = {**attention.BOUNDS, **experts.BOUNDS}
    bound = getattr(bounds, op, None) or getattr(product_bounds, op, None) or named.get(op)
    return as_tuple(bound(*args, **options)) if bound else ()


def judge(op: str, results: Any, *args: Any, **options: Any) -> list[tw.Comparison]:
    """Compare each of a call's results with float64, allowing it the operator's derived bound."""
    references = expected(op, *args, **options)
    limits = error_bounds(op, *args, **options) or [0] * len(references)
    tier = 2 if options.get("precision") == "fast" else 1
    return [
        tw.compare(result, reference, tier=tier, atol=limit)
        for result, reference, limit in zip(as_tuple(results), references, limits, strict=True)
    ]
