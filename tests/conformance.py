"""Runs NPUKernelBench case lists against float64, on each device present.

Usage: python tests/conformance.py FOLDER_OR_FILE...

A list has one JSON object a line. Inputs are filled as that benchmark fills them.
"""

import itertools
import json
import sys
from collections import Counter
from pathlib import Path

import numpy as np

import tilewright as tw
from tilewright import _reference
from tilewright._bench.devices import devices_present

# float64 takes 8 bytes an element several times over, so it goes a slab of rows at a time.
SLAB_ELEMENTS = 1 << 22


def normal(random, entry):
    if entry is None or entry["shape"] is None:
        return None
    return random.standard_normal(entry["shape"], np.float32).astype(entry["dtype"])


def dequant_swiglu_quant_case(inputs, random):
    """One group of all rows, always dynamic, no bias. Mode 0 ignores clamp, alpha and bias."""
    x = random.integers(0, 1000, inputs["x"]["shape"]).astype(inputs["x"]["dtype"])
    options = {
        "weight_scale": normal(random, inputs["weight_scale"]),
        "activation_scale": normal(random, inputs["activation_scale"]),
        "smooth_scale": normal(random, inputs["quant_scale"]),
        "group_sizes": np.array([len(x)]),
        "gate": "first" if inputs["activate_left"]["value"] else "second",
    }
    if inputs["swiglu_mode"]["value"] == 1:
        names = {"clamp": "clamp_limit", "alpha": "glu_alpha", "linear_bias": "glu_bias"}
        options |= {"gate": "even"} | {ours: inputs[name]["value"] for ours, name in names.items()}
    return tw.dequant_swiglu_quant, x, options


def dynamic_quant_case(inputs, random):
    if not inputs.keys() <= {"x", "smooth_scales"}:
        return None  # Such as int4 output.
    options = {"smooth_scale": normal(random, inputs.get("smooth_scales"))}
    return tw.dynamic_quant, normal(random, inputs["x"]), options


def sum_case(inputs, random):
    options = {"axis": inputs["dim"]["value"], "keepdims": inputs["keepdim"]["value"]}
    return tw.sum, normal(random, inputs["x"]), options


def batch_matmul_case(inputs, random):
    return tw.matmul, normal(random, inputs["A"]), {"b": normal(random, inputs["B"])}


BUILDERS = {
    "BatchMatmul": batch_matmul_case,
    "DequantSwigluQuant": dequant_swiglu_quant_case,
    "DynamicQuant": dynamic_quant_case,
    "Sum": sum_case,
}


def judge(op, results, x, options):
    """Yields each result's verdicts, a slab at a time along an axis that isn't reduced."""
    axis = 1 if op is tw.sum and options["axis"] % x.ndim == 0 else 0
    if op in (tw.dequant_swiglu_quant, tw.matmul) or axis == x.ndim:
        yield from _reference.judge(op.__name__, results, x, **options)
        return
    slabs = min(-(-x.size // SLAB_ELEMENTS), x.shape[axis])
    parts = [np.array_split(one, slabs, axis if one.ndim == x.ndim else 0) for one in (x, *results)]
    for part, *its_results in zip(*parts, strict=True):
        yield from _reference.judge(op.__name__, tuple(its_results), part, **options)


def run_case(op, x, options, devices, worst):
    """Returns what went wrong, if anything."""
    problems, outputs = [], []
    for device in devices:
        placed = {
            name: device.put(value) if isinstance(value, np.ndarray) else value
            for name, value in options.items()
        }
        results = tuple(map(device.get, _reference.as_tuple(op(device.put(x), **placed))))
        outputs.append(b"".join(one.tobytes() for one in results))
        if len(outputs) > 1 and outputs[-1] == outputs[0]:
            continue  # The same bits have the same verdict.
        if len(outputs) > 1 and tw.plan(op, x, target=device.name, **options).tier == 1:
            problems.append(f"{device.name}: other bits than the CPU's")
        for verdict, result in zip(judge(op, results, x, options), itertools.cycle(results)):
            problems += [] if verdict else [f"{device.name}: {verdict}"]
            if result.dtype == np.int8:
                worst |= Counter(code=verdict.max_abs_error)
            else:
                worst |= Counter(mere=verdict.mere, mare=verdict.mare)
    return problems


def run_list(path, devices, tally):
    build = BUILDERS.get(path.stem.rpartition("_")[2])
    if build is None:
        print(f"{path.name}: skipped, as there is no such operator")
        return
    lines = [line for line in path.read_text("utf-8-sig").splitlines() if line.strip()]
    worst = Counter()
    for number, line in enumerate(lines, 1):
        inputs = {entry["name"]: entry for entry in json.loads(line)["inputs"]}
        case = build(inputs, np.random.default_rng(number))
        problems = run_case(*case, devices, worst) if case else []
        tally["skipped" if case is None else "failed" if problems else "passed"] += 1
        for problem in problems:
            print(f"{path.name}, case {number}, {problem}")
    print(
        f"{path.name}: {len(lines)} cases on {' and '.join(one.name for one in devices)}. Codes "
        f"within {worst['code']:.0f}; floats at MERE {worst['mere']:.2g}, MARE {worst['mare']:.2g}"
    )


def main(names):
    tally, devices = Counter(), devices_present()
    for name in map(Path, names):
        if not name.exists():
            sys.exit(f"{name} doesn't exist")
        for path in sorted(name.glob("*.json")) if name.is_dir() else [name]:
            run_list(path, devices, tally)
    print(f"{tally['passed']} passed, {tally['failed']} failed, {tally['skipped']} skipped")
    return 0 if tally["passed"] and not tally["failed"] else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
