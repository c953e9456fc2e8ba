"""Strict results don't depend on the device, threads, batch, layout or floating-point mode.

tests/cpp/strategy_test.cpp adds every strategy, on random calls.
"""

import hashlib
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import LAYOUTS, Runner, as_tuple, assert_same_bits, fused_inputs, seeded, to_numpy

import tilewright as tw
from tilewright import _core

fused = tw.dequant_swiglu_quant


def pattern(*shape):
    """Floats in (-8, 8) that no library release can change."""
    steps = np.arange(np.prod(shape), dtype=np.uint64) ** 2 * 2654435761 % 1_000_003
    return ((steps.astype(np.int64) - 500_001) / 2**16).astype(np.float32).reshape(shape)


def every_kind_of_float():
    """Gates from all of float32's range, NaNs and subnormals too, beside linear terms of 1."""
    gates = np.arange(0, 2**32, 8191, dtype=np.uint64).astype(np.uint32).view(np.float32)
    return np.concatenate([gates, np.ones_like(gates)])


ROWS = pattern(37, 6000)
INTEGERS = (ROWS * 1000).astype(np.int32)
BYTES = (ROWS * 16).astype(np.int8)
SCALES = {"weight_scale": pattern(6000) / 64, "activation_scale": pattern(37) / 512}
GPT_OSS = {"gate": "even", "clamp": 7, "alpha": 1.702, "linear_bias": 1, "bias": pattern(6000)}

# A change to one of these is a change to the numerics, and so to a promise.
PINNED = {
    "silu": ("a97fef23cb0db492", tw.swiglu, [every_kind_of_float()], {}),
    "gelu": ("91a823831ac30194", tw.swiglu, [every_kind_of_float()], {"activation": "gelu"}),
    "gelu_tanh": (
        "2cf9a22231d3ddc9",
        tw.swiglu,
        [every_kind_of_float()],
        {"activation": "gelu_tanh"},
    ),
    "float16": ("aa58dfe3c0b02542", tw.swiglu, [(pattern(37, 600) * 64).astype("float16")], {}),
    "fused": ("be52dac3096ef328", fused, [INTEGERS], SCALES | {"smooth_scale": pattern(3000)}),
    "gpt-oss": (
        "75380f7d9c2293ea",
        fused,
        [INTEGERS],
        SCALES | GPT_OSS | {"dtype": "float8_e4m3fn"},
    ),
    "blocks": (
        "b4ebe55dcf4ac42e",
        tw.dynamic_quant,
        [pattern(37, 600).astype("bfloat16")],
        {"block": 128},
    ),
    "static": (
        "1afef3d1f03bb139",
        tw.quantize,
        [every_kind_of_float(), 0.3, 0.25],
        {"dtype": "float8_e4m3fn"},
    ),
    "sum": ("5721edbe591d13f8", tw.sum, [ROWS / 3], {"axis": 1}),
    "var_mean": (
        "76ba41fe99decf87",
        tw.var_mean,
        [ROWS.reshape(3000, 37, 2) / 3 + 100],
        {"axis": (0, 2)},
    ),
    "softmax": ("6d42f22ad2d59aea", tw.softmax, [ROWS * 7], {}),
    "log_softmax": ("8b0f7aedc3695443", tw.log_softmax, [ROWS.reshape(6000, 37)], {"axis": 0}),
    "layer_norm": ("11bdcf6aafa18894", tw.layer_norm, [ROWS, pattern(6000), pattern(6000)], {}),
    "add_rms_norm_quant": (
        "77fe4b8d2f800041",
        tw.add_rms_norm_quant,
        [ROWS.astype("bfloat16"), (ROWS[::-1] / 3).astype("bfloat16"), pattern(6000)],
        {},
    ),
    **{
        f"elementwise {name}": (expected, getattr(tw, name), [every_kind_of_float()], {})
        for name, expected in {
            "exp": "526a00d9f940cf78",
            "log": "dd55b8dc60c00df4",
            "sigmoid": "9ac67ac8c71b7c1d",
            "silu": "11bf4c8e318e60e0",
            "tanh": "223d100287207cab",
            "erf": "9d9e04e346070962",
            "gelu": "3c2fc715f4cee7e0",
            "rsqrt": "a35a30d957c4cdd6",
        }.items()
    },
    "matmul": (
        "9cf9a52a3a61a765",
        tw.matmul,
        [ROWS / 3, pattern(70, 6000).T],
        {"bias": pattern(70)},
    ),
    "quant_matmul": (
        "ef109830c78a1302",
        tw.quant_matmul,
        [BYTES, BYTES.T, pattern(37), pattern(37)],
        {"bias": pattern(37)},
    ),
    "quant_mlp": (
        "31aa11623a1dd92e",
        tw.quant_mlp,
        [ROWS, BYTES[:32], pattern(32) / 2**16, BYTES[:16].T, pattern(6000)],
        {},
    ),
}


