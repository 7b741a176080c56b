"""`fatwood libtorch`."""

import contextlib
import inspect
import os
import sys
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

from fatwood.cli import build as build_command
from fatwood.cli import options
from fatwood.cli.output import JsonFlag, print_findings, print_json, print_rows, reporting_errors
from fatwood.errors import FatwoodError, InputError
from fatwood.findings import Finding
lazy from fatwood.artifacts.variant_checks import require_usable
lazy from fatwood.artifacts.variant_env import variant_assignments
lazy from fatwood.artifacts.variants import (
    Store,
    Variant,
    active_variant,
    find_store,
    find_variant,
    list_variants,
    point_at,
    remove_variant,
)
lazy from fatwood.build import variant_download as downloads
lazy from fatwood.build.variant_build import build_variant, preview_variant
lazy from fatwood.cli.progress import say, watching

app = typer.Typer(
    help="Build, download and switch between variants of libtorch.",
    no_args_is_help=True,
    rich_markup_mode=None,
)

Root = Annotated[
    Path | None,
    typer.Option(
        metavar="DIR",
        help="The folder that holds libtorch/.  [default: the project's, else FATWOOD_HOME]",
    ),
]


def _complete(context: typer.Context) -> list[str]:
    with contextlib.suppress(FatwoodError, OSError):
        return [variant.name for variant in list_variants(_store(context.params.get("root")))]
    return []


Name = Annotated[
    str, typer.Argument(metavar="VARIANT", help="As `list` prints it.", autocompletion=_complete)
]
NameOrActive = Annotated[
    str | None,
    typer.Argument(
        metavar="VARIANT",
        help="As `list` prints it.  [default: the active one]",
        autocompletion=_complete,
    ),
]
NoActivate = Annotated[
    bool, typer.Option("--no-activate", help="Leave the active variant as it is.")
]

_LABELS = {
    "torch": "Version:",
    "cuda": "CUDA:",
    "rocm": "ROCm:",
    "cudnn": "cuDNN:",
    "archs": "Archs:",
    "features": "Features:",
    "source": "Source:",
}


@app.callback()
def _options(context: typer.Context, root: Root = None) -> None:
    """`--root` may also come before the command."""
    if root:
        context.default_map = {context.invoked_subcommand or "": {"root": root}}


def _with_the_options_of_build(command: Callable[..., None]) -> Callable[..., None]:
    """Typer reads a command's options from its signature. `**_` stands for those of `build`."""
    *own, _ = inspect.signature(command).parameters.values()
    shared = inspect.signature(build_command.build).parameters
    left_out = {"sources", *(parameter.name for parameter in own)}
    parameters = [*own, *(shared[name] for name in shared if name not in left_out)]
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return command


@app.command()
@_with_the_options_of_build
def build(
    context: typer.Context,
    version: Annotated[
        str, typer.Argument(metavar="VERSION", help="PyTorch's release.  [default: the newest]")
    ] = "",
    torch: Annotated[options.Many, typer.Option(metavar="V", help="The same as VERSION.")] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Also keep a copy here, outside the store.")
    ] = None,
    root: Root = None,
    no_activate: NoActivate = False,
    **_: Any,
) -> None:
    """Build libtorch from source, verify it, store it and activate it."""
    as_json, keep = context.params["as_json"], out is not None
    with reporting_errors(as_json, build_command.NO_RESULT | {"variant": None}):
        if version and torch:
            summary = "Both VERSION and `--torch` name the release"
            raise InputError.of("bad-setting", summary, "Leave out one of them.")
        settings, store = options.settings_from(context), _store(root)
        if context.params["dry_run"]:
            with watching() as watcher:
                preview = preview_variant(version, settings, store, watcher)
            return build_command.print_preview(preview, as_json)
        with watching() as watcher:
            result, variant = build_variant(
                version, settings, store, watcher, keep=keep, activate=not no_activate
            )
    build_command.print_result(result, as_json, _fields(variant) if variant else {"variant": None})
    if variant and variant.active:
        say(f'Active variant set to: {variant.name}. To use it: eval "$(fatwood libtorch env)"')
    raise typer.Exit(result.error.exit_status if result.error else 0)


