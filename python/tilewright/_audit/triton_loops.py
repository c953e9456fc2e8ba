"""Nested loops whose axes could be one."""

import ast
from collections import defaultdict
from collections.abc import Iterator

from tilewright._audit.findings import Finding
from tilewright._audit.terms import (
    REDUCTIONS,
    Loop,
    Polynomial,
    Term,
    factors,
    multiply,
    stride,
    walk,
)
from tilewright._audit.trace import Access, Trace

_ONE: Polynomial = {frozenset(): 1}
_REORDERS = "; a sum of floats will then round in another order"
_FOLDS = {"+", "maximum", "minimum"}


def find(trace: Trace, parameters: list[str]) -> Iterator[Finding]:
    """Yield one finding for each nest, about its innermost pair of loops that could merge."""
    results = [value for one in trace.accesses if one.kind != "load" for value in one.operands]
    by_lane = set(walk(results + trace.returned, stop=lambda term: term.op in REDUCTIONS))
    strides = [name for name in parameters if "stride" in name.lower()]
    positions = {name: position for position, name in enumerate(strides)}
    reported: set[Loop] = set()
    for inner in reversed(trace.loops):
        outer = inner.parent
        if not outer or not _is_rectangle(outer, inner):
            continue
        if inner in reported:
            reported.add(outer)
        elif _takes_any_order(inner, trace.within(inner), by_lane) and (
            finding := _merge(trace, outer, inner, positions) or _sum(trace, outer, inner)
        ):
            reported.add(outer)
            yield finding


def _is_rectangle(outer: Loop, inner: Loop) -> bool:
    if not outer.bounds or not inner.bounds or outer.unrolled or inner.unrolled:
        return False
    return (
        outer.bounds[2].polynomial == _ONE
        and not inner.bounds[0].polynomial
        and not any(outer in bound.loops for bound in inner.bounds)
    )


def _takes_any_order(loop: Loop, accesses: list[Access], by_lane: set[Term]) -> bool:
    """Tell whether a loop's passes may be regrouped into blocks.

    Args:
        loop: The inner one.
        accesses: Its own.
        by_lane: The values whose lanes the kernel keeps apart to the end.
    """
    addresses: dict[Term, set[object]] = defaultdict(set)
    for one in (one for one in accesses if one.kind != "call"):
        for base in one.address.bases[:1]:
            addresses[base].add(frozenset(one.address.polynomial.items()))
    for store in (one for one in accesses if one.kind == "store"):
        bases = store.address.bases
        if not bases or loop not in store.address.loops or len(addresses[bases[0]]) > 1:
            return False
    # What one pass hands to the next may only be a total, which nothing in the loop looks at.
    used = [term for one in accesses for term in (*one.operands, *one.guards)]
    for name, value in loop.assigned.items():
        if value.op in _FOLDS and loop.entered[name] in value.args:
            if value.is_block and value in by_lane:
                return False
            rest = list(value.args)
            rest.remove(loop.entered[name])
            used += rest
        else:
            used.append(value.args[1] if value.op == "update" else value)
    return {*loop.entered.values()}.isdisjoint(
        walk(used, stop=lambda term: term.serial < loop.serial or term.op == "[]")
    )


def _merge(trace: Trace, outer: Loop, inner: Loop, strides: dict[str, int]) -> Finding | None:
    accesses = trace.within(outer)
    if accesses != trace.within(inner) or not _is_independent(outer, inner, accesses):
        return None
    moving = [one for one in accesses if {outer, inner} & one.address.loops]
    unproved = [one for one in moving if not _is_contiguous(one.address, outer, inner)]
    if not moving or not all(_has_strides(one, outer, inner, strides) for one in unproved):
        return None
    # Single elements that are a step apart would fall out of step at the end of a row.
    is_dense = inner.bounds and inner.bounds[2].polynomial == _ONE
    if not is_dense and not all(one.address.is_block for one in moving):
        return None
    names = " and ".join(str(loop.index.label) for loop in (outer, inner) if loop.index)
    message = f"the loops over {names} walk adjacent axes, and nothing tells the two apart"
    remedy = "loop once over the product of their sizes, in blocks, with one linear offset"
    if unproved:
        remedy = f"make the tensor contiguous, and {remedy}"
    if any(inner.entered[name] in value.args for name, value in inner.assigned.items()):
        remedy += _REORDERS
    return Finding(outer.node.lineno, "mergeable-loops", message, remedy)


