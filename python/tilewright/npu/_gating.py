"""torch_npu's choices of experts."""

import torch
from torch import Tensor

from tilewright.npu import _operators as ops
from tilewright.npu._arguments import check_choice, check_dtype, check_shape, refuse_given


def npu_moe_gating_top_k(
    x: Tensor,
    k: int,
    *,
    bias: Tensor | None = None,
    input_ids: Tensor | None = None,
    tid2eid: Tensor | None = None,
    k_group: int = 1,
    group_count: int = 1,
    group_select_mode: int = 0,
    renorm: int = 0,
    norm_type: int = 0,
    out_flag: bool = False,
    routed_scaling_factor: float = 1.0,
    eps: float = 1e-20,
) -> tuple[Tensor, Tensor, Tensor]:
    """Choose each token's experts from its best groups, by `tilewright.moe_route`.

    Args:
        x: The logits [T, E], of a float dtype.
        k: How many experts each token gets.
        bias: [E]. It is added to the scores that choose, and not to the weights.
        input_ids: Not supported, like `tid2eid`.
        k_group: How many groups are chosen from.
        group_count: The experts come in this many equal groups.
        group_select_mode: 0 ranks a group by its best score, and 1 by the sum of its best two.
        renorm: 1 divides the chosen scores by their sum, which a sigmoid's always are.
        norm_type: 0 scores by softmax, and 1 by sigmoid.
        out_flag: Whether to compute the third result.
        routed_scaling_factor: Multiplies the weights.
        eps: Added to the sum that divides. Only the default, if there is such a sum.

    Returns:
        The weights [T, k] in the dtype of `x`, the int32 experts [T, k], and all the float32
        scores [T, E], which are uninitialized without `out_flag`.
    """
    function = "npu_moe_gating_top_k"
    refuse_given(function, input_ids=input_ids, tid2eid=tid2eid)
    check_choice(function, "group_select_mode", group_select_mode, (0, 1))
    check_choice(function, "renorm", renorm, (0, 1))
    check_choice(function, "norm_type", norm_type, (0, 1))
    check_shape(function, "bias", bias, x.shape[-1:])
    is_sigmoid, is_grouped = norm_type == 1, group_count != 1
    renormalize = is_sigmoid or renorm == 1
    if renormalize:
        check_choice(function, "eps", eps, (1e-20,))
    if not is_grouped:
        check_choice(function, "k_group", k_group, (1,))

    weights, experts = ops.moe_route(
        x,
        k,
        scoring="sigmoid" if is_sigmoid else "softmax",
        bias=bias,
        groups=group_count if is_grouped else None,
        top_groups=k_group if is_grouped else None,
        group_score=("top_two" if group_select_mode else "max") if is_grouped else None,
        renormalize=renormalize,
        scale=routed_scaling_factor,
    )
    if out_flag:
        scores = ops.sigmoid(x.float()) if is_sigmoid else ops.softmax(x.float())
    else:
        scores = x.new_empty(x.shape, dtype=torch.float32)
    return weights.to(x.dtype), experts, scores


def npu_moe_gating_top_k_softmax(
    x: Tensor, finished: Tensor | None = None, k: int = 1
) -> tuple[Tensor, Tensor, Tensor]:
    """Keep the largest values of each row's softmax, by `tilewright.moe_route`.

    Args:
        x: The logits [..., E], of a float dtype.
        finished: bool [...]. A row where it is set gets the expert E, which doesn't exist.
        k: How many experts each token gets.

    Returns:
        Three tensors of [..., k]: the values in the dtype of `x`, their int32 experts, and the
        int32 ``j * T + t`` for choice j of the t-th of T tokens.
    """
    function = "npu_moe_gating_top_k_softmax"
    check_shape(function, "finished", finished, x.shape[:-1])
    weights, experts = ops.moe_route(x, k, renormalize=False)
    if finished is not None:
        check_dtype(function, "finished", finished, torch.bool)
        experts = experts.masked_fill(finished.unsqueeze(-1), x.shape[-1])
    rows = torch.arange(experts.numel(), dtype=torch.int32, device=x.device)
    rows = rows.view(k, *x.shape[:-1]).movedim(0, -1).contiguous()
    return weights.to(x.dtype), experts, rows
