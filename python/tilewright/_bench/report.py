"""Runs a list of workloads and shows the table."""

import importlib
import importlib.util
import statistics
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from types import ModuleType
from typing import TYPE_CHECKING

from rich import box
from rich.console import Console
from rich.measure import Measurement
from rich.progress import Progress, TextColumn
from rich.table import Table
from rich.text import Text

from tilewright._arrays import Array
from tilewright._bench import onednn, techniques
from tilewright._bench.attention import Attention
from tilewright._bench.decoder import Step
from tilewright._bench.devices import Device, keep_freed_memory_warm
from tilewright._bench.linear import Linear
from tilewright._bench.measure import measure
from tilewright._bench.products import Product
from tilewright._bench.workloads import AnyWorkload, Workload
from tilewright._text import escaped

if TYPE_CHECKING:
    from tilewright._bench.ordinary import OrdinaryCall


@dataclass
class Row:
    """One workload's times, in microseconds."""

    id: str
    passed: bool
    tilewright_us: float
    copy_us: float
    share_of_copy: float
    tera_ops_per_s: float | None = None
    eager_us: float | None = None
    compiled_us: float | None = None
    onednn_us: float | None = None
    cudnn_us: float | None = None
    speedup: float | None = None
    """Over the best peer."""
    effects: list[techniques.Effect] = field(default_factory=list)
    kernels_us: float | None = None
    """Of a decoder's step, without the scheduler and Python."""


@dataclass
class Report:
    """One run of the benchmark."""

    device: str
    hardware: str
    copy_gb_per_s: float
    pytorch: str | None = None
    results: list[Row] = field(default_factory=list)
    python_call_us: float | None = None
    torch_mul_us: float | None = None
    interrupted: bool = False
    notes: list[str] = field(default_factory=list)

    @property
    def heading(self) -> str:
        peer = f", PyTorch {self.pytorch}" if self.pytorch else ""
        return f"{self.hardware}{peer}. Copy at {self.copy_gb_per_s:.0f} GB/s."


def _find_peers(report: Report) -> ModuleType | None:
    if importlib.util.find_spec("torch") is None:
        report.notes.append("PyTorch is not installed, so there are no peers.")
        return None
    peers = importlib.import_module("tilewright._bench.peers")
    if not peers.runs_on(report.device):
        report.notes.append("This PyTorch has no CUDA, so there are no peers.")
        return None
    report.pytorch = peers.VERSION
    return peers


def _time_peers(
    workload: AnyWorkload, tensors: dict[str, Array], sets: int, peers: ModuleType, report: Report
) -> None:
    row = report.results[-1]
    peer = peers.peer_of(workload)
    if isinstance(workload, Linear) and workload.is_plain_int8 and report.device == "cpu":
        try:
            row.onednn_us = peers.time_prepacked(tensors, sets) * 1e6
            row.speedup = row.onednn_us / row.tilewright_us
        except (RuntimeError, AttributeError) as error:
            report.notes.append(
                f"{workload.id}: oneDNN is no peer here: {str(error).splitlines()[0]}"
            )
    if peer is None or (workload.groups and workload.op != "grouped_matmul"):  # It would loop.
        return
    try:
        eager, compiled = peers.time_peers(workload, peer, tensors, sets, report.device)
        row.eager_us, row.compiled_us = eager * 1e6, compiled and compiled * 1e6
        if isinstance(workload, Attention) and report.device == "cuda":
            row.cudnn_us = (
                peers.time_peers(workload, peers.cudnn_attention, tensors, sets, "cuda")[0] * 1e6
            )
    except (
        RuntimeError,
        TypeError,
        ValueError,
    ) as error:  # No compiler, say, or an option that it lacks.
        report.notes.append(f"{workload.id}: PyTorch failed: {str(error).splitlines()[0]}")
    if workload.op == "quant_matmul" and report.device == "cpu" and tensors["a"].ndim == 2:
        try:
            row.onednn_us = onednn.time_product(tensors["a"], tensors["b"], sets) * 1e6
        except OSError as error:
            report.notes.append(f"{workload.id}: oneDNN is no peer here: {error}")
    if times := [us for us in (row.eager_us, row.compiled_us, row.onednn_us, row.cudnn_us) if us]:
        row.speedup = min(times) / row.tilewright_us


def _run_one(
    workload: AnyWorkload, device: Device, peers: ModuleType | None, report: Report, *, flips: bool
) -> None:
    tensors = workload.tensors()
    ours = measure(workload, tensors, device)
    row = Row(
        id=workload.id,
        passed=all(ours.comparisons),
        tilewright_us=ours.seconds * 1e6,
        copy_us=ours.copy_seconds * 1e6,
        share_of_copy=ours.copy_seconds / ours.seconds,
    )
    report.results.append(row)
    report.notes += [f"{workload.id}: {verdict}" for verdict in ours.comparisons if not verdict]
    if isinstance(workload, Product | Attention):
        row.tera_ops_per_s = workload.operations / ours.seconds / 1e12
    if flips and not isinstance(workload, Workload | Attention):
        row.effects = techniques.effects(workload, tensors, ours.calls, device)
    if peers:
        _time_peers(workload, tensors, len(ours.calls), peers, report)


