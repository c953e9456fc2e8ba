"""Runs a call's kernels on golden data: on an NPU, or under Triton's interpreter."""

from collections.abc import Mapping
from pathlib import Path

from tilewright._golden.calls import Call, Draw
from tilewright._golden.writer import Job, Settings, check_disk
from tilewright._triton import toolchain
from tilewright._triton.calls import program_for


def write_golden(
    call: Call, draw: Draw, folder: Path, *, seed: int = 0, arithmetic: str = "float64"
) -> None:
    """Write `folder`/golden, as the emitted test reads it."""
    settings = Settings(seed, ".npy", arithmetic, all_nz=False, named_nz=frozenset())
    settings.check(call)
    job = Job(call, draw, settings)
    check_disk([job], folder, Path("the golden data"))
    (folder / "golden").mkdir()
    job.write(folder / "golden")


def run_on_golden(
    call: Call, folder: Path, target: str, pin: Mapping[str, int] | None = None
) -> tuple[str, list[str], float | None]:
    """Return the strategy, the outputs that are wrong, and on an NPU the time in µs."""
    kernels = toolchain.kernels()
    from tilewright._triton.standalone.test_kernel import check

    program, plan = program_for(call.op, call.without_data().arguments, target, pin)
    return plan.strategy, *check(program, kernels, folder)
