"""Vendored and system libraries: their versions, checks of them, and downloads of them."""

import functools
import os
import platform
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from fatwood.errors import InputError, RefusedError, did_you_mean
from fatwood.findings import Finding, facts, has_error
from fatwood.machine.kept import kept_folder
from fatwood.machine.packages import install_packages
from fatwood.tomlfile import Record, read_record
from fatwood.toolchain.conda import install_conda_packages
from fatwood.toolchain.programs import ask, find_program
from fatwood.toolchain.store import digest, toolchains_folder


class Download(Record, frozen=True, kw_only=True):
    pypi: str  # {cuda} stands for CUDA's major version
    include: str  # inside that wheel
    conda: str | None = None


class Packages(Record, frozen=True, kw_only=True):
    gentoo: str | None = None
    debian: str | None = None
    rpm: str | None = None


class Library(Record, frozen=True, kw_only=True):
    """It is known by its header, else by its program, else by its shared library."""

    name: str
    title: str
    kind: str = "library-version-mismatch"
    header: str | None = None
    subfolder: str = ""  # of include/, where some distributions put the header
    program: str | None = None
    packages: Packages
    version_headers: tuple[str, ...] = ()
    version_macros: tuple[str, ...] = ()
    shared_library: str | None = None
    unversioned_before: str | None = None
    download: Download | None = None
    reason: str = ""
    source: str = ""


class _Table(Record, frozen=True, kw_only=True):
    libraries: tuple[Library, ...]


@dataclass(frozen=True)
class FoundLibrary:
    include: Path
    version: Version | None  # None where this copy does not say


def probe_library(name: str, search_folders: Iterable[Path]) -> FoundLibrary | None:
    """The first copy, which a compiler would use. A folder holds the headers, or include/."""
    library = known_library(name)
    for base in (place for folder in search_folders for place in (folder, folder / "include")):
        if include := _include_folder(library, base):
            version = _header_version(library, include) or _file_version(library, base)
            return FoundLibrary(include, version)
    return None


def check_library(
    name: str, specifier: SpecifierSet | str, reason: str, search_folders: Iterable[Path]
) -> tuple[Finding, ...]:
    library, wanted = known_library(name), SpecifierSet(str(specifier))
    needed, folders = f"{library.title} {wanted}".strip(), list(search_folders)
    if not (found := probe_library(name, folders)):
        sign = library.header or library.program or library.shared_library
        summary = f"The build needs {needed}, and there is no `{sign}`"
        evidence = facts(reason, *(f"not in {folder}" for folder in folders if library.header))
        return (Finding("missing-library", "error", summary, evidence, install_advice([name])),)
    if found.version and wanted.contains(found.version, prereleases=True):
        return ()
    evidence = facts(str(found.include / (library.header or "")), reason)
    bound = library.unversioned_before
    if found.version or (bound and not _allows_older(wanted, Version(bound))):
        held = found.version or f"older than {bound}"
        summary = f"{library.title} is {held}, and the build needs {wanted}"
        return (Finding(library.kind, "error", summary, evidence, f"Use {needed}."),)
    summary = f"This {library.title} does not state its version, and the build needs {wanted}"
    fix = "If the build fails in its headers, check its version."
    return (Finding("unknown-version", "warning", summary, evidence, fix),) if wanted else ()


def install_advice(names: Iterable[str]) -> str:
    """With the packages of this machine's distribution, where the table knows them."""
    libraries = [known_library(name) for name in names]
    installers = {"debian": "apt-get install", "rpm": "dnf install", "gentoo": "emerge"}
    for family, command in installers.items():
        packages = [getattr(library.packages, family) for library in libraries]
        if any(packages) and find_program(command.split()[0], os.environ):
            others = [one.title for one, has in zip(libraries, packages, strict=True) if not has]
            advice = f"Run `{command} {' '.join(dict.fromkeys(filter(None, packages)))}`"
            return f"{advice}, and install {', '.join(others)}." if others else f"{advice}."
    return f"Install {', '.join(library.title for library in libraries)}."


def can_provision_library(name: str) -> bool:
    return known_library(name).download is not None


def provision_library(
    name: str,
    specifier: SpecifierSet | str,
    say: Callable[[str], None],
    cuda: Version | None = None,
) -> Path:
    """The include folder of the newest release that fits. A later call gets the same one."""
    library, wanted = known_library(name), SpecifierSet(str(specifier))
    if not (download := library.download):
        summary = f"fatwood cannot download {library.title}"
        raise RefusedError.of(library.kind, summary, f"Install {library.title} {wanted}.")
    package = download.pypi.format(cuda=cuda and cuda.major)

    def fill(folder: Path) -> None:
        say(f"Downloading {library.title} {wanted}")
        try:
            _install(f"{package}{wanted}", folder)
            (folder / "include").symlink_to(download.include)
            _add_plain_names((folder / download.include).with_name("lib"))
        except InputError:  # PyPI lacks some releases.
            if not download.conda:
                raise
            install_conda_packages([f"{download.conda} {wanted}"], folder)
        findings = check_library(name, wanted, "This is the downloaded copy.", [folder])
        if has_error(findings):
            raise RefusedError(findings)

    return (kept_folder(_folder(package, wanted), fill) / "include").resolve()


