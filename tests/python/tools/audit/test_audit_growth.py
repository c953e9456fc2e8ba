"""An audit's work grows no faster than its source, and bad files don't end it."""

import gc
import json
import sys

import pytest
from cli_support import cli

from tilewright._audit import sources
from tilewright._audit.cpp import audit_cpp
from tilewright._audit.triton import audit_python

KERNEL = "@triton.jit\ndef f(p, q, n):\n    x = tl.load(q)\n"
LOOP = KERNEL + "    for i in range(n):\n"

# A head, a part that is repeated with its number for $, and a tail.
TRITON = {
    "loads and stores": (LOOP, "        tl.store(p + i + $, tl.load(q + i + $))\n", ""),
    "updates": (LOOP, "        tl.store(p + $, tl.load(p + $) + tl.load(q + i + $))\n", ""),
    "invariant loads": (LOOP, "        n += tl.load(q + $)\n", ""),
    "loops": (KERNEL, "    for i in range(n):\n        x += tl.load(p + i + $)\n", ""),
    "nests": (
        KERNEL,
        "    for i in range(n):\n     for j in range(n):\n      x += tl.load(p + i * n + j)\n",
        "",
    ),
    "branches": (KERNEL, "    if n > $:\n        a$ = x\n", ""),
    "sums of names": (KERNEL, "    p = p + a$\n", ""),
    "products": (KERNEL, "    x = x * a$\n", ""),
    "doubling": (KERNEL, "    x = x * x + x\n    n = n + n\n", ""),
    "math": (KERNEL, "    x = tl.where(x > $, x, tl.log(1 + tl.exp(x)))\n", ""),
    "kernels": ("", "A$ = 0.5\n@triton.jit\ndef f$(x): return x / A$\n", ""),
}
CPP = {
    "a long line": ("float y = 0", " + rsqrtf(x$)", ";"),
    "kernels": ("", "void f$() { auto Exp = [] {}; Exp(); y = rsqrtf(x); }\n", ""),
    "overloads": ("", "void Exp(T$ y) { Exp(y, y); }\n", ""),
    "macros": ("", "#define M$(f) f(x)\nint a$ = M$(Exp);\n", ""),
    "a long macro": ("#define M", " Exp(a$),", ""),
    "comparisons": ("bool y = ", "Exp < ", "1;"),
    "scopes": ("int y = ", "Exp::", "a;"),
    "else if": ("void f() {", "if (a$) Exp(y, x, n); else ", "; }"),
    "conditionals": ("", "#if A\n#else\n#ifdef B$\nint a$;\n#endif\n#endif\n", ""),
    "views": ("void f() {", "auto a$ = b.ReinterpretCast<T>(); Cast(a$, b, m, n);", "}"),
    "calls in loops": (
        "GlobalTensor<T> g;",
        "void f$() { for (;;) { f(); g.SetValue(0, $); } }",
        "",
    ),
    "nested loops": ("void f() {", "for (int i$ = GetBlockIdx();;) { g(); } ", "}"),
    "assembly": ("void f() {", 'asm("ex2.approx.f32 %$;");', "}"),
}


def work(audit, text):
    """Counts the lines of Python that run."""
    count = 0

    def trace(*_):
        nonlocal count
        count += 1
        return trace

    previous = sys.gettrace()
    gc.disable()  # Or the finalizers of other tests' objects would count.
    sys.settrace(trace)
    try:
        audit(text)
    finally:
        sys.settrace(previous)
        gc.enable()
    return count


def repeated(shape, count):
    head, part, tail = shape
    return head + "".join(part.replace("$", str(number)) for number in range(count)) + tail


@pytest.mark.parametrize("name", [*TRITON, *(f"C++ {name}" for name in CPP)])
def test_work_is_linear(name):
    shape = TRITON.get(name) or CPP[name.removeprefix("C++ ")]
    audit = audit_python if name in TRITON else lambda text: audit_cpp(text, "Ascend C")
    # Even the first size is beyond the 48 operations that are searched for a libdevice function.
    small, middle, large = (work(audit, repeated(shape, count)) for count in (50, 70, 90))
    assert large - middle < 1.05 * (middle - small)


def test_a_long_loop_is_audited_whole():
    findings = audit_python(repeated(TRITON["updates"], 1000)).findings
    assert [one.rule for one in findings] == ["load-order"] * 1000


def test_numbers_may_grow_past_any_float():
    text = KERNEL + "    n = n + n\n" * 1100 + f"    return n * x + 0x{'f' * 5000}"
    assert audit_python(text).tier == 1


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.py", "x = (", "'(' was never closed"),
        ("a.py", "x = 1\0", "null bytes"),
        ("a.py", "# coding: none\n", "can't be read in its encoding, none"),
        ("a.py", "x = " + "-" * 100_000 + "1", "nested too deeply"),
        ("a.py", KERNEL + "    x = x" + " + x" * 2000, "nested too deeply"),
        ("a.cu", "int a;\0", "stray character"),
        ("a.cu", "int a = " + "(" * 100_000, "brackets are nested more than 256 deep"),
        ("a.cu", "#define A " + "(" * 33, "A leaves more than 32 brackets unpaired"),
        ("a.cu", 'R"(' * 100_000, "the string is never closed"),
        ("a.cu", " " * (8 << 20) + "\n", "over the limit of 8 MiB"),
    ],
    ids=range(10),
)
def test_one_bad_file_does_not_end_an_audit(tmp_path, name, text, cause):
    (tmp_path / name).write_text(text)
    (tmp_path / "b.cu").write_text("float y = __expf(1);")
    result = cli("audit", tmp_path, "--json")
    printed = json.loads(result.out)
    (error,) = printed["errors"]
    assert (result.status, [file["tier"] for file in printed["files"]]) == (2, [2])
    assert error.startswith(str(tmp_path / name))
    assert cause in error


def test_nor_does_running_out_of_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "audit_python", lambda _: bytearray(1 << 60))
    (tmp_path / "a.py").write_text("")
    (tmp_path / "b.cu").write_text("")
    result = cli("audit", tmp_path)
    assert (result.status, "b.cu: CUDA, tier 1" in result.out) == (2, True)
    assert "a.py: out of memory" in result.err
