"""The tier of Triton. A line to be found ends in `# <-`."""

import pytest
from cli_support import cli

from tilewright._audit.triton import audit_python

HEAD = """import math
import triton
import triton.language as tl
from triton.language.extra import libdevice
from helpers import gate

@triton.jit
def kernel(x, y, B: tl.constexpr):
    return """


def approximate(text):
    return [one for one in audit_python(text).findings if one.rule == "approximate-call"]


def test_a_claim_fails_on_triton(tmp_path):
    path = tmp_path / "a.py"
    path.write_text(HEAD + "tl.exp(x)")
    result = cli("audit", path, "--tier 1")
    assert result.status == 1
    assert f"{path}:9: approximate-call: tl.exp is approximate (tier 2)" in result.out
    assert f"{path}: Triton, tier 2" in result.out
    assert cli("audit", path, "--tier 2").status == 0


@pytest.mark.parametrize(
    "expression",
    [
        *(f"tl.{name}(x)" for name in ["exp", "exp2", "sqrt", "rsqrt", "sigmoid", "softmax"]),
        *(f"libdevice.{name}(x)" for name in ["fast_expf", "fast_logf", "exp2", "sqrt", "rsqrt"]),
        *["x / y", "1 / x", "x / B", "x / 3", "tl.fdiv(x, y)", "tl.randn(x, y)"],
        *["x.exp()", "(x + y).sigmoid()", "tl.math.exp(x)", "triton.language.exp(x)"],
        "tl.extra.cuda.libdevice.fast_dividef(x, y)",
        "tl.inline_asm_elementwise('tanh.approx.f32 $0, $1;', '=r,r', [x], tl.float32, True, 1)",
    ],
)
def test_approximate(expression):
    assert [one.line for one in approximate(HEAD + expression)] == [9]
    assert audit_python(HEAD + expression).tier == 2


@pytest.mark.parametrize(
    ("expression", "not_judged"),
    [
        ("tl.div_rn(x, tl.sqrt_rn(y)) + libdevice.rint(x) + x // y", []),
        ("x * (1 / B) * (1 / math.sqrt(B)) * (2 / x.shape[0]) * (1 / float(3))", []),
        ("tl.log(x) + libdevice.exp(x) + tl.dot(x, y)", ["libdevice.exp", "tl.dot", "tl.log"]),
        ("x / 2 + x.to(tl.float64) / y + tl.sqrt(x.to(tl.float64))", ["/", "tl.sqrt"]),
        ("tl.reduce(x, 0, gate) + tl.associative_scan(x, 0, combine_fn=B)", ["B", "gate"]),
        ("tl.fdiv(x, y, ieee_rounding=True)", ["tl.fdiv"]),
        ("gate(x) + B(x) + getattr(tl, 'a')(x)", ["B", "gate", "getattr", "the call on line 9"]),
        ("tl.inline_asm_elementwise(gate, '=r,r', [x])", ["inline_asm_elementwise"]),
    ],
)
def test_exact_or_not_judged(expression, not_judged):
    report = audit_python(HEAD + expression)
    assert (report.tier, report.not_judged) == (1, not_judged)


@pytest.mark.parametrize(
    "text",
    [
        "import triton.language as L\ndef f(x): return L.exp(x)  # <-",
        "from triton import language\ndef f(x): return language.math.exp(x)  # <-",
        "from triton.language import exp as e\ndef f(x): return e(x)  # <-",
        "from triton.language import *\ndef f(x): return exp(x)  # <-",
        "from triton.language.extra.cuda.libdevice import fast_expf as e\ny = e  # <-",
        "from project.compat import tl as T\ndef f(x): return T.exp(x)  # <-",
        "from project import compat\ndef f(x): return compat.tl.exp(x)  # <-",
        "from triton.experimental.gluon import language as gl\ndef f(x): return gl.exp(x)  # <-",
        "from triton.language import exp as e\nfrom triton.language import abs as e\ny = e  # <-",
        "m = tl.math\ndef f(x): return m.exp(x)  # <-",
        "ACTIVATIONS = {'gate': tl.sigmoid}  # <-",
        "import triton as t\ncompiled = t.jit\n@compiled\ndef f(x): x /= 3  # <-",
        "@libentry()\ndef f(x, B: tl.constexpr): return x / 3  # <-",
        "@pointwise\ndef f(x): return tl.abs(x) / 3  # <-",
        "def f(x): return x / 3  # <-\nf = triton.jit(f)",
        "@own\ndef f(x): return x / 3  # <-\n@triton.jit\ndef g(x): return f(x)",
        "class A:\n  @staticmethod\n  @triton.jit\n  def f(x): return x / 3  # <-",
        "PTX = 'ex2.approx.f32 $0, $1;'  # <-\ndef f(x): return tl.inline_asm_elementwise(PTX)",
        "import tensorly as tl\ndef f(x): return tl.sqrt(x) / 3",
        "@triton.jit\ndef f(x): pass\ndef run(x): return triton.cdiv(x.exp() / 3, tl.constexpr(1))",
        "@triton.constexpr_function\ndef f(n): return n / 3\n@triton.jit\ndef g(x): return f(3)",
    ],
)
def test_follows_names_and_decorators(text):
    marked = [number for number, line in enumerate(text.split("\n"), 1) if "<-" in line]
    assert [one.line for one in approximate(text)] == marked
