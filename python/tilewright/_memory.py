"""Memory for the objects that own theirs: packed weights, caches and models."""

import math
import re
import sys
from typing import Any

import numpy as np

from tilewright import _core
from tilewright._arrays import Array, torch_dtype

_ALIGNMENT = 64


def device_of(array: Array) -> str:
    """Return a name such as "cpu" or "cuda:0"."""
    return str(getattr(array, "device", "cpu"))


def described(array: Array) -> Any:
    """Return what has an array's shape and dtype."""
    return getattr(array, "spec", array)


def device_named(op: str, device: Any) -> tuple[str, int | None]:
    """Return the full name of a device that can be used, and its index if it is a GPU."""
    match = re.fullmatch(r"cpu|cuda(?::(\d+))?", str(device))
    if match is None:
        raise _core.ArgumentError(f"{op}: device must be 'cpu' or 'cuda', got {device!r}")
    if match[0] == "cpu":
        return "cpu", None
    torch, count = sys.modules.get("torch"), _core.cuda_device_count()
    gpu = int(match[1] or (torch.cuda.current_device() if torch and count else 0))
    if gpu >= count:
        raise _core.DeviceError(f"{op}: cuda:{gpu} can't be used: there are {count} GPUs")
    return f"cuda:{gpu}", gpu


def _device_array(shape: tuple[int, ...], dtype: Any, device: str) -> _core.DeviceArray:
    return _core.DeviceArray(_core.Spec(shape, dtype), int(device.partition(":")[2] or 0))


def placed(value: Any, device: str) -> Any:
    """Return a NumPy array on a device, which needs no PyTorch. Anything else stays as it is."""
    if device == "cpu" or not isinstance(value, np.ndarray):
        return value
    array = _device_array(value.shape, value.dtype, device)
    array.upload(np.ascontiguousarray(value).reshape(-1).view(np.uint8))
    return array


def fetched(value: Any) -> Any:
    """Undo `placed`."""
    if not isinstance(value, _core.DeviceArray):
        return value
    array = np.empty(value.spec.shape, value.spec.dtype)
    value.download(array.reshape(-1).view(np.uint8))
    return array


def allocate_bytes(shape: tuple[int, ...], device: str, *, by_torch: bool) -> Array:
    """Return aligned uint8 that isn't initialized."""
    if by_torch:
        return sys.modules["torch"].empty(shape, dtype=torch_dtype("uint8"), device=device)
    if device != "cpu":
        return _device_array(shape, "uint8", device)
    size = math.prod(shape)
    room = np.empty(size + _ALIGNMENT, np.uint8)
    return room[-room.ctypes.data % _ALIGNMENT :][:size].reshape(shape)
