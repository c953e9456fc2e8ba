"""torch_npu's quantizations and its dequantization."""

import torch
from torch import Tensor

import tilewright as tw
from tilewright.npu import _operators as ops
from tilewright.npu._arguments import (
    CODES,
    DType,
    check_choice,
    check_dtype,
    check_shape,
    read_axis,
    read_dtype,
    refuse_given,
    sizes_from_ends,
)
from tilewright.npu._int4 import INT4, PACKED, pack, unpack


def npu_dynamic_quant(
    input: Tensor,  # noqa: A002
    *,
    smooth_scales: Tensor | None = None,
    group_index: Tensor | None = None,
    dst_type: DType | None = None,
    quant_mode: str = "pertoken",
    dst_type_max: float = 0.0,
) -> tuple[Tensor, Tensor]:
    """Quantize each row by its own largest magnitude, by `tilewright.dynamic_quant`.

    Args:
        input: [..., H], of a float dtype.
        smooth_scales: [H], or [G, H] with groups. It multiplies `input` first.
        group_index: [G] cumulative ends of the groups of rows.
        dst_type: int8, the default, float8_e4m3fn, or quint4x2 for int4 packed into int32 as
            [..., H / 8]. The last takes no groups.
        quant_mode: Only "pertoken".
        dst_type_max: Only 0, for the dtype's own maximum.

    Returns:
        The codes, and a float32 scale for each row [...].
    """
    function = "npu_dynamic_quant"
    check_choice(function, "quant_mode", quant_mode, ("pertoken",))
    check_choice(function, "dst_type_max", dst_type_max, (0.0,))
    dtype = read_dtype(function, "dst_type", dst_type, *CODES, INT4)
    if dtype == INT4:
        refuse_given(function, "for int4", group_index=group_index)
    if smooth_scales is None:
        refuse_given(function, "without smooth_scales", group_index=group_index)
    sizes = None
    if group_index is None:
        check_shape(function, "smooth_scales", smooth_scales, input.shape[-1:])
    else:
        sizes = sizes_from_ends(function, "group_index", group_index)
        check_shape(function, "smooth_scales", smooth_scales, [*sizes.shape, *input.shape[-1:]])
    if dtype == INT4:
        values = input if smooth_scales is None else ops.multiply(input, smooth_scales.float())
        scale = ops.divide(ops.max(ops.abs(values), -1, keepdims=True).float(), 7.0)
        return pack(function, "input", ops.quantize(values, scale)), scale.squeeze(-1)
    y, scale = ops.dynamic_quant(input, smooth_scale=smooth_scales, group_sizes=sizes, dtype=dtype)
    return y, scale.squeeze(-1)


def npu_group_quant(
    x: Tensor,
    scale: Tensor,
    group_index: Tensor,
    *,
    offset: Tensor | None = None,
    dst_dtype: DType | None = None,
) -> Tensor:
    """Round ``x * scale + offset`` with a scale for each group, by `tilewright.quantize`.

    Args:
        x: [T, H], of a float dtype.
        scale: [G, H].
        group_index: [G] cumulative ends of the groups of rows.
        offset: One value.
        dst_dtype: int8, the default, float8_e4m3fn, or quint4x2 for int4 packed into int32.
    """
    function = "npu_group_quant"
    dtype = read_dtype(function, "dst_dtype", dst_dtype, *CODES, INT4)
    check_shape(function, "offset", offset, [1], [])
    sizes = sizes_from_ends(function, "group_index", group_index)
    check_shape(function, "scale", scale, [*sizes.shape, *x.shape[-1:]])
    codes = torch.int8 if dtype == INT4 else dtype
    y: Tensor = ops.quantize(x, 1.0, offset, smooth_scale=scale, group_sizes=sizes, dtype=codes)
    return pack(function, "x", y) if dtype == INT4 else y


