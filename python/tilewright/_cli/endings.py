"""Turns trouble into one line and exit status 2, so that 1 only ever means a wrong result."""

import contextlib
import errno
import io
import os
import sys
import traceback
from collections.abc import Iterator
from typing import Any, NoReturn, TextIO

import typer
from typer.core import TyperGroup

import tilewright as tw
from tilewright._cli.output import complain
from tilewright._text import escaped

_UsageError: Any = typer.BadParameter.__base__  # Typer has no public name for it.


def _refuse(message: object) -> NoReturn:
    complain(message)
    sys.exit(2)


class Commands(TyperGroup):
    """Handles a command's errors before Typer does, which would exit with 1 for some."""

    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except typer.Exit:
            raise
        except _UsageError as error:
            error.message = escaped(error.message)
            raise
        except (tw.ArgumentError, tw.DeviceError) as error:
            _refuse(error)
        except MemoryError as error:
            _refuse(f"out of memory: {error}".removesuffix(": "))
        except OSError as error:
            _refuse(f"{error.filename}: {error.strerror}" if error.filename else error)
        except Exception:  # A bug of ours says nothing about the user's kernel.
            traceback.print_exc()
            sys.exit(2)


class _Outlet(io.TextIOBase):
    """A standard stream that takes any character, and drops what follows a failure."""

    def __init__(self, stream: TextIO | None) -> None:
        self._stream = stream
        self.failure: OSError | None = None

    @property
    def encoding(self) -> str:  # type: ignore[override]
        return getattr(self._stream, "encoding", None) or "utf-8"

    def isatty(self) -> bool:
        return self._stream is not None and self._stream.isatty()

    def write(self, text: str) -> int:
        data = text.encode(self.encoding, "backslashreplace")
        if self._stream is not None:
            try:
                self._stream.write(data.decode(self.encoding))
                self._stream.flush()
            except OSError as error:
                with contextlib.suppress(OSError):
                    self._stream.close()  # Or Python would flush it again at exit.
                self._stream, self.failure = None, error
        elif text and self.failure is None:  # It was closed from the start.
            self.failure = OSError(errno.EBADF, os.strerror(errno.EBADF))
        return len(text)


@contextlib.contextmanager
def guarding_streams() -> Iterator[None]:
    """Let a command run on to its verdict, whatever becomes of its output.

    A reader that leaves early, as `head` does, has what it wanted. Other lost output is an error.
    """
    out, err = _Outlet(sys.stdout), _Outlet(sys.stderr)
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        try:
            yield
        except SystemExit as ending:
            if ending.code in (0, 1) and out.failure and out.failure.errno != errno.EPIPE:
                _refuse(f"standard output can't be written: {out.failure.strerror}")
            raise
