"""Checks and replays plans for Ascend chips. No plan has run on a device."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

from tilewright import _core
from tilewright._core import ArgumentError, Plan
from tilewright._json import TOO_DEEP, parse_json
from tilewright._plan import find_operator

AnyPlan: TypeAlias = Plan | Mapping[str, Any] | str
"""A plan, what its `to_dict` gives, or that as JSON."""


@dataclass(frozen=True)
class Violation:
    """A rule that a plan breaks."""

    rule: str
    """A short name, such as "l0c_capacity"."""
    message: str
    """What is wrong, with the numbers."""

    def __str__(self) -> str:
        return f"{self.rule}: {self.message}"


@dataclass(frozen=True)
class ReplayReport:
    """What a replay moved between global memory, its workspace included, and the cores."""

    plan: Plan
    bytes_loaded: int
    bytes_stored: int
    copy_instructions: int
    scalar_accesses: int
    """Single elements that the scalar unit moved."""
    bursts: dict[int, int]
    """For each power of two, how many bursts had that many bytes or more, but not twice as many."""
    shortest_burst: int
    mean_burst: float
    longest_burst: int
    buffer_peaks: dict[str, int]
    """The most bytes that any core wrote in one copy of each buffer."""
    core_bytes: list[int]
    """The bytes that each of the chip's vector cores moved, or for a product its cube cores."""
    balance: float
    """The mean of `core_bytes` over their maximum."""

    @property
    def bytes_moved(self) -> int:
        """Loaded and stored."""
        return self.bytes_loaded + self.bytes_stored

    def __str__(self) -> str:
        plan = self.plan
        busy = sum(moved > 0 for moved in self.core_bytes)
        peaks = ", ".join(f"{name} {size:,}" for name, size in self.buffer_peaks.items() if size)
        return (
            f"{plan.op} replayed for {plan.target}, as {plan.strategy}\n"
            f"  moved      {self.bytes_loaded:,} B in and {self.bytes_stored:,} B out, by "
            f"{self.copy_instructions:,} copies and {self.scalar_accesses:,} scalar accesses\n"
            f"  bursts     {self.shortest_burst:,} to {self.longest_burst:,} B, "
            f"mean {self.mean_burst:,.0f}\n"
            f"  peaks      {peaks}\n"
            f"  cores      {busy} of {len(self.core_bytes)}, with a balance of {self.balance:.0%}\n"
            f"  note       {plan.to_dict()['note']}"
        )


def plan_from_values(values: Any) -> Plan:
    """Return the plan that JSON's values describe."""
    try:
        text = json.dumps(values, default=float, allow_nan=False)
    except RecursionError as error:
        raise ArgumentError(TOO_DEEP) from error
    except (ValueError, OverflowError) as error:
        raise ArgumentError(f"the plan is not JSON: {error}") from error
    return _core.plan_from_json(text)


def _as_plan(plan: AnyPlan) -> Plan:
    if isinstance(plan, Plan):
        return plan
    if isinstance(plan, Mapping):
        return plan_from_values(dict(plan))
    if isinstance(plan, str):
        return plan_from_values(parse_json(plan, "the plan"))
    raise TypeError(f"plan must be a Plan, a dict or JSON text, got {type(plan).__name__}")


def check_plan(plan: AnyPlan) -> list[Violation]:
    """Return the rules that an Ascend plan breaks, which is none if it is sound.

    Args:
        plan: A `Plan`, or your own tiling in the form of `Plan.to_dict`, as a dict or as JSON.

    Raises:
        ArgumentError: It is for no Ascend chip, or a field is missing or out of range.
    """
    return [Violation(*found) for found in _core.check(_as_plan(plan))]


def replay(
    op: str | Callable[..., Any],
    *args: Any,
    target: str,
    plan: AnyPlan | None = None,
    **options: Any,
) -> tuple[Any, ReplayReport]:
    """Carry an Ascend plan out on the host, core by core and tile by tile.

    Data passes through buffers of the plan's sizes, by copies that obey the instructions' limits.
    The arithmetic is Tilewright's, so this proves the data movement and not a device's bits.

    Args:
        op: An operator, or its name.
        *args: Its arguments, on the CPU.
        target: An Ascend chip, such as "ascend910b" or "ascend950".
        plan: Your own tiling for the call, as `check_plan` takes it. By default, the planner's.
        **options: The operator's options.

    Returns:
        What the operator returns, and a report.

    Raises:
        ReplayError: A buffer overflows, an address is misaligned, something unwritten is read, or
            an output is written twice or never.
    """
    if options.pop("out", None) is not None:
        raise ArgumentError("replay takes no out, as a faulty plan would leave it half written")
    own = None if plan is None else _as_plan(plan)
    if own is not None and own.target != str(target).lower():
        raise ArgumentError(f"the plan is for {own.target}, but target is {target}")
    request = _core.ReplayRequest(target, own)
    result = find_operator(op)(*args, out=request, **options)
    return result, ReplayReport(plan=request.plan, **request.report)
