"""What a project needs in order to build, beyond what it declares."""

import re
from collections.abc import Iterator
from pathlib import Path

from fatwood.artifacts.files import read_text
from fatwood.artifacts.wheelfile import open_wheel, read_requirements
from fatwood.build.export.knowledge import read_knowledge
from fatwood.errors import RefusedError
from fatwood.findings import Finding
from fatwood.machine.environments import Say, build_overlay
from fatwood.machine.target import Target

_ALWAYS = ("setuptools", "wheel", "packaging")
# Projects that are built without isolation often import these and declare none.
_BY_IMPORT = {
    "Cython": "cython",
    "numpy": "numpy",
    "pkg_resources": "setuptools<81",
    "psutil": "psutil",
    "pybind11": "pybind11",
    "requests": "requests",
    "yaml": "pyyaml",
}


def undeclared_requirements(project: Path) -> set[str]:
    return {*_ALWAYS, *(_BY_IMPORT[name] for name in _imports(project) & _BY_IMPORT.keys())}


def requirement_notes(project: Path) -> Iterator[Finding]:
    if "pkg_resources" in _imports(project):
        summary = "Built with setuptools<81, as setup.py imports pkg_resources"
        yield Finding("setuptools-pkg-resources-removed", "note", summary)


def runtime_overlay(wheel: Path, target: Target, say: Say) -> Path:
    """A folder with those of the wheel's requirements that the target lacks."""
    with open_wheel(wheel) as archive:
        needs = [str(need) for need in read_requirements(archive)]
    try:
        return build_overlay(target, needs, say)
    except RefusedError:  # Offline. Before the build, `--fetch-only` could only know these.
        return usual_runtime_overlay(wheel.name.partition("-")[0], target, say)


def usual_runtime_overlay(project: str, target: Target, say: Say) -> Path:
    known = read_knowledge().projects.get(project)
    return build_overlay(target, known.requires if known else (), say)


def cmake_versions(project: Path) -> str | None:
    """The CMake that the project asks for; None if its build does not use CMake."""
    scripts = read_text(project / "setup.py") + read_text(project / "pyproject.toml")
    pattern = r"(?i)cmake_minimum_required\s*\(\s*VERSION\s+(\d+(?:\.\d+)*)"
    least = re.search(pattern, read_text(project / "CMakeLists.txt"))
    uses_cmake = re.search(r"""["']cmake["']|skbuild|scikit.build""", scripts)
    return f">={least[1]}" if least and uses_cmake else None


def drives_own_jobs(project: Path) -> bool:
    """Whether setup.py runs make or CMake, which may start more than the compilers that we see."""
    return bool(re.search(r"""["']c?make["' ]""", read_text(project / "setup.py")))


def _imports(project: Path) -> set[str]:
    return set(re.findall(r"(?m)^\s*(?:import|from)\s+(\w+)", read_text(project / "setup.py")))
