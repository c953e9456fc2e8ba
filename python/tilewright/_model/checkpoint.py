"""A model's folder, and the tensors in its safetensors files."""

import hashlib
import math
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from tilewright import _safetensors
from tilewright._arrays import Array
from tilewright._core import ArgumentError
from tilewright._json import read_json

INDEX = "model.safetensors.index.json"
SIDE_FILES = (
    "generation_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "chat_template.jinja",
)
"""Those beside the config and the weights that a model may have, and that saving copies."""

Progress: TypeAlias = Callable[[int, int], object]
"""Is told how much is done, and of how much."""


class Source:
    """A folder, or a model on the Hugging Face hub, whose small files are fetched first."""

    def __init__(self, name: str | os.PathLike[str]) -> None:
        self._name, self._is_local = str(name), Path(name).is_dir()
        if Path(name).is_file():
            raise ArgumentError(f"{name}: is a file. Name the folder that has config.json")
        is_path = not isinstance(name, str) or name.startswith((".", "/", "~"))
        if is_path and not self._is_local:
            raise ArgumentError(f"{name}: there is no such folder")
        self.folder = Path(name) if self._is_local else self._fetch(["config.json", *SIDE_FILES])

    def checkpoint(self) -> "Checkpoint":
        """Return the weights, which may have to be downloaded."""
        if not self._is_local:
            self._fetch(
                [INDEX, "model*.safetensors", "gptq_model*.safetensors"], revision=self.folder.name
            )
        return Checkpoint(self.folder)

    def _fetch(self, patterns: list[str], revision: str | None = None) -> Path:
        import huggingface_hub
        from huggingface_hub.utils.tqdm import tqdm

        class Silent(tqdm):
            def __init__(self, *args: Any, **options: Any) -> None:
                super().__init__(*args, **options | {"disable": True})  # type: ignore[no-untyped-call]

        is_long = revision is not None and not any(self.folder.glob("*.safetensors"))
        bars = tqdm if is_long and sys.stderr.isatty() else Silent
        try:
            return Path(
                huggingface_hub.snapshot_download(
                    self._name, revision=revision, allow_patterns=patterns, tqdm_class=bars
                )
            )
        except Exception as error:  # The hub's client has many kinds, of several libraries.
            cause = str(error).strip().partition("\n")[0]
            raise ArgumentError(
                f"{self._name}: is no folder, and can't be had from the hub: {cause}"
            ) from error


def read_object(path: Path, *, required: bool = True) -> dict[str, Any]:
    """Return a JSON file's object, or an empty one for an absent file that isn't required."""
    value = read_json(path) if required or path.exists() else {}
    if not isinstance(value, dict):
        raise ArgumentError(f"{path}: must hold a JSON object")
    return value


def _files_in(folder: Path) -> list[Path]:
    if (folder / "model.safetensors").exists():
        return [folder / "model.safetensors"]
    if not (folder / INDEX).exists():
        if files := sorted(folder.glob("[!.]*.safetensors")):
            return files
        pickled = any(folder.glob("*.bin")) or any(folder.glob("*.pt*"))
        hint = ". Pickled weights aren't read, as they can run code" if pickled else ""
        raise ArgumentError(f"{folder}: has no .safetensors file{hint}")
    places = read_object(folder / INDEX).get("weight_map")
    if not isinstance(places, dict) or not all(
        isinstance(name, str) and name == Path(name).name and name.isprintable()
        for name in places.values()
    ):
        raise ArgumentError(f"{folder / INDEX}: weight_map must name files of its own folder")
    return [folder / name for name in sorted(set(places.values()))]


