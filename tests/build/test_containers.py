"""Container builds, with a stand-in for docker that can fail. test_podman.py has real ones."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import pytest
from cli_runner import PROJECTS, finish, start
from in_process import fatwood

from fatwood.artifacts.staging import MANIFEST
from fatwood.build.container_access import input_paths, passed_variables
from fatwood.build.container_python import lent_paths
from fatwood.build.settings import load_settings
from fatwood.machine.target import probe_target

MINI = ("libtorch", "--source", "mini", "--recipe", "mini/recipe.toml", "--cpu")


@pytest.fixture(autouse=True)
def _project(tmp_path, monkeypatch):
    shutil.copytree(PROJECTS / "minitorch", tmp_path / "mini")
    monkeypatch.setenv("FATWOOD_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("FATWOOD_NATIVE")
    program = tmp_path / "docker"
    script = PROJECTS.with_name("fake_runtime.py")
    program.write_text(f'#!/bin/sh\nexec "{sys.executable}" -IS "{script}" "$@"\n')
    program.chmod(0o755)
    monkeypatch.setenv("FATWOOD_CONTAINER_PROGRAM", str(program))
    monkeypatch.setenv("RUNTIME_CALLS", str(tmp_path / "calls"))


def calls(folder, command):
    made = map(json.loads, (folder / "calls").read_text().splitlines())
    return [call for call in made if call[0] == command]


def start_stuck(folder, *options):
    """A build that has reached CMake, and would stay there."""
    with (folder / "mini/CMakeLists.txt").open("a") as file:
        file.write(f'file(TOUCH "{folder}/dist/stuck")\nexecute_process(COMMAND sleep 600)\n')
    process = start("build", *MINI, *options, cwd=folder)
    while process.poll() is None and not (folder / "dist/stuck").exists():
        time.sleep(0.05)
    return process


def test_the_result_is_that_of_a_native_build(tmp_path):
    secret = ("--env", "API_TOKEN=hunter2")
    variables = {"FATWOOD_CONTAINER_RUN_OPTIONS": "--cpus 1"}
    ran = fatwood("build", *MINI, *secret, "--docker", "--memory", "2G", cwd=tmp_path, **variables)
    native = fatwood("build", *MINI, *secret, cwd=tmp_path)
    assert (ran.status, ran.result["artifacts"]) == (0, native.result["artifacts"])
    assert (ran.result.keys(), ran.kinds) == (native.result.keys(), [*native.kinds, "container"])
    assert "Building natively" in native.stderr
    assert (ran.result["steps"]["cached"], bool(native.result["steps"]["cached"])) == (0, True)
    run = calls(tmp_path, "run")[-1]
    assert {"--rm", f"--memory={2**31}", f"--user={os.getuid()}:{os.getgid()}"} <= set(run)
    assert f"--mount=type=bind,source={tmp_path}/cache,target={tmp_path}/cache" in run
    assert f"--mount=type=bind,source={tmp_path}/mini,target={tmp_path}/mini,readonly" in run
    assert "--cpus" in run and "--cpus" not in calls(tmp_path, "build")[0]
    assert "hunter2" not in (tmp_path / "calls").read_text()


def test_a_manifest_is_repeated_into_a_destdir(tmp_path):
    staged = ("--env", "DESTDIR=staged", "--prefix", "/usr")
    assert fatwood("build", *MINI, *staged, cwd=tmp_path).status == 0
    manifest = (tmp_path / "staged").rename(tmp_path / "first") / "usr" / MANIFEST
    assert fatwood("build", manifest, *staged, "--docker", cwd=tmp_path).status == 0
    assert (tmp_path / "staged/usr/lib/libtorch.so").is_file()
    run = calls(tmp_path, "run")[-1]
    assert f"--mount=type=bind,source={tmp_path}/staged,target={tmp_path}/staged" in run
    assert f"--mount=type=bind,source={tmp_path}/mini,target={tmp_path}/mini,readonly" in run


def test_a_repository_of_dotfiles_is_not_mounted_with_a_project_below_it(tmp_path, monkeypatch):
    subprocess.run(["git", "init", "-q"], cwd=tmp_path, check=True)
    source, settings = str(tmp_path / "mini"), load_settings({}, {}, tmp_path)
    assert tmp_path in input_paths([source], settings, {})
    monkeypatch.setenv("HOME", str(tmp_path))
    assert list(input_paths([source], settings, {})) == [tmp_path / "mini"]


def test_every_prefix_on_the_way_to_a_python_is_lent(tmp_path):
    real, alias, venv = (tmp_path / name for name in ("real", "alias", "venv"))
    for file in (real / "bin/python3", real / "lib/python3.12/os.py", venv / "pyvenv.cfg"):
        file.parent.mkdir(parents=True)
        file.touch()
    alias.symlink_to(real)
    (venv / "bin").mkdir()
    (venv / "bin/python3").symlink_to(alias / "bin/python3")
    (venv / "bin/python").symlink_to("python3")
    target = replace(probe_target(sys.executable), python=venv / "bin/python")
    assert {venv, alias, real} <= set(lent_paths([target]))


def test_the_variables_that_decide_the_result_are_passed():
    wanted = {"HIPCC_COMPILE_FLAGS_APPEND", "CFLAGS", "DEBEMAIL", "DEBFULLNAME", "RPM_PACKAGER"}
    given = dict.fromkeys([*wanted, "CC"], "x")
    assert passed_variables(given).keys() & given.keys() == wanted


@pytest.mark.parametrize(
    ("options", "status"),
    [(("--with", "nothing"), 2), (("--env", "CXXFLAGS=-Dthreaded="), 1), (("--dry-run",), 0)],
)
def test_the_exit_status_is_that_of_a_native_build(tmp_path, options, status):
    ran = fatwood("build", *MINI, *options, "--image", "debian:12", cwd=tmp_path)
    assert ran.status == status
    assert "container-failed" not in ran.kinds
    assert bool(calls(tmp_path, "build")) != ("--dry-run" in options)


def test_a_container_is_chosen_when_it_has_what_this_machine_lacks(tmp_path):
    subprocess.run(["git", "init", "-q", "mini"], cwd=tmp_path, check=True)
    source = (f"git+file://{tmp_path}/mini", "--cpu", "--dry-run")
    without_git = {"PATH": Path(sys.executable).parent, "RUNTIME_IMAGE_STATUS": 1}
    ran = fatwood("build", *source, cwd=tmp_path, **without_git)
    assert (ran.status, ran.kinds) == (0, ["check-skipped", "container"])
    assert "a native build cannot work: git is not on PATH" in ran.stderr
    stuck = fatwood("build", *source, cwd=tmp_path, RUNTIME_INFO_STATUS=1, **without_git)
    assert (stuck.status, stuck.kinds) == (2, ["missing-tool", "no-container-runtime"])
    assert fatwood("build", *source, "--native", cwd=tmp_path, **without_git).kinds == [
        "missing-tool"
    ]


@pytest.mark.parametrize(
    ("faults", "status", "kind"),
    [
        ({"RUNTIME_INFO_STATUS": 1}, 3, "no-container-runtime"),
        ({"FATWOOD_CONTAINER_PROGRAM": "/no/podman"}, 3, "no-container-runtime"),
        ({"RUNTIME_BUILD_STATUS": 1, "RUNTIME_IMAGE_STATUS": 1}, 1, "container-failed"),
        ({"RUNTIME_RUN_STATUS": 125}, 1, "container-failed"),
        ({"FATWOOD_INSTALL": 1, "FATWOOD_PREFIX": "/usr"}, 2, "bad-setting"),
        ({"FATWOOD_IMAGE": "debian\nRUN true"}, 2, "bad-setting"),
    ],
)
def test_faults_of_the_runtime_are_explained(tmp_path, faults, status, kind):
    ran = fatwood("build", *MINI, "--docker", cwd=tmp_path, **faults)
    assert (ran.status, ran.kinds) == (status, [kind])
    assert "hunter2" not in str(ran)


def test_an_interrupted_container_is_removed(tmp_path, monkeypatch):
    monkeypatch.setenv("RUNTIME_SECURITY", "name=rootless")
    process = start_stuck(tmp_path, "--docker")
    process.send_signal(signal.SIGINT)
    assert finish(process).status == 130
    run = calls(tmp_path, "run")[-1]
    assert f"--name={calls(tmp_path, 'rm')[-1][-1]}" in run
    assert "--user=0:0" in run
