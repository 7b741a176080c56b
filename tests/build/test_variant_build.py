"""`fatwood libtorch build`, on a project in the shape of PyTorch that builds in seconds."""

import ctypes
import re
import shutil
from pathlib import Path

import pytest
from cli_runner import PROJECTS
from in_process import fatwood, invoke
from libtorch_site import compile_library

from fatwood.artifacts.contents import read_folder_binaries

MINI = ("--source", PROJECTS / "minitorch", "--recipe", PROJECTS / "minitorch/recipe.toml", "--cpu")
PARTS = (
    "graph",
    "ops",
    "cnn",
    "adv",
    "heuristic",
    "engines_precompiled",
    "engines_runtime_compiled",
)


@pytest.fixture
def build(tmp_path):
    def run(*arguments, **env):
        return fatwood("libtorch build", *MINI, "--root", tmp_path, *arguments, cwd=tmp_path, **env)

    return run


@pytest.fixture
def cudnn(tmp_path):
    root = tmp_path / "cudnn"
    for name in ("libcudnn", *(f"libcudnn_{part}" for part in PARTS)):
        compile_library(root / f"lib/{name}.so.9.5.1", "int version = 9;")
        (root / f"lib/{name}.so.9").symlink_to(f"{name}.so.9.5.1")
    (root / "include").mkdir()
    numbers = {"MAJOR": 9, "MINOR": 5, "PATCHLEVEL": 1}
    (root / "include/cudnn.h").write_text(
        "".join(f"#define CUDNN_{k} {v}\n" for k, v in numbers.items())
    )
    return root


def test_builds_with_other_features_stay_side_by_side(build, tmp_path):
    store = tmp_path / "libtorch"
    first = build("2.10.0").result
    assert re.fullmatch(r"builds/cpu-2\.10\.0-\w{8}", first["variant"])
    assert first["artifacts"] == [str(store / first["variant"])]
    assert (store / first["variant"] / ".arch").read_text().splitlines()[:5] == [
        "cuda=none", "torch=2.10.0", "archs=cpu", "source=compiled", "features=openmp",
    ]  # fmt: skip
    assert not (tmp_path / "dist").exists()

    second = build("--without", "openmp", "--no-activate", "--format", "tar").result
    assert second["artifacts"][1].endswith(".tar.gz")
    assert (store / ".active").read_text() == f"{first['variant']}\n"
    libraries = (ctypes.CDLL(f"{one['path']}/lib/libtorch.so") for one in (first, second))
    assert [library.threaded() for library in libraries] == [1, 0]

    again = build("--torch", "2.10", "--out", "kept")
    assert again.result["variant"] == first["variant"]
    assert again.result["steps"]["cached"]
    assert Path(again.result["artifacts"][1], "lib/libtorch.so").is_file()
    assert len(list((store / "builds").iterdir())) == 2


def test_cudnn_is_bundled_and_a_partial_one_is_refused_beforehand(build, cudnn):
    built = build("--with", "cudnn", CUDNN_ROOT_DIR=cudnn).result
    assert built["cudnn"] == "9.5.1"
    assert Path(built["path"], "lib/libcudnn_ops.so.9").readlink() == Path("libcudnn_ops.so.9.5.1")
    (cudnn / "lib/libcudnn_graph.so.9").unlink()
    refused = build("--with", "cudnn", CUDNN_ROOT_DIR=cudnn)
    assert (refused.status, refused.kinds[0]) == (3, "missing-library")
    assert refused.result["steps"]["total"] == 0


def test_run_paths_stay_only_in_what_stays_on_this_machine(build, tmp_path):
    def run_paths(folder):
        return [entry for binary in read_folder_binaries(folder) for entry in binary.run_path]

    flags = {"LDFLAGS": "-Wl,-rpath,/opt/downloads"}
    variant, archive = map(Path, build("--format", "tar", **flags).result["artifacts"])
    assert "/opt/downloads" in run_paths(variant)
    shutil.unpack_archive(archive, tmp_path / "unpacked")
    staged = build(DESTDIR=tmp_path / "staged", **flags)
    assert "run-path-removed" in staged.kinds
    for prefix in (tmp_path / "unpacked/libtorch", tmp_path / "staged/usr/local"):
        assert ctypes.CDLL(prefix / "lib/libtorch.so").threaded() and not run_paths(prefix)


def test_a_failed_build_stores_nothing(build, tmp_path):
    ran = build("--env", "CXXFLAGS=-Dthreaded=")
    assert (ran.status, ran.result["variant"]) == (1, None)
    assert not any((tmp_path / "libtorch").iterdir())
    assert (build("./folder").status, build("2.10", "--torch", "2.11").status) == (2, 2)


def test_it_has_every_option_of_build():
    def options(*command):
        text = invoke(*command, "--help").stdout
        return set(re.findall(r"(?m)^  (?:-\w, )?(--[\w-]+)", text))

    assert options("libtorch", "build") == options("build") | {"--root", "--no-activate"}
