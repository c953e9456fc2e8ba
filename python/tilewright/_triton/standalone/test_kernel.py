"""Runs the kernel on the golden inputs, judges its outputs, and on an NPU times it.

    python test_kernel.py                       on an NPU, through torch_npu
    TRITON_INTERPRET=1 python test_kernel.py    on the CPU

The outputs are left in actual/, and `tilewright verify actual golden` reports on them in full.
"""

import importlib.util
import json
import statistics
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np

from tilewright._triton.standalone.launch import IS_INTERPRETED, run

# The largest relative errors of `tilewright verify`. Their mean may be half as much.
_RELATIVE_ERRORS = {"float32": 2**-12, "float16": 2**-9, "bfloat16": 2**-6}
_TIMINGS = 20


def to_npu(array: Any, *, is_transposed: bool = False) -> Any:
    """Copy a NumPy array to the current NPU."""
    importlib.import_module("torch_npu")
    import torch

    stored = np.array(array.swapaxes(-1, -2) if is_transposed else array, order="C")
    raw = torch.from_numpy(stored.reshape(-1).view(np.uint8))
    tensor = raw.view(getattr(torch, stored.dtype.name)).reshape(stored.shape).to("npu")
    return tensor.mT if is_transposed else tensor


def to_numpy(tensor: Any) -> Any:
    """Copy a tensor to the host."""
    import torch

    raw = tensor.cpu().reshape(-1).view(torch.uint8).numpy()
    return raw.view(str(tensor.dtype).removeprefix("torch.")).reshape(tensor.shape)


def microseconds_of(call: Callable[[], object]) -> float:
    """Return a call's median time on the NPU, between two events."""
    npu = importlib.import_module("torch_npu").npu
    times = []
    for _ in range(_TIMINGS):
        start, end = npu.Event(enable_timing=True), npu.Event(enable_timing=True)
        start.record()
        call()
        end.record()
        npu.synchronize()
        times.append(1000 * start.elapsed_time(end))
    return float(statistics.median(times))


@np.errstate(all="ignore")
def passes(actual: Any, expected: Any, bound: Any, ties: Any) -> bool:
    """Codes may differ only at ties, other integers not at all, and floats within their errors."""
    if actual.dtype.name not in _RELATIVE_ERRORS:
        return bool(((actual == expected) | (ties is not None and actual == ties)).all())
    values, rounded = actual.astype(np.float64), expected.astype(actual.dtype).astype(np.float64)
    info = ml_dtypes.finfo(actual.dtype)  # type: ignore[no-untyped-call]
    last_place = float(info.eps) * np.maximum(
        2 ** np.floor(np.log2(abs(rounded))), float(info.tiny)
    )
    errors = abs(values - expected.astype(np.float64))
    is_close = (values == rounded) | (np.isnan(values) & np.isnan(rounded))
    is_close |= (abs(values - rounded) <= last_place) & np.isfinite(rounded)
    is_close |= errors <= (0 if bound is None else bound)
    relative = np.where(is_close, 0, errors / (abs(rounded) + 1e-7))
    most = _RELATIVE_ERRORS[actual.dtype.name]
    return bool((relative < most).all() and 2 * relative.sum() <= most * relative.size)


def check(program: dict[str, Any], kernels: Any, folder: Path) -> tuple[list[str], float | None]:
    """Return the outputs that differ from `folder`/golden, and the time in µs on an NPU."""
    manifest = json.loads((folder / "golden/manifest.json").read_text("utf-8"))

    def load(entry: dict[str, Any] | None) -> Any:
        return entry and np.load(folder / "golden" / entry["file"]).view(entry["dtype"])

    inputs = {name: load(entry) for name, entry in manifest["inputs"].items()}
    if IS_INTERPRETED:
        outputs, microseconds = run(program, kernels, inputs), None
    else:
        for name, array in inputs.items():
            inputs[name] = to_npu(array, is_transposed=name in program["transposed"])
        outputs = {name: to_numpy(one) for name, one in run(program, kernels, inputs).items()}
        microseconds = microseconds_of(lambda: run(program, kernels, inputs))
    (folder / "actual").mkdir(exist_ok=True)
    wrong = []
    for name, entry in manifest["outputs"].items():
        np.save(folder / f"actual/{name}.npy", outputs[name])
        if not passes(
            outputs[name], *(load(entry[part]) for part in ("expected", "bound", "ties"))
        ):
            wrong.append(name)
    return wrong, microseconds


def test_kernel() -> None:
    """For pytest too."""
    if not IS_INTERPRETED and importlib.util.find_spec("torch_npu") is None:
        sys.exit("An NPU needs CANN and torch_npu. With TRITON_INTERPRET=1, this runs on the CPU")
    kernels = importlib.import_module("kernel")
    wrong, microseconds = check(kernels.PROGRAM, kernels, Path(__file__).parent)
    assert not wrong, f"wrong: {', '.join(wrong)}. See `tilewright verify actual golden`"
    sys.stdout.write("passed" + (f", in {microseconds:.1f} us\n" if microseconds else "\n"))


if __name__ == "__main__":
    test_kernel()
