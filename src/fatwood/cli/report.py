"""`fatwood report`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from fatwood.cli.output import JsonFlag, print_json, reporting_errors
from fatwood.errors import InputError
lazy from fatwood.build.history import load_history
lazy from fatwood.build.report import render_page, render_trace, summarise


def report(
    out: Annotated[Path, typer.Option(metavar="FILE", help="Where to write the page.")] = Path(
        "fatwood-report.html"
    ),
    trace: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write a trace for Perfetto.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Show the last build as a page: timeline, memory, slowest files and cache misses."""
    with reporting_errors(as_json):
        if trace and trace.resolve() == out.resolve():
            summary = f"The page and the trace would both be `{out}`"
            raise InputError.of("bad-usage", summary, "Give `--trace` another name.")
        history = load_history()
        files = {out: render_page(history).encode()}
        if trace:
            files[trace] = render_trace(history)
        for path, content in files.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
    if as_json:
        paths = {"report": out.absolute(), "trace": trace and trace.absolute()}
        print_json((), paths | asdict(summarise(history)))
    else:
        print(*(path.absolute() for path in files), sep="\n")
