"""`fatwood export`."""

from pathlib import Path
from typing import Annotated

import typer

from fatwood.cli import options
from fatwood.cli.output import JsonFlag, print_findings, print_json, reporting_errors
lazy from fatwood.artifacts.wheelhouse import write_index
lazy from fatwood.build.export.export import export
lazy from fatwood.cli.progress import say

app = typer.Typer(
    help="Write a distribution's own recipe, or a package index.", no_args_is_help=True
)

_SOURCE_HELP = "A requirement, a folder, an archive, a git URL, torch or libtorch."


def _export(
    context: typer.Context,
    spec: Annotated[str, typer.Argument(metavar="SOURCE", help=_SOURCE_HELP)],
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
    exact: options.Exact = False,
    manylinux: options.Manylinux = False,
    format: options.Format = None,
    prefix: options.Prefix = None,
    libdir: options.Libdir = None,
    image: options.Image = None,
    offline: options.Offline = False,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Where the files go.  [default: dist]")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    with reporting_errors(as_json, {"artifacts": []}):
        written = export(str(context.info_name), spec, options.settings_from(context), say)
    if as_json:
        print_json(written.findings, {"artifacts": written.files})
    else:
        print_findings(written.findings)
        print(*written.files, sep="\n")


app.command("ebuild", help="Write a Gentoo overlay that holds the package.")(_export)
app.command("spec", help="Write an RPM spec with its sources, split by architecture.")(_export)
app.command("dockerfile", help="Write the container build, with all that it copies.")(_export)


@app.command()
def index(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A folder of wheels.")],
    as_json: JsonFlag = False,
) -> None:
    """Write the package index in DIR/simple anew, as each build does."""
    with reporting_errors(as_json, {"artifacts": []}):
        written = write_index(folder.absolute())
    if as_json:
        print_json((), {"artifacts": [written]})
    else:
        print(written)
