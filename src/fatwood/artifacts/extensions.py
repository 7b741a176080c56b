"""The torch extensions that an environment holds: packages with a library that links to torch."""

import json
import os
import re
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from importlib.metadata import Distribution
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from urllib.request import url2pathname

from packaging.requirements import Requirement

from fatwood.artifacts.activation import loader_package
from fatwood.artifacts.binary import Binary, read_binary
from fatwood.artifacts.contents import read_folder_binaries
from fatwood.artifacts.loader.choice import (
    BASE_FILE,
    BUILD_FILE,
    NoBuildError,
    NoGpuError,
    choose,
    find_builds,
    read_base,
)
from fatwood.artifacts.torch_abi import torch_symbols
from fatwood.artifacts.wheelfile import is_torch_requirement, parse_requirement
from fatwood.diagnose.redact import redact
from fatwood.errors import InputError
from fatwood.findings import Finding
from fatwood.machine.installed import probe_installed
from fatwood.machine.target import Target

_LIBRARY_NAME = re.compile(r"\.so(?:\.\d+)*$")
_BUILD = re.compile(rf"\w+\.\w+/{re.escape(BUILD_FILE)}")
_TORCH_LIBRARY = re.compile(r"lib(?:torch|c10)(?:_cpu|_cuda|_hip|_python)?\.so")


@dataclass(frozen=True)
class Extension:
    name: str
    version: str
    libraries: Mapping[Path, Binary]
    torch_requirements: tuple[Requirement, ...]
    rebuild: str  # a shell command


def probe_extensions(target: Target) -> tuple[tuple[Extension, ...], tuple[Finding, ...]]:
    """The extensions, and findings for damaged libraries and split packages that lack a part."""
    extensions, findings = [], []
    packages = probe_installed(target.import_path, target.python_version).packages
    for name, package in sorted(packages.items()):
        loader = Path(str(package.locate_file(loader_package(name))))
        is_split = (loader / BASE_FILE).is_file()
        try:
            libraries = {} if name == "torch" else dict(_read_libraries(package))
            if is_split:
                folders, problems = _builds_in_use(loader, target)
                findings += problems
                libraries |= (pair for folder in folders for pair in _folder_libraries(folder))
        except (InputError, OSError, ValueError) as error:
            summary = f"Cannot read {name}: {error}"
            findings.append(Finding("bad-binary", "warning", summary, fix=f"Reinstall {name}."))
            continue
        if any(map(links_torch, libraries.values())):
            declared = filter(None, map(parse_requirement, package.requires or ()))
            requirements = tuple(filter(is_torch_requirement, declared))
            argv = ["fatwood", "build", _source(name, package), "--python", str(target.python)]
            rebuild = shlex.join([*argv, *(["--split-arch"] if is_split else []), "--install"])
            extensions.append(Extension(name, package.version, libraries, requirements, rebuild))
    return tuple(extensions), tuple(findings)


def links_torch(binary: Binary) -> bool:
    """C symbols alone do not count: cuda-core has such a bridge, and loads it in its own way."""
    uses_cxx = any(name.startswith("_Z") for name in torch_symbols([binary]))
    return uses_cxx or any(map(_TORCH_LIBRARY.match, binary.needed))


def _builds_in_use(loader: Path, target: Target) -> tuple[list[Path], list[Finding]]:
    """The folder that a split package's loader would choose; with no GPU to go by, all of them."""
    base = read_base(str(loader))
    installed = find_builds(base, map(str, [loader.parent, *target.import_path]))
    try:
        return [Path(choose(base, installed, os.environ).folder)], []
    except NoGpuError as error:
        warning = Finding("arch-not-chosen", "warning", error.problem, fix=error.advice)
        return [Path(build.folder) for build in installed.builds], [warning]
    except NoBuildError as error:
        return [], [Finding("no-kernel-image", "error", error.problem, fix=error.advice)]


def _folder_libraries(folder: Path) -> Iterator[tuple[Path, Binary]]:
    for binary in read_folder_binaries(folder):
        yield folder / binary.name, replace(binary, name=f"{folder.name}/{binary.name}")


def _read_libraries(package: Distribution) -> Iterator[tuple[Path, Binary]]:
    """Without the builds of a split package, which count for its base and only if in use."""
    listed = [str(file) for file in package.files or ()]
    builds = tuple(name.removesuffix(BUILD_FILE) for name in listed if _BUILD.fullmatch(name))
    names = [name for name in listed if _LIBRARY_NAME.search(name) and not name.startswith(builds)]
    files = {Path(str(package.locate_file(name))): name for name in names}
    for path, name in sorted((files | dict(_editable_files(package))).items()):
        if path.is_file() and (binary := read_binary(path, name)) and binary.kind == "library":
            yield path, binary


def _editable_files(package: Distribution) -> Iterator[tuple[Path, str]]:
    """An editable install leaves its libraries in the source tree, and out of RECORD."""
    origin = _origin(package)
    if origin.get("dir_info", {}).get("editable"):
        tree = Path(_local_path(origin["url"]))
        for top in filter(str.isidentifier, (package.read_text("top_level.txt") or "").split()):
            for pattern in (f"{top}/**/*.so", f"{top}.*so"):
                for path in (*tree.glob(pattern), *tree.glob(f"src/{pattern}")):
                    yield path, str(path.relative_to(tree))


def _source(name: str, package: Distribution) -> str:
    """What to give `fatwood build`: where the package came from, if that holds its source."""
    origin = _origin(package)
    if origin.get("vcs_info", {}).get("vcs") == "git":
        inside = f"#subdirectory={origin['subdirectory']}" if "subdirectory" in origin else ""
        return redact(f"git+{origin['url']}@{origin['vcs_info']['commit_id']}{inside}")
    if "dir_info" in origin and Path(folder := _local_path(origin["url"])).is_dir():
        return folder
    return f"{name}=={package.version.partition('+')[0]}"


def _origin(package: Distribution) -> dict[str, Any]:
    """The installer's record of a direct URL (PEP 610); empty for a package from an index."""
    try:
        return dict(json.loads(package.read_text("direct_url.json") or "{}"))
    except ValueError, TypeError:
        return {}


def _local_path(url: str) -> str:
    return url2pathname(urlsplit(url).path)
