"""Holds the libraries that a build would use against its recipe's ranges, and mends what it can."""

import platform
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from packaging.version import Version

from fatwood.findings import Finding, facts, has_error
from fatwood.recipes.schema import Library
from fatwood.recipes.sources import Source
from fatwood.toolchain.libraries import (
    can_provision_library,
    check_library,
    install_advice,
    known_library,
    probe_library,
    provision_library,
)

_PIN_VARIABLES = ("CPATH", "CPLUS_INCLUDE_PATH")
_SYSTEM_FOLDERS = (Path("/usr/local/include"), Path("/usr/include"))


@dataclass(frozen=True)
class LibrarySearch:
    """Where, beside the compiler's own folders, a build finds its libraries."""

    environ: Mapping[str, str]
    system_libs: bool = False
    prefixes: Sequence[Path] = ()
    cuda: Version | None = None


@dataclass(frozen=True)
class LibraryPlan:
    downloads: tuple[Library, ...]
    findings: tuple[Finding, ...]
    found: Mapping[str, Path] = field(default_factory=dict)  # the include folder, by name
    unbundled: tuple[Library, ...] = ()
    cuda: Version | None = None


def plan_libraries(
    libraries: Sequence[Library], source: Source, search: LibrarySearch
) -> LibraryPlan:
    """A copy that the project vendors or the user names is never replaced. The system's may be."""
    bundled = [one for one in libraries if one.bundled]
    downloads: list[Library] = []
    findings: list[Finding] = []
    missing: dict[str, Finding] = {}
    found: dict[str, Path] = {}
    for library in (one for one in libraries if search.system_libs or not one.bundled):
        pinned = _pinned_folders(library, source.project, search.environ)
        folders = [*pinned, *search.prefixes, *_SYSTEM_FOLDERS]
        problems = check_library(library.name, library.versions, library.reason, folders)
        may_download = can_provision_library(library.name) and not search.system_libs
        if has_error(problems) and may_download and not probe_library(library.name, pinned):
            downloads.append(library)
            findings += map(_mended, problems)
        elif copy := probe_library(library.name, folders):
            found[library.name] = copy.include
            findings += problems
        else:
            missing[library.name] = problems[0]
    findings += _missing_together(missing)
    if not search.system_libs and not source.pending:
        findings += _check_bundled(bundled, source.project)
    unbundled = tuple(bundled) if search.system_libs else ()
    return LibraryPlan(tuple(downloads), tuple(findings), found, unbundled, search.cuda)


def provision_libraries(plan: LibraryPlan, say: Callable[[str], None]) -> dict[str, Path]:
    """The include folder of each that the compiler must be told of, by name."""
    triplet = f"{platform.machine()}-linux-gnu"
    searched = {place for folder in _SYSTEM_FOLDERS for place in (folder, folder / triplet)}
    names = [one.name for one in plan.unbundled if plan.found[one.name] not in searched]
    return {name: plan.found[name] for name in names} | {
        one.name: provision_library(one.name, one.versions, say, plan.cuda)
        for one in plan.downloads
    }


def prefix_of(include: Path) -> Path:
    """/usr for /usr/include, and for /usr/include/eigen3."""
    return next((it for it in (include, include.parent) if it.name == "include"), include).parent


def _pinned_folders(library: Library, project: Path, environ: Mapping[str, str]) -> list[Path]:
    variables = filter(None, (library.root_variable, *_PIN_VARIABLES))
    named = [Path(p).absolute() for v in variables for p in environ.get(v, "").split(":") if p]
    return [project / library.path, *named] if library.path else named


def _mended(problem: Finding) -> Finding:
    summary = f"{problem.summary}; using a downloaded one"
    return replace(problem, severity="note", summary=summary, fix="")


def _missing_together(missing: Mapping[str, Finding]) -> list[Finding]:
    if len(missing) < 2:
        return [*missing.values()]
    titles = ", ".join(known_library(name).title for name in missing)
    evidence = facts(*(f"{one.summary}. {one.evidence[0].text}" for one in missing.values()))
    summary = f"The build needs libraries that are not installed: {titles}"
    return [Finding("missing-library", "error", summary, evidence, install_advice(missing))]


def _check_bundled(libraries: Sequence[Library], project: Path) -> Iterator[Finding]:
    folders = dict.fromkeys(str(library.bundled) for library in libraries)
    if empty := [folder for folder in folders if not any((project / folder).glob("[!.]*"))]:
        fetch = (
            "Run `git submodule update --init --recursive` in it"
            if (project / ".git").exists()
            else "Use the release archive, which has them"
        )
        yield Finding(
            "missing-submodule",
            "error",
            "The source lacks libraries that it normally bundles",
            facts(f"empty: {', '.join(empty)}"),
            f"{fetch}, or pass `--system-libs` to use those of this machine.",
        )
