"""`tw.compare` of tensors too large to hold: a chunk at a time, with the verdict of the whole."""

import contextlib
import dataclasses
import heapq
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Literal

import numpy as np

import tilewright as tw
from tilewright._arrays import Array
from tilewright._golden import nz
from tilewright._golden.files import DType, Stored
from tilewright._golden.pairing import Pair

# A chunk with its temporaries takes about 2 MB. Each thread has two, and each worst element one.
CHUNK = 1 << 15
_MOST_THREADS = 16
_THRESHOLDS = {"float16": 2**-10, "bfloat16": 2**-7, "float32": 2**-13, "float64": 2**-13}


@dataclasses.dataclass(frozen=True)
class Rule:
    """How `compare` judges one tensor."""

    dtype: DType
    tier: int
    standard: Literal["tight", "cann"]

    @property
    def judges_codes(self) -> bool:
        return self.dtype.name not in _THRESHOLDS

    @property
    def mere_limit(self) -> float:
        return max(_THRESHOLDS[self.dtype.name], _THRESHOLDS["float16"] if self.tier == 2 else 0)

    @property
    def mare_limit(self) -> float:
        return self.mere_limit * (2 if self.standard == "tight" else 10)


@dataclasses.dataclass(frozen=True)
class Chunk:
    """Some elements, and the place of each in the tensor's C order."""

    actual: Array
    expected: Array
    atol: Array
    positions: Array

    def __getitem__(self, chosen: Array) -> "Chunk":
        parts = self.actual, self.expected, self.atol, self.positions
        return Chunk(*(part[chosen] for part in parts))

    def compare(self, rule: Rule) -> tw.Comparison:
        return tw.compare(
            self.actual, self.expected, tier=rule.tier, atol=self.atol, standard=rule.standard
        )

    def rounded(self) -> Array:
        """Return the expected values as a float `actual` would hold them."""
        is_integer = self.actual.dtype.kind in "biu"
        return self.expected if is_integer else tw.cast(self.expected, self.actual.dtype)


@dataclasses.dataclass(frozen=True)
class Element:
    """One of the worst elements."""

    index: tuple[int, ...]
    actual: float
    expected: float
    relative_error: float
    """As it counts towards MERE and MARE, and so 0 if it is forgiven."""
    ulp_error: float


@dataclasses.dataclass
class Verdict:
    """The fields of `tw.Comparison`, and some more."""

    passed: bool = True
    criterion: str = ""
    mere: float = 0.0
    mare: float = 0.0
    max_abs_error: float = 0.0
    max_ulp_error: float = 0.0
    special_mismatches: int = 0
    elements: int = 0
    differing: int = 0
    """How many aren't the expected value, rounded to their dtype."""
    worst: list[Element] = dataclasses.field(default_factory=list)


@dataclasses.dataclass(frozen=True, order=True)
class _Suspect:
    """A chunk, ranked by its worst element in the order of `compare`. The earlier wins a tie."""

    blame: tuple[bool, float, float]
    earliness: int
    chunk: Chunk = dataclasses.field(compare=False)
    at: int = dataclasses.field(compare=False)
    alone: tw.Comparison = dataclasses.field(compare=False)

    @classmethod
    def of(cls, chunk: Chunk, comparison: tw.Comparison, rule: Rule) -> "_Suspect":
        (at,) = comparison.worst_index
        alone = chunk[at : at + 1].compare(rule)
        counted = alone.max_ulp_error if rule.judges_codes and alone.mare > 0 else alone.mare
        blame = alone.special_mismatches > 0, counted, alone.max_ulp_error
        return cls(blame, -int(chunk.positions[at]), chunk, at, alone)


