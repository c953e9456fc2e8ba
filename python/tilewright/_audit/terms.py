"""Symbolic values, which say what a Triton expression is made of whatever its names."""

from __future__ import annotations

import ast
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

type Polynomial = dict[frozenset[tuple[Term, int]], float]
"""The coefficient of each product of powers."""

# These keep each element's value, as far as an address goes.
VIEWS = {"view", "to_int", "to_float", "to_pointer", "to"}
_REDUCTIONS = {"sum", "max", "min", "argmax", "argmin", "reduce", "xor_sum"}
_MAKE_BLOCKS = {"arange", "make_block_ptr"}
_MAKE_FLOATS = {"to_float", "/", "dot", "exp", "exp2", "log", "log2", "sqrt", "rsqrt", "sigmoid"}
_KEEP_FLOATS = {"+", "-", "*", "neg", "view", "carried", "either", "abs", "sum", "max", "min"}
# An address has a few products. More come from arithmetic on data, which may grow exponentially.
_MOST_PRODUCTS = 32


@dataclass(eq=False)
class Loop:
    """A `for` or `while`. Only a loop over a range has bounds."""

    node: ast.For | ast.While
    parent: Loop | None
    bounds: tuple[Term, Term, Term] | None = None
    index: Term | None = None
    unrolled: bool = False
    assigned: dict[str, Term] = field(default_factory=dict)
    sums: list[Term] = field(default_factory=list)

    def nest(self) -> list[Loop]:
        """Return this loop and those around it, from the inside."""
        return [self, *self.parent.nest()] if self.parent else [self]


class Term:
    """An operation on other terms. A trace makes equal terms the same object.

    Attributes:
        op: An operator, a function of `triton.language`, or a leaf: "name", "number" or "index".
        label: The name or the number.
        serial: Greater than that of any operand.
        loops: Those in which it may change from one iteration to the next.
        is_block: It is known to have many elements.
        is_float: It is known to be floating-point.
        is_loaded: It depends on memory.
        bases: The terms that may be the pointer in this address, the likeliest first.
        polynomial: It as a sum of products of other terms.
    """

    _serials = itertools.count()

    def __init__(
        self, op: str, args: tuple[Term, ...], label: str | float, loops: frozenset[Loop]
    ) -> None:
        self.op, self.args, self.label = op, args, label
        self.serial = next(self._serials)
        self.loops: frozenset[Loop] = loops.union(*(arg.loops for arg in args))
        self.is_block: bool = op in _MAKE_BLOCKS or (
            op not in _REDUCTIONS and any(arg.is_block for arg in args)
        )
        self.is_float: bool = (
            op in _MAKE_FLOATS
            or isinstance(label, float)
            or (op in _KEEP_FLOATS and any(arg.is_float for arg in args))
        )
        self.is_loaded: bool = op == "load" or any(arg.is_loaded for arg in args)
        self.bases: tuple[Term, ...] = self._find_bases()
        self.polynomial: Polynomial = self._expand()

    def _find_bases(self) -> tuple[Term, ...]:
        if self.op == "name":
            return (self,)
        if self.op in {"+", "either", "where"}:
            return tuple(dict.fromkeys(base for arg in self.args for base in arg.bases))
        if self.op in {"-", "carried", "make_block_ptr", "advance", *VIEWS} and self.args:
            return self.args[0].bases or ((self,) if self.op == "to_pointer" else ())
        return ()

    def _expand(self) -> Polynomial:
        parts = [arg.polynomial for arg in self.args]
        itself: Polynomial = {frozenset({(self, 1)}): 1}
        match self.op:
            case "number" if not isinstance(self.label, str):
                result: Polynomial = {frozenset(): self.label} if self.label else {}
            case "+" | "-":
                result = add(parts[0], parts[1], 1 if self.op == "+" else -1)
            case "neg":
                result = add({}, parts[0], -1)
            case "*":
                result = multiply(parts[0], parts[1])
            case _:
                result = parts[0] if self.op in VIEWS else itself
        return result if len(result) <= _MOST_PRODUCTS else itself

    def walk(self, stop: Callable[[Term], bool] = lambda _: False) -> Iterator[Term]:
        """Yield this term and all that it is made of, without looking inside where `stop` holds."""
        seen, pending = {self}, [self]
        while pending:
            term = pending.pop()
            yield term
            fresh = (
                [] if stop(term) else [arg for arg in dict.fromkeys(term.args) if arg not in seen]
            )
            seen.update(fresh)
            pending += fresh


def add(a: Polynomial, b: Polynomial, scale: float = 1) -> Polynomial:
    """Return a + scale * b."""
    total = {product: a.get(product, 0) + scale * b.get(product, 0) for product in a | b}
    return {product: value for product, value in total.items() if value}


def multiply(a: Polynomial, b: Polynomial) -> Polynomial:
    """Return a * b."""
    total: Polynomial = defaultdict(float)
    for (left, x), (right, y) in itertools.product(a.items(), b.items()):
        powers = dict(left)
        powers.update((term, powers.get(term, 0) + power) for term, power in right)
        total[frozenset(powers.items())] += x * y
    return add({}, total)


def factors(polynomial: Polynomial) -> set[Term]:
    """Return the terms that a polynomial is over."""
    return {term for product in polynomial for term, _ in product}


def stride(address: Term, loop: Loop) -> Polynomial | None:
    """Return what an address gains for each unit of a loop's index, or None if that varies."""
    gain: Polynomial = {}
    for product, value in address.polynomial.items():
        varying = {(term, power) for term, power in product if loop in term.loops}
        if varying and varying != {(loop.index, 1)}:
            return None
        if varying:
            gain[product - varying] = value
    return gain
