"""Hand-written math that libdevice has, where a call would mean the same and do better."""

import ast
import itertools
from collections import defaultdict
from collections.abc import Iterator
from typing import TypeAlias

import numpy as np

from tilewright._audit.findings import Finding
from tilewright._audit.libdevice import Spelling, identify
from tilewright._audit.term_values import SAME, constant, evaluate, is_known
from tilewright._audit.terms import Term
from tilewright._audit.trace import Trace

_Users: TypeAlias = dict[Term, list[Term]]

# Both ends, as exp(x) is small at one of them and exp(-x) at the other.
_PROBES = np.array([-1e3, -30, -1e-9, 1e-9, 30, 1e3])
_SMALL = 1e-3
# How far a value is followed, up to the selections that take it and down to its operands.
_MOST_USERS = 16
_MOST_SHARED = 8
_LONGEST_QUOTE = 60


def find(trace: Trace) -> Iterator[Finding]:
    """Yield a finding for each largest expression that is a function of libdevice."""
    users: _Users = defaultdict(list)
    for term in trace.nodes:
        for arg in dict.fromkeys(term.args):
            users[arg].append(term)
    covered: set[Term] = set()
    for term in sorted(trace.nodes, key=lambda term: -term.serial):
        if term in covered or term.op in SAME:
            continue
        with np.errstate(all="ignore"):
            spelling = identify(term)
            if not spelling or not _is_worth_replacing(spelling, trace, users):
                continue
        covered.update(spelling.steps)
        message = f"{spelling.function.name} is written by hand"
        yield Finding(
            trace.nodes[term].lineno, "handwritten-math", message, _remedy(spelling, trace)
        )


def _is_worth_replacing(spelling: Spelling, trace: Trace, users: _Users) -> bool:
    argument, steps = spelling.inputs[0], spelling.steps
    if any(one.is_integer for one in spelling.inputs):  # The library takes floats.
        return False
    match spelling.function.name:
        case "relu":
            # Not an integer, half of a clamp, or a guard on a variance, a root or an index.
            is_float = any(arg.is_float for step in steps for arg in step.args)
            is_guard = argument.op in {"minimum", "-"} or any(
                user.op in {"minimum", "sqrt", "rsqrt", "to_int"} for user in users[steps[0]]
            )
            return is_float and not is_guard and len(steps) <= 2
        case "isnan":  # A helper for any dtype compares its argument with itself.
            return argument.is_float or argument.op == "load"
        # The exponential may be needed anyway.
        case "expm1" if not all(user in steps for step in steps[1:] for user in users[step]):
            return False
        case "expm1" | "log1p":
            branches = _branches(steps[0], trace, users)
            nearest = itertools.islice(branches, _MOST_USERS)
            if not all(_admits_small(argument, *branch) for branch in nearest):
                return False
    # A clamp of the result only looks like a part of the function, as no sample reaches it.
    return steps[0].op not in {"minimum", "maximum"}


def _branches(term: Term, trace: Trace, users: _Users) -> Iterator[tuple[Term, bool]]:
    """Yield the conditions that decide whether a value is used, and which outcome uses it."""
    yield from ((guard.args[0], guard.op == "if") for guard in reversed(trace.guards[term]))
    reached = [term]
    for value in itertools.islice(reached, _MOST_USERS):
        for user in users[value][:_MOST_USERS]:
            if user not in reached[:_MOST_USERS]:
                reached.append(user)
            if user.op == "where" and len(user.args) == 3 and value in user.args[1:]:
                yield user.args[0], value is user.args[1]
            elif user.op == "either" and value in user.args[:2]:
                yield user.args[2].args[0], value is user.args[0]


def _admits_small(argument: Term, condition: Term, outcome: bool) -> bool:
    """Tell whether a branch is taken for small arguments, the only ones that gain any digits."""
    below = [_surroundings(root) for root in (argument, condition)]
    shared = [term for term in below[0] & below[1] if not _is_literal(term)]
    shared.sort(key=lambda term: -term.serial)
    if not shared:
        return True
    # Each in turn is varied alone. Whatever else the condition reads, such as a threshold, is 1.
    cases = [{term: _PROBES} for term in shared[:_MOST_SHARED]]
    values = evaluate(below[0] | below[1], cases, len(_PROBES))
    is_taken = (values[condition] != 0) == outcome
    return is_known(condition) and bool((is_taken & (np.abs(values[argument]) < _SMALL)).any())


def _is_literal(term: Term) -> bool:
    return constant(term.args[0] if term.op == "neg" else term) is not None


def _surroundings(root: Term) -> set[Term]:
    """Return the nearest terms that a value is made of, as far as it depends on them by lane."""
    parts = [root]
    for term in itertools.islice(parts, _MOST_USERS):
        parts += [arg for arg in term.args[:3] if term.op != "load" and arg not in parts]
    return set(parts)


def _remedy(spelling: Spelling, trace: Trace) -> str:
    function, root = spelling.function, spelling.steps[0]
    is_scaled = "*" in function.arguments
    arguments = function.arguments.format(
        *(_quote(one, trace, is_scaled) for one in spelling.inputs)
    )
    remedy = f"call libdevice.{function.name}({arguments})"
    if root.op == "to_int":
        remedy += " before the cast"
    lines = [trace.nodes[step].lineno for step in spelling.steps if step in trace.nodes]
    if min(lines) < max(lines):
        remedy += f" for what lines {min(lines)} to {max(lines)} compute"
    remedy += function.note
    if spelling.loses_zero_sign and root.op != "to_int":
        remedy += "; unlike this code, it keeps the sign of a zero"
    if spelling.breaks_down:
        remedy += "; unlike this code, it stays right for huge and infinite arguments"
    return remedy


def _quote(term: Term, trace: Trace, is_factor: bool) -> str:
    """Return an argument as the source writes it, or dots if that is long."""
    if term.op == "name":
        return str(term.label)
    if term in trace.aliases:
        return trace.aliases[term]
    node = trace.nodes.get(term)
    if node is None or next(itertools.islice(ast.walk(node), _LONGEST_QUOTE, None), None):
        return "..."
    text = ast.unparse(node)
    return f"({text})" if is_factor and not isinstance(node, ast.Call | ast.Name) else text
