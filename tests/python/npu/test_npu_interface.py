"""torch_npu's spellings of arguments, the refused options, and compiled and captured calls."""

import pytest
import torch
from npu_support import ENDS, SIZES, Maker

import tilewright as tw
from tilewright import npu


def valid_calls(make):
    """Arguments for each function. Twelve rows of eight make four groups."""
    x, codes, vector = make.normal(12, 8), make.codes(12, 8), make.positive(8)
    weight, scales, ends = make.codes(4, 8, 8), make.positive(4, 8, size=0.01), make.tensor(ENDS)
    experts = make.integers(12, 2, limit=99) % 4
    return {
        "npu_add_rms_norm": {"x1": x, "x2": x, "gamma": vector},
        "npu_add_rms_norm_dynamic_quant": {
            "x1": x,
            "x2": x,
            "gamma": vector,
            "output_mask": [True, True],
        },
        "npu_add_rms_norm_quant": {
            "x1": x,
            "x2": x,
            "gamma": vector,
            "scales1": scales[0],
            "scales2": scales[1],
        },
        "npu_anti_quant": {"x": codes, "scale": vector, "offset": vector},
        "npu_clipped_swiglu": {"x": x},
        "npu_dequant_swiglu_quant": {"x": x, "group_index": make.tensor(SIZES), "quant_mode": 1},
        "npu_dynamic_quant": {"input": x, "smooth_scales": scales, "group_index": ends},
        "npu_group_quant": {"x": x, "scale": scales * 900, "group_index": ends},
        "npu_grouped_matmul": {
            "x": [codes],
            "weight": [weight],
            "scale": [scales],
            "group_list": ends,
            "split_item": 2,
            "group_type": 0,
        },
        "npu_grouped_matmul_swiglu_quant": {
            "x": codes,
            "weight": weight,
            "group_list": ends,
            "weight_scale": scales,
            "x_scale": make.positive(12, size=0.01),
        },
        "npu_moe_gating_top_k": {
            "x": x,
            "k": 2,
            "bias": vector,
            "k_group": 2,
            "group_count": 4,
            "norm_type": 1,
            "out_flag": True,
        },
        "npu_moe_gating_top_k_softmax": {"x": x, "finished": x[:, 0] > 0, "k": 2},
        "npu_moe_init_routing_v2": {
            "x": x,
            "expert_idx": experts,
            "scale": scales[:3],
            "expert_num": 4,
            "quant_mode": 1,
            "active_expert_range": [1, 4],
            "row_idx_type": 1,
        },
        "npu_moe_token_unpermute": {
            "permuted_tokens": x,
            "sorted_indices": experts.flatten(),
            "probs": x[:, :2],
        },
        "npu_quant_matmul": {"x1": codes, "x2": weight[0], "scale": scales[0]},
        "npu_quantize": {"self": x, "scales": vector, "zero_points": None, "dtype": torch.qint8},
        "npu_rms_norm": {"self": x, "gamma": vector},
        "npu_rotary_mul": {"input": x, "r1": vector, "r2": x},
        "npu_swiglu": {"input": x, "dim": 0},
        "npu_swiglu_quant": {"x": x, "smooth_scales": scales[:, 0] * 900, "group_index": ends},
        "npu_trans_quant_param": {"scale": vector, "offset": vector, "round_mode": 1},
        "npu_transpose": {"self": x, "perm": (1, 0)},
    }


def packed_calls(make):
    """The same for the functions that take or give int4."""
    calls, words = valid_calls(make), make.integers(4, 8, 1, limit=2**31)
    changes = {
        "npu_anti_quant": {"x": words},
        "npu_dynamic_quant": {"smooth_scales": None, "group_index": None, "dst_type": INT4},
        "npu_group_quant": {"dst_dtype": INT4},
        "npu_grouped_matmul": {
            "weight": [words],
            "scale": [make.positive(4, 2, 8)],
            "output_dtype": torch.float16,
        },
        "npu_quant_matmul": {"x1": words[0], "x2": words[1].T},
        "npu_quantize": {"dtype": INT4},
    }
    return {function: calls[function] | change for function, change in changes.items()}