@app.command()
def download(
    context: typer.Context,
    torch: Annotated[
        options.Many, typer.Option(metavar="V", help="This release.  [default: the newest known]")
    ] = None,
    cuda: Annotated[str | None, typer.Option(metavar="V", help="The build for this CUDA.")] = None,
    rocm: Annotated[str | None, typer.Option(metavar="V", help="The build for this ROCm.")] = None,
    cpu: Annotated[bool, typer.Option("--cpu", help="The build without GPU code.")] = False,
    arch: Annotated[
        options.Many,
        typer.Option(metavar="LIST", help="Choose for these GPUs.  [default: those here]"),
    ] = None,
    mirror: Annotated[
        str | None,
        typer.Option(
            metavar="URL", envvar="FATWOOD_LIBTORCH_MIRROR", help="In place of PyTorch's site."
        ),
    ] = None,
    sha256: Annotated[
        str | None, typer.Option("--sha256", metavar="HEX", help="The archive's hash.")
    ] = None,
    path: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Unpack it here, outside the store.")
    ] = None,
    no_activate: NoActivate = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only print the choice.")] = False,
    root: Root = None,
    as_json: JsonFlag = False,
) -> None:
    """Download a published libtorch, verify it and activate it."""
    with reporting_errors(as_json):
        settings, store = options.settings_from(context), _store(root)
        chosen = downloads.plan_download(settings, mirror, sha256)
        path = path and path.expanduser().resolve()
        if dry_run:
            name = None if path else downloads.variant_name(store, chosen.prebuilt)
            plan = {"libtorch": str(chosen.prebuilt), "reason": chosen.reason}
            place = {"variant": name, "path": str(path or store.folder / str(name))}
            _print_fields((), plan | {"url": chosen.public_url} | place, as_json)
        elif path:
            findings = downloads.download_to(chosen, path, say, offline=settings.offline)
            _print_fields(findings, {"variant": None, "path": str(path)}, as_json)
        else:
            got, findings = downloads.download_variant(chosen, store, say, offline=settings.offline)
            _print_variant(got if no_activate else point_at(store, got.name), findings, as_json)


@app.command("list")
def list_(root: Root = None, as_json: JsonFlag = False) -> None:
    """List the variants."""
    with reporting_errors(as_json, {"variants": []}):
        store = _store(root)
        variants = list_variants(store)
    if as_json:
        print_json((), {"store": store.folder, "variants": list(map(_fields, variants))})
        return
    if not variants:
        print(f"There is no variant in {store.folder}", file=sys.stderr)
    for variant in variants:
        print(f"  {variant.name}{' (active)' if variant.active else ''}")


@app.command()
def activate(name: Name, root: Root = None, as_json: JsonFlag = False) -> None:
    """Verify a variant, and make it the active one."""
    with reporting_errors(as_json):
        store = _store(root)
        variant = find_variant(store, name)
        findings = require_usable(variant)
        variant = point_at(store, variant.name)
    _print_line(f"Active variant set to: {variant.name}", variant, findings, as_json)


@app.command()
def remove(name: Name, root: Root = None, as_json: JsonFlag = False) -> None:
    """Delete a variant."""
    with reporting_errors(as_json):
        variant = remove_variant(_store(root), name)
    note = Finding("no-active-variant", "note", "It was the active variant, and now none is")
    _print_line(f"Removed {variant.name}", variant, [note] if variant.active else [], as_json)


@app.command()
def info(name: NameOrActive = None, root: Root = None, as_json: JsonFlag = False) -> None:
    """Show a variant's version, CUDA and architectures."""
    with reporting_errors(as_json):
        variant = _named_or_active(root, name)
    _print_variant(variant, (), as_json)


@app.command()
def env(name: NameOrActive = None, root: Root = None, as_json: JsonFlag = False) -> None:
    """Print shell lines for CMake, tch-rs and flodl, to be read by `eval`."""
    with reporting_errors(as_json):
        variant = _named_or_active(root, name)
        assignments = variant_assignments(variant, os.environ)
    if as_json:
        variables = {one.name: one.applied_to(os.environ) for one in assignments}
        print_json((), _fields(variant) | {"variables": variables})
        return
    for assignment in assignments:
        print(assignment.shell_line)


def _store(root: Path | None) -> Store:
    return find_store(root, os.environ, Path.cwd())


def _named_or_active(root: Path | None, name: str | None) -> Variant:
    return active_variant(_store(root)) if name is None else find_variant(_store(root), name)


def _fields(variant: Variant) -> dict[str, object]:
    """What `.arch` does not state is null."""
    stated: dict[str, object] = {key: variant.facts.get(key) for key in _LABELS}
    stated |= {key: variant.facts.get(key, "").split() for key in ("archs", "features")}
    return {"variant": variant.name, "active": variant.active, "path": variant.path, **stated}


def _print_variant(variant: Variant, findings: Iterable[Finding], as_json: bool) -> None:
    if as_json:
        print_json(findings, _fields(variant))
        return
    print_findings(findings)
    rows = [(label, variant.facts.get(key, "")) for key, label in _LABELS.items()]
    title = "Active:" if variant.active else "Variant:"
    print_rows([(title, variant.name), *rows, ("Path:", str(variant.path))])


def _print_line(line: str, variant: Variant, findings: Iterable[Finding], as_json: bool) -> None:
    if as_json:
        print_json(findings, _fields(variant))
        return
    print_findings(findings)
    print(line)


def _print_fields(
    findings: Iterable[Finding], fields: Mapping[str, str | None], as_json: bool
) -> None:
    if as_json:
        print_json(findings, fields)
        return
    print_findings(findings)
    print_rows((name, value or "") for name, value in fields.items())
