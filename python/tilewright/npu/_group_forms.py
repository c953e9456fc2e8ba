"""Runs a grouped product in each of the forms that torch_npu's lists of tensors can take."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor

import tilewright as tw
from tilewright.npu import _operators as ops
from tilewright.npu._arguments import CODES, FLOATS, check_shape, read_dtype, refuse_given
from tilewright.npu._group_operands import FUNCTION, Operands, Tensors, count_blocks
from tilewright.npu._matmul import scaled_grouped_product, scaled_product


def check_groups(function: str, x: Tensor, weight: Tensor, group_list: Tensor) -> None:
    """Check that [M, K] rows, [G, K, N] weights and a list of G groups fit each other."""
    if x.ndim != 2 or weight.ndim != 3 or x.shape[1] != weight.shape[1]:
        raise tw.ArgumentError(
            f"{function}: x must be [M, K] and weight [G, K, N], "
            f"got {list(x.shape)} and {list(weight.shape)}"
        )
    check_shape(function, "group_list", group_list, weight.shape[:1])


def multiply_together(operands: Operands, sizes: Tensor, dtype: torch.dtype) -> Tensor:
    """Run one product for all groups of a single `x`, whose `sizes` stay on the device."""
    x, is_stacked = operands.x[0], _is_stacked(operands)
    weight = _stack("weight", operands.weight, is_stacked)
    scale = _stack("scale", operands.scale, is_stacked) if operands.scale else None
    bias = _stack("bias", operands.bias, is_stacked) if operands.bias else None
    row_scale = operands.per_token_scale[0] if operands.per_token_scale else None
    check_groups(FUNCTION, x, weight, sizes)
    groups, _, columns = weight.shape
    check_shape(FUNCTION, "bias", bias, [groups, columns])
    check_shape(FUNCTION, "per_token_scale", row_scale, x.shape[:1], [x.shape[0], 1], [1])
    y: Tensor
    if x.dtype not in CODES:
        y = ops.grouped_matmul(x, weight, sizes, bias=bias, out_dtype=dtype)
        return y
    if scale is not None and scale.ndim == 3:
        if count_blocks("scale", scale, weight) > 1:
            refuse_given(FUNCTION, "with a scale for each block", bias=bias)
            return _add_up_blocks(x, weight, sizes, scale, row_scale, dtype)
        scale = scale.squeeze(1)
    check_shape(FUNCTION, "scale", scale, [groups, columns], [groups, 1], [groups])
    if scale is not None:
        scale = (scale.unsqueeze(1) if scale.ndim == 1 else scale).expand(groups, columns)
    return scaled_grouped_product(x, weight, sizes, scale, row_scale, bias, dtype)


def multiply_apart(
    operands: Operands,
    group_list: Tensor | Sequence[int] | None,
    is_counts: bool,
    dtype: torch.dtype,
) -> list[Tensor]:
    """Run a product for each group, when the host knows their sizes."""
    x, weight, scale, row_scale, bias = operands
    if _is_stacked(operands):
        weight, scale, bias = (
            tensors[0].unbind() if tensors else () for tensors in (weight, scale, bias)
        )
    if isinstance(group_list, Tensor):  # It can only repeat what the shapes of `x` say.
        check_shape(FUNCTION, "group_list", group_list, [len(x)])
    elif group_list:
        sizes = list(group_list) if is_counts else [b - a for a, b in pairwise([0, *group_list])]
        rows = [one.shape[0] for one in x]
        if min(sizes) < 0 or rows not in (sizes, [sum(sizes)]):
            raise tw.ArgumentError(
                f"{FUNCTION}: group_list={list(group_list)} doesn't divide the rows of x, {rows}"
            )
        if len(x) == 1:
            x = x[0].split_with_sizes(sizes)
            if row_scale:
                check_shape(FUNCTION, "per_token_scale", row_scale[0], rows, [*rows, 1])
                row_scale = row_scale[0].split_with_sizes(sizes)
    for name, tensors in (("x", x), ("scale", scale or weight), ("bias", bias or weight)):
        if len(tensors) != len(weight):
            raise tw.ArgumentError(
                f"{FUNCTION}: {name} has {len(tensors)} groups, but weight has {len(weight)}"
            )

    results = []
    for group, (a, b) in enumerate(zip(x, weight, strict=True)):
        b_scale, a_scale, addend = (one[group] if one else None for one in (scale, row_scale, bias))
        if a.dtype in CODES:
            columns = b.size(-1)
            check_shape(FUNCTION, "scale", b_scale, [columns], [1, columns], [columns, 1], [1], [])
            b_scale = None if b_scale is None else b_scale.flatten()
            results.append(scaled_product(a, b, b_scale, a_scale, addend, dtype))
        else:
            results.append(ops.matmul(a, b, bias=addend, out_dtype=dtype))
    return results


def _add_up_blocks(
    x: Tensor,
    weight: Tensor,
    sizes: Tensor,
    scale: Tensor,
    row_scale: Tensor | None,
    dtype: torch.dtype,
) -> Tensor:
    """Add up a float32 product for each block of K that a [G, B, N] `scale` has a row for."""
    read_dtype(FUNCTION, "output_dtype", dtype, *FLOATS)
    blocks, total = scale.shape[1], None
    for a, b, factor in zip(
        x.chunk(blocks, 1), weight.chunk(blocks, 1), scale.unbind(1), strict=True
    ):
        term = scaled_grouped_product(a, b, sizes, factor, row_scale, None, torch.float32)
        total = term if total is None else ops.add(total, term)
    y: Tensor = ops.cast(total, dtype)
    return y


def _is_stacked(operands: Operands) -> bool:
    return len(operands.weight) == 1 and operands.weight[0].ndim == 3


def _stack(name: str, tensors: Tensors, is_stacked: bool) -> Tensor:
    """Return one tensor with a first axis of G, which is a copy if each group had its own."""
    if is_stacked:
        return tensors[0]
    for tensor in tensors:
        check_shape(FUNCTION, name, tensor, tensors[0].shape)
    return torch.stack(list(tensors))
