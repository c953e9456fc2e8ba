"""The corners of checkpoints' formats, in which other readers have gone wrong."""

import numpy as np
import pytest
import safetensors.torch
import torch
from decoder_support import copied, distance, float_model, linears_of, prompts_of, saved
from support import assert_same_bits, refused

import tilewright as tw
from tilewright.torch import quantize_model

ATTENTION, MLP = "model.layers.0.self_attn", "model.layers.0.mlp"
QKV = {f"{ATTENTION}.q_proj": 192, f"{ATTENTION}.k_proj": 64, f"{ATTENTION}.v_proj": 64}
OUTPUT = f"{ATTENTION}.o_proj"
GPTQ = {"quant_method": "gptq", "bits": 4, "group_size": 64}
INT8 = {"num_bits": 8, "type": "int", "strategy": "tensor", "symmetric": True}


def compressed(weights=INT8, inputs=INT8 | {"dynamic": True}, **others):
    group = {"targets": ["Linear"], "weights": weights, "input_activations": inputs}
    return {"quant_method": "compressed-tensors", "config_groups": {"group_0": group}} | others


def with_layers(llama, folder, settings, layers):
    """Some layers are replaced by their quantized parts."""
    tensors = {
        f"{name}.{part}": one
        for name, parts in layers.items()
        for part, one in ({"weight": None} | parts).items()
    }
    return copied(llama, folder / "model", tensors, quantization_config=settings)


def nibbles(codes, places=range(8)):
    """Packs the last axis, with each of 8 codes at its place."""
    parts = np.asarray(codes, np.uint32).reshape(*codes.shape[:-1], -1, 8) << 4 * np.uint32(places)
    return parts.sum(-1, np.uint32).view(np.int32)


def gptq_layer(codes, zeros, scales, groups=None):
    parts = {
        "qweight": nibbles(codes).T,
        "qzeros": nibbles(zeros.T),
        "scales": scales.T.astype("float16"),
    }
    return parts | ({} if groups is None else {"g_idx": groups.astype("int32")})


def assert_runs_as_its_values(folder, device, random, tolerance=0.05):
    (tokens,) = prompts_of(random, 70)
    logits = tw.load_model(folder, device=device).logits(tokens)
    assert distance(logits, tw.load_model(folder, weights="float32").logits(tokens)) < tolerance
    tw.load_model(folder, device=device).save(folder.parent / "again")
    assert_same_bits(tw.load_model(folder.parent / "again").logits(tokens), logits)


def test_fused_layers_keep_their_own_scales_and_the_lowest_code(llama, tmp_path, device, random):
    scales = dict(zip(QKV, np.float32([2**-10, 2**-11, 2**-9]), strict=True))
    codes = {name: random.integers(-128, 128, (rows, 192), np.int8) for name, rows in QKV.items()}
    layers = {name: {"weight": codes[name], "weight_scale": scales[name][None]} for name in QKV}
    folder = with_layers(llama, tmp_path, compressed(), layers)
    model = tw.load_model(folder)
    assert len(model._weights.projections[next(iter(QKV))]) == 1
    for name in QKV:
        assert codes[name].min() == -128
        np.testing.assert_array_equal(linears_of(model)[name].values(), codes[name] * scales[name])
    assert_runs_as_its_values(folder, device, random)


def test_inputs_with_static_scales_that_differ(llama, tmp_path, device, random):
    layers = {
        name: {
            "weight": random.integers(-128, 128, (rows, 192), np.int8),
            "weight_scale": np.float32([2**-10]),
            "input_scale": np.float32([0.04 + index / 200]),
        }
        for index, (name, rows) in enumerate(QKV.items())
    }
    assert_runs_as_its_values(
        with_layers(llama, tmp_path, compressed(inputs=INT8), layers), device, random
    )


def test_float8_blocks_are_as_the_config_says(llama, tmp_path, device, random):
    """328 rows end in a short block, which the linear term's rows must not continue."""
    scale = np.float32([[1, 2], [3, 4], [5, 6]]) / 64
    codes = random.standard_normal((328, 192)).astype("float8_e4m3fn")
    layers = {
        f"{MLP}.{name}_proj": {"weight": codes, "weight_scale_inv": scale}
        for name in ("gate", "up")
    }
    folder = with_layers(
        llama, tmp_path, {"quant_method": "fp8", "weight_block_size": [128, 128]}, layers
    )
    expected = codes.astype("float32") * scale.repeat(128, 0).repeat(128, 1)[:328, :192]
    for name in layers:
        np.testing.assert_array_equal(linears_of(tw.load_model(folder))[name].values(), expected)
    assert_runs_as_its_values(folder, device, random)


