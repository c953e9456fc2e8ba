"""Says what a file is, when it isn't what its name promises or is of a kind that isn't read."""

import re
from pathlib import Path

import tilewright as tw

SUFFIXES = (".pt", ".pth", ".ckpt", ".pkl", ".h5", ".hdf5", ".mat", ".gguf", ".npy.gz", ".bin.gz")
"""Of other files that people keep tensors in."""

_HEAD_BYTES = 256
_SAVE = "Save the tensors with np.save or safetensors"
_PICKLED = f"which is a pickle, and pickles are never loaded. {_SAVE}"
_LFS_POINTER = rb"version https://(git-lfs|hawser)\.github\.com/spec/"
# How a file begins, the suffix under which it is read, and what to say. The first match counts.
_KINDS = [
    (_LFS_POINTER, "", "is a Git LFS pointer, and not the data. Run `git lfs pull`"),
    (rb"/annex/objects/", "", "is a git-annex pointer, and not the data. Run `git annex get`"),
    (rb"\x00\x05\x16\x07", "", "is metadata that macOS keeps for the file of this name without ._"),
    (rb"PK\x03\x04.*data\.pkl", "", f"was written by torch.save, {_PICKLED}"),
    (rb"\x80.{1,10}\x8a\nl\xfc\x9cF\xf9", "", f"was written by torch.save, {_PICKLED}"),
    (
        rb"\x80[\x02\x03][c}\](]|\x80[\x04\x05]\x95",
        "",
        f"is pickled, and so is never loaded. {_SAVE}",
    ),
    (rb"\x93NUMPY", ".npy", "is a .npy file. Give it that suffix"),
    (rb"PK\x03\x04", ".npz", "is a zip archive. If np.savez wrote it, give it the suffix .npz"),
    (rb'.{4}\x00{4}\{"', ".safetensors", "is a .safetensors file. Give it that suffix"),
    (rb"\x1f\x8b\x08|\xfd7zXZ|\x28\xb5\x2f\xfd|BZh\d1AY", "", "is compressed. Unpack it first"),
    (rb"\x89HDF|MATLAB \d|GGUF", "", f"is an HDF5, MATLAB or GGUF file, which isn't read. {_SAVE}"),
    (rb"(?i)\s*<(!doctype html|html)", "", "is a web page, as a failed download leaves"),
]


def refuse(path: Path, *, could_be_raw: bool = False) -> None:
    """Raise if a file is of a known kind that its suffix doesn't name.

    Raw data can begin with any few bytes, so if it `could_be_raw`, only a long signature counts.
    """
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
    for signature, suffix, message in _KINDS[:1] if could_be_raw else _KINDS:
        if re.match(signature, head, re.DOTALL):
            if not suffix or suffix != path.suffix.lower():
                raise tw.ArgumentError(f"{path}: {message}")
            return
