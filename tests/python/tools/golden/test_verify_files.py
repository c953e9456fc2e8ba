"""`tilewright verify` reads tensor files as people save them, or says why it doesn't."""

import gzip
import io
import json
import os
import zipfile
from pathlib import Path
from unittest import mock
from xml.etree import ElementTree

import numpy as np
import pytest
import safetensors
from cli_support import assert_refused, cli, in_shell, refusal, succeed
from numpy.lib import format as npy
from safetensors.numpy import save, save_file

Y = np.arange(12, dtype=np.float32).reshape(3, 4)
POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 176\n"


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("y.npy", Y)
    return tmp_path


def written(write, *arguments, **options):
    stream = io.BytesIO()
    write(stream, *arguments, **options)
    return stream.getvalue()


def zipped(members, method=zipfile.ZIP_DEFLATED):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", method) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return stream.getvalue()


def with_safetensors_dtype(code, size):
    header = json.dumps({"y": {"dtype": code, "shape": [3, 4], "data_offsets": [0, size]}})
    return len(header).to_bytes(8, "little") + header.encode() + bytes(size)


NPY = written(np.save, Y)
READ = {
    "version2.npy": written(npy.write_array, Y, (2, 0)),
    "version3.npy": written(npy.write_array, Y, (3, 0)),
    "python2.npy": NPY.replace(b"(3, 4), }  ", b"(3L, 4L), }"),
    "big_endian.npy": written(np.save, Y.astype(">f2")),
    "UPPER.NPY": NPY,
    "UPPER.NPZ": written(np.savez, Y),
    "UPPER.SAFETENSORS": save({"y": Y}, {"format": "pt"}),
    "UPPER.BIN": Y.tobytes(),
    "finder.npz": zipped({"out/Y.NPY": NPY, "__MACOSX/out/._Y.NPY": b"", "out/.DS_Store": b""}),
    "lzma.npz": zipped({"y.npy": NPY}, zipfile.ZIP_LZMA),
    os.fsdecode(b"caf\xe9.safetensors"): save({"y": Y}),
}
REFUSED = {
    "e5m2.npy": (written(np.save, Y.astype("float8_e5m2")), "dtype float8_e5m2 can't be judged"),
    "e5m2.npz": (written(np.savez, Y.astype("float8_e5m2")), "dtype float8_e5m2 can't be judged"),
    "int4.npy": (written(np.save, Y.astype("int4")), "other 1-byte types of ml_dtypes"),
    "fields.npy": (written(np.save, np.zeros(3, "f4," * 900)), "a structured array"),
    "dict.npy": (written(np.save, {"y": Y}), "np.savez(file, **arrays)"),
    "dates.npy": (written(np.save, np.zeros(3, "M8[s]")), "datetime64[s] can't be judged"),
    "appended.npy": (NPY * 2, "several arrays"),
    "later.npy": (NPY.replace(b"NUMPY\1", b"NUMPY\4"), "version 4.0"),
    "f4.safetensors": (with_safetensors_dtype("F4", 6), "dtype F4 can't be judged"),
    "later.safetensors": (with_safetensors_dtype("I3", 12), "dtype I3 can't be judged"),
    "savez.npy": (written(np.savez, Y), "give it the suffix .npz"),
    "save.npz": (NPY, "is a .npy file"),
    "save.bin": (NPY, "is a .npy file"),
    "tensors.bin": (save({"y": Y}), "is a .safetensors file"),
    "y.npy.gz": (gzip.compress(NPY), "is compressed"),
    "._y.npy": (b"\0\5\x16\7\0\2\0\0Mac OS X", "macOS"),
    "page.safetensors": (b"<!DOCTYPE html>\n<html>", "a web page"),
    **{f"lfs.{end}": (POINTER, "Git LFS pointer") for end in ["npy", "npz", "safetensors", "bin"]},
}


@pytest.mark.parametrize("name", READ, ids=ascii)
def test_file_is_read(name):
    Path(name).write_bytes(READ[name])
    options = "--dtype float32" if "BIN" in name else ""
    assert "0 of 12 differ" in succeed("verify", [name], "y.npy", options)


