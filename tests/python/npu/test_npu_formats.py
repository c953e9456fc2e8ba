"""torch_npu's int4, float8 and packed scales, against its formulas in float64."""

import pytest
import torch
from npu_support import ENDS, FLOATS, Maker, as_int4, assert_matches, rounded, rows_of, wide

from tilewright import npu

K, N = 48, 24
FP8, INT4 = torch.float8_e4m3fn, torch.quint4x2
EPSILON = 2.0**-24


@pytest.fixture
def make(device):
    return Maker(device)


def nibbles(make, *shape):
    return make.integers(*shape, limit=8, dtype=torch.int8)


def int4_weight(codes, transposed):
    return as_int4(codes.mT.contiguous()).mT if transposed else as_int4(codes)


def assert_int4(y, values):
    assert y.dtype == torch.int32
    assert torch.equal(y.cpu(), as_int4(values.round().clamp(-8, 7)))


def test_the_first_code_is_in_the_lowest_bits(make):
    x, one = make.tensor([[1.0, 2, 3, 4, 5, -1, -99, 99]]), make.tensor([1.0])
    y = npu.npu_quantize(x, one, None, INT4, -1, False)
    assert y.tolist() == [[0x78F54321]]
    assert npu.npu_anti_quant(y, one, src_dtype=INT4).tolist() == [[1, 2, 3, 4, 5, -1, -8, 7]]


def test_static_quantizers_give_int4(make):
    x, scale, offset = make.normal(12, K), make.positive(4, K), make.tensor([1.25])
    y = npu.npu_quantize(x.T.contiguous().T, scale[0], offset, INT4)
    assert_int4(y, wide(x) / wide(scale[0]) + 1.25)
    y = npu.npu_group_quant(x, scale, make.tensor(ENDS), offset=offset, dst_dtype=INT4)
    assert_int4(y, wide(x) * rows_of(scale) + 1.25)


@pytest.mark.parametrize("smoothed", [False, True])
def test_dynamic_quant_gives_int4(make, smoothed):
    x, smooth = make.normal(2, 3, K), make.positive(K) if smoothed else None
    x[1, 1] = 0
    y, scale = npu.npu_dynamic_quant(x, smooth_scales=smooth, dst_type=INT4)
    values = wide(x) * wide(smooth, 1)
    expected_scale = values.abs().amax(-1) / 7
    assert_int4(y, (values / expected_scale[..., None]).nan_to_num())
    assert_matches(scale, expected_scale, torch.float32)


def test_anti_quant_of_int4(make):
    codes, scale, offset = nibbles(make, 5, K), make.positive(K), make.positive(K, size=20)
    y = npu.npu_anti_quant(as_int4(codes), scale, offset=offset)
    assert_matches(y, (wide(codes) + wide(offset)) * wide(scale), torch.float16)


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("depth", [8, K])
def test_quant_matmul_of_int4(make, transposed, depth):
    x1, x2, bias = nibbles(make, 2, 9, depth), nibbles(make, depth, N), make.integers(N, limit=99)
    scale, row_scale = make.positive(N), make.positive(9)
    y = npu.npu_quant_matmul(
        as_int4(x1),
        int4_weight(x2, transposed),
        scale,
        pertoken_scale=row_scale,
        bias=bias,
        output_dtype=torch.float16,
    )
    expected = (wide(x1) @ wide(x2) + wide(bias)) * wide(scale) * wide(row_scale)[:, None]
    assert_matches(y, expected, torch.float16)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("bias_shape", [(N,), (2, 1, N)])
def test_quant_matmul_of_float8(make, dtype, bias_shape):
    # Small whole numbers keep the sums exact on a GPU's tensor cores too.
    x1, x2 = nibbles(make, 2, 9, K).float().to(FP8), nibbles(make, N, K).float().to(FP8).T
    scale, row_scale, bias = make.positive(N), make.positive(9), make.normal(*bias_shape)
    y = npu.npu_quant_matmul(x1, x2, scale, pertoken_scale=row_scale, bias=bias, output_dtype=dtype)
    term = wide(x1) @ wide(x2) * wide(scale) * wide(row_scale)[:, None]
    assert_matches(y, term + wide(bias), dtype, atol=3 * EPSILON * term.abs())


def grouped(make, x, weight, on_host=False, output_dtype=None, **tensors):
    [y] = npu.npu_grouped_matmul(
        [x],
        [weight],
        group_list=ENDS if on_host else make.tensor(ENDS),
        split_item=2,
        output_dtype=output_dtype,
        **{name: [tensor] for name, tensor in tensors.items()},
    )
    return y


def by_group(x, weight):
    return torch.einsum("mk,mkn->mn", wide(x), rows_of(weight))


