"""Turns one whole wheel for each architecture into a base wheel and small per-architecture ones."""

import hashlib
import itertools
import json
import re
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
from packaging.utils import canonicalize_name
from packaging.version import Version

from fatwood.artifacts.activation import loader_files, loader_package
from fatwood.artifacts.division import Division, Unpacked, divide, unpack
from fatwood.artifacts.files import file_digest
from fatwood.artifacts.loader.choice import BASE_FILE, BUILD_FILE, CPU, Base, Build
from fatwood.artifacts.sbom import SBOM_NAME, Bundled, sbom
from fatwood.artifacts.wheel import (
    Content,
    format_json,
    metadata_fields,
    relabel_metadata,
    widen_run_path,
    write_wheel,
)
from fatwood.artifacts.wheelfile import MANIFEST_NAME, SplitEntry
from fatwood.findings import Finding
from fatwood.machine import arch as arch_module
from fatwood.machine.arch import Arch, parse_arch, parse_arch_list
from fatwood.tomlfile import read_table

_PER_BUILD = ("archs", "edits", "toolchain", "environment", "python")
_NEWEST_MAJOR = 29  # The loader gets lists of GPUs, so that it need not know the rules.
_INHERITED_FIELDS = re.compile(
    rb"(?i)(?:metadata-version|author|home-page|project-url|license|requires-python)[\w-]*:"
    rb"|requires-dist: *torch(?![\w.-])(?!.*extra)"
)
_LICENCE_FILES = re.compile(r"(?i)licen[cs]e|copying|notice|authors")


@dataclass(frozen=True)
class Split:
    base: Path
    parts: tuple[Path, ...]  # one for each architecture
    findings: tuple[Finding, ...]


@dataclass(frozen=True)
class _Family:
    """What the base and the per-architecture wheels have in common."""

    base: Base
    cpu: Unpacked | None
    out: Path
    epoch: int | None

    def manifest(self, whole: Mapping[str, object], arch: str | None) -> bytes:
        packages = {build.arch: build.package for build in self.base.builds}
        entry = SplitEntry(self.base.name, arch, packages, cpu=self.cpu is not None)
        return format_json({**whole, "split": msgspec.to_builtins(entry)})

    def write(self, package: str, like: Unpacked, files: Mapping[str, Content]) -> Path:
        """`like` gives the tags. Names in `files` may begin with `.dist-info/` or `.data/`."""
        stem = f"{package.replace('-', '_')}-{self.base.version}"
        digests = {name: file_digest(one) for name, one in files.items() if isinstance(one, Path)}
        bill = sbom(package, Version(self.base.version), _bundled(like), digests)
        files = {**files, f".dist-info/{SBOM_NAME}": bill}
        named = {re.sub(r"^(?=\.(?:dist-info|data)/)", stem, n): c for n, c in files.items()}
        wheel = self.out / f"{stem}-{_tags(like)}"
        write_wheel(wheel, named, f"{stem}.dist-info", self.epoch)
        return wheel


def split_wheels(
    wholes: Mapping[tuple[Arch, ...], Path], cpu: Path | None, out: Path, *, epoch: int | None
) -> Split:
    """`wholes` are labelled wheels of one source, by the targets of each. `cpu` joins the base."""
    out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(".tmp", ".", out) as work:
        builds = {
            archs: unpack(wheel, Path(work, archs[0].label)) for archs, wheel in wholes.items()
        }
        without_gpu = unpack(cpu, Path(work, CPU)) if cpu else None
        if without_gpu and any(library.code for library in without_gpu.libraries.values()):
            without_gpu = None
        division = divide([*builds.values()], without_gpu)
        if without_gpu and division.moved.isdisjoint(without_gpu.libraries):
            without_gpu = None  # The base has all of it already.
        family = _Family(_describe(builds, division), without_gpu, out, epoch)
        base = _write_base(family, builds, division)
        parts = map(_write_part, itertools.repeat(family), builds.values(), family.base.builds)
        return Split(base, tuple(parts), division.findings)


def _describe(builds: Mapping[tuple[Arch, ...], Unpacked], division: Division) -> Base:
    archs, first = next(iter(builds.items()))
    project, labelled = first.wheel.name.split("-")[:2]
    public, _, local = labelled.partition("+")
    kept = [word for word in local.split(".") if word not in {arch.label for arch in archs}]
    name, version = canonicalize_name(project), f"{public}+{'.'.join(kept)}"
    # Builds of one source that were made on different days, or machines, still belong together.
    manifest = {key: value for key, value in _manifest(first).items() if key not in _PER_BUILD}
    moved = sorted(division.moved)
    identity = [version, _tags(first), manifest, moved, division.shared_code]
    stamp = hashlib.sha256(format_json(identity)).hexdigest()
    return Base(
        name=name,
        version=version,
        vendor=archs[0].vendor,
        stamp=stamp,
        files=moved,
        has_libraries=division.has_libraries,
        builds=[_describe_build(name, stamp, *pair) for pair in builds.items()],
        gpu_names=dict(_gpu_names()),
    )


