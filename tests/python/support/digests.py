"""Calls whose results are pinned. It needs no PyTorch, so that it can run under an emulator."""

import hashlib

import numpy as np

import tilewright as tw
from tilewright._reference import as_tuple

fused = tw.dequant_swiglu_quant


def pattern(*shape):
    """Floats in (-8, 8) that no library release can change."""
    steps = np.arange(np.prod(shape), dtype=np.uint64) ** 2 * 2654435761 % 1_000_003
    return ((steps.astype(np.int64) - 500_001) / 2**16).astype(np.float32).reshape(shape)


def every_kind_of_float():
    """Gates from all of float32's range, NaNs and subnormals too, beside linear terms of 1."""
    gates = np.arange(0, 2**32, 8191, dtype=np.uint64).astype(np.uint32).view(np.float32)
    return np.concatenate([gates, np.ones_like(gates)])


def linear(x, weight, format, block=None, rotate=False, **options):
    return tw.linear(x, tw.quantize_weight(weight, format, block=block, rotate=rotate), **options)


def moe(x, gate_up, down, **out):
    weights = [tw.quantize_weight(one, "int8", rotate=True) for one in (gate_up, down)]
    return tw.moe(x, *weights, *tw.moe_route(x[:, :6], 3), **out)


def rope(x, positions, scaling, **out):
    table = tw.rope_table(5000, 48, base=5e5, scaling=scaling)
    if not isinstance(x, np.ndarray):
        table = x.new_tensor(table)
    return tw.rope(x, table, positions, **out)


ROWS = pattern(37, 6000)
INTEGERS = (ROWS * 1000).astype(np.int32)
BYTES = (ROWS * 16).astype(np.int8)
SCALES = {"weight_scale": pattern(6000) / 64, "activation_scale": pattern(37) / 512}
GPT_OSS = {"gate": "even", "clamp": 7, "alpha": 1.702, "linear_bias": 1, "bias": pattern(6000)}
QKV = [pattern(1, 12, 6, 80) / 8, pattern(1, 700, 2, 80) / 2, pattern(1, 700, 80, 2).swapaxes(2, 3)]
CAUSAL = {"causal": True, "precision": "hopper"}
SCORING = {"window": 400, "softcap": 5.0, "sinks": pattern(6) + 12}
STRETCH = {"factor": 8.0, "original_max_position_embeddings": 512}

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
    "rotation": ("e00c614217c18cce", tw.dynamic_quant, [pattern(37, 640)], {"rotate": True}),
    **{
        f"linear {name}": (
            expected,
            linear,
            [pattern(37, 640).astype("bfloat16"), pattern(70, 640) / 3],
            options | {"precision": "hopper", "out_dtype": "float32"},
        )
        for name, expected, options in [
            ("bfloat16", "4ab56342672ab968", {"format": "bfloat16"}),
            ("int8", "d37531d182cd3d27", {"format": "int8", "rotate": True}),
            ("int8 blocks", "bf484735910a3188", {"format": "int8", "block": 32}),
            ("float8", "67be1564df4692fe", {"format": "float8_e4m3fn", "block": (128, 128)}),
            ("int4", "a5d4d018f397cfb7", {"format": "int4", "block": 128}),
            (
                "int4 by floats",
                "7bf91fb649f46e41",
                {"format": "int4", "block": 64, "activations": None},
            ),
            ("mxfp4", "85a58add5e8f1e7a", {"format": "mxfp4"}),
        ]
    },
    **{
        f"attention {name}": (expected, tw.attention, QKV, CAUSAL | options)
        for name, expected, options in [
            ("int8", "5a4ca3677dc5408f", {"kv_dtype": "int8"}),
            ("bfloat16", "759398d87c823963", {"kv_dtype": "bfloat16"}),
            ("float16", "2c655aec83c6ff0d", {"kv_dtype": "float16"}),
            ("scoring", "d0636c2e35286131", {"kv_dtype": "int8"} | SCORING),
        ]
    },
    "topk": ("a450421a185b102f", tw.topk, [ROWS], {"k": 50}),
    "moe_route": (
        "f9ac5e68490a8008",
        tw.moe_route,
        [ROWS[:, :200]],
        {"top_k": 8, "renormalize": False},
    ),
    "moe_route deepseek": (
        "136ffb924bfc8382",
        tw.moe_route,
        [ROWS[:, :256]],
        {"top_k": 8, "scoring": "sigmoid", "bias": pattern(256) / 40, "groups": 8, "top_groups": 4},
    ),
    "moe": (
        "479e6e2fdd8709db",
        moe,
        [ROWS[:, :256], pattern(6, 192, 256) / 64, pattern(6, 256, 96)],
        {},
    ),
    "sample": (
        "ad8589ad4c7c1512",
        tw.sample,
        [ROWS],
        {"temperature": 2.0, "top_k": 900, "top_p": 0.8, "positions": np.arange(37)},
    ),
    **{
        f"rope {kind}": (
            expected,
            rope,
            [QKV[1], np.arange(700) * 7],
            {"scaling": {"type": kind} | fields},
        )
        for kind, expected, fields in [
            ("default", "dbd5743999f81cc6", {}),
            ("llama3", "cb26b71f244fd464", STRETCH),
            ("yarn", "54195c57f9f15c6e", STRETCH),
        ]
    },
}


def digest(results):
    return hashlib.sha256(b"".join(one.tobytes() for one in as_tuple(results))).hexdigest()[:16]
