"""A folder that appears whole or not at all, and never in place of someone's own files."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import tilewright as tw
from tilewright._golden import manifest
from tilewright._writing import staged_folder


def _files_in(folder: Path) -> Iterator[Path]:
    """Unlike `rglob`, this raises at a folder that can't be read."""
    for path in sorted(folder.iterdir()):
        yield from _files_in(path) if path.is_dir() and not path.is_symlink() else [path]


def _check_replaceable(folder: Path, force: bool) -> None:
    if not folder.exists():
        return
    if not folder.is_dir():
        raise tw.ArgumentError(f"{folder}: exists, and is not a folder")
    if Path.cwd().is_relative_to(folder.resolve()):
        raise tw.ArgumentError(f"{folder}: holds the current folder. Name a new one with --out")
    if not any(folder.iterdir()):
        return
    golden = manifest.read(folder)
    if golden is None:
        raise tw.ArgumentError(f"{folder}: has files, and is no golden folder. Name another --out")
    if not force:
        raise tw.ArgumentError(f"{folder}: exists. Pass --force to replace it, or another --out")
    for path in _files_in(folder):
        if path not in golden.paths:
            raise tw.ArgumentError(
                f"{path}: golden didn't write it, and replacing {folder} would lose it. Move it, "
                "or name another --out"
            )


def staged(folder: Path, *, force: bool) -> contextlib.AbstractContextManager[Path]:
    """Yield an empty folder, which is renamed to `folder` if the block ends normally.

    Args:
        folder: Is new or empty. With `force`, it may be a golden folder that nothing was added to.
        force: Whether to replace it.
    """
    return staged_folder(folder, lambda own: _check_replaceable(own, force))