@pytest.mark.parametrize(
    ("format", "stored", "expected"), [("gptq", 7, 0), ("gptq_v2", 7, 1), ("gptq", 15, -8)]
)
def test_gptq_zero_points(llama, tmp_path, format, stored, expected):
    layer = gptq_layer(np.full((192, 192), 8), np.full((192, 3), stored), np.ones((192, 3)))
    layer |= {"bias": np.zeros(192, "float16")}
    folder = with_layers(llama, tmp_path, GPTQ | {"checkpoint_format": format}, {OUTPUT: layer})
    assert (linears_of(tw.load_model(folder))[OUTPUT].values() == expected).all()


def test_awq_interleaves_its_nibbles(llama, tmp_path, random):
    codes, zeros = random.integers(0, 16, (192, 192)), random.integers(0, 16, (192, 3))
    codes[0, 0], zeros[0, 0], places = 3, 0, [0, 4, 1, 5, 2, 6, 3, 7]
    layer = {
        "qweight": nibbles(codes.T, places),
        "qzeros": nibbles(zeros.T, places),
        "scales": np.ones((3, 192), "float16"),
    }
    folder = with_layers(llama, tmp_path, GPTQ | {"quant_method": "awq"}, {OUTPUT: layer})
    np.testing.assert_array_equal(
        linears_of(tw.load_model(folder))[OUTPUT].values(), codes - zeros.repeat(64, 1)
    )


def test_reordered_columns(llama, tmp_path, device, random):
    layers, expected = {}, {}
    shapes = {name: (rows, 192) for name, rows in QKV.items()} | {f"{MLP}.down_proj": (192, 328)}
    for name, (rows, columns) in shapes.items():
        groups = random.permutation(np.arange(columns) // 64)
        codes, zeros = (
            random.integers(0, 16, (rows, columns)),
            random.integers(5, 9, (rows, groups.max() + 1)),
        )
        scales = 2.0 ** random.integers(-8, -4, zeros.shape)
        layers[name] = gptq_layer(codes, zeros, scales, groups)
        expected[name] = (codes - zeros[:, groups] - 1) * scales[:, groups]
    folder = with_layers(llama, tmp_path, GPTQ | {"desc_act": True}, layers)
    for name, values in expected.items():
        np.testing.assert_array_equal(linears_of(tw.load_model(folder))[name].values(), values)
    assert_runs_as_its_values(folder, device, random)


@pytest.mark.parametrize(
    ("kind", "changes", "lm_head"),
    [
        ("llama", {"tie_word_embeddings": True}, False),
        ("llama", {"tie_word_embeddings": True, "mlp_bias": True}, True),
        ("phi3", {}, True),
        ("qwen2", {}, False),
    ],
)
def test_what_quantize_model_saved(tmp_path, device, random, kind, changes, lm_head):
    model, (tokens,), folder = (
        float_model(kind, **changes),
        prompts_of(random, 64),
        tmp_path / "model",
    )
    quantize_model(model, torch.tensor([tokens]), lm_head=lm_head)
    model.config.save_pretrained(folder)
    safetensors.torch.save_model(model, folder / "model.safetensors")
    expected = model(torch.tensor([tokens])).logits[0].numpy()
    assert (
        distance(tw.load_model(folder, device=device, kv_cache="float16").logits(tokens), expected)
        < 0.05
    )
    assert_runs_as_its_values(folder, device, random, 0.06)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"quant_method": "bitsandbytes"}, "quant_method is 'bitsandbytes', and must be one of"),
        (compressed(inputs=INT8 | {"symmetric": False}), "input_activations: symmetric is False"),
        (compressed(inputs=INT8 | {"num_bits": 4}), "input_activations: num_bits is 4"),
        (compressed(INT8 | {"num_bits": 3}), "weights: num_bits is 3"),
        (compressed(INT8 | {"symmetric": False}), "weight_zero_point is missing"),
        (
            compressed(INT8 | {"strategy": "group", "group_size": 64}),
            "weight_scale has shape [1], and the config needs [192, 3]",
        ),
        (compressed(transform_config={"a": 1}), "such transforms aren't run"),
        (compressed(sparsity_config={"format": "sparse-24-bitmask"}), "sparsity_config: format is"),
        (compressed(config_groups={}), "has no target for"),
        ({}, "o_proj.weight must be bfloat16 or float16 or float32, and is int8"),
        ({"quant_method": "tilewright", "format_version": 2}, "needs a later Tilewright"),
    ],
)
def test_formats_that_would_be_misread(llama, tmp_path, settings, message):
    layer = {"weight": np.ones((192, 192), "int8"), "weight_scale": np.float32([1])}
    with refused(message):
        tw.load_model(with_layers(llama, tmp_path, settings, {OUTPUT: layer}))


def test_a_head_that_is_stored_counts_even_if_tied(tmp_path, random):
    untied, (tokens,) = saved(tmp_path / "untied"), prompts_of(random, 5)
    tied = copied(untied, tmp_path / "tied", tie_word_embeddings=True)
    tw.load_model(tied).save(tmp_path / "again")
    assert_same_bits(
        tw.load_model(tmp_path / "again").logits(tokens), tw.load_model(untied).logits(tokens)
    )
