"""The audit command, and the tiers of Ascend C and CUDA. A line to be found ends in `// <-`."""

import json
from pathlib import Path

import pytest
from cli_support import cli, refusal, succeed
from support import ROOT

ASCEND = r"""#ifndef GATE_H
#define GATE_H
#include "kernel_operator.h"
using namespace AscendC;
namespace vec = AscendC::MicroAPI;

// 门控不要调用 Exp(y, x, n)。它只有半精度
/* Tanh(y, x, n); { */
#define SQUASH(y, x, n)  /* 激活 */ \
    do {                            \
        Tanh(y, x, n);  /* <- */    \
    } while (0)
#define APPLY(op, y, x) op(y, x, 64)
#define ROOT AscendC::Sqrt  // <-

template <typename T, int32_t DEPTH = 2>
class Gate {
public:
    __aicore__ inline void Compute(__gm__ T* __restrict__ out, int32_t n) {
        LocalTensor<T> x = queue_.template DeQue<T>();
        printf("Div(y, x, x, %d) {\n", n);
        AscendC::Exp<float>(y_, x, n);  // <-
        Reciprocal<T, (DEPTH > 1)>(  // <-
            y_, y_, n);
        PIPE_SYNC
        ::AscendC::Ln(y_, y_, n);  // <-
        APPLY(Rsqrt, y_, x);  // <-
        APPLY(Abs, y_, x);
        __VEC_SCOPE__ {
            vec::RegTensor<T> a, b;
            for (uint16_t i = 0; i < 1'024; ++i) vec::Div(a, a, b, mask_);  // <-
        }
#if __CCE_AICORE__ == 220
        if (n > 0) {
#else
        if (n > 8) {
            Sigmoid(y_, x, n);  // <-
#endif
        }
#if 0
        Log(y_, x, n); it's dead {
#endif
        Muls(y_, y_, T(2), CeilDiv(n, 8));
    }
private:
    TQue<QuePosition::VECIN, DEPTH> queue_;
};

extern "C" __global__ __aicore__ void gate(GM_ADDR x, GM_ADDR tiling) {
    GET_TILING_DATA(data, tiling);
    KERNEL_TASK_TYPE_DEFAULT(KERNEL_TYPE_AIV_ONLY);
    if (TILING_KEY_IS(1)) GeluV2(y, x, data.n);  // <-
}
void launch(void* stream, uint8_t* x) { gate<<<8, nullptr, stream>>>(x, x); }
#endif
"""

CUDA = r"""#include <cuda_runtime.h>
#define FAST_LOG __logf  // <-
#define TWO_TO "ex2.approx.ftz.f32"  // <-
__global__ void __launch_bounds__(128) gate(float* y, const float* x) {
  // __sinf(x)
  const char* text = R"(rcp.approx.f32 " __cosf(x))";
  float a = x[0] > __expf(-x[1]) ? 1.0f : 0.0f;  // <-
  a = a * rsqrtf(a);  // <-
  a = __fdiv_rn(a, __frsqrt_rn(sqrtf(a))) + Exp(a, a, a);
  asm volatile("{ // no sin.approx.f32\n"
               "div.full.f32 %0, %0, %0;\n\t"  // <-
               "rcp.rn.f32 %0, %0; }" : "+f"(a));
  asm(TWO_TO " %0, %0;" : "+f"(a));
  y[threadIdx.x] = ::__fdividef(a, 3.0f);  // <-
}
"""

EXACT = "__aicore__ inline void Scale(LocalTensor<float> x) { Muls(x, x, 2.0f, 64); }\n"
KERNEL = """import triton.language as tl

def fill(out, value, n):  # 填充
    for i in range(n):
        tl.store(out + i, tl.load(value))
"""


def report(path):
    (file,) = json.loads(succeed("audit", path, "--json"))["files"]
    return file


@pytest.fixture
def write(tmp_path):
    def write(text, name="kernel.cpp", encoding="utf-8", newline="\n"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text, encoding, newline=newline)
        return tmp_path / name

    return write


def assert_finds_the_marked_lines(path):
    marked = [n for n, line in enumerate(path.read_text("utf-8").split("\n"), 1) if "<-" in line]
    file = report(path)
    assert [finding["line"] for finding in file["findings"]] == marked
    assert file["tier"] == (2 if marked else 1)


