"""`tilewright demo` and `tilewright plan`."""

import json
from pathlib import Path

import pytest
from cli_support import refusal, succeed, succeed_alone

import tilewright as tw


def test_version():
    assert succeed("--version") == f"tilewright {tw.__version__}\n"


def test_cmake_dir_has_the_config_beside_the_headers():
    folder = Path(succeed("--cmake-dir").strip())
    assert (folder / "tilewright-config.cmake").is_file()
    assert (folder / "../../../include/tilewright/tilewright.h").is_file()


def test_demo_has_the_pinned_digest_on_every_device():
    printed = succeed_alone("demo")
    devices = 2 if tw.cuda_device_count() else 1
    for line in ("  plan  ", "  time  ", "(passed)"):
        assert printed.count(line) == 5 * devices
    assert printed.count("digest  23b2eb241979791d") == devices
    assert printed.count("digest  b6b10004bf146209") == devices


def test_plan_takes_a_default_that_looks_like_none():
    assert "gelu on cpu" in succeed("plan", "gelu", "float32:4", "approximate=none")


def test_plan():
    words = ["plan", "dequant_swiglu_quant", "int32:32x28672", "float32:28672", "gate=even"]
    x, weights = tw.Spec((32, 28672), "int32"), tw.Spec((28672,), "float32")
    expected = tw.plan(words[1], x, weight_scale=weights, gate="even", target="h100")
    assert succeed(*words, "--target", "h100") == f"{expected}\n"
    assert json.loads(succeed(*words, "--target", "h100", "--json")) == expected.to_dict()


@pytest.mark.parametrize(("text", "axis"), [("0,-1", (0, -1)), ("1,", 1), ("1", 1), ("None", None)])
def test_plan_takes_axes(text, axis):
    expected = tw.plan(tw.var, tw.Spec((5, 6, 7), "float16"), axis, target="h100")
    words = ["plan", "var", "float16:5x6x7", f"axis={text}", "keepdims=true", "--target", "h100"]
    assert succeed(*words) == f"{expected}\n"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["conv", "int8:2"], "op must be one of"),
        (["swiglu", "4x4"], "expected DTYPE:SHAPE"),
        (["swiglu", "float:4x4"], "no dtype float"),
        (["swiglu", "float32:4x3"], "even last axis"),
        (["swiglu", "float32:4", "size=3"], "swiglu takes x, gate"),
        (["swiglu", "float32:4", "x=float32:4"], "x is given twice"),
        (["quantize", "float32:4"], "'scale'"),
        (["swiglu", "float32:4", "--target", "tpu"], "target must be"),
    ],
)
def test_plan_refuses(words, message):
    assert message in refusal("plan", words)