def spread(scale):
    """Repeats a [G, N] or [G, B, N] scale along K."""
    blocks = wide(scale).view(4, -1, N)
    return blocks.repeat_interleave(K // blocks.shape[1], 1)


@pytest.mark.parametrize("on_host", [False, True])
def test_grouped_matmul_of_float8(make, on_host):
    x, weight = nibbles(make, 12, K).float().to(FP8), nibbles(make, 4, K, N).float().to(FP8)
    scale, row_scale = make.positive(4, N), make.positive(12)
    y = grouped(make, x, weight, on_host, torch.bfloat16, scale=scale, per_token_scale=row_scale)
    expected = by_group(x, weight) * rows_of(scale) * wide(row_scale)[:, None]
    assert_matches(y, expected, torch.bfloat16)


@pytest.mark.parametrize("x_bits", [4, 8])
@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize(
    ("shape", "on_host"),
    [((4, N), False), ((4, 1, N), False), ((4, 1, N), True), ((4, 3, N), False)],
)
def test_grouped_matmul_of_int4(make, x_bits, transposed, shape, on_host):
    x = nibbles(make, 12, K) if x_bits == 4 else make.codes(12, K)
    codes, scale, row_scale = nibbles(make, 4, K, N), make.positive(*shape), make.positive(12)
    weight = wide(codes) * spread(scale)
    options = {"scale": scale.view(torch.int32).long(), "per_token_scale": row_scale}
    if x_bits == 8:
        options["bias"] = 8 * weight.sum(1).to(x.device, torch.float32)
    stored = as_int4(x) if x_bits == 4 else x
    y = grouped(make, stored, int4_weight(codes, transposed), on_host, torch.float16, **options)
    factor = wide(row_scale)[:, None]
    atol = 5 * EPSILON * by_group(wide(x).abs(), weight.abs()) * factor
    assert_matches(y, by_group(x, weight) * factor, torch.float16, atol)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("stored", ["int8", "float8", "int4", "transposed int4"])
@pytest.mark.parametrize("shape", [(4, N), (4, 3, N)])
def test_grouped_matmul_dequantizes_weights(make, dtype, stored, shape):
    x, codes, bias = make.normal(12, K, dtype=dtype), nibbles(make, 4, K, N), make.normal(4, N)
    # These keep each weight exact in the dtype of x.
    scale = (make.integers(*shape, limit=8) / 8).to(dtype)
    offset = nibbles(make, *shape).to(dtype)
    weight = (wide(codes) + spread(offset)) * spread(scale)
    expected = by_group(x, weight) + rows_of(bias)
    atol = (K + 1) * EPSILON * (by_group(x.abs(), weight.abs()) + rows_of(bias).abs())
    if stored.endswith("int4"):
        codes = int4_weight(codes, stored != "int4")
    elif stored == "float8":
        codes = codes.float().to(FP8)
    tensors = {"antiquant_scale": scale, "antiquant_offset": offset, "bias": bias}
    assert_matches(grouped(make, x, codes, **tensors), expected, dtype, atol)
    lists = {name: list(tensor) for name, tensor in tensors.items()}
    [y] = npu.npu_grouped_matmul([x], list(codes), group_list=ENDS, split_item=3, **lists)
    assert_matches(y, expected, dtype, atol)


@pytest.mark.parametrize(
    ("bits", "cut", "nearest"),
    [
        (0x3F800FFF, 0x3F800000, 0x3F800000),
        (0x3F801000, 0x3F800000, 0x3F800000),
        (0x3F801001, 0x3F800000, 0x3F802000),
        (0xBF803000, 0xBF802000, 0xBF804000),
        (0x7FFFFFFF, 0x7FFFE000, 0x7FFFE000),
    ],
)
def test_trans_quant_param_keeps_19_bits(make, bits, cut, nearest):
    scale = make.tensor([[bits]]).int().view(torch.float32)
    assert npu.npu_trans_quant_param(scale).tolist() == [[2**46 + cut]]
    assert npu.npu_trans_quant_param(scale, None, 1).tolist() == [[2**46 + nearest]]


@pytest.mark.parametrize("columns", [1, N])
def test_quant_matmul_reads_what_trans_quant_param_packs(make, columns):
    x1, x2, offset = make.codes(9, K), make.codes(K, N), make.normal(N) * 70
    scale = make.positive(columns, size=-0.002).half().float()  # float16 fits in 19 bits.
    y = npu.npu_quant_matmul(x1, x2, npu.npu_trans_quant_param(scale, offset))
    expected = wide(x1) @ wide(x2) * wide(scale) + wide(offset).round().clamp(-256, 255)
    assert_matches(y, rounded(expected), torch.int8)
