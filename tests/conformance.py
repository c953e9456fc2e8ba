"""Runs NPUKernelBench case lists against float64, on each device present.

Usage: python tests/conformance.py FOLDER_OR_FILE...

Inputs are those that `tilewright golden` writes. The fused cases also check its Ascend arithmetic.
"""

import sys
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np

import tilewright as tw
from tilewright import _reference
from tilewright._bench.devices import devices_present
from tilewright._golden import ascend
from tilewright._golden.cases import UnknownOperatorError, read_cases
from tilewright._golden.pieces import expect_in_pieces


def judge(results, expected, worst):
    """Returns the verdicts that fail."""
    failed = []
    for result, one in zip(results, expected.values(), strict=True):
        verdict = tw.compare(result, one.values, atol=0 if one.bound is None else one.bound)
        failed += [] if verdict else [verdict]
        if result.dtype == np.int8:
            worst |= Counter(code=verdict.max_abs_error)
        else:
            worst |= Counter(mere=verdict.mere, mare=verdict.mare)
    return failed


def run_case(call, devices, worst):
    """Returns what went wrong, if anything."""
    problems, outputs, expected = [], [], expect_in_pieces(call)
    names = " and ".join(device.name for device in devices)
    for device in devices:
        placed = {name: device.put(tensor) for name, tensor in call.tensors.items()}
        results = getattr(tw, call.op)(**placed, **call.options)
        results = tuple(map(device.get, _reference.as_tuple(results)))
        outputs.append(b"".join(one.tobytes() for one in results))
        if len(outputs) > 1 and outputs[-1] == outputs[0]:
            continue  # The same bits have the same verdict.
        if len(outputs) > 1 and tw.plan(call.op, target=device.name, **call.arguments).tier == 1:
            problems.append(f"{device.name}: other bits than the CPU's")
        failed = judge(results, expected, worst[f"on {names}"])
        problems += [f"{device.name}: {verdict}" for verdict in failed]
    if call.op == "dequant_swiglu_quant":
        failed = judge(ascend.dequant_swiglu_quant(call), expected, worst["in Ascend arithmetic"])
        problems += [f"Ascend arithmetic: {verdict}" for verdict in failed]
    return problems


def run_list(path, devices, tally):
    try:
        cases = read_cases(path)
    except UnknownOperatorError:
        print(f"{path.name}: skipped, as there is no such operator")
        return
    worst = defaultdict(Counter)
    for case in cases:
        problems = [] if case.unknown else run_case(case.fill(), devices, worst)
        tally["skipped" if case.unknown else "failed" if problems else "passed"] += 1
        for problem in problems:
            print(f"{path.name}, case {case.number}, {problem}")
    for how, errors in worst.items():
        print(
            f"{path.name}: {len(cases)} cases {how}. Codes within {errors['code']:.0f}; floats at "
            f"MERE {errors['mere']:.2g}, MARE {errors['mare']:.2g}"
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
