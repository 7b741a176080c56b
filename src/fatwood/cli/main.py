"""The `fatwood` command. The commands import the library lazily, so that `--help` is quick."""

import io
import itertools
import sys
from typing import Annotated
lazy from importlib.metadata import version

import typer

from fatwood.cli import cache, export, libtorch
from fatwood.cli.build import build
from fatwood.cli.doctor import doctor
from fatwood.cli.explain import explain
from fatwood.cli.frame import frame_commands, print_usage_error_as_json
from fatwood.cli.include import include
from fatwood.cli.inspect import inspect
from fatwood.cli.report import report
from fatwood.cli.run import run
from fatwood.errors import InputError

app = typer.Typer(
    help="Build PyTorch, libtorch and their GPU extensions from source, for CUDA and ROCm.",
    epilog="Exit status: 0 done, 1 failed, 2 bad input, 3 refused beforehand, 130 interrupted.",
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
frame_commands(app)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"fatwood {version('fatwood')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    pass


def run_command_line() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # A path need not be UTF-8.
        sys.stdout.reconfigure(errors="surrogateescape")
    wants_json = "--json" in itertools.takewhile("--".__ne__, sys.argv)
    try:
        sys.exit(app(prog_name="fatwood", standalone_mode=not wants_json))
    except typer.TyperException as error:
        print_usage_error_as_json(error)
        sys.exit(InputError.exit_status)
