"""Finds which tensor of ACTUAL answers which of EXPECTED, and how each is to be read."""

import dataclasses
from pathlib import Path
from typing import TypeVar

import tilewright as tw
from tilewright._golden import files
from tilewright._golden.files import DType, Location, Shape, Stored
from tilewright._golden.manifest import Output
from tilewright._golden.sources import Source, index, location_of

T = TypeVar("T")


@dataclasses.dataclass(frozen=True)
class Hints:
    """Options for files that can't describe themselves, by name. The name "" stands for all."""

    dtypes: dict[str, DType]
    expected_dtypes: dict[str, DType]
    shapes: dict[str, Shape]


@dataclasses.dataclass(frozen=True)
class Pair:
    """Two tensors of one shape, unless the actual one is missing."""

    name: str
    actual: Stored | None
    expected: Stored
    output: Output | None
    bound: Stored | None
    ties: Stored | None

    @property
    def shape(self) -> Shape:
        """Before any NZ layout."""
        return self.output.shape if self.output else self.expected.shape

    @property
    def tier(self) -> int:
        return self.output.tier if self.output else 1

    @property
    def is_same_file(self) -> bool:
        """Whether a tensor is compared with itself."""
        other = self.expected.location
        own = self.actual.location if self.actual else None
        return own is not None and own.key == other.key and own.path.samefile(other.path)


def _is_meant(word: str, name: str) -> bool:
    """Both y and case_001 mean case_001/y."""
    return f"/{word}/" in f"/{name}/"


def _hint(hints: dict[str, T], name: str) -> T | None:
    return hints.get(max((word for word in hints if _is_meant(word, name)), key=len, default=""))


def _only(sources: list[Source], name: str) -> Source:
    if len(sources) > 1:
        first, second = map(location_of, sources[:2])
        raise tw.ArgumentError(f"both {first} and {second} are {name}. Keep one of them")
    return sources[0]


def _pair(name: str, actual: Source | None, expected: Source, hints: Hints) -> Pair:
    dtype, shape = _hint(hints.dtypes, name), _hint(hints.shapes, name)
    output = expected if isinstance(expected, Output) else None
    if output:
        dtype = output.dtype if dtype is None else dtype
        shape = output.expected.shape if shape is None or shape == output.shape else shape

    got = actual.expected.describe() if isinstance(actual, Output) else None
    if isinstance(actual, Location) and not files.is_raw(actual):
        got = files.describe(actual, dtype, None)
    if isinstance(expected, Output):
        wanted = expected.expected.describe()
    else:
        own_dtype = _hint(hints.expected_dtypes, name)
        wanted = files.describe(
            expected,
            dtype if own_dtype is None else own_dtype,
            got.shape if got and shape is None else shape,
        )
    if isinstance(actual, Location) and got is None:
        got = files.describe(actual, dtype, wanted.shape if shape is None else shape)

    if got and got.shape != wanted.shape:
        layout = f", which is {list(output.shape)} in NZ layout" if output and output.is_nz else ""
        raise tw.ArgumentError(
            f"{got.location}: has the shape {list(got.shape)}, but {wanted.location} has "
            f"{list(wanted.shape)}{layout}"
        )
    if got and output and (got.dtype.kind in "biu") != (output.dtype.kind in "biu"):
        raise tw.ArgumentError(
            f"{got.location}: has the dtype {got.dtype}, but {name} is {output.dtype}"
        )
    bound = output.bound.describe() if output and output.bound else None
    ties = output.ties.describe() if output and output.ties else None
    return Pair(name, got, wanted, output, bound, ties)


def _check_hints(pairs: list[Pair], hints: Hints) -> None:
    """An option that no tensor agrees with is a mistake, in the command or in the files."""
    for option, given in (
        ("--dtype", hints.dtypes),
        ("--expected-dtype", hints.expected_dtypes),
        ("--shape", hints.shapes),
    ):
        for word, value in given.items():
            meant = [pair for pair in pairs if not word or _is_meant(word, pair.name)]
            if not meant:
                raise tw.ArgumentError(f"{option} names {word}, which is not an expected tensor")
            if not any(_agrees(pair, option, value) for pair in meant):
                pair = meant[0]
                one = pair.expected if option == "--expected-dtype" else pair.actual
                one = one or pair.expected
                raise tw.ArgumentError(
                    f"{one.location}: holds {one.dtype} {list(one.shape)}, but {option} says "
                    f"{list(value) if isinstance(value, tuple) else value}"
                )


def _agrees(pair: Pair, option: str, value: DType | Shape) -> bool:
    if isinstance(value, tuple):
        return value in (pair.shape, pair.expected.shape)
    if option == "--expected-dtype":
        return value == pair.expected.dtype
    is_unnamed = files.is_raw(pair.expected.location) or pair.expected.dtype.kind == "V"
    describes_expected = is_unnamed and not pair.output and value == pair.expected.dtype
    return pair.actual is None or value == pair.actual.dtype or describes_expected


def find_pairs(
    actual: Path, expected: Path, hints: Hints, only: list[str]
) -> tuple[list[Pair], dict[Location, str]]:
    """Return a pair for each expected tensor, and why each other tensor or file is ignored."""
    offered, unread_actual = index(actual, is_actual=True)
    wanted, unread_expected = index(expected, is_actual=False)
    for word in only:
        if not any(_is_meant(word, name) for name in wanted):
            raise tw.ArgumentError(f"--only {word}: {expected} has {_some(list(wanted))}")
    names = [name for name in wanted if not only or any(_is_meant(word, name) for word in only)]
    if not actual.is_dir() and len(offered) == len(names) == 1 and not offered.keys() & wanted:
        offered = {names[0]: next(iter(offered.values()))}  # Two lone tensors need no names.
    if not offered.keys() & names:
        raise tw.ArgumentError(
            f"{actual}: every output is missing. It has {_some(list(offered))}, and {expected} "
            f"expects {_some(names)}"
        )
    pairs = []
    for name in names:
        answer = _only(offered[name], name) if name in offered else None
        pairs.append(_pair(name, answer, _only(wanted[name], name), hints))
    _check_hints(pairs, hints)
    asked = {location_of(one) for name in wanted for one in offered.get(name, [])}
    others = dict.fromkeys(location_of(one) for sources in offered.values() for one in sources)
    ignored = {one: "nothing of its name is expected" for one in others if one not in asked}
    unread = map(Location, unread_actual + unread_expected)
    return pairs, ignored | dict.fromkeys(unread, "files of its kind aren't read")


def _some(names: list[str]) -> str:
    return ", ".join(names[:6]) + (f" and {len(names) - 6} more" if len(names) > 6 else "")
