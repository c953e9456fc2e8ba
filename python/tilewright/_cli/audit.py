"""The `audit` command."""

import dataclasses
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

import tilewright as tw
from tilewright._audit.findings import Report
from tilewright._cli.output import AsJson


def audit(
    paths: Annotated[
        list[Path], typer.Argument(metavar="PATH...", help="Source files, or folders of them.")
    ],
    tier: Annotated[
        int | None,
        typer.Option(
            min=1,
            max=3,
            help="The tier claimed for the Ascend C and CUDA. Fail if a file doesn't keep it.",
        ),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Find the precision tier of Ascend C and CUDA source, and slow patterns in Triton."""
    # Here, so that other commands don't load tree-sitter.
    from tilewright._audit.sources import audit_file, find_sources

    files = {file.resolve(): file for path in paths for file in find_sources(path)}
    reports: dict[Path, Report] = {}
    errors: list[str] = []
    for file in files.values():
        try:
            reports[file] = audit_file(file)
        except tw.ArgumentError as error:
            errors.append(str(error))
    broken = [file for file, one in reports.items() if tier and one.tier and one.tier > tier]

    if as_json:
        listed = [{"file": str(file), **dataclasses.asdict(one)} for file, one in reports.items()]
        passed = not broken and not errors
        result = {"files": listed, "errors": errors, "claimed_tier": tier, "passed": passed}
        typer.echo(json.dumps(result, indent=2))
    elif reports:
        for file, report in reports.items():
            for line in _lines(file, report, named=file in paths):
                typer.echo(line)
        typer.echo(_summary(list(reports.values()), tier, len(broken), len(errors)))
    if errors:
        raise tw.ArgumentError("\nerror: ".join(errors))
    if broken:
        raise typer.Exit(1)


def _lines(file: Path, report: Report, *, named: bool) -> Iterator[str]:
    for finding in report.findings:
        yield f"{file}:{finding.line}: {finding.rule}: {finding.message}"
        yield f"    remedy: {finding.remedy}"
    if report.tier:
        doubt = f" (not judged: {', '.join(report.not_judged)})" if report.not_judged else ""
        yield f"{file}: {report.language}, tier {report.tier}{doubt}"
    elif report.language == "Python" and named:
        yield f"{file}: no Triton kernel"


def _summary(reports: list[Report], tier: int | None, broken: int, unread: int) -> str:
    findings = sum(len(report.findings) for report in reports)
    text = f"{_count(findings, 'finding')} in {_count(len(reports), 'file')}."
    if unread:
        text += f" {_count(unread, 'more file')} could not be audited."
    if broken:
        return f"{text} The claim of tier {tier} fails in {_count(broken, 'file')}."
    if not tier or unread:
        return text
    if any(report.tier for report in reports):
        return f"{text} The claim of tier {tier} holds."
    return f"{text} No tier was checked, as there is no Ascend C or CUDA."


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
