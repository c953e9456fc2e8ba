"""Tensors in .npy, .npz, .safetensors and raw .bin files, read a chunk at a time.

The formats' libraries read and check the headers. The elements are then read as a stream, since
the libraries would load a whole tensor, or map it and leave its pages resident.
"""

import contextlib
import dataclasses
import math
import re
import tokenize
import zipfile
import zlib
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import IO, Any

import ml_dtypes
import numpy as np
from numpy.lib import format as npy

import tilewright as tw
from tilewright._arrays import Array
from tilewright._golden.reorder import in_c_order

type DType = np.dtype[Any]
type Shape = tuple[int, ...]

CONTAINERS = (".npz", ".safetensors")
SUFFIXES = (".npy", ".bin", *CONTAINERS)

# NumPy's files have no name for these, so they hold them as opaque or as integers.
_UNNAMED = {"BF16": np.dtype(ml_dtypes.bfloat16), "F8_E4M3": np.dtype(ml_dtypes.float8_e4m3fn)}
_SAFETENSORS_DTYPES: dict[str, DType] = {
    "BOOL": np.dtype(bool),
    **{f"{kind}{8 * n}": np.dtype(f"{kind.lower()}{n}") for kind in "IU" for n in (1, 2, 4, 8)},
    **{f"F{8 * n}": np.dtype(f"f{n}") for n in (2, 4, 8)},
    **_UNNAMED,
}
DTYPES = {dtype.name: dtype for dtype in _SAFETENSORS_DTYPES.values()}
"""Those that `compare` judges."""

# What NumPy and zipfile raise for a damaged file.
_DAMAGE = (ValueError, TypeError, SyntaxError, tokenize.TokenError, EOFError, RuntimeError)


@dataclasses.dataclass(frozen=True)
class Location:
    """A file, and in a container the tensor's name."""

    path: Path
    key: str | None = None

    def __str__(self) -> str:
        return str(self.path) if self.key is None else f"{self.path}[{self.key}]"


@dataclasses.dataclass(frozen=True)
class Stored:
    """A tensor whose file is known to have its size."""

    location: Location
    dtype: DType
    shape: Shape
    offset: int = 0
    fortran_order: bool = False
    swapped: bool = False

    def chunks(self, elements: int) -> Generator[Array]:
        """Yield the elements in C order, as flat arrays of this many and a shorter last one."""
        size = math.prod(self.shape)
        with _reading(self.location), contextlib.ExitStack() as stack:
            stream, _ = stack.enter_context(_open(self.location))
            if isinstance(stream, zipfile.ZipExtFile):
                stream.read(self.offset)  # Seeking would turn its checksum off.
            else:
                stream.seek(self.offset)
            if self.fortran_order and len(self.shape) > 1:
                stream = stack.enter_context(in_c_order(stream, self.shape, self.dtype.itemsize))
            for start in range(0, size, elements):
                count = min(elements, size - start)
                chunk = np.frombuffer(stream.read(count * self.dtype.itemsize), self.dtype, count)
                yield chunk.byteswap() if self.swapped else chunk


@contextlib.contextmanager
def _reading(location: Location) -> Iterator[None]:
    try:
        yield
    except tw.ArgumentError:
        raise
    except OSError as error:
        raise tw.ArgumentError(f"{location}: {error.strerror or error}") from error
    except (*_DAMAGE, zipfile.BadZipFile, zlib.error) as error:
        raise tw.ArgumentError(
            f"{location}: truncated, damaged or not a {location.path.suffix} file ({error})"
        ) from error


@contextlib.contextmanager
def _open(location: Location) -> Iterator[tuple[IO[bytes], int]]:
    """Yield the bytes of a file or of an archive's member, and their number."""
    if location.path.suffix.lower() == ".npz":
        with zipfile.ZipFile(location.path) as archive:
            if f"{location.key}.npy" not in archive.namelist():
                raise tw.ArgumentError(f"{location.path}: has no tensor {location.key}")
            member = archive.getinfo(f"{location.key}.npy")
            with archive.open(member) as stream:
                yield stream, member.file_size
    else:
        with location.path.open("rb") as stream:
            yield stream, location.path.stat().st_size


def _safetensors_header(path: Path) -> dict[str, tuple[str, Shape, int]]:
    """Return each tensor's dtype code, shape and offset. The format allows no gap between them."""
    from safetensors import SafetensorError, safe_open

    found, offset = {}, path.stat().st_size
    opener: Any = safe_open
    try:
        with opener(path, "numpy") as file:
            for key in reversed(file.offset_keys()):
                tensor = file.get_slice(key)
                code, shape = tensor.get_dtype(), tuple(tensor.get_shape())
                bits = re.search(r"\d+", code)
                offset -= math.prod(shape) * (int(bits[0]) if bits else 8) // 8
                found[key] = code, shape, offset
    except SafetensorError as error:
        raise ValueError(error) from error
    return found


