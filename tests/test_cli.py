"""The command line as a whole: help, bad usage, completion and start-up."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from cli_runner import FATWOOD, fatwood
from in_process import fatwood as fatwood_here
from in_process import invoke
from typer.main import get_command

from fatwood.cli.main import app


def commands(group, *words):
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from commands(command, *words, name)
        else:
            yield pytest.param((*words, name), command, id=" ".join((*words, name)))


@pytest.mark.parametrize(("words", "command"), list(commands(get_command(app))))
def test_help_shows_every_option_and_no_python(words, command):
    text = invoke(*words, "--help").stdout
    options = [one for one in command.params if one.param_type_name == "option"]
    assert all(one.help and re.search(rf"(?m)^  (-\w, )?{one.opts[0]} ", text) for one in options)
    assert "--json" in text
    assert not re.search(r"<\w+.*>|[{}]", text)
    assert " ".join(command.help.split()) in " ".join(invoke(*words[:-1], "-h").stdout.split())


def test_bad_usage_keeps_the_fields_and_the_suggestion(tmp_path):
    ran = fatwood("libtorch build", "--archs", "9.0", cwd=tmp_path)
    assert (ran.status, ran.kinds, ran.result["artifacts"]) == (2, ["bad-usage"], [])
    assert "Possible options: --arch" in ran.result["findings"][0]["summary"]
    assert ran.result["findings"][0]["fix"] == "See `fatwood libtorch build --help`."


def test_an_output_folder_below_a_file_is_bad_input(tmp_path):
    (tmp_path / "file").touch()
    ran = fatwood_here("build", ".", "--out", "file/dist", cwd=tmp_path)
    assert (ran.status, ran.kinds) == (2, ["bad-setting"])


def test_an_interruption_outside_the_work_still_gives_json(tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("fatwood.cli.include.print_json", interrupt)
    ran = fatwood_here("include", cwd=tmp_path)
    assert (ran.status, ran.kinds) == (130, ["interrupted"])


def test_a_path_that_is_not_utf_8_is_printed_as_it_is(tmp_path):
    root = tmp_path / os.fsdecode(b"caf\xe9")
    (root / "libtorch/builds/mine/lib").mkdir(parents=True)
    argv = [*FATWOOD, "libtorch", "env", "mine", "--root", root]
    printed = subprocess.check_output(argv, env=os.environ | {"PYTHONIOENCODING": "utf-8:strict"})
    assert b"caf\xe9/libtorch/builds/mine" in printed


def test_bash_completes_commands_options_and_variants(tmp_path):
    (tmp_path / "libtorch/builds/mine/lib").mkdir(parents=True)
    script = """
        eval "$(_FATWOOD_COMPLETE=source_bash fatwood)"
        ask() { COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); _fatwood_completion fatwood
                echo "${COMPREPLY[*]}"; }
        ask fatwood libt; ask fatwood libtorch build --no; ask fatwood libtorch remove --root . b
    """
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    offered = subprocess.check_output(["bash", "-c", script], cwd=tmp_path, env=env, text=True)
    assert offered.splitlines() == ["libtorch", "--no-activate", "builds/mine"]


def test_starting_imports_none_of_the_library():
    code = "import sys, fatwood.cli.main; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    own = {name.split(".")[1] for name in loaded if name.startswith("fatwood.")}
    assert own == {"cli", "errors", "findings"}
