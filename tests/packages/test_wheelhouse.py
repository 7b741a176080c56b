"""The output folder as a package index, and the workflow that fills one."""

import sys
from pathlib import Path

import pytest
from artifacts.builders import wheel
from cli_runner import fatwood
from packages.tools import output, serving

from fatwood.artifacts.wheelhouse import write_index

INSTALLERS = {
    "pip": ("-m", "pip", "--isolated", "install", "--no-cache-dir", "--disable-pip-version-check"),
    "uv": ("--no-config", "--no-cache", "pip", "install", "--python", sys.executable),
}


@pytest.mark.slow
@pytest.mark.parametrize("installer", INSTALLERS)
def test_it_installs_from_a_plain_web_server(installer, python_tools, tmp_path):
    dist = tmp_path / "dist"
    wheel(dist, {"demo.py": b"one"}, version="1.0+cu130.sm90")
    wheel(dist, {"demo.py": b"two"}, version="2.0", metadata="Requires-Python: >=4\n")
    (dist / "demo-3.0-py3-none-any.whl").write_text("cut short")
    assert fatwood("export index", dist, cwd=tmp_path).status == 0
    with serving(dist) as address:
        options = ("--index-url", f"{address}/simple", "--target", tmp_path / "site")
        program = sys.executable if installer == "pip" else python_tools / "uv"
        output(program, *INSTALLERS[installer], *options, "demo")
    assert (tmp_path / "site/demo.py").read_text() == "one"


def test_a_wheel_that_is_gone_leaves_the_index(tmp_path):
    only = wheel(tmp_path)
    assert "demo" in (write_index(tmp_path) / "index.html").read_text()
    only.unlink()
    assert "demo" not in (write_index(tmp_path) / "index.html").read_text()
    assert not (tmp_path / "simple/demo").exists()


def test_a_folder_of_the_users_is_left_alone(tmp_path):
    (tmp_path / "simple").mkdir()
    (tmp_path / "simple/index.html").write_text("mine")
    assert fatwood("export index", tmp_path, cwd=tmp_path).status == 2
    assert fatwood("export index", tmp_path / "absent", cwd=tmp_path).status == 2
    assert (tmp_path / "simple/index.html").read_text() == "mine"


@pytest.mark.slow
def test_the_example_workflow_passes_actionlint(actionlint):
    assert output(actionlint, Path(__file__).parents[2] / "examples/wheelhouse.yml") == ""
