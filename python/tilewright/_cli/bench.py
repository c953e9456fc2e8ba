"""The `bench` command."""

import dataclasses
import enum
import fnmatch
import importlib.util
from pathlib import Path
from typing import Annotated

import typer

import tilewright as tw
from tilewright._bench import devices, mappings, report, sweep, workloads
from tilewright._cli.output import AsJson, Picture, picture_format, plain_console, say_json
from tilewright._writing import write_files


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
    sweeps: Annotated[
        bool,
        typer.Option("--sweep", help="Many row counts and widths, in place of the built-in."),
    ] = False,
    calls: Annotated[
        int,
        typer.Option(
            min=0,
            max=100_000,
            metavar="N",
            help="N random calls on a CPU, beside PyTorch's, in place of the built-in.",
        ),
    ] = 0,
    peers: Annotated[bool, typer.Option(help="Also time PyTorch, if it is installed.")] = True,
    techniques: Annotated[
        bool,
        typer.Option("--techniques", help="Also time with each technique on and off."),
    ] = False,
    picture: Picture = None,
    as_json: AsJson = False,
) -> None:
    """Check and time the operators, beside a plain copy and PyTorch."""
    file_format = picture_format(picture) if picture else ""
    on_gpu = device == DeviceName.CUDA or (
        device is None and not calls and tw.cuda_device_count() > 0
    )
    if calls and (on_gpu or importlib.util.find_spec("torch") is None):
        raise tw.ArgumentError("--calls runs only on a CPU, and needs PyTorch: pip install torch")
    if calls and not peers:
        raise tw.ArgumentError("--calls compares with PyTorch, so it can't take --no-peers")
    if calls and techniques:
        raise tw.ArgumentError("--calls switches no techniques, so it can't take --techniques")
    where: devices.Device = devices.Cuda() if on_gpu else devices.Cpu()
    reads_list = file or not (permutations or sweeps or calls)
    listed, unsupported = workloads.load(file, where.name) if reads_list else ([], [])
    listed += sweep.workloads(where.name) if sweeps else []
    listed += mappings.random_transposes(permutations, where.name)
    if calls:
        listed += importlib.import_module("tilewright._bench.ordinary").calls(calls)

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
        say_json(dataclasses.asdict(result))
    else:
        report.show(result, plain_console())
    if picture:
        from tilewright._cli.bench_picture import draw  # Importing matplotlib takes a while.

        write_files({picture: draw(result, file_format)})
    if not all(row.passed for row in result.results):
        raise typer.Exit(1)
    if result.interrupted:
        raise KeyboardInterrupt
