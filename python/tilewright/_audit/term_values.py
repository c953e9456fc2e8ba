"""Evaluates a Triton expression at sample points, in float64."""

from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tilewright._audit.terms import Term

Values: TypeAlias = NDArray[np.float64]

# A cast to a narrow or unknown type isn't among these, as its rounding may be meant.
SAME = {"view", "to_float"}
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
    "maximum": np.fmax,
    "minimum": np.fmin,
    "to_int": np.trunc,
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    **dict.fromkeys(SAME, np.positive),
    **{name: getattr(np, name) for name in ("exp", "exp2", "log", "log2", "sqrt", "sin", "cos")},
    **{name: getattr(np, name) for name in ("abs", "floor", "ceil")},
}


def is_known(term: Term) -> bool:
    """Tell whether a term's value follows from those of its operands."""
    operation = _OPERATIONS.get(term.op)
    operands = 3 if term.op == "where" else getattr(operation, "nin", 1)
    return operation is not None and len(term.args) == operands


def constant(term: Term) -> float | None:
    """Return the value of a literal."""
    if term.op == "text" and term.label in {"'inf'", "'-inf'"}:
        return float(str(term.label).strip("'"))
    return float(term.label) if term.op == "number" else None


def evaluate(
    terms: Iterable[Term], cases: list[dict[Term, Values]], points: int
) -> dict[Term, Values]:
    """Return each term's values, with a row for each case.

    Args:
        terms: They include the operands of each that is to be computed.
        cases: Each sets the values of some terms. Any other that can't be computed is 1.
        points: The number of values in a row.
    """
    given: dict[Term, list[tuple[int, Values]]] = {}
    for row, case in enumerate(cases):
        for term, samples in case.items():
            given.setdefault(term, []).append((row, samples))
    values: dict[Term, Values] = {}
    for term in sorted(terms, key=lambda term: term.serial):
        result = np.empty((len(cases), points))
        if is_known(term) and all(arg in values for arg in term.args):
            result[:] = _OPERATIONS[term.op](*(values[arg] for arg in term.args))
        else:
            result[:] = 1 if (literal := constant(term)) is None else literal
        for row, samples in given.get(term, ()):
            result[row] = samples
        values[term] = result
    return values
