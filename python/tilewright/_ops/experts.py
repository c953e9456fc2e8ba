"""Mixtures of experts."""

import math
from typing import Any, Literal, TypeAlias

from tilewright import _core
from tilewright._arrays import Array, DTypeLike
from tilewright._ops.declaration import operator
from tilewright._ops.matmul import Activations, ProductPrecision, floats_like
from tilewright._ops.quant import Activation, Gate
from tilewright._ops.results import Result, like
from tilewright._weight import Weight

Scoring: TypeAlias = Literal["softmax", "sigmoid"]
GroupScore: TypeAlias = Literal["max", "top_two"]


def _routes(logits: Array, top_k: int, **_: Any) -> list[Result]:
    return [Result((*logits.shape[:-1], top_k), dtype) for dtype in ("float32", "int32")]


def _sorted(x: Array, experts: Array, num_experts: int) -> list[Result]:
    rows = like(x, (math.prod(experts.shape), x.shape[-1]))
    return [rows, like(experts, dtype="int32"), Result((num_experts,), "int32")]


@operator(_routes)
def moe_route(
    logits: Array,
    top_k: int,
    *,
    scoring: Scoring = "softmax",
    bias: Array | None = None,
    groups: int | None = None,
    top_groups: int | None = None,
    group_score: GroupScore | None = None,
    renormalize: bool = True,
    scale: float = 1.0,
    out: tuple[Array, Array] | None = None,
) -> tuple[Array, Array]:
    """Choose each token's experts, best first. Among equals the lower index comes first.

    Args:
        logits: [..., experts]. A row with a NaN gets experts of -1 and weights of 0.
        top_k: How many each token gets.
        scoring: What turns logits into scores.
        bias: [experts]. It is added to the scores that choose, and not to the weights.
        groups: The experts come in this many equal groups.
        top_groups: Only the best this many groups are chosen from.
        group_score: What ranks a group: its best score, or the sum of its best two. By default
            the second with a bias, as in DeepSeek-V3, and otherwise the first.
        renormalize: Whether to divide the chosen scores by their sum.
        scale: Multiplies the weights.
        out: Where to write the results.

    Returns:
        float32 weights and int32 experts, each [..., top_k].
    """
    return _core.moe_route(
        logits, top_k, scoring, bias, groups, top_groups, group_score, renormalize, scale, out
    )


@operator(lambda x, out_dtype, **_: floats_like(x, x.shape, out_dtype))
def moe(
    x: Array,
    gate_up: Array | Weight,
    down: Array | Weight,
    weights: Array,
    experts: Array,
    *,
    x_scale: Array | float | None = None,
    gate_up_bias: Array | None = None,
    down_bias: Array | None = None,
    smooth_scale: Array | None = None,
    out_dtype: DTypeLike | None = None,
    gate: Gate = "first",
    activation: Activation = "silu",
    clamp: float | None = None,
    alpha: float = 1.0,
    linear_bias: float = 0.0,
    activations: Activations | None = "auto",
    precision: ProductPrecision = "strict",
    out: Array | None = None,
) -> Array:
    """Return the weighted sum of each token's experts' feed-forward blocks.

    It has the bits of `moe_permute`, `quant_mlp` with groups, and `moe_combine`.

    Args:
        x: [..., H]: a float dtype, or codes with `x_scale`.
        gate_up: [G, 2I, H]: a `Weight` of any format, or a tensor of the dtype of `x`.
        down: [G, H, I], likewise.
        weights: [..., top_k], as `moe_route` gives them.
        experts: int32 or int64, likewise. An expert of -1 is skipped.
        x_scale: For codes: one value for each token or each of its blocks, or a number.
        gate_up_bias: [G, 2I] or [2I].
        down_bias: [G, H] or [H]. It is added before the weight is applied.
        smooth_scale: [G, I] or [I]. It multiplies the values between the products.
        out_dtype: A float dtype. By default that of `x`, or bfloat16 for codes.
        gate: As for `swiglu`, like `activation`, `clamp`, `alpha` and `linear_bias`.
        activations: As for `linear`, like `precision`.
        out: Where to write the result.
    """
    return _core.moe(
        x,
        gate_up,
        down,
        weights,
        experts,
        x_scale,
        gate_up_bias,
        down_bias,
        smooth_scale,
        out_dtype,
        gate,
        activation,
        clamp,
        alpha,
        linear_bias,
        activations,
        precision,
        out,
    )


@operator(_sorted)
def moe_permute(
    x: Array, experts: Array, num_experts: int, *, out: tuple[Array, Array, Array] | None = None
) -> tuple[Array, Array, Array]:
    """Copy each token's row once for each of its choices, sorted stably by expert.

    Args:
        x: [..., H], of any dtype.
        experts: [..., top_k], int32 or int64. An expert of -1 is skipped.
        num_experts: Up to 4,096.
        out: Where to write the results.

    Returns:
        The rows [tokens * top_k, H], which end with zeros for the skipped choices; each choice's
        place among them, or -1; and each expert's count of rows. The last two are int32.
    """
    return _core.moe_permute(x, experts, num_experts, out)


@operator(lambda rows, places, **_: like(rows, (*places.shape[:-1], rows.shape[1])))
def moe_combine(rows: Array, places: Array, weights: Array, *, out: Array | None = None) -> Array:
    """Add each token's weighted rows in float32, in the order of its choices.

    Args:
        rows: [R, H], of a float dtype. The result is [..., H] of the same.
        places: [..., top_k], as `moe_permute` gives them. One that is outside `rows` is skipped.
        weights: [..., top_k], of a float dtype.
        out: Where to write the result.
    """
    return _core.moe_combine(rows, places, weights, out)
