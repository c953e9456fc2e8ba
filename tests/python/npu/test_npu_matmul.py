"""torch_npu's matrix products, against its formulas in float64."""

import pytest
import torch
from npu_support import (
    ENDS,
    FLOATS,
    SIZES,
    Maker,
    assert_matches,
    dynamic,
    rounded,
    rows_of,
    silu,
    wide,
)

import tilewright as tw
from tilewright import npu

K, N = 45, 22
EPSILON = 2.0**-24


@pytest.fixture
def make(device):
    return Maker(device)


def packed(scale, offset=0):
    """The int64 form of a scale: a float32, a 9-bit offset at bit 37, and bit 46 set."""
    return scale.view(torch.int32).long() & 0xFFFFFFFF | (offset & 0x1FF) << 37 | 1 << 46


def by_group(x, weight):
    return torch.einsum("mk,mkn->mn", wide(x), rows_of(weight))


def assert_scaled(y, product, factor, bias, dtype):
    """An int32 bias goes before the scales. A float one goes after, and may cancel."""
    if bias is None or not bias.is_floating_point():
        term, addend = (product + wide(bias, 0)) * factor, 0
    else:
        term, addend = product * factor, wide(bias)
    if dtype == torch.int8:
        assert_matches(y, rounded(term + addend), dtype)
    else:  # The term is rounded at most three times.
        assert_matches(y, term + addend, dtype, atol=3 * EPSILON * term.abs())


def biases(make, dtype, *shape):
    return None if dtype is None else make.integers(*shape, limit=100).mul(40).to(dtype)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("bias_dtype", [None, torch.int32, torch.bfloat16])
@pytest.mark.parametrize("columns", [1, N])
def test_quant_matmul_for_each_token(make, dtype, bias_dtype, columns):
    x1, x2, bias = make.codes(9, K), make.codes(N, K).T, biases(make, bias_dtype, N)
    scale, row_scale = make.positive(columns, size=0.1, dtype=dtype), make.positive(9, size=0.1)
    y = npu.npu_quant_matmul(x1, x2, scale, pertoken_scale=row_scale, bias=bias, output_dtype=dtype)
    assert_scaled(y, wide(x1) @ wide(x2), wide(scale) * wide(row_scale)[:, None], bias, dtype)


@pytest.mark.parametrize("dtype", [torch.int8, torch.float16])
@pytest.mark.parametrize("bias_shape", [(N,), (1, N), (3, 1, N)])
@pytest.mark.parametrize(("left", "right"), [((3,), ()), ((), (3,)), ((3,), (3,))])
def test_quant_matmul_of_batches(make, dtype, bias_shape, left, right):
    x1, x2 = make.codes(*left, 3, K), make.codes(*right, K, N)
    scale, row_scale = make.positive(N, size=0.03), make.positive(3, size=0.03)
    bias = biases(make, torch.int32, *bias_shape)
    y = npu.npu_quant_matmul(x1, x2, scale, pertoken_scale=row_scale, bias=bias, output_dtype=dtype)
    assert_scaled(y, wide(x1) @ wide(x2), wide(scale) * wide(row_scale)[:, None], bias, dtype)


@pytest.mark.parametrize("columns", [1, N])
@pytest.mark.parametrize("bias_shape", [(N,), (2, 1, N)])
def test_quant_matmul_gives_int8_by_default(make, columns, bias_shape):
    x1, x2, bias = make.codes(2, 9, K), make.codes(K, N), biases(make, torch.int32, *bias_shape)
    scale = -make.positive(columns, size=0.002)
    offset = make.integers(columns, limit=20, dtype=torch.int64) - 25
    expected = rounded((wide(x1) @ wide(x2) + wide(bias)) * wide(scale) + wide(offset))
    for scales, offsets in [
        (scale, offset.float()),
        (packed(scale, offset), offset.float()),
        (packed(scale, offset), None),
    ]:
        y = npu.npu_quant_matmul(x1, x2, scales, offset=offsets, bias=bias)
        assert_matches(y, expected, torch.int8)


