"""The `audit` command."""

import dataclasses
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from tilewright._audit.findings import Gap, Report
from tilewright._cli.output import AsJson, complain, say, say_json

# A project may hold thousands of pictures, and each of its files may include the same header.
_MOST_ALIKE = 5


def audit(
    paths: Annotated[
        list[Path], typer.Argument(metavar="PATH...", help="Source files, or folders of them.")
    ],
    tier: Annotated[
        int | None,
        typer.Option(min=1, max=3, help="The tier that you claim. Fail if a file doesn't keep it."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Find the precision tier of Ascend C, CUDA and Triton source, and slow patterns in Triton."""
    # Here, so that other commands don't load tree-sitter.
    from tilewright._audit.sources import Audit

    result = Audit(paths)
    reports, errors = result.reports, result.errors
    broken = [file for file, one in reports.items() if tier and one.tier and one.tier > tier]
    if as_json:
        say_json(
            {
                "files": [_describe(file, report) for file, report in reports.items()],
                "errors": errors,
                "skipped": [
                    {"file": str(path), "line": gap.line or None, "reason": gap.reason}
                    for path, gap in result.skipped
                ],
                "claimed_tier": tier,
                "passed": not broken and not errors,
            }
        )
    elif reports:
        named = set(paths)
        for file, report in reports.items():
            say(*_lines(file, report, named=file in named))
        # Nothing that was skipped could break a claim of a later tier.
        skipped = result.skipped if tier in {None, 1} else []
        say(*_skipped_lines(skipped))
        say(_summary(list(reports.values()), tier, len(broken), len(errors), len(skipped)))
    for error in errors:
        complain(error)
    if errors or broken:
        raise typer.Exit(2 if errors else 1)


def _describe(file: Path, report: Report) -> dict[str, object]:
    return {
        "file": str(file),
        "language": report.language,
        "findings": [dataclasses.asdict(finding) for finding in report.findings],
        "tier": report.tier,
        "not_judged": report.not_judged,
    }


def _lines(file: Path, report: Report, *, named: bool) -> Iterator[str]:
    for finding in report.findings:
        yield f"{file}:{finding.line}: {finding.rule}: {finding.message}"
        yield f"    remedy: {finding.remedy}"
    if report.tier:
        doubt = f" (not judged: {', '.join(report.not_judged)})" if report.not_judged else ""
        yield f"{file}: {report.language}, tier {report.tier}{doubt}"
    elif report.language == "Python" and named:
        yield f"{file}: no Triton kernel"


def _skipped_lines(skipped: list[tuple[Path, Gap]]) -> Iterator[str]:
    counts: Counter[str] = Counter()
    for path, gap in skipped:
        counts[gap.reason] += 1
        if counts[gap.reason] <= _MOST_ALIKE:
            yield f"{path}{f':{gap.line}' if gap.line else ''}: skipped: {gap.reason}"
    for reason, count in counts.items():
        if count > _MOST_ALIKE:
            yield f"{count - _MOST_ALIKE} more, which --json lists: skipped: {reason}"


def _summary(reports: list[Report], tier: int | None, broken: int, unread: int, gaps: int) -> str:
    findings = sum(len(report.findings) for report in reports)
    text = f"{_count(findings, 'finding')} in {_count(len(reports), 'file')}."
    if unread:
        text += f" {_count(unread, 'more file')} could not be audited."
    if broken:
        return f"{text} The claim of tier {tier} fails in {_count(broken, 'file')}."
    if not tier or unread:
        return text
    if not any(report.tier for report in reports):
        return f"{text} No tier was checked, as no kernel was found."
    if gaps:
        return f"{text} The claim of tier {tier} holds for what was read, with {gaps} skipped."
    return f"{text} The claim of tier {tier} holds."


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
