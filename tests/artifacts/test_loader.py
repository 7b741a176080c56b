"""The loader of a base wheel, in a Python that has no fatwood, beside pretended GPUs."""

import ast
import re
from pathlib import Path

import pytest
from artifacts.builders import library
from artifacts.split_packages import SUFFIX, driver, install, module, run_python, split

from fatwood.artifacts import loader
from fatwood.artifacts.loader import gpus

_BY_PATH = (
    "import ctypes\nf = ctypes.CDLL(path).arch\nf.restype = ctypes.c_char_p\narch = f().decode()\n"
)
_HERE = "import os, importlib.machinery as m\nhere = os.path.dirname(__file__)\n"
WAYS = {
    "by_import": "from ._C import arch\n",
    "by_file_finder": f"{_HERE}details = m.ExtensionFileLoader, m.EXTENSION_SUFFIXES\n"
    f"path = m.FileFinder(here, details).find_spec('_C').origin\n{_BY_PATH}",
    "by_path_finder": f"{_HERE}path = m.PathFinder().find_spec('_C', [here]).origin\n{_BY_PATH}",
    "by_spec": f"{_HERE}import importlib.util as u\n"
    f"spec = u.spec_from_file_location('_C', here + '/_C{SUFFIX}')\n"
    "arch = u.module_from_spec(spec).arch\n",
    "by_glob": f"{_HERE}import pathlib\n(path,) = pathlib.Path(here).glob('_C*.so')\n{_BY_PATH}",
}
ARCH = "import by_import; print(by_import.arch)"


def every_way(folder, archs):
    files = {f"top{SUFFIX}": module(folder, "top", archs)}
    inner = module(folder, "_C", archs)
    for name, source in WAYS.items():
        files |= {f"{name}/__init__.py": source.encode(), f"{name}/_C{SUFFIX}": inner}
    return files


@pytest.fixture(scope="module")
def nvidia(tmp_path_factory):
    return driver(tmp_path_factory.mktemp("driver"))


@pytest.fixture(scope="module")
def wheels(tmp_path_factory):
    made = split(tmp_path_factory.mktemp("split"), ["7.5+PTX", "8.0", "8.6", "9.0"], every_way)
    return dict(zip(["base", "7.5", "8.0", "8.6", "9.0"], [made.base, *made.parts], strict=True))


@pytest.fixture
def site(wheels, tmp_path):
    return lambda archs: install(
        tmp_path / "s[i]te", *(wheels[n] for n in ["base", *archs.split()])
    )


@pytest.mark.parametrize("name", [*WAYS, "top"])
def test_every_way_of_finding_a_library(site, nvidia, name):
    source = f"import {name}; print({name}.arch)"
    assert run_python(site("8.0"), source, nvidia, "9.0").count("demo-sm90==1.0+torch2.14.1") == 1
    assert run_python(site("8.0 9.0"), source, nvidia, "9.0") == "sm_90"
    assert run_python(site("8.0 9.0"), source, nvidia, "8.0") == "sm_80"


@pytest.mark.parametrize(
    ("installed", "present", "variables", "expected"),
    [
        ("7.5 8.0 8.6 9.0", "8.9", {}, "sm_86"),
        ("7.5 8.0", "8.9", {}, "sm_80"),
        ("7.5 8.0", "9.0", {}, "sm_75"),
        ("8.0 8.6", "8.6 8.0", {}, "sm_80"),
        ("7.5 8.0 9.0", "8.0 9.0", {}, "sm_75"),
        ("8.0 9.0", "8.0 9.0", {"CUDA_VISIBLE_DEVICES": "GPU-a2"}, "sm_90"),
        ("8.0", "9.0", {"CUDA_VISIBLE_DEVICES": ""}, "sm_80"),
        ("8.0", "9.0", {"CUDA_VISIBLE_DEVICES": "-1"}, "sm_80"),
        ("8.0", "", {}, "sm_80"),
        ("8.0 9.0", "9.0", {"FATWOOD_ARCH": "sm_80"}, "sm_80"),
        ("8.0 9.0", "", {"FATWOOD_ARCH": " 8.6 "}, "sm_80"),
        ("8.0 9.0", "", {"FATWOOD_ARCH": "H100"}, "sm_90"),
        ("8.0 9.0", "9.0", {"FATWOOD_ARCH": "RTX 4090"}, "sm_80"),
        ("8.0 9.0", "9.0", {"FATWOOD_ARCH": "8.0;9.0"}, "sm_90"),
        ("8.0 9.0", "9.0", {"FATWOOD_ARCH": "all", "DEMO_HIP_ARCH": "gfx942"}, "sm_90"),
    ],
)
def test_choices(site, nvidia, installed, present, variables, expected):
    assert run_python(site(installed), ARCH, nvidia, present, **variables) == expected


