"""The `verify` command."""

import enum
import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, TypeVar

import typer

import tilewright as tw
from tilewright._cli.output import AsJson, Picture, picture_format, say, say_json
from tilewright._golden import files, plot, report, rounding
from tilewright._golden.pairing import Hints, find_pairs
from tilewright._golden.verdict import Rule, Verdict, judge
from tilewright._writing import write_files

T = TypeVar("T")

# With more tensors than this, only those that fail list their worst elements.
_FEW_TENSORS = 4


class Standard(enum.StrEnum):
    """The values of --standard."""

    TIGHT = "tight"
    CANN = "cann"


class Codes(enum.StrEnum):
    """The values of --codes."""

    TIES = "ties"
    PLAIN = "plain"


def _dtype(text: str) -> files.DType:
    if text not in files.DTYPES:
        raise tw.ArgumentError(f"a dtype must be one of {', '.join(files.DTYPES)}, got {text!r}")
    return files.DTYPES[text]


def _shape(text: str) -> files.Shape:
    if not re.fullmatch(r"[(\[]?(\d{1,18}(\s*[x,]\s*\d{1,18})*,?)?[)\]]?", text):
        raise tw.ArgumentError(f"--shape must be sizes such as 128x4096, got {text!r}")
    return tuple(map(int, re.findall(r"\d+", text)))


def _by_name(words: list[str] | None, parse: Callable[[str], T]) -> dict[str, T]:
    return {name: parse(text) for name, _, text in (word.rpartition("=") for word in words or [])}


@files.keeping_headers()
def verify(
    actual: Annotated[
        Path,
        typer.Argument(
            metavar="ACTUAL", help="A .npy, .npz, .safetensors or .bin file, or a folder of them."
        ),
    ],
    expected: Annotated[
        Path, typer.Argument(metavar="EXPECTED", help="Likewise, or a golden folder.")
    ],
    dtype: Annotated[
        list[str] | None,
        typer.Option(
            metavar="[NAME=]DTYPE", help="Of .bin files, and of bfloat16 or float8 in NumPy's."
        ),
    ] = None,
    shape: Annotated[
        list[str] | None,
        typer.Option(metavar="[NAME=]SHAPE", help="Of .bin files, such as 128x4096."),
    ] = None,
    expected_dtype: Annotated[
        list[str] | None,
        typer.Option(metavar="[NAME=]DTYPE", help="Of EXPECTED, if it differs from --dtype."),
    ] = None,
    tier: Annotated[
        int | None,
        typer.Option(min=1, max=3, metavar="N", help="2 judges float32 by float16's threshold."),
    ] = None,
    standard: Annotated[
        Standard, typer.Option(help="cann allows a larger MARE, but forgives no last place.")
    ] = Standard.TIGHT,
    codes: Annotated[
        Codes | None,
        typer.Option(
            help="ties lets an int8, int16 or float8 code be off by 1 only as far as ties explain, "
            "and an exact operator's result not at all. plain, the default with --standard cann, "
            "lets every code be off by 1."
        ),
    ] = None,
    atol: Annotated[
        float | None, typer.Option(help="An absolute error to allow, in place of the bounds.")
    ] = None,
    only: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Judge only this output or case. May be repeated."),
    ] = None,
    worst: Annotated[
        int, typer.Option(min=0, max=100, metavar="N", help="How many worst elements to list.")
    ] = 5,
    picture: Picture = None,
    as_json: AsJson = False,
) -> None:
    """Judge a kernel's outputs. Exit with 0 if they pass, 1 if not, and 2 for unusable input."""
    if atol is not None and not atol >= 0:
        raise tw.ArgumentError(f"--atol must be zero or more, got {atol}")
    file_format = picture_format(picture) if picture else ""
    hints = Hints(
        _by_name(dtype, _dtype), _by_name(expected_dtype, _dtype), _by_name(shape, _shape)
    )
    pairs, ignored = find_pairs(actual, expected, hints, only or [])

    checks_ties = codes == Codes.TIES if codes else standard == Standard.TIGHT
    records = []
    drawn: list[tuple[plot.ErrorMap, Verdict]] = []
    for pair in pairs:
        if pair.actual is None:
            records.append(report.missing(pair))
        else:
            output = pair.output if checks_ties else None
            is_exact = bool(output and rounding.is_exact(output.op, output.dtype))
            rule = Rule(pair.actual.dtype, tier or pair.tier, standard.value, is_exact, checks_ties)
            errors = plot.ErrorMap(pair.name, pair.shape, rule)
            observe = errors.add if picture else None
            verdict = judge(pair, pair.actual, rule, atol=atol, worst=worst, observe=observe)
            records.append(report.judged(pair, rule, atol, verdict))
            drawn = plot.worst_of([*drawn, (errors, verdict)])
        if not as_json:
            say(*report.lines(records[-1], brief=len(pairs) > _FEW_TENSORS))
    if picture:
        judged = sum(pair.actual is not None for pair in pairs)
        write_files({picture: plot.draw(drawn, judged, file_format)})

    failed = sum(not record["passed"] for record in records)
    if as_json:
        say_json({"passed": not failed, "tensors": records, "ignored": list(map(str, ignored))})
    else:
        say(*(f"{location}: ignored, as {reason}" for location, reason in ignored.items()))
        say(f"{len(records) - failed} passed, {failed} failed")
    if failed:
        raise typer.Exit(1)
