"""Loads in a loop that could run less often, or sooner."""

import re
from collections.abc import Iterator

from tilewright._audit.findings import Finding
from tilewright._audit.terms import Loop, Term, add, factors, multiply, stride
from tilewright._audit.trace import Access, Trace

_TABLE_NAME = re.compile(r"table|(\b|_)(lut|map|mapping|codebook)(\b|_)", re.IGNORECASE)
# A divisor up to this is taken to unpack narrow codes from a word.
_CODES_PER_WORD = 8


def find(trace: Trace) -> Iterator[Finding]:
    """Yield at most one finding for each load."""
    for loop in trace.loops:
        accesses = trace.within(loop)
        # A barrier or an atomic suggests that other programs write what this one reads.
        if any(access.kind == "call" and not access.operands for access in accesses):
            continue
        for load in accesses:
            if load.kind == "load" and load.loop is loop and not _may_be_written(load, accesses):
                finding = (
                    _invariant(load, loop, accesses)
                    or _coarse(load, loop)
                    or _lookup(load, loop)
                    or _queued(load, loop, accesses)
                )
                if finding:
                    yield finding


def _may_be_written(load: Access, accesses: list[Access]) -> bool:
    bases = set(load.address.bases)
    for access in accesses:
        if access.kind == "store" and not access.address.bases:
            return True
        written = {"load": (), "store": access.operands[:1], "call": access.operands}[access.kind]
        if any(bases.intersection(pointer.bases) for pointer in written):
            return True
    return not bases


def _varies(terms: tuple[Term, ...], loop: Loop, accesses: list[Access]) -> bool:
    """Tell whether values change with a loop, either themselves or by what it writes."""
    if any(loop in term.loops for term in terms):
        return True
    parts = {part for term in terms for part in term.walk()}
    return any(
        one.kind == "load" and one.result in parts and _may_be_written(one, accesses)
        for one in accesses
    )


def _invariant(load: Access, loop: Loop, accesses: list[Access]) -> Finding | None:
    if _varies((*load.operands, *load.guards), loop, accesses):
        return None
    # A `while` that only reads may be waiting for another program.
    if loop.index is None and not any(loop in one.result.loops for one in accesses):
        return None
    line = loop.node.lineno
    message = f"the load from {load.name} reads the same address on every pass of its loop"
    remedy = f"load it once, above line {line}, with the same mask and conditions"
    return Finding(load.line, "invariant-load", message, remedy)


def _coarse(load: Access, loop: Loop) -> Finding | None:
    """Find an index that follows the loop only through a quotient, so that neighbours share it."""
    moving = [one for one in factors(load.address.polynomial) if loop in one.loops or one.is_block]
    if len(moving) != 1 or not loop.bounds:
        return None
    quotient = moving[0]
    if quotient.op == "%" and loop not in quotient.args[1].loops:
        quotient = quotient.args[0]
    if quotient.op != "//" or quotient.is_loaded:
        return None
    position, divisor = quotient.args
    gain = stride(position, loop)
    if not gain or loop in divisor.loops or divisor.is_block:
        return None
    if not isinstance(divisor.label, str) and divisor.label <= _CODES_PER_WORD:
        return None
    advance = multiply(gain, loop.bounds[2].polynomial)
    if not position.is_block and advance != {frozenset(): 1}:
        return None
    message = f"the load from {load.name} is indexed by a quotient, so it rereads the same values"
    remedy = (
        "loop over the quotient outside, load each value once, and loop over its elements inside"
    )
    return Finding(load.line, "invariant-load", message, remedy)


def _lookup(load: Access, loop: Loop) -> Finding | None:
    offsets = factors(load.address.polynomial) - {load.address.bases[0]}
    moving = [one for one in offsets if loop in one.loops or one.is_block]
    if not moving or not all(_is_data(one, loop) for one in moving):
        return None
    # A row's offset, a stride or a single index is as likely to be into a large tensor.
    plain = len(offsets) == 1 and moving[0].is_block
    if not plain and not _TABLE_NAME.search(load.name):
        return None
    message = f"the table {load.name} is looked up in global memory inside a loop"
    remedy = f"if it fits on chip, load it whole above line {loop.node.lineno} and use tl.gather"
    return Finding(load.line, "table-lookup", message, remedy)


def _is_data(index: Term, loop: Loop) -> bool:
    """Tell whether an index is made of values that the loop loads, and of no position."""
    parts = index.walk(stop=lambda term: term.op == "load")
    ops = {part.op for part in parts if loop in part.loops or part.is_block}
    return (
        loop in index.loops and "load" in ops and not ops & {"index", "arange", "carried", "call"}
    )


def _queued(load: Access, loop: Loop, accesses: list[Access]) -> Finding | None:
    earlier = accesses[: accesses.index(load)]
    if any(one.operands[:1] == (load.address,) for one in earlier):  # It has been read already.
        return None
    needed = {part for term in (*load.operands, *load.guards) for part in term.walk()}
    for at, first in enumerate(earlier):
        if first.kind != "load" or first.loop is not loop or first.guards != load.guards:
            continue
        store = next((one for one in accesses if _waits(first, one, loop)), None)
        if store is None:
            continue
        between = earlier[at:]
        if any(one.result in needed or one.loop is not loop for one in between):
            return None
        message = (
            f"the load from {load.name} is queued behind that from {first.name} on line "
            f"{first.line}, which waits for the store on line {store.line}"
        )
        remedy = f"move it above line {first.line}, as it doesn't depend on either"
        return Finding(load.line, "load-order", message, remedy)
    return None


def _waits(load: Access, store: Access, loop: Loop) -> bool:
    """Tell whether a load may read what a store has just written."""
    if store.kind != "store" or store.loop is not loop:
        return False
    read, written = load.address, store.address
    if not read.bases or read.bases[:1] != written.bases[:1]:
        return False
    if any(_is_data(term, loop) for term in factors(read.polynomial)):
        return True
    gap = add(written.polynomial, read.polynomial, -1)
    if store.result.serial < load.result.serial and not gap:
        return True
    gain = stride(read, loop)
    # An update in place moves on to fresh addresses, and waits for nothing.
    if gain and loop.bounds:
        return gap == multiply(gain, loop.bounds[2].polynomial)
    return gain == {} and not gap
