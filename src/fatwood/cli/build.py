"""`fatwood build`."""

from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from fatwood.cli import options
from fatwood.cli.output import JsonFlag, print_findings, print_json, print_rows, reporting_errors
lazy from fatwood.build.method import build_by_best_method, preview_by_best_method
lazy from fatwood.build.pipeline import BuildResult
lazy from fatwood.build.preview import Preview
lazy from fatwood.cli.progress import format_duration, summary_line, watching
lazy from fatwood.machine.resources import format_size

NO_RESULT = {
    "artifacts": [],
    "steps": dict.fromkeys(("total", "cached", "remote", "retried"), 0),
    "seconds": 0,
    "peak_memory_bytes": 0,
}


def build(
    context: typer.Context,
    sources: Annotated[
        list[str],
        typer.Argument(
            metavar="SOURCE...",
            help="A requirement, a folder, an archive, a git URL, a manifest, torch or libtorch.",
        ),
    ],
    python: options.Pythons = None,
    torch: options.Torches = None,
    cuda: options.Cuda = None,
    rocm: options.Rocm = None,
    cpu: options.Cpu = False,
    arch: options.Archs = None,
    skip_arch: options.SkipArchs = None,
    split_arch: options.SplitArch = False,
    source: options.Source = None,
    system_libs: options.SystemLibs = False,
    with_: options.With = None,
    without: options.Without = None,
    patch: options.Patches = None,
    recipe: options.Recipes = None,
    env: options.Variables = None,
    jobs: options.Jobs = None,
    memory: options.Memory = None,
    exact: options.Exact = False,
    manylinux: options.Manylinux = False,
    format: options.Format = None,
    prefix: options.Prefix = None,
    libdir: options.Libdir = None,
    docker: options.Docker = False,
    native: options.Native = False,
    image: options.Image = None,
    cluster: options.Cluster = None,
    shared_cache: options.SharedCache = None,
    shared_cache_write: options.SharedCacheWrite = False,
    fetch_only: options.FetchOnly = False,
    offline: options.Offline = False,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Where the results go.  [default: dist]")
    ] = None,
    install: Annotated[
        bool, typer.Option("--install", help="Install the wheels. torch is never replaced.")
    ] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Check and print the plan. Compile nothing.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Build extensions, torch or libtorch, and verify the result."""
    with reporting_errors(as_json, NO_RESULT):
        settings = options.settings_from(context)
        with watching() as watcher:
            if dry_run:
                preview = preview_by_best_method(sources, settings, watcher)
            else:
                result = build_by_best_method(sources, settings, watcher)
    if dry_run:
        print_preview(preview, as_json)
    else:
        print_result(result, as_json)
        raise typer.Exit(result.error.exit_status if result.error else 0)


def print_result(result: BuildResult, as_json: bool, more: Mapping[str, object] = {}) -> None:
    if as_json:
        fields = {name: getattr(result, name) for name in NO_RESULT}
        print_json(result.findings, fields | {"steps": asdict(result.steps), **more})
        return
    # After a failure, what went right would only bury the cause.
    print_findings(
        finding
        for finding in result.findings
        if not result.error or finding.severity != "note" or finding.kind == "build-log"
    )
    if result.artifacts:
        typer.echo(summary_line(result.steps, result.seconds, result.peak_memory_bytes), err=True)
    for path in result.artifacts:
        print(path)


def print_preview(preview: Preview, as_json: bool) -> None:
    estimate, limits = preview.estimate, preview.limits
    if as_json:
        fields = {name: value for name, value in asdict(preview).items() if name != "findings"}
        steps = {"total": estimate.steps if estimate else 0, "cached": 0, "remote": 0, "retried": 0}
        print_json(preview.findings, NO_RESULT | fields | {"steps": steps})
        return
    print_findings(preview.findings)
    rows = [
        (name, " ".join(value) if isinstance(value, list) else str(value))
        for plan in preview.plans
        for name, value in plan.items()
        if value
    ]
    rows.append(("limits", f"{limits.cores} jobs, {format_size(limits.memory_bytes)}"))
    rows += [("download", line) for line in preview.downloads]
    if estimate:
        largest = format_size(estimate.largest_step_bytes)
        cost = f"about {format_duration(estimate.seconds)} if none is cached; up to {largest} each"
        rows.append(("steps", f"{estimate.steps}, {cost}"))
    print_rows(rows)
