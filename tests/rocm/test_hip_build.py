"""`fatwood build` for AMD GPUs, with a real ROCm. No kernel is run."""

import os
import shutil
import subprocess
import zipfile
from pathlib import Path

import pytest
from cli_runner import PROJECTS, fatwood
from recipes.projects import write

from fatwood import api

pytestmark = pytest.mark.slow

ARCHS = ("gfx90a", "gfx942", "gfx1100", "gfx1201")


@pytest.fixture(scope="module")
def python(python_with_torch):
    return python_with_torch(hip=None)


def test_each_split_wheel_holds_its_own_target(python, rocm, llvm_archs, tmp_path, monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", str(rocm.root / "lib"))
    options = ("--python", python, "--arch", ";".join(ARCHS), "--split-arch")
    project = shutil.copytree(PROJECTS / "hip", tmp_path / "hip")
    ran = fatwood("build", project, *options, cwd=tmp_path)
    assert ran.status == 0, ran
    assert {"shortcut-undone", "call-not-split"}.isdisjoint(ran.kinds)
    wheels = {Path(one).name.split("-")[0]: Path(one) for one in ran.result["artifacts"]}
    assert api.inspect(wheels["hip_scale"]).archs == ()
    for arch in ARCHS:
        assert api.inspect(wheels[f"hip_scale_{arch}"]).archs == (arch,)
        zipfile.ZipFile(wheels[f"hip_scale_{arch}"]).extractall(tmp_path / arch)
        (library,) = (tmp_path / arch).rglob("*.so")
        assert llvm_archs(library) == [arch]
        assert b"_Z5halvePN3c104HalfE.kd" in library.read_bytes()  # the kernel's descriptor
    zipfile.ZipFile(wheels["hip_scale"]).extractall(tmp_path / "gfx942")
    use = "import site; site.addsitedir('gfx942'); import hip_scale; print(hip_scale.factor())"
    assert subprocess.check_output([python, "-c", use], cwd=tmp_path, text=True) == "3\n"


def test_all_asks_the_compiler(python, rocm, tmp_path):
    project = write(tmp_path / "empty", {"setup.py": "import setuptools; setuptools.setup()"})
    options = ("--python", python, "--arch", "all", "--skip-arch", "gfx906")
    (plan,) = fatwood("build --dry-run", project, *options, cwd=tmp_path).result["plans"]
    assert {*ARCHS, "gfx950"} <= set(plan["archs"])
    # Skipped; only in the device libraries; generic.
    assert {"gfx906", "gfx940", "gfx11-generic"}.isdisjoint(plan["archs"])
    assert len(plan["label"]) < 130


def test_a_wrong_rocm_path_is_refused(python, tmp_path):
    options = ("--python", python, "--arch", "gfx942")
    ran = fatwood("build", PROJECTS / "hip", *options, cwd=tmp_path, ROCM_PATH=os.devnull)
    assert (ran.status, ran.kinds[0]) == (3, "no-rocm-toolkit")
