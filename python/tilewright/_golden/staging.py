"""A folder that appears whole or not at all, and never in place of someone's own files."""

import contextlib
import signal
import sys
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path

import tilewright as tw
from tilewright._golden import manifest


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
    for path in sorted(folder.rglob("*")):
        if path not in golden.paths and (path.is_symlink() or not path.is_dir()):
            raise tw.ArgumentError(
                f"{path}: golden didn't write it, and replacing {folder} would lose it. Move it, "
                "or name another --out"
            )


@contextlib.contextmanager
def _unwinding_on_termination() -> Iterator[None]:
    """Let `kill` and a closed terminal clean up, as Ctrl-C does."""
    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGTERM, signal.SIGHUP):
                if signal.getsignal(number) == signal.SIG_DFL:
                    signal.signal(number, lambda caught, _frame: sys.exit(128 + caught))
                    stack.callback(signal.signal, number, signal.SIG_DFL)
        yield


@contextlib.contextmanager
def staged(folder: Path, *, force: bool) -> Iterator[Path]:
    """Yield an empty folder, which is renamed to `folder` if the block ends normally.

    Args:
        folder: Is new or empty. With `force`, it may be a golden folder that nothing was added to.
        force: Whether to replace it.
    """
    try:
        _check_replaceable(folder, force)
        target = folder.resolve()
        beside = next(parent for parent in target.parents if parent.exists())
        with (
            _unwinding_on_termination(),
            tempfile.TemporaryDirectory(prefix=".tilewright-partial-", dir=beside) as scratch,
        ):
            new, old = Path(scratch, "new"), Path(scratch, "old")
            new.mkdir()
            yield new
            _check_replaceable(folder, force)  # A long run leaves time for it to change.
            target.parent.mkdir(parents=True, exist_ok=True)
            try:
                if target.exists():
                    target.rename(old)
                new.rename(target)
            finally:
                if old.exists() and new.exists():
                    old.rename(target)
    except OSError as error:
        raise tw.ArgumentError(f"{folder}: can't be written: {error.strerror or error}") from error