def _is_independent(outer: Loop, inner: Loop, accesses: list[Access]) -> bool:
    """Tell whether the two indices serve only for addresses, and for the inner axis's end."""
    *setup, last = outer.node.body
    if last is not inner.node or any(access.kind == "call" for access in accesses):
        return False
    for statement in setup:
        if not isinstance(statement, ast.Assign | ast.AnnAssign):
            return False
        # A name that is written twice, or read as well, is state that is kept for each row.
        names = [one for one in ast.walk(statement) if isinstance(one, ast.Name)]
        read = {one.id for one in names if isinstance(one.ctx, ast.Load)}
        written = (one.id for one in names if isinstance(one.ctx, ast.Store))
        if any(name in read or name in inner.assigned for name in written):
            return False

    def is_opaque(term: Term) -> bool:
        return term.op == "load" or term.serial < outer.serial or _is_end_mask(term, outer, inner)

    values = [term for one in accesses for term in (*one.operands[1:], *one.guards)]
    values += [term for term in inner.assigned.values() if term.is_loaded]
    return {outer.index, inner.index}.isdisjoint(walk(values, stop=is_opaque))


def _is_end_mask(term: Term, outer: Loop, inner: Loop) -> bool:
    if term.op != "<" or outer in term.loops or not inner.bounds:
        return False
    stop = inner.bounds[1]
    ends = [stop, stop.args[0]] if stop.op == "cdiv" else [stop]
    return any(term.args[1].polynomial == end.polynomial for end in ends)


def _is_contiguous(address: Term, outer: Loop, inner: Loop) -> bool:
    """Tell whether a step of the outer loop is the whole length of the inner one."""
    across, along = stride(address, outer), stride(address, inner)
    if not across or not along or not inner.bounds:
        return False
    stop = inner.bounds[1]
    if stop.op == "cdiv" and len(stop.args) == 2:
        size, block = stop.args
        return multiply(across, block.polynomial) == multiply(along, size.polynomial)
    return across == multiply(along, stop.polynomial)


def _has_strides(access: Access, outer: Loop, inner: Loop, strides: dict[str, int]) -> bool:
    """Tell whether the loops cover two neighbouring axes whose strides the caller gives."""
    across = _stride_name(access.address, outer)
    along = _stride_name(access.address, inner)
    if across and along:
        known = across in strides and along in strides
        return strides[along] == strides[across] + 1 if known else across != along
    # Rows and columns alone are an ordinary kernel. Under a third loop they are an image's.
    elided = any(term.op == "..." for term in factors(access.address.polynomial))
    return bool(across and outer.parent and (elided or stride(access.address, inner) == _ONE))


def _stride_name(address: Term, loop: Loop) -> str | None:
    """Return the argument that a loop's index is scaled by, unless the loop is over a window."""
    names = [term for term in factors(stride(address, loop) or {}) if _is_stride(term)]
    if len(names) != 1:
        return None
    for product in address.polynomial:
        terms = {term for term, _ in product}
        if names[0] in terms and not any(one is loop.index or one.op == "arange" for one in terms):
            return None
    return str(names[0].label)


def _is_stride(term: Term) -> bool:
    return term.op == "name" and "stride" in str(term.label).lower()


def _sum(trace: Trace, outer: Loop, inner: Loop) -> Finding | None:
    """Find an inner loop that does nothing but add up a row, one element at a time."""
    if len(inner.sums) != 1 or len(inner.node.body) > 2 or not inner.index:
        return None
    if not isinstance(inner.node.body[-1], ast.AugAssign) or not inner.bounds:
        return None
    if inner.bounds[2].polynomial != _ONE:
        return None
    element = inner.sums[0]
    while element.op in {"to", "to_float", "to_narrow", "to_int"}:
        element = element.args[0]
    others = (one for one in trace.within(outer) if one.result is not element)
    if element.is_block or any(one.kind != "store" or one.loop is inner for one in others):
        return None
    if element.op == "load":
        address = element.args[0]
        if stride(address, inner) != _ONE or not _is_contiguous(address, outer, inner):
            return None
    elif element.op != "[]" or element.args[1].args != (outer.index, inner.index):
        return None
    message = f"the loop over {inner.index.label} adds up a contiguous axis one element at a time"
    remedy = "merge its passes into blocks: load tl.arange(0, BLOCK) elements, and use tl.sum"
    remedy += f", with zeros past the row's end{_REORDERS}"
    return Finding(outer.node.lineno, "mergeable-loops", message, remedy)
