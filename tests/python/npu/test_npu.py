"""torch_npu's quantizations, SwiGLU, norms, rotation and transpose, against float64 formulas."""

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

from tilewright import npu

FP8 = torch.float8_e4m3fn


@pytest.fixture
def make(device):
    return Maker(device)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("dim", [-1, 0, 1, -3])
def test_swiglu_gates_by_the_first_half(make, dtype, dim):
    x = make.normal(4, 6, 10, dtype=dtype)
    for view in (x, x.transpose(1, 2)):
        first, second = wide(view).chunk(2, dim)
        y = npu.npu_swiglu(view, dim)
        assert_matches(y, silu(first) * second, dtype)
        assert y.is_contiguous()


def gated(values, activate_left=False, swiglu_mode=0, limit=7.0, alpha=1.702, bias=1.0):
    left, right = values.chunk(2, -1)
    gate, linear = (left, right) if activate_left else (right, left)
    if swiglu_mode == 0:
        return silu(gate) * linear
    if swiglu_mode == 1:
        gate, linear = values[..., ::2], values[..., 1::2]
    gate = gate.clamp(max=limit)
    return gate * torch.sigmoid(alpha * gate) * (linear.clamp(-limit, limit) + bias)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("dim", [-1, 1])
def test_clipped_swiglu(make, dtype, dim):
    x = make.normal(3, 4, 10, dtype=dtype) * 3
    rows, shape = wide(x).flatten(dim), x.chunk(2, dim)[0].shape
    assert_matches(npu.npu_clipped_swiglu(x, dim=dim), gated(rows, True, 1).view(shape), dtype)
    y = npu.npu_clipped_swiglu(
        x, group_index=make.tensor(SIZES), dim=dim, alpha=1, limit=2.5, bias=0, interleaved=False
    )
    assert_matches(y, gated(rows, True, 2, 2.5, 1, 0).view(shape), dtype)


@pytest.mark.parametrize("quant_mode", [0, 1])
@pytest.mark.parametrize(
    ("group_list_type", "shape"),
    [(None, (1, 20)), (None, (20,)), (None, (1,)), (0, (4, 20)), (1, (4, 20)), (0, (4,))],
)
def test_swiglu_quant_multiplies_and_returns_its_factor(make, quant_mode, group_list_type, shape):
    x = make.normal(3, 4, 40, dtype=torch.bfloat16)
    smooth, offsets = make.positive(*shape, size=9), make.normal(*shape)
    options, factor, addend = {"activate_left": True}, wide(smooth), wide(offsets)
    if group_list_type is not None:
        groups = make.tensor(SIZES if group_list_type else ENDS, torch.int32)
        options = {"group_index": groups, "group_list_type": group_list_type}
        factor, addend = (rows_of(one).view(3, 4, -1) for one in (smooth, offsets))
    y, scale = npu.npu_swiglu_quant(
        x, smooth_scales=smooth, offsets=offsets, quant_mode=quant_mode, **options
    )
    values = gated(wide(x), "activate_left" in options) * factor
    assert_matches(y, dynamic(values)[0] if quant_mode else rounded(values + addend), torch.int8)
    assert_matches(scale, quant_mode * 127 / values.abs().amax(-1), torch.float32)


@pytest.mark.parametrize("swiglu_mode", [0, 1, 2])
@pytest.mark.parametrize("activate_left", [False, True])
def test_dequant_swiglu_quant_modes(make, swiglu_mode, activate_left):
    x, bias = make.integers(9, 70, limit=9000), make.integers(70, limit=900)
    weight_scale, row_scale = make.positive(1, 70, size=0.03), make.positive(9, 1, size=0.04)
    smooth = make.normal(1, 35, dtype=torch.bfloat16)
    y, scale = npu.npu_dequant_swiglu_quant(
        x,
        weight_scale=weight_scale,
        activation_scale=row_scale,
        bias=bias,
        quant_scale=smooth,
        activate_left=activate_left,
        quant_mode=1,
        swiglu_mode=swiglu_mode,
    )
    values = (wide(x) + wide(bias)) * wide(weight_scale) * wide(row_scale)
    expected, expected_scale = dynamic(gated(values, activate_left, swiglu_mode) * wide(smooth))
    assert_matches(y, expected, torch.int8)
    assert_matches(scale, expected_scale, torch.float32)


