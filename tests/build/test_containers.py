"""Container builds. The real ones need podman, and an image that TEST_CONTAINER_IMAGE names."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
import zipfile
from pathlib import Path

import pytest
from cli_runner import PROJECTS, fatwood, finish, start

from fatwood.build.dockerfile import export_dockerfile
from fatwood.build.settings import load_settings
from fatwood.errors import InputError

MINI = ("libtorch", "--source", "mini", "--recipe", "mini/recipe.toml", "--cpu")
IMAGE = os.environ.get("TEST_CONTAINER_IMAGE")
needs_podman = pytest.mark.skipif(
    not (IMAGE and shutil.which("podman")), reason="needs podman and TEST_CONTAINER_IMAGE"
)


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


@pytest.fixture
def podman(monkeypatch):
    monkeypatch.setenv("FATWOOD_CONTAINER_PROGRAM", "podman")
    monkeypatch.setenv("FATWOOD_CONTAINER_OPTIONS", "--network=none")
    return lambda *argv: subprocess.check_output(["podman", *argv], text=True)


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
    ran = fatwood("build", *MINI, *secret, "--docker", "--memory", "2G", cwd=tmp_path)
    native = fatwood("build", *MINI, *secret, cwd=tmp_path)
    assert (ran.status, ran.result["artifacts"]) == (0, native.result["artifacts"])
    assert (ran.result.keys(), ran.kinds) == (native.result.keys(), [*native.kinds, "container"])
    assert "Building natively" in native.stderr
    assert ran.compiled and not native.compiled
    run = calls(tmp_path, "run")[-1]
    assert {"--rm", f"--memory={2**31}", f"--user={os.getuid()}:{os.getgid()}"} <= set(run)
    assert f"--mount=type=bind,source={tmp_path}/cache,target={tmp_path}/cache" in run
    assert f"--mount=type=bind,source={tmp_path}/mini,target={tmp_path}/mini,readonly" in run
    assert "hunter2" not in (tmp_path / "calls").read_text()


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


@needs_podman
@pytest.mark.slow
def test_podman_builds_an_extension_and_then_hits_the_cache(tmp_path, target, podman):
    source = shutil.copytree(PROJECTS / "plain", tmp_path / 'a, "b":c')
    options = (source, "--python", target.python, "--cpu", "--image", IMAGE, "--memory", "3G")
    first, second = (fatwood("build", *options, cwd=tmp_path) for _ in range(2))
    assert (first.wheel, first.wheel.stat().st_uid) == (second.wheel, os.getuid())
    assert first.compiled and not second.compiled
    assert "fatwood-" not in podman("ps", "--all", "--format={{.Names}}")


@needs_podman
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_podmans_container_goes_when_fatwood_does(tmp_path, podman, number):
    process = start_stuck(tmp_path, "--image", IMAGE, "--memory", "1G")
    (name,) = podman("ps", "--quiet", "--filter=name=fatwood-").split()
    assert podman("inspect", "--format={{.HostConfig.Memory}}", name).strip() == str(2**30)
    process.send_signal(number)
    process.communicate()
    for _ in range(60):
        if not podman("ps", "--all", "--quiet", f"--filter=id={name}"):
            return
        time.sleep(1)
    pytest.fail("the container is still there")


def export(folder, *specs, **flags):
    settings = load_settings({"arch": "9.0", "out": "mini/out", **flags}, {}, folder)
    return export_dockerfile(specs, settings, print)


def test_an_exported_dockerfile_brings_its_inputs_and_keeps_text_as_text(tmp_path):
    source = (tmp_path / "mini").rename(tmp_path / '$(x) "%s"\nRUN y')
    for _ in range(2):
        dockerfile, context = export(tmp_path, str(source), out=source / "out", env={"A": "'\n$B"})
    run = dockerfile.read_text().split("RUN --mount")[1].split("\n\n")[0].replace("\\\n", "")
    command = json.loads(run[run.index("[") :])
    assert command[-5:] == ["sm_90", "--env", "A='\n$B", "--", f"/src/1/{source.name}"]
    assert "\nRUN y" not in dockerfile.read_text()
    assert (context / command[-1][1:] / "torch.cpp").is_file()
    assert not (context / command[-1][1:] / "out" / context.name).exists()
    with zipfile.ZipFile(next(context.glob("*.whl"))) as wheel:
        assert "fatwood/build/prebuilt.toml" in wheel.namelist()


def test_an_export_refuses_secrets_and_other_peoples_dockerfiles(tmp_path):
    with pytest.raises(InputError, match="holds a secret"):
        export(tmp_path, "git+https://me:hunter2@host.example/a.git")
    (tmp_path / "Dockerfile").write_text("FROM mine\n")
    with pytest.raises(InputError, match="did not write it"):
        export(tmp_path, "torch-scatter", out=tmp_path)
    assert (tmp_path / "Dockerfile").read_text() == "FROM mine\n"
