"""Writes one call's golden folder, a piece at a time."""

import contextlib
import dataclasses
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import tilewright as tw
from tilewright._golden import ascend, manifest, nz, rounding, storing
from tilewright._golden.calls import Call, Draw, drawn
from tilewright._golden.cuts import nz_axes
from tilewright._golden.cutting import Cutting
from tilewright._golden.expectation import Expectation
from tilewright._golden.files import Shape
from tilewright._golden.pieces import Pieces
from tilewright._golden.region import Region
from tilewright._golden.verdict import Chunk, Rule, Tally
from tilewright._reference import layout

# Scales, biases and the like stay in C order, also where they have two axes.
_MATRICES = {"x", "q", "a", "b", "add", "residual", "gate_up", "down", "y", "total"}
# Where the parts of an output are kept, by their keys in the manifest.
_STEMS = {"expected": "expected", "bound": "bounds", "ties": "ties"}


@dataclasses.dataclass(frozen=True)
class Settings:
    """The options of `golden` that hold for every call of a list."""

    seed: int
    suffix: str
    arithmetic: str
    all_nz: bool
    named_nz: frozenset[str]

    def check(self, call: Call) -> None:
        """Raise if they don't suit the call, before any work is done."""
        if self.arithmetic == "ascend":
            ascend.check(call)
        names = [*call.tensors, *call.output_names]
        if unknown := self.named_nz.difference(names):
            raise tw.ArgumentError(f"--nz must name one of {', '.join(names)}, got {min(unknown)}")

    def is_nz(self, name: str, shape: Shape) -> bool:
        if name in self.named_nz and len(shape) < 2:
            raise tw.ArgumentError(f"--nz {name} needs two axes, got {list(shape)}")
        return name in self.named_nz or (self.all_nz and name in _MATRICES and len(shape) >= 2)


@dataclasses.dataclass(frozen=True)
class _Tensor:
    """An input or an output, as a kernel has it."""

    dtype: str
    shape: Shape
    is_nz: bool

    @property
    def stored_shape(self) -> Shape:
        """float64 values take the fractals of the dtype that a kernel writes."""
        return nz.stored_shape(self.shape, self.dtype) if self.is_nz else self.shape

    def record(self) -> dict[str, Any]:
        fields = {"dtype": self.dtype, "shape": self.shape, "layout": "nz" if self.is_nz else "nd"}
        return fields | ({"stored_shape": self.stored_shape} if self.is_nz else {})


