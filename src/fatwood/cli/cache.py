"""`fatwood cache`."""

from dataclasses import asdict
from typing import Annotated

import typer

from fatwood.cli.output import JsonFlag, print_json, print_rows, reporting_errors
lazy from fatwood.build.cache import cache_info, clear_cache, prune_cache
lazy from fatwood.machine.resources import format_size, parse_size

app = typer.Typer(
    help="Show, prune or clear the cache.", no_args_is_help=True, rich_markup_mode=None
)


@app.command()
def info(as_json: JsonFlag = False) -> None:
    """Show where the cache is, and its size."""
    with reporting_errors(as_json):
        _print_state(as_json, None)


@app.command()
def prune(
    size: Annotated[
        str | None, typer.Option(metavar="SIZE", help="Keep this much.  [default: the limit]")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Remove the entries used longest ago, and what killed builds left behind."""
    with reporting_errors(as_json):
        _print_state(as_json, prune_cache(parse_size(size) if size else None))


@app.command()
def clear(as_json: JsonFlag = False) -> None:
    """Remove all entries and logs. Toolchains and environments stay."""
    with reporting_errors(as_json):
        _print_state(as_json, clear_cache())


def _print_state(as_json: bool, freed_bytes: int | None) -> None:
    state = cache_info()
    if as_json:
        print_json(
            (), asdict(state) | ({} if freed_bytes is None else {"freed_bytes": freed_bytes})
        )
        return
    size = f"{format_size(state.size_bytes)} of at most {format_size(state.limit_bytes)}"
    freed = [] if freed_bytes is None else [("freed", format_size(freed_bytes))]
    print_rows(
        [("folder", str(state.folder)), ("entries", str(state.entries)), ("size", size), *freed]
    )
