"""Making weights, and getting their parts back."""

import copy
import pickle

import numpy as np
import pytest
import torch
from recipes import E2M1, FLOAT8, QUANTIZED, random_parts, random_weight
from support import FLOATS, LAYOUTS, assert_same_bits, normal, ones, refused, to_numpy

import tilewright as tw
from tilewright._reference.quant import rotated
from tilewright._reference.weights import stored_values

BLOCKED = [
    *((name, block) for name in QUANTIZED[:3] for block in (None, 7, 32, 128, (48, 64), 10**12)),
    ("mxfp4", 32),
]


def int8(rows):
    return np.array(rows, np.int8)


@pytest.mark.parametrize(("format", "block"), BLOCKED)
@pytest.mark.parametrize("shape", [(70, 300), (3, 17, 33), (1, 1), (0, 5), (5, 0), (0, 4, 4)])
def test_parts_come_back_as_they_went_in(run, random, format, block, shape):
    parts = random_parts(random, shape, format, block, zeros=True)
    weight = tw.pack_weight(*map(run.place, parts), format=format, block=block)
    assert (weight.shape, weight.format, weight.block) == (shape, format, block)
    assert weight.device.startswith(run.device)
    for moved in (
        weight,
        weight.to("cpu"),
        pickle.loads(pickle.dumps(weight)),
        copy.deepcopy(weight),
    ):
        for got, given in zip(moved.unpack(), parts, strict=True):
            assert got is None if given is None else assert_same_bits(to_numpy(got), given) is None
    on_host = tw.pack_weight(*parts, format=format, block=block)
    assert_same_bits(to_numpy(weight.dequantize()), stored_values(on_host).astype(np.float32))


@pytest.mark.parametrize("format", [*QUANTIZED, *FLOATS])
def test_a_weight_of_tensors_can_be_pickled(format):
    weight = tw.quantize_weight(torch.linspace(-3, 3, 200).reshape(5, 40), format)
    assert torch.equal(pickle.loads(pickle.dumps(weight)).dequantize(), weight.dequantize())


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_sources_may_have_any_strides(run, random, layout):
    values = normal(random, (2, 70, 96), "bfloat16")
    expected = tw.quantize_weight(values, "int4", block=32)
    weight = tw.quantize_weight(run.place(layout(values)), "int4", block=32)
    codes, scale, _ = expected.unpack()
    packed = tw.pack_weight(
        run.place(layout(codes)), run.place(layout(scale)), format="int4", block=32
    )
    for made in (weight, packed):
        assert_same_bits(to_numpy(made.dequantize()), expected.dequantize())


@pytest.mark.parametrize("format", ["int8", FLOAT8])
@pytest.mark.parametrize(
    ("block", "rotate"), [(None, False), (48, False), (128, True), (None, True)]
)
def test_8_bit_codes_are_those_of_dynamic_quant(random, format, block, rotate):
    values = normal(random, (70, 320), "float16")
    values[3] = 0
    weight = tw.quantize_weight(values, format, block=block, rotate=rotate)
    assert_same_bits(
        weight.unpack()[:2], tw.dynamic_quant(values, block=block, dtype=format, rotate=rotate)
    )


@pytest.mark.parametrize(("format", "limit"), [("int8", 127), ("int4", 7.5)])
@pytest.mark.parametrize("block", [32, (16, 40), (70, 100)])
def test_integer_codes_are_the_nearest(random, format, limit, block):
    values = normal(random, (70, 100))
    rows, columns = block if isinstance(block, tuple) else (1, block)
    weight = tw.quantize_weight(values, format, block=block)
    scale = weight.unpack()[1]
    amax = np.maximum.reduceat(
        np.maximum.reduceat(abs(values), range(0, 70, rows)), range(0, 100, columns), 1
    )
    np.testing.assert_allclose(scale, amax / limit, rtol=2**-7)
    steps = scale.repeat(rows, 0).repeat(columns, 1)[:70, :100]
    assert (abs(weight.dequantize() - values) <= 0.5001 * steps).all()