def antiquant_calls(make):
    call, scale = valid_calls(make)["npu_grouped_matmul"], make.positive(4, 2, 8)
    change = {"x": [make.normal(12, 8)], "scale": None, "antiquant_scale": [scale]}
    return {"npu_grouped_matmul": call | change}


ALL_CALLS = [valid_calls, packed_calls, antiquant_calls]
ONE, WRONG, INT4 = torch.ones(1), torch.ones(5), torch.quint4x2
PACKED = torch.ones(12, 8, dtype=torch.int32)
FP8 = torch.ones(4, 8, 8).to(torch.float8_e4m3fn)
# Changes to a valid call. The error must name the first.
REFUSED = {
    "npu_add_rms_norm": [{"x2": WRONG}, {"x2": torch.ones(12, 8).half()}, {"gamma": WRONG}],
    "npu_add_rms_norm_dynamic_quant": [
        {"y_dtype": INT4},
        {"beta": WRONG},
        {"output_mask": [False, False]},
        {"output_mask": [True]},
        {"smooth_scale1": torch.ones(8), "output_mask": [False, True]},
        {"smooth_scale2": torch.ones(8), "output_mask": None},
    ],
    "npu_add_rms_norm_quant": [
        {"axis": 0},
        {"dst_type": INT4},
        {"scales1": WRONG},
        {"beta": WRONG},
        {"zero_points2": ONE, "scales2": None},
    ],
    "npu_anti_quant": [
        {"x": PACKED.long()},
        {"src_dtype": INT4},
        {"dst_dtype": torch.int8},
        {"offset": ONE},
        {"scale": WRONG, "offset": None},
    ],
    "npu_clipped_swiglu": [{"x": WRONG}, {"dim": 2}, {"limit": 0.0}, {"group_index": PACKED}],
    "npu_dequant_swiglu_quant": [
        {"quant_mode": 2},
        {"dst_type": 290},
        {"round_mode": 1},
        {"activate_dim": 0},
        {"swiglu_mode": 3},
        {"quant_scale": WRONG},
        {"clamp_limit": 0.0, "swiglu_mode": 1},
        {"bias": torch.ones(8)},
        {"quant_offset": ONE, "group_index": None},
        {"quant_offset": ONE, "quant_mode": 0},
    ],
    "npu_dynamic_quant": [
        {"group_index": torch.tensor(ENDS), "dst_type": INT4},
        {"input": WRONG, "dst_type": INT4, "smooth_scales": None, "group_index": None},
        {"dst_type": torch.float8_e5m2},
        {"quant_mode": "perchannel"},
        {"quant_mode": "pertensor"},
        {"dst_type_max": 15.0},
        {"smooth_scales": None},
        {"smooth_scales": WRONG},
        {"group_index": torch.tensor([ENDS])},
    ],
    "npu_group_quant": [{"dst_dtype": 290}, {"offset": WRONG}, {"scale": WRONG}],
    "npu_grouped_matmul": [
        {"offset": [ONE]},
        {"antiquant_scale": [ONE]},
        {"antiquant_offset": [ONE]},
        {"activation_input": [ONE]},
        {"activation_quant_scale": [ONE]},
        {"activation_quant_offset": [ONE]},
        {"x_dtype": 290},
        {"weight_dtype": 290},
        {"scale_dtype": 293},
        {"per_token_scale_dtype": 293},
        {"split_item": 0},
        {"split_item": 4},
        {"group_type": -1},
        {"group_type": 2},
        {"group_list_type": 2},
        {"act_type": 1},
        {"output_dtype": torch.int64},
        {"x": []},
        {"x": [PACKED.long()]},
        {"output_dtype": None, "weight": [PACKED[:4, :, None]]},
        {"output_dtype": None, "x": [FP8[0]], "weight": [FP8]},
        {"output_dtype": torch.int8, "scale": [torch.ones(4, 2, 8)]},
        {"scale": [torch.ones(4, 3, 8)]},
        {"scale": [torch.ones(4, 2, 8)], "group_list": ENDS},
        {"bias": [torch.ones(4, 8)], "scale": [torch.ones(4, 2, 8)]},
        {"bias": [PACKED[:4]], "weight": [PACKED[:4, :, None]], "output_dtype": torch.float16},
        {"antiquant_scale": [WRONG], "x": [torch.ones(12, 8)], "scale": None},
        {"weight": [torch.ones(4, 8, 8)]},
        {"scale": [WRONG]},
        {"scale": [ONE], "x": [torch.ones(12, 8)], "weight": [torch.ones(4, 8, 8)]},
        {"bias": [ONE, ONE]},
        {"per_token_scale": [torch.ones(12)], "output_dtype": torch.int32},
        {"group_list": torch.tensor([12])},
        {"group_list": [3, 3, 10, 11]},
        {"group_list": [3, 2, 10, 12]},
    ],
    "npu_grouped_matmul_swiglu_quant": [
        {"bias": ONE},
        {"offset": ONE},
        {"weight": PACKED},
        {"weight_scale": torch.ones(4, 2, 8)},
        {"x_scale": WRONG},
        {"group_list": torch.tensor([12])},
    ],
    "npu_moe_gating_top_k": [
        {"input_ids": ONE},
        {"tid2eid": ONE},
        {"bias": WRONG},
        {"k_group": 2, "group_count": 1},
        {"group_select_mode": 2},
        {"renorm": 2},
        {"norm_type": 2},
        {"eps": 1e-6},
    ],
    "npu_moe_gating_top_k_softmax": [{"finished": WRONG > 0}, {"finished": torch.ones(12)}],
    "npu_moe_init_routing_v2": [
        {"drop_pad_mode": 1},
        {"expert_tokens_num_type": 2},
        {"quant_mode": 3},
        {"quant_mode": 0, "scale": None},
        {"row_idx_type": 2},
        {"expert_num": -1},
        {"active_expert_range": [2, 5]},
        {"expert_idx": PACKED[:5]},
        {"scale": WRONG},
        {"offset": ONE},
    ],
    "npu_moe_token_unpermute": [
        {"padded_mode": True},
        {"restore_shape": [12, 8]},
        {"sorted_indices": PACKED[0]},
        {"probs": torch.ones(24)},
    ],
    "npu_quant_matmul": [
        {"x1_dtype": 290},
        {"x2_dtype": 290},
        {"pertoken_scale_dtype": 293},
        {"scale_dtype": 293},
        {"group_sizes": [1, 128, 128]},
        {"y_scale": ONE},
        {"x1": torch.ones(12, 8).to(torch.float8_e5m2)},
        {"output_dtype": None, "x1": FP8, "x2": FP8},
        {"x2": PACKED},
        {"output_dtype": INT4},
        {"offset": ONE, "output_dtype": torch.int32},
        {"pertoken_scale": torch.ones(12), "output_dtype": torch.int32},
        {"pertoken_scale": WRONG},
        {"scale": torch.ones(2, 8)},
        {"bias": torch.ones(2, 1, 8)},
    ],
    "npu_quantize": [
        {"self": WRONG, "scales": ONE, "dtype": INT4},
        {"dtype": torch.quint8, "div_mode": False},
        {"axis": 2},
        {"axis": -3, "div_mode": False},
        {"scales": WRONG},
        {"zero_points": WRONG},
    ],
    "npu_rms_norm": [{"gamma": WRONG}, {"gamma": torch.ones(8, 12)}],
    "npu_rotary_mul": [
        {"rotary_mode": "quarter"},
        {"rotate": ONE},
        {"input": WRONG},
        {"r1": WRONG},
        {"r2": torch.ones(2, 12, 8)},
    ],
    "npu_swiglu": [{"dim": 2}, {"input": WRONG}],
    "npu_swiglu_quant": [
        {"quant_mode": 2},
        {"group_list_type": 2},
        {"dst_type": INT4},
        {"x": PACKED},
        {"smooth_scales": WRONG},
        {"offsets": WRONG},
    ],
    "npu_trans_quant_param": [{"round_mode": 2}, {"scale": PACKED}, {"offset": WRONG}],
}