@pytest.mark.parametrize(
    ("dst_type", "dtype"), [(None, torch.int8), (1, torch.int8), (292, FP8), (FP8, FP8)]
)
def test_dequant_swiglu_quant_of_floats_with_a_gate_of_its_own(make, dst_type, dtype):
    x = make.normal(2, 5, 48, dtype=torch.bfloat16)
    y, scale = npu.npu_dequant_swiglu_quant(
        x,
        quant_mode=1,
        dst_type=dst_type,
        round_mode=0,
        activate_dim=2,
        swiglu_mode=1,
        clamp_limit=1.5,
        glu_alpha=0.75,
        glu_bias=-0.25,
    )
    expected, expected_scale = dynamic(gated(wide(x), False, 1, 1.5, 0.75, -0.25), dtype)
    assert_matches(y, expected, dtype)
    assert_matches(scale, expected_scale, torch.float32)


@pytest.mark.parametrize("quant_mode", [0, 1])
def test_dequant_swiglu_quant_takes_counts_of_rows(make, quant_mode):
    x, row_scale = make.integers(12, 40, limit=9000), make.positive(12, size=0.02)
    weight_scale, quant_scale = make.positive(4, 40, size=0.02), make.positive(4, 20, size=0.1)
    y, scale = npu.npu_dequant_swiglu_quant(
        x,
        weight_scale=weight_scale,
        activation_scale=row_scale,
        quant_scale=quant_scale,
        group_index=make.tensor(SIZES),
        activate_left=True,
        quant_mode=quant_mode,
    )
    values = gated(wide(x) * rows_of(weight_scale) * wide(row_scale)[:, None], True)
    if quant_mode == 1:
        expected, expected_scale = dynamic(values * rows_of(quant_scale))
    else:
        expected, expected_scale = rounded(values / rows_of(quant_scale)), torch.zeros(12)
    assert_matches(y, expected, torch.int8)
    assert_matches(scale, expected_scale, torch.float32)


@pytest.mark.parametrize("shape", [(1,), (20,), (1, 20)])
def test_dequant_swiglu_quant_is_static_by_default_and_divides(make, shape):
    x = make.normal(7, 40, dtype=torch.float16)
    quant_scale, offset = make.positive(*shape, size=0.05), make.positive(*shape, size=9)
    y, scale = npu.npu_dequant_swiglu_quant(x, quant_scale=quant_scale, quant_offset=offset)
    assert_matches(y, rounded(gated(wide(x)) / wide(quant_scale) + wide(offset)), torch.int8)
    assert_matches(scale, torch.zeros(7), torch.float32)
    assert_matches(npu.npu_dequant_swiglu_quant(x)[0], rounded(gated(wide(x))), torch.int8)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("dst_type", [None, torch.qint8, FP8])
@pytest.mark.parametrize("smoothing", ["none", "shared", "grouped"])
def test_dynamic_quant(make, dtype, dst_type, smoothing):
    x = make.normal(3, 4, 33, dtype=dtype)
    values, options = wide(x), {}
    if smoothing == "shared":
        options = {"smooth_scales": make.normal(33, dtype=dtype)}
        values = values * wide(options["smooth_scales"])
    elif smoothing == "grouped":
        smooth = make.normal(4, 33, dtype=dtype)
        options = {"smooth_scales": smooth, "group_index": make.tensor(ENDS, torch.int32)}
        values = values * rows_of(smooth).view(x.shape)
    y, scale = npu.npu_dynamic_quant(x, dst_type=dst_type, **options)
    codes = FP8 if dst_type == FP8 else torch.int8
    expected, expected_scale = dynamic(values, codes)
    assert_matches(y, expected, codes)
    assert_matches(scale, expected_scale, torch.float32)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("index_dtype", [torch.int32, torch.int64])
def test_group_quant_multiplies_and_takes_ends(make, dtype, index_dtype):
    x, scale = make.normal(12, 21, dtype=dtype), make.positive(4, 21, size=30, dtype=dtype)
    ends, offset = make.tensor(ENDS, index_dtype), make.tensor([-7.25], dtype)
    values = wide(x) * rows_of(scale)
    assert_matches(npu.npu_group_quant(x, scale, ends), rounded(values), torch.int8)
    y = npu.npu_group_quant(x, scale, ends, offset=offset, dst_dtype=torch.int8)
    assert_matches(y, rounded(values - 7.25), torch.int8)
    assert ends.tolist() == ENDS


@pytest.mark.parametrize(
    ("dtype", "result"),
    [
        (torch.qint8, torch.int8),
        (torch.quint8, torch.uint8),
        (torch.qint32, torch.int32),
        (FP8, FP8),
    ],
)
@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize("zero_dtype", [torch.int8, torch.int32, torch.bfloat16])
def test_quantize_divides_along_an_axis(make, dtype, result, axis, zero_dtype):
    # Powers of two keep every step exact, as uint8 and int32 results have to be.
    x = (make.integers(5, 5, 5, limit=300) / 8).half()
    scales = make.tensor([0.125, 0.25, 0.5, 2, 0.0625])
    zero_points = make.tensor([3, -20, 0, 100, 7], zero_dtype)
    y = npu.npu_quantize(x, scales, zero_points, dtype, axis)
    expected = (wide(x).movedim(axis, -1) / wide(scales) + wide(zero_points)).movedim(-1, axis)
    assert_matches(y, rounded(expected, result), result)