def provision_cmake(specifier: SpecifierSet | str, say: Callable[[str], None]) -> Path:
    """A folder to put on PATH that holds a fitting CMake: this machine's, else one from PyPI."""
    wanted = SpecifierSet(str(specifier))
    cmake = find_program("cmake", os.environ)
    stated = cmake and re.search(r"version (\d+(?:\.\d+)+)", ask([cmake, "--version"], os.environ))

    def link(folder: Path) -> None:
        """Its own folder may be /usr/bin, which would hide the toolchain's compilers."""
        assert cmake
        for name in ("cmake", "ctest", "cpack"):
            if (tool := cmake.with_name(name)).exists():
                (folder / name).symlink_to(tool)

    def download(folder: Path) -> None:
        say(f"Downloading CMake {wanted} from PyPI")
        _install(f"cmake{wanted}", folder)

    if isinstance(stated, re.Match) and wanted.contains(stated[1]):
        return kept_folder(_folder("cmake", cmake), link)
    return kept_folder(_folder("cmake", wanted), download) / "cmake/data/bin"


@functools.cache
def _libraries() -> dict[str, Library]:
    table = read_record(Path(__file__).with_name("libraries.toml"), _Table)
    return {library.name: library for library in table.libraries}


def known_libraries() -> list[str]:
    """Those that a header gives away."""
    return [name for name, library in _libraries().items() if library.header]


def known_library(name: str) -> Library:
    known = _libraries()
    if library := known.get(re.sub(r"[_ ]", "-", name.lower())):
        return library
    raise InputError.of(
        "unknown-library",
        f"fatwood cannot read the version of `{name[:80]}`",
        f"{did_you_mean(name, known)}It knows {', '.join(known)}.",
    )


def _include_folder(library: Library, base: Path) -> Path | None:
    """Where its headers are, if `base` is the include/ of a prefix that has it."""
    if library.program:
        beside = {"PATH": f"{base.parent}/bin:{os.environ.get('PATH', '')}"}
        return base if find_program(library.program, beside) else None
    if not library.header:
        return base if any(_shared_libraries(library, base)) else None
    places = (base, base / f"{platform.machine()}-linux-gnu", base / library.subfolder)
    return next((place for place in places if os.path.isfile(place / library.header)), None)


def _shared_libraries(library: Library, include: Path) -> Iterator[Path]:
    for place in ("lib", "lib64", "lib/*-linux-gnu") if library.shared_library else ():
        yield from include.parent.glob(f"{place}/{library.shared_library}")


def _add_plain_names(folder: Path) -> None:
    """NVIDIA's wheels hold libcudnn.so.9, and a linker looks for libcudnn.so."""
    for file in sorted(folder.glob("lib*.so.*")):
        if not (plain := file.with_name(f"{file.name.partition('.so.')[0]}.so")).exists():
            plain.symlink_to(file.name)


def _header_version(library: Library, include: Path) -> Version | None:
    for header in filter(os.path.isfile, (include / name for name in library.version_headers)):
        text = header.read_text(encoding="utf-8-sig", errors="replace")
        macros = dict(re.findall(r"(?m)^[ \t]*#[ \t]*define[ \t]+(\w+)[ \t]+([0-9]{1,9})\b", text))
        if all(macro in macros for macro in library.version_macros):
            return Version(".".join(macros[macro] for macro in library.version_macros))
    return None


def _file_version(library: Library, include: Path) -> Version | None:
    links = _shared_libraries(library, include)
    numbers = (re.search(r"\.so\.(\d+\.\d+\.\d+)$", link.resolve().name) for link in links)
    # libglog.so.0.0.0 is what autotools names every release.
    return next((Version(it[1]) for it in numbers if it and it[1] != "0.0.0"), None)


def _allows_older(wanted: SpecifierSet, bound: Version) -> bool:
    """A range is not empty below the bound if it holds zero, or one of its own ends."""
    ends = [clause.version.removesuffix(".*") for clause in wanted if clause.operator != "==="]
    samples = map(Version, ("0", *ends, *(f"{Version(end).base_version}.0.0.1" for end in ends)))
    return any(sample < bound and sample in wanted for sample in samples)


def _folder(name: str, choice: SpecifierSet | Path | None) -> Path:
    return toolchains_folder() / f"{name}-{digest(str(choice))}"


def _install(requirement: str, folder: Path) -> None:
    install_packages([requirement], python=Path(sys.executable), into=folder, no_deps=True)
