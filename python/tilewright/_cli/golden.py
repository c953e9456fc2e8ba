"""The `golden` command."""

import enum
from pathlib import Path
from typing import Annotated

import typer

import tilewright as tw
from tilewright._cli.call_words import Seed, parse_call
from tilewright._cli.output import say
from tilewright._golden import inputs, manifest
from tilewright._golden.cases import read_cases
from tilewright._golden.staging import staged
from tilewright._golden.writer import Job, Settings, check_disk
from tilewright._plan import Transposed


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


ArithmeticOption = Annotated[
    Arithmetic,
    typer.Option(
        help="ascend computes dequant_swiglu_quant in separate float32 multiplies and adds, "
        "with int8 through float16. It models a kernel, and is not checked against a device."
    ),
]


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
    seed: Seed = 0,
    file_format: Annotated[Format, typer.Option("--format", help="Of the files.")] = Format.NPY,
    layout: Annotated[
        Layout, typer.Option(case_sensitive=False, help="Of matrices, but not scales or biases.")
    ] = Layout.ND,
    nz: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="This tensor in NZ. May be repeated.")
    ] = None,
    arithmetic: ArithmeticOption = Arithmetic.FLOAT64,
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
        call = parse_call(op, arguments or [])
        if any(isinstance(one, Transposed) for one in call.tensors.values()):
            raise tw.ArgumentError("golden data is stored in C order, so it takes no .T")
        settings.check(call)
        if settings.all_nz and all(len(one.shape) < 2 for one in call.tensors.values()):
            raise tw.ArgumentError("--layout nz needs a tensor with two axes or more")
        job = Job(call, inputs.drawing(call, seed), settings)
        with staged(out, force=force) as folder:
            check_disk([job], folder, out)
            summary = job.write(folder)
        say(*summary, f"Wrote {op} to {out}")


def _write_list(
    path: Path, op: str | None, numbers: list[int], settings: Settings, out: Path, force: bool
) -> None:
    listed = read_cases(path, op)
    for number in numbers:
        if not 1 <= number <= len(listed):
            raise tw.ArgumentError(f"{path}: has cases 1 to {len(listed)}, and no case {number}")
    cases = [listed[number - 1] for number in sorted(set(numbers))] or listed
    chosen = {f"case_{one.number:03}": one for one in cases}
    for one in chosen.values():
        if one.unknown:
            raise tw.ArgumentError(
                f"{one.place}: {one.call.op} has no input {one.unknown[0]!r}. --case picks others"
            )
        settings.check(one.call)
    jobs = [Job(one.call, one.drawing(settings.seed), settings) for one in cases]
    with staged(out, force=force) as folder:
        check_disk(jobs, folder, out)
        for (name, one), job in zip(chosen.items(), jobs, strict=True):
            (folder / name).mkdir()
            say(*(f"{name}/{line}" for line in job.write(folder / name, case=one.number)))
        manifest.write(folder, {"list": path.name, "cases": list(chosen)})
    say(f"Wrote {len(chosen)} of {len(listed)} cases to {out}")