def locations(path: Path) -> list[Location]:
    """Return the tensors in a file."""
    suffix = path.suffix.lower()
    if suffix not in SUFFIXES:
        raise tw.ArgumentError(f"{path}: a tensor file must end in one of {', '.join(SUFFIXES)}")
    with _reading(Location(path)):
        if suffix == ".safetensors":
            return [Location(path, key) for key in sorted(_safetensors_header(path))]
        if suffix == ".npz":
            with zipfile.ZipFile(path) as archive:
                names = archive.namelist()
            return [Location(path, name[:-4]) for name in names if name.endswith(".npy")]
    return [Location(path)]


def is_raw(location: Location) -> bool:
    """Return whether the file tells neither dtype nor shape."""
    return location.path.suffix.lower() == ".bin"


def describe(location: Location, dtype: DType | None, shape: Shape | None) -> Stored:
    """Read a tensor's header. `dtype` and `shape` stand in for what its file can't tell."""
    with _reading(location), _open(location) as (stream, size):
        if location.path.suffix.lower() == ".safetensors":
            return _describe_safetensors(location)
        if not is_raw(location):
            stored = _describe_npy(location, stream, dtype)
        elif dtype is None or shape is None:
            needed = [name for name, one in (("--dtype", dtype), ("--shape", shape)) if one is None]
            raise tw.ArgumentError(f"{location}: a raw file needs {' and '.join(needed)}")
        else:
            stored = Stored(location, dtype, shape)
    held, wanted = size - stored.offset, math.prod(stored.shape) * stored.dtype.itemsize
    if held != wanted:
        cause = "truncated" if held < wanted else "too long"
        cause += ", or of another dtype or shape" if is_raw(location) else ""
        raise tw.ArgumentError(
            f"{location}: {cause}: it has {held} bytes of data, and the size of {stored.dtype} "
            f"{list(stored.shape)} is {wanted}"
        )
    return stored


def _describe_safetensors(location: Location) -> Stored:
    header = _safetensors_header(location.path)
    if location.key not in header:
        raise tw.ArgumentError(f"{location.path}: has no tensor {location.key}")
    code, shape, offset = header[location.key]
    if code not in _SAFETENSORS_DTYPES:
        raise tw.ArgumentError(f"{location}: the dtype {code} can't be judged")
    return Stored(location, _SAFETENSORS_DTYPES[code], shape, offset)


def _describe_npy(location: Location, stream: IO[bytes], given: DType | None) -> Stored:
    is_first = npy.read_magic(stream) == (1, 0)
    read_header = npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0
    shape, fortran_order, written = read_header(stream)
    if min(shape, default=0) < 0:
        raise ValueError(f"its shape is {shape}")
    if written.hasobject:
        raise tw.ArgumentError(f"{location}: holds pickled Python objects, which are never loaded")
    dtype: DType = written.newbyteorder("=")
    meant = {one.itemsize: one for one in _UNNAMED.values()}.get(dtype.itemsize)
    if meant is not None and dtype.kind in "Viu" and dtype.names is None:
        if given is not None and given == meant:
            dtype = meant
        elif dtype.kind == "V":
            but = "" if given is None else f", not {given}"
            raise tw.ArgumentError(
                f"{location}: its dtype has {dtype.itemsize} bytes and no name, which is how NumPy "
                f"saves {meant}{but}. If it is that, pass --dtype {meant}"
            )
    if dtype.name not in DTYPES:
        raise tw.ArgumentError(f"{location}: the dtype {dtype} can't be judged")
    return Stored(location, dtype, shape, stream.tell(), fortran_order, not written.isnative)


def write(stem: Path, suffix: str, tensors: dict[str, Array]) -> dict[str, Path]:
    """Write one container, or a folder with a file for each tensor. Return each one's file."""
    tensors = {name: np.asarray(tensor, order="C") for name, tensor in tensors.items()}
    if not tensors:
        return {}
    if suffix in CONTAINERS:
        path = stem.with_suffix(suffix)
        if suffix == ".npz":
            np.savez(path, **tensors)
        else:
            from safetensors.numpy import save

            path.write_bytes(save(tensors))
        return dict.fromkeys(tensors, path)
    stem.mkdir()
    paths = {name: stem / f"{name}{suffix}" for name in tensors}
    for name, tensor in tensors.items():
        if suffix == ".npy":
            np.save(paths[name], tensor, allow_pickle=False)
        else:
            paths[name].write_bytes(tensor.reshape(-1).view(np.uint8))
    return paths
