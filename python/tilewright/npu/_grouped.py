"""torch_npu's grouped matrix products, as for the experts of a mixture."""

from collections.abc import Sequence

import torch
from torch import Tensor

import tilewright as tw
from tilewright.npu import _operators as ops
from tilewright.npu._arguments import (
    FLOATS,
    DType,
    check_choice,
    check_dtype,
    check_own_dtype,
    check_shape,
    read_dtype,
    refuse_given,
    sizes_from_ends,
)
from tilewright.npu._group_forms import check_groups, multiply_apart, multiply_together
from tilewright.npu._group_operands import FUNCTION, Operands, Tensors, check_lists, listed, widen
from tilewright.npu._matmul import RESULTS
from tilewright.npu._scales import read_scale


def npu_grouped_matmul(
    x: Tensors,
    weight: Tensors,
    *,
    bias: Tensors | None = None,
    scale: Tensors | None = None,
    offset: Tensors | None = None,
    antiquant_scale: Tensors | None = None,
    antiquant_offset: Tensors | None = None,
    per_token_scale: Tensors | None = None,
    group_list: Tensor | Sequence[int] | None = None,
    activation_input: Tensors | None = None,
    activation_quant_scale: Tensors | None = None,
    activation_quant_offset: Tensors | None = None,
    split_item: int | None = 0,
    group_type: int | None = None,
    group_list_type: int | None = 0,
    act_type: int | None = 0,
    output_dtype: DType | None = None,
    tuning_config: Sequence[int] | None = None,  # noqa: ARG001
    x_dtype: DType | None = None,
    weight_dtype: DType | None = None,
    scale_dtype: DType | None = None,
    per_token_scale_dtype: DType | None = None,
) -> list[Tensor]:
    """Multiply each group of rows by its own weight, by `tilewright.grouped_matmul`.

    That takes one `x` and a tensor for `group_list`. Other forms run a product for each group.
    The arguments that aren't described here are supported only at their defaults.

    Args:
        x: One [M, K] tensor, or one for each group. Of a float dtype, int8, float8_e4m3fn, or int4
            packed into int32.
        weight: One [G, K, N] tensor, or a [K, N] one for each group, of the dtype of `x`. It may
            be int4 for an int8 `x`, and any of the codes with `antiquant_scale`.
        bias: One for each weight, [G, N] or [N]. As for `npu_quant_matmul`, like `scale`. For int8
            times int4 it is an NPU's correction term, which isn't needed or added.
        scale: For codes: likewise, or with a single value for each group. With a tensor
            `group_list` it may be [G, B, N], for B equal blocks of K.
        antiquant_scale: For a float `x`: one for each weight, [G, N] or [N], or [G, B, N] or
            [B, N]. The weight is then ``(weight + antiquant_offset) * antiquant_scale``.
        antiquant_offset: Has the shape of `antiquant_scale`.
        per_token_scale: For codes: an [M] tensor for each `x`.
        group_list: [G], which divides the rows of a single `x`.
        split_item: 0 and 1 give a result for each group, and 2 and 3 one for all.
        group_type: 0 groups rows, and -1 is no grouping. By default, `group_list` decides.
        group_list_type: 0 for cumulative ends, and 1 for counts.
        output_dtype: By default that of `x`. A float dtype or, for int8 factors, int8 or int32.
        tuning_config: A hint for an NPU's tiling, which changes no result.
        x_dtype: Only the dtype that `x` has, and likewise for the next three.
    """
    refuse_given(
        FUNCTION,
        offset=listed("offset", offset) or None,
        activation_input=listed("activation_input", activation_input) or None,
        activation_quant_scale=listed("activation_quant_scale", activation_quant_scale) or None,
        activation_quant_offset=listed("activation_quant_offset", activation_quant_offset) or None,
    )
    check_choice(FUNCTION, "split_item", split_item, (None, 0, 1, 2, 3))
    check_choice(FUNCTION, "group_type", group_type, (None, -1, 0))
    check_choice(FUNCTION, "group_list_type", group_list_type, (None, 0, 1))
    check_choice(FUNCTION, "act_type", act_type, (None, 0))
    operands = Operands(
        listed("x", x),
        listed("weight", weight),
        listed("scale", scale),
        listed("per_token_scale", per_token_scale),
        listed("bias", bias),
    )
    antiquant_scale = listed("antiquant_scale", antiquant_scale)
    antiquant_offset = listed("antiquant_offset", antiquant_offset)
    check_lists(operands, antiquant_scale, antiquant_offset)
    for name, value, tensors in (
        ("x_dtype", x_dtype, operands.x),
        ("weight_dtype", weight_dtype, operands.weight),
        ("scale_dtype", scale_dtype, operands.scale),
        ("per_token_scale_dtype", per_token_scale_dtype, operands.per_token_scale),
    ):
        check_own_dtype(FUNCTION, name, value, tensors)
    dtype = _result_dtype(operands, output_dtype)
    operands = widen(operands, antiquant_scale, antiquant_offset)
    is_joined, is_counts = split_item in (2, 3), group_list_type == 1

    if isinstance(group_list, Tensor) and len(x) == 1:
        # A result for each group would need the sizes on the host.
        if not is_joined or group_type == -1:
            raise tw.ArgumentError(
                f"{FUNCTION}: a tensor group_list needs split_item 2 or 3 and group_type 0, "
                f"got split_item={split_item} and group_type={group_type}"
            )
        sizes = group_list if is_counts else sizes_from_ends(FUNCTION, "group_list", group_list)
        return [multiply_together(operands, sizes, dtype)]

    results = multiply_apart(operands, group_list, is_counts, dtype)
    if is_joined and any(y.shape[1:] != results[0].shape[1:] for y in results):
        raise tw.ArgumentError(f"{FUNCTION}: split_item={split_item} needs weights of one width")
    return [torch.cat(results)] if is_joined else results


