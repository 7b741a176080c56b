"""`fatwood explain`."""

import io
import sys
from pathlib import Path
from typing import Annotated

import typer

from fatwood.cli.output import JsonFlag, print_findings, print_json, reporting_errors
lazy from fatwood.diagnose.explain import explain_log


def explain(
    log: Annotated[
        str, typer.Argument(metavar="LOG", help="A log, plain or compressed, or - for stdin.")
    ],
    as_json: JsonFlag = False,
) -> None:
    """Name the cause of a failed build or import, and the fix."""
    with reporting_errors(as_json):
        findings = explain_log(sys.stdin.buffer if log == "-" else Path(log))
    if as_json:
        print_json(findings)
    elif findings:
        if isinstance(sys.stdout, io.TextIOWrapper):  # a Windows pipe cannot hold every character
            sys.stdout.reconfigure(errors="replace")
        print_findings(findings, sys.stdout)
    else:
        print("No failure found in this log.")