def test_quant_matmul_unpacks_an_int64_scale(make):
    x1, x2, scale = make.codes(9, K), make.codes(K, N), make.normal(N) / 100
    y = npu.npu_quant_matmul(x1, x2, packed(scale), output_dtype=torch.float16)
    assert_scaled(y, wide(x1) @ wide(x2), wide(scale), None, torch.float16)


def test_quant_matmul_does_not_scale_int32(make):
    x1, x2, bias = make.codes(9, K), make.codes(K, N), biases(make, torch.int32, N)
    y = npu.npu_quant_matmul(x1, x2, make.normal(N), bias=bias, output_dtype=torch.int32)
    assert_matches(y, (wide(x1) @ wide(x2) + wide(bias)).int(), torch.int32)


FORMS = ["ends", "counts", "many weights", "host list", "many of each", "many results"]


def grouped(make, form, x, weight, row_scale=None, output_dtype=None, **parameters):
    """Passes the same product in one of torch_npu's forms, and returns one [M, N] result."""
    options = {
        "ends": {"group_list": make.tensor(ENDS), "split_item": 2, "group_type": 0},
        "counts": {"group_list": make.tensor(SIZES), "group_list_type": 1, "split_item": 3},
        "many weights": {"group_list": make.tensor(ENDS), "split_item": 2},
        "host list": {"group_list": ENDS, "split_item": 3, "group_type": None},
        "many of each": {"group_list": make.tensor(ENDS), "split_item": 2},
        "many results": {"group_type": -1},
    }[form]
    has_many_weights, has_many_x = form.startswith("many"), form in FORMS[-2:]
    for name, tensor in {"weight": weight, **parameters}.items():
        if tensor is not None:
            options[name] = list(tensor) if has_many_weights else [tensor]
    for name, tensor in {"x": x, "per_token_scale": row_scale}.items():
        if tensor is not None:
            options[name] = tensor.split(SIZES) if has_many_x else [tensor]
    results = npu.npu_grouped_matmul(**{"group_type": 0, **options}, output_dtype=output_dtype)
    assert isinstance(results, list)
    assert [len(y) for y in results] == (SIZES if form == "many results" else [12])
    return torch.cat(results)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("dtype", FLOATS)
def test_grouped_matmul_of_floats(make, form, dtype):
    x, weight = make.normal(12, K, dtype=dtype), make.normal(4, K, N, dtype=dtype)
    bias = make.normal(4, N)
    y = grouped(make, form, x, weight, bias=bias)
    # The worst case of a float32 sum of K products and a bias.
    atol = (K + 1) * EPSILON * (by_group(x.abs(), weight.abs()) + rows_of(bias).abs())
    assert_matches(y, by_group(x, weight) + rows_of(bias), dtype, atol)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("bias_dtype", [None, torch.int32, torch.float32])
@pytest.mark.parametrize("shape", [(4, N), (4, 1), (4,)])
def test_grouped_matmul_for_each_token(make, form, bias_dtype, shape):
    x, weight, bias = make.codes(12, K), make.codes(4, N, K).mT, biases(make, bias_dtype, 4, N)
    scale, row_scale = make.positive(*shape, size=0.1, dtype=torch.bfloat16), make.positive(12)
    y = grouped(make, form, x, weight, row_scale, torch.bfloat16, scale=scale, bias=bias)
    factor = rows_of(scale).view(12, -1) * wide(row_scale)[:, None]
    bias = None if bias is None else rows_of(bias).to(bias_dtype)
    assert_scaled(y, by_group(x, weight), factor, bias, torch.bfloat16)


@pytest.mark.parametrize("form", FORMS)
def test_grouped_matmul_to_integers(make, form):
    x, weight, bias = make.codes(12, K), make.codes(4, K, N), biases(make, torch.int32, 4, N)
    scale, offset = make.positive(4, N, size=0.002), make.integers(4, N, limit=20).long()
    sums = by_group(x, weight) + rows_of(bias)
    y = grouped(make, form, x, weight, output_dtype=torch.int32, bias=bias)
    assert_matches(y, sums.int(), torch.int32)
    y = grouped(make, form, x, weight, scale=packed(scale, offset), bias=bias)
    assert_matches(y, rounded(sums * rows_of(scale) + rows_of(offset)), torch.int8)


