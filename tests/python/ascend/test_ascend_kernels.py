"""What `emit` does without the toolchain. tests/triton runs the kernels."""

import ast
import importlib.metadata
import json

import pytest
from cli_support import assert_refused, files_in, refusal, succeed
from support import ROOT

from tilewright._cli.call_words import parse_call
from tilewright._triton import source
from tilewright._triton.calls import program_for, served
from tilewright._triton.examples import example_calls

CALL = "dequant_swiglu_quant int32:4x10240 weight_scale=float32:10240"


def test_the_folder(tmp_path):
    assert "held_rows" in succeed("emit", CALL, "-o", tmp_path / "k")
    files = files_in(tmp_path / "k")
    assert {"kernel.py", "launch.py", "test_kernel.py", "golden/manifest.json"} <= files.keys()
    assert not any(b"tilewright._" in text for name, text in files.items() if name.endswith(".py"))
    assert json.loads(files["plan.json"])["route"] == "triton"
    assert "is no empty folder" in refusal("emit", CALL, "-o", tmp_path / "k")
    assert files_in(tmp_path / "k") == files


@pytest.mark.parametrize("are_small", [False, True])
def test_the_examples_reach_every_kernel_and_pass_the_audit(are_small, tmp_path):
    used = set()
    calls = example_calls(are_small=are_small)
    for index, (op, *words) in enumerate(calls):
        program, _ = program_for(op, parse_call(op, words).arguments, "ascend910b")
        text = source.kernel_file(program)
        (tmp_path / f"{index}.py").write_text(text)
        used |= {one.name for one in ast.parse(text).body if isinstance(one, ast.FunctionDef)}
    assert {op for op, *_ in calls} == served().keys()
    assert source.definitions().keys() - used == {"gelu_tanh_of"}
    for folder in (tmp_path, ROOT / "python/tilewright/_triton/kernels"):
        report = json.loads(succeed("audit --tier 1 --json", folder))
        assert [one for file in report["files"] for one in file["findings"]] == []


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("softmax float32:4x64 --target h100", "target must be one of"),
        ("swiglu float32:4x0", "needs at least one column"),
        ("quantize float32:4x5 scale=0", "needs scale to be from 2^-125"),
        ("relu float32:1000000 --pin segment=100000", "doesn't fit in UB"),
        ("matmul float16:99x99 float16:99x99 --pin baseK=7", "multiples of 16"),
        ("softmax float32:4x64 --target Ascend310P3", "ascend910b"),
        ("lgamma float32:4x64", "lgamma has no Ascend kernel. These have one:"),
        ("sum int32:4x64", "needs x to be one of float32, float16, bfloat16, got int32"),
        ("dynamic_quant float32:4x64 dtype=float8_e4m3fn", "got float8_e4m3fn"),
        ("dynamic_quant float32:4x64 block=32", "takes no block"),
        ("swiglu float32:4x64 activation=gelu", 'only activation "silu"'),
        ("softmax float32:4x64.T", "only a product's a and b may be transposed"),
        ("exp float32:65536x65536", "elements"),
        ("softmax float32:4x64 --arithmetic ascend", "dequant_swiglu_quant"),
    ],
)
def test_what_no_kernel_serves(words, message, tmp_path):
    assert_refused(f"emit {words} -o {tmp_path}/k", message)
    assert files_in(tmp_path) == {}


@pytest.mark.parametrize("words", ["compile kernel.py", "try-kernels"])
def test_without_the_toolchain(words, monkeypatch):
    monkeypatch.setattr(importlib.metadata, "version", lambda _: "1.0")
    assert_refused(words, "triton-ascend 3.2.0 is needed, and 1.0 is", "[ascend]")
