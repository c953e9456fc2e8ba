"""The command line."""

import contextlib
import dataclasses
import enum
import fnmatch
import inspect
import json
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console

import tilewright as tw
from tilewright import _demo
from tilewright._bench import devices, mappings, report, workloads
from tilewright._plan import find_operator

app = typer.Typer(
    help="Operators for quantized LLM inference, with the same bits on CPU and GPU.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

_WORDS = {"true": True, "false": False, "none": None}

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]


class DeviceName(enum.StrEnum):
    """The values of --device."""

    CPU = "cpu"
    CUDA = "cuda"


def _console() -> Console:
    return Console(highlight=False, soft_wrap=True)


@app.command()
def demo() -> None:
    """Run a W8A8 feed-forward block on built-in weights, on each device present."""
    if not _demo.run(_console()):
        raise typer.Exit(1)


def _parse_spec(text: str) -> tw.Spec:
    found = re.fullmatch(r"(\w+):(\d{1,18}(?:[x,]\d{1,18})*)?", text)
    if found is None:
        raise tw.ArgumentError(
            f"expected DTYPE:SHAPE, such as int32:4096x28672, or NAME=VALUE, got {text!r}"
        )
    return tw.Spec([int(size) for size in re.findall(r"\d+", found[2] or "")], found[1])


def _parse_value(text: str) -> Any:
    if ":" in text:
        return _parse_spec(text)
    if re.fullmatch(r"(-?\d+,)+(-?\d+)?", text):
        return tuple(map(int, re.findall(r"-?\d+", text)))
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    for number in (int, float):
        with contextlib.suppress(ValueError):
            return number(text)
    return text


def _parse_arguments(operator: Callable[..., Any], words: list[str]) -> dict[str, Any]:
    """Give each NAME=VALUE its name, and the other words the operator's parameters in order."""
    signature = inspect.signature(operator).parameters
    parameters = [name for name in signature if name != "out"]
    unnamed = iter(parameters)
    arguments: dict[str, Any] = {}
    for word in words:
        name, equals, value = word.rpartition("=")
        name = name if equals else next(unnamed, word)
        if name not in parameters:
            raise tw.ArgumentError(
                f"{operator.__name__} takes {', '.join(parameters)}, got {name!r}"
            )
        if name in arguments:
            raise tw.ArgumentError(f"{name} is given twice")
        if equals and value == signature[name].default:  # Such as approximate=none.
            arguments[name] = value
        else:
            arguments[name] = _parse_value(value) if equals else _parse_spec(word)
    return arguments


@app.command()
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
    target: Annotated[str, typer.Option(help="cpu, cuda, or h100, which needs no device.")] = "cpu",
    as_json: AsJson = False,
) -> None:
    """Show how a call would be tiled."""
    operator = find_operator(op)
    try:
        result = tw.plan(operator, target=target, **_parse_arguments(operator, arguments))
    except TypeError as error:  # An argument is missing, or of the wrong kind.
        raise tw.ArgumentError(error) from error
    typer.echo(json.dumps(result.to_dict(), indent=2) if as_json else result)


@app.command()
def bench(
    device: Annotated[
        DeviceName | None, typer.Option(help="By default, a GPU if there is one.")
    ] = None,
    pattern: Annotated[
        str, typer.Option("--filter", help="Only ids that contain this, or match it as a glob.")
    ] = "",
    file: Annotated[
        Path | None,
        typer.Option("--workloads", metavar="FILE", help="A JSON list, in place of the built-in."),
    ] = None,
    permutations: Annotated[
        int, typer.Option(min=0, metavar="N", help="N random transposes, in place of the built-in.")
    ] = 0,
    peers: Annotated[bool, typer.Option(help="Also time PyTorch, if it is installed.")] = True,
    techniques: Annotated[
        bool,
        typer.Option("--techniques", help="Also time with each technique on and off."),
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Check and time the operators, beside a plain copy and PyTorch."""
    on_gpu = device == DeviceName.CUDA or (device is None and tw.cuda_device_count() > 0)
    where: devices.Device = devices.Cuda() if on_gpu else devices.Cpu()
    listed, unsupported = workloads.load(file, where.name) if file or not permutations else ([], [])
    listed += mappings.random_transposes(permutations, where.name)

    def wanted(name: str) -> bool:
        return pattern in name or fnmatch.fnmatchcase(name, pattern)

    chosen = [workload for workload in listed if wanted(workload.id)]
    skipped = ", ".join(filter(wanted, unsupported))
    if not chosen and skipped:
        raise tw.ArgumentError(f'the "op" of {skipped} must be one of {", ".join(workloads.OPS)}')
    if not chosen:
        names = ", ".join(workload.id for workload in listed) or "none"
        raise tw.ArgumentError(f"no workload to run matches {pattern!r}; there are: {names}")
    result = report.run(chosen, where, with_peers=peers, with_techniques=techniques)
    if skipped:
        result.notes.append(f"Skipped, as there is no such operator: {skipped}.")
    if as_json:
        typer.echo(json.dumps(dataclasses.asdict(result), indent=2))
    else:
        report.show(result, _console())
    if not all(row.passed for row in result.results):
        raise typer.Exit(1)


def main() -> None:
    """Exit with 0 on success, 1 if a result is wrong, and 2 for input that can't be used."""
    try:
        app(prog_name="tilewright")
    except (tw.ArgumentError, tw.DeviceError, MemoryError) as error:
        typer.echo(f"error: {error}", err=True)
        sys.exit(2)