def test_grouped_matmul_of_unlike_shapes(make):
    x = [make.integers(*shape, limit=9, dtype=torch.float32) for shape in [(2, 3, 5), (4, 1, 7)]]
    weight = [make.integers(*shape, limit=9, dtype=torch.float32) for shape in [(5, 6), (7, 2)]]
    results = npu.npu_grouped_matmul(x, weight, bias=[], scale=[], offset=[], tuning_config=[0])
    for y, a, b in zip(results, x, weight, strict=True):
        assert_matches(y, wide(a) @ wide(b), torch.float32)


@pytest.mark.parametrize("layout", ["plain", "transposed", "fractal"])
def test_grouped_matmul_swiglu_quant(make, layout):
    x, weight = make.codes(15, K), make.codes(4, K, N)
    weight_scale, x_scale = make.positive(4, N, size=0.01), make.positive(15, size=0.01)
    stored = {"plain": weight, "transposed": weight.mT.contiguous().mT, "fractal": tw.to_nz(weight)}
    y, scale, offset = npu.npu_grouped_matmul_swiglu_quant(
        x, stored[layout], make.tensor(ENDS), weight_scale, x_scale
    )
    values = by_group(x[:12], weight) * rows_of(weight_scale) * wide(x_scale)[:12, None]
    gate, linear = values.chunk(2, -1)
    expected, expected_scale = dynamic(silu(gate) * linear)
    assert_matches(y[:12], expected, torch.int8)
    assert_matches(scale[:12], expected_scale, torch.float32)
    assert y[12:].tolist() == [[0] * (N // 2)] * 3
    assert scale[12:].tolist() == [0] * 3
    assert (offset.shape, offset.dtype) == ((), torch.float32)


@pytest.mark.parametrize("bias_shape", [(1,), (1, 1, 1)])
@pytest.mark.parametrize(
    ("scale", "offset", "expected"),
    [(0.35, 0.4, 1), (0.3, 0.6, 2), (0.3, -0.6, 0), (-50, 300, 55), (50, -300, -56)],
)
def test_an_offset_of_codes_is_an_integer_of_nine_bits(make, bias_shape, scale, offset, expected):
    ones = make.tensor([[[1] * 4]], torch.int8)
    scale, offset = (make.tensor([value], torch.float32) for value in (scale, offset))
    bias = make.tensor(0, torch.int32).expand(bias_shape)
    for form in (scale, packed(scale)):
        assert npu.npu_quant_matmul(ones, ones.mT, form, offset=offset, bias=bias) == expected


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("bias_shape", [(2,), (1, 1, 2)])
@pytest.mark.parametrize(("bias_dtype", "first"), [(torch.int32, 3.25), (torch.float32, 4.25)])
def test_an_offset_of_floats_is_added_as_it_is(make, dtype, bias_shape, bias_dtype, first):
    x1, x2 = make.tensor([[[1] * 4]], torch.int8), make.tensor([[1, 1]] * 4, torch.int8)
    y = npu.npu_quant_matmul(
        x1,
        x2,
        make.tensor([0.5]),
        offset=make.tensor([0.25, 300]),
        bias=make.tensor([2, 0], bias_dtype).view(bias_shape),
        output_dtype=dtype,
    )
    assert (y.dtype, y.tolist()) == (dtype, [[[first, 302]]])


@pytest.mark.parametrize("options", [{}, {"group_type": None}])
def test_grouped_matmul_groups_rows_by_default(make, options):
    x, weight = make.tensor([[1.0], [2], [3]]), make.tensor([[[10.0]], [[100]]])
    ends = make.tensor([1, 3])
    [y] = npu.npu_grouped_matmul([x], [weight], group_list=ends, split_item=2, **options)
    assert y.tolist() == [[10], [200], [300]]
