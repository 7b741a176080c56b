"""`fatwood run`."""

import time
from dataclasses import asdict
from typing import Annotated

import typer

from fatwood.cli import options
from fatwood.cli.output import JsonFlag, print_findings, print_json, reporting_errors
lazy from fatwood.build.command import run_command
lazy from fatwood.build.sandbox import within_sandbox
lazy from fatwood.cli.progress import say, summary_line


def run(
    context: typer.Context,
    command: Annotated[list[str], typer.Argument(metavar="-- COMMAND...", show_default=False)],
    python: options.Pythons = None,
    cuda: options.Cuda = None,
    rocm: options.Rocm = None,
    cpu: options.Cpu = False,
    arch: Annotated[
        list[str] | None,
        typer.Option(metavar="LIST", help="Compile for these.  [default: the command's own]"),
    ] = None,
    env: options.Variables = None,
    jobs: options.Jobs = None,
    memory: options.Memory = None,
    exact: options.Exact = False,
    cluster: options.Cluster = None,
    shared_cache: options.SharedCache = None,
    shared_cache_write: options.SharedCacheWrite = False,
    as_json: JsonFlag = False,
) -> None:
    """Run any build (pip, uv, cmake, make) on fatwood's engine."""
    began = time.monotonic()
    with reporting_errors(as_json), within_sandbox(say):
        settings = options.settings_from(context)
        result = run_command(command, settings, say, retarget=bool(arch), keep_stdout=not as_json)
    seconds = round(time.monotonic() - began, 2)
    if as_json:
        fields = {name: value for name, value in asdict(result).items() if name != "findings"}
        print_json(result.findings, fields | {"seconds": seconds})
    elif result.steps.total:
        print_findings(result.findings)
        say(summary_line(result.steps, seconds, result.peak_memory_bytes))
    raise typer.Exit(result.status)
