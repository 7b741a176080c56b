"""Builds in real podman containers."""

import os
import shutil
import signal
import subprocess
import time

import pytest
from cli_runner import PROJECTS, start
from in_process import fatwood
from real_podman import IMAGE, OPTIONS, import_hollow_image, make_podman

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(os.geteuid() != 0, reason="without root, podman needs a prepared system"),
]


@pytest.fixture(scope="module")
def program(tmp_path_factory, _own_folders):
    made = make_podman(tmp_path_factory.mktemp("podman"))
    import_hollow_image(made)
    yield made
    subprocess.run([made, "rmi", "--all", "--force"], capture_output=True, check=True)


@pytest.fixture
def podman(program, monkeypatch):
    monkeypatch.delenv("FATWOOD_NATIVE")
    monkeypatch.setenv("FATWOOD_CONTAINER_PROGRAM", str(program))
    monkeypatch.setenv("FATWOOD_CONTAINER_OPTIONS", OPTIONS)
    return lambda *argv: subprocess.check_output([program, *argv], text=True)


@pytest.fixture
def plain(tmp_path, target, monkeypatch):
    """The arguments to build it. The container has no network, so its needs are fetched first."""
    monkeypatch.setenv("FATWOOD_CACHE", str(tmp_path / "cache"))
    source = shutil.copytree(PROJECTS / "plain", tmp_path / 'a, "b":c')
    return source, "--python", target.python, "--cpu", "--memory", "3G"


def test_it_builds_an_extension_and_then_hits_the_cache(tmp_path, plain, podman):
    assert fatwood("build", *plain, "--native", "--fetch-only", cwd=tmp_path).status == 0
    first, second = (fatwood("build", *plain, "--image", IMAGE, cwd=tmp_path) for _ in range(2))
    assert (first.wheel, first.wheel.stat().st_uid) == (second.wheel, os.getuid())
    assert first.result["steps"]["cached"] == 0
    assert second.compiled <= 1 < first.compiled  # A link is not a cached step.
    assert "container" in first.kinds and "image-incomplete" not in first.kinds
    assert not podman("ps", "--all", "--quiet")


def test_the_container_is_limited_and_goes_when_fatwood_is_killed(tmp_path, podman):
    mini = shutil.copytree(PROJECTS / "minitorch", tmp_path / "mini")
    with (mini / "CMakeLists.txt").open("a") as file:
        file.write(f'file(TOUCH "{tmp_path}/dist/stuck")\nexecute_process(COMMAND sleep 600)\n')
    request = ("libtorch", "--source", mini, "--recipe", mini / "recipe.toml", "--cpu")
    assert fatwood("build", *request, "--native", "--fetch-only", cwd=tmp_path).status == 0
    process = start("build", *request, "--image", IMAGE, "--memory", "1G", cwd=tmp_path)
    while not (tmp_path / "dist/stuck").exists():
        assert process.poll() is None, process.communicate()
        time.sleep(0.05)
    (name,) = podman("ps", "--quiet").split()
    assert podman("inspect", "--format={{.HostConfig.Memory}}", name).strip() == str(2**30)
    process.send_signal(signal.SIGKILL)
    process.communicate()
    deadline = time.monotonic() + 120
    while podman("ps", "--all", "--quiet"):
        assert time.monotonic() < deadline, "the container is still there"
        time.sleep(1)
