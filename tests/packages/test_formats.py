"""rpm, deb and tar packages, made from small real wheels and judged by the real tools."""

import itertools
import json
import os
import shutil
import sys
import tarfile
from pathlib import Path, PurePosixPath

import pytest
from artifacts import split_packages
from artifacts.builders import library, wheel
from cli_runner import fatwood
from hypothesis import given
from hypothesis import strategies as st
from packages.tools import (
    NASTY,
    NASTY_LINE,
    files_in,
    needs_dpkg,
    needs_rpm,
    output,
    rpm_query,
    rpmlint_errors,
)
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from fatwood.artifacts.contents import read_folder_binaries
from fatwood.artifacts.packages.assemble import check_deb_python, choose_layout, package_wheels
from fatwood.artifacts.packages.model import Stamp, parse_packager
from fatwood.artifacts.packages.text import paragraph
from fatwood.artifacts.packages.versions import bounds, native_version
from fatwood.artifacts.sbom import SBOM_NAME, sbom
from fatwood.artifacts.split import split_wheels
from fatwood.machine.arch import parse_arch_list
from fatwood.machine.target import probe_target

FORMATS = [pytest.param("rpm", marks=needs_rpm), pytest.param("deb", marks=needs_dpkg)]
PYTHON = f"3.{sys.version_info.minor}"
ODD_FILE = 'demo/it\'s "100%" %{name} $(>RAN) [a].txt'
MIT = (Path(__file__).parents[2] / "LICENSE").read_bytes()


def whole_wheel(folder, archs, files, summary="Sorts things on the GPU"):
    version = f"1.0rc1+cu130.torch2.14.1.{archs[0].label}"
    manifest = {"format": 1, "archs": [*map(str, archs)], "torch": {"version": "2.14.1"}}
    info = {"fatwood.json": json.dumps(manifest).encode(), "licenses/LICENSE": MIT}
    info[SBOM_NAME] = sbom("demo", Version(version), (), {})
    files |= {f"demo-{version}.dist-info/{name}": content for name, content in info.items()}
    metadata = f"Summary: {summary}\nRequires-Dist: torch==2.14.1\nRequires-Dist: Pillow>=9\n"
    return wheel(folder, files, version=version, metadata=metadata)


def package(wheels, format, folder, prefix=None):
    folder.mkdir(exist_ok=True)
    layout = choose_layout(format, prefix and PurePosixPath(prefix), None)
    stamp = Stamp("A. Packager <a@example.org>", 1_700_000_000)
    return package_wheels(wheels, probe_target(sys.executable), layout, stamp, folder).files


@pytest.fixture(scope="module")
def wheels(tmp_path_factory):
    """A base and two parts, whose libraries name a folder of this machine."""
    folder, wholes = tmp_path_factory.mktemp("wheels"), {}
    for archs in map(parse_arch_list, ("8.0", "9.0")):
        own = folder / archs[0].label
        module = split_packages.module(own, "_C", archs, f"-Wl,-rpath,{folder}:$ORIGIN")
        files = {"demo/__init__.py": b"from . import _C\n", "demo/_C.so": module, ODD_FILE: b"odd"}
        wholes[archs] = whole_wheel(own, archs, files)
    split = split_wheels(wholes, None, folder / "split", epoch=0)
    return [split.base, *split.parts]


@pytest.fixture(scope="module")
def rpms(wheels, tmp_path_factory):
    return package(wheels, "rpm", tmp_path_factory.mktemp("rpm"))


@pytest.fixture(scope="module")
def debs(wheels, tmp_path_factory):
    return package(wheels, "deb", tmp_path_factory.mktemp("deb"))


def check_installed(site, root):
    source = "import demo; print(demo._C.arch)"
    assert output(sys.executable, "-Sc", source, PYTHONPATH=site, FATWOOD_ARCH="9.0") == "sm_90\n"
    assert (site / ODD_FILE).read_text() == "odd"
    run_paths = [entry for binary in read_folder_binaries(root) for entry in binary.run_path]
    assert run_paths and all(entry.startswith("$ORIGIN") for entry in run_paths)


