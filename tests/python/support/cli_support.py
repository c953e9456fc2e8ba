"""Runs the command line. Texts are split at spaces, and paths and the items of lists are not."""

import contextlib
import io
import os
import subprocess
import sys
from typing import NamedTuple
from unittest import mock

import pytest

import tilewright as tw
from tilewright import _cli

WITHOUT_TORCH = "import sys; sys.modules['torch'] = None; from tilewright._cli import main; main()"


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


def _words(parts):
    for part in parts:
        words = part.split() if isinstance(part, str) else part
        yield from map(str, words if isinstance(words, list) else [words])


def cli(*parts):
    """Runs it in this process."""
    out, err = io.StringIO(), io.StringIO()
    with (
        mock.patch.object(sys, "argv", ["tilewright", *_words(parts)]),
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
        pytest.raises(SystemExit) as stopped,
    ):
        _cli.main()
    return Outcome(stopped.value.code, out.getvalue(), err.getvalue())


def succeed(*parts):
    """Returns what it printed."""
    result = cli(*parts)
    assert result.status == 0, result.out + result.err
    return result.out


def succeed_alone(*parts, with_torch=False):
    """Likewise in a process of its own, which by default can't import PyTorch."""
    start = ["-m", "tilewright"] if with_torch else ["-c", WITHOUT_TORCH]
    command = [sys.executable, *start, *_words(parts)]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def refusal(*parts):
    """Returns the message of a command that can't use its input."""
    result = cli(*parts)
    assert result.status == 2, result.out
    assert result.err.startswith("error: "), result.err
    return result.err.removeprefix("error: ").removesuffix("\n")


def assert_refused(words, *messages):
    told = refusal(words)
    assert all(message in told for message in messages), told


def in_shell(script):
    """Runs a line of bash, in which `tw` is the command and even root obeys permissions."""
    obey = "setpriv --bounding-set=-dac_override,-dac_read_search" if os.geteuid() == 0 else ""
    define = f'set -o pipefail; tw() {{ {obey} "$0" -m tilewright "$@"; }}'
    command = ["bash", "-c", f"{define}; {script}", sys.executable]
    result = subprocess.run(command, capture_output=True, text=True, check=False, timeout=300)
    return Outcome(result.returncode, result.stdout, result.stderr)


def sum_case(shape=(4, 16), dim=1):
    """Returns an item of a case list."""
    x = {"name": "x", "dtype": "float32", "shape": list(shape)}
    return {"inputs": [x, {"name": "dim", "value": dim}]}


def tiling():
    """Returns a sound one, as `check` reads it."""
    return tw.plan("sum", tw.Spec((64, 512), "float32"), target="ascend910b").to_dict()


def workload(**changes):
    return {"id": "small", "op": "exp", "shape": [4, 16], "dtype": "float32"} | changes


def files_in(folder):
    """Returns every entry, hidden ones too, with a file's bytes."""
    return {
        path.relative_to(folder).as_posix(): path.is_file() and path.read_bytes()
        for path in folder.rglob("*")
    }
