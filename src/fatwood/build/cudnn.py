"""A libtorch that can be moved carries the cuDNN that it was built with."""

import platform
from collections.abc import Mapping
from pathlib import Path

from fatwood.artifacts.cudnn import Cudnn, bundle_cudnn, find_cudnn
from fatwood.build.libraries import LibraryPlan
from fatwood.build.settings import Settings
from fatwood.errors import RefusedError
from fatwood.findings import Finding
from fatwood.toolchain.libraries import probe_library


def check_cudnn(settings: Settings, libraries: LibraryPlan) -> tuple[Finding, ...]:
    """Of this machine's. One that is downloaded is whole."""
    try:
        _wanted(settings, libraries.found)
    except RefusedError as error:
        return error.findings
    return ()


def add_cudnn(settings: Settings, includes: Mapping[str, Path], libtorch: Path) -> None:
    if cudnn := _wanted(settings, includes):
        bundle_cudnn(cudnn, libtorch / (settings.libdir or "lib"))


def _wanted(settings: Settings, includes: Mapping[str, Path]) -> Cudnn | None:
    """The libraries that go with the headers in use. A system's package depends on them instead."""
    is_for_a_system = settings.system_libs or settings.prefix or settings.format in ("rpm", "deb")
    if is_for_a_system or not (include := includes.get("cudnn")):
        return None
    triplet = f"{platform.machine()}-linux-gnu"
    prefix = (include.parent if include.name == triplet else include).parent
    headers = probe_library("cudnn", [include])
    major = headers.version.major if headers and headers.version else None
    return find_cudnn([prefix / name for name in ("lib", "lib64", f"lib/{triplet}")], major)
