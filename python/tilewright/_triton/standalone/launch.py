"""Launches a call's Triton kernels, as its `PROGRAM` lists them.

It takes torch_npu's tensors. With TRITON_INTERPRET=1 the kernels run on the CPU instead, on NumPy
arrays or PyTorch's tensors.
"""

import os
from typing import Any

import numpy as np

IS_INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"
if IS_INTERPRETED:
    from tilewright._triton.standalone.interpreter import HostTensor


def _as_planned(name: str, tensor: Any, program: dict[str, Any]) -> Any:
    dtype, shape = program["inputs"][name]
    found = str(tensor.dtype).removeprefix("torch."), tuple(tensor.shape)
    if found != (dtype, shape):
        raise ValueError(f"{name} must be {dtype} {list(shape)}, got {found[0]} {list(found[1])}")
    is_array = isinstance(tensor, np.ndarray)
    if (is_array or tensor.device.type == "cpu") != IS_INTERPRETED:
        raise ValueError(f"{name} must be on an NPU, or on the CPU with TRITON_INTERPRET=1")
    if name in program["transposed"]:
        tensor = tensor.swapaxes(-1, -2)
    return np.asarray(tensor, order="C") if is_array else tensor.contiguous()


def _empty(like: Any, dtype: str, shape: tuple[int, ...]) -> Any:
    if isinstance(like, np.ndarray):
        return np.empty(shape, dtype)
    import torch

    return like.new_empty(shape, dtype=getattr(torch, dtype))


def run(program: dict[str, Any], kernels: Any, inputs: dict[str, Any]) -> dict[str, Any]:
    """Return the outputs by name. `kernels` has the program's functions as attributes."""
    tensors = {name: _as_planned(name, inputs[name], program) for name in program["inputs"]}
    first = next(iter(tensors.values()))
    for name, spec in (program["outputs"] | program["workspaces"]).items():
        tensors[name] = _empty(first, *spec)
    for launch in program["launches"]:
        arguments = dict(launch["values"])
        for parameter, name in launch["tensors"].items():
            tensor = tensors[name]
            arguments[parameter] = HostTensor(tensor) if isinstance(tensor, np.ndarray) else tensor
        if "FUNCTION" in arguments:
            arguments["FUNCTION"] = getattr(kernels, arguments["FUNCTION"])
        with np.errstate(all="ignore"):  # Masked lanes may hold anything.
            getattr(kernels, launch["kernel"])[(launch["cores"],)](
                **arguments, **program["options"]
            )
    return {name: tensors[name] for name in program["outputs"]}