def digest(results):
    return hashlib.sha256(b"".join(one.tobytes() for one in as_tuple(results))).hexdigest()[:16]


@pytest.mark.parametrize("name", PINNED)
def test_pinned_digest(run, name):
    expected, op, args, options = PINNED[name]
    assert digest(run(op, *args, **options)) == expected


@pytest.mark.parametrize("instruction_set", _core.instruction_sets())
@pytest.mark.parametrize("count", [1, 7])
def test_instruction_sets_and_threads(instruction_set, count, threads):
    threads(count)
    _core.use_instruction_set(instruction_set)
    try:
        for expected, op, args, options in PINNED.values():
            assert digest(op(*args, **options)) == expected
    finally:
        _core.use_instruction_set(_core.instruction_sets()[0])


def test_flush_to_zero_in_the_caller():
    expected, op, args, options = PINNED["silu"]
    tiny = np.full(4, 1e-22, np.float32)
    normalized = tw.rms_norm(tiny, eps=1e-40)
    assert torch.set_flush_denormal(True)
    try:
        assert_same_bits(tw.rms_norm(tiny, eps=1e-40), normalized)
        assert digest(op(*args, **options)) == expected
        assert np.float32(1e-38) / np.float32(16) == 0  # The caller's mode is back.
    finally:
        torch.set_flush_denormal(False)


@pytest.mark.parametrize("columns", [96, 4096, 14336])
def test_a_row_alone_or_in_a_batch(run, random, columns):
    x, scales = fused_inputs(random, 300, columns)
    y, scale = run(fused, x, **scales)
    for row in (slice(0, 1), slice(150, 153), slice(299, 300)):
        alone = scales | {"activation_scale": scales["activation_scale"][row]}
        assert_same_bits(run(fused, x[row], **alone), (y[row], scale[row]))


@seeded(150)
@given(
    leading=st.lists(st.integers(1, 4), max_size=4),
    columns=st.integers(1, 70) | st.sampled_from([1024, 3420]),
    dtype=st.sampled_from(["float32", "bfloat16"]),
    gate=st.sampled_from(["first", "second", "even"]),
    layouts=st.tuples(*[st.sampled_from(sorted(LAYOUTS))] * 5),
)
def test_any_layout(run, leading, columns, dtype, gate, layouts):
    arrays = [
        pattern(*leading, 2 * columns).astype(dtype),
        pattern(2 * columns).astype(dtype) / np.array(4, dtype),
        pattern(columns),
    ]
    expected = Runner("cpu").check(
        fused, arrays[0], weight_scale=arrays[1], smooth_scale=arrays[2], gate=gate
    )
    arrays += map(np.ones_like, expected)
    x, weights, smooth, *out = (
        run.place(LAYOUTS[name](array)) for name, array in zip(layouts, arrays, strict=True)
    )
    fused(x, weight_scale=weights, smooth_scale=smooth, gate=gate, out=tuple(out))
    assert_same_bits(tuple(map(to_numpy, out)), expected)


def test_eight_threads_at_once():
    cases = list(PINNED.values()) * 4
    with ThreadPoolExecutor(8) as pool:
        digests = list(pool.map(lambda case: digest(case[1](*case[2], **case[3])), cases))
    assert digests == [case[0] for case in cases]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_after_fork(threads):
    threads(3)
    expected, op, args, options = PINNED["fused"]
    op(*args, **options)
    if (child := os.fork()) == 0:
        os._exit(0 if digest(op(*args, **options)) == expected else 1)
    assert os.waitpid(child, 0)[1] == 0
