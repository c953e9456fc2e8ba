"""A file that a command writes is whole, or the old one is intact."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from cli_support import cli, files_in, in_shell, refusal, succeed, workload

pytestmark = pytest.mark.usefixtures("in_scratch")

PLAN = "plan matmul float16:256x256 float16:256x256 --target ascend910b"
TILING_BYTES = 200


@pytest.mark.parametrize(
    "words",
    [
        f"{PLAN} --cube-tiling old.bin --plot old.png",
        f"{PLAN} --plot new.svg",
        "verify golden golden --plot old.png",
        "bench --device cpu --no-peers --workloads list.json --plot old.png",
        "golden exp float32:64x64 --force",
    ],
)
def test_a_full_disk_changes_nothing(tmp_path, words):
    succeed("golden exp float32:4")
    Path("list.json").write_text(json.dumps([workload()]))
    for name in ("old.png", "old.bin"):
        Path(name).write_text("old")
    import matplotlib.font_manager  # noqa: F401, as its cache could not be written under the limit.

    before = files_in(tmp_path)
    result = in_shell(f"ulimit -f 8; tw {words}")
    assert (result.status, result.err.count("\n")) == (2, 1), result.err
    assert ": can't be written: " in result.err
    assert files_in(tmp_path) == before


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_during_a_write_changes_nothing(tmp_path, monkeypatch, number):
    Path("old.bin").write_text("old")
    monkeypatch.setattr(os, "fsync", lambda _: signal.raise_signal(number))
    before = signal.signal(
        number, signal.default_int_handler if number == signal.SIGINT else signal.SIG_DFL
    )
    try:
        assert cli(PLAN, "--cube-tiling old.bin").status == 128 + number
    finally:
        signal.signal(number, before)
    assert files_in(tmp_path) == {"old.bin": b"old"}


def test_links_and_permissions_are_kept():
    Path("old.bin").touch(0o600)
    Path("folder").mkdir(0o700)
    for link, target in {"link": "old.bin", "dangling": "new.bin", "golden": "folder"}.items():
        Path(link).symlink_to(target)
    succeed(PLAN, "--cube-tiling link")
    succeed(PLAN, "--cube-tiling dangling")
    succeed("golden exp float32:4")
    assert all(Path(link).is_symlink() for link in ("link", "dangling", "golden"))
    assert Path("old.bin").stat().st_size == Path("new.bin").stat().st_size == TILING_BYTES
    assert Path("folder/manifest.json").exists()
    Path("usual").touch()
    modes = [Path(name).stat().st_mode & 0o777 for name in ("old.bin", "folder", "new.bin")]
    assert modes == [0o600, 0o700, Path("usual").stat().st_mode & 0o777]


@pytest.mark.parametrize(
    ("setting", "words", "message"),
    [
        ("chmod 444 old.bin", f"{PLAN} --cube-tiling old.bin", "it is read-only"),
        ("chmod 555 golden", f"{PLAN} --cube-tiling golden/new.bin", "golden is read-only"),
        ("chmod 0 golden/inputs", "golden exp float32:8 --force", "Permission denied"),
    ],
)
def test_what_is_protected_stays(tmp_path, setting, words, message):
    succeed("golden exp float32:4")
    Path("old.bin").write_text("old")
    before = files_in(tmp_path)
    result = in_shell(f"{setting}; tw {words}; status=$?; chmod -R u+rwX .; exit $status")
    assert result.status == 2
    assert result.err.endswith(f"{message}\n")
    assert files_in(tmp_path) == before


def test_a_pipe_is_written_and_not_replaced():
    os.mkfifo("pipe")
    with os.fdopen(os.open("pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as pipe:
        succeed(PLAN, "--cube-tiling pipe")
        assert len(pipe.read()) == TILING_BYTES
    assert Path("pipe").is_fifo()


def test_standard_output_is_appended_to():
    printed = succeed(PLAN, "--cube-tiling tiling.bin")
    Path("log").write_text("old")
    command = [sys.executable, "-m", "tilewright", *PLAN.split(), "--cube-tiling", "/dev/stdout"]
    with Path("log").open("ab") as log:
        subprocess.run(command, stdout=log, check=True)
    assert Path("log").read_bytes() == b"old" + Path("tiling.bin").read_bytes() + printed.encode()


def test_the_longest_name():
    succeed(PLAN, "--cube-tiling", "n" * 255)
    succeed("golden exp float32:4 -o", "g" * 255)
    assert sorted(path.name for path in Path().iterdir()) == ["g" * 255, "n" * 255]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (f"{PLAN} --cube-tiling loop", "loop: can't be written: Too many levels"),
        ("golden exp float32:4 -o loop", "loop: can't be written: Too many levels"),
        (f"{PLAN} --cube-tiling {'n' * 256}", "can't be written: File name too long"),
        (f"{PLAN} --plot {'n' * 256}/p.png", "n" * 256),
        (f"{PLAN} --cube-tiling missing/t.bin", "can't be written: No such file"),
        (f"{PLAN} --cube-tiling p.svg --plot ./p.svg", "name the same file"),
    ],
)
def test_names_that_cant_be_written(tmp_path, words, message):
    Path("loop").symlink_to("loop")
    assert message in refusal(words)
    assert files_in(tmp_path) == {"loop": False}