class Job:
    """A call to be written. It knows its files before any of them is computed."""

    def __init__(self, call: Call, draw: Draw, settings: Settings) -> None:
        self.call, self.draw, self.settings = call.filled(draw, ["group_sizes"]), draw, settings
        self.pieces = Pieces(self.call)
        samples = self.pieces.samples
        described = {name: (str(one.dtype), one.shape) for name, one in call.tensors.items()}
        described |= {name: (one.dtype, self.pieces.shapes[name]) for name, one in samples.items()}
        self.tensors = {
            name: _Tensor(dtype, tuple(shape), settings.is_nz(name, shape))
            for name, (dtype, shape) in described.items()
        }
        self.specs: dict[str, storing.Specs] = {stem: {} for stem in ("inputs", *_STEMS.values())}
        for name, one in call.tensors.items():
            self.specs["inputs"][name] = self.tensors[name].stored_shape, np.dtype(one.dtype)
        for name, sample in samples.items():
            for part, values in sample.parts.items():
                is_recipe = settings.arithmetic == "ascend"
                dtype = np.dtype(sample.dtype) if is_recipe else values.dtype
                self.specs[_STEMS[part]][name] = self.tensors[name].stored_shape, dtype

    def disk_bytes(self) -> tuple[int, int]:
        """Return what the folder takes, and what more is needed while it is written."""
        sizes = [
            (storing.size_of(*spec), self.tensors[name].is_nz)
            for specs in self.specs.values()
            for name, spec in specs.items()
        ]
        zipped = max(size for size, _ in sizes) if self.settings.suffix == ".npz" else 0
        return sum(size for size, _ in sizes), zipped + sum(size for size, is_nz in sizes if is_nz)

    def write(self, folder: Path, **origin: Any) -> list[str]:
        """Fill an empty folder. Return a line about each output."""
        with contextlib.ExitStack() as stack:
            regions = {stem: stack.enter_context(self._open(folder, stem)) for stem in self.specs}
            for name, region in regions["inputs"].items():
                self._fill(name, region)
            distances = self._compute(regions)

        def entry(stem: str, name: str) -> dict[str, str] | None:
            if name not in self.specs[stem]:
                return None
            path = storing.path_of(Path(stem), self.settings.suffix, name)
            return {"file": path.as_posix(), "dtype": self.specs[stem][name][1].name}

        records = {
            name: self.tensors[name].record()
            | {"criterion": self._rule(name).criterion}
            | {part: entry(stem, name) for part, stem in _STEMS.items()}
            for name in self.call.output_names
        }
        fields = {
            "op": self.call.op,
            "options": self.call.options,
            **origin,
            "seed": self.settings.seed,
            "arithmetic": self.settings.arithmetic,
            "tier": self.call.tier,
            "inputs": {
                name: self.tensors[name].record() | (entry("inputs", name) or {})
                for name in self.call.tensors
            },
            "outputs": records,
        }
        manifest.write(folder, fields)
        return [_summary(name, one, distances.get(name)) for name, one in records.items()]

    def _rule(self, name: str) -> Rule:
        dtype = np.dtype(self.tensors[name].dtype)
        return Rule(dtype, self.call.tier, "tight", rounding.is_exact(self.call.op, dtype))

    @contextlib.contextmanager
    def _open(self, folder: Path, stem: str) -> Iterator[dict[str, Region]]:
        """Yield the tensors in C order. Those in NZ are rearranged afterwards."""
        with contextlib.ExitStack() as stack:
            specs = self.specs[stem]
            final = stack.enter_context(
                storing.creating(folder / stem, self.settings.suffix, specs)
            )
            plain = {}
            for name in (name for name in specs if self.tensors[name].is_nz):
                file = stack.enter_context(tempfile.TemporaryFile(dir=folder))
                plain[name] = Region(file, 0, self.tensors[name].shape, specs[name][1])
                file.truncate(plain[name].nbytes)
            yield final | plain
            for name, region in plain.items():
                _to_nz(region, final[name], self.tensors[name].dtype)

    def _fill(self, name: str, region: Region) -> None:
        given, start = self.call.arguments[name], 0
        flat = region.reshape((region.nbytes // region.dtype.itemsize,))
        for run in drawn(self.draw, name, given) if isinstance(given, tw.Spec) else [given]:
            flat[slice(start, start + run.size),] = run.reshape(-1)
            start += run.size

    def _compute(self, regions: dict[str, dict[str, Region]]) -> dict[str, Tally]:
        """Return how far the Ascend arithmetic is from float64, if it is asked for."""
        is_recipe = self.settings.arithmetic == "ascend"
        distances = {name: Tally(self._rule(name)) for name in self.call.output_names if is_recipe}
        for piece, call, results in self.pieces.compute(regions["inputs"]):
            if call and is_recipe:
                for name, values in zip(distances, ascend.dequant_swiglu_quant(call), strict=True):
                    exact = results[name]
                    distances[name].add(Chunk.of(values, exact.values, exact.ties))
                    results[name] = _in_place_of(exact, values)
            for name, result in results.items():
                for part, values in result.parts.items():
                    self.pieces.place(name, piece, values, regions[_STEMS[part]][name])
        return distances


def check_disk(jobs: list[Job], folder: Path, out: Path) -> None:
    """Raise at once if the jobs can't fit in `folder`, which is to become `out`."""
    sizes, extras = zip(*(job.disk_bytes() for job in jobs), strict=True)
    needed = sum(sizes) + max(extras)
    free = shutil.disk_usage(folder).free
    if needed > free:
        raise tw.ArgumentError(
            f"{out}: needs {needed / 1e6:,.0f} MB of disk space, and {free / 1e6:,.0f} MB are free"
        )


def _to_nz(source: Region, target: Region, dtype: str) -> None:
    plain, fractal = nz_axes(source.shape, dtype)
    for (piece,) in Cutting({"x": plain}, [fractal]).pieces():
        target[fractal.box(piece)] = layout.to_nz(source[plain.box(piece)], nz.width(dtype))


def _in_place_of(exact: Expectation, values: Any) -> Expectation:
    """Where other arithmetic took a tie the other way, float64's code is the one left."""
    ties = (
        None if exact.ties is None else np.where(values == exact.values, exact.ties, exact.values)
    )
    return Expectation(exact.dtype, values, None, ties)


def _summary(name: str, record: dict[str, Any], distance: Tally | None) -> str:
    line = f"{name}: {record['dtype']} {list(record['shape'])}"
    line += " in NZ" if record["layout"] == "nz" else ""
    if distance is not None:
        return f"{line}; against float64, the Ascend arithmetic {distance.verdict()}"
    line += f", {record['criterion']}" + (" at ties" if "code" in record["criterion"] else "")
    return line + (", or within its bound" if record["bound"] else "")
