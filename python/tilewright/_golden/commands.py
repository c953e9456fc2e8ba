"""The options of `golden` and `verify`, and the order of their steps."""

import enum
import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

import tilewright as tw
from tilewright._call_words import AsJson
from tilewright._golden import files, inputs, manifest, plot, report
from tilewright._golden.calls import Call
from tilewright._golden.cases import read_cases
from tilewright._golden.pairing import Hints, find_pairs
from tilewright._golden.staging import staged
from tilewright._golden.verdict import Rule, judge
from tilewright._golden.writer import Settings, write_call

# With more tensors than this, only those that fail list their worst elements.
_FEW_TENSORS = 4


class Format(enum.StrEnum):
    """The values of --format."""

    NPY = "npy"
    NPZ = "npz"
    SAFETENSORS = "safetensors"
    BIN = "bin"


class Layout(enum.StrEnum):
    """The values of --layout."""

    ND = "nd"
    NZ = "nz"


class Arithmetic(enum.StrEnum):
    """The values of --arithmetic."""

    FLOAT64 = "float64"
    ASCEND = "ascend"


class Standard(enum.StrEnum):
    """The values of --standard."""

    TIGHT = "tight"
    CANN = "cann"


def golden(
    op: Annotated[
        str | None,
        typer.Argument(metavar="OP", help="An operator, such as matmul, or a case list's file."),
    ] = None,
    arguments: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="DTYPE:SHAPE...",
            help="As for plan: tensors in the operator's order, such as int32:128x4096, and "
            "NAME=VALUE, such as weight_scale=float32:4096, gate=even or group_sizes=100,0,28.",
        ),
    ] = None,
    out: Annotated[
        Path, typer.Option("--out", "-o", metavar="FOLDER", help="A new or empty folder.")
    ] = Path("golden"),
    cases: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A list in NPUKernelBench's format.")
    ] = None,
    case: Annotated[
        list[int] | None, typer.Option(metavar="N", help="Only this case, from 1. May be repeated.")
    ] = None,
    seed: Annotated[int, typer.Option(min=0, metavar="N", help="Of the inputs.")] = 0,
    file_format: Annotated[Format, typer.Option("--format", help="Of the files.")] = Format.NPY,
    layout: Annotated[
        Layout, typer.Option(case_sensitive=False, help="Of matrices, but not scales or biases.")
    ] = Layout.ND,
    nz: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="This tensor in NZ. May be repeated.")
    ] = None,
    arithmetic: Annotated[
        Arithmetic,
        typer.Option(
            help="ascend computes dequant_swiglu_quant in separate float32 multiplies and adds, "
            "with int8 through float16. It models a kernel, and is not checked against a device."
        ),
    ] = Arithmetic.FLOAT64,
    force: Annotated[bool, typer.Option("--force", help="Replace a golden folder.")] = False,
) -> None:
    """Write seeded inputs, expected outputs and error bounds for a call or a list of cases."""
    if op is not None and cases is None and not op.isidentifier():
        cases, op = Path(op), None
    settings = Settings(
        seed, f".{file_format}", arithmetic.value, layout == Layout.NZ, frozenset(nz or [])
    )
    if cases is not None:
        if arguments:
            raise tw.ArgumentError(f"{cases} has the arguments, so {arguments[0]} can't be given")
        _write_list(cases, op, case or [], settings, out, force)
    elif op is None or case:
        raise tw.ArgumentError("give a call, as OP DTYPE:SHAPE..., or a list, as --cases FILE")
    else:
        call = Call.from_words(op, arguments or [])
        settings.check(call)
        if settings.all_nz and all(len(one.shape) < 2 for one in call.tensors.values()):
            raise tw.ArgumentError("--layout nz needs a tensor with two axes or more")
        with staged(out, force=force) as folder:
            summary = write_call(folder, inputs.fill(call, seed), settings)
        typer.echo("\n".join([*summary, f"Wrote {op} to {out}"]))


def _write_list(
    path: Path, op: str | None, numbers: list[int], settings: Settings, out: Path, force: bool
) -> None:
    listed = read_cases(path, op)
    for number in numbers:
        if not 1 <= number <= len(listed):
            raise tw.ArgumentError(f"{path}: has cases 1 to {len(listed)}, and no case {number}")
    chosen = {
        f"case_{one.number:03}": one for one in listed if one.number in numbers or not numbers
    }
    for one in chosen.values():
        if one.unknown:
            raise tw.ArgumentError(
                f"{one.place}: {one.call.op} has no input {one.unknown[0]!r}. --case picks others"
            )
        settings.check(one.call)
    with staged(out, force=force) as folder:
        for name, one in chosen.items():
            (folder / name).mkdir()
            for line in write_call(
                folder / name, one.fill(settings.seed), settings, case=one.number
            ):
                typer.echo(f"{name}/{line}")
        manifest.write(folder, {"list": path.name, "cases": list(chosen)})
    typer.echo(f"Wrote {len(chosen)} of {len(listed)} cases to {out}")


def _dtype(text: str) -> files.DType:
    if text not in files.DTYPES:
        raise tw.ArgumentError(f"a dtype must be one of {', '.join(files.DTYPES)}, got {text!r}")
    return files.DTYPES[text]


def _shape(text: str) -> files.Shape:
    if not re.fullmatch(r"[(\[]?(\d{1,18}(\s*[x,]\s*\d{1,18})*,?)?[)\]]?", text):
        raise tw.ArgumentError(f"--shape must be sizes such as 128x4096, got {text!r}")
    return tuple(map(int, re.findall(r"\d+", text)))


def _by_name[T](words: list[str] | None, parse: Callable[[str], T]) -> dict[str, T]:
    return {name: parse(text) for name, _, text in (word.rpartition("=") for word in words or [])}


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
    picture: Annotated[
        Path | None, typer.Option("--plot", metavar="FILE", help="Draw to a .png, .svg or .pdf.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Judge a kernel's outputs. Exit with 0 if they pass, 1 if not, and 2 for unusable input."""
    if atol is not None and not atol >= 0:
        raise tw.ArgumentError(f"--atol must be zero or more, got {atol}")
    if picture:
        plot.check_path(picture)
    hints = Hints(
        _by_name(dtype, _dtype), _by_name(expected_dtype, _dtype), _by_name(shape, _shape)
    )
    pairs, ignored = find_pairs(actual, expected, hints, only or [])

    records, drawn = [], []
    for pair in pairs:
        if pair.actual is None:
            records.append(report.missing(pair))
        else:
            rule = Rule(pair.actual.dtype, tier or pair.tier, standard.value)
            errors = plot.ErrorMap(pair.name, pair.shape, rule)
            observe = errors.add if picture else None
            verdict = judge(pair, pair.actual, rule, atol=atol, worst=worst, observe=observe)
            records.append(report.judged(pair, rule, atol, verdict))
            drawn.append((errors, verdict))
        if not as_json:
            typer.echo("\n".join(report.lines(records[-1], brief=len(pairs) > _FEW_TENSORS)))
    if picture:
        plot.save(picture, drawn)

    failed = sum(not record["passed"] for record in records)
    if as_json:
        whole = {"passed": not failed, "tensors": records, "ignored": list(map(str, ignored))}
        typer.echo(manifest.to_json(whole))
    else:
        for location in ignored:
            typer.echo(f"{location}: ignored, as nothing of its name is expected")
        typer.echo(f"{len(records) - failed} passed, {failed} failed")
    if failed:
        raise typer.Exit(1)
