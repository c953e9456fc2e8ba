"""Tensors in .npy, .npz, .safetensors and raw .bin files, read a chunk at a time.

The formats' libraries read and check the headers. The elements are then read as a stream, since
the libraries would load a whole tensor, or map it and leave its pages resident.
"""

import contextlib
import dataclasses
import functools
import lzma
import math
import re
import stat
import tokenize
import warnings
import zipfile
import zlib
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import IO, Any, TypeAlias

import ml_dtypes
import numpy as np
from numpy.lib import format as npy

import tilewright as tw
from tilewright import _safetensors
from tilewright._arrays import Array
from tilewright._golden import foreign
from tilewright._golden.reorder import in_c_order

DType: TypeAlias = np.dtype[Any]
Shape: TypeAlias = tuple[int, ...]

CONTAINERS = (".npz", ".safetensors")
SUFFIXES = (".npy", ".bin", *CONTAINERS)

# NumPy's files have no name for these, so they hold them as opaque or as integers.
_UNNAMED = {2: np.dtype(ml_dtypes.bfloat16), 1: np.dtype(ml_dtypes.float8_e4m3fn)}
DTYPES = {dtype.name: dtype for dtype in _safetensors.DTYPES.values()}
"""Those that `compare` judges."""

# What NumPy and zipfile raise for a damaged file.
_DAMAGE = (ValueError, TypeError, SyntaxError, tokenize.TokenError, EOFError, RuntimeError)
_ARCHIVE_DAMAGE = (zipfile.BadZipFile, zlib.error, lzma.LZMAError)
# NumPy's own limit would call a structured array of a few hundred fields damaged.
_LONGEST_HEADER = 1 << 20
_OPEN_ARCHIVES = 64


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
                if self.dtype.kind == "b":  # Any byte but 0 is true.
                    chunk = chunk.view(np.uint8) != 0
                yield chunk.byteswap() if self.swapped else chunk


@contextlib.contextmanager
def _reading(location: Location) -> Iterator[None]:
    try:
        yield
    except tw.ArgumentError:
        raise
    except OSError as error:
        raise tw.ArgumentError(f"{location}: {error.strerror or error}") from error
    except (*_DAMAGE, *_ARCHIVE_DAMAGE) as error:
        if location.key is None:
            foreign.refuse(location.path)
        raise tw.ArgumentError(
            f"{location}: truncated, damaged or not a {location.path.suffix} file ({error})"
        ) from error


@contextlib.contextmanager
def keeping_headers() -> Iterator[None]:
    """Wrap all reading. A container's list of tensors is read once, and forgotten afterwards."""
    try:
        yield
    finally:
        _archive.cache_clear()
        _safetensors_header.cache_clear()


@functools.lru_cache(_OPEN_ARCHIVES)
def _archive(path: Path) -> tuple[zipfile.ZipFile, dict[str, zipfile.ZipInfo]]:
    """Return it open, with its tensors. Those that macOS adds when it zips a folder aren't any."""
    archive, members = zipfile.ZipFile(path), {}
    for member in archive.infolist():
        name = member.filename
        if name.lower().endswith(".npy") and not name.rpartition("/")[2].startswith("._"):
            if name[:-4] in members:
                raise tw.ArgumentError(f"{path}: has two tensors named {name[:-4]}")
            members[name[:-4]] = member
    return archive, members


@contextlib.contextmanager
def _open(location: Location) -> Iterator[tuple[IO[bytes], int]]:
    """Yield the bytes of a file or of an archive's member, and their number."""
    size = _size_of(location.path)
    if location.path.suffix.lower() != ".npz":
        with location.path.open("rb") as file:
            yield file, size
        return
    archive, members = _archive(location.path)
    if location.key not in members:
        raise tw.ArgumentError(f"{location.path}: has no tensor {location.key}")
    member = members[location.key]
    try:
        stream = archive.open(member)
    except RuntimeError as error:  # It is encrypted, or compressed by a method that Python lacks.
        cause = "it is encrypted" if member.flag_bits & 1 else str(error).lower()
        raise tw.ArgumentError(f"{location}: can't be unzipped, as {cause}") from error
    with stream:
        yield stream, member.file_size


def _size_of(path: Path) -> int:
    status = path.stat()
    if not stat.S_ISREG(status.st_mode):
        raise tw.ArgumentError(f"{path}: is not a regular file. Save the tensors in one")
    return status.st_size


