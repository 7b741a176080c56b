"""Runs the command line inside the test's process, which saves a second each time."""

import contextlib
import json

from cli_runner import Ran
from typer.testing import CliRunner

from fatwood.cli.main import app


def invoke(*arguments, cwd=".", **env):
    variables = {name: str(value) for name, value in env.items()}
    with contextlib.chdir(cwd):
        return CliRunner().invoke(
            app, list(map(str, arguments)), env=variables, catch_exceptions=False
        )


def fatwood(command, *arguments, cwd, **env):
    done = invoke(*command.split(), "--json", *arguments, cwd=cwd, **env)
    return Ran(done.exit_code, json.loads(done.stdout), done.stderr)
