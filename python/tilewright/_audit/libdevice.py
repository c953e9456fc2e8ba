"""Recognizes the functions of libdevice in a Triton expression.

A function has many spellings: tanh has half a dozen in common use. So an expression is known by
its values. A few ordinary points pick the candidates, and then it must agree at the edges too.
"""

import functools
import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from tilewright._audit.term_values import Values, constant, evaluate, is_known
from tilewright._audit.terms import Term

_ORDINARY = (
    np.array([-7.3, -2.6, -1.2, -0.7, -0.3, -0.04, 0.02, 0.2, 0.6, 0.9, 1.4, 2.7, 4.1, 9.8, 31.3]),
    np.array([1.7, -0.4, 2.2, -3.1, 0.8, -1.3, 0.5, -2.4, 1.1, -0.6, 3.3, -1.9, 0.3, 1.6, -0.2]),
)
# Ties and integers, their neighbours in float32, and points beyond any epsilon or threshold.
_MAGNITUDES = [0, 1e-7, 0.5 - 2**-25, 0.5, 1 - 2**-24, 1, 1.5, 2, 2.5, 3, 60, 1e3, 1e30, np.inf]
_EDGES = np.array([*_MAGNITUDES, *np.negative(np.array(_MAGNITUDES, float)), np.nan])
# From here on, a formula may overflow or cancel where its function doesn't.
_FAR = 1e3
# Admits constants typed to four digits, and the usual polynomial for erf.
_TOLERANCE = 1e-4
_MOST_OPERATIONS = 48


@dataclass(frozen=True, eq=False)
class Function:
    """A function of libdevice.

    Attributes:
        name: Its own.
        values: What it computes.
        by: A spelling must reach it through one of these operations.
        arguments: Those of the call, in terms of the spelling's inputs.
        note: The end of the advice. It names any limit that `domain` sets.
        domain: Where a spelling must agree with it.
        slack: The absolute error that a spelling may have.
    """

    name: str
    values: Callable[..., Any]
    by: tuple[str, ...]
    arguments: str = "{}"
    note: str = ""
    domain: Callable[..., Any] = lambda *_: True
    slack: float = 0

    @property
    def inputs(self) -> int:
        return self.arguments.count("{}")


@dataclass(frozen=True)
class Spelling:
    """An expression that computes a function.

    Attributes:
        function: Which.
        inputs: In the order of its arguments.
        steps: The operations on them, the last one first.
        loses_zero_sign: It gives a zero the other sign somewhere.
        breaks_down: It gives NaN or infinity far out, where the function does otherwise.
    """

    function: Function
    inputs: tuple[Term, ...]
    steps: list[Term]
    loses_zero_sign: bool
    breaks_down: bool


def _round_away(x: Values) -> Values:
    return np.copysign(np.floor(np.abs(x) + 0.5), x)


_EXP, _LOG = ("exp", "exp2", "sigmoid"), ("log", "log2")
_KEEPS_DIGITS = ", which keeps the digits of a small argument"
_FUNCTIONS = [
    Function(
        "round",
        _round_away,
        ("floor", "ceil", "to_int"),
        note=", which also rounds halves away from zero",
    ),
    Function("trunc", np.trunc, ("floor", "ceil")),
    Function(
        "relu",
        lambda x: np.where(x > 0, x, 0.0),
        ("maximum", "where"),
        note=" on Ascend, but only if the value is never NaN and the sign of zero doesn't matter",
        domain=lambda x: (x != 0) & ~np.isnan(x),
    ),
    Function("tanh", np.tanh, _EXP),
    Function("tanh", lambda x: np.tanh(x / 2), _EXP, "0.5 * {}"),
    Function("tanh", lambda x: np.tanh(-x / 2), _EXP, "-0.5 * {}"),
    Function("sinh", np.sinh, _EXP),
    Function("cosh", np.cosh, _EXP),
    Function("expm1", np.expm1, _EXP, note=_KEEPS_DIGITS),
    Function("erf", np.vectorize(math.erf), _EXP, slack=_TOLERANCE),
    Function("log1p", np.log1p, _LOG, note=_KEEPS_DIGITS),
    Function("log10", np.log10, _LOG),
    Function("asinh", np.arcsinh, _LOG),
    Function("acosh", np.arccosh, _LOG),
    Function("atanh", np.arctanh, _LOG),
    Function("tan", np.tan, ("sin",)),
    Function("isnan", np.isnan, ("!=",)),
    Function("isinf", np.isinf, ("==",)),
    Function(
        "pow",
        lambda x, y: np.where(x > 0, x**y, np.nan),
        _LOG,
        "{}, {}",
        note=", but only if the base is always positive, as pow(-2, 2) and pow(0, 0) aren't NaN",
        domain=lambda x, _: x > 0,
    ),
    Function("hypot", np.hypot, ("sqrt",), "{}, {}"),
    Function(
        "copysign",
        np.copysign,
        ("where",),
        "{}, {}",
        note=", but only if both are floats and the second is never zero or NaN",
        domain=lambda _, y: (y != 0) & ~np.isnan(y),
    ),
]
_TELLING = {op for function in _FUNCTIONS for op in function.by}


