"""Checkpoints that llmcompressor and auto-round have written."""

import subprocess
import sys

import safetensors.torch
from decoder_support import add_tokenizer, distance, linears_of, prompts_of, saved
from support import ROOT, assert_same_bits

import tilewright as tw

# A layer's format, its relative error at most, and whether its activations stay floats.
SCHEMES = {
    "W8A8": ("int8", 0.01, False),
    "W8A16": ("int8", 0.01, True),
    "W4A16": ("int4", 0.12, True),
    "W4A16_ASYM": ("int4", 0.11, True),
    "W4A8": ("int4", 0.12, False),
    "FP8": ("float8_e4m3fn", 0.03, False),
    "FP8_DYNAMIC": ("float8_e4m3fn", 0.03, False),
    "FP8_BLOCK": ("float8_e4m3fn", 0.03, False),
    "MXFP4A16": ("mxfp4", 0.13, True),
    "auto_gptq-4-symmetric": ("int4", 0.11, True),
    "auto_gptq-8-symmetric": ("int8", 0.01, True),
    "auto_awq-4-asymmetric": ("int4", 0.1, True),
}


def test_each_scheme(tmp_path, random, subtests):
    """They are one test, as starting the tools takes longer than all the rest."""
    sizes = {"hidden_size": 256, "intermediate_size": 384, "num_attention_heads": 4}
    source = add_tokenizer(saved(tmp_path / "float", **sizes))
    script = ROOT / "tests/python/support/quantizing_tools.py"
    subprocess.run([sys.executable, script, source, tmp_path, *SCHEMES], check=True, cwd=tmp_path)
    floats, (tokens,) = (
        safetensors.torch.load_file(source / "model.safetensors"),
        prompts_of(random, 40),
    )
    for scheme, (format, error, keeps_floats) in SCHEMES.items():
        with subtests.test(scheme):
            (config,) = (tmp_path / scheme).rglob("config.json")
            model = tw.load_model(config.parent)
            linears = linears_of(model)
            assert linears.pop("lm_head").format == "bfloat16"
            for name, linear in linears.items():
                assert (linear.format, linear.keeps_floats) == (format, keeps_floats)
                assert (linear.input_scale is not None) == (scheme == "FP8")
                assert distance(linear.values(), floats[f"{name}.weight"].float().numpy()) < error
            logits = model.logits(tokens)
            exact = tw.load_model(config.parent, weights="float32").logits(tokens)
            assert distance(logits, exact) < (0.15 if "FP8" in scheme else 0.05)
            model.save(tmp_path / "again" / scheme)
            assert_same_bits(tw.load_model(tmp_path / "again" / scheme).logits(tokens), logits)
