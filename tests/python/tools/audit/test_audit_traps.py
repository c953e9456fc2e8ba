"""Ascend C that compiles, but goes wrong or slowly."""

import pytest

from tilewright._audit.cpp import audit_cpp

GLOBAL = "AscendC::GlobalTensor<float> xGm, scaleGm;\n"
VIEW = "LocalTensor<int32_t> k = a.ReinterpretCast<int32_t>();"


@pytest.mark.parametrize(
    ("rule", "text"),
    [
        ("aliased-cast", f"void f() {{ {VIEW}\nCast(k, a, RoundMode::CAST_RINT, n); }}"),
        ("aliased-cast", "void f() {\nAscendC::Cast(a.template ReinterpretCast<T>(), a, m, n); }"),
        (
            "aliased-cast",
            "void f() { auto a = b.Get<half>(); auto c = b.Get<T>();\nCast(c, a, m, n); }",
        ),
        (None, f"void f() {{ {VIEW}\nCast(k, b, m, n); }}"),
        (None, f"void f() {{ {VIEW} k = other.Get<int32_t>();\nCast(k, a, m, n); }}"),
        (None, f"void f() {{ {VIEW} }}\nvoid g(T k, T a) {{ Cast(k, a, m, n); }}"),
        (None, f"void f() {{ {VIEW}\nCast(k[n], a, m, n); }}"),
        (None, "void f() { auto a = q.DeQue<half>(); auto b = q.DeQue<T>();\nCast(b, a, m, n); }"),
        ("scalar-store", GLOBAL + "void f() { for (;;) scaleGm.SetValue(row, s); }"),
        (
            "scalar-store",
            GLOBAL + "void g() { xGm.SetValue(i, s); }\nvoid f() { while (a) { g(); } }",
        ),
        (
            None,
            GLOBAL + "void f() { for (;;) { local.SetValue(row, s); } scaleGm.SetValue(0, s); }",
        ),
        ("unguarded-block-index", "void f() {\nint m = GetBlockIdx() / n; if (n) Run(m); }"),
        (None, "void f() {\nif (AscendC::GetBlockIdx() >= total) return; }"),
        (None, "void f() {\nint b = GetBlockIdx(); int m = b / n; if (m < rows) Run(m); }"),
        (None, "void f() {\nfor (int t = GetBlockIdx(); t < tiles; t += GetBlockNum()) Run(t); }"),
        (None, "void f() { int id{GetBlockIdx()}; if (id >= n) return; }"),
        (None, "void f() { int id(GetBlockIdx()); if (id >= n) return; }"),
        (None, "void f() { at += GetBlockIdx() * n; if (at >= end) return; }"),
        (None, "int f() { return GetBlockIdx() < full ? rows : 0; }"),
        (None, "void f() { Cast(a, a, RoundMode::CAST_RINT, n); mm.SetHF32(t.mode != 0, 1); }"),
        ("aliased-cast", "void f() {\nCast(b.Get<half>(n), b.Get<float>(2 * n), m, n); }"),
        ("unpaired-hf32", "void f() {\nmm.SetHF32(true, 1); Run(); }"),
        ("unpaired-hf32", "void f() {\nmm.SetHF32(false, 1); }"),
        (None, "void f() {\nmm.SetHF32(true, 1); Run(); mm.SetHF32(false, 0); }"),
        (None, "void f() {\nmm.SetHF32(tiling.isHf32, 1); }"),
    ],
)
def test_traps(rule, text):
    report = audit_cpp(text, "Ascend C")
    assert [(one.line, one.rule) for one in report.findings] == [(2, rule)] * bool(rule)
    assert report.tier == 1
