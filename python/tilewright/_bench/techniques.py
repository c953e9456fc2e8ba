"""Times a workload with each of the planners' techniques on and off."""

from dataclasses import dataclass

from tilewright import _core
from tilewright._arrays import Array
from tilewright._bench.devices import Calls, Device
from tilewright._bench.mappings import Mapping
from tilewright._bench.products import Product


@dataclass(frozen=True)
class Effect:
    """One technique on one workload, in microseconds."""

    technique: str
    allowed: bool
    """Whether the planner uses it on this device."""
    on_us: float
    off_us: float


def effects(
    workload: Product | Mapping, tensors: dict[str, Array], calls: Calls, device: Device
) -> list[Effect]:
    """Return the effect of each technique that changes the plan, beside a fresh time without it."""
    usual_plan = workload.plan(tensors, device.name).to_dict()
    rested = isinstance(workload, Product)
    found = []
    for technique, allowed in _core.techniques_of(device.name).items():
        _core.flip_technique(technique)
        try:
            if workload.plan(tensors, device.name).to_dict() == usual_plan:
                continue
            flipped = device.time(calls, rested=rested) * 1e6
        finally:
            _core.flip_technique(None)
        usual = device.time(calls, rested=rested) * 1e6
        on_us, off_us = (usual, flipped) if allowed else (flipped, usual)
        found.append(Effect(technique, allowed, on_us, off_us))
    return found
