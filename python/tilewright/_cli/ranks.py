"""Joins the other ranks, if a launcher such as torchrun has started several."""

import atexit
import os
from typing import Any

import tilewright as tw


def _variable(name: str, default: int) -> int:
    text = os.environ.get(name, str(default))
    if not text.isdecimal():
        raise tw.ArgumentError(f"{name} must be a whole number, got {text!r}")
    return int(text)


def _is_launched() -> bool:
    return "MASTER_ADDR" in os.environ and _variable("WORLD_SIZE", 1) > 1


def is_first() -> bool:
    """Return whether this is the process that prints and writes."""
    return not _is_launched() or _variable("RANK", 0) == 0


def joined(device: str) -> dict[str, Any]:
    """Return the `device` and the `group` for `load_model`."""
    if not _is_launched():
        return {"device": device}
    import torch.distributed as dist

    gpus = tw.cuda_device_count() if device == "cuda" else 0
    if gpus:
        device = f"cuda:{_variable('LOCAL_RANK', 0) % gpus}"
    # NCCL refuses ranks that share a GPU.
    backend = "nccl" if gpus >= max(_variable("LOCAL_WORLD_SIZE", 1), 1) else "gloo"
    try:
        dist.init_process_group(backend)
    except (ValueError, RuntimeError) as error:
        raise tw.DeviceError(f"the ranks couldn't meet: {error}") from error
    atexit.register(dist.destroy_process_group)
    return {"device": device, "group": dist.group.WORLD}
