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
        **dataclasses.asdict(verdict),
    }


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
    if record["special_mismatches"]:
        found[-1] += f", {record['special_mismatches']:,} mismatched NaNs or infinities"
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
