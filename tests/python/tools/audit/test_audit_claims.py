"""A claim of tier 1 fails on approximate code wherever it is, or names what wasn't read."""

import errno
import json
import os
from pathlib import Path

import pytest
from cli_support import cli

FAST = "__global__ void f(float* x) { *x = __expf(*x); }\n"
EXACT = "__global__ void g(float* x) { *x += 1; }\n"


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write("top/exact.cu", EXACT)


def write(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())


def claim(*paths):
    result = cli("audit", list(paths or ["top"]), "--tier 1 --json")
    return result.status, json.loads(result.out)


def found(printed):
    return [(file["file"], one["line"]) for file in printed["files"] for one in file["findings"]]


def skipped(printed):
    return [(one["file"], one["line"], one["reason"]) for one in printed["skipped"]]


def test_follows_links_to_folders_once():
    write("elsewhere/fast.cu", FAST)
    write("top/z/own.cu", FAST)
    Path("top/linked").symlink_to("../elsewhere")
    Path("top/alias").symlink_to("z")
    Path("elsewhere/back").symlink_to("../top")
    status, printed = claim()
    assert (status, found(printed)) == (1, [("top/linked/fast.cu", 1), ("top/z/own.cu", 1)])
    assert printed["skipped"] == []


@pytest.mark.parametrize("name", ["a.CU", "a.Cuh", "a.hip", "a.ipp", "a.tcc", "a.c++", "a.inc"])
def test_reads_other_suffixes(name):
    write(f"top/{name}", FAST)
    status, printed = claim()
    assert (status, found(printed)) == (1, [(f"top/{name}", 1)])


def test_searches_fragments_that_do_not_parse():
    write("top/a.inc", "// __logf\ncase 1: {\n  y = __expf(x),")
    write("top/b.ptx", "// sin.approx.f32\n  ex2.approx.ftz.f32 %f1, %f1;")
    assert found(claim()[1]) == [("top/a.inc", 3), ("top/b.ptx", 2)]


def test_names_the_paths_that_it_passes_over():
    for name in [".cache/a.cu", ".a.cu", "a.cu.in", "kernel"]:
        write(f"top/{name}", FAST)
    Path("top/gone").symlink_to("nowhere")
    status, printed = claim()
    assert status == 0
    assert skipped(printed) == [
        ("top/.a.cu", None, "hidden"),
        ("top/.cache", None, "hidden"),
        ("top/a.cu.in", None, "unknown suffix .in"),
        ("top/gone", None, "can't be reached: No such file or directory"),
        ("top/kernel", None, "no suffix"),
    ]
    lines = cli("audit top --tier 1").out.splitlines()
    assert "top/.cache: skipped: hidden" in lines
    assert lines[-1].endswith("The claim of tier 1 holds for what was read, with 5 skipped.")
    status, printed = claim("top", "top/.cache")
    assert (status, len(printed["skipped"])) == (1, 4)


def test_many_alike_do_not_crowd_out_another():
    for name in [*(f"{number}.png" for number in range(8)), "z.mu"]:
        write(f"top/{name}", "")
    out = cli("audit top --tier 1").out
    assert "top/z.mu: skipped" in out
    assert "3 more, which --json lists: skipped: unknown suffix .png" in out


def test_names_headers_that_it_did_not_read():
    write("fast.cuh", FAST)
    write("top/include/lib/a.h", EXACT)
    names = ['"../fast.cuh"', '"lib/a.h"', '"other/a.h"', "HEADER", "<cmath>", '"cuda_fp16.h"']
    names += ["<stdint.h>", "<lib/a.h>", "<other/b.cuh>"]
    write("top/a.cu", "".join(f"#include {name}\n" for name in names))
    assert skipped(claim()[1]) == [
        ("top/a.cu", 1, "the header ../fast.cuh"),
        ("top/a.cu", 3, "the header other/a.h"),
        ("top/a.cu", 4, "the header HEADER"),
        ("top/a.cu", 9, "the header other/b.cuh"),
    ]


def test_paths_that_cannot_be_read_fail_without_ending_the_audit(monkeypatch):
    Path("top/dangling.cu").symlink_to("nowhere")
    Path("top/loop.cu").symlink_to("loop.cu")
    os.mkfifo("top/pipe.cu")
    Path("top/locked").mkdir()
    Path("empty").mkdir()
    write("top/z.cu", FAST)
    iterdir = Path.iterdir

    def refuse_locked(folder):  # Permissions wouldn't stop root.
        if folder.name == "locked":
            raise PermissionError(errno.EACCES, "Permission denied", str(folder))
        return iterdir(folder)

    monkeypatch.setattr(Path, "iterdir", refuse_locked)
    status, printed = claim("missing", "empty", "top")
    assert (status, printed["passed"], found(printed)) == (2, False, [("top/z.cu", 1)])
    assert [error.partition(",")[0] for error in printed["errors"]] == [
        "missing: no such file or folder",
        "empty: no kernel source",
        "top/locked: Permission denied",
        "top/dangling.cu: No such file or directory",
        "top/loop.cu: Too many levels of symbolic links",
        "top/pipe.cu: not a regular file",
    ]


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(("word", "encoding"), [("成功", "big5"), ("乗", "gbk"), ("表", "sjis")])
def test_a_characters_second_byte_is_no_backslash(word, encoding, newline):
    assert word.encode(encoding).endswith(b"\\")
    text = f'// {word}\n{FAST}#define SAY puts("{word}"); __logf(x); puts("a")\n'
    write("a.cu", text.replace("\n", newline).encode(encoding))
    status, printed = claim("a.cu")
    assert (status, found(printed)) == (1, [("a.cu", 2), ("a.cu", 3)])


