"""torch_npu's SwiGLU, alone and fused with quantization."""

import math

import torch
from torch import Tensor

import tilewright as tw
from tilewright.npu import _operators as ops
from tilewright.npu._arguments import (
    CODES,
    FLOATS,
    DType,
    check_choice,
    check_dtype,
    check_shape,
    read_axis,
    read_dtype,
    refuse_given,
    sizes_from_ends,
)


def npu_swiglu(
    input: Tensor | None = None,  # noqa: A002
    dim: int = -1,
    *,
    self: Tensor | None = None,
) -> Tensor:
    """Compute ``silu(first half) * second half``, by `tilewright.swiglu`.

    Args:
        input: float32, float16 or bfloat16. The result has its dtype.
        dim: The axis to halve.
        self: What torch_npu's schema calls `input`, which is the name in its manual.
    """
    x = self if input is None else input
    if x is None or (input is not None and self is not None):
        raise TypeError("npu_swiglu() takes one tensor, as input or as self")
    rows, shape = _rows_to_halve("npu_swiglu", "input", x, dim)
    y: Tensor = ops.swiglu(rows)
    return y.view(shape)


def npu_clipped_swiglu(
    x: Tensor,
    *,
    group_index: Tensor | None = None,
    dim: int = -1,
    alpha: float = 1.702,
    limit: float = 7.0,
    bias: float = 1.0,
    interleaved: bool = True,
) -> Tensor:
    """Compute gpt-oss's ``g * sigmoid(alpha * g) * (l + bias)``, by `tilewright.swiglu`.

    Args:
        x: float32, float16 or bfloat16. The result has its dtype.
        group_index: [G] counts, which let an NPU skip the later rows. All rows are computed here.
        dim: The axis to halve. It and the axes after it make one row.
        alpha: The slope inside the sigmoid.
        limit: First limits ``g`` to at most this, and ``l`` to within plus or minus this.
        bias: Added to ``l``.
        interleaved: Whether the gate ``g`` is a row's even columns, and not its first half.
    """
    function = "npu_clipped_swiglu"
    if group_index is not None:
        check_shape(function, "group_index", group_index, [group_index.numel()])
    if not limit > 0:
        raise tw.ArgumentError(f"{function}: limit must be positive, got {limit}")
    rows, shape = _rows_to_halve(function, "x", x, dim)
    y: Tensor = ops.swiglu(
        rows, gate="even" if interleaved else "first", clamp=limit, alpha=alpha, linear_bias=bias
    )
    return y.view(shape)


def npu_swiglu_quant(
    x: Tensor,
    *,
    smooth_scales: Tensor | None = None,
    offsets: Tensor | None = None,
    group_index: Tensor | None = None,
    activate_left: bool = False,
    quant_mode: int = 0,
    group_list_type: int = 0,
    dst_type: DType | None = None,
) -> tuple[Tensor, Tensor]:
    """Apply SwiGLU and quantize, by `tilewright.dequant_swiglu_quant`.

    Args:
        x: [..., 2H], of a float dtype.
        smooth_scales: [G, H] or [G], where G is 1 without groups. It multiplies in both modes.
        offsets: Likewise. A static quantization adds it, and a dynamic one doesn't read it.
        group_index: [G], which divides the rows.
        activate_left: Makes the first half the gate, and not the second.
        quant_mode: 0 is static, and 1 dynamic.
        group_list_type: 0 for cumulative ends, and 1 for counts.
        dst_type: int8, the default, or float8_e4m3fn.

    Returns:
        The codes [..., H], and the float32 factor [...] that each row was multiplied by. That is
        ``127 / max|row|`` for int8, the reciprocal of the other functions' scale, or 0 if static.
    """
    function = "npu_swiglu_quant"
    check_choice(function, "quant_mode", quant_mode, (0, 1))
    check_choice(function, "group_list_type", group_list_type, (0, 1))
    check_dtype(function, "x", x, *FLOATS)
    dtype = read_dtype(function, "dst_type", dst_type, *CODES)
    _, shape = _rows_to_halve(function, "x", x, -1)
    sizes, is_dynamic = group_index, quant_mode == 1
    if group_index is not None and group_list_type == 0:
        sizes = sizes_from_ends(function, "group_index", group_index)

    def by_group(name: str, values: Tensor | None) -> Tensor | None:
        if values is None:
            return None
        groups, half = 1 if sizes is None else sizes.numel(), shape[-1]
        shared = [[half]] if sizes is None else []
        check_shape(function, name, values, [groups, half], [groups], *shared)
        values = values.reshape(groups, -1).expand(groups, half)
        return values[0] if sizes is None else values

    y, scale = ops.dequant_swiglu_quant(
        x.reshape(math.prod(shape[:-1]), x.shape[-1]),
        smooth_scale=by_group("smooth_scales", smooth_scales),
        group_sizes=sizes,
        gate="first" if activate_left else "second",
        scale=None if is_dynamic else 1.0,
        offset=None if is_dynamic else by_group("offsets", offsets),
        dtype=dtype,
    )
    if is_dynamic:
        return y.view(shape), ops.reciprocal(scale).view(shape[:-1])
    return y.view(shape), x.new_zeros(shape[:-1], dtype=torch.float32)


