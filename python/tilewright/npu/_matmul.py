"""torch_npu's quantized matrix product, and the two ways that any product of codes is run."""

from collections.abc import Sequence

import torch
from torch import Tensor

import tilewright as tw
from tilewright.npu import _operators as ops
from tilewright.npu._arguments import (
    CODES,
    FLOATS,
    DType,
    check_dtype,
    check_own_dtype,
    check_shape,
    read_dtype,
    refuse_given,
)
from tilewright.npu._int4 import PACKED, unpack, unpack_weight
from tilewright.npu._scales import read_code_offset, read_scale

RESULTS = (torch.int8, torch.int32, *FLOATS)


def npu_quant_matmul(
    x1: Tensor,
    x2: Tensor,
    scale: Tensor,
    *,
    offset: Tensor | None = None,
    pertoken_scale: Tensor | None = None,
    bias: Tensor | None = None,
    output_dtype: DType | None = None,
    x1_dtype: DType | None = None,
    x2_dtype: DType | None = None,
    pertoken_scale_dtype: DType | None = None,
    scale_dtype: DType | None = None,
    group_sizes: Sequence[int] | None = None,
    y_scale: Tensor | None = None,
) -> Tensor:
    """Compute ``(x1 @ x2 + bias) * scale * pertoken_scale + offset``, by `tilewright.quant_matmul`.

    Args:
        x1: [..., M, K] of int8 or float8_e4m3fn, or int4 packed into int32 as [..., M, K / 8].
        x2: [..., K, N] of the same dtype, which for int4 is [..., K, N / 8] or [..., K / 8, N].
            ``weight.T`` of an [N, K] weight is the fastest.
        scale: [N] or [1], of a float dtype or packed into int64. An int32 result isn't scaled.
        offset: [N] or [1]. For an int8 result it is rounded to an integer from -256 to 255, and
            takes the place of one packed into `scale`. Not for an int32 result.
        pertoken_scale: [M].
        bias: [N], or [B, 1, N] for a result of [B, M, N]. A float one is added after the scales.
        output_dtype: int8, the default, int32 or a float dtype. float8 factors need the last.
        x1_dtype: Only the dtype that `x1` has, and likewise for the next three.
        group_sizes: Only zeros, for no blocks.
        y_scale: Not supported.
    """
    function = "npu_quant_matmul"
    blocks = group_sizes if any(group_sizes or ()) else None
    refuse_given(function, group_sizes=blocks, y_scale=y_scale)
    check_own_dtype(function, "x1_dtype", x1_dtype, [x1])
    check_own_dtype(function, "x2_dtype", x2_dtype, [x2])
    check_own_dtype(function, "pertoken_scale_dtype", pertoken_scale_dtype, [pertoken_scale])
    check_own_dtype(function, "scale_dtype", scale_dtype, [scale])
    check_dtype(function, "x1", x1, *CODES, PACKED)
    check_dtype(function, "x2", x2, x1.dtype)
    wanted = torch.int8 if output_dtype is None else output_dtype
    dtypes = FLOATS if x1.is_floating_point() else RESULTS
    dtype = read_dtype(function, "output_dtype", wanted, *dtypes)
    for name, operand in (("x1", x1), ("x2", x2)):
        if operand.ndim < 2:
            raise tw.ArgumentError(f"{function}: {name} must have two axes or more")
    if dtype == torch.int32:
        refuse_given(function, "for an int32 result", offset=offset, pertoken_scale=pertoken_scale)
    x1 = unpack(x1)
    x2 = unpack_weight(x2, x1.shape[-1])
    rows, columns = x1.shape[-2], x2.shape[-1]
    check_shape(function, "scale", scale, [columns], [1, columns], [1])
    check_shape(function, "offset", offset, [columns], [1, columns], [1])
    check_shape(function, "pertoken_scale", pertoken_scale, [rows], [rows, 1], x1.shape[:-1], [1])
    scale = scale.flatten()
    if pertoken_scale is not None and pertoken_scale.shape == (rows, 1):
        pertoken_scale = pertoken_scale.squeeze(1)

    if bias is None or bias.ndim < 3:
        check_shape(function, "bias", bias, [columns], [1, columns])
        bias = None if bias is None else bias.flatten()
        return scaled_product(x1, x2, scale, pertoken_scale, bias, dtype, offset)

    # Only a grouped product takes several biases, so each matrix of the batch becomes a group.
    batches = [operand.shape[0] for operand in (x1, x2) if operand.ndim > 2]
    if max(x1.ndim, x2.ndim) != 3:
        raise tw.ArgumentError(f"{function}: a bias for each matrix needs a result of three axes")
    batch = batches[-1] if batches[0] == 1 else batches[0]
    check_shape(function, "x2", x2, x2.shape[-2:], [1, *x2.shape[-2:]], [batch, *x2.shape[-2:]])
    check_shape(function, "bias", bias, [batch, 1, columns])
    if pertoken_scale is not None:
        pertoken_scale = pertoken_scale.expand(batch, rows).flatten()
    a, b = x1.expand(batch, -1, -1).flatten(0, 1), x2.expand(batch, -1, -1)
    sizes = x1.new_full([batch], rows, dtype=torch.int64)
    y = scaled_grouped_product(a, b, sizes, scale, pertoken_scale, bias.squeeze(1), dtype, offset)
    return y.view(batch, rows, columns)


def scaled_product(
    a: Tensor,
    b: Tensor,
    scale: Tensor | None,
    row_scale: Tensor | None,
    bias: Tensor | None,
    dtype: torch.dtype,
    offset: Tensor | None = None,
) -> Tensor:
    """Multiply matrices of codes, with torch_npu's meaning of `scale` for each dtype of result."""
    is_codes = dtype == torch.int8
    if offset is not None and not is_codes:
        wide = scaled_product(a, b, scale, row_scale, bias, torch.float32)
        return _add_offset(wide, offset, dtype)
    y: Tensor = ops.quant_matmul(
        a,
        b,
        row_scale,
        _column_scale(scale, dtype),
        bias=bias,
        out_dtype=dtype,
        out_scale=1.0 if is_codes else None,
        out_offset=read_code_offset(offset, scale) if is_codes else None,
    )
    return y


def scaled_grouped_product(
    a: Tensor,
    b: Tensor,
    sizes: Tensor,
    scale: Tensor | None,
    row_scale: Tensor | None,
    bias: Tensor | None,
    dtype: torch.dtype,
    offset: Tensor | None = None,
) -> Tensor:
    """Do as `scaled_product` for each group. `scale` is [G, N], or one vector for all groups."""
    is_codes = dtype == torch.int8
    y: Tensor = ops.grouped_matmul(
        a,
        b,
        sizes,
        a_scale=row_scale,
        b_scale=_column_scale(scale, dtype),
        bias=bias,
        out_dtype=torch.float32 if is_codes or offset is not None else dtype,
    )
    if is_codes:
        offset = read_code_offset(offset, scale)
        if offset is not None and offset.ndim == 1:
            offset = offset.unsqueeze(0)  # For all groups.
        y = ops.quantize(y, 1.0, offset, group_sizes=sizes)
    elif offset is not None:
        y = _add_offset(y, offset, dtype)
    return y


def _add_offset(y: Tensor, offset: Tensor, dtype: torch.dtype) -> Tensor:
    """Add an offset to a float32 product, and only then round it to a float `dtype`."""
    result: Tensor = ops.cast(ops.add(y, offset.float()), dtype)
    return result


def _column_scale(scale: Tensor | None, dtype: torch.dtype) -> Tensor | None:
    return None if scale is None or dtype == torch.int32 else read_scale(scale)