@needs_rpm
def test_rpms_install_import_and_leave_nothing(rpms, tmp_path):
    rpm = ("rpm", "--dbpath", tmp_path / "db", "--nodeps")
    root = tmp_path / "root"
    output(*rpm, "--install", "--badreloc", f"--relocate=/usr={root}/usr", *rpms)
    site = root / f"usr/lib64/python{PYTHON}/site-packages"
    check_installed(site, root)
    assert (root / "usr/share/licenses/python3-demo-sm90/LICENSE").read_bytes() == MIT
    output(*rpm, "--erase", "python3-demo", "python3-demo-sm80", "python3-demo-sm90")
    assert (files_in(root), os.listdir(site)) == ([], [])


@needs_dpkg
def test_debs_install_import_and_leave_nothing(debs, tmp_path):
    root, database = tmp_path / "root", tmp_path / "db"
    for folder in (root, database):
        folder.mkdir()
    forced = "--force-depends,not-root,script-chrootless,bad-path"
    dpkg = ("dpkg", f"--instdir={root}", f"--admindir={database}", f"--log={tmp_path}/log", forced)
    output(*dpkg, "--install", *debs)
    check_installed(root / "usr/lib/python3/dist-packages", root)
    assert "Permission is hereby" in (root / "usr/share/doc/python3-demo/copyright").read_text()
    output(*dpkg, "--remove", "python3-demo-sm80", "python3-demo-sm90", "python3-demo")
    assert list(root.iterdir()) == []


@pytest.mark.parametrize(("system", "kinds"), [(PYTHON, []), ("3.9", ["not-system-python"])])
def test_a_deb_for_another_python_than_the_systems_is_warned_of(system, kinds, tmp_path):
    (tmp_path / f"python{system}").touch()
    (tmp_path / "python3").symlink_to(f"python{system}")
    found = check_deb_python(probe_target(sys.executable), tmp_path / "python3")
    assert [finding.kind for finding in found] == kinds


@needs_rpm
def test_rpms_state_their_needs_and_pass_rpmlint(rpms):
    base, _, part = rpms
    needs = rpm_query(base, "--requires").splitlines()
    torch = f"python{PYTHON}dist(torch)"
    assert f"({torch} >= 2.14.1 with {torch} < 2.14.2)" in needs
    assert {f"python(abi) = {PYTHON}", f"python{PYTHON}dist(pillow) >= 9"} <= {*needs}
    exact = rpm_query(base, "--queryformat", "%{VERSION}-%{RELEASE}")
    assert exact.startswith("1.0~rc1-1.cu130.torch2.14.1.py3")
    assert f") = {exact}\n" in rpm_query(part, "--requires")
    assert "libc.so.6" in rpm_query(part, "--requires")
    assert "H100" in rpm_query(part, "--queryformat", "%{SUMMARY}")
    assert rpm_query(base, "--queryformat", "%{LICENSE}") == "MIT"
    assert rpmlint_errors(*rpms) == []


@needs_dpkg
@pytest.mark.slow
def test_debs_state_their_needs_and_pass_lintian(debs, lintian):
    base, _, part = debs
    needs = output("dpkg-deb", "--field", base, "Depends").strip().split(", ")
    assert {"python3-torch-cuda (>= 2.14.1)", "python3-torch-cuda (<< 2.14.2)"} <= {*needs}
    assert {f"python3 (>= {PYTHON}~)", "python3-pil (>= 9)"} <= {*needs}
    exact = output("dpkg-deb", "--field", base, "Version").strip()
    assert f"python3-demo (= {exact})" in output("dpkg-deb", "--field", part, "Depends")
    assert "H100" in output("dpkg-deb", "--field", part, "Description").splitlines()[0]
    assert "E: " not in output(*lintian, "--allow-root", "--fail-on=error", base, part)


@pytest.mark.parametrize("format", [*FORMATS, "tar"])
def test_neither_folder_nor_umask_nor_clock_changes_a_byte(wheels, format, tmp_path):
    first = package(wheels[:2], format, tmp_path / "one")
    usual = os.umask(0o077)
    try:
        second = package(wheels[:2], format, tmp_path / "another")
    finally:
        os.umask(usual)
    assert [file.read_bytes() for file in first] == [file.read_bytes() for file in second]


def test_a_tar_lies_under_its_prefix(wheels, tmp_path):
    prefix = f"/opt/{NASTY}"
    with tarfile.open(package(wheels, "tar", tmp_path, prefix)[0]) as tar:
        assert f"{prefix[1:]}/lib/python{PYTHON}/site-packages/{ODD_FILE}" in tar.getnames()


