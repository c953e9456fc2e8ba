"""torch_npu's gating and routing of tokens, against its formulas in float64."""

import pytest
import torch
from npu_support import FLOATS, Maker, assert_matches, dynamic, rounded, silu, wide

from tilewright import npu

TOKENS, WIDTH, EXPERTS, K = 9, 20, 6, 3


@pytest.fixture
def make(device):
    return Maker(device)


def best(values, count):
    return values.argsort(dim=-1, descending=True, stable=True)[..., :count]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(("norm_type", "renorm"), [(0, 0), (0, 1), (1, 0)])
@pytest.mark.parametrize(("groups", "kept"), [(1, 1), (8, 3)])
@pytest.mark.parametrize("mode", [0, 1])
@pytest.mark.parametrize("has_bias", [False, True])
def test_gating_top_k(make, dtype, norm_type, renorm, groups, kept, mode, has_bias):
    x = make.normal(TOKENS, 32, dtype=dtype)
    bias = make.positive(32, size=0.2, dtype=dtype) if has_bias else None
    y, experts, all_scores = npu.npu_moe_gating_top_k(
        x,
        5,
        bias=bias,
        k_group=kept,
        group_count=groups,
        group_select_mode=mode,
        renorm=renorm,
        norm_type=norm_type,
        out_flag=True,
        routed_scaling_factor=2.5,
    )
    scores = wide(x).sigmoid() if norm_type else wide(x).softmax(-1)
    ranks = (scores + wide(bias, 0)).view(TOKENS, groups, -1)
    best_groups = best(ranks.topk(mode + 1).values.sum(-1), kept)
    barred = torch.full((TOKENS, groups), -torch.inf).scatter(1, best_groups, 0)
    chosen = best((ranks + barred[..., None]).flatten(1), 5)
    weights = scores.gather(1, chosen)
    if norm_type or renorm:
        weights /= weights.sum(-1, keepdim=True)
    assert_matches(experts, chosen.int(), torch.int32)
    assert_matches(y, weights * 2.5, dtype)
    assert_matches(all_scores, scores, torch.float32)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("shape", [(6,), (2, 3)])
def test_gating_top_k_softmax(make, dtype, shape):
    x, finished = make.normal(*shape, 11, dtype=dtype), make.normal(*shape) > 0
    chosen = best(wide(x), 2)
    assert_matches(npu.npu_moe_gating_top_k_softmax(x, k=2)[1], chosen.int(), torch.int32)
    y, experts, rows = npu.npu_moe_gating_top_k_softmax(x, finished, 2)
    assert_matches(y, wide(x).softmax(-1).gather(-1, chosen), dtype)
    assert_matches(experts, torch.where(finished.cpu()[..., None], 11, chosen).int(), torch.int32)
    assert (rows.shape, rows.dtype) == (y.shape, torch.int32)
    assert rows.view(6, 2).tolist() == [[token, 6 + token] for token in range(6)]


def choices(make):
    """Includes the expert that a finished row gets."""
    return make.integers(TOKENS, K, limit=99) % (EXPERTS + 1)


def in_order(experts, first=0, end=EXPERTS):
    """Returns the active choices, sorted by expert."""
    flat = experts.flatten().tolist()
    return sorted((i for i, one in enumerate(flat) if first <= one < end), key=flat.__getitem__)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.int8, torch.float8_e4m3fn])
