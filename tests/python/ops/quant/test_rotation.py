"""Hadamard rotation inside the quantizers."""

import numpy as np
import pytest
from support import (
    CODES,
    FLOATS,
    LAYOUTS,
    Runner,
    assert_same_bits,
    fused_inputs,
    normal,
    ones,
    refused,
)

import tilewright as tw
from tilewright._reference.quant import rotated
from tilewright._reference.weights import rotate_in_float32

WIDTHS = [1, 2, 7, 12, 24, 48, 64, 96, 128, 192, 576, 1000, 4096, 14336, 150_016]


def test_the_additions_are_the_hadamard_matrix(random):
    for width in WIDTHS[:10]:
        x = normal(random, (3, width))
        np.testing.assert_allclose(rotate_in_float32(x), rotated(x), atol=1e-5)


@pytest.mark.parametrize("width", WIDTHS)
@pytest.mark.parametrize("dtype", FLOATS)
def test_dynamic_quant(run, random, width, dtype):
    x, smooth = normal(random, (5, width), dtype), normal(random, width)
    for codes in CODES:
        expected = tw.dynamic_quant(rotate_in_float32(x.astype(np.float32) * smooth), dtype=codes)
        assert_same_bits(
            run(tw.dynamic_quant, x, smooth_scale=smooth, dtype=codes, rotate=True), expected
        )


@pytest.mark.usefixtures("instruction_set")
def test_every_instruction_set(random):
    for width in WIDTHS[:12]:
        x = normal(random, (5, width))
        assert_same_bits(
            Runner("cpu")(tw.dynamic_quant, x, rotate=True), tw.dynamic_quant(rotate_in_float32(x))
        )


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
@pytest.mark.parametrize("block", [None, 64, 256])
def test_blocks_and_layouts(run, random, layout, block):
    x = normal(random, (9, 1344), "bfloat16")
    expected = tw.dynamic_quant(rotate_in_float32(x), block=block)
    assert_same_bits(run(tw.dynamic_quant, layout(x), block=block, rotate=True), expected)


@pytest.mark.parametrize("width", WIDTHS)
@pytest.mark.parametrize("gate", ["first", "even"])
def test_the_swiglu_quantizer(run, random, width, gate):
    x, scales = fused_inputs(random, 5, width)
    floats = x.astype(np.float32) * scales["weight_scale"] * scales["activation_scale"][:, None]
    expected = tw.dynamic_quant(
        rotate_in_float32(tw.swiglu(floats, gate=gate) * scales["smooth_scale"])
    )
    assert_same_bits(run(tw.dequant_swiglu_quant, x, **scales, gate=gate, rotate=True), expected)
    half = floats.astype("bfloat16")
    expected = tw.dynamic_quant(rotate_in_float32(tw.swiglu(half.astype(np.float32), gate=gate)))
    assert_same_bits(run(tw.dequant_swiglu_quant, half, gate=gate, rotate=True), expected)


@pytest.mark.parametrize("width", WIDTHS)
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_add_rms_norm_quant(run, random, width, dtype):
    x, residual, weight = (
        normal(random, shape, dtype) for shape in [(5, width), (5, width), width]
    )
    total = tw.add(x, residual)
    expected = tw.dynamic_quant(rotate_in_float32(tw.rms_norm(total.astype(np.float32), weight)))
    assert_same_bits(
        run(tw.add_rms_norm_quant, x, residual, weight, rotate=True), (*expected, total)
    )


def test_refusals():
    x = ones(2, 128)
    with refused("block must be a multiple of the 64 columns that are rotated together, got 32"):
        tw.dynamic_quant(x, block=32, rotate=True)
    with refused("rotate must come with dynamic scales"):
        tw.dequant_swiglu_quant(x, scale=1.0, rotate=True)
    with refused("leave out rotate"):
        tw.plan(tw.dynamic_quant, x, rotate=True, target="ascend910b")
