"""What all commands share: the layout of their help, and how bad usage and Ctrl-C are reported."""

import inspect
from collections import defaultdict
from typing import Any

import typer
from typer.core import TyperArgument, TyperCommand

from fatwood.cli.build import NO_RESULT
from fatwood.cli.output import print_json, reporting_errors
from fatwood.findings import Finding

_MOST_OPTIONS_IN_ONE_LIST = 16
_SECTIONS = {
    "For what": "python torch cuda rocm cpu arch skip_arch",
    "From what": "source system_libs with_ without patch recipe env exact",
    "Into what": "out format split_arch manylinux prefix libdir install root no_activate",
    "Where": "jobs memory native docker image cluster shared_cache shared_cache_write",
}
# The fields that `--json` promises, for a failure before the command began.
_NO_RESULTS: dict[str | None, dict[str, Any]] = {"build": NO_RESULT, "inspect": {"archs": []}}


class _Command(TyperCommand):
    def invoke(self, ctx: Any) -> Any:
        """This also covers a command's late imports, and its printing."""
        with reporting_errors(ctx.params.get("as_json", False), _NO_RESULTS.get(self.name)):
            return super().invoke(ctx)

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        arguments = (one for one in self.params if isinstance(one, TyperArgument))
        return ["[OPTIONS]", *(_name(a) if a.required else f"[{_name(a)}]" for a in arguments)]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        """Without Python's types, and in sections where the list is long."""
        is_long = len(self.params) > _MOST_OPTIONS_IN_ONE_LIST
        titles = {name: title for title, names in _SECTIONS.items() for name in names.split()}
        rows: dict[str, list[tuple[str, str]]] = defaultdict(list)
        for one in self.get_params(ctx):
            if isinstance(one, TyperArgument):
                rows["Arguments"] += [(_name(one), one.help)] if one.help else []
            elif row := one.get_help_record(ctx):
                rows[titles.get(str(one.name), "Options") if is_long else "Options"].append(row)
        for title in filter(rows.get, ("Arguments", *_SECTIONS, "Options")):
            with formatter.section(title):
                formatter.write_dl(rows[title])


def frame_commands(app: typer.Typer) -> None:
    """Call it once all commands are registered."""
    for command in app.registered_commands:
        command.cls = _Command
        # Typer would cut it off at the end of the line.
        command.short_help = command.help or inspect.getdoc(command.callback)
    for group in app.registered_groups:
        assert group.typer_instance
        frame_commands(group.typer_instance)


def print_usage_error_as_json(error: typer.TyperException) -> None:
    context = getattr(error, "ctx", None)
    fix = f"See `{context.command_path if context else 'fatwood COMMAND'} --help`."
    finding = Finding("bad-usage", "error", error.format_message(), fix=fix)
    print_json([finding], _NO_RESULTS.get(context and context.info_name))


def _name(argument: TyperArgument) -> str:
    return argument.metavar or str(argument.name).upper()
