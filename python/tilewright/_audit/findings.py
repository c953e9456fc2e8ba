"""What an audit has to say about a file."""

from collections.abc import Iterable
from dataclasses import dataclass, field

APPROXIMATE = "approximate-call"


@dataclass(frozen=True, order=True)
class Finding:
    """One thing to change, at a line counted from 1."""

    line: int
    rule: str
    message: str
    remedy: str


@dataclass(frozen=True, order=True)
class Gap:
    """Code that may bear on the tier but wasn't read. Line 0 stands for a whole file or folder."""

    line: int
    reason: str


@dataclass(frozen=True)
class Report:
    """The audit of one file.

    Attributes:
        language: Ascend C, CUDA or Triton, or else C++ or Python if it shows no sign of them.
        findings: In the order of their lines.
        tier: 1 or 2. Python without a kernel has none.
        not_judged: Calls whose tier depends on their types, on a library or on another file.
        gaps: The parts that were skipped.
        includes: The first line that includes each of the project's headers.
    """

    language: str
    findings: list[Finding]
    tier: int | None = None
    not_judged: list[str] = field(default_factory=list)
    gaps: list[Gap] = field(default_factory=list)
    includes: dict[str, int] = field(default_factory=dict)


def tier_of(findings: Iterable[Finding]) -> int:
    """Return the tier of code with these findings."""
    return 2 if any(finding.rule == APPROXIMATE for finding in findings) else 1


def syntax_error(line: int, cause: str) -> SyntaxError:
    """Return the error that `ast.parse` would raise, so that all languages fail alike."""
    return SyntaxError(cause, (None, line, None, None))
