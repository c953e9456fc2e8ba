"""Writes files whole or not at all: each is made beside its place, and then renamed."""

import contextlib
import errno
import os
import signal
import stat
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import BinaryIO

from tilewright._core import ArgumentError


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    """Report the system's errors as a failure to write this path."""
    try:
        yield
    except OSError as error:
        raise ArgumentError(f"{path}: can't be written: {error.strerror or error}") from error


@contextlib.contextmanager
def scratch_in(folder: Path) -> Iterator[Path]:
    """Yield a hidden folder, which is removed also after Ctrl-C, `kill` or a closed terminal."""
    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGTERM, signal.SIGHUP):
                if signal.getsignal(number) == signal.SIG_DFL:
                    signal.signal(number, lambda caught, _frame: sys.exit(128 + caught))
                    stack.callback(signal.signal, number, signal.SIG_DFL)
        try:
            scratch = tempfile.TemporaryDirectory(prefix=".tilewright-partial-", dir=folder)
        except PermissionError as error:
            raise PermissionError(error.errno, f"the folder {folder} is read-only") from error
        yield Path(stack.enter_context(scratch))


def _descriptor(path: Path) -> int | None:
    """Return the open file that a name such as /dev/stdout stands for."""
    while path.is_symlink():
        if os.path.realpath(path.parent) == os.path.realpath("/dev/fd"):
            return int(path.name)
        path = path.parent / path.readlink()
    return None


def _open_stream(path: Path) -> BinaryIO:
    # Opening /dev/stdout anew would empty a file that the shell appends to.
    number = _descriptor(path)
    return path.open("wb") if number is None else os.fdopen(number, "wb", closefd=False)


def _status(path: Path) -> os.stat_result | None:
    """Unlike `Path.exists`, this raises at a loop of links."""
    try:
        return path.stat()
    except FileNotFoundError:
        return None


def inherit(new: Path, target: Path) -> None:
    """Give `new` the permissions and, if we may, the owner of what it is about to replace."""
    if old := _status(target):
        for owner, group in ((-1, old.st_gid), (old.st_uid, -1)):
            with contextlib.suppress(OSError):
                os.chown(new, owner, group)
        with contextlib.suppress(PermissionError):  # FAT has no permissions.
            new.chmod(stat.S_IMODE(old.st_mode))


def target_of(path: Path) -> Path:
    """Return what a write replaces: never a link, but what it leads to. Raise if it's read-only."""
    if _status(path) and not os.access(path, os.W_OK):
        raise PermissionError(errno.EACCES, "it is read-only")
    return path.resolve()


@contextlib.contextmanager
def staged_folder(folder: Path, check: Callable[[Path], None]) -> Iterator[Path]:
    """Yield an empty folder, which is renamed to `folder` if the block ends normally.

    `check` raises if `folder` mustn't be replaced.
    """
    with writing(folder):
        target = target_of(folder)
        check(folder)
        with scratch_in(next(parent for parent in target.parents if parent.exists())) as scratch:
            new, old = scratch / "new", scratch / "old"
            new.mkdir()
            yield new
            check(folder)  # A long run leaves time for it to change.
            inherit(new, target)
            target.parent.mkdir(parents=True, exist_ok=True)
            try:
                if target.exists():
                    target.rename(old)
                new.rename(target)
            finally:
                if old.exists() and new.exists():
                    old.rename(target)


def write_files(files: Mapping[Path, bytes]) -> None:
    """Replace no file until all are on the disk. A pipe or a device is written as it is."""
    with contextlib.ExitStack() as stack:
        streams, moves = [], []
        for path, data in files.items():
            with writing(path):
                if _status(path) and (_descriptor(path) is not None or not path.is_file()):
                    streams.append(path)
                    continue
                target = target_of(path)
                new = stack.enter_context(scratch_in(target.parent)) / "new"
                with new.open("wb") as file:
                    file.write(data)
                    file.flush()
                    os.fsync(file.fileno())
                inherit(new, target)
                moves.append((path, new, target))
        for path in streams:
            with writing(path), _open_stream(path) as stream:
                stream.write(files[path])
        for path, new, target in moves:
            with writing(path):
                new.replace(target)
