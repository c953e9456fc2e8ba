"""Finds the tensors in a file, a plain folder or a golden folder, and names them."""

import os
from collections import defaultdict
from pathlib import Path, PurePosixPath
from typing import TypeAlias

import tilewright as tw
from tilewright._golden import files, foreign, manifest
from tilewright._golden.files import Location
from tilewright._golden.manifest import Output

Source: TypeAlias = Location | Output
"""A plain tensor, or one that a manifest describes."""


def location_of(source: Source) -> Location:
    """Return where its values are."""
    return source.expected.location if isinstance(source, Output) else source


def _golden_part(path: Path) -> dict[str, Source]:
    """Return the outputs of a golden folder, or of its expected values' folder or file."""
    if path.is_dir() and (golden := manifest.read(path)):
        return dict(golden.outputs)
    whole = Path(os.path.realpath(path))
    part = next((one for one in (whole, whole.parent) if one.stem == "expected"), None)
    golden = manifest.read(part.parent) if part else None
    return {
        name: output
        for name, output in (golden.outputs if golden else {}).items()
        if output.expected.location.path.is_relative_to(whole)
    }


def _files_in(folder: Path) -> list[Path]:
    """Leave out hidden files, such as those that macOS adds, and fail on an unreadable folder."""
    found = []
    pending: list[tuple[Path, frozenset[str]]] = [(folder, frozenset())]
    while pending:
        parent, above = pending.pop()
        if (real := os.path.realpath(parent)) in above:  # A link that leads back up.
            continue
        for path in parent.iterdir():
            if path.name.startswith("."):
                continue
            if path.is_dir():
                pending.append((path, above | {real}))
            else:
                found.append(path)
    return sorted(found)


def _with_suffix(paths: list[Path], suffixes: tuple[str, ...]) -> list[Path]:
    return [path for path in paths if path.name.lower().endswith(suffixes)]


def _plain(path: Path, within: list[Path]) -> list[tuple[str, str, Location]]:
    """Return each tensor with its full name, and its name without its container's."""
    if not path.is_dir():
        return [(one.key or path.stem, one.key or path.stem, one) for one in files.locations(path)]
    found = []
    for file in _with_suffix(within, files.SUFFIXES):
        stem = PurePosixPath(file.relative_to(path).with_suffix(""))
        for one in files.locations(file):
            names = (stem, stem) if one.key is None else (stem / one.key, stem.parent / one.key)
            found.append((str(names[0]), str(names[1]), one))
    return found


def _refuse_outputs_within(folder: Path) -> None:
    """As ACTUAL, a golden folder stands for its expected values, which would always pass."""
    golden = manifest.read(folder) if folder.is_dir() else None
    if golden and (added := set(_with_suffix(_files_in(folder), files.SUFFIXES)) - golden.paths):
        raise tw.ArgumentError(
            f"{min(added)}: lies in the golden folder {folder}, which as ACTUAL stands for its "
            "expected values. Keep outputs in a folder of their own, and name that"
        )


def index(path: Path, *, is_actual: bool) -> tuple[dict[str, list[Source]], list[Path]]:
    """Return the tensors that each name could mean, and the tensor files of other formats."""
    try:
        path.stat()
        if is_actual:
            _refuse_outputs_within(path)
        if golden := _golden_part(path):
            return {name: [source] for name, source in golden.items()}, []
        within = _files_in(path) if path.is_dir() else []
        plain, unread = _plain(path, within), _with_suffix(within, foreign.SUFFIXES)
    except OSError as error:
        raise tw.ArgumentError(f"{error.filename or path}: {error.strerror}") from error
    if unread and not plain:
        files.locations(unread[0])  # It says why they aren't read.
    if not plain:
        kinds = f"{', '.join(files.SUFFIXES)}, or a golden {manifest.NAME}"
        raise tw.ArgumentError(f"{path}: holds no tensors" + (f" ({kinds})" * path.is_dir()))
    by_name: dict[str, list[Source]] = defaultdict(list)
    by_short_name: dict[str, list[Source]] = defaultdict(list)
    for name, short, one in plain:
        by_name[name].append(one)
        if is_actual:
            by_short_name[short].append(one)
    return {**by_short_name, **by_name}, unread
