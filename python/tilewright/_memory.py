"""Memory for the objects that own theirs: packed weights and caches."""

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
    return (
        "cuda:0" if isinstance(array, _core.DeviceArray) else str(getattr(array, "device", "cpu"))
    )


def device_named(op: str, device: Any) -> tuple[str, int | None]:
    """Return the full name of a device that can be used, and its index if it is a GPU."""
    match = re.fullmatch(r"cpu|cuda(?::(\d+))?", str(device))
    if match is None:
        raise _core.ArgumentError(f"{op}: device must be 'cpu' or 'cuda', got {device!r}")
    if match[0] == "cpu":
        return "cpu", None
    torch, count = sys.modules.get("torch"), _core.cuda_device_count()
    gpu = int(match[1] or (torch.cuda.current_device() if torch and count else 0))
    if gpu >= count or (gpu > 0 and torch is None):
        cause = f"there are {count} GPUs" if gpu >= count else "that takes PyTorch"
        raise _core.DeviceError(f"{op}: cuda:{gpu} can't be used: {cause}")
    return f"cuda:{gpu}", gpu


def allocate_bytes(shape: tuple[int, ...], device: str, *, by_torch: bool) -> Array:
    """Return aligned uint8 that isn't initialized."""
    if by_torch:
        return sys.modules["torch"].empty(shape, dtype=torch_dtype("uint8"), device=device)
    if device != "cpu":
        return _core.DeviceArray(_core.Spec(shape, "uint8"))
    size = math.prod(shape)
    room = np.empty(size + _ALIGNMENT, np.uint8)
    return room[-room.ctypes.data % _ALIGNMENT :][:size].reshape(shape)