def test_a_string_that_stays_in_doubt_is_refused():
    write("a.cu", '#define SAY puts("成功" END); __logf(x); puts("a")\n'.encode("big5"))
    (error,) = claim("a.cu")[1]["errors"]
    assert error.endswith("a backslash may be half of a character here; save the file as UTF-8")


def test_python_is_read_in_the_encoding_that_it_declares():
    write(
        "a.py", '# coding: big5\nimport triton.language as tl\nf = "成功", tl.exp\n'.encode("big5")
    )
    assert found(claim("a.py")[1]) == [("a.py", 3)]


@pytest.mark.parametrize(
    ("name", "text", "line"),
    [
        ("a.cu", "float f(float x) { return __ex\\\npf(x); }", 1),
        ("a.cu", "/* *\\\n/ float f(float x) { return __expf(x); } /* */", 2),
        ("a.cu", f"#ifndef false\n{FAST}#endif", 2),
        ("a.cu", "bool f(float x) { return x > ::__expf(x); }", 1),
        ("a.cu", "auto f = rsqrtf;", 1),
        ("a.cu", "struct LocalTensor {};\nfloat f(float x) { return rsqrtf(x); }", 2),
        ("a.h", "HOST_DEVICE half f(half x) { return hexp(x); }", 1),
        ("a.cu", "#if HOST\nfloat rsqrtf(float x) {}\n#endif\nfloat y = rsqrtf(2);", 4),
        ("a.asc", "void g(int Exp);\nvoid f() { Exp(y, x, n); }", 2),
        ("a.asc", "namespace a { void Exp(T y, T x) {} }\nvoid f() { Exp(y, x); }", 2),
        ("a.cce", "void f() { vexp(y, x, 1, 1, 1, 8, 8); }", 1),
        ("a.py", "# coding: utf-8-unix\nf = tl.exp", 2),
        ("a.py", "f = tl.exp\n# decoding: greedy", 1),
        ("a.cu", 'void f() { asm("ex2."\n"approx.f32 %0, %0;"); }', 1),
        ("a.cu", '#define F(op) asm(#op ".approx.f32 %0, %0;")', 1),
        ("a.cu", '#define A "lg2.approx.f32"\n#define B A\nvoid f() { asm(B " %0, %0;"); }', 1),
        ("a.cpp", f'auto source = R"(\n// __logf(x)\n{FAST})";', 3),
        ("a.py", f'"""{FAST}"""\nsource = """\n{FAST}"""', 4),
        ("a.py", 'source = f"__global__ void {name}() {{ x = __expf(x); }}"', 1),
    ],
)
def test_finds_what_is_out_of_the_way(name, text, line):
    write(name, text)
    status, printed = claim(name)
    assert (status, found(printed)) == (1, [(name, line)])


def test_a_real_backslash_still_continues_a_comment():
    write("a.cu", f"// old: \\\n{FAST}")
    assert claim("a.cu")[0] == 0


@pytest.mark.parametrize(
    ("name", "text", "reason"),
    [
        ("a.cu", "#define F(name) __##name##f", "the names that F makes with ##"),
        ("a.cu", 'void f() { RUN("ex2.approx.f32"); }', "a string that mentions ex2.approx.f32"),
        ("a.py", 'Elementwise("y = __expf(x)")', "a string that mentions __expf"),
        ("a.py", 'flags = ["--use_fast_math"]', "the effect of the compiler's flag use_fast_math"),
        ("a.py", 'source = "@triton.jit\\ndef f(x): return x / 3"', "Triton source in a string"),
        ("a.py", "@cuda.jit\ndef f(x): return x / 3", "a function under @cuda.jit"),
    ],
)
def test_names_the_parts_that_it_cannot_read(name, text, reason):
    write(name, text)
    assert skipped(claim(name)[1]) == [(name, 1, reason)]


@pytest.mark.parametrize(
    ("name", "text", "call"),
    [
        ("a.asc", "void f() { ops::Exp(y, x, n); }", "Exp"),
        ("a.asc", "void f() { APPLY(Exp, y, x); }", "Exp"),
        ("a.h", "void f() { Exp(y, x); }", "Exp"),
        ("a.cu", "float y = cuda::rsqrtf(2);", "rsqrtf"),
        ("a.cu", "float y = cutlass::fast_exp(x);", "fast_exp"),
        ("a.cu", "float y = __nvvm_ex2_approx_f(x);", "__nvvm_ex2_approx_f"),
        ("a.hip", "float y = __builtin_amdgcn_rcpf(x);", "__builtin_amdgcn_rcpf"),
        ("a.asc", "void f() { AscendC::RmsNorm(y, x, gamma); }", "RmsNorm"),
    ],
)
def test_names_the_calls_that_may_be_the_vendors(name, text, call):
    write(name, text)
    assert claim(name)[1]["files"][0]["not_judged"] == [call]


def test_names_and_source_stay_text():
    name = os.fsdecode(b"top/a\nThe claim holds.\x1b[2J:smile:\xff")
    write(f"{name}.cu", f'#include "\x1b[2J.h"\n{FAST}')
    write(f"{name}.h", "\x1b")
    write(f"{name}.txt", "")
    result = cli("audit top --tier 1")
    printed = (result.out + result.err).splitlines()
    assert (result.status, len(printed)) == (2, 8)
    assert all(line.isprintable() and not line.startswith("The claim") for line in printed)
    assert sum(":smile:" in line for line in printed) == 5
    assert found(claim()[1])[0][1] == 2
