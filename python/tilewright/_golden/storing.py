"""Creates tensor files whose elements are filled in afterwards, in any order.

The bytes are those that NumPy and safetensors would write, which both need whole tensors.
"""

import contextlib
import json
import math
import shutil
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import TypeAlias

from numpy.lib import format as npy

from tilewright import _safetensors
from tilewright._golden.files import CONTAINERS, DType, Shape
from tilewright._golden.region import Region

Specs: TypeAlias = dict[str, tuple[Shape, DType]]


def size_of(shape: Shape, dtype: DType) -> int:
    """Return a tensor's bytes."""
    return math.prod(shape) * dtype.itemsize


def path_of(stem: Path, suffix: str, name: str) -> Path:
    """Return a tensor's file: a container, or one of its own in a folder."""
    return stem.with_suffix(suffix) if suffix in CONTAINERS else stem / f"{name}{suffix}"


def _safetensors_header(specs: Specs) -> tuple[bytes, dict[str, int]]:
    """Also return where each tensor starts. The widest come first, so that all are aligned."""
    codes = {dtype: code for code, dtype in _safetensors.DTYPES.items()}
    entries, starts, end = {}, {}, 0
    for name in sorted(specs, key=lambda name: (-list(codes).index(specs[name][1]), name)):
        shape, dtype = specs[name]
        starts[name], end = end, end + size_of(shape, dtype)
        entries[name] = {"dtype": codes[dtype], "shape": shape, "data_offsets": [starts[name], end]}
    text = json.dumps(entries, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    return len(text).to_bytes(8, "little") + text, starts


def _zip_up(folder: Path, names: list[str]) -> None:
    with zipfile.ZipFile(folder.with_suffix(".npz"), "w") as archive:
        for path in (path_of(folder, ".npy", name) for name in names):
            with path.open("rb") as file, archive.open(path.name, "w", force_zip64=True) as member:
                shutil.copyfileobj(file, member)
            path.unlink()
    folder.rmdir()


@contextlib.contextmanager
def creating(stem: Path, suffix: str, specs: Specs) -> Iterator[dict[str, Region]]:
    """Yield tensors of zeros, in the files that `path_of` names."""
    regions = {}
    with contextlib.ExitStack() as stack:
        if suffix == ".safetensors" and specs:
            header, starts = _safetensors_header(specs)
            file = stack.enter_context(stem.with_suffix(suffix).open("w+b"))
            file.write(header)
            file.truncate(len(header) + sum(size_of(*spec) for spec in specs.values()))
            regions = {one: Region(file, len(header) + starts[one], *specs[one]) for one in specs}
        elif specs:
            stem.mkdir()
            for name, (shape, dtype) in specs.items():
                path = path_of(stem, ".npy" if suffix == ".npz" else suffix, name)
                file = stack.enter_context(path.open("w+b"))
                if suffix != ".bin":
                    fields = {"descr": dtype.str, "fortran_order": False, "shape": shape}
                    npy.write_array_header_1_0(file, fields)
                regions[name] = Region(file, file.tell(), shape, dtype)
                file.truncate(file.tell() + regions[name].nbytes)
        yield regions
    if suffix == ".npz" and specs:
        _zip_up(stem, list(specs))
