"""`fatwood export dockerfile`."""

import json
import shutil
import subprocess
import zipfile
from pathlib import Path

import pytest
from cli_runner import PROJECTS
from hypothesis import given
from hypothesis import strategies as st
from in_process import fatwood

from fatwood.build.dockerfile import _command
from fatwood.build.settings import Settings

HOSTILE = "$(touch x) \"%s' \\\nRUN y <<EOF"


@pytest.fixture
def export(tmp_path):
    def run(*arguments):
        return fatwood("export dockerfile", "--arch", "9.0", *arguments, cwd=tmp_path)

    return run


@pytest.fixture
def plain(tmp_path):
    return shutil.copytree(PROJECTS / "plain", tmp_path / "plain")


def parse_command(text):
    """As Docker does: it joins continued lines, and then reads JSON."""
    line = text.replace("\\\n", "").split("RUN --mount")[1].split("\n")[0]
    return json.loads(line[line.index("[") :])


def command_of(ran):
    return parse_command(Path(ran.result["artifacts"][0]).read_text())


def git(folder, *argv):
    identity = ("-c", "user.name=A", "-c", "user.email=a@example.com")
    return subprocess.check_output(["git", *identity, *argv], cwd=folder, text=True).strip()


def test_it_brings_its_inputs_and_keeps_text_as_text(export, plain):
    source = plain.rename(plain.with_name(HOSTILE))
    (patch := source.with_name(f"{HOSTILE}.patch")).write_text("a diff")
    for _ in range(2):
        ran = export(source, "--out", source / "out", "--env", f"A={HOSTILE}", "--patch", patch)
    dockerfile, context = map(Path, ran.result["artifacts"])
    assert command_of(ran)[-6:] == [
        "--patch", f"/src/2/{patch.name}", "--env", f"A={HOSTILE}", "--", f"/src/1/{HOSTILE}",
    ]  # fmt: skip
    assert "\nRUN y" not in dockerfile.read_text()
    assert (context / "src/1" / HOSTILE / "kernel.cu").is_file()
    assert (context / "src/2" / patch.name).read_text() == "a diff"
    assert not (context / "src/1" / HOSTILE / "out" / context.name).exists()
    with zipfile.ZipFile(next(context.glob("*.whl"))) as wheel:
        assert "fatwood/build/prebuilt.toml" in wheel.namelist()


@given(st.text(min_size=1), st.text())
def test_any_text_comes_back_from_the_command(spec, value):
    text = f"RUN --mount=x [{_command(spec, Settings(env={'A': value}))}]\n"
    assert parse_command(text)[-3:] == [f"A={value}", "--", spec]


def test_a_checkout_can_describe_itself_and_holds_nothing_else(export, plain, tmp_path):
    plain = plain.rename(plain.with_name(HOSTILE))
    git(plain, "init", "-q")
    (plain / "old.txt").write_text("an old password")
    git(plain, "add", ".")
    git(plain, "commit", "-qm", "First")
    git(plain, "tag", "-am", "One", "v1")
    git(plain, "rm", "-q", "old.txt")
    git(plain, "commit", "-qm", "Second")
    git(plain, "branch", "private")
    described, old = git(plain, "describe"), git(plain, "rev-parse", "v1:old.txt")
    copy = Path(export(plain).result["artifacts"][1], "src/1", HOSTILE)
    shutil.rmtree(plain)
    assert git(copy, "describe", "--dirty") == described
    assert "private" not in git(copy, "branch")
    assert old not in git(copy, "cat-file", "--batch-check", "--batch-all-objects")
    assert not any(bytes(tmp_path) in p.read_bytes() for p in copy.rglob("*") if p.is_file())


def test_a_release_is_pinned(export):
    assert command_of(export("libtorch<2.7"))[-1] == "libtorch==2.6.0"


@pytest.mark.parametrize(
    ("arguments", "status", "kind"),
    [
        (("plain", "--env", "API_TOKEN=hunter2"), 2, "bad-setting"),
        (("plain", "--image", "debian\nRUN y"), 2, "bad-setting"),
        (("plain", "--patch", "absent.patch"), 2, "bad-file"),
        (("plain", "--with", "nothing"), 2, "unknown-feature"),
        (("absent/folder",), 2, "source-not-found"),
        (("libtorch", "--with", "mpi", "--without", "distributed"), 3, "feature-conflict"),
    ],
)
def test_a_bad_request_leaves_the_last_export(export, plain, tmp_path, arguments, status, kind):
    export(plain)
    before = {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}
    ran = export(*arguments)
    assert (ran.status, ran.kinds[0]) == (status, kind)
    assert "hunter2" not in str(ran)
    assert {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")} == before


@pytest.mark.parametrize("name", ["Dockerfile", "fatwood-inputs/requirements.txt"])
def test_other_peoples_files_are_not_replaced(export, plain, tmp_path, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("mine")
    assert export(plain, "--out", ".").status == 2
    assert (tmp_path / name).read_text() == "mine"
