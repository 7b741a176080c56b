"""How every command prints: results to stdout, all else to stderr, and one error handler."""

import contextlib
import json
import sys
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict
from typing import Annotated, Any, TextIO

import typer
lazy from rich.console import Console
lazy from rich.text import Text

from fatwood.errors import INTERRUPTED, BuildError, FatwoodError
from fatwood.findings import Finding

JsonFlag = Annotated[bool, typer.Option("--json", help="Print one JSON object, on failure too.")]

_COLOURS = {"error": "red", "warning": "yellow", "note": "cyan"}


def print_json(findings: Iterable[Finding], fields: Mapping[str, Any] | None = None) -> None:
    result = {"findings": [asdict(finding) for finding in findings], **(fields or {})}
    print(json.dumps(result, indent=2, default=str))


def print_findings(findings: Iterable[Finding], file: TextIO | None = None) -> None:
    """Print to `file`, by default stderr."""
    console = Console(file=file or sys.stderr, soft_wrap=True, highlight=False)
    for finding in findings:
        label = (f"{finding.severity}:", f"bold {_COLOURS[finding.severity]}")
        console.print(Text.assemble(label, f" {finding.summary} ", (f"[{finding.kind}]", "dim")))
        for seen in finding.evidence:
            console.print(Text(f"  {seen.line}: {seen.text}" if seen.line else f"  {seen.text}"))
        if finding.fix:
            console.print(Text.assemble(("fix:", "bold"), f" {finding.fix}"))


def print_rows(rows: Iterable[tuple[str, str]]) -> None:
    """Two columns. A label shows once for a run of rows, and a row with no value is left out."""
    previous = ""
    for label, value in rows:
        if value:
            print(f"{'' if label == previous else label:<12}{value}")
            previous = label


@contextlib.contextmanager
def reporting_errors(as_json: bool, fields: Mapping[str, Any] | None = None) -> Iterator[None]:
    """Turn an error in the block into findings and an exit status. `fields` joins the JSON."""
    try:
        yield
    except KeyboardInterrupt:
        findings: tuple[Finding, ...] = (
            Finding("interrupted", "error", "Interrupted", fix="Run the same command to resume."),
        )
        status = INTERRUPTED
    except BrokenPipeError:
        raise
    except (FatwoodError, OSError) as error:
        known = error if isinstance(error, FatwoodError) else BuildError.from_os_error(error)
        findings, status = known.findings, known.exit_status
    else:
        return
    if as_json:
        print_json(findings, fields)
    else:
        print_findings(findings)
    raise typer.Exit(status)
