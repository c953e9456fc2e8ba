"""Checks a grouped product's lists of tensors, and brings its factors to one dtype."""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import torch
from torch import Tensor

import tilewright as tw
from tilewright.npu import _operators as ops
from tilewright.npu._arguments import CODES, FLOATS, check_dtype, check_shape, refuse_given
from tilewright.npu._int4 import PACKED, unpack, unpack_weight

Tensors: TypeAlias = Sequence[Tensor]

FUNCTION = "npu_grouped_matmul"


class Operands(NamedTuple):
    """The lists of a call. One that wasn't given is empty."""

    x: Tensors
    weight: Tensors
    scale: Tensors
    per_token_scale: Tensors
    bias: Tensors


def listed(name: str, tensors: Tensors | None) -> Tensors:
    """Return an optional list of tensors, which is empty if it wasn't given."""
    if isinstance(tensors, Tensor):
        raise TypeError(f"{FUNCTION}: {name} must be a list of tensors")
    return tensors or ()


def check_lists(operands: Operands, antiquant_scale: Tensors, antiquant_offset: Tensors) -> None:
    """Check the lengths of the lists, and that the factors' dtypes go together."""
    x, weight, scale, row_scale, bias = operands
    if not x or not weight:
        raise tw.ArgumentError(f"{FUNCTION}: neither x nor weight may be an empty list")
    for name, tensors, owners in (
        ("scale", scale, weight),
        ("bias", bias, weight),
        ("per_token_scale", row_scale, x),
        ("antiquant_scale", antiquant_scale, weight),
        ("antiquant_offset", antiquant_offset, weight),
    ):
        if tensors and len(tensors) != len(owners):
            raise tw.ArgumentError(
                f"{FUNCTION}: {name} must be a list of {len(owners)}, got {len(tensors)}"
            )
    check_dtype(FUNCTION, "x", x[0], *CODES, PACKED, *FLOATS)
    if not antiquant_scale:
        refuse_given(FUNCTION, "without antiquant_scale", antiquant_offset=antiquant_offset or None)
    elif x[0].dtype not in FLOATS:
        refuse_given(FUNCTION, "unless x has a float dtype", antiquant_scale=antiquant_scale)
    if antiquant_scale:
        check_dtype(FUNCTION, "weight", weight[0], *CODES, PACKED)
    elif (x[0].dtype, weight[0].dtype) != (torch.int8, PACKED):
        check_dtype(FUNCTION, "weight", weight[0], x[0].dtype)
    for name, tensors in (("x", x), ("weight", weight)):
        for tensor in tensors:
            check_dtype(FUNCTION, name, tensor, tensors[0].dtype)


def widen(operands: Operands, antiquant_scale: Tensors, antiquant_offset: Tensors) -> Operands:
    """Unpack int4 to int8, and dequantize the weights that floats are multiplied by."""
    x, weight, scale, row_scale, bias = operands
    if weight[0].dtype == PACKED:
        if x[0].dtype == torch.int8:
            # An NPU multiplies x - 8, and takes 8 * (weight * scale).sum(K) as a bias to undo that.
            for correction in bias:
                check_dtype(FUNCTION, "bias", correction, *FLOATS)
            bias = ()
        x = [unpack(one) for one in x]
        owners = x if len(x) == len(weight) else [x[0]] * len(weight)
        weight = [unpack_weight(b, a.size(-1)) for a, b in zip(owners, weight, strict=True)]
    if antiquant_scale:
        offsets: Sequence[Tensor | None] = antiquant_offset or [None] * len(weight)
        weight = [
            _dequantize(codes, factor, offset, x[0].dtype)
            for codes, factor, offset in zip(weight, antiquant_scale, offsets, strict=True)
        ]
    return Operands(x, weight, scale, row_scale, bias)


def count_blocks(name: str, scale: Tensor, weight: Tensor) -> int:
    """Return the B of a [..., B, N] scale, which has a row for each equal block of K."""
    *groups, depth, columns = weight.shape
    blocks = scale.shape[-2] if scale.ndim == weight.ndim else 1
    check_shape(FUNCTION, name, scale, [*groups, columns], [*groups, blocks, columns])
    if blocks == 0 or depth % blocks:
        raise tw.ArgumentError(f"{FUNCTION}: the {blocks} blocks of {name} don't divide K={depth}")
    return blocks


def _dequantize(codes: Tensor, scale: Tensor, offset: Tensor | None, dtype: torch.dtype) -> Tensor:
    """Compute ``(codes + offset) * scale``."""
    if codes.ndim < 2:
        raise tw.ArgumentError(f"{FUNCTION}: weight must have two axes or more")
    blocks = count_blocks("antiquant_scale", scale, codes)
    check_shape(FUNCTION, "antiquant_offset", offset, scale.shape)
    *groups, depth, columns = codes.shape
    shape = [*groups, blocks, 1, columns]
    negated = None if offset is None else -offset.reshape(shape)
    codes = codes.view(*groups, blocks, depth // blocks, columns)
    weight: Tensor = ops.dequantize(codes, scale.reshape(shape), negated, dtype=dtype)
    return weight.flatten(-3, -2)