def identify(root: Term) -> Spelling | None:
    """Open up an expression, latest operation first, until it is a function of what is left."""
    steps, cuts = _open(root)
    if not cuts:
        return None
    cases = [dict(zip(inputs, _ORDINARY, strict=False)) for inputs, _ in cuts]
    rows = evaluate(_with_operands(steps), cases, len(_ORDINARY[0]))[root]
    expected, slack = _ordinary_values()
    is_like = _is_close(rows[:, None], expected, slack).all(axis=2)
    for cut, candidate in np.argwhere(is_like):
        (inputs, count), function = cuts[cut], _FUNCTIONS[candidate]
        fits = function.inputs == len(inputs) and any(s.op in function.by for s in steps[:count])
        if fits and (spelling := _confirm(function, inputs, steps[:count])):
            return spelling
    return None


def _open(root: Term) -> tuple[list[Term], list[tuple[tuple[Term, ...], int]]]:
    """Return the operations, and each choice of one or two inputs with the number above them."""
    steps: list[Term] = []
    cuts: list[tuple[tuple[Term, ...], int]] = []
    known, unknown = ({root}, set[Term]()) if is_known(root) else (set(), {root})
    is_telling = False
    while known and len(unknown) <= 2 and len(steps) < _MOST_OPERATIONS:
        steps.append(step := max(known, key=lambda term: term.serial))
        known.remove(step)
        for arg in step.args:
            if constant(arg) is None:
                (known if is_known(arg) else unknown).add(arg)
        is_telling |= step.op in _TELLING
        if is_telling and 1 <= len(known) + len(unknown) <= 2:
            inputs = sorted(known | unknown, key=lambda term: term.serial)
            cuts += [(order, len(steps)) for order in itertools.permutations(inputs)]
    return steps, cuts


@functools.cache
def _ordinary_values() -> tuple[Values, Values]:
    values = [function.values(*_ORDINARY[: function.inputs]) for function in _FUNCTIONS]
    return np.array(values, float), np.array([[function.slack] for function in _FUNCTIONS])


def _confirm(function: Function, inputs: tuple[Term, ...], steps: list[Term]) -> Spelling | None:
    points = np.array(np.meshgrid(*[_EDGES] * len(inputs))).reshape(len(inputs), -1)
    points = points[:, np.broadcast_to(function.domain(*points), points.shape[1])]
    case = dict(zip(inputs, points, strict=True))
    (actual,) = evaluate(_with_operands(steps), [case], points.shape[1])[steps[0]]
    expected = np.asarray(function.values(*points), float)
    differs = ~_is_close(actual, expected, function.slack)
    is_far = ~(np.abs(points) < _FAR).all(axis=0)
    if (differs & (np.isfinite(actual) | ~is_far)).any():
        return None
    flips = (expected == 0) & (np.signbit(actual) != np.signbit(expected))
    return Spelling(function, inputs, steps, bool(flips.any()), bool(differs.any()))


def _with_operands(steps: list[Term]) -> set[Term]:
    return {*steps, *(arg for step in steps for arg in step.args)}


def _is_close(actual: Values, expected: Values, slack: float | Values) -> Any:
    near = np.abs(actual - expected) <= _TOLERANCE * np.abs(expected) + slack
    same = (actual == expected) | (np.isnan(actual) & np.isnan(expected))
    return (near & np.isfinite(expected)) | same
