"""The `bench` command."""

import dataclasses
import enum
import fnmatch
import json
from pathlib import Path
from typing import Annotated

import typer

import tilewright as tw
from tilewright._bench import devices, mappings, report, workloads
from tilewright._cli.output import AsJson, plain_console


class DeviceName(enum.StrEnum):
    """The values of --device."""

    CPU = "cpu"
    CUDA = "cuda"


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
        report.show(result, plain_console())
    if not all(row.passed for row in result.results):
        raise typer.Exit(1)
