"""Finds Huawei's open toolchain, or says how to get it."""

import functools
import importlib
import importlib.metadata
import sys
from types import SimpleNamespace

from tilewright._core import DeviceError
from tilewright._triton import source

# The lowering and the interpreter's mending use their internals.
VERSIONS = {"triton-ascend": "3.2.0", "ascendnpu-ir": "1.2.0"}


def _version(package: str) -> str | None:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return None


def require(*packages: str) -> None:
    """Raise unless they are installed, at the versions that were tried."""
    for package in packages:
        if (found := _version(package)) != VERSIONS[package]:
            python = "" if sys.version_info[:2] == (3, 11) else ", which needs Python 3.11"
            raise DeviceError(
                f"{package} {VERSIONS[package]} is needed, and {found or 'none'} is installed. "
                f"Install Tilewright's extra `ascend`{python}: pip install '.[ascend]'"
            )


@functools.cache
def npu_name(index: int | None = None) -> str:
    """Return the SoC name of one of this machine's NPUs. By default, the current one's."""
    try:
        npu = importlib.import_module("torch_npu").npu
    except ImportError as error:
        raise DeviceError(
            f"an NPU needs CANN and torch_npu: {error}. With TRITON_INTERPRET=1, the kernels run "
            "on the CPU"
        ) from error
    if not npu.is_available():
        raise DeviceError("there is no NPU. With TRITON_INTERPRET=1, the kernels run on the CPU")
    return str(npu.get_device_name(index))


@functools.cache
def kernels() -> SimpleNamespace:
    """Return all of Tilewright's kernels by name."""
    require("triton-ascend")
    found = {}
    for name, definition in source.definitions().items():
        module = importlib.import_module(f"tilewright._triton.kernels.{definition.module}")
        found[name] = getattr(module, name)
    return SimpleNamespace(**found)