@pytest.mark.parametrize(
    ("function", "change"),
    [
        pytest.param(function, change, id=f"{function}-{next(iter(change))}")
        for function, changes in REFUSED.items()
        for change in changes
    ],
)
def test_refusal_names_the_function_and_the_option(function, change):
    arguments = valid_calls(Maker("cpu"))[function] | change
    with pytest.raises(tw.ArgumentError, match=rf"^{function}: .*\b{next(iter(change))}\b"):
        getattr(npu, function)(**arguments)


@pytest.mark.parametrize(
    ("function", "name", "number", "dtype"),
    [
        ("npu_add_rms_norm_dynamic_quant", "y_dtype", 24, torch.float8_e4m3fn),
        ("npu_anti_quant", "dst_dtype", 15, torch.bfloat16),
        ("npu_anti_quant", "dst_dtype", 6, torch.float32),
        ("npu_anti_quant", "src_dtype", 1, None),
        ("npu_dynamic_quant", "dst_type", 12, torch.int8),
        ("npu_group_quant", "dst_dtype", 292, torch.float8_e4m3fn),
        ("npu_grouped_matmul", "output_dtype", 15, torch.bfloat16),
        ("npu_grouped_matmul", "weight_dtype", 1, None),
        ("npu_quant_matmul", "output_dtype", 3, torch.int32),
        ("npu_quant_matmul", "output_dtype", 5, torch.float16),
        ("npu_quant_matmul", "output_dtype", 15, torch.bfloat16),
        ("npu_quant_matmul", "scale_dtype", 6, None),
        ("npu_quant_matmul", "group_sizes", [0, 0, 0], None),
        ("npu_quantize", "dtype", 0, torch.uint8),
        ("npu_quantize", "dtype", 13, torch.uint8),
        ("npu_quantize", "dtype", 14, torch.int32),
        ("npu_quantize", "dtype", 16, INT4),
    ],
)
def test_a_number_means_what_it_does_to_torch_npu(function, name, number, dtype):
    arguments = valid_calls(Maker("cpu"))[function]
    assert_all_equal(*(run_all({function: arguments | {name: one}}) for one in (number, dtype)))