def _chunks(pair: Pair, actual: Stored, atol: float | None) -> Iterator[Chunk]:
    """Leave out the padding of NZ, which a kernel needn't write."""
    bound = pair.bound if atol is None else None
    with contextlib.ExitStack() as stack:
        streams = [
            stack.enter_context(contextlib.closing(one.chunks(CHUNK)))
            for one in (actual, pair.expected, bound)
            if one
        ]
        for number, (got, wanted, *limits) in enumerate(zip(*streams, strict=True)):
            if bound and not (limits[0] >= 0).all():
                raise tw.ArgumentError(f"{bound.location}: a bound is negative or NaN")
            limit = limits[0] if bound else np.broadcast_to(atol or 0.0, got.shape)
            positions = np.arange(number * CHUNK, number * CHUNK + len(got))
            if pair.output and pair.output.is_nz:
                positions = nz.positions(positions, pair.shape, actual.shape)
                chunk = Chunk(got, wanted, limit, positions)[positions >= 0]
            else:
                chunk = Chunk(got, wanted, limit, positions)
            if len(chunk.actual):
                yield chunk


def _in_parallel[T, R](function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """As `Executor.map`, which would read all the items first."""
    threads = min(tw.get_num_threads(), _MOST_THREADS)
    pending: deque[Future[R]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > 2 * threads:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)


def _worst(suspects: list[_Suspect], count: int, rule: Rule, pair: Pair) -> list[Element]:
    """The n worst elements lie in the n worst chunks. Take the worst, and rank what is left."""
    found: list[Element] = []
    while suspects and len(found) < count and any((worst := max(suspects)).blame):
        suspects.remove(worst)
        chunk, at = worst.chunk, worst.at
        got, wanted = chunk.actual[at].item(), chunk.expected[at].item()
        index = tuple(map(int, np.unravel_index(chunk.positions[at], pair.shape)))
        found.append(Element(index, got, wanted, worst.alone.mare, worst.alone.max_ulp_error))
        for rest in (chunk[:at], chunk[at + 1 :]):
            if len(rest.actual):
                suspects.append(_Suspect.of(rest, rest.compare(rule), rule))
    return found


def judge(
    pair: Pair,
    actual: Stored,
    rule: Rule,
    *,
    atol: float | None,
    worst: int,
    observe: Callable[[Chunk], None] | None = None,
) -> Verdict:
    """Return what one `tw.compare` of the whole would, but for the rounding of MERE's sum.

    Args:
        pair: What is expected.
        actual: The pair's actual tensor.
        rule: For its dtype.
        atol: Replaces the pair's bound.
        worst: How many of the worst elements to find.
        observe: Is shown each chunk.
    """

    def examine(chunk: Chunk) -> tuple[tw.Comparison, _Suspect, int]:
        comparison, got, wanted = chunk.compare(rule), chunk.actual, chunk.rounded()
        with np.errstate(invalid="ignore"):
            differs = (got != wanted) & ((got == got) | (wanted == wanted))
        return comparison, _Suspect.of(chunk, comparison, rule), int(np.count_nonzero(differs))

    nothing = np.empty(0, rule.dtype)
    whole = Verdict(criterion=Chunk(nothing, nothing, nothing, nothing).compare(rule).criterion)
    suspects: list[_Suspect] = []
    criteria, relative_sum = set(), 0.0
    for part, suspect, differing in _in_parallel(examine, _chunks(pair, actual, atol)):
        criteria.add(part.criterion)
        relative_sum += part.mere * len(suspect.chunk.actual)
        whole.elements += len(suspect.chunk.actual)
        whole.differing += differing
        whole.passed &= part.passed
        whole.mare = max(whole.mare, part.mare)
        whole.max_abs_error = max(whole.max_abs_error, part.max_abs_error)
        whole.max_ulp_error = max(whole.max_ulp_error, part.max_ulp_error)
        whole.special_mismatches += part.special_mismatches
        (heapq.heappush if len(suspects) < worst else heapq.heappushpop)(suspects, suspect)
        if observe:
            observe(suspect.chunk)
    whole.mere = relative_sum / max(whole.elements, 1)
    if not rule.judges_codes:  # A chunk may fail by a MERE that the whole is under.
        is_within = whole.mere < rule.mere_limit and whole.mare < rule.mare_limit
        whole.passed = is_within and whole.special_mismatches == 0
    elif whole.passed:  # A chunk that needed `atol` says so.
        whole.criterion = min(criteria - {whole.criterion}, default=whole.criterion)
    whole.worst = _worst(suspects, worst, rule, pair)
    return whole
