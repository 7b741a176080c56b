"""Decides what each package holds and is called, and has it written in the wanted format."""

import json
import platform
import shutil
import sysconfig
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

from packaging.metadata import parse_email
from packaging.utils import canonicalize_name

from fatwood.artifacts.binary import Binary
from fatwood.artifacts.contents import read_folder_binaries
from fatwood.artifacts.packages import staging
from fatwood.artifacts.packages.about import (
    About,
    arch_summary,
    license_files,
    parse_about,
    read_licenses,
)
from fatwood.artifacts.packages.deb import unowned_libraries, write_deb
from fatwood.artifacts.packages.model import Layout, NativeFormat, Package, Stamp
from fatwood.artifacts.packages.rpm import write_rpm
from fatwood.artifacts.packages.tar import write_tar
from fatwood.artifacts.wheel import format_json, strip_run_path
from fatwood.artifacts.wheelfile import MANIFEST_NAME
from fatwood.errors import BuildError
from fatwood.findings import Finding, facts
from fatwood.machine.arch import parse_arch
from fatwood.machine.installed import Installed
from fatwood.machine.target import Target

# Each program that a format needs, and the package that holds it on Debian and on Fedora.
_TOOLS: dict[str, dict[str, tuple[str, str]]] = {
    "rpm": {"rpmbuild": ("rpm", "rpm-build"), "strip": ("binutils", "binutils")},
    "deb": {
        "dpkg-deb": ("dpkg", "dpkg"),
        "dpkg-shlibdeps": ("dpkg-dev", "dpkg-dev"),
        "strip": ("binutils", "binutils"),
    },
}


@dataclass(frozen=True)
class Written:
    files: tuple[Path, ...]
    findings: tuple[Finding, ...]


def check_tools(format: NativeFormat) -> Iterator[Finding]:
    for tool, (debian, fedora) in _TOOLS.get(format, {}).items():
        if not shutil.which(tool):
            summary = f"`--format {format}` needs {tool}, which is not on PATH"
            fix = f"Install `{debian}` on Debian or Ubuntu, or `{fedora}` on Fedora or openSUSE."
            yield Finding("missing-tool", "error", summary, fix=fix)


def check_deb_python(target: Target, system: Path = Path("/usr/bin/python3")) -> Iterator[Finding]:
    """A deb's modules are for `python3` alone. RPMs can name any Python of the distribution."""
    series, here = python_series(target), system.resolve().name
    if here != f"python{series}":
        yield Finding(
            "not-system-python",
            "warning",
            f"The deb will install only where `python3` is {series}, and so not on this system",
            facts(f"{system} is {here if system.exists() else 'absent'}"),
            f"Build with `--python {system}`, or make a wheel.",
        )


def python_series(target: Target) -> str:
    """As in `3.12` or `3.13t`."""
    version = target.python_version
    return f"{version.major}.{version.minor}{'t' * ('t-' in target.python_abi)}"


def choose_layout(format: NativeFormat, prefix: PurePosixPath | None, libdir: str | None) -> Layout:
    """A tar has no prefix of its own, so that it can be unpacked into any."""
    multiarch = sysconfig.get_config_var("MULTIARCH") or f"{platform.machine()}-linux-gnu"
    prefix = prefix or PurePosixPath("/" if format == "tar" else "/usr")
    usual = {"rpm": "lib64", "deb": f"lib/{multiarch}" if prefix.parts[1:] == ("usr",) else "lib"}
    return Layout(format, prefix, libdir or usual.get(format, "lib"))


def package_wheels(
    wheels: Sequence[Path], target: Target, layout: Layout, stamp: Stamp, work: Path
) -> Written:
    """One package for each wheel. Those after the first are its per-architecture parts."""
    base, *parts = (_stage_wheel(wheel, target, layout, _new_folder(work)) for wheel in wheels)
    parts = [_as_part(part, base) for part in parts]
    return _write([replace(base, parts=tuple(p.name for p in parts)), *parts], layout, stamp, work)


def package_library(
    folder: Path, about: About, licenses: Sequence[Path], layout: Layout, stamp: Stamp, work: Path
) -> Written:
    """`folder`, the prefix, is used up. Headers and CMake files get a package of their own."""
    label, root, development = about.version.local or "", _new_folder(work), _new_folder(work)
    prefix = staging.staged(root, layout.prefix)
    prefix.parent.mkdir(parents=True, exist_ok=True)
    folder.rename(prefix)
    for pattern in ("include", "share/cmake", "share/ATen", "lib*/**/cmake", "lib*/**/*.a"):
        for path in list(prefix.glob(pattern)):
            (development / path.relative_to(root)).parent.mkdir(parents=True, exist_ok=True)
            path.rename(development / path.relative_to(root))
    staging.remove_empty_folders(root)
    details = f"The C++ library, as fatwood built it: {label}."
    runtime = Package(about.name, about, label, details, root, (), tuple(licenses))
    headers = replace(
        runtime,
        name=f"{about.name}-{'devel' if layout.format == 'rpm' else 'dev'}",
        about=replace(about, summary=f"Headers and CMake files of {about.name}"),
        root=development,
        base=runtime.name,
    )
    return _write([runtime, headers], layout, stamp, work)


