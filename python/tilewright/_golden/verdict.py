"""`tw.compare` of tensors too large to hold: a chunk at a time, with the verdict of the whole.

It is stricter than `compare` for exact operators, and for codes that differ away from ties.
"""

import contextlib
import dataclasses
import heapq
import itertools
import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Literal, TypeVar

import numpy as np

import tilewright as tw
from tilewright._arrays import Array
from tilewright._golden import nz, rounding
from tilewright._golden.files import DType, Stored
from tilewright._golden.pairing import Pair
from tilewright._reference.floats import wide

T = TypeVar("T")
R = TypeVar("R")

# A chunk with its temporaries takes about 2 MB. Each thread has two, and each worst element one.
CHUNK = 1 << 15
_MOST_THREADS = 16
_THRESHOLDS = {"float16": 2**-10, "bfloat16": 2**-7, "float32": 2**-13, "float64": 2**-13}


@dataclasses.dataclass(frozen=True)
class Rule:
    """How one tensor is judged."""

    dtype: DType
    tier: int
    standard: Literal["tight", "cann"]
    is_exact: bool = False
    checks_ties: bool = True

    @property
    def criterion(self) -> str:
        """In words."""
        nothing = np.empty(0, self.dtype)
        return "exact" if self.is_exact else Chunk.of(nothing, nothing).compare(self).criterion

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
    ties: Array | None

    @classmethod
    def of(cls, actual: Array, expected: Array, ties: Array | None = None) -> "Chunk":
        """Return whole tensors as a chunk."""
        atol, positions = np.broadcast_to(0.0, actual.size), np.arange(actual.size)
        flat = None if ties is None else ties.reshape(-1)
        return cls(actual.reshape(-1), expected.reshape(-1), atol, positions, flat)

    def __getitem__(self, chosen: Array) -> "Chunk":
        return Chunk(*(None if part is None else part[chosen] for part in vars(self).values()))

    def compare(self, rule: Rule) -> tw.Comparison:
        return tw.compare(
            self.actual, self.expected, tier=rule.tier, atol=self.atol, standard=rule.standard
        )

    def rounded(self) -> Array:
        """Return the expected values as `actual` would hold them, but for an integer's range."""
        if self.actual.dtype.kind not in "biu":
            return tw.cast(self.expected, self.actual.dtype)
        return self.expected if self.expected.dtype.kind in "biu" else np.rint(wide(self.expected))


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
    share: float = 0.0
    """Those, as a fraction of the elements."""
    bias: float | None = None
    """For codes, the mean of actual less expected, in codes."""
    magnitude_bias: float | None = None
    """Likewise of their magnitudes. It shows truncation towards zero, whose bias cancels."""
    ties_explain: int | None = None
    """How many codes may differ, if ties are checked."""
    ties_known: bool = False
    """Whether that is a count of ties, and not an estimate."""
    first_unexplained: tuple[int, ...] | None = None
    worst: list[Element] = dataclasses.field(default_factory=list)

    def __str__(self) -> str:
        return (
            f"{'passed' if self.passed else 'FAILED'} ({self.criterion}): MERE {self.mere:.3g}, "
            f"MARE {self.mare:.3g}, largest error {self.max_abs_error:.3g} "
            f"({self.max_ulp_error:.3g} ULP), {100 * self.share:.3g}% differ"
        )


@dataclasses.dataclass(frozen=True)
class _Finding:
    """What one chunk adds to a verdict."""

    chunk: Chunk
    comparison: tw.Comparison
    differing: int
    suspects: int
    """Those of them that no `atol` forgives."""
    codes: rounding.Count
    unexplained: Array
    """The positions of the codes that no known tie explains."""

    @classmethod
    @np.errstate(invalid="ignore")
    def of(cls, chunk: Chunk, rule: Rule) -> "_Finding":
        got, wanted = chunk.actual, chunk.rounded()
        is_suspect = differs = (got != wanted) & ((got == got) | (wanted == wanted))
        has_codes = rounding.has_ties(rule.dtype)
        if (has_codes or rule.is_exact) and chunk.atol.any():
            is_suspect = differs & ~(abs(wide(got) - wide(chunk.expected)) <= chunk.atol)
        codes, at = rounding.Count(), np.empty(0, int)
        if has_codes:
            codes, at = rounding.count(got, chunk.expected, chunk.ties, is_suspect)
        counts = int(np.count_nonzero(differs)), int(np.count_nonzero(is_suspect))
        return cls(chunk, chunk.compare(rule), *counts, codes, chunk.positions[at])