def npu_grouped_matmul_swiglu_quant(
    x: Tensor,
    weight: Tensor,
    group_list: Tensor,
    weight_scale: Tensor,
    x_scale: Tensor,
    *,
    bias: Tensor | None = None,
    offset: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """Run `tilewright.grouped_matmul` to int32, then `tilewright.dequant_swiglu_quant`.

    Args:
        x: int8 [M, K].
        weight: int8 [G, K, N], whose first N / 2 columns give the gate. One of five axes, as
            `tilewright.to_nz` lays it out, is converted on every call.
        group_list: [G] cumulative ends of the groups of rows.
        weight_scale: [G, N], of a float dtype or packed into int64.
        x_scale: [M].
        bias: Not supported, like `offset`.

    Returns:
        The int8 codes [M, N / 2], their float32 scales [M], and an uninitialized float32 tensor of
        no axes, which torch_npu reserves for an offset.
    """
    function = "npu_grouped_matmul_swiglu_quant"
    refuse_given(function, bias=bias, offset=offset)
    check_dtype(function, "x", x, torch.int8)
    check_dtype(function, "weight", weight, torch.int8)
    weight_scale = read_scale(weight_scale)
    check_dtype(function, "weight_scale", weight_scale, *FLOATS)
    if weight.ndim == 5:
        weight = ops.from_nz(weight, (x.shape[-1], weight_scale.shape[-1]))
    check_groups(function, x, weight, group_list)
    check_shape(function, "weight_scale", weight_scale, [weight.shape[0], weight.shape[2]])
    check_shape(function, "x_scale", x_scale, x.shape[:1], [x.shape[0], 1])
    sizes = sizes_from_ends(function, "group_list", group_list)
    y, scale = ops.dequant_swiglu_quant(
        ops.grouped_matmul(x, weight, sizes, out_dtype=torch.int32),
        weight_scale=weight_scale,
        activation_scale=x_scale,
        group_sizes=sizes,
    )
    return y, scale.squeeze(-1), scale.new_empty(())


def _result_dtype(operands: Operands, output_dtype: DType | None) -> torch.dtype:
    """Return the result's dtype, having refused the scales that it can't take."""
    x, scale, row_scale = operands.x[0], operands.scale or None, operands.per_token_scale or None
    if x.dtype in FLOATS:
        refuse_given(FUNCTION, "if x has a float dtype", scale=scale, per_token_scale=row_scale)
    wanted = x.dtype if output_dtype is None else output_dtype
    dtypes = RESULTS if x.dtype == operands.weight[0].dtype == torch.int8 else FLOATS
    dtype = read_dtype(FUNCTION, "output_dtype", wanted, *dtypes)
    if dtype == torch.int32:
        refuse_given(FUNCTION, "for an int32 result", per_token_scale=row_scale)
    return dtype
