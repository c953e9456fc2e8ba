"""Exit status 1 means a wrong result, and nothing else does."""

import contextlib
import io
import json
import os
import sys
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
from cli_support import cli, in_shell, refusal, sum_case, tiling, workload

import tilewright as tw
from tilewright import _cli

pytestmark = pytest.mark.usefixtures("in_scratch", "inputs")

# With the status that each has when its output is read.
COMMANDS = {
    "--help": 0,
    "--version": 0,
    "plan --help": 0,
    "plan exp float32:4": 0,
    "plan exp float32:4 --json": 0,
    "check sound.json": 0,
    "check broken.json --json": 1,
    "golden Sum.json": 0,
    "verify ones.npy ones.npy": 0,
    "verify zeros.npy ones.npy": 1,
    "audit kernel.cu": 0,
    "audit kernel.cu --tier 1": 1,
    "bench --no-peers --workloads list.json": 0,
}


@pytest.fixture
def inputs():
    for name, value in {
        "sound": tiling(),
        "broken": tiling() | {"cores": 1000},
        "Sum": sum_case(),
        "list": [workload()],
    }.items():
        Path(f"{name}.json").write_text(json.dumps(value))
    np.save("ones", np.ones(4, np.float32))
    np.save("zeros", np.zeros(4, np.float32))
    Path("kernel.cu").write_text("__global__ void f(float* x) { x[0] = __expf(x[0]); }")


def printing_to(stream, words, monkeypatch):
    """Returns the status, and what went to standard error."""
    monkeypatch.setattr(sys, "argv", ["tilewright", *words.split()])
    with (
        contextlib.redirect_stdout(stream),
        contextlib.redirect_stderr(io.StringIO()) as err,
        pytest.raises(SystemExit) as stopped,
    ):
        _cli.main()
    return stopped.value.code, err.getvalue()


@pytest.mark.parametrize(("words", "status"), COMMANDS.items())
def test_a_reader_that_has_left_changes_no_verdict(words, status, monkeypatch):
    reading, writing = os.pipe()
    os.close(reading)
    with os.fdopen(writing, "w") as pipe:
        assert printing_to(pipe, words, monkeypatch) == (status, "")


@pytest.mark.parametrize("words", COMMANDS)
def test_lost_output_is_an_error(words, monkeypatch):
    with Path("/dev/full").open("w") as full:
        assert printing_to(full, words, monkeypatch) == (
            2,
            "error: standard output can't be written: No space left on device\n",
        )


@pytest.mark.parametrize(("words", "status"), COMMANDS.items())
def test_output_in_ascii(words, status, monkeypatch):
    with Path("out").open("w", encoding="ascii") as out:
        assert printing_to(out, words, monkeypatch) == (status, "")
    assert Path("out").read_text("ascii")


@pytest.mark.parametrize(
    ("script", "status", "error"),
    [
        ("tw plan exp float32:4 --json > /dev/full", 2, "No space left on device"),
        ("tw --version >&-", 2, "Bad file descriptor"),
        ("tw check missing.json 2> /dev/full", 2, ""),
        ("tw no-such-command 2>&-", 2, ""),
        ("tw verify ones.npy ones.npy | true", 0, ""),
        ("tw verify zeros.npy ones.npy | true", 1, ""),
        ("cp sound.json é; LC_ALL=C PYTHONUTF8=0 tw check é", 0, ""),
    ],
)
def test_in_a_shell(script, status, error):
    result = in_shell(script)
    assert result.status == status
    assert result.err == (error and f"error: standard output can't be written: {error}\n")


@pytest.mark.parametrize("words", ["check", "golden --cases", "bench --workloads"])
@pytest.mark.parametrize(
    ("name", "cause"),
    [("loop", "Too many levels"), (".", "Is a directory"), ("n" * 300, "File name too long")],
)
def test_a_file_that_cant_be_read(words, name, cause):
    Path("loop").symlink_to("loop")
    assert refusal(words, name).startswith(f"{name}: {cause}")


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (MemoryError(), "out of memory"),
        (MemoryError("Unable to allocate 8 GiB"), "out of memory: Unable to allocate 8 GiB"),
        (BrokenPipeError(32, "Broken pipe", "name"), "name: Broken pipe"),
    ],
)
def test_errors_of_the_system(monkeypatch, error, message):
    monkeypatch.setattr(tw, "plan", Mock(side_effect=error))
    assert refusal("plan exp float32:4") == message


@pytest.mark.parametrize("error", [EOFError, KeyError])
def test_a_bug_is_no_wrong_result(monkeypatch, error):
    monkeypatch.setattr(tw, "plan", Mock(side_effect=error))
    result = cli("plan exp float32:4")
    assert result.status == 2
    assert result.err.startswith("Traceback")