class Tally:
    """Sums up chunks, in any order."""

    def __init__(self, rule: Rule) -> None:
        self._rule, self._whole, self._codes = rule, Verdict(), rounding.Count()
        self._criteria: set[str] = set()
        self._relative_sum, self._suspects = 0.0, 0
        self.first_unexplained = math.inf

    def add(self, chunk: Chunk) -> None:
        self.include(_Finding.of(chunk, self._rule))

    def include(self, found: _Finding) -> None:
        whole, part, size = self._whole, found.comparison, len(found.chunk.actual)
        self._criteria.add(part.criterion)
        self._relative_sum += part.mere * size
        self._suspects += found.suspects
        self._codes += found.codes
        if len(found.unexplained):
            self.first_unexplained = min(self.first_unexplained, int(found.unexplained.min()))
        whole.elements += size
        whole.differing += found.differing
        whole.passed &= part.passed
        whole.mare = max(whole.mare, part.mare)
        whole.max_abs_error = max(whole.max_abs_error, part.max_abs_error)
        whole.max_ulp_error = max(whole.max_ulp_error, part.max_ulp_error)
        whole.special_mismatches += part.special_mismatches

    def verdict(self) -> Verdict:
        rule, codes, elements = self._rule, self._codes, max(self._whole.elements, 1)
        whole = dataclasses.replace(
            self._whole,
            criterion=rule.criterion,
            mere=self._relative_sum / elements,
            share=self._whole.differing / elements,
        )
        if rounding.has_ties(rule.dtype):
            whole.bias, whole.magnitude_bias = codes.shift / elements, codes.growth / elements
        if rule.is_exact:
            is_whole = whole.passed or not rule.judges_codes  # Rounded values may hide a fraction.
            whole.passed = is_whole and self._suspects == whole.special_mismatches == 0
            whole.criterion = "within atol" if whole.passed and whole.differing else "exact"
        elif not rule.judges_codes:  # A chunk may fail by a MERE that the whole is under.
            is_within = whole.mere < rule.mere_limit and whole.mare < rule.mare_limit
            whole.passed = is_within and whole.special_mismatches == 0
        elif whole.passed:  # A chunk that needed `atol` says so.
            whole.criterion = min(self._criteria - {whole.criterion}, default=whole.criterion)
            if rounding.has_ties(rule.dtype) and rule.checks_ties:
                whole.ties_explain, whole.ties_known = codes.explained, codes.unrounded > 0
                if self._suspects > codes.explained:
                    whole.passed, whole.criterion = False, "within 1 code, and only at ties"
        return whole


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
        streams: list[Iterator[Array]] = [
            stack.enter_context(contextlib.closing(one.chunks(CHUNK)))
            if one
            else itertools.repeat(None)
            for one in (actual, pair.expected, bound, pair.ties)
        ]
        for number, (got, wanted, limit, ties) in enumerate(zip(*streams, strict=False)):
            if bound is None:
                limit = np.broadcast_to(atol or 0.0, got.shape)
            elif not (limit >= 0).all():
                raise tw.ArgumentError(f"{bound.location}: a bound is negative or NaN")
            positions = np.arange(number * CHUNK, number * CHUNK + len(got))
            if pair.output and pair.output.is_nz:
                positions = nz.positions(positions, pair.shape, actual.shape)
                chunk = Chunk(got, wanted, limit, positions, ties)[positions >= 0]
            else:
                chunk = Chunk(got, wanted, limit, positions, ties)
            if len(chunk.actual):
                yield chunk


def _in_parallel(function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """As `Executor.map`, which would read all the items first."""
    threads = min(tw.get_num_threads(), _MOST_THREADS)
    pending: deque[Future[R]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > 2 * threads:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)


def _index(position: float, pair: Pair) -> tuple[int, ...]:
    return tuple(map(int, np.unravel_index(int(position), pair.shape)))


def _worst(suspects: list[_Suspect], count: int, rule: Rule, pair: Pair) -> list[Element]:
    """The n worst elements lie in the n worst chunks. Take the worst, and rank what is left."""
    found: list[Element] = []
    while suspects and len(found) < count and any((worst := max(suspects)).blame):
        suspects.remove(worst)
        chunk, at = worst.chunk, worst.at
        got, wanted = chunk.actual[at].item(), chunk.expected[at].item()
        index = _index(chunk.positions[at], pair)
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
    """Return the verdict on a pair. Its figures are `tw.compare`'s, but for MERE's last bits.

    Args:
        pair: What is expected.
        actual: The pair's actual tensor.
        rule: For its dtype.
        atol: Replaces the pair's bound.
        worst: How many of the worst elements to find.
        observe: Is shown each chunk.
    """

    def examine(chunk: Chunk) -> tuple[_Finding, _Suspect]:
        found = _Finding.of(chunk, rule)
        return found, _Suspect.of(chunk, found.comparison, rule)

    tally = Tally(rule)
    suspects: list[_Suspect] = []
    each = _in_parallel if math.prod(actual.shape) > CHUNK else map
    for found, suspect in each(examine, _chunks(pair, actual, atol)):
        tally.include(found)
        (heapq.heappush if len(suspects) < worst else heapq.heappushpop)(suspects, suspect)
        if observe:
            observe(found.chunk)
    whole = tally.verdict()
    if whole.ties_known and not whole.passed:
        whole.first_unexplained = _index(tally.first_unexplained, pair)
    whole.worst = _worst(suspects, worst, rule, pair)
    return whole