def test_quantize_with_one_scale_needs_no_axis(make):
    x = make.normal(40)
    y = npu.npu_quantize(x, make.tensor([0.03]), None, torch.qint8)
    assert_matches(y, rounded(wide(x) / 0.03), torch.int8)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    ("axis", "shape", "spread"),
    [
        (1, (6,), (6,)),
        (-1, (6,), (6,)),
        (-1, (1, 1, 6), (6,)),
        (-1, (1,), (1,)),
        (-2, (6,), (6, 1)),
        (-2, (1, 6, 1), (6, 1)),
    ],
)
def test_quantize_multiplies_along_the_last_axis_unless_told(make, dtype, axis, shape, spread):
    x = make.normal(3, 6, 6, dtype=dtype)
    scales, zero_points = (make.positive(*shape, size=size, dtype=dtype) for size in (30, 10))
    y = npu.npu_quantize(x, scales, zero_points, torch.qint8, axis, False)
    expected = wide(x) * wide(scales).view(spread) + wide(zero_points).view(spread)
    assert_matches(y, rounded(expected), torch.int8)


@pytest.mark.parametrize("source", [torch.int8, FP8])
@pytest.mark.parametrize("dst_dtype", [None, torch.bfloat16])
@pytest.mark.parametrize(
    ("shape", "spread"), [((1,), (1,)), ((9,), (9,)), ((5,), (5, 1)), ((1, 5, 1), (5, 1))]
)
def test_anti_quant_adds_its_offset(make, source, dst_dtype, shape, spread):
    x = make.codes(2, 5, 9).float().to(source)
    scale, offset = make.positive(*shape), make.positive(*shape, size=9)
    dtype, scales = dst_dtype or torch.float16, wide(scale).view(spread)
    y = npu.npu_anti_quant(x, scale, offset=offset, dst_dtype=dst_dtype, src_dtype=source)
    assert_matches(y, (wide(x) + wide(offset).view(spread)) * scales, dtype)
    assert_matches(npu.npu_anti_quant(x, scale, dst_dtype=dst_dtype), wide(x) * scales, dtype)


def normalized(x, gamma, epsilon):
    axes = tuple(range(-gamma.ndim, 0))
    rstd = (wide(x).square().mean(axes, keepdim=True) + epsilon) ** -0.5
    return wide(x) * rstd * wide(gamma), rstd


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("shape", [(50,), (3, 50), (2, 3, 50)])
def test_rms_norms_cover_the_axes_of_gamma(make, dtype, shape):
    x1, x2 = make.normal(2, 3, 50, dtype=dtype), make.normal(2, 3, 50, dtype=dtype)
    gamma = make.normal(*shape, dtype=dtype)
    y, rstd = npu.npu_rms_norm(x1, gamma, 0.5)
    expected, expected_rstd = normalized(x1, gamma, 0.5)
    assert_matches(y, expected, dtype)
    assert_matches(rstd, expected_rstd, torch.float32)

    y, rstd, total = npu.npu_add_rms_norm(x1, x2, gamma, 0.5)
    expected, expected_rstd = normalized(x1 + x2, gamma, 0.5)
    assert_matches(y, expected, dtype)
    assert_matches(rstd, expected_rstd, torch.float32)
    assert torch.equal(total, x1 + x2)


@pytest.mark.parametrize(("dtype", "y_dtype"), [(torch.float16, None), (torch.bfloat16, FP8)])
@pytest.mark.parametrize(
    ("smoothed", "mask", "done"),
    [
        ((False, False), None, (True, False)),
        ((True, False), [], (True, False)),
        ((True, True), None, (True, True)),
        ((True, False), [True, True], (True, True)),
        ((False, True), [False, True], (False, True)),
    ],
)
def test_add_rms_norm_dynamic_quant(make, dtype, y_dtype, smoothed, mask, done):
    x1, x2 = make.normal(2, 3, 50, dtype=dtype), make.normal(2, 3, 50, dtype=dtype)
    gamma = make.normal(50, dtype=dtype)
    beta = make.normal(50, dtype=dtype) if smoothed[0] else None
    smooth = [make.normal(50, dtype=dtype) if given else None for given in smoothed]
    y1, y2, total, scale1, scale2 = npu.npu_add_rms_norm_dynamic_quant(
        x1,
        x2,
        gamma,
        smooth_scale1=smooth[0],
        smooth_scale2=smooth[1],
        beta=beta,
        epsilon=0.5,
        output_mask=mask,
        y_dtype=y_dtype,
    )
    assert torch.equal(total, x1 + x2)
    codes = y_dtype or torch.int8
    values = normalized(x1 + x2, gamma, 0.5)[0] + wide(beta, 0)
    for y, scale, factor, is_done in zip((y1, y2), (scale1, scale2), smooth, done, strict=True):
        if is_done:
            expected, expected_scale = dynamic(values * wide(factor, 1), codes)
            assert_matches(y, expected, codes)
            assert_matches(scale, expected_scale, torch.float32)
        else:
            assert (y.shape, y.dtype, scale.shape, scale.dtype) == ((), codes, (), torch.float32)