def test_mxfp4_rounds_as_its_specification_says():
    values = np.zeros((1, 32), np.float32)
    values[0, :10] = 8 * np.array([7.9, 0.25, 0.26, 0.75, 1.25, 1.75, 2.5, 3.5, 5, -5.1])
    codes, scale, _ = tw.quantize_weight(values, "mxfp4").unpack()
    assert scale.tolist() == [[8]]
    assert codes[0, :10].tolist() == [6, 0, 0.5, 1, 1, 2, 2, 4, 4, -6]


def test_mxfp4_takes_a_checkpoints_bits():
    bits = np.arange(32, dtype=np.uint8).reshape(1, 32) % 16
    weight = tw.pack_weight(bits, np.array([[129]], np.uint8), format="mxfp4")
    assert weight.dequantize()[0, :16].tolist() == [*(4 * E2M1), *(-4 * E2M1)]


@pytest.mark.parametrize("dtype", FLOATS)
def test_floats_are_only_rounded(random, dtype):
    values = normal(random, (70, 33))
    weight = tw.quantize_weight(values, dtype)
    assert weight.unpack()[1:] == (None, None)
    assert_same_bits(weight.unpack()[0], values.astype(dtype))
    assert tw.pack_weight(values.astype(dtype)).format == dtype


@pytest.mark.parametrize("k", [256, 96, 20, 7])
def test_rotation_is_undone(random, k):
    values = normal(random, (9, k))
    weight = tw.quantize_weight(values, "float32", rotate=True)
    np.testing.assert_allclose(weight.unpack()[0], rotated(values), atol=1e-5)
    np.testing.assert_allclose(weight.dequantize(), values, atol=1e-5)
    assert pickle.loads(pickle.dumps(weight)).rotated


@pytest.mark.parametrize(
    ("format", "block", "bits"),
    [
        ("bfloat16", None, 16),
        ("int8", None, 8.04),
        (FLOAT8, (128, 128), 8.25),
        ("int4", 128, 4.125),
        ("mxfp4", None, 4.5),
    ],
)
def test_a_weight_takes_little_more_than_its_codes(random, format, block, bits):
    weight = tw.quantize_weight(normal(random, (256, 1024)), format, block=block)
    assert 8 * weight.nbytes / (256 * 1024) == pytest.approx(bits, abs=0.01)


def test_pytorch_gets_tensors_back(random):
    values = torch.nn.Parameter(torch.from_numpy(normal(random, (8, 64))))
    weight = tw.quantize_weight(values, torch.float8_e4m3fn)
    assert weight.unpack()[0].dtype == torch.float8_e4m3fn
    torch.testing.assert_close(weight.dequantize(), values.detach(), rtol=0.07, atol=0.01)


def applied(run, weight, x):
    """Both kinds of activations must give these small numbers exactly."""
    floats = run(
        tw.linear, np.array([x], "bfloat16"), weight, activations=None, out_dtype="float32"
    )
    assert_same_bits(run(tw.linear, int8([x]), weight, x_scale=1.0, out_dtype="float32"), floats)
    return floats[0].tolist()


def test_blocks_are_not_guessed_from_the_shapes(run):
    codes, scale = ones(200, 128, dtype="int8"), np.array([[1], [10]], np.float32)
    results = applied(run, tw.pack_weight(codes, scale, block=(128, 128)), [1] + [0] * 127)
    assert results[127:129] == [1, 10]
    with refused(
        "scale must have one value, or one for each row as [200, 1], unless block is given"
    ):
        tw.pack_weight(codes, scale)


@pytest.mark.parametrize(
    ("code", "zero", "value"),
    [(8, 7 + 1, 0), (8, 7, 1), (3, 0, 3), (0, 15 + 1, -16), (15, 0, 15)],
    ids=["gptq", "gptq v2", "awq", "lowest", "highest"],
)
def test_zero_points(run, code, zero, value):
    weight = tw.pack_weight(int8([[code - 8]]), 1.0, zero - 8, format="int4")
    assert applied(run, weight, [1]) == [value]


def test_the_lowest_code_is_kept(run):
    assert applied(run, tw.pack_weight(int8([[-128]])), [-128]) == [16384]
    ends = tw.pack_weight(int8([[-128], [127]]), 1.0, int8([127, -128]))
    assert applied(run, ends, [-128]) == [255 * 128, -255 * 128]