def npu_dequant_swiglu_quant(
    x: Tensor,
    *,
    weight_scale: Tensor | None = None,
    activation_scale: Tensor | None = None,
    bias: Tensor | None = None,
    quant_scale: Tensor | None = None,
    quant_offset: Tensor | None = None,
    group_index: Tensor | None = None,
    activate_left: bool = False,
    quant_mode: int = 0,
    dst_type: DType | None = None,
    round_mode: int | None = None,
    activate_dim: int | None = None,
    swiglu_mode: int = 0,
    clamp_limit: float = 7.0,
    glu_alpha: float = 1.702,
    glu_bias: float = 1.0,
) -> tuple[Tensor, Tensor]:
    """Dequantize, apply SwiGLU and quantize, by `tilewright.dequant_swiglu_quant`.

    Args:
        x: [..., 2H], int32 or float.
        weight_scale: [2H], [1, 2H] or [G, 2H].
        activation_scale: One value for each row.
        bias: [2H]. An int32 one is added before the scales, and a float one after. Not with groups.
        quant_scale: [H], [1, H] or [G, H]. It multiplies before a dynamic quantization. In a static
            one it divides, and may be a single value or one for each group.
        quant_offset: Added after a static quantization's division. Not with groups.
        group_index: [G] counts of consecutive rows.
        activate_left: Makes the first half the gate, and not the second.
        quant_mode: 0 is static, and 1 dynamic.
        dst_type: int8, the default, or float8_e4m3fn.
        round_mode: Only 0, half to even.
        activate_dim: Only the last axis.
        swiglu_mode: 0 is ``silu(g) * l``. 1 and 2 clamp both, then compute
            ``g * sigmoid(glu_alpha * g) * (l + glu_bias)``. In mode 1 the gate is the even columns.
        clamp_limit: For modes 1 and 2, like `glu_alpha` and `glu_bias`.

    Returns:
        The codes [..., H], and a float32 scale for each row [...], which is 0 if static.
    """
    function = "npu_dequant_swiglu_quant"
    check_choice(function, "quant_mode", quant_mode, (0, 1))
    check_choice(function, "round_mode", round_mode, (None, 0))
    check_choice(function, "activate_dim", activate_dim, (None, -1, x.ndim - 1))
    check_choice(function, "swiglu_mode", swiglu_mode, (0, 1, 2))
    dtype = read_dtype(function, "dst_type", dst_type, *CODES)
    is_dynamic, is_clamped = quant_mode == 1, swiglu_mode != 0
    if is_dynamic:
        refuse_given(function, "with quant_mode=1", quant_offset=quant_offset)
        groups, half = 1 if group_index is None else group_index.numel(), x.size(-1) // 2
        check_shape(function, "quant_scale", quant_scale, [half], [1, half], [groups, half])
    if group_index is not None:
        refuse_given(function, "with group_index", bias=bias, quant_offset=quant_offset)
    if is_clamped and not clamp_limit > 0:
        raise tw.ArgumentError(f"{function}: clamp_limit must be positive, got {clamp_limit}")

    divisor = 1.0 if quant_scale is None else quant_scale
    y, scale = ops.dequant_swiglu_quant(
        x,
        weight_scale=weight_scale,
        activation_scale=activation_scale,
        bias=bias,
        smooth_scale=quant_scale if is_dynamic else None,
        group_sizes=group_index,
        gate="even" if swiglu_mode == 1 else "first" if activate_left else "second",
        clamp=clamp_limit if is_clamped else None,
        alpha=glu_alpha if is_clamped else 1.0,
        linear_bias=glu_bias if is_clamped else 0.0,
        scale=None if is_dynamic else divisor,
        offset=quant_offset,
        dtype=dtype,
    )
    return y, scale.squeeze(-1) if is_dynamic else x.new_zeros(x.shape[:-1], dtype=torch.float32)


def _rows_to_halve(function: str, name: str, x: Tensor, dim: int) -> tuple[Tensor, list[int]]:
    """Return rows whose halves are those of an axis, and the shape of the result."""
    axis = read_axis(function, "dim", dim, x)
    shape = list(x.shape)
    if shape[axis] % 2:
        raise tw.ArgumentError(f"{function}: {name} must have an even length on dim={dim}: {shape}")
    shape[axis] //= 2
    return x.flatten(axis), shape
