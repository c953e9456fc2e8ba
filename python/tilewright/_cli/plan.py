"""The commands that show a plan, and that check one."""

import dataclasses
import os
from pathlib import Path
from typing import Annotated

import typer

import tilewright as tw
from tilewright._ascend import plan_from_values
from tilewright._cli.call_words import parse_arguments
from tilewright._cli.output import AsJson, Picture, picture_format, say, say_json
from tilewright._json import read_json
from tilewright._plan import find_operator
from tilewright._text import escaped
from tilewright._writing import write_files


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
    picture: Picture = None,
    cube_tiling: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write its TCubeTiling, as bytes.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Show how a call would be tiled."""
    if picture and cube_tiling and os.path.realpath(picture) == os.path.realpath(cube_tiling):
        raise tw.ArgumentError(f"{picture}: --plot and --cube-tiling name the same file")
    operator = find_operator(op)
    try:
        result = tw.plan(operator, target=escaped(target), **parse_arguments(operator, arguments))
    except TypeError as error:  # An argument is missing, or of the wrong kind.
        raise tw.ArgumentError(error) from error
    files = {cube_tiling: result.cube_tiling_bytes()} if cube_tiling else {}
    if picture:
        from tilewright._cli.plan_picture import draw  # Importing matplotlib takes a while.

        files[picture] = draw(result, picture_format(picture))
    write_files(files)
    if as_json:
        say_json(result.to_dict())
    else:
        say(*str(result).splitlines())


def check(
    file: Annotated[
        Path, typer.Argument(metavar="FILE", help="A tiling, as `plan --json` writes it.")
    ],
    as_json: AsJson = False,
) -> None:
    """Check an Ascend tiling against the documented limits."""
    values = read_json(file)
    try:
        tiling = plan_from_values(values)
        violations = tw.check_plan(tiling)
    except tw.ArgumentError as error:
        raise tw.ArgumentError(f"{file}: {error}") from error
    note = tiling.to_dict()["note"]
    if as_json:
        found = [dataclasses.asdict(violation) for violation in violations]
        say_json({"passed": not found, "violations": found, "note": note})
    else:
        lines = [*map(str, violations)] or ["no rule is broken"]
        say(*(f"{file}: {line}" for line in lines), note)
    if violations:
        raise typer.Exit(1)