@pytest.mark.parametrize("format", FORMATS)
def test_odd_text_in_a_summary_or_a_path_stays_text(format, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    files = {"demo/_C.so": library(tmp_path / "_C.so"), ODD_FILE: b"odd"}
    summary, prefix = NASTY.replace("\n", "\n "), '/opt/it\'s "100%" %{name} $(>RAN)'
    odd = whole_wheel(tmp_path, parse_arch_list("9.0"), files, summary)
    (made,) = package([odd], format, tmp_path / "work", prefix)
    if format == "rpm":
        text, names = rpm_query(made, "--queryformat", "%{DESCRIPTION}"), rpm_query(made, "--list")
        assert NASTY_LINE.startswith(rpm_query(made, "--queryformat", "%{SUMMARY}"))
        assert "evil" not in rpm_query(made, "--requires") and not rpm_query(made, "--scripts")
    else:
        text = output("dpkg-deb", "--field", made, "Description")
        names = output("dpkg-deb", "--contents", made)
        assert not output("dpkg-deb", "--field", made, "Requires").strip()
    assert NASTY_LINE in " ".join(text.split())
    assert f"{prefix}/lib" in names and ODD_FILE in names
    assert not list(tmp_path.rglob("RAN"))


@given(st.text("%#. \n\\ab", max_size=200))
def test_no_line_of_a_description_starts_as_a_directive(text):
    assert not any(line.lstrip().startswith((*"%#.",)) for line in paragraph(text).splitlines())


@pytest.mark.parametrize("format", FORMATS)
def test_libtorch_comes_with_a_package_of_headers(format, mini, tmp_path):
    ran = fatwood("build", *mini, "--format", format, cwd=tmp_path)
    assert ran.status == 0, ran
    listing = ("rpm", "-qpl") if format == "rpm" else ("dpkg-deb", "--contents")
    runtime, headers = (output(*listing, file) for file in ran.result["artifacts"])
    folder = "/usr/lib64" if format == "rpm" else f"/usr/lib/{os.uname().machine}-linux-gnu"
    assert f"{folder}/libtorch.so" in runtime and "torch.h" not in runtime
    assert "/usr/include/torch/torch.h" in headers and "TorchConfig.cmake" in headers


@pytest.mark.parametrize(("format", "provider"), [("rpm", "rpm-build"), ("deb", "dpkg-dev")])
def test_a_missing_tool_is_named_before_compiling(format, provider, mini, tmp_path):
    (tmp_path / "strip").symlink_to(shutil.which("strip"))
    ran = fatwood("build", *mini, "--format", format, cwd=tmp_path, PATH=tmp_path)
    assert (ran.status, ran.kinds[0], ran.result["steps"]["total"]) == (3, "missing-tool", 0)
    assert provider in str(ran.result["findings"])


@needs_dpkg
def test_a_prefix_with_a_newline_is_refused_before_compiling(mini, tmp_path):
    ran = fatwood("build", *mini, "--format", "deb", "--prefix", "/opt/a\nb", cwd=tmp_path)
    assert (ran.status, ran.kinds) == (2, ["bad-setting"])


@needs_dpkg
def test_versions_keep_their_order():
    versions = ["1.0.dev1", "1.0a1", "1.0rc1.dev2", "1.0rc1", "1.0", "1.0.post1", "1.0.1"]
    native = [native_version(Version(one)) for one in versions]
    for older, newer in itertools.pairwise(native):
        output("dpkg", "--compare-versions", older, "lt", newer)


@pytest.mark.parametrize(
    ("specifiers", "expected"),
    [
        ("==2.6.0", ">=2.6.0 <2.6.1"),
        (">=1.7,==2.10.*,<3", ">=2.10 <2.11"),
        ("~=1.4.2,!=1.4.5", ">=1.4.2 <1.5"),
        (">1,>=1,<=2", ">1 <2.0.1"),
        ("", ""),
    ],
)
def test_a_range_is_as_short_as_it_can_be(specifiers, expected):
    assert " ".join(f"{sign}{v}" for sign, v in bounds(SpecifierSet(specifiers))) == expected


def test_the_packager_comes_from_the_usual_variables():
    assert parse_packager({"DEBFULLNAME": "A\nB", "DEBEMAIL": "a@b.org"}) == "A B <a@b.org>"
    assert parse_packager({"RPM_PACKAGER": "C <c@b.org>"}) == "C <c@b.org>"
