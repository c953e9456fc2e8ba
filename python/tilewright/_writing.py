"""Writes files whole or not at all: each is made beside its place, and then renamed."""

import contextlib
import os
import shutil
import signal
import sys
import tempfile
import threading
from collections.abc import Iterator, Mapping
from pathlib import Path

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
        scratch = tempfile.TemporaryDirectory(prefix=".tilewright-partial-", dir=folder)
        yield Path(stack.enter_context(scratch))


def write_files(files: Mapping[Path, bytes]) -> None:
    """Replace no file until all are written."""
    with contextlib.ExitStack() as stack:
        moves = []
        for path, data in files.items():
            with writing(path):
                if path.exists() and not path.is_file():
                    path.write_bytes(data)
                    continue
                target = Path(os.path.realpath(path))
                new = stack.enter_context(scratch_in(target.parent)) / "new"
                new.write_bytes(data)
                if target.exists():
                    shutil.copymode(target, new)
                moves.append((path, new, target))
        for path, new, target in moves:
            with writing(path):
                new.replace(target)