@pytest.mark.parametrize(
    ("installed", "present", "variables", "advice"),
    [
        ("", "8.9", {}, "Install the package demo-sm86=="),
        ("8.6", "8.0", {}, "Install the package demo-sm80=="),
        ("8.0", "9.0", {"CUDA_VISIBLE_DEVICES": "MIG-1234"}, "demo-sm90"),
        ("8.0 9.0", "7.0", {}, "demo-sm70 was not built"),
        ("8.0 9.0", "7.0 9.0", {}, "one kind of GPU with CUDA_VISIBLE_DEVICES"),
        ("8.0 9.0", "", {}, "Set FATWOOD_ARCH"),
        ("", "", {}, "Install one of: demo-sm75, demo-sm80"),
        ("8.0", "8.0", {"FATWOOD_ARCH": "sm90"}, "Install the package demo-sm90=="),
        ("8.0", "8.0", {"FATWOOD_ARCH": "fast"}, "Name one of: sm_75, sm_80"),
        ("8.0", "8.0", {"FATWOOD_ARCH": "cpu"}, "it has none"),
    ],
)
def test_errors(site, nvidia, installed, present, variables, advice):
    source = "try:\n import by_import\nexcept ImportError as error:\n print(error)"
    assert advice in run_python(site(installed), source, nvidia, present, **variables)


def test_cuda_is_asked_only_in_another_process(site, tmp_path):
    driver(tmp_path)
    cuda = """extern "C" {
    int cuInit(int) { return 0; }
    int cuDeviceGetCount(int* count) { *count = 1; return 0; }
    int cuDeviceComputeCapability(int* major, int* minor, int) { *major = 9; return *minor = 0; }
    }"""
    library(tmp_path / "libcuda.so.1", cuda)
    source = f"{ARCH}; assert 'libcuda' not in open('/proc/self/maps').read()"
    for present in ("", "8.0 9.0"):  # No NVML; and CUDA counts the fastest GPU first.
        assert (
            run_python(site("8.0 9.0"), source, tmp_path, present, CUDA_VISIBLE_DEVICES="0")
            == "sm_90"
        )


def test_a_frozen_program_is_not_started_again(site, nvidia, tmp_path):
    program = tmp_path / "program"
    program.write_text("#!/bin/sh\necho sm_90\n")
    program.chmod(0o755)
    for executable in (str(program), None):
        source = f"import sys; sys.executable = {executable!r}; {ARCH}"
        assert run_python(site("8.0"), source, nvidia) == "sm_80"


def test_only_builds_of_the_same_source_belong_together(site, nvidia, tmp_path):
    other = split(tmp_path / "other", ["9.0"], every_way, source="another")
    error = run_python(install(site("8.0"), *other.parts), ARCH, nvidia, "9.0")
    assert "(installed: sm_80; left from another build: sm_90)" in error
    assert "--force-reinstall" in error
    later = split(tmp_path / "later", ["8.9"], every_way)
    assert run_python(install(site("8.0"), *later.parts), ARCH, nvidia, "8.9") == "sm_89"


def test_the_cpu_build_serves_only_where_no_gpu_is_visible(nvidia, tmp_path):
    made = split(tmp_path, ["8.0", "9.0"], every_way, cpu=True)
    source = "import top, by_file_finder; print(top.arch, by_file_finder.arch)"
    site = install(tmp_path / "site", made.base)
    assert run_python(site, source, nvidia) == "cpu cpu"
    assert re.search("demo-sm90.*FATWOOD_ARCH=cpu", run_python(site, source, nvidia, "9.0"))
    assert run_python(install(site, made.parts[0]), source, nvidia) == "sm_80 sm_80"
    assert run_python(install(site, made.parts[1]), source, nvidia) == "cpu cpu"
    assert run_python(site, source, nvidia, "9.0", FATWOOD_ARCH="cpu") == "cpu cpu"


