"""`tilewright compile`, on emitted kernels and on an author's own."""

import json

import pytest
from cli_support import cli, refusal, succeed, succeed_alone

OWN = """\
import torch_npu
import triton
import triton.language as tl

STEPS: tl.constexpr = 8

@triton.jit
def twice(x):
    return x + x

@triton.autotune([triton.Config({"BLOCK": 64})], key=["n"])
@triton.jit
def double(x, y, n, BLOCK: tl.constexpr = 1024):  # 两倍
    for step in range(STEPS):
        at = step * BLOCK + tl.arange(0, BLOCK)
        tl.store(y + at, twice(tl.load(x + at, at < n)), at < n)

raise SystemExit("host code must not run")
"""
WORDS = "x=float32 y=float32:4096 n=4096"


@pytest.fixture
def own(tmp_path):
    (tmp_path / "own.py").write_text(OWN, "utf-8")
    return tmp_path / "own.py"


@pytest.mark.parametrize("target", ["ascend910b", "ascend950"])
def test_an_emitted_kernel(target, tmp_path):
    succeed("emit var float32:300001 --target", target, "-o", tmp_path / "k")
    words = "compile --json --ir", tmp_path / "k.mlir", tmp_path / "k/kernel.py"
    report = json.loads(succeed_alone(*words))
    assert (report["target"], report["passed"]) == (target, True)
    assert [one["kernel"] for one in report["kernels"]] == ["reduce_fibers", "reduce_groups"]
    assert "hivm.hir" in (tmp_path / "k.mlir").read_text()


@pytest.mark.parametrize("saved", ["utf-8", "utf-8-sig", "crlf"])
def test_an_authors_kernel(own, saved):
    own.write_bytes(OWN.replace("\n", "\r\n").encode() if saved == "crlf" else OWN.encode(saved))
    told = succeed("compile", own, WORDS)
    assert "double: fits\n  UB:" in told
    assert "2 x 4,096" in told


def test_lost_double_buffering_and_overflow(own):
    assert "only without double buffering" in succeed("compile", own, WORDS, "BLOCK=32768")
    result = cli("compile", own, WORDS, "BLOCK=65536")
    assert result.status == 1
    assert "overflows UB: it needs 262,144 of 196,608 bytes" in result.out


def test_a_helper_beside_the_file_guarded_imports_and_a_dtype(own):
    head, kernel = OWN.split("@triton.autotune")
    own.with_name("own_helper.py").write_text(head.replace("import torch_npu", "print(1)"))
    imports = "import torch_npu, triton\ntry:\n  import triton.language as tl\nexcept: pass\n"
    imports += "from own_helper import twice\nSTEPS = tl.constexpr(8)\nwords = exit()\n"
    kernel = kernel.replace("n, BLOCK", "n, AS: tl.constexpr, BLOCK").replace(
        "n)), at", "n)).to(AS), at"
    )
    own.write_text(f"{imports}@triton.autotune{kernel}", "utf-8")
    assert json.loads(succeed("compile --json", own, WORDS, "AS=tl.float16"))["passed"]
    assert "own source" in refusal("compile", own, WORDS, "--ir", own)


def test_a_kernel_that_the_compiler_refuses(own):
    own.write_text(OWN.replace("x + x", "x + missing"), "utf-8")
    result = cli("compile", own, WORDS)
    assert result.status == 1
    assert "missing is not defined" in result.out


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("", "double needs x, y, n"),
        (f"{WORDS} m=1", "double takes x, y, n, BLOCK, got 'm'"),
        ("x=float64 y=float32 n=2", "x must be a number or one of"),
        ("float32", "expected NAME=VALUE"),
        ("--kernel other", "--kernel must name one of twice, double"),
        ("--target h100", "target must be one of"),
    ],
)
def test_bad_arguments(own, words, message):
    assert message in refusal("compile", own, words)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x = (", "line 1:"),
        ("", "no function under @triton.jit"),
        ("PROGRAM = {'version': 2}", "must have version 1, got 2"),
        ("PROGRAM = {'version': 1}", "doesn't match its kernels"),
    ],
)
def test_bad_files(own, text, message):
    own.write_text(text)
    assert message in refusal("compile", own)


def test_try_kernels_without_an_npu():
    assert "TRITON_INTERPRET=1" in refusal("try-kernels")