def test_swiglu_takes_its_tensor_by_either_name():
    x = torch.tensor([100.0, 3])
    assert npu.npu_swiglu(self=x, dim=0) == npu.npu_swiglu(input=x) == 300
    for arguments in ({}, {"input": x, "self": x}):
        with pytest.raises(TypeError, match="takes one tensor, as input or as self"):
            npu.npu_swiglu(**arguments)


def test_transpose_writes_to_out():
    out = torch.zeros(2, 1)
    assert npu.npu_transpose(torch.tensor([[1.0, 2]]), [1, 0], out=out) is out
    assert out.tolist() == [[1], [2]]


def test_the_fused_experts_take_a_packed_scale():
    function = "npu_grouped_matmul_swiglu_quant"
    arguments = valid_calls(Maker("cpu"))[function]
    packed = {"weight_scale": arguments["weight_scale"].view(torch.int32).long()}
    assert_all_equal(run_all({function: arguments | packed}), run_all({function: arguments}))


def test_grouped_matmul_wants_lists():
    with pytest.raises(TypeError, match="npu_grouped_matmul: x must be a list of tensors"):
        npu.npu_grouped_matmul(torch.ones(2, 2), [torch.ones(2, 2)])


def run_all(calls):
    tensors = []
    for function, arguments in calls.items():
        results = getattr(npu, function)(**arguments)
        tensors += [results] if isinstance(results, torch.Tensor) else results
    return [tensor for tensor in tensors if tensor.ndim]  # The others are uninitialized.


def assert_all_equal(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


@pytest.mark.parametrize("make_calls", ALL_CALLS)
def test_every_function_compiles_into_one_graph(device, make_calls):
    torch.compiler.reset()
    calls = make_calls(Maker(device))
    compiled = torch.compile(run_all, backend="aot_eager", fullgraph=True)
    assert_all_equal(compiled(calls), run_all(calls))


@pytest.mark.gpu
@pytest.mark.parametrize("make_calls", ALL_CALLS)
def test_every_function_is_captured_and_reads_its_groups_at_replay(make_calls):
    calls = make_calls(Maker("cuda"))
    run_all(calls)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = run_all(calls)
    calls["npu_grouped_matmul"]["group_list"].copy_(torch.tensor([1, 5, 5, 11]))
    if routing := calls.get("npu_moe_init_routing_v2"):
        routing["expert_idx"].add_(1)
    graph.replay()
    assert_all_equal(results, run_all(calls))