def test_reordered_columns(run):
    order = np.argsort([1, 0, 0, 1], stable=True)
    weight = tw.pack_weight(
        ones(1, 4, dtype="int8"), np.array([[1, 10]], "float16"), format="int4", block=2
    )
    assert applied(run, weight, np.array([1, 2, 3, 4])[order]) == [55]


def test_fused_projections_keep_their_own_scales(run):
    scales = np.repeat(np.array([2, 3, 5], np.float32), [2, 1, 1])
    assert applied(run, tw.pack_weight(ones(4, 1, dtype="int8"), scales), [1]) == [2, 2, 3, 5]


def test_experts_may_each_have_one_scale():
    weight = tw.pack_weight(ones(2, 2, 3, dtype="int8"), np.array([2, 3], np.float32))
    assert weight.dequantize()[:, :, 0].tolist() == [[2, 2], [3, 3]]


CODES = ones(4, 64, dtype="int8")
REFUSALS = {
    "codes must be from -8 to 7 for int4, one to a byte, got 8": lambda: tw.pack_weight(
        8 * CODES, format="int4"
    ),
    "codes must be from 0 to 15 for mxfp4": lambda: tw.pack_weight(
        -CODES, ones(4, 2), format="mxfp4"
    ),
    "or their negatives for mxfp4, got 5": lambda: tw.pack_weight(
        5 * ones(4, 64), ones(4, 2), format="mxfp4"
    ),
    "codes must be int8, got uint8": lambda: tw.pack_weight(CODES.view("uint8"), format="int4"),
    "unless a format is given, got int32": lambda: tw.pack_weight(CODES.astype("int32")),
    "codes must be [N, K] or [G, N, K], got shape [64]": lambda: tw.pack_weight(CODES[0]),
    "must have shape [4, 2], for codes [4, 64] in blocks of 1 x 32, got shape [2, 4]": lambda: (
        tw.pack_weight(CODES, ones(2, 4), block=32)
    ),
    "scale must be given for codes in blocks": lambda: tw.pack_weight(CODES, block=32),
    "scale must be finite, got nan": lambda: tw.pack_weight(CODES, float("nan")),
    "scale must be absent, as float32 has none": lambda: tw.pack_weight(ones(4, 64), 2.0),
    "zero must be absent, as float8_e4m3fn has none": lambda: tw.pack_weight(
        CODES.astype(FLOAT8), 1.0, 0
    ),
    "zero must be whole numbers from -8 to 8 for int4, got 9": lambda: tw.pack_weight(
        CODES, 1.0, 9, format="int4"
    ),
    "zero must be whole numbers from -128 to 127 for int8, got 0.5": lambda: tw.pack_weight(
        CODES, 1.0, 0.5
    ),
    "block must be 32 columns for mxfp4": lambda: tw.quantize_weight(
        ones(4, 64), "mxfp4", block=64
    ),
    "block must be positive": lambda: tw.quantize_weight(ones(4, 64), "int8", block=(0, 1)),
    "block must be absent, as float16 has no scales": lambda: tw.quantize_weight(
        ones(4, 64), "float16", block=32
    ),
    "format must be one of 'float32', ": lambda: tw.quantize_weight(ones(4, 64), "int3"),
    "weight must be finite to be quantized, got inf in the block that starts in row 1": lambda: (
        tw.quantize_weight(np.array([[1], [np.inf]], "float32"), "int4")
    ),
    "weight is a Spec, which has no data": lambda: tw.quantize_weight(
        tw.Spec((4, 4), "float32"), "int8"
    ),
    "device must be 'cpu' or 'cuda', got 'npu'": lambda: tw.pack_weight(CODES).to("npu"),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_refusals_name_the_cause(message):
    with refused(message):
        REFUSALS[message]()


def test_a_missing_gpu_is_named(random):
    with refused("cuda:99 can't be used: there are", tw.DeviceError):
        random_weight(random, (4, 64), "int8").to("cuda:99")


@pytest.mark.gpu
def test_a_weight_must_be_on_the_device_of_x(random):
    with refused("weight must be on the device of x, cuda:0, got cpu"):
        tw.linear(torch.ones(2, 64, device="cuda"), random_weight(random, (4, 64), "int4"))
