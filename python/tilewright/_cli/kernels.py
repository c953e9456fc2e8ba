"""The commands for Ascend kernels: writing them out, lowering them, and testing them."""

import dataclasses
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

import tilewright as tw
from tilewright._cli.call_words import (
    Arguments,
    Chip,
    Operator,
    Pins,
    Seed,
    parse_call,
    parse_named,
)
from tilewright._cli.golden import Arithmetic, ArithmeticOption
from tilewright._cli.output import AsJson, say, say_json
from tilewright._core import ascend_chip, capacity_of
from tilewright._golden import inputs
from tilewright._text import escaped, naming
from tilewright._triton import emitting, toolchain, trial
from tilewright._triton.examples import example_calls
from tilewright._triton.hivm import Lowered
from tilewright._writing import write_files

_UNTRIED = "Lowered to HIVM by Huawei's compiler, but not built for a device or run."


def emit(
    op: Operator,
    arguments: Arguments,
    out: Annotated[Path, typer.Option("--out", "-o", metavar="FOLDER", help="A new or empty one.")],
    target: Chip = "ascend910b",
    pins: Pins = None,
    seed: Seed = 0,
    arithmetic: ArithmeticOption = Arithmetic.FLOAT64,
) -> None:
    """Write a call's Triton-Ascend kernel, its launcher, and a test with golden data."""
    program, plan = emitting.emit(
        parse_call(op, arguments),
        escaped(target),
        out,
        pin=parse_named(pins),
        seed=seed,
        arithmetic=arithmetic.value,
    )
    launches = ", ".join(f"{one['kernel']} on {one['cores']} cores" for one in program["launches"])
    say(
        f"Wrote {op} for {plan.target} to {out}, as {plan.strategy}: {launches or 'no launch'}",
        "In that folder, `python test_kernel.py` tests and times it on an NPU.",
    )


def _report(one: Lowered, target: str) -> Iterator[str]:
    if one.error:
        yield f"{one.kernel}: fails: {one.error}"
    elif one.overflow:
        memory, needed, capacity = dataclasses.astuple(one.overflow)
        yield f"{one.kernel}: overflows {memory}: it needs {needed:,} of {capacity:,} bytes"
    elif one.lost_double_buffering:
        yield f"{one.kernel}: fits only without double buffering, so its copies overlap nothing"
    else:
        yield f"{one.kernel}: fits"
    for memory, used in one.used.items():
        capacity = capacity_of(target, memory)
        yield f"  {memory}: {used:,} of {capacity:,} bytes ({used / capacity:.0%})"
        for buffer in one.buffers:
            if buffer.memory == memory:
                size = f"{len(buffer.addresses)} x {buffer.bytes:,}"
                addresses = " and ".join(f"{address:,}" for address in buffer.addresses)
                yield f"    {size:>12}  {buffer.holds:<18} at {addresses}"


def compile(  # noqa: A001
    file: Annotated[
        Path, typer.Argument(metavar="FILE", help="A kernel.py from emit, or your own kernel.")
    ],
    arguments: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="NAME=VALUE...",
            help="Your kernel's parameters, such as x_ptr=float16 n=4096 BLOCK=1024.",
        ),
    ] = None,
    target: Annotated[
        str | None, typer.Option(help="An Ascend chip. By default emit's, or else ascend910b.")
    ] = None,
    kernel: Annotated[
        str | None, typer.Option(metavar="NAME", help="Which of the file's kernels.")
    ] = None,
    ir: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write the HIVM.")] = None,
    as_json: AsJson = False,
) -> None:
    """Lower a Triton kernel with Huawei's compiler, and report its buffers. It needs no device."""
    if target := target and escaped(target):
        ascend_chip(target)
    if ir and os.path.realpath(ir) == os.path.realpath(file):
        raise tw.ArgumentError(f"{file}: --ir would replace the kernel's own source")
    toolchain.require(*toolchain.VERSIONS)
    os.environ.pop("TRITON_INTERPRET", None)
    from tilewright._triton.files import lower_file

    with naming(file):
        target, outcomes = lower_file(file, target, kernel, parse_named(arguments))
    passed = all(one.hivm for one in outcomes)
    if ir and passed:
        write_files({ir: "\n".join(one.hivm or "" for one in outcomes).encode()})
    if as_json:
        records = [dataclasses.asdict(one) | {"used": one.used} for one in outcomes]
        for record in records:
            del record["hivm"]
        say_json({"target": target, "passed": passed, "kernels": records})
    else:
        say(*(line for one in outcomes for line in _report(one, target)), *[_UNTRIED] * passed)
    if not passed:
        raise typer.Exit(1)


def try_kernels(
    pattern: Annotated[str, typer.Option("--filter", help="Only calls that contain this.")] = "",
    target: Annotated[
        str | None, typer.Option(help="By default the NPU's chip, or ascend910b if interpreted.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Test and time every Ascend kernel on an NPU. With TRITON_INTERPRET=1, test it on the CPU."""
    toolchain.require("triton-ascend")
    from tilewright._triton.standalone.launch import IS_INTERPRETED

    own = "ascend910b" if IS_INTERPRETED else toolchain.npu_name()
    calls = [one for one in example_calls(are_small=IS_INTERPRETED) if pattern in " ".join(one)]
    if not calls:
        raise tw.ArgumentError(f"no call contains {pattern!r}")
    rows: list[dict[str, Any]] = []
    for op, *words in calls:
        call, text = parse_call(op, words), " ".join([op, *words])
        with tempfile.TemporaryDirectory() as folder:
            trial.write_golden(call, inputs.drawing(call, 0), Path(folder))
            strategy, wrong, time = trial.run_on_golden(call, Path(folder), escaped(target or own))
        rows.append({"call": text, "strategy": strategy, "wrong": wrong, "microseconds": time})
        if not as_json:
            timing = "" if time is None else f"{time:9.1f} µs "
            say(f"{'WRONG' if wrong else 'ok':<5} {timing}{text}  ({strategy})")
    failures = sum(bool(row["wrong"]) for row in rows)
    if as_json:
        say_json({"target": target or own, "interpreted": IS_INTERPRETED, "calls": rows})
    else:
        say(f"{len(rows) - failures} of {len(rows)} pass" + ", interpreted" * IS_INTERPRETED)
    if failures:
        raise typer.Exit(1)