@pytest.mark.parametrize("name", REFUSED)
def test_file_is_refused_for_its_true_cause(name):
    data, cause = REFUSED[name]
    Path(name).write_bytes(data)
    for words in [f"{name} y.npy", f"y.npy {name} --dtype float32"]:
        told = refusal(f"verify {words}")
        assert told.startswith(name)
        assert cause in told
        assert "damaged" not in told


@pytest.mark.parametrize("name", ["a.pt", "a.bin", "a.npy", "a.npz", "a.safetensors"])
@pytest.mark.parametrize("is_zip", [True, False])
def test_torch_save_is_named(name, is_zip):
    torch = pytest.importorskip("torch")
    torch.save(torch.from_numpy(Y), name, _use_new_zipfile_serialization=is_zip)
    assert_refused(f"verify {name} y.npy --dtype float32", f"{name}: was written by torch.save")


def test_raw_data_may_begin_like_another_format():
    codes = np.frombuffer(b"\x1f\x8b\x08\x00", np.int8)
    codes.tofile("a.bin"), np.save("e.npy", codes)
    succeed("verify a.bin e.npy --dtype int8")


def test_any_byte_but_zero_is_true():
    np.save("a.npy", np.uint8([0, 255, 2]).view(bool)), np.save("e.npy", [False, True, True])
    assert "0 of 3 differ" in succeed("verify a.npy e.npy")


def test_encrypted_archive_and_pipe():
    data = bytearray(zipped({"y.npy": NPY}))
    data[data.rindex(b"PK\1\2") + 8] |= 1
    Path("a.npz").write_bytes(data)
    assert_refused("verify a.npz y.npy", "a.npz[y]: can't be unzipped, as it is encrypted")
    os.mkfifo("pipe.npy")
    assert_refused("verify pipe.npy y.npy", "pipe.npy: is not a regular file")


def test_full_temporary_folder_is_named(here):
    np.save("fortran.npy", np.zeros((300, 400)).T)
    result = in_shell(f"ulimit -f 8; TMPDIR={here} tw verify fortran.npy fortran.npy")
    assert (result.status, result.err) == (2, f"error: {here}: can't be written: File too large\n")


def test_untidy_folders(here):
    for folder in (here / "a", here / "e"):
        folder.mkdir()
        for name, data in {"y.npy": NPY, "._y.npy": b"", ".DS_Store": b"", "log.txt": b""}.items():
            (folder / name).write_bytes(data)
        (folder / "loop").symlink_to(".")
    (here / "e/scale.pt").write_bytes(zipped({"scale/data.pkl": b""}))
    assert succeed("verify a e").splitlines()[2:] == [
        "e/scale.pt: ignored, as files of its kind aren't read",
        "1 passed, 0 failed",
    ]
    (here / "e/y.npy").unlink()
    assert_refused("verify a e", "e/scale.pt: was written by torch.save")


def test_each_container_is_listed_once():
    tensors = {f"layer{number}": Y for number in range(50)}
    np.savez("a.npz", **tensors), save_file(tensors, "e.safetensors")
    with (
        mock.patch.object(zipfile, "ZipFile", wraps=zipfile.ZipFile) as zips,
        mock.patch.object(safetensors, "safe_open", wraps=safetensors.safe_open) as opens,
    ):
        assert succeed("verify a.npz e.safetensors").endswith("50 passed, 0 failed\n")
    assert (zips.call_count, opens.call_count) == (1, 1)


@pytest.mark.parametrize("suffix", ["npz", "safetensors"])
def test_keys_stay_text(suffix):
    key = "$x\n1 passed\x1b[0m:smile:<"
    for name, array in {"a": Y + 1, "e": Y}.items():
        data = save({key: array}) if suffix == "safetensors" else written(np.savez, **{key: array})
        Path(f"{name}.{suffix}").write_bytes(data)
    result = cli(f"verify a.{suffix} e.{suffix} --plot p.svg")
    assert result.out.startswith(r"$x\n1 passed\x1b[0m:smile:<: FAILED")
    assert (result.status, "\x1b" in result.out) == (1, False)
    assert ElementTree.parse("p.svg").getroot().tag.endswith("svg")