def _run_step(step: Step, device: Device, report: Report) -> None:
    seconds, alone, read, passed = step.measure(device.name)
    copy = read / device.copy_speed
    report.results.append(
        Row(step.id, passed, seconds * 1e6, copy * 1e6, copy / seconds, kernels_us=alone * 1e6)
    )
    report.notes += [] if passed else [f"{step.id}: scoring gives other bits than generating"]


def _run_call(call: "OrdinaryCall", device: Device, report: Report) -> None:
    ours, theirs, moved, agrees = call.measure()
    copy = moved / device.copy_speed
    row = Row(call.id, agrees, ours * 1e6, copy * 1e6, copy / ours, eager_us=theirs * 1e6)
    row.speedup = theirs / ours
    report.results.append(row)
    report.notes += [] if agrees else [f"{call.id}: PyTorch gives another result in float32"]


def run(
    workloads: Sequence["AnyWorkload | Step | OrdinaryCall"],
    device: Device,
    *,
    with_peers: bool,
    with_techniques: bool,
) -> Report:
    """Check and time each workload, with a progress bar. Ctrl-C keeps the rows so far."""
    keep_freed_memory_warm()
    console = Console(stderr=True)
    columns = TextColumn("{task.description}", markup=False), *Progress.get_default_columns()[1:]
    with Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal
    ) as progress:
        task = progress.add_task("copy", total=len(workloads))
        report = Report(device.name, device.description, device.copy_speed / 1e9)
        peers = _find_peers(report) if with_peers else None
        if peers:
            ours, theirs = peers.time_python_calls(device.name)
            report.python_call_us, report.torch_mul_us = ours * 1e6, theirs * 1e6
        try:
            for workload in workloads:
                progress.update(task, description=escaped(workload.id))
                if isinstance(workload, Step):
                    _run_step(workload, device, report)
                elif isinstance(workload, AnyWorkload):
                    _run_one(workload, device, peers, report, flips=with_techniques)
                else:
                    _run_call(workload, device, report)
                progress.advance(task)
        except KeyboardInterrupt:
            if not report.results:
                raise
            report.interrupted = True
            report.notes.append(f"Interrupted at {workload.id}.")
    return report


def _us(value: float | None) -> str:
    return "" if value is None else f"{value:.{2 if value < 10 else 1 if value < 1000 else 0}f}"


def _print_table(console: Console, rows: list[dict[str, str]]) -> None:
    """Leave out the columns that no row fills."""
    headings = [heading for heading in rows[0] if any(row[heading] for row in rows)]
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for heading in headings:
        is_name = heading in ("Workload", "Technique")
        table.add_column(heading, justify="left" if is_name else "right", no_wrap=True)
    for row in rows:
        style = "red" if row.get("Check") == "FAILED" else None
        table.add_row(*(Text(escaped(row[heading])) for heading in headings), style=style)
    table.width = Measurement.get(console, console.options.update_width(sys.maxsize), table).maximum
    console.print(table, crop=False)


def _cells(row: Row) -> dict[str, str]:
    return {
        "Workload": row.id,
        "Check": "ok" if row.passed else "FAILED",
        "Ours": _us(row.tilewright_us),
        "Kernels": _us(row.kernels_us),
        "Copy": _us(row.copy_us),
        "Of copy": f"{row.share_of_copy:.0%}",
        "T op/s": _us(row.tera_ops_per_s),
        "Eager": _us(row.eager_us),
        "Compiled": _us(row.compiled_us),
        "oneDNN": _us(row.onednn_us),
        "cuDNN": _us(row.cudnn_us),
        "Gain": "" if row.speedup is None else f"{row.speedup:.2f}x",
    }


def show(report: Report, console: Console) -> None:
    """Print the tables."""
    console.print(f"{report.heading} Times in µs.")
    _print_table(console, list(map(_cells, report.results)))
    effects = [
        {
            "Technique": effect.technique,
            "Workload": row.id,
            "Used": "yes" if effect.allowed else "no",
            "On": _us(effect.on_us),
            "Off": _us(effect.off_us),
            "Gain": f"{effect.off_us / effect.on_us:.2f}x",
        }
        for row in report.results
        for effect in row.effects
    ]
    if effects:
        _print_table(console, sorted(effects, key=lambda cells: cells["Technique"]))
    shares = [row.share_of_copy for row in report.results if row.tera_ops_per_s is None]
    if len(shares) > 1:
        console.print(
            f"Of copy, without products: median {statistics.median(shares):.0%}, "
            f"geometric mean {statistics.geometric_mean(shares):.0%}, least {min(shares):.0%}."
        )
    gains = [row.speedup for row in report.results if row.speedup]
    if len(gains) > 1:
        console.print(
            f"Gain: geometric mean {statistics.geometric_mean(gains):.2f}, least {min(gains):.2f}, "
            f"and under 0.5 in {sum(gain < 0.5 for gain in gains)} of {len(gains)}."
        )
    if report.python_call_us is not None:
        console.print(
            f"A Python call with out= costs {report.python_call_us:.1f} µs, "
            f"and torch.mul(out=) {report.torch_mul_us:.1f} µs."
        )
    for note in report.notes:
        console.print(Text(escaped(note)))