def _describe_build(name: str, stamp: str, archs: Sequence[Arch], build: Unpacked) -> Build:
    """A recipe may leave out what other GPUs need, so both the targets and the code must fit."""
    codes = (code for library in build.libraries.values() for code in library.code)
    held = {arch for code in codes if (arch := parse_arch(code.target))}
    gpus = [gpu for gpu in _all_gpus(archs[0]) if any(arch.runs_on(gpu) for arch in archs)]
    native, by_ptx = (
        [str(gpu) for gpu in gpus if any(one.ptx == ptx and one.runs_on(gpu) for one in held)]
        for ptx in (False, True)
    )
    return Build(str(archs[0]), f"{name}-{archs[0].label}", stamp, native, by_ptx)


def _all_gpus(like: Arch) -> Iterator[Arch]:
    for major, minor in itertools.product(range(1, _NEWEST_MAJOR + 1), range(10)):
        if like.gfx:
            yield from (Arch(major, minor, gfx=f"{major}{minor}{step:x}") for step in range(16))
        else:
            yield Arch(major, minor)


def _gpu_names() -> Iterator[tuple[str, str]]:
    table = read_table(Path(arch_module.__file__).with_name("gpu_names.toml"))
    names = [(name, number) for number, row in table.items() for name in row]
    return ((name, str(parse_arch_list(number)[0])) for name, number in reversed(names))


def _write_base(
    family: _Family, builds: Mapping[tuple[Arch, ...], Unpacked], division: Division
) -> Path:
    base, first = family.base, next(iter(builds.values()))
    files: dict[str, Content] = dict(division.shared)
    importable = {name: path for name, path in division.shared.items() if name[0] != "."}
    files |= loader_files(base.name, importable, division.moved)
    fields = base._asdict() | {"builds": [build._asdict() for build in base.builds]}
    files[f"{loader_package(base.name)}/{BASE_FILE}"] = format_json(fields, indent=None)
    if cpu := family.cpu:
        files |= _own_files(base, cpu, Build(CPU, base.name, base.stamp, (), ()))
    files |= _dist_info_files(first)
    metadata = (first.dist_info / "METADATA").read_bytes()
    files[".dist-info/METADATA"] = relabel_metadata(metadata, base.version, None, _extras(base))
    own = {"archs": [], "targets": [str(arch) for archs in builds for arch in archs]}
    files[f".dist-info/{MANIFEST_NAME}"] = family.manifest(_manifest(first) | own, None)
    return family.write(base.name, first, files)


def _extras(base: Base) -> Iterator[str]:
    for build in base.builds:
        for extra in {build.package.rpartition("-")[2], canonicalize_name(build.arch)}:
            yield f"Provides-Extra: {extra}"
            yield f'Requires-Dist: {build.package}=={base.version}; extra == "{extra}"'


def _write_part(family: _Family, whole: Unpacked, build: Build) -> Path:
    base = family.base
    files = _own_files(base, whole, build)
    files |= {
        name: path
        for name, path in _dist_info_files(whole).items()
        if name == ".dist-info/WHEEL" or _LICENCE_FILES.search(name)
    }
    fields = metadata_fields((whole.dist_info / "METADATA").read_bytes())
    own = (
        f"Name: {build.package}\nVersion: {base.version}\n"
        f"Summary: The {build.arch} code of {base.name}\n"
        f"Requires-Dist: {base.name}=={base.version}\n"
    )
    files[".dist-info/METADATA"] = b"\n".join(
        [*filter(_INHERITED_FIELDS.match, fields), own.encode()]
    )
    files[f".dist-info/{MANIFEST_NAME}"] = family.manifest(_manifest(whole), build.arch)
    return family.write(build.package, whole, files)


def _own_files(base: Base, whole: Unpacked, build: Build) -> dict[str, Content]:
    """They keep their places among each other, in a folder that no `import` can name."""
    folder = f"{base.name.replace('-', '_')}.{re.sub('[_-]', '', build.arch)}"
    names = [name for name in base.files if name in whole.files]
    for name in whole.libraries.keys() & names:
        widen_run_path(whole.files[name], whole.libraries[name], f"{folder}/{name}")
    files: dict[str, Content] = {f"{folder}/{name}": whole.files[name] for name in names}
    return files | {f"{folder}/{BUILD_FILE}": format_json(build._asdict(), indent=None)}


def _dist_info_files(whole: Unpacked) -> dict[str, Content]:
    paths = (path for path in whole.dist_info.rglob("*") if path.is_file())
    return {f".dist-info/{path.relative_to(whole.dist_info)}": path for path in paths}


def _tags(whole: Unpacked) -> str:
    return whole.wheel.name.split("-", 2)[2]


def _bundled(whole: Unpacked) -> Iterator[Bundled]:
    """Other projects' sources, by the whole wheel's bill of materials."""
    for one in json.loads((whole.dist_info / SBOM_NAME).read_bytes())["components"]:
        if one["bom-ref"].startswith("source:"):
            path = one["evidence"]["occurrences"][0]["location"] if "evidence" in one else ""
            repository = one["externalReferences"][0]["url"] if "externalReferences" in one else ""
            yield Bundled(one["name"], one.get("version", ""), path, repository)


def _manifest(whole: Unpacked) -> dict[str, Any]:
    return dict(json.loads((whole.dist_info / MANIFEST_NAME).read_bytes()))
