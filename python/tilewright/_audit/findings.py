"""What an audit has to say about a file."""

from dataclasses import dataclass, field


@dataclass(frozen=True, order=True)
class Finding:
    """One thing to change, at a line counted from 1."""

    line: int
    rule: str
    message: str
    remedy: str


@dataclass(frozen=True)
class Report:
    """The audit of one file.

    Attributes:
        language: Ascend C, CUDA or Triton, or else C++ or Python if it shows no sign of them.
        findings: In the order of their lines.
        tier: 1 or 2. Triton has none.
        not_judged: Calls whose tier depends on their types or on a library.
    """

    language: str
    findings: list[Finding]
    tier: int | None = None
    not_judged: list[str] = field(default_factory=list)


def syntax_error(line: int, cause: str) -> SyntaxError:
    """Return the error that `ast.parse` would raise, so that all languages fail alike."""
    return SyntaxError(cause, (None, line, None, None))
