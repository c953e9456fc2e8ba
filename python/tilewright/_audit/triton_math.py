"""Hand-written math that libdevice has.

A function has many spellings: tanh has half a dozen in common use. So an expression is known by
its values. It is evaluated at sample points, and compared with each function of the library.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from tilewright._audit.findings import Finding
from tilewright._audit.terms import Term
from tilewright._audit.trace import Trace

_SAMPLES = (
    np.array([-7.3, -2.6, -1.2, -0.7, -0.3, -0.04, 0.02, 0.2, 0.6, 0.9, 1.4, 2.7, 4.1, 9.8, 31.3]),
    np.array([1.7, -0.4, 2.2, -3.1, 0.8, -1.3, 0.5, -2.4, 1.1, -0.6, 3.3, -1.9, 0.3, 1.6, -0.2]),
)
_SPECIALS = np.array([-np.inf, -3e38, -1.0, 0.0, 2.0, 3e38, np.inf, np.nan])
# Admits constants typed to four digits, and the usual polynomial for erf.
_TOLERANCE = 1e-4
_MOST_OPERATIONS = 48

_SAME = {"view", "to", "to_float"}
_OPERATIONS: dict[str, Callable[..., Any]] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "**": np.power,
    "neg": np.negative,
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
    "==": np.equal,
    "!=": np.not_equal,
    "where": np.where,
    "to_int": np.trunc,
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    **dict.fromkeys(_SAME, np.positive),
    **{name: getattr(np, name) for name in ("exp", "exp2", "log", "log2", "sqrt", "sin", "cos")},
    **{name: getattr(np, name) for name in ("abs", "floor", "ceil", "maximum", "minimum")},
}


@dataclass(frozen=True)
class _Function:
    """A function of libdevice, which a spelling must reach through one of the operations `by`."""

    name: str
    values: Callable[..., Any]
    by: tuple[str, ...]
    inputs: int = 1
    note: str = ""


_EXP, _LOG = ("exp", "exp2", "sigmoid"), ("log", "log2")
_ROUNDINGS = ("floor", "ceil", "to_int")
_KEEPS_DIGITS = ", which keeps the digits of a small argument"
_ROUNDS_AWAY = ", which rounds halves away from zero on both sides, or nearbyint for ties to even"
_FUNCTIONS = [
    _Function("round", np.round, _ROUNDINGS, note=_ROUNDS_AWAY),
    _Function("round", lambda x: np.trunc(x + 0.5), _ROUNDINGS, note=_ROUNDS_AWAY),
    _Function("trunc", np.trunc, ("floor", "ceil")),
    _Function("relu", lambda x: np.maximum(x, 0), ("maximum", "where"), note=" (Ascend only)"),
    _Function("tanh", np.tanh, _EXP),
    _Function("tanh", lambda x: np.tanh(x / 2), _EXP),
    _Function("tanh", lambda x: np.tanh(-x / 2), _EXP),
    _Function("sinh", np.sinh, _EXP),
    _Function("cosh", np.cosh, _EXP),
    _Function("expm1", np.expm1, _EXP, note=_KEEPS_DIGITS),
    _Function("erf", np.vectorize(math.erf), _EXP),
    _Function("log1p", np.log1p, _LOG, note=_KEEPS_DIGITS),
    _Function("log10", np.log10, _LOG),
    _Function("asinh", np.arcsinh, _LOG),
    _Function("acosh", np.arccosh, _LOG),
    _Function("atanh", np.arctanh, _LOG),
    _Function("tan", np.tan, ("sin",)),
    _Function("isnan", np.isnan, ("!=",)),
    _Function("isinf", np.isinf, ("==",)),
    _Function("pow", lambda x, y: np.where(x > 0, x**y, np.nan), _LOG, inputs=2),
    _Function("hypot", np.hypot, ("sqrt",), inputs=2),
    _Function("copysign", np.copysign, ("where",), inputs=2),
]


def find(trace: Trace) -> Iterator[Finding]:
    """Yield a finding for each largest expression that is a function of libdevice."""
    users: dict[Term, set[Term]] = defaultdict(set)
    for term in trace.lines:
        for arg in term.args:
            users[arg].add(term)
    covered: set[Term] = set()
    for term in sorted(trace.lines, key=lambda term: -term.serial):
        if term in covered or term.op in _SAME:
            continue
        with np.errstate(all="ignore"):
            match = _identify(term)
        if match and _is_worth_replacing(*match, users):
            function, _, steps = match
            covered.update(steps)
            message = f"{function.name} is written by hand"
            remedy = f"call libdevice.{function.name}{function.note}"
            yield Finding(trace.lines[term], "handwritten-math", message, remedy)


def _identify(root: Term) -> tuple[_Function, Term, list[Term]] | None:
    """Open up an expression, latest operation first, until it is a function of what is left.

    Returns:
        The function, its first argument, and the operations that compute it, the last one first.
    """
    inputs = {root}
    steps: list[Term] = []
    while len(steps) < _MOST_OPERATIONS and (known := list(filter(_is_known, inputs))):
        step = max(known, key=lambda term: term.serial)
        steps.append(step)
        inputs = (inputs - {step}) | {arg for arg in step.args if _constant(arg) is None}
        ops = {one.op for one in steps}
        for function in _FUNCTIONS:
            if function.inputs == len(inputs) and ops.intersection(function.by):
                for order in itertools.permutations(sorted(inputs, key=lambda term: term.serial)):
                    if _agrees(function, order, steps):
                        return function, order[0], steps
    return None


def _is_known(term: Term) -> bool:
    operation = _OPERATIONS.get(term.op)
    operands = 3 if term.op == "where" else getattr(operation, "nin", 1)
    return operation is not None and len(term.args) == operands


def _constant(term: Term) -> float | None:
    if term.op == "text" and term.label in {"'inf'", "'-inf'"}:
        return float(str(term.label).strip("'"))
    return float(term.label) if term.op == "number" else None


def _is_worth_replacing(
    function: _Function, argument: Term, steps: list[Term], users: dict[Term, set[Term]]
) -> bool:
    match function.name:
        case "relu":
            # Not an integer, half of a clamp, or a guard on a variance, a root or an index.
            is_float = any(arg.is_float for step in steps for arg in step.args)
            is_guard = argument.op in {"minimum", "-"} or any(
                user.op in {"minimum", "sqrt", "rsqrt", "to_int"} for user in users[steps[0]]
            )
            return is_float and not is_guard and len(steps) <= 2
        case "isnan":  # A helper for any dtype compares its argument with itself.
            return argument.is_float or argument.op == "load"
        case "expm1":  # The exponential may be needed anyway.
            return all(users[step] <= set(steps) for step in steps[1:])
    # A clamp of the result only looks like a part of the function, as no sample reaches it.
    return steps[0].op not in {"minimum", "maximum"}


def _agrees(function: _Function, inputs: tuple[Term, ...], steps: list[Term]) -> bool:
    samples = [_SPECIALS] if function.name in {"isnan", "isinf"} else _SAMPLES[: len(inputs)]
    values: dict[Term, Any] = dict(zip(inputs, samples, strict=True))
    for step in reversed(steps):
        operands = [values.get(arg, _constant(arg)) for arg in step.args]
        values[step] = np.asarray(_OPERATIONS[step.op](*operands), np.float64)
    expected = function.values(*samples)
    return np.allclose(values[steps[0]], expected, _TOLERANCE, atol=0, equal_nan=True)