@pytest.mark.parametrize("active", [[], [2, 5]])
@pytest.mark.parametrize("kind", [0, 1])
def test_init_routing_sorts_rows_and_their_scales(make, dtype, active, kind):
    x, scale = make.codes(TOKENS, WIDTH).float().to(dtype), make.positive(TOKENS)
    experts = choices(make)
    rows, indices, groups, row_scale = npu.npu_moe_init_routing_v2(
        x,
        experts,
        scale=scale,
        expert_num=EXPERTS,
        expert_tokens_num_type=kind,
        expert_tokens_num_flag=True,
        active_expert_range=active,
        row_idx_type=kind,
    )
    order = in_order(experts, *active)
    tokens, unused = [i // K for i in order], TOKENS * K - len(order)
    assert (rows.dtype, indices.dtype, groups.dtype) == (dtype, torch.int32, torch.int64)
    assert wide(rows).tolist() == wide(x)[tokens].tolist() + [[0] * WIDTH] * unused
    assert row_scale.tolist() == scale[tokens].tolist() + [0] * unused
    counts = torch.stack([(experts == one).sum() for one in range(*active or [EXPERTS])])
    assert torch.equal(groups, counts if kind else counts.cumsum(0))
    places = [order.index(i) if i in order else -1 for i in range(TOKENS * K)]
    assert indices.tolist() == (order + [0] * unused if kind else places)


@pytest.mark.parametrize("smoothed", [0, 1, 4])
@pytest.mark.parametrize("active_num", [0, 5, 99])
def test_init_routing_quantizes_dynamically(make, smoothed, active_num):
    x, experts = make.normal(TOKENS, WIDTH, dtype=torch.float16), choices(make)
    smooth = make.positive(smoothed, WIDTH) if smoothed else None
    rows, _, _, scale = npu.npu_moe_init_routing_v2(
        x,
        experts,
        scale=smooth,
        active_num=active_num,
        expert_num=EXPERTS,
        quant_mode=1,
        active_expert_range=[1, 5],
    )
    length = min(active_num or TOKENS * K, TOKENS * K)
    assert (len(rows), len(scale)) == (length, length)
    order = in_order(experts, 1, 5)[:length]
    values = wide(x)[[i // K for i in order]]
    if smoothed:
        values *= wide(smooth).expand(4, -1)[experts.cpu().flatten()[order] - 1]
    expected, expected_scale = dynamic(values)
    assert_matches(rows[: len(order)], expected, torch.int8)
    assert_matches(scale[: len(order)], expected_scale, torch.float32)


def test_init_routing_quantizes_statically(make):
    x, experts = make.normal(TOKENS, WIDTH), choices(make)
    scale, offset = make.tensor([30.0]), make.tensor([-2.5])
    rows = npu.npu_moe_init_routing_v2(
        x, experts, scale=scale, offset=offset, expert_num=EXPERTS, quant_mode=0
    )[0]
    tokens = [i // K for i in in_order(experts)]
    assert_matches(rows[: len(tokens)], rounded(wide(x)[tokens] * 30 - 2.5), torch.int8)


@pytest.mark.parametrize("dtype", FLOATS)
def test_token_unpermute(make, dtype):
    rows, probs = make.positive(7, WIDTH, dtype=dtype), make.positive(3, 2, dtype=dtype)
    indices = make.tensor([4, 0, -1, 6, 2, 2], torch.int32)
    gathered = wide(rows)[indices.cpu()] * (indices.cpu() >= 0)[:, None]
    assert_matches(npu.npu_moe_token_unpermute(rows, indices), gathered, dtype)
    expected = (gathered.view(3, 2, WIDTH) * wide(probs)[..., None]).sum(1)
    assert_matches(npu.npu_moe_token_unpermute(rows, indices, probs), expected, dtype)


@pytest.mark.parametrize("tokens", [0, TOKENS])
def test_the_shards_of_a_mixture_add_up_to_its_formula(make, tokens):
    x, logits = make.positive(tokens, WIDTH), make.normal(tokens, EXPERTS)
    weight = make.positive(EXPERTS, WIDTH, 8, size=0.1)
    probs, experts, _ = npu.npu_moe_gating_top_k_softmax(logits, k=K)
    total = 0
    for first, end in ((0, 2), (2, EXPERTS)):
        rows, places, counts, _ = npu.npu_moe_init_routing_v2(
            x,
            experts,
            active_num=tokens * K,
            expert_num=EXPERTS,
            expert_tokens_num_type=1,
            expert_tokens_num_flag=True,
            active_expert_range=[first, end],
        )
        [products] = npu.npu_grouped_matmul(
            [rows], [weight[first:end]], group_list=counts, group_list_type=1, split_item=2
        )
        total += npu.npu_moe_token_unpermute(npu.npu_swiglu(products), places, probs)
    chosen = best(wide(logits), K)
    gate, linear = torch.einsum("th,tkhn->tkn", wide(x), wide(weight)[chosen]).chunk(2, -1)
    expected = silu(gate) * linear * wide(logits).softmax(-1).gather(1, chosen)[..., None]
    assert_matches(total, expected.sum(1), torch.float32)
