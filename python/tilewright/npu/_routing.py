"""torch_npu's moves of tokens to their experts and back."""

from collections.abc import Sequence

import torch
from torch import Tensor

import tilewright as tw
from tilewright.npu import _operators as ops
from tilewright.npu._arguments import check_choice, check_shape, refuse_given

ROUTING = "npu_moe_init_routing_v2"


def npu_moe_init_routing_v2(
    x: Tensor,
    expert_idx: Tensor,
    *,
    scale: Tensor | None = None,
    offset: Tensor | None = None,
    active_num: int = -1,
    expert_capacity: int = -1,  # noqa: ARG001
    expert_num: int = -1,
    drop_pad_mode: int = 0,
    expert_tokens_num_type: int = 0,
    expert_tokens_num_flag: bool = False,  # noqa: ARG001
    quant_mode: int = -1,
    active_expert_range: Sequence[int] | None = (),
    row_idx_type: int = 0,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Copy each token once for each of its experts, in their order, by `tilewright.moe_permute`.

    Args:
        x: [T, H]. Of a float dtype if it is to be quantized.
        expert_idx: [T, K]. A choice outside the active range is skipped.
        scale: Without quantization, [T], which is sorted with the rows. For a static one, [1].
            For a dynamic one, [1, H] or a row for each active expert. Both multiply `x`.
        offset: [1], added in a static quantization.
        active_num: If positive, the most rows to return.
        expert_capacity: Has no meaning when `drop_pad_mode` is 0.
        expert_num: How many experts there are. It must be given.
        drop_pad_mode: Only 0, which drops no token.
        expert_tokens_num_type: 0 gives cumulative ends, and 1 counts.
        expert_tokens_num_flag: Asks for the third result, which is computed anyway.
        quant_mode: -1 is none, 0 is static, and 1 dynamic. The codes are int8.
        active_expert_range: The first active expert, and the one after the last. By default all.
        row_idx_type: 0 gives each choice's row, or -1. 1 gives each row's choice, as ``t * K + j``.

    Returns:
        The rows [T * K, H], the int32 indices [T * K], the int64 ends or counts of the active
        experts, and a float32 scale for each row, which is uninitialized if the rows have none.
    """
    check_choice(ROUTING, "drop_pad_mode", drop_pad_mode, (0,))
    check_choice(ROUTING, "expert_tokens_num_type", expert_tokens_num_type, (0, 1))
    check_choice(ROUTING, "quant_mode", quant_mode, (-1, 0, 1))
    check_choice(ROUTING, "row_idx_type", row_idx_type, (0, 1))
    if x.ndim != 2 or expert_idx.ndim != 2 or x.shape[0] != expert_idx.shape[0]:
        raise tw.ArgumentError(
            f"{ROUTING}: x must be [T, H] and expert_idx [T, K], "
            f"got {list(x.shape)} and {list(expert_idx.shape)}"
        )
    experts, count = _among_active(expert_idx, expert_num, active_expert_range)
    tokens, width = x.shape
    if quant_mode == 0:
        x = _quantize_statically(x, scale, offset)
    else:
        refuse_given(ROUTING, "unless quant_mode=0", offset=offset)
        shapes = ([1, width], [count, width]) if quant_mode == 1 else ([tokens], [tokens, 1])
        check_shape(ROUTING, "scale", scale, *shapes)

    rows, indices, counts = ops.moe_permute(x, experts, count)
    if quant_mode == 1:
        smooth = None if scale is None else scale.expand(count, width)
        sizes = None if scale is None else counts
        rows, row_scale = ops.dynamic_quant(rows, smooth_scale=smooth, group_sizes=sizes)
    elif quant_mode == -1 and scale is not None:
        row_scale = ops.moe_permute(scale.float().reshape(tokens, 1), experts, count)[0]
    else:
        row_scale = x.new_empty(rows.shape[0], dtype=torch.float32)
    if row_idx_type == 1:
        choices = torch.arange(experts.numel(), dtype=torch.int32, device=x.device)
        indices = ops.moe_permute(choices.unsqueeze(1), experts.reshape(-1, 1), count)[0]
    if active_num > 0:
        rows, row_scale = rows[:active_num], row_scale[:active_num]
    groups = counts.long() if expert_tokens_num_type == 1 else counts.cumsum(0)
    return rows, indices.flatten(), groups, row_scale.flatten()


def npu_moe_token_unpermute(
    permuted_tokens: Tensor,
    sorted_indices: Tensor,
    probs: Tensor | None = None,
    padded_mode: bool = False,
    restore_shape: Sequence[int] | None = None,
) -> Tensor:
    """Add up each token's weighted rows, by `tilewright.moe_combine`.

    Args:
        permuted_tokens: [R, H], of a float dtype. The result is [T, H] of the same.
        sorted_indices: [T * K]: each choice's row. One that is out of range, as -1 is, is skipped.
        probs: [T, K]. Without it, K is 1 and the rows are only gathered.
        padded_mode: Not supported, like `restore_shape`.
    """
    function = "npu_moe_token_unpermute"
    check_choice(function, "padded_mode", padded_mode, (False,))
    refuse_given(function, restore_shape=restore_shape)
    choices = sorted_indices if probs is None else probs
    check_shape(function, "sorted_indices", sorted_indices, [choices.numel()])
    y: Tensor
    if probs is None:
        y = ops.index_select(permuted_tokens, sorted_indices)
    elif probs.ndim == 2:
        y = ops.moe_combine(permuted_tokens, sorted_indices.reshape(probs.shape), probs)
    else:
        raise tw.ArgumentError(f"{function}: probs must be [T, K], got {list(probs.shape)}")
    return y


def _among_active(experts: Tensor, total: int, active: Sequence[int] | None) -> tuple[Tensor, int]:
    """Number the active experts from 0 and all others as -1, and say how many are active."""
    if total < 1:
        raise tw.ArgumentError(f"{ROUTING}: expert_num must be positive, got {total}")
    active = active or (0, total)
    if len(active) != 2 or not 0 <= active[0] < active[1] <= total:
        raise tw.ArgumentError(
            f"{ROUTING}: active_expert_range must be a start and a later end from 0 to {total}, "
            f"got {list(active)}"
        )
    first, count = active[0], active[1] - active[0]
    if first:
        experts = experts - first
    return experts.masked_fill(experts.clamp(0, count - 1) != experts, -1), count


def _quantize_statically(x: Tensor, scale: Tensor | None, offset: Tensor | None) -> Tensor:
    if scale is None:
        raise tw.ArgumentError(f"{ROUTING}: quant_mode=0 needs a scale")
    check_shape(ROUTING, "scale", scale, [1])
    check_shape(ROUTING, "offset", offset, [1])
    codes: Tensor = ops.quantize(x, 1.0, offset, smooth_scale=scale.expand(x.shape[1]))
    return codes
