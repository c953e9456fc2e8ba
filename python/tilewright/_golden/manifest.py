"""The golden folder's manifest, a stored format: every version must stay readable.

docs/golden.md specifies it. A new key needs no new version, unless ignoring it would misjudge.
"""

import dataclasses
import json
from pathlib import Path, PurePosixPath
from typing import Any

import tilewright as tw
from tilewright._golden import files, nz
from tilewright._golden.files import DType, Location, Shape, Stored
from tilewright._json import is_shape, read_json, to_json, whole

NAME = "manifest.json"
FORMAT = "tilewright-golden"
VERSION = 1


@dataclasses.dataclass(frozen=True)
class Entry:
    """A file of a golden folder, with what the manifest says of it."""

    location: Location
    dtype: DType
    shape: Shape

    def describe(self) -> Stored:
        """Read its header, which must agree with the manifest."""
        stored = files.describe(self.location, self.dtype, self.shape)
        if (stored.dtype, stored.shape) != (self.dtype, self.shape):
            raise tw.ArgumentError(
                f"{self.location}: holds {stored.dtype} {list(stored.shape)}, but the manifest has "
                f"dtype {self.dtype} and shape {list(self.shape)}"
            )
        return stored


@dataclasses.dataclass(frozen=True)
class Output:
    """A result that a kernel is to write."""

    dtype: DType
    shape: Shape
    is_nz: bool
    tier: int
    expected: Entry
    bound: Entry | None
    ties: Entry | None
    op: str


@dataclasses.dataclass(frozen=True)
class Manifest:
    """What a folder holds. In a list's folder, an output is named as in case_001/y."""

    outputs: dict[str, Output]
    paths: set[Path]
    """All the files that `golden` wrote."""


def write(folder: Path, fields: dict[str, Any]) -> None:
    """Write a manifest of the current version."""
    head = {"format": FORMAT, "version": VERSION, "tilewright": tw.__version__}
    (folder / NAME).write_text(to_json(head | fields) + "\n", "utf-8")


def read(folder: Path) -> Manifest | None:
    """Return a folder's manifest, or None if it isn't a golden folder."""
    fields = _load(folder / NAME)
    if fields is None:
        return None
    if "cases" not in fields:
        return _read_call(folder, fields)
    joined = Manifest({}, {folder / NAME})
    match fields["cases"]:
        case [_, *_] as names if all(map(_is_inside, names)):
            pass
        case _:
            raise tw.ArgumentError(f'{folder / NAME}: "cases" must list folders within its own')
    for name in dict.fromkeys(names):
        case_fields = _load(folder / name / NAME)
        if case_fields is None:
            raise tw.ArgumentError(f"{folder / name / NAME}: missing, or not a golden manifest")
        case = _read_call(folder / name, case_fields)
        joined.outputs.update({f"{name}/{key}": one for key, one in case.outputs.items()})
        joined.paths.update(case.paths)
    return joined


def _load(path: Path) -> dict[str, Any] | None:
    try:
        fields = whole(read_json(path))
    except tw.ArgumentError as error:
        if isinstance(error.__cause__, FileNotFoundError):
            return None
        raise
    if not isinstance(fields, dict) or fields.get("format") != FORMAT:
        return None
    version = fields.get("version")
    if type(version) is not int or version < 1:
        raise tw.ArgumentError(f'{path}: "version" must be a positive integer, got {version!r}')
    if version > VERSION:
        raise tw.ArgumentError(
            f"{path}: has version {version} of the format, and Tilewright {tw.__version__} reads "
            f"up to version {VERSION}. Upgrade Tilewright"
        )
    return fields


def _is_inside(name: Any) -> bool:
    parts = PurePosixPath(name).parts if isinstance(name, str) and name.isprintable() else ()
    return bool(parts) and not parts[0].startswith("/") and ".." not in parts


def _is_file(name: Any) -> bool:
    return _is_inside(name) and PurePosixPath(name).suffix in files.SUFFIXES


_RULES: dict[str, tuple[Any, str]] = {
    "tier": (lambda tier: type(tier) is int and 1 <= tier <= 3, "1, 2 or 3"),
    "inputs": (lambda inputs: isinstance(inputs, dict), "an object"),
    "outputs": (lambda outputs: isinstance(outputs, dict) and outputs, "an object with a result"),
    "dtype": (lambda name: name in list(files.DTYPES), f"one of {', '.join(files.DTYPES)}"),
    "shape": (is_shape, "a list of sizes"),
    "layout": (lambda layout: layout in ("nd", "nz"), '"nd" or "nz"'),
    "expected": (lambda entry: isinstance(entry, dict), "an object"),
    "bound": (lambda entry: isinstance(entry, dict | None), "an object or null"),
    "ties": (lambda entry: isinstance(entry, dict | None), "an object or null"),
    "file": (_is_file, "a tensor file within the folder"),
}


def _read_call(folder: Path, fields: dict[str, Any]) -> Manifest:
    def get(record: Any, key: str, owner: str = "the call") -> Any:
        value = record.get(key) if isinstance(record, dict) else None
        is_valid, wanted = _RULES[key]
        if not is_valid(value):
            raise tw.ArgumentError(
                f'{folder / NAME}: "{key}" of {owner} must be {wanted}, got {json.dumps(value)}'
            )
        return value

    def entry(record: Any, name: str, shape: Shape) -> Entry:
        path = folder / get(record, "file", name)
        paths.add(path)
        location = Location(path, name if path.suffix in files.CONTAINERS else None)
        return Entry(location, files.DTYPES[get(record, "dtype", name)], shape)

    inputs = get(fields, "inputs")
    paths = {folder / NAME, *(folder / get(one, "file", name) for name, one in inputs.items())}
    outputs = {}
    for name, record in get(fields, "outputs").items():
        dtype, shape = get(record, "dtype", name), tuple(get(record, "shape", name))
        is_nz = get(record, "layout", name) == "nz"
        if is_nz and len(shape) < 2:
            raise tw.ArgumentError(f"{folder / NAME}: {name} needs two axes to be in NZ layout")
        stored = nz.stored_shape(shape, dtype) if is_nz else shape
        bound, ties = get(record, "bound", name), get(record, "ties", name)
        outputs[name] = Output(
            files.DTYPES[dtype],
            shape,
            is_nz,
            get(fields, "tier"),
            entry(get(record, "expected", name), name, stored),
            None if bound is None else entry(bound, name, stored),
            None if ties is None else entry(ties, name, stored),
            str(fields.get("op")),
        )
    return Manifest(outputs, paths)
