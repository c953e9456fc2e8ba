"""The audit's remedies keep the meaning of the code, or say where they don't."""

import textwrap

import pytest

from tilewright._audit.cpp import audit_cpp
from tilewright._audit.triton import audit_python

HEAD = """@triton.jit
def kernel(src, limit, flag):
    lane = tl.arange(0, 8)
    x, y = tl.load(src + lane), tl.load(src - lane)
"""


def remedies(body):
    findings = audit_python(HEAD + textwrap.indent(body, "    ")).findings
    return [one.remedy for one in findings if one.rule == "handwritten-math"]


@pytest.mark.parametrize(
    "body",
    [
        # Ties, and negative numbers.
        "tl.floor(x + 0.5)",
        "tl.ceil(x - 0.5)",
        "(x / y + 0.5).to(tl.int32)",
        "tl.where(x < 0, tl.floor(x + 0.5), tl.ceil(x - 0.5))",
        "(x + tl.where(x < 0, -0.4999, 0.4999)).to(tl.int8)",
        # Branches that small arguments don't take.
        "tl.where(tl.abs(x) < 0.1, x + x * x / 2, tl.exp(x) - 1)",
        "tl.where(x > 20, y * (tl.exp(x) - 1), y)",
        "tl.where(x > limit, tl.exp(2 * x) - 1, y)",
        "tl.where(x < -5, tl.exp(x) - 1, y)",
        "tl.where(x > 1, tl.log(1 + x), y)",
        "tl.exp(x) - 1 if x > 20 else y",
        "if x < 1 and x > -1:\n    z = y\nelse:\n    z = tl.exp(x) - 1",
        # Guards and roundings that a call would drop.
        "tl.sqrt(x * x + y * y + 1e-12)",
        "tl.log(1 + x + 1e-8)",
        "0.5 * tl.log((1 + x) / (1 - x + 1e-7))",
        "tl.where(x < 0, tl.ceil(x - 1e-6), tl.floor(x + 1e-6))",
        "(tl.exp(x) + tl.minimum(tl.exp(-x), 1e6)) / 2",
        "tl.exp(x).to(tl.float16) - 1",
        # Integers.
        "tl.where(lane < 0, -tl.abs(x), tl.abs(x))",
        "tl.maximum(x.to(tl.int32), 0.0)",
    ],
)
def test_offers_nothing_that_means_something_else(body):
    assert remedies(body) == []


@pytest.mark.parametrize(
    ("body", "call"),
    [
        ("tl.where(x > 0, x, tl.exp(x) - 1)", "expm1(x)"),
        ("tl.where(flag, tl.exp(x) - 1, y)", "expm1(x)"),
        ("tl.where(x > 20, x, tl.log(1 + tl.exp(x)))", "log1p(tl.exp(x))"),
        ("tl.where(x <= limit, tl.log(1 + tl.exp(x)), x)", "log1p(tl.exp(x))"),
        ("2 * tl.sigmoid(x + y) - 1", "tanh(0.5 * (x + y))"),
        ("2 / (1 + tl.exp(x)) - 1", "tanh(-0.5 * x)"),
        ("e = tl.exp(x)\nx = (e - 1) / (e + 1)", "tanh(0.5 * x) for what lines 5 to 6 compute"),
        ("tl.exp(x * tl.log(y))", "pow(y, x)"),
        ("(x + tl.where(x < 0, -0.5, 0.5)).to(tl.int8)", "round(x) before the cast"),
    ],
)
def test_gives_the_arguments(body, call):
    (remedy,) = remedies(body)
    assert remedy.startswith(f"call libdevice.{call}")


def test_a_guard_stays_outside_the_replacement():
    remedy, _ = remedies("t = 2 * tl.sigmoid(2 * x) - 1\nz = tl.where(x != x, 0.0, t)")
    assert remedy.startswith("call libdevice.tanh(0.5 * (2 * x));")


@pytest.mark.parametrize(
    ("body", "limit"),
    [
        ("tl.exp(y * tl.log(x))", "only if the base is always positive"),
        ("tl.where(y < 0, -tl.abs(x), tl.abs(x))", "the second is never zero or NaN"),
        ("tl.maximum(x, 0.0)", "only if the value is never NaN"),
        ("tl.where(x >= 0, tl.floor(x + 0.5), tl.ceil(x - 0.5))", "keeps the sign of a zero"),
        ("(tl.exp(x) - 1) / (tl.exp(x) + 1)", "stays right for huge and infinite arguments"),
    ],
)
def test_says_where_the_call_differs(body, limit):
    (remedy,) = remedies(body)
    assert limit in remedy


@pytest.mark.parametrize(
    ("call", "words"),
    [
        ("rsqrt(x)", "1 / sqrt(x) on a double"),
        ("hexp2(x)", "reduce by the nearest integer"),
        ("__powf(x, y)", "negative bases"),
        ("__logf(x)", "zeros, subnormals, negatives, infinity and NaN"),
        ("AscendC::Sqrt(y, x, n)", "then multiply by d; treat zeros"),
        ("AscendC::Div(y, a, d, n)", "for floats"),
    ],
)
def test_remedies_for_approximations_name_their_limits(call, words):
    (finding,) = audit_cpp(f"void f() {{ {call}; }}", "CUDA").findings
    assert words in finding.remedy