def npu_quantize(
    self: Tensor,
    scales: Tensor,
    zero_points: Tensor | None,
    dtype: DType,
    axis: int = 1,
    div_mode: bool = True,
) -> Tensor:
    """Round ``self / scales + zero_points`` and saturate, by `tilewright.quantize`.

    Args:
        self: float32, float16 or bfloat16.
        scales: One value, or one for each position on `axis`.
        zero_points: Likewise, of a float or an integer dtype.
        dtype: int8, float8_e4m3fn, quint4x2 for int4 packed into int32, or with `div_mode` also
            uint8 or int32. For qint8, quint8 and qint32 the result is a plain integer tensor.
        axis: Without `div_mode`, anything above -2 means the last axis, the default included.
        div_mode: False multiplies by `scales`.
    """
    function = "npu_quantize"
    wide_codes = (torch.uint8, torch.int32) if div_mode else ()
    dtype = read_dtype(function, "dtype", dtype, *CODES, INT4, *wide_codes)
    if dtype == INT4:
        codes = npu_quantize(self, scales, zero_points, torch.int8, axis, div_mode)
        return pack(function, "self", codes)
    if not div_mode:
        if axis < -2:
            raise tw.ArgumentError(f"{function}: axis={axis} is not supported with div_mode=False")
        axis = min(axis, -1)
    scales = _along(function, "scales", scales, self, axis)
    if zero_points is not None:
        zero_points = _along(function, "zero_points", zero_points, self, axis)
        if not zero_points.is_floating_point():
            zero_points = zero_points.float()

    y: Tensor
    if dtype in wide_codes:  # `quantize` has no such codes, but `cast` saturates too.
        y = ops.divide(self, scales.float())
        y = ops.cast(ops.round(y if zero_points is None else ops.add(y, zero_points)), dtype)
    elif div_mode:
        y = ops.quantize(self, scales, zero_points, dtype=dtype)
    elif scales.ndim == 1:
        columns = scales.expand(self.shape[-1:])
        y = ops.quantize(self, 1.0, zero_points, smooth_scale=columns, dtype=dtype)
    else:  # `smooth_scale` can't vary by row.
        y = ops.quantize(ops.multiply(self, scales.float()), 1.0, zero_points, dtype=dtype)
    return y


def npu_anti_quant(
    x: Tensor,
    scale: Tensor,
    *,
    offset: Tensor | None = None,
    dst_dtype: DType | None = None,
    src_dtype: DType | None = None,
) -> Tensor:
    """Compute ``(x + offset) * scale``, by `tilewright.dequantize`.

    Args:
        x: int8, float8_e4m3fn, or int4 packed into int32, which gives 8 times the columns.
        scale: Broadcasts to `x`. A vector that doesn't fit the last axis is for the one before.
        offset: Has the shape of `scale`.
        dst_dtype: float16, the default, bfloat16 or float32.
        src_dtype: Only the dtype of `x`, which for int4 may be given as quint4x2.
    """
    function = "npu_anti_quant"
    dtype = read_dtype(
        function, "dst_dtype", dst_dtype, torch.float16, torch.bfloat16, torch.float32
    )
    check_dtype(function, "x", x, *CODES, PACKED)
    read_dtype(function, "src_dtype", src_dtype, x.dtype, *([INT4] if x.dtype == PACKED else []))
    x = unpack(x)
    check_shape(function, "offset", offset, scale.shape)
    if scale.ndim == 1 and x.ndim > 1:
        check_shape(function, "scale", scale, [1], [x.shape[-1]], [x.shape[-2]])
        if scale.shape[0] != x.shape[-1]:
            scale = scale.unsqueeze(1)
    negated = None if offset is None else -offset.view(scale.shape)
    y: Tensor = ops.dequantize(x, scale, negated, dtype=dtype)
    return y


def _along(function: str, name: str, values: Tensor, x: Tensor, axis: int) -> Tensor:
    """Shape one value, or one for each position on an axis, so that it broadcasts to `x`."""
    if values.numel() == 1:
        return values.reshape(1)
    axis = read_axis(function, "axis", axis, x)
    shape = [x.shape[axis]] + [1] * (x.ndim - 1 - axis)
    check_shape(function, name, values, [1], shape[:1], [1] * axis + shape)
    return values.reshape(shape)