@functools.cache
def _safetensors_header(path: Path) -> dict[str, _safetensors.Entry]:
    try:
        return _safetensors.read_header(path)
    except ValueError as error:
        if unknown := re.search(r"unknown variant `(.*?)`", str(error)):
            raise _unjudged(Location(path), unknown[1]) from error
        raise


def _unjudged(location: Location, dtype: object) -> tw.ArgumentError:
    return tw.ArgumentError(
        f"{location}: the dtype {dtype} can't be judged. Convert it to one of {', '.join(DTYPES)}"
    )


def locations(path: Path) -> list[Location]:
    """Return the tensors in a file."""
    suffix = path.suffix.lower()
    if suffix in (".npy", ".bin"):
        return [Location(path)]
    with _reading(Location(path)):
        _size_of(path)
        if suffix == ".safetensors":
            return [Location(path, key) for key in sorted(_safetensors_header(path))]
        if suffix == ".npz" and (members := _archive(path)[1]):
            return [Location(path, key) for key in members]
        foreign.refuse(path)
    if suffix == ".npz":
        return []
    raise tw.ArgumentError(f"{path}: a tensor file must end in one of {', '.join(SUFFIXES)}")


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
            foreign.refuse(location.path)
            needed = [name for name, one in (("--dtype", dtype), ("--shape", shape)) if one is None]
            raise tw.ArgumentError(f"{location}: a raw file needs {' and '.join(needed)}")
        else:
            stored = Stored(location, dtype, shape)
    held, wanted = size - stored.offset, math.prod(stored.shape) * stored.dtype.itemsize
    if is_raw(location):
        with _reading(location):
            foreign.refuse(location.path, could_be_raw=held == wanted)
    if held != wanted:
        cause = "truncated" if held < wanted else "too long"
        if is_raw(location):
            cause += ", or of another dtype or shape"
        elif held > wanted:
            cause += ", as when several arrays are saved to one file"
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
    if code not in _safetensors.DTYPES:
        raise _unjudged(location, code)
    return Stored(location, _safetensors.DTYPES[code], shape, offset)


def _npy_header(location: Location, stream: IO[bytes]) -> tuple[Shape, bool, DType]:
    """Version 3 differs from 2 only in the encoding of fields' names."""
    major, minor = npy.read_magic(stream)
    if major not in (1, 2, 3):
        raise tw.ArgumentError(f"{location}: version {major}.{minor} of .npy can't be read")
    read_header = npy.read_array_header_1_0 if major == 1 else npy.read_array_header_2_0
    try:
        with warnings.catch_warnings(action="ignore"):  # Of a header that Python 2 wrote.
            return read_header(stream, _LONGEST_HEADER)
    except ValueError as error:
        _, is_unknown, code = str(error).partition("descr is not a valid dtype descriptor: ")
        if not is_unknown:
            raise
        # NumPy writes a header for float8_e5m2 that it can't read itself.
        raise _unjudged(location, "float8_e5m2" if code[2:-1] == "f1" else code) from error


def _describe_npy(location: Location, stream: IO[bytes], given: DType | None) -> Stored:
    shape, fortran_order, written = _npy_header(location, stream)
    if min(shape, default=0) < 0:
        raise ValueError(f"its shape is {shape}")
    if written.hasobject:
        raise tw.ArgumentError(
            f"{location}: holds pickled Python objects, which are never loaded. To save a dict of "
            "arrays, use np.savez(file, **arrays)"
        )
    if written.names is not None:
        raise tw.ArgumentError(
            f"{location}: holds a structured array, whose dtype can't be judged. Save each field "
            "as a tensor of its own"
        )
    dtype: DType = written.newbyteorder("=")
    meant = _UNNAMED.get(dtype.itemsize)
    if meant is not None and dtype.kind in "Viu":
        if given is not None and given == meant:
            dtype = meant
        elif dtype.kind == "V":
            but = "" if given is None else f", not {given}"
            others = ". The other 1-byte types of ml_dtypes look the same, and can't be judged"
            raise tw.ArgumentError(
                f"{location}: its dtype has {dtype.itemsize} bytes and no name, which is how NumPy "
                f"saves {meant}{but}. If it is that, pass --dtype {meant}"
                + (others if dtype.itemsize == 1 else "")
            )
    if dtype.name not in DTYPES:
        raise _unjudged(location, dtype)
    return Stored(location, dtype, shape, stream.tell(), fortran_order, not written.isnative)