@pytest.mark.parametrize(
    ("name", "text", "language"),
    [("a.h", ASCEND, "Ascend C"), ("a.asc", ASCEND, "Ascend C"), ("a.cu", CUDA, "CUDA")],
    ids=["h", "asc", "cu"],
)
def test_finds_approximate_calls(write, name, text, language):
    assert_finds_the_marked_lines(write(text, name))
    assert report(write(text, name))["language"] == language


@pytest.mark.parametrize(
    "text",
    [
        "void f() { table.Exp(y, x, n); p->Div(y, x, x); soft::Exp(y, x, n); SoftExp(y, x, n); }",
        "enum Op { Exp, Log }; int f(Op op) { int Div = 2; return op == Op::Exp ? Div : Log; }",
        'void f() { Log("rows %d of %d", a, b); }',
        "using AscendC::Exp;",
        "__aicore__ inline void Exp(LocalTensor<float> y, LocalTensor<float> x, int n);",
        "#define CALL(Exp) Exp(y, x, n)\n#define NAME(a) a##Exp(y, x, n)",
        "#if 1\nint a;\n#else\nvoid f() { Exp(y, x, n); }\n#endif",
        "void Sigmoid(T y, T x, int n = 8) { Mul(y, x, x, n); }\nvoid f() { Sigmoid(y, x); }",
        "void Sigmoid(T y, T x) { Mul(y, x, x, 8); }\nvoid f() { Sigmoid(y, x, 8); }  // <-",
        "void Exp(T y, T x, int n) {\nExp(y[0], x[0], n); }  // <-",
        "void Exp(T y, T x, int n) {}\nvoid f() { AscendC::Exp(y, x, n); }  // <-",
        "struct A { void Div(T y); void f() { Div(y); } };\nvoid g() { Div(y, x, x, n); }  // <-",
        "template <class T> struct A { void Div(T y); };\n"
        "template <class T> void A<T>::f() { Div(y); }",
        "void f() { auto Exp = [](T y) {}; Exp(y); }\nvoid g() { Exp(y, x, n); }  // <-",
        "namespace AscendC { void Exp(T y, T x, int n) {} }\nvoid f() { Exp(y, x, n); }  // <-",
        "void f() { EACH(i, n) BEGIN int x IN ROW\nExp(y, x, n); END }  // <-",
    ],
)
def test_tells_the_vendors_functions_from_others(write, text):
    assert_finds_the_marked_lines(write(EXACT + text))


def test_a_header_without_a_language_needs_a_vector_call(write):
    text = "inline V f(V a) { return Div(a, Sqrt(a)); }\n#define E(y, x) Exp(y, x, 8)  // <-\n"
    assert_finds_the_marked_lines(write(text, "common.h"))


def test_library_calls_are_named_but_not_judged(write):
    path = write("__global__ void f(float* y) { atomicAdd(y, expf(*y)); }", "a.cu")
    result = cli("audit", path, "--tier", 1)
    assert result.status == 0
    assert f"{path}: CUDA, tier 1 (not judged: atomicAdd, expf)" in result.out


def test_our_own_kernels_are_approximate_only_in_fast_math():
    files = json.loads(cli("audit", ROOT / "src" / "cuda", "--json").out)["files"]
    assert len(files) > 50
    assert [Path(file["file"]).name for file in files if file["tier"] == 2] == ["fast_math.cuh"]


