"""The commands that show a plan, check one and replay one."""

import dataclasses
import enum
import math
import os
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

import tilewright as tw
from tilewright import _reference
from tilewright._ascend import plan_from_values
from tilewright._cli.call_words import (
    Arguments,
    Operator,
    Pins,
    Seed,
    parse_arguments,
    parse_call,
    parse_named,
)
from tilewright._cli.output import AsJson, Picture, picture_format, say, say_json
from tilewright._core import free_memory, schedule_of
from tilewright._golden import inputs
from tilewright._golden.calls import Call
from tilewright._json import read_json
from tilewright._plan import Transposed, find_operator, plan_and_results
from tilewright._text import escaped, naming
from tilewright._triton.calls import program_for
from tilewright._writing import write_files, writing


class Route(enum.StrEnum):
    """The values of --route."""

    ASCENDC = "ascendc"
    TRITON = "triton"


def plan(
    op: Operator,
    arguments: Arguments,
    target: Annotated[
        str,
        typer.Option(
            help="cpu or cuda, or with no device h100, ascend910b, ascend950 and others. "
            "ascend910b:20/40 has 20 cube and 40 vector cores."
        ),
    ] = "cpu",
    route: Annotated[
        Route, typer.Option(help="For Ascend: a kernel in Ascend C, or Tilewright's in Triton.")
    ] = Route.ASCENDC,
    pins: Pins = None,
    tiles: Annotated[bool, typer.Option("--tiles", help="Also list each core's tiles.")] = False,
    picture: Picture = None,
    cube_tiling: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write its TCubeTiling, as bytes.")
    ] = None,
    structures: Annotated[
        Path | None,
        typer.Option(metavar="FOLDER", help="Also write tiling.h, and each structure's bytes."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Show how a call would be tiled."""
    if picture and cube_tiling and os.path.realpath(picture) == os.path.realpath(cube_tiling):
        raise tw.ArgumentError(f"{picture}: --plot and --cube-tiling name the same file")
    given = parse_arguments(find_operator(op), arguments)
    try:
        result = tw.plan(
            op, target=escaped(target), route=route.value, pin=parse_named(pins), **given
        )
    except TypeError as error:  # An argument is missing, or of the wrong kind.
        raise tw.ArgumentError(error) from error
    if route == Route.TRITON:  # Refuses a call that no kernel serves.
        program_for(op, Call(op, given).without_data().arguments, result.target, parse_named(pins))
    listed = tw.core_tiles(result) if tiles else []
    files = {cube_tiling: result.cube_tiling_bytes()} if cube_tiling else {}
    if picture:
        from tilewright._cli.plan_picture import draw  # Importing matplotlib takes a while.

        files[picture] = draw(result, picture_format(picture))
    if structures:
        files[structures / "tiling.h"] = tw.tiling_header(result).encode()
        files |= {structures / f"{name}.bin": one for name, one in tw.tiling_bytes(result).items()}
        with writing(structures):
            structures.mkdir(parents=True, exist_ok=True)
    write_files(files)
    if as_json:
        say_json(result.to_dict() | ({"core_tiles": listed} if tiles else {}))
        return
    say(*str(result).splitlines())
    if tiles:
        grid = schedule_of(result)
        say(
            f"Each core's tiles in order, by their place among {grid.rows_are}, {grid.columns_are}:"
        )
    for core, places in enumerate(listed):
        say(f"  core {core:<4} " + " ".join(f"{row},{column}" for row, column in places))


def _read_tiling(file: Path) -> tuple[tw.Plan, list[tw.Violation]]:
    values = read_json(file)
    with naming(file):
        tiling = plan_from_values(values)
        return tiling, tw.check_plan(tiling)


def check(
    file: Annotated[
        Path, typer.Argument(metavar="FILE", help="A tiling, as `plan --json` writes it.")
    ],
    as_json: AsJson = False,
) -> None:
    """Check an Ascend tiling against the documented limits."""
    tiling, violations = _read_tiling(file)
    note = tiling.to_dict()["note"]
    if as_json:
        found = [dataclasses.asdict(violation) for violation in violations]
        say_json({"passed": not found, "violations": found, "note": note})
    else:
        lines = [*map(str, violations)] or ["no rule is broken"]
        say(*(f"{file}: {line}" for line in lines), note)
    if violations:
        raise typer.Exit(1)


def _is_right(call: Call, results: Any) -> bool:
    """Float products add in another order than the CPU's. All else has its bits."""
    if "matmul" in call.op and call.arguments["a"].dtype != "int8":
        return all(_reference.judge(call.op, results, **call.arguments))
    own = find_operator(call.op)(**call.arguments)
    pairs = zip(_reference.as_tuple(results), _reference.as_tuple(own), strict=True)
    return all(np.asarray(one).tobytes() == np.asarray(other).tobytes() for one, other in pairs)


def _check_memory(call: Call) -> None:
    """Drawing, replaying and judging each hold a copy or two of the tensors."""
    results = plan_and_results(call.op, (), dict(call.arguments), "cpu", "ascendc", {})[1]
    tensors = [*call.tensors.values(), *results]
    needed = 4 * sum(math.prod(one.shape) * np.dtype(one.dtype).itemsize for one in tensors)
    if needed > (free := free_memory(None)):
        raise MemoryError(
            f"a replay needs {needed / 1e9:,.1f} GB, and {free / 1e9:,.1f} GB are free"
        )


def replay(
    op: Operator,
    arguments: Arguments,
    target: Annotated[
        str | None, typer.Option(help="An Ascend chip. By default the plan's, or ascend910b.")
    ] = None,
    file: Annotated[
        Path | None,
        typer.Option("--plan", metavar="FILE", help="Your own tiling."),
    ] = None,
    pins: Pins = None,
    seed: Seed = 0,
    as_json: AsJson = False,
) -> None:
    """Carry an Ascend plan out on the host with seeded data, and check its results."""
    if file and pins:
        raise tw.ArgumentError(f"{file} has the tile sizes, so --pin can't be given")
    described = parse_call(op, arguments)
    if file:
        tiling = _read_tiling(file)[0]
    else:
        chip = escaped(target or "ascend910b")
        tiling = tw.plan(op, target=chip, pin=parse_named(pins), **described.arguments)
    if target and target.lower() != tiling.target:
        raise tw.ArgumentError(f"{file}: is for {tiling.target}, but --target is {target}")
    _check_memory(described)
    call = described.filled(inputs.drawing(described, seed))
    for name, spec in described.tensors.items():
        if isinstance(spec, Transposed):
            call.arguments[name] = np.ascontiguousarray(call.arguments[name].mT).mT
    try:
        results, report = tw.replay(op, target=tiling.target, plan=tiling, **call.arguments)
        fault = None if _is_right(call, results) else "its results aren't the CPU's"
        figures, lines = vars(report) | {"plan": tiling.to_dict()}, str(report).splitlines()
    except tw.ReplayError as error:
        fault, figures, lines = str(error), {}, []
    if as_json:
        say_json({"passed": fault is None, "fault": fault} | figures)
    else:
        say(*lines, f"The replay failed: {fault}" if fault else "Its results are right.")
    if fault:
        raise typer.Exit(1)