def _stage_wheel(wheel: Path, target: Target, layout: Layout, root: Path) -> Package:
    version, python = target.python_version, python_series(target)
    info = staging.stage_wheel(wheel, root, layout, python)
    if layout.format != "deb":  # Debian compiles them as it installs.
        staging.compile_modules(root, layout.site_folder(python), target.python)
    licenses = license_files(info)
    about = parse_about(parse_email((info / "METADATA").read_bytes())[0], read_licenses(licenses))
    requires = Installed({}, version).applying(map(str, about.requires))
    manifest = json.loads((info / MANIFEST_NAME).read_bytes())
    (info / MANIFEST_NAME).write_bytes(format_json(manifest | {"package": vars(layout)}))
    archs = tuple(filter(None, map(parse_arch, manifest.get("targets") or manifest["archs"])))
    return Package(
        name=about.name if layout.format == "tar" else f"python3-{about.name}",
        about=replace(about, requires=tuple(requires)),
        label=f"{about.version.local}.py{python.replace('.', '')}",
        details=f"Built by fatwood for Python {python}, torch {manifest['torch']['version']} "
        f"and {', '.join(map(str, archs)) or 'the CPU'}.",
        root=root,
        archs=archs,
        licenses=tuple(licenses),
        python=version,
    )


def _as_part(part: Package, base: Package) -> Package:
    needs = tuple(r for r in part.about.requires if canonicalize_name(r.name) != base.about.name)
    about = replace(
        base.about,
        name=part.about.name,
        summary=arch_summary(base.about.name, part.archs[0]),
        requires=needs,
    )
    return replace(part, about=about, label=base.label, licenses=base.licenses, base=base.name)


def _write(packages: Sequence[Package], layout: Layout, stamp: Stamp, work: Path) -> Written:
    files: list[Path] = []
    findings: list[Finding] = []
    for package in packages:
        binaries = read_folder_binaries(package.root)
        findings += drop_run_paths(package.root, binaries)
        if layout.format == "tar":
            archive = work / f"{package.name}-{package.about.version.public}+{package.label}.tar.gz"
            files.append(write_tar(package.root, archive, stamp.epoch))
            continue
        _require_plain_names(package)
        findings += _check_license(package)
        staging.strip_binaries(package.root, binaries)
        if layout.format == "rpm":
            files.append(write_rpm(package, binaries, stamp, _new_folder(work)))
        else:
            findings += () if package.python else _check_needs(package, binaries)
            files.append(write_deb(package, binaries, layout, stamp, _new_folder(work)))
    return Written(tuple(files), tuple(findings))


def drop_run_paths(root: Path, binaries: Sequence[Binary]) -> tuple[Finding, ...]:
    """Only those from $ORIGIN mean the same on the machine that installs the package."""
    for binary in binaries:
        strip_run_path(root / binary.name, binary, [Path("/")])
    dropped = sorted({one for b in binaries for one in b.run_path if one.startswith("/")})
    summary = "Removed this machine's folders from the libraries' run paths"
    fix = "Where the system lacks their libraries, name copies in `LD_LIBRARY_PATH`."
    return (Finding("run-path-removed", "note", summary, facts(*dropped), fix),) if dropped else ()


def _require_plain_names(package: Package) -> None:
    for path in staging.list_tree(package.root):
        if not (name := str(path.relative_to(package.root))).isprintable():
            raise BuildError.of(
                "bad-file-name",
                f"A package manager cannot own a file named {name!r}",
                "Rename it, or use `--format tar`.",
            )


def _check_license(package: Package) -> Iterator[Finding]:
    if not package.licenses and not package.base:
        summary = f"{package.name} holds no licence file, as the project ships none"
        yield Finding("no-license-file", "warning", summary, fix="Add one with `--patch`.")


def _check_needs(package: Package, binaries: Sequence[Binary]) -> Iterator[Finding]:
    if unowned := unowned_libraries(package.root, binaries):
        summary = f"{package.name} needs libraries that no installed deb holds, and cannot say so"
        fix = "Install them where the package goes, or build against the distribution's."
        yield Finding("undeclared-libraries", "warning", summary, facts(*unowned), fix)


def _new_folder(work: Path) -> Path:
    return Path(tempfile.mkdtemp(dir=work))
