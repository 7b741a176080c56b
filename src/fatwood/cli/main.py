"""The `fatwood` command. Each command imports the library late, so that `--help` is quick."""

import itertools
import signal
import sys
from typing import Annotated

import typer

from fatwood.cli import cache, export, libtorch
from fatwood.cli.build import build
from fatwood.cli.doctor import doctor
from fatwood.cli.explain import explain
from fatwood.cli.include import include
from fatwood.cli.inspect import inspect
from fatwood.cli.output import print_json
from fatwood.cli.report import report
from fatwood.cli.run import run
from fatwood.errors import InputError
from fatwood.findings import Finding

app = typer.Typer(
    help="Build PyTorch GPU extensions from source: fast, within memory, and verified.",
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(build)
app.command(context_settings={"allow_interspersed_args": False})(run)
app.command()(doctor)
app.command()(inspect)
app.command()(explain)
app.command()(report)
app.command()(include)
app.add_typer(libtorch.app, name="libtorch")
app.add_typer(cache.app, name="cache")
app.add_typer(export.app, name="export")


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"fatwood {version('fatwood')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    pass


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    wants_json = "--json" in itertools.takewhile("--".__ne__, sys.argv)
    try:
        sys.exit(app(prog_name="fatwood", standalone_mode=not wants_json))
    except typer.TyperException as error:
        print_json([Finding("bad-usage", "error", str(error), fix="See `fatwood COMMAND --help`.")])
        sys.exit(InputError.exit_status)
