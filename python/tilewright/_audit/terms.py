"""Symbolic values, which say what a Triton expression is made of whatever its names."""

from __future__ import annotations

import ast
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import TypeAlias

Polynomial: TypeAlias = dict[frozenset[tuple["Term", int]], float]
"""The coefficient of each product of powers."""

_SERIALS = itertools.count()
# These keep each element's value, as far as an address goes.
VIEWS = {"view", "to_int", "to_float", "to_narrow", "to_pointer", "to"}
REDUCTIONS = {"sum", "max", "min", "argmax", "argmin", "reduce", "xor_sum"}
_MAKE_BLOCKS = {"arange", "make_block_ptr"}
_MAKE_FLOATS = {"to_float", "to_narrow", "/", "dot", "sqrt", "rsqrt", "sigmoid"}
_MAKE_FLOATS |= {"exp", "exp2", "log", "log2"}
_MAKE_INTEGERS = {"to_int", "arange", "program_id", "num_programs", "index", "//", "&"}
_KEEP_FLOATS = {"+", "-", "*", "neg", "view", "carried", "either", "abs", "sum", "max", "min"}
# An address has a few products. More come from arithmetic on data, which may grow exponentially.
_MOST_PRODUCTS = 32
_HIGHEST_DEGREE = 12
_LARGEST_COEFFICIENT = 2**128
_MOST_BASES = 32
# A question that needs more terms than this goes unanswered, which keeps the audit's time linear.
_MOST_PARTS = 256
# Their result may point into whatever their operands do.
_MIX_POINTERS = {"+", "either", "where", "tuple", "call"}
_KEEP_POINTER = {"-", "carried", "item", "[]", "advance", *VIEWS}
_KEEP_POINTER |= {"make_block_ptr", "make_tensor_descriptor"}


@dataclass(eq=False)
class Loop:
    """A `for` or `while`.

    Attributes:
        bounds: Its start, stop and step, if it is over a range.
        entered: The values with which a pass begins, of the names that it assigns.
        assigned: Those with which a pass ends.
        sums: What it adds with `+=`.
        accesses: The positions in the trace of its own and of those of the loops inside it.
        serial: Greater than that of any term from before it.
    """

    node: ast.For | ast.While
    parent: Loop | None
    bounds: tuple[Term, Term, Term] | None = None
    index: Term | None = None
    unrolled: bool = False
    entered: dict[str, Term] = field(default_factory=dict)
    assigned: dict[str, Term] = field(default_factory=dict)
    sums: list[Term] = field(default_factory=list)
    accesses: slice | None = None
    serial: int = field(default_factory=lambda: next(_SERIALS))

    def nest(self) -> list[Loop]:
        """Return this loop and those around it, from the inside."""
        return [self, *self.parent.nest()] if self.parent else [self]


class Term:
    """An operation on other terms. A trace makes equal terms the same object.

    Attributes:
        op: An operator, a function of `triton.language`, or a leaf: "name", "number" or "index".
        label: The name or the number.
        serial: Greater than that of any operand.
        loops: Those around it in which it may change from one iteration to the next.
        is_block: It is known to have many elements.
        is_float: It is known to be floating-point.
        is_integer: It is known not to be.
        is_loaded: It depends on memory.
        bases: The terms that may be the pointer in this address, the likeliest first.
        is_tangled: There are too many of those to list.
        polynomial: It as a sum of products of other terms.
    """

    def __init__(
        self, op: str, args: tuple[Term, ...], label: str | float, loops: frozenset[Loop]
    ) -> None:
        self.op, self.args, self.label = op, args, label
        self.serial = next(_SERIALS)
        inherited = (loop for arg in args for loop in arg.loops if loop.accesses is None)
        self.loops: frozenset[Loop] = loops.union(inherited)
        self.is_block: bool = op in _MAKE_BLOCKS or (
            op not in REDUCTIONS and any(arg.is_block for arg in args)
        )
        self.is_float: bool = (
            op in _MAKE_FLOATS
            or isinstance(label, float)
            or (op in _KEEP_FLOATS and any(arg.is_float for arg in args))
        )
        self.is_integer: bool = (
            op in _MAKE_INTEGERS
            or (op == "number" and isinstance(label, int))
            or (op in {"%", *_KEEP_FLOATS} - {"carried"} and all(arg.is_integer for arg in args))
        )
        self.is_loaded: bool = op == "load" or any(arg.is_loaded for arg in args)
        bases = self._find_bases()
        self.is_tangled: bool = len(bases) > _MOST_BASES or (
            op in _MIX_POINTERS | _KEEP_POINTER and any(arg.is_tangled for arg in args)
        )
        self.bases: tuple[Term, ...] = () if self.is_tangled else bases
        self.polynomial: Polynomial = self._expand()

    def _find_bases(self) -> tuple[Term, ...]:
        if self.op == "name":
            return (self,)
        if self.op in _MIX_POINTERS:
            return tuple(dict.fromkeys(base for arg in self.args for base in arg.bases))
        if self.op in _KEEP_POINTER and self.args:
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
            case "*" if len(parts[0]) * len(parts[1]) <= 2 * _MOST_PRODUCTS:
                result = multiply(parts[0], parts[1])
            case _:
                result = parts[0] if self.op in VIEWS else itself
        is_small = len(result) <= _MOST_PRODUCTS and all(
            sum(power for _, power in product) <= _HIGHEST_DEGREE
            and abs(value) <= _LARGEST_COEFFICIENT
            for product, value in result.items()
        )
        return result if is_small else itself


def walk(roots: Iterable[Term], stop: Callable[[Term], bool] = lambda _: False) -> Iterator[Term]:
    """Yield terms and all that they are made of, without looking inside where `stop` holds."""
    seen: set[Term] = set()
    pending = [iter(roots)]
    while pending:
        if (term := next(pending[-1], None)) is None:
            pending.pop()
        elif term not in seen:
            seen.add(term)
            yield term
            pending.append(iter(() if stop(term) else term.args))


def parts_of(
    roots: Iterable[Term], stop: Callable[[Term], bool] = lambda _: False
) -> set[Term] | None:
    """Return what `walk` yields, or None if that is too much to look at for each use."""
    parts = set(itertools.islice(walk(roots, stop), _MOST_PARTS + 1))
    return parts if len(parts) <= _MOST_PARTS else None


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
