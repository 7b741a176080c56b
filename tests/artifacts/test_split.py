"""What the wheels of a split package hold."""

import ast
import json
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from artifacts.builders import calling, kinds, library
from artifacts.split_packages import (
    BUNDLED,
    SUFFIX,
    driver,
    gpu_code,
    install,
    module,
    run_python,
    split,
)
from hypothesis import given
from hypothesis import strategies as st
from packaging.metadata import Metadata

from fatwood.artifacts.activation import insert_statement
from fatwood.artifacts.extensions import probe_extensions
from fatwood.artifacts.inspect import inspect_file
from fatwood.artifacts.sbom import SBOM_NAME, sbom
from fatwood.artifacts.wheelfile import open_wheel, read_dist_info, read_split
from fatwood.errors import BuildError
from fatwood.machine.target import probe_target

METADATA = "License: MIT\nRequires-Dist: torch==2.14.1\nRequires-Dist: torchvision\n"


def usual_files(folder, archs):
    return {
        "demo/__init__.py": b"from . import _C\n",
        f"demo/_C{SUFFIX}": module(folder, "_C", archs),
        "demo/host.so": library(folder / "host", calling("_ZN3c104hostEv")),
    }


@pytest.fixture(scope="module")
def wheels(tmp_path_factory):
    folder = tmp_path_factory.mktemp("split")
    return split(folder, ["8.0", "9.0+PTX"], usual_files, metadata=METADATA)


def names(wheel):
    with zipfile.ZipFile(wheel) as archive:
        return {name for name in archive.namelist() if ".dist-info/" not in name}


def metadata(wheel):
    with open_wheel(wheel) as archive:
        return Metadata.from_email(read_dist_info(archive, "METADATA"))


def test_each_wheel_holds_its_own_code(wheels):
    seen = [inspect_file(one, archs="9.0") for one in (wheels.base, *wheels.parts)]
    assert [(one.archs, one.ptx) for one in seen] == [
        ((), ()),
        (("sm_80",), ()),
        (("sm_90",), ("compute_90",)),
    ]
    assert names(wheels.parts[0]) == {f"demo.sm80/demo/_C{SUFFIX}", "demo.sm80/build.json"}
    assert "demo/host.so" in names(wheels.base)
    fixes = [{finding.kind: finding.fix for finding in one.findings} for one in seen]
    assert "demo-sm90" in fixes[0]["split-base"]
    assert "demo-sm90" in fixes[1]["no-kernel-image"]
    assert kinds(seen[2].findings) == []
    assert read_split(wheels.parts[1]).packages == {"sm_80": "demo-sm80", "sm_90": "demo-sm90"}


def test_metadata(wheels):
    base, part = metadata(wheels.base), metadata(wheels.parts[0])
    assert str(base.version) == str(part.version) == "1.0+torch2.14.1"
    assert (part.name, part.license) == ("demo-sm80", "MIT")
    assert {*map(str, part.requires_dist)} == {"demo==1.0+torch2.14.1", "torch==2.14.1"}
    assert {"sm80", "sm-80", "sm90"} <= {*base.provides_extra}


def test_each_wheel_has_its_own_bill_of_materials(wheels):
    for name, wheel in (("demo", wheels.base), ("demo-sm90", wheels.parts[1])):
        with open_wheel(wheel) as archive:
            bill = read_dist_info(archive, SBOM_NAME)
        assert json.loads(bill) == json.loads(sbom(name, "1.0+torch2.14.1", [BUNDLED], {}))


def test_pip_installs_by_extra(tmp_path):
    def files(folder, archs):
        return usual_files(folder, archs) | {".data/scripts/tool": b"#!python\n"}

    made = split(tmp_path, ["gfx90a", "gfx942"], files)
    scripts = [name for name in names(made.base) if name.endswith("tool")]
    assert scripts == ["demo-1.0+torch2.14.1.data/scripts/tool"]
    pip = [sys.executable, "-m", "pip", "install", "-q", "--no-index", "--no-compile"]
    where = ["--find-links", made.base.parent, "--target", tmp_path / "site"]
    subprocess.run([*pip, *where, "demo[gfx942]"], check=True)
    shown = run_python(
        tmp_path / "site", "import demo; print(demo._C.arch)", tmp_path, FATWOOD_ARCH="gfx942"
    )
    assert shown == "gfx942"
    assert not (tmp_path / "site/demo.gfx90a").exists()