class Checkpoint:
    """Reads one tensor at a time, and remembers which it has read."""

    def __init__(self, folder: Path, files: Sequence[Path] | None = None) -> None:
        self.folder = folder
        self._entries: dict[str, tuple[Path, _safetensors.Entry]] = {}
        self._files = files or _files_in(folder)
        for path in self._files:
            if not path.is_file():
                raise ArgumentError(f"{path}: this file of the model's weights is missing")
            try:
                header = _safetensors.read_header(path)
            except (ValueError, OSError) as error:
                raise ArgumentError(f"{path}: is cut short or damaged: {error}") from error
            for name, entry in header.items():
                if self._entries.setdefault(name, (path, entry))[0] != path:
                    raise ArgumentError(f"{path}: has {name}, and so has {self._entries[name][0]}")
        self.unread = set(self._entries)

    def __contains__(self, name: str) -> bool:
        return name in self._entries

    @property
    def nbytes(self) -> int:
        """Of all the files."""
        return sum(path.stat().st_size for path in self._files)

    @property
    def identity(self) -> tuple[tuple[int, ...], ...]:
        """Is equal for two checkpoints on one machine only if they are the same files."""
        found = (path.stat() for path in self._files)
        return tuple((one.st_dev, one.st_ino, one.st_mtime_ns) for one in found)

    def fail(self, name: str, problem: str) -> ArgumentError:
        """Return an error about a tensor."""
        place = self._entries[name][0] if name in self else self.folder
        return ArgumentError(f"{place}: {name} {problem}")

    def dtype(self, name: str) -> str:
        """Return the name of a tensor's dtype."""
        if name not in self:
            raise self.fail(name, "is missing")
        code = self._entries[name][1].code
        return _safetensors.DTYPES[code].name if code in _safetensors.DTYPES else code

    def shape(self, name: str) -> tuple[int, ...]:
        """Return a tensor's shape."""
        self.dtype(name)
        return self._entries[name][1].shape

    def check(self, name: str, dtypes: tuple[str, ...], *shapes: tuple[int, ...]) -> None:
        """Raise unless a tensor has one of these dtypes and shapes."""
        if (dtype := self.dtype(name)) not in dtypes:
            raise self.fail(name, f"must be {' or '.join(dtypes)}, and is {dtype}")
        if (shape := self.shape(name)) not in shapes:
            raise self.fail(
                name, f"has shape {list(shape)}, and the config needs {list(shapes[0])}"
            )

    def read(
        self,
        name: str,
        dtypes: tuple[str, ...],
        *shapes: tuple[int, ...],
        span: range | None = None,
        axis: int = 0,
    ) -> Array:
        """Return a tensor, which must have one of these dtypes and shapes.

        With a span, it is taken to have the first shape, and only that part of an axis is read.
        """
        self.check(name, dtypes, *shapes)
        dtype, (path, (_, shape, offset)) = self.dtype(name), self._entries[name]
        self.unread.discard(name)
        starts, size = [offset], np.dtype(dtype).itemsize
        if span is not None:
            shape = shapes[0]
        if span is not None and len(span) < shape[axis]:
            step = math.prod(shape[axis + 1 :]) * size
            lines = range(math.prod(shape[:axis]))
            starts = [offset + (line * shape[axis] + span.start) * step for line in lines]
            shape = (*shape[:axis], len(span), *shape[axis + 1 :])
        values = np.empty((len(starts), math.prod(shape) * size // len(starts)), np.uint8)
        with path.open("rb", buffering=0) as file:
            for start, run in zip(starts, values, strict=True):
                file.seek(start)
                while len(run):
                    if not (count := file.readinto(run.data)):
                        raise self.fail(name, "is cut short")
                    run = run[count:]
        return values.view(dtype).reshape(shape)

    def digest(self, name: str) -> str:
        """Return a hash of a tensor, which is read a piece at a time."""
        path, (code, shape, offset) = self._entries[name]
        digest = hashlib.sha256(f"{code} {shape}".encode())
        left = math.prod(shape) * _safetensors.DTYPES.get(code, np.dtype("u1")).itemsize
        with path.open("rb") as file:
            file.seek(offset)
            while piece := file.read(min(left, 1 << 24)):
                digest.update(piece)
                left -= len(piece)
        return digest.hexdigest()
