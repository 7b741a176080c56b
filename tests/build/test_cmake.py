"""The CMake driver, on a project in the shape of PyTorch."""

import ctypes
import shutil
import subprocess
import tarfile
import zipfile

import pytest
from cli_runner import PROJECTS, fatwood

INSTALLED = {
    "include/core.h",
    "share/cmake/Torch/TorchConfig.cmake",
    "share/cmake/Torch/TorchConfig-release.cmake",
    "share/fatwood/manifest.json",
}


@pytest.fixture
def source(tmp_path):
    return shutil.copytree(PROJECTS / "backends", tmp_path / "source")


@pytest.fixture
def build(source, tmp_path):
    def run(name, *arguments, **env):
        given = ("--source", source, "--recipe", source / "recipe.toml", "--cpu", *arguments)
        return fatwood("build", name, *given, cwd=tmp_path, FATWOOD_CACHE=tmp_path / "c", **env)

    return run


def use_scikit_build(source):
    (source / "setup.py").unlink()
    (source / "scikit-build.toml").rename(source / "pyproject.toml")


def files_in(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("backend", ["setuptools", "scikit-build-core"])
def test_the_wheel_reuses_what_the_library_compiled(backend, build, source):
    if backend != "setuptools":
        use_scikit_build(source)
    before = files_in(source)
    library = build("libtorch")
    assert "smoke-test-passed" in library.kinds
    assert files_in(library.wheel) == {*INSTALLED, "lib/libtorch.so", "build-version"}
    wheel = build("torch")
    assert "torch/lib/libtorch.so" in zipfile.ZipFile(wheel.wheel).namelist()
    assert wheel.result["steps"]["cached"] == 2  # preprocessing core.cpp, and compiling it
    assert files_in(source) == before


def test_system_libs_replace_the_bundled_ones(build):
    folders = [build("libtorch", *more).wheel for more in ([], ["--system-libs"])]
    bundled, system = (ctypes.CDLL(one / "lib/libtorch.so").fmt_version() for one in folders)
    assert bundled == 1
    assert system >= 90000


def test_an_empty_submodule_is_refused(build, source):
    shutil.rmtree(source / "third_party")
    ran = build("libtorch")
    assert (ran.status, ran.kinds[0]) == (3, "missing-submodule")


def test_the_install_honours_prefix_libdir_and_destdir(build, tmp_path):
    place = ("--prefix", "/opt/t", "--libdir", "lib64", "--format", "tar")
    ran = build("libtorch", *place, DESTDIR=tmp_path / "image", CXXFLAGS="-O1 -flto=refused")
    wanted = {f"opt/t/{name}" for name in (*INSTALLED, "lib64/libtorch.so")}
    with tarfile.open(ran.wheel) as archive:
        assert {one.name for one in archive if one.isfile()} == wanted
    assert files_in(tmp_path / "image") == wanted
    config = tmp_path / "image/opt/t/share/cmake/Torch/TorchConfig-release.cmake"
    assert "/lib64/libtorch.so" in config.read_text()
    assert subprocess.run(["grep", "-r", "fatwood-work", tmp_path / "image"]).returncode == 1


def test_a_folder_of_the_users_is_not_replaced(build):
    folder = build("libtorch").wheel
    shutil.rmtree(folder / "share")
    assert build("libtorch").kinds[0] == "bad-setting"
    assert (folder / "include/core.h").exists()


@pytest.mark.parametrize("name", ["libtorch", "torch"])
def test_features_that_cmake_drops_stop_the_build(name, build, source):
    use_scikit_build(source)
    ran = build(name, "--with", "gloo,mpi,opencl", "--without", "distributed")
    assert (ran.status, ran.kinds[0]) == (3, "feature-unavailable")
    assert all(
        f"`{one}`" in ran.result["findings"][0]["summary"] for one in ("gloo", "mpi", "opencl")
    )