def test_the_same_input_gives_the_same_bytes(wheels, tmp_path):
    again = split(tmp_path, ["8.0", "9.0+PTX"], usual_files, metadata=METADATA)
    for old, new in zip((wheels.base, *wheels.parts), (again.base, *again.parts), strict=True):
        assert old.read_bytes() == new.read_bytes()


def test_libraries_still_find_each_other(tmp_path):
    def files(folder, archs):
        origin = "-Wl,-rpath,$ORIGIN/lib:$ORIGIN"
        host = library(folder / "libhost.so", "int host() { return 1; }")
        kernels = library(
            folder / "libkernels.so", gpu_code(archs), f"-L{folder}", "-lhost", origin
        )
        return {
            "demo/__init__.py": b"from . import _C\n",
            "demo/_C.so": module(folder, "_C", (), f"-L{folder}", "-lkernels", origin),
            "demo/lib/libkernels.so": kernels,
            "demo/lib/libhost.so": host,
        }

    made = split(tmp_path, ["8.0", "9.0"], files)
    site = install(tmp_path / "site", made.base, *made.parts)
    maps = run_python(
        site, "import demo; print(open('/proc/self/maps').read())", driver(tmp_path), "9.0"
    )
    loaded = {Path(word).relative_to(site).as_posix() for word in maps.split() if str(site) in word}
    assert loaded == {
        "demo.sm90/demo/_C.so",
        "demo.sm90/demo/lib/libkernels.so",
        "demo/lib/libhost.so",
    }


def test_other_files_that_differ(tmp_path):
    def files(folder, archs):
        return usual_files(folder, archs) | {
            "demo/config.py": f"ARCH = '{archs[0]}'\n".encode(),
            "demo/record.json": f'"{archs[0]}"'.encode(),
        }

    made = split(tmp_path, ["8.0", "9.0"], files)
    assert [(one.kind, one.evidence[0].text) for one in made.findings] == [
        ("file-differs-by-arch", "demo/record.json")
    ]
    site = install(tmp_path / "site", made.base, *made.parts)
    source = "from demo import config; print(config.ARCH, config.__file__)"
    assert run_python(site, source, driver(tmp_path), "9.0") == f"sm_90 {site}/demo/config.py"
    # Split alone, it has no config.py of its own, and the base's is for another architecture.
    install(site, *split(tmp_path / "later", ["7.5"], files).parts)
    assert "left from another build: sm_75" in run_python(site, source, tmp_path, "7.5")


@pytest.mark.parametrize("name", ["demo/kernel.cubin", "demo/__init__.py", ".data/scripts/a.py"])
def test_code_that_the_loader_cannot_choose_is_refused(tmp_path, name):
    def files(folder, archs):
        return usual_files(folder, archs) | {name: str(archs[0]).encode()}

    with pytest.raises(BuildError, match=f"{name} differs"):
        split(tmp_path, ["8.0", "9.0"], files)


def test_doctor_sees_one_extension_with_the_build_in_use(wheels, tmp_path, monkeypatch):
    site = install(tmp_path / "site", wheels.base, wheels.parts[0])
    monkeypatch.setenv("PYTHONPATH", str(site))
    monkeypatch.setenv("FATWOOD_ARCH", "9.0")
    target = probe_target(sys.executable)
    _, (finding,) = probe_extensions(target)
    assert (finding.kind, finding.severity) == ("no-kernel-image", "error")
    assert "demo-sm90" in finding.fix
    install(site, wheels.parts[1])
    (extension,), findings = probe_extensions(target)
    assert not findings
    assert {one.name for one in extension.libraries.values()} == {
        "demo/host.so",
        f"demo.sm90/demo/_C{SUFFIX}",
    }
    assert "--split-arch" in extension.rebuild


@given(
    start=st.sampled_from(["", "\ufeff", "#!/bin/python\n# coding: utf-8\n"]),
    docstring=st.sampled_from(["", '"""Ü\nimport x"""\n', "r'a' 'b'  # c\n\n"]),
    future=st.sampled_from(["", "from __future__ import (\n  annotations,\n)\n"]),
    body=st.sampled_from(["", "# c", "import os\n", "@d\ndef f():\n  'x'\n", "x = 1\n'text'"]),
    newline=st.sampled_from(["\n", "\r\n"]),
)
def test_the_loader_starts_before_all_else(start, docstring, future, body, newline):
    source = (start + docstring + future + body).replace("\n", newline).encode()
    before = [ast.dump(node) for node in ast.parse(source).body]
    after = [ast.dump(node) for node in ast.parse(insert_statement(source, "pass\n")).body]
    place = bool(docstring) + bool(future)
    assert after == [*before[:place], "Pass()", *before[place:]]
