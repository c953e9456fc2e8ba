"""What `verify` says of a tensor, to a person and as JSON."""

import dataclasses
from typing import Any

from tilewright._golden.pairing import Pair
from tilewright._golden.verdict import Rule, Verdict


def missing(pair: Pair) -> dict[str, Any]:
    """Return the record of an output that wasn't written."""
    expected = str(pair.expected.location)
    return {"name": pair.name, "actual": None, "expected": expected, "passed": False}


def judged(pair: Pair, rule: Rule, atol: float | None, verdict: Verdict) -> dict[str, Any]:
    """Return the record of a comparison."""
    return missing(pair) | {
        "actual": pair.actual and str(pair.actual.location),
        "dtype": rule.dtype.name,
        "golden_dtype": pair.output and pair.output.dtype.name,
        "shape": list(pair.shape),
        "tier": rule.tier,
        "standard": rule.standard,
        "atol": str(pair.bound.location) if pair.bound and atol is None else atol or 0.0,
        "same_file": pair.is_same_file,
        **dataclasses.asdict(verdict),
    }


def _code_lines(record: dict[str, Any]) -> list[str]:
    """Say which way the codes are off, and how much of that ties explain."""
    line = "  bias {bias:+.3g} codes, and {magnitude_bias:+.3g} in magnitude".format(**record)
    if record["ties_explain"] is None:
        return [line]
    if record["ties_known"]:
        first = record["first_unexplained"]
        others = "" if first is None else f", but not the one at {list(first)}"
        return [f"{line}; ties explain {record['ties_explain']:,} of the differences{others}"]
    found = [f"{line}; ties explain up to {record['ties_explain']:,}"]
    if not record["passed"]:
        found.append(
            "  That is an estimate. If the inputs are rich in exact ties, give expected values "
            "that aren't rounded yet, or pass --codes plain"
        )
    return found


def lines(record: dict[str, Any], *, brief: bool) -> list[str]:
    """Return a record as text. If `brief`, a tensor that passed lists no elements."""
    if record["actual"] is None:
        return [f"{record['name']}: FAILED: it is missing"]
    allowance = ", or within the bound" if isinstance(record["atol"], str) else ""
    found = [
        "{name}: {0} ({criterion}{1}), {dtype} {shape} from {actual}".format(
            "passed" if record["passed"] else "FAILED", allowance, **record
        ),
        "  MERE {mere:.3g}, MARE {mare:.3g}, largest error {max_abs_error:.3g} "
        "({max_ulp_error:.3g} ULP), {differing:,} of {elements:,} differ".format(**record),
    ]
    if record["differing"]:
        found[-1] += f" ({100 * record['share']:.3g}%)"
    if record["special_mismatches"]:
        found[-1] += f", {record['special_mismatches']:,} mismatched NaNs or infinities"
    if record["differing"] and record["bias"] is not None:
        found += _code_lines(record)
    if record["same_file"]:
        found.append("  it is the expected file itself, so this says nothing about a kernel")
    if record["golden_dtype"] not in (None, record["dtype"]):
        found.append("  judged as {dtype}, though the call gives {golden_dtype}".format(**record))
    for one in [] if brief and record["passed"] else record["worst"]:
        got, wanted = (
            f"{value:.9g}" if isinstance(value, float) else value
            for value in (one["actual"], one["expected"])
        )
        error = " ({ulp_error:.3g} ULP, counted as {relative_error:.3g})".format(**one)
        found.append(
            f"  at {list(one['index'])} got {got}, expected {wanted}"
            + (error if one["ulp_error"] or one["relative_error"] else "")
        )
    return found
