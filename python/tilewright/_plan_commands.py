"""The commands that show a plan, and that check one."""

import dataclasses
import json
from pathlib import Path
from typing import Annotated

import typer

import tilewright as tw
from tilewright._ascend import UNTRIED
from tilewright._call_words import AsJson, parse_arguments
from tilewright._plan import find_operator


def _write(path: Path, data: bytes) -> None:
    try:
        path.write_bytes(data)
    except OSError as error:
        raise tw.ArgumentError(f"can't write {path}: {error.strerror}") from error


def _picture(result: tw.Plan, path: Path) -> bytes:
    if path.suffix.lower() not in (".svg", ".png"):
        raise tw.ArgumentError(f"--plot must name an .svg or .png file, got {path}")
    from tilewright._plot import draw  # Importing matplotlib takes a while.

    return draw(result, path.suffix[1:].lower())


def plan(
    op: Annotated[str, typer.Argument(metavar="OP", help="An operator, such as matmul.")],
    arguments: Annotated[
        list[str],
        typer.Argument(
            metavar="DTYPE:SHAPE...",
            help="Tensors in the operator's order, such as int32:4096x28672. Any argument may be "
            "named: smooth_scale=float32:14336, gate=even, block=128, axis=0,2.",
        ),
    ],
    target: Annotated[
        str,
        typer.Option(help="cpu or cuda, or with no device h100, ascend910b, ascend950 and others."),
    ] = "cpu",
    plot: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also draw it, as SVG or PNG.")
    ] = None,
    cube_tiling: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write its TCubeTiling, as bytes.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Show how a call would be tiled."""
    operator = find_operator(op)
    try:
        result = tw.plan(operator, target=target, **parse_arguments(operator, arguments))
    except TypeError as error:  # An argument is missing, or of the wrong kind.
        raise tw.ArgumentError(error) from error
    files = {cube_tiling: result.cube_tiling_bytes()} if cube_tiling else {}
    if plot:
        files[plot] = _picture(result, plot)
    for path, data in files.items():
        _write(path, data)
    typer.echo(json.dumps(result.to_dict(), indent=2) if as_json else result)


def check(
    file: Annotated[
        Path, typer.Argument(metavar="FILE", help="A tiling, as `plan --json` writes it.")
    ],
    as_json: AsJson = False,
) -> None:
    """Check an Ascend tiling against the documented limits."""
    try:
        data = file.read_bytes()
        # JSON's own rule, which also reads what PowerShell's > writes. Comments may be in any code.
        violations = tw.check(data.decode(json.detect_encoding(data), "replace"))
    except OSError as error:
        raise tw.ArgumentError(f"can't read {file}: {error.strerror}") from error
    except tw.ArgumentError as error:
        raise tw.ArgumentError(f"{file}: {error}") from error
    if as_json:
        found = [dataclasses.asdict(violation) for violation in violations]
        typer.echo(
            json.dumps({"passed": not found, "violations": found, "note": UNTRIED}, indent=2)
        )
    else:
        for line in [*map(str, violations)] or ["no rule is broken"]:
            typer.echo(f"{file}: {line}")
        typer.echo(UNTRIED)
    if violations:
        raise typer.Exit(1)