@pytest.mark.parametrize(("dtype", "dst_type"), [(torch.bfloat16, None), (torch.float16, FP8)])
@pytest.mark.parametrize("shape", [(50,), (3, 50)])
@pytest.mark.parametrize("div_mode", [True, False])
def test_add_rms_norm_quant(make, dtype, dst_type, shape, div_mode):
    x1, x2 = make.normal(2, 3, 50, dtype=dtype), make.normal(2, 3, 50, dtype=dtype)
    gamma, beta = make.normal(*shape, dtype=dtype), make.normal(*shape, dtype=dtype)
    scales1, scales2 = (make.positive(*one, size=0.05 if div_mode else 20) for one in (shape, [1]))
    zero_points, codes = make.integers(*shape, limit=9), dst_type or torch.int8
    options = {"epsilon": 0.5, "div_mode": div_mode, "dst_type": dst_type}
    values, power = normalized(x1 + x2, gamma, 0.5)[0], -1 if div_mode else 1

    y1, y2, total = npu.npu_add_rms_norm_quant(x1, x2, gamma, scales1, None, **options)
    assert_matches(y1, rounded(values * wide(scales1) ** power, codes), codes)
    assert (y2.shape, y2.dtype) == (x1.shape, codes)
    assert torch.equal(total, x1 + x2)

    results = npu.npu_add_rms_norm_quant(
        x1, x2, gamma, scales1, zero_points, beta, scales2, -zero_points, **options
    )
    for y, scales, sign in zip(results[:2], (scales1, scales2), (1, -1), strict=True):
        expected = (values + wide(beta)) * wide(scales) ** power + sign * wide(zero_points)
        assert_matches(y, rounded(expected, codes), codes)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("mode", ["half", "interleave"])
@pytest.mark.parametrize("shape", [(1, 3, 1, 6), (2, 1, 4, 6), (4, 6)])
def test_rotary_mul_gives_each_channel_its_own_factors(make, dtype, mode, shape):
    x = make.normal(2, 4, 3, 6, dtype=dtype).transpose(1, 2)
    r1, r2 = make.normal(*shape, dtype=dtype), make.normal(*shape, dtype=dtype)
    partners, signs = {
        "half": ([3, 4, 5, 0, 1, 2], [-1, -1, -1, 1, 1, 1]),
        "interleave": ([1, 0, 3, 2, 5, 4], [-1, 1] * 3),
    }[mode]
    own, other = wide(x) * wide(r1), wide(x)[..., partners] * torch.tensor(signs) * wide(r2)
    atol = 2.0**-23 * (own.abs() + other.abs())  # The terms may cancel.
    assert_matches(npu.npu_rotary_mul(x, r1, r2, mode), own + other, dtype, atol)


@pytest.mark.parametrize("perm", [(2, 0, 1), [0, 1, 2], (0, -1, 1)])
@pytest.mark.parametrize("require_contiguous", [True, False])
def test_transpose_copies(make, perm, require_contiguous):
    x = make.normal(2, 3, 5, dtype=torch.float16)
    y = npu.npu_transpose(x, perm, require_contiguous)
    assert torch.equal(y, x.permute(perm))
    assert y.is_contiguous()
    assert y.data_ptr() != x.data_ptr()


def test_no_rows(make):
    x, gamma = make.normal(0, 8), make.normal(8)
    results = [
        npu.npu_swiglu(x),
        *npu.npu_dynamic_quant(x),
        *npu.npu_dequant_swiglu_quant(x, quant_mode=1),
        *npu.npu_rms_norm(x, gamma),
        npu.npu_quantize(x, gamma, None, torch.qint8),
    ]
    shapes = [(0, 4), (0, 8), (0,), (0, 4), (0,), (0, 8), (0, 1), (0, 8)]
    assert [result.shape for result in results] == shapes
