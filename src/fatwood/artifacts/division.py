"""Which files of a package are the same for every GPU architecture, and which are not."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from fatwood.artifacts.activation import outermost_package
from fatwood.artifacts.binary import ELF_MAGIC, Binary
from fatwood.artifacts.contents import read_folder_binaries
from fatwood.artifacts.files import file_digest
from fatwood.artifacts.wheelfile import dist_info_folder, open_wheel, unpack_wheel
from fatwood.errors import BuildError
from fatwood.findings import Finding, facts

_CODE_SUFFIXES = (".a", ".bc", ".co", ".cubin", ".fatbin", ".hsaco", ".ptx", ".py")


@dataclass(frozen=True)
class Unpacked:
    wheel: Path
    dist_info: Path
    files: Mapping[
        str, Path
    ]  # by their names when installed; those outside site-packages in .data/
    digests: Mapping[str, str]
    libraries: Mapping[str, Binary]  # those that are installed among the Python packages


@dataclass(frozen=True)
class Division:
    shared: Mapping[str, Path]
    shared_code: Mapping[str, str]  # with digests: what a build counts on finding in the base
    has_libraries: bool
    moved: frozenset[str]  # each build keeps its own copy, and the loader chooses
    findings: tuple[Finding, ...]


def unpack(wheel: Path, folder: Path) -> Unpacked:
    with open_wheel(wheel) as archive:
        dist_info = folder / dist_info_folder(archive)
        unpack_wheel(archive, folder)
    paths = (p for p in sorted(folder.rglob("*")) if p.is_file() and dist_info not in p.parents)
    data = f"{dist_info.stem}.data/"  # Its name has the version, and so the architecture.
    files = {path.relative_to(folder).as_posix().replace(data, ".data/"): path for path in paths}
    libraries = {
        binary.name: binary
        for binary in read_folder_binaries(folder)
        if binary.kind == "library" and not binary.name.startswith(data)
    }
    digests = {name: file_digest(path) for name, path in files.items()}
    return Unpacked(wheel, dist_info, files, digests, libraries)


def divide(builds: Sequence[Unpacked], cpu: Unpacked | None) -> Division:
    """Where builds disagree on a file that the loader cannot redirect, the first one's is kept."""
    files = {name: path for build in reversed(builds) for name, path in build.files.items()}
    digests = {name: {build.digests.get(name) for build in builds} for name in files}
    libraries = [binary for build in builds for binary in build.libraries.values()]
    moved = {one.name for one in libraries if one.code or len(digests[one.name]) > 1}
    moved |= cpu.libraries.keys() - files.keys() if cpu else set()
    while dependents := set(_dependents(libraries, moved)) - moved:
        moved |= dependents
    shared = {name: path for name, path in files.items() if name not in moved}
    unlike = [name for name in shared if len(digests[name] - {None}) > 1]
    modules = {name for name in unlike if _is_inner_module(name, files)}
    code = (name for name, path in shared.items() if name not in modules and _is_code(path))
    return Division(
        shared=shared,
        shared_code={name: max(filter(None, digests[name])) for name in code},
        has_libraries=any(library.name in shared for library in libraries),
        moved=frozenset(moved | modules),
        findings=tuple(_check_unlike({n: files[n] for n in unlike if n not in modules})),
    )


def _dependents(libraries: Sequence[Binary], moved: set[str]) -> Iterator[str]:
    """The dynamic linker does not ask the loader, so a library stays beside those it needs."""
    names = {PurePosixPath(name).name for name in moved}
    return (library.name for library in libraries if names.intersection(library.needed))


def _is_inner_module(name: str, files: Mapping[str, Path]) -> bool:
    """Whether it is imported only after the loader has started."""
    is_module = name.endswith(".py") and not name.endswith("/__init__.py")
    return (
        is_module and not name.startswith(".data/") and outermost_package(name, files) is not None
    )


def _check_unlike(files: Mapping[str, Path]) -> Iterator[Finding]:
    if code := [name for name, path in files.items() if _is_code(path)]:
        raise BuildError.of(
            "cannot-split",
            f"Cannot split this package: {code[0]} differs by architecture, and the loader cannot "
            "choose it",
            "Build it without `--split-arch`.",
            *code[1:5],
        )
    if files:
        yield Finding(
            "file-differs-by-arch",
            "warning",
            "Some data files differ by architecture, and the base wheel has the first one's",
            facts(*[*files][:10]),
            "That is harmless for a record of the build. Else leave out `--split-arch`.",
        )


def _is_code(path: Path) -> bool:
    with path.open("rb") as file:
        return path.suffix in _CODE_SUFFIXES or file.read(len(ELF_MAGIC)) == ELF_MAGIC
