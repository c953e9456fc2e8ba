"""Reads what Huawei's compiler made of a kernel: its messages, and HIVM, its last IR."""

import math
import re
from dataclasses import dataclass, field

_MEMORIES = {"ub": "UB", "cbuf": "L1", "ca": "L0A", "cb": "L0B", "cc": "L0C"}
_CONSTANT = re.compile(r"(%\w+) = (?:arith\.constant |llvm\.mlir\.constant\()(\d+) : i64")
_BUFFER = re.compile(
    r"(%\w+) = hivm\.hir\.pointer_cast\((%\w+)\).*: memref<((?:\d+x)*)(\w+), .*space<(\w+)>>"
)
_VIEW = re.compile(r"(%\w+) = builtin\.unrealized_conversion_cast (%\w+) :")
_CHOICE = re.compile(r"(%\w+) = (?:arith|llvm)\.select %\w+, (%\w+), (%\w+) :")
_OVERFLOW = re.compile(r"(\w+) overflow, requires (\d+) bits while (\d+) bits")


@dataclass(frozen=True)
class Buffer:
    """A place in a core's memory. Values that aren't needed at once may share it."""

    memory: str
    addresses: tuple[int, ...]
    """Two, if it is double-buffered."""
    bytes: int
    holds: str
    """The largest value in it, such as 3x1000xf32."""


@dataclass(frozen=True)
class Overflow:
    """A memory that the kernel doesn't fit."""

    memory: str
    needed: int
    capacity: int


@dataclass(frozen=True)
class Lowered:
    """The outcome for one kernel."""

    kernel: str
    hivm: str | None = None
    buffers: list[Buffer] = field(default_factory=list)
    overflow: Overflow | None = None
    lost_double_buffering: bool = False
    error: str | None = None

    @property
    def used(self) -> dict[str, int]:
        """Where the last buffer of each memory ends."""
        ends: dict[str, int] = {}
        for one in self.buffers:
            ends[one.memory] = max(ends.get(one.memory, 0), max(one.addresses) + one.bytes)
        return ends


def _buffers(hivm: str) -> list[Buffer]:
    """A double buffer is two places, between which each pass of a loop selects."""
    largest: dict[tuple[str, tuple[int, ...]], Buffer] = {}
    for function in hivm.split("func.func "):
        constants = {name: int(value) for name, value in _CONSTANT.findall(function)}
        named: dict[str, Buffer] = {}
        found: list[Buffer] = []
        for line in function.splitlines():
            if (match := _BUFFER.search(line)) and match[5] in _MEMORIES and match[2] in constants:
                name, address, sizes, dtype, space = match.groups()
                bits = math.prod(map(int, re.findall(r"\d+", sizes)))
                bits *= int(re.findall(r"\d+", dtype)[0]) if dtype != "index" else 64
                named[name] = Buffer(
                    _MEMORIES[space], (constants[address],), -(-bits // 8), sizes + dtype
                )
                found.append(named[name])
            elif (match := _VIEW.search(line)) and match[2] in named:
                named[match[1]] = named[match[2]]
            elif (match := _CHOICE.search(line)) and {match[2], match[3]} <= named.keys():
                one, other = named[match[2]], named[match[3]]
                addresses = tuple(sorted({*one.addresses, *other.addresses}))
                found = [each for each in found if each is not one and each is not other]
                named[match[1]] = Buffer(one.memory, addresses, one.bytes, one.holds)
                found.append(named[match[1]])
        for one in sorted(found, key=lambda one: -one.bytes):
            largest.setdefault((one.memory, one.addresses), one)
    return [largest[key] for key in sorted(largest)]


def read(kernel: str, hivm: str | None, messages: str) -> Lowered:
    """`hivm` is None if the compiler didn't get that far."""
    if hivm is not None:
        lost = "multi-buffer to false" in messages
        return Lowered(kernel, hivm, _buffers(hivm), lost_double_buffering=lost)
    if overflows := _OVERFLOW.findall(messages):
        space, needed, capacity = overflows[-1]
        memory = _MEMORIES.get(space, space)
        return Lowered(kernel, overflow=Overflow(memory, int(needed) // 8, int(capacity) // 8))
    return Lowered(kernel, error=cause_in(messages))


def cause_in(messages: str) -> str:
    """Return the line of a compiler's messages that says most."""
    lines = [line.strip() for line in messages.splitlines() if line.strip()]
    errors = [line for line in lines if re.search("error:|Assertion|LLVM ERROR", line)]
    return next(iter(errors or lines), "the compiler failed, and said nothing")[:400]
