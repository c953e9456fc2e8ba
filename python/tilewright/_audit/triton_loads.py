"""Loads in a loop that could run less often, or sooner."""

import re
from collections.abc import Iterator

from tilewright._audit.findings import Finding
from tilewright._audit.terms import Loop, Polynomial, Term, add, factors, multiply, parts_of, stride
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
        body = _Body(loop, accesses)
        for load in accesses:
            if load.kind == "load" and load.loop is loop and not body.may_write(load.address):
                finding = (
                    _invariant(load, body)
                    or _coarse(load, loop)
                    or _lookup(load, loop)
                    or _queued(load, body)
                )
                if finding:
                    yield finding
            body.pass_by(load)


class _Body:
    """A loop's accesses, indexed so that no question about one has to search the others.

    Attributes:
        is_busy: Some access gives a new result on each pass.
        addresses: Those of the accesses that have been passed.
        waiting: For each set of conditions, the first load passed that waits, and its store.
        latest_inner: The last access passed that is in an inner loop.
    """

    def __init__(self, loop: Loop, accesses: list[Access]) -> None:
        self.loop = loop
        self.is_busy = any(loop in one.result.loops for one in accesses)
        self.addresses: set[Term] = set()
        self.waiting: dict[tuple[Term, ...], tuple[Access, Access]] = {}
        self.latest_inner: Access | None = None
        self._written: set[Term] = set()
        self._writes_anywhere = False
        # The first store to each pointer, and to each address.
        self._stores: dict[object, Access] = {}
        for one in accesses:
            pointers = {"load": (), "store": one.operands[:1], "call": one.operands}[one.kind]
            self._written.update(base for pointer in pointers for base in pointer.bases)
            self._writes_anywhere |= any(pointer.is_tangled for pointer in pointers)
            if one.kind == "store" and not one.address.bases:
                self._writes_anywhere = True
            elif one.kind == "store" and one.loop is loop:
                self._stores.setdefault(one.address.bases[0], one)
                self._stores.setdefault(_key(one.address, one.address.polynomial), one)

    def may_write(self, address: Term) -> bool:
        bases = address.bases
        return self._writes_anywhere or not bases or not self._written.isdisjoint(bases)

    def pass_by(self, access: Access) -> None:
        self.addresses.update(access.operands[:1])
        if access.loop is not self.loop:
            self.latest_inner = access
        elif access.kind == "load" and (store := self._awaited(access)):
            self.waiting.setdefault(access.guards, (access, store))

    def _awaited(self, load: Access) -> Access | None:
        """Return a store that may have just written what a load reads."""
        read, loop = load.address, self.loop
        if not read.bases:
            return None
        if any(_is_data(term, loop) for term in factors(read.polynomial)):
            return self._stores.get(read.bases[0])
        same, gain = self._stores.get(_key(read, read.polynomial)), stride(read, loop)
        if same and (same.result.serial < load.result.serial or gain == {}):
            return same
        # An update in place moves on to fresh addresses, and waits for nothing.
        if gain and loop.bounds:
            following = add(read.polynomial, multiply(gain, loop.bounds[2].polynomial))
            return self._stores.get(_key(read, following))
        return None


def _key(address: Term, polynomial: Polynomial) -> object:
    return address.bases[0], frozenset(polynomial.items())


def _invariant(load: Access, body: _Body) -> Finding | None:
    loop, terms = body.loop, (*load.operands, *load.guards)
    # A `while` that only reads may be waiting for another program.
    if any(loop in term.loops for term in terms) or (loop.index is None and not body.is_busy):
        return None
    parts = parts_of(terms, stop=lambda term: term.serial < loop.serial)
    if parts is None or any(
        part.op == "load" and part.serial > loop.serial and body.may_write(part.args[0])
        for part in parts
    ):
        return None
    message = f"the load from {load.name} reads the same address on every pass of its loop"
    remedy = (
        f"load it once, above line {loop.node.lineno}, with the same mask and conditions,"
        " and only if the loop will run"
    )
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
    remedy = (
        f"if it fits on chip, load it whole above line {loop.node.lineno} and use tl.gather,"
        " keeping masked lanes out with tl.where"
    )
    return Finding(load.line, "table-lookup", message, remedy)


def _is_data(index: Term, loop: Loop) -> bool:
    """Tell whether an index is made of values that the loop loads, and of no position."""
    if loop not in index.loops or not index.is_loaded:
        return False
    parts = parts_of([index], stop=lambda term: term.op == "load") or set()
    ops = {part.op for part in parts if loop in part.loops or part.is_block}
    return "load" in ops and not ops & {"index", "arange", "carried", "call"}


def _queued(load: Access, body: _Body) -> Finding | None:
    if load.address in body.addresses or load.guards not in body.waiting:
        return None
    first, store = body.waiting[load.guards]
    since = first.result.serial
    if body.latest_inner and body.latest_inner.result.serial > since:
        return None
    needed = parts_of((*load.operands, *load.guards), stop=lambda term: term.serial < since)
    if needed is None or any(one.op in {"load", "call"} and one.serial >= since for one in needed):
        return None
    message = (
        f"the load from {load.name} is queued behind that from {first.name} on line "
        f"{first.line}, which waits for the store on line {store.line}"
    )
    remedy = f"move it above line {first.line}, with its address, as it doesn't depend on either"
    return Finding(load.line, "load-order", message, remedy)
