"""Matrix products."""

from typing import Any

from tilewright import _core
from tilewright._arrays import Array, DTypeLike, Precision
from tilewright._ops.declaration import operator
from tilewright._ops.quant import Activation, Gate
from tilewright._ops.results import Result, broadcast_shapes, is_float, like


def _product(a: Array, b: Array, out_dtype: str | None, **_: Any) -> Result:
    batches = broadcast_shapes(a.shape[:-2], b.shape[:-2])
    columns = b.shape[-1:] if b.ndim > 1 else ()
    return like(a, (*batches, *a.shape[-2:-1], *columns), out_dtype)


def _floats(x: Array, shape: tuple[int, ...], out_dtype: str | None) -> Result:
    return like(x, shape, out_dtype or (None if is_float(x) else "bfloat16"))


@operator(_product)
def matmul(
    a: Array,
    b: Array,
    *,
    bias: Array | None = None,
    add: Array | None = None,
    out_dtype: DTypeLike | None = None,
    precision: Precision = "strict",
    out: Array | None = None,
) -> Array:
    """Compute ``a @ b + bias + add``, with float32 sums.

    Args:
        a: [..., M, K], of float32, float16 or bfloat16. Batches and vectors follow NumPy's rules.
        b: [..., K, N], of the same dtype. ``weight.T`` of an [N, K] weight is the fastest.
        bias: [N].
        add: A tensor that broadcasts to the result, such as a residual.
        out_dtype: A float dtype. By default, that of `a`.
        precision: With "strict", a row's bits don't depend on M or the thread count. "fast" lifts
            that, and lets Hopper multiply float32 as TF32.
        out: Where to write the result.
    """
    return _core.matmul(a, b, bias, add, out_dtype, precision, out)


@operator(_product)
def quant_matmul(
    a: Array,
    b: Array,
    a_scale: Array | float | None = None,
    b_scale: Array | float | None = None,
    *,
    bias: Array | None = None,
    out_dtype: DTypeLike = "bfloat16",
    out_scale: Array | float | None = None,
    out_offset: Array | float | None = None,
    out: Array | None = None,
) -> Array:
    """Compute ``float(a @ b + int32 bias) * b_scale * a_scale + float bias``, exactly in int32.

    Args:
        a: int8 [..., M, K], with K below 131,072.
        b: int8 [..., K, N]. ``weight.T`` of an [N, K] weight is the fastest.
        a_scale: One value for each row, as [M] or [M, 1], or only one.
        b_scale: One value for each column, as [N] or [N, 1], or only one.
        bias: [N], of int32 or a float dtype.
        out_dtype: A float dtype, "int8", or "int32", which takes no scales.
        out_scale: For int8 results, which are quantized as by `quantize`, like `out_offset`.
        out: Where to write the result.
    """
    out_dtype = "bfloat16" if out_dtype is None else out_dtype
    return _core.quant_matmul(a, b, a_scale, b_scale, bias, out_dtype, out_scale, out_offset, out)


@operator(lambda a, b, out_dtype, **_: _floats(a, (a.shape[0], b.shape[-1]), out_dtype))
def grouped_matmul(
    a: Array,
    b: Array,
    group_sizes: Array,
    *,
    a_scale: Array | float | None = None,
    b_scale: Array | float | None = None,
    bias: Array | None = None,
    out_dtype: DTypeLike | None = None,
    out: Array | None = None,
) -> Array:
    """Multiply each group of the rows of `a` by its own matrix, as `matmul` or `quant_matmul` does.

    Args:
        a: [M, K], of a float dtype or int8.
        b: [G, K, N], of the same dtype.
        group_sizes: [G] counts of consecutive rows, int32 or int64. Later rows come out as zeros.
        a_scale: For int8: one value for each row, or only one.
        b_scale: For int8: [G, N], [G, N, 1], [N], or one value.
        bias: [G, N] or [N].
        out_dtype: A float dtype, or "int32" for int8. By default that of `a`, or bfloat16 for int8.
        out: Where to write the result.
    """
    return _core.grouped_matmul(a, b, group_sizes, a_scale, b_scale, bias, out_dtype, out)


@operator(
    lambda x, out_dtype, **_: _floats(x, x.shape, out_dtype),
    inputs="x, {gate_up, gate_up_scale, down, down_scale}",
)
def quant_mlp(
    x: Array,
    gate_up: Array,
    gate_up_scale: Array | float,
    down: Array,
    down_scale: Array | float,
    *,
    x_scale: Array | float | None = None,
    gate_up_bias: Array | None = None,
    down_bias: Array | None = None,
    smooth_scale: Array | None = None,
    group_sizes: Array | None = None,
    out_dtype: DTypeLike | None = None,
    gate: Gate = "first",
    activation: Activation = "silu",
    clamp: float | None = None,
    alpha: float = 1.0,
    linear_bias: float = 0.0,
    out: Array | None = None,
) -> Array:
    """Run a W8A8 feed-forward block, from [..., H] to [..., H].

    It has the bits of `dynamic_quant`, `quant_matmul` to int32, `dequant_swiglu_quant` and
    `quant_matmul`.

    Args:
        x: A float dtype, or int8 with `x_scale`, as `add_rms_norm_quant` gives them.
        gate_up: int8 [2I, H].
        gate_up_scale: [2I] or [2I, 1], as `dynamic_quant` gives it.
        down: int8 [H, I].
        down_scale: [H] or [H, 1].
        x_scale: For int8 `x`: one value for each row, or only one.
        gate_up_bias: [2I], of int32 or a float dtype.
        down_bias: [H], likewise.
        smooth_scale: [I]. It multiplies the values between the products.
        group_sizes: [G] counts of the rows of a 2-D `x`. Weights then have a first axis of G, and
            their scales and biases and `smooth_scale` may.
        out_dtype: A float dtype. By default that of `x`, or bfloat16 for int8.
        gate: As for `swiglu`, like `activation`, `clamp`, `alpha` and `linear_bias`.
        out: Where to write the result.
    """
    return _core.quant_mlp(
        x,
        gate_up,
        gate_up_scale,
        down,
        down_scale,
        x_scale,
        gate_up_bias,
        down_bias,
        smooth_scale,
        group_sizes,
        out_dtype,
        gate,
        activation,
        clamp,
        alpha,
        linear_bias,
        out,
    )