@pytest.mark.parametrize(
    "text",
    [
        "",
        '#ifdef __cplusplus\nextern "C" {\n#endif\nvoid f();\n#ifdef __cplusplus\n}\n#endif',
        "#if A\nnamespace a {\n#endif\n#if !A\nnamespace b {\n#endif\n}",
        "#define OPEN namespace a {\nOPEN\nint x;\n}",
        "int x;\nREGISTER_KERNEL(gate, 3)\n",
        "struct A : B { using B::operator=; using B::operator+=; };\n#pragma it's fine",
        "void f() {\n  SYNC(1)\n  checkError(a)\n  int b;\n  g('}', '\"');\n}",
    ],
)
def test_accepts_what_macros_make_valid(write, text):
    assert report(write(text))["tier"] == 1


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.cpp", "void f() {\n  g(1,\n", ":2: doesn't parse: '(' is never closed"),
        ("a.cpp", "void f() {}\n}", ":2: doesn't parse: '}' closes nothing"),
        (
            "a.cpp",
            "void f() {\n  g(1;\n}",
            ":3: doesn't parse: '}' does not match the '(' of line 2",
        ),
        ("a.cpp", "int a;\n/* 注释", ":2: doesn't parse: the comment is never closed"),
        ("a.cpp", 'auto a = "b;\n', ":1: doesn't parse: the string is never closed"),
        ("a.cpp", "#ifndef A\nint a;\n", ":1: doesn't parse: #ifndef has no #endif"),
        ("a.cpp", "int a;\n#endif\n", ":2: doesn't parse: #endif has no #if"),
        ("a.cpp", "int a;\n__aicore__ void f(int a)", ":2: doesn't parse: the file ends in mid-"),
        ("a.cpp", "int a;\n__global__ __aicore__", ":2: doesn't parse: the file ends in mid-"),
        ("a.cpp", "void f() { g()\uff1b }", ":1: doesn't parse: stray character '\uff1b'"),
        ("a.cpp", "void f() { int a = ; }", ":1: doesn't parse: '=' has no operand"),
        ("a.cpp", "int f() {\n  a = g(a)\n  return a;\n}", ":2: doesn't parse: expected ';' after"),
        ("a.cu", "<<<<<<< HEAD\nint a;\n", ":1: doesn't parse: a merge conflict"),
        ("a.py", "def f():\n    x = tl.load(p\n", ":2: doesn't parse: '(' was never closed"),
        ("a.py", "\x7fELF\x02\x01\0\0", ": doesn't parse: source code string cannot contain null"),
        ("a.txt", "int a;", ": no kernel source, which ends in .asc"),
    ],
)
def test_refuses(write, name, text, message):
    path = write(text, name)
    assert refusal("audit", path).startswith(f"{path}{message}")


def test_refuses_a_path_without_source(tmp_path):
    assert "no kernel source" in refusal("audit", tmp_path)
    assert refusal("audit", tmp_path / "a.cu") == f"{tmp_path / 'a.cu'}: no such file or folder"


@pytest.mark.parametrize(("name", "text"), [("a.h", ASCEND), ("a.py", KERNEL)], ids=["h", "py"])
@pytest.mark.parametrize(
    ("encoding", "newline"),
    [("utf-8", "\r\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("gbk", "\n"), ("utf-8", "\r")],
)
def test_reads_files_as_editors_save_them(write, name, text, encoding, newline):
    clean = report(write(text, name))
    assert clean["findings"]
    assert report(write(text, name, encoding, newline)) == clean


@pytest.mark.parametrize(
    ("text", "words", "code", "verdict"),
    [
        (ASCEND, [], 0, "9 findings in 1 file.\n"),
        (ASCEND, ["--tier", 1], 1, "The claim of tier 1 fails in 1 file.\n"),
        (ASCEND, ["--tier", 2], 0, "The claim of tier 2 holds.\n"),
        (EXACT, ["--tier", 1], 0, "0 findings in 1 file. The claim of tier 1 holds.\n"),
    ],
    ids=["unclaimed", "broken", "modest", "kept"],
)
def test_tier_claims(write, text, words, code, verdict):
    result = cli("audit", write(text), *words)
    assert (result.status, result.out.endswith(verdict)) == (code, True)
    assert json.loads(cli("audit", write(text), *words, "--json").out)["passed"] == (code == 0)


def test_triton_findings_are_advice(write):
    path = write(KERNEL, "a.py")
    result = cli("audit", path, "--tier", 1)
    assert result.status == 0
    finding, remedy, tier, summary = result.out.splitlines()
    assert finding.startswith(f"{path}:5: invariant-load: the load from value")
    assert remedy.startswith("    remedy: load it once, above line 4")
    assert tier == f"{path}: Triton, tier 1"
    assert summary.endswith("The claim of tier 1 holds.")


def test_a_folder_is_audited_to_the_end(write, tmp_path):
    broken = write("void f() {", "a.cu")
    good = [write(EXACT, "b/c.h"), write(KERNEL, "d.py")]
    write("{", ".git/e.cu")
    write("{", "notes.txt")
    result = cli("audit", tmp_path, good[0], "--json")
    printed = json.loads(result.out)
    assert [file["file"] for file in printed["files"]] == list(map(str, good))
    (error,) = printed["errors"]
    assert (result.status, result.err) == (2, f"error: {error}\n")
    assert error.startswith(f"{broken}:1:")
    assert not printed["passed"]