def test_a_package_may_fall_back_on_its_own_cpu_library(nvidia, tmp_path):
    def files(folder, archs):
        find = "m.PathFinder().find_spec"
        source = f"{_HERE}path = ({find}('_gpu', [here]) or {find}('_cpu', [here])).origin\n"
        return {
            "demo/__init__.py": (source + _BY_PATH).encode(),
            "demo/_gpu.so": module(folder, "_gpu", archs),
            "demo/_cpu.so": module(folder, "_cpu", ()),
        }

    made = split(tmp_path, ["8.0", "9.0"], files)
    site = install(tmp_path / "site", made.base, *made.parts)
    assert run_python(site, "import demo; print(demo.arch)", nvidia) == "cpu"
    assert "Set FATWOOD_ARCH" in run_python(site, "from demo import _gpu", nvidia)
    assert "demo-sm70" in run_python(site, "import demo", nvidia, "7.0")


def test_amd_overrides(tmp_path):
    made = split(tmp_path, ["gfx90a", "gfx942", "gfx11-generic"], every_way)
    site = install(tmp_path / "site", made.base, *made.parts)
    assert run_python(site, ARCH, tmp_path, FATWOOD_ARCH="gfx90a:sramecc+:xnack-") == "gfx90a"
    assert run_python(site, ARCH, tmp_path, FATWOOD_ARCH="gfx1151") == "gfx11-generic"
    assert (
        run_python(site, ARCH, tmp_path, FATWOOD_ARCH="gfx90a", DEMO_HIP_ARCH="gfx942") == "gfx942"
    )
    assert "demo-gfx950 was not built" in run_python(site, ARCH, tmp_path, DEMO_HIP_ARCH="gfx950")


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({}, {"gfx90a", "gfx1100", "gfx1036"}),
        ({"HIP_VISIBLE_DEVICES": "1"}, {"gfx1100"}),
        ({"CUDA_VISIBLE_DEVICES": "0,7,1"}, {"gfx90a"}),
        ({"ROCR_VISIBLE_DEVICES": "2,1", "HIP_VISIBLE_DEVICES": "0"}, {"gfx1036"}),
        ({"ROCR_VISIBLE_DEVICES": f"GPU-{110000:016x}"}, {"gfx1100"}),
        ({"HIP_VISIBLE_DEVICES": "-1"}, set()),
        ({"HSA_OVERRIDE_GFX_VERSION": "10.3.0"}, {"gfx1030"}),
    ],
)
def test_amd_gpus_from_sysfs(tmp_path, monkeypatch, variables, expected):
    for node, version in ((0, 0), (1, 90010), (2, 110000), (10, 100306)):
        (tmp_path / str(node)).mkdir()
        text = f"gfx_target_version {version}\ndrm_render_minor 0\nunique_id {version}\n"
        (tmp_path / str(node) / "properties").write_text(text)
    monkeypatch.setattr(gpus, "KFD_NODES", str(tmp_path))
    assert gpus.probe_gpus("rocm", variables) == expected


def test_amd_gpus_from_rocminfo(tmp_path, monkeypatch):
    listing = (
        " Name: Ryzen\n Name: gfx1201\n Uuid: GPU-XX\n  Name: amdgcn-amd-amdhsa--gfx12-generic"
    )
    (tmp_path / "rocminfo").write_text(f"#!/bin/sh\necho '{listing}'\n")
    (tmp_path / "rocminfo").chmod(0o755)
    monkeypatch.setattr(gpus, "KFD_NODES", str(tmp_path / "none"))
    assert gpus.probe_gpus("rocm", {"PATH": str(tmp_path)}) == {"gfx1201"}


def test_it_has_no_syntax_newer_than_python_3_8():
    for path in Path(loader.__file__).parent.glob("*.py"):
        assert ast.parse(path.read_text(), feature_version=(3, 8)).body
