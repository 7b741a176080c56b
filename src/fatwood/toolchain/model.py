"""What a build asks of a toolchain, and what it gets."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from packaging.version import Version

from fatwood.machine.arch import Arch
from fatwood.machine.gpus import Driver
from fatwood.machine.target import Target


@dataclass(frozen=True)
class ToolchainRequest:
    target: Target
    archs: tuple[Arch, ...] | None  # None is "all"; () is a CPU build
    cuda: Version | None  # from --cuda: 12 or 12.8
    manylinux: bool
    environ: Mapping[str, str]
    driver: Driver | None
    torch_built: Version | None = None  # for a build of torch itself, whose target has none


@dataclass(frozen=True)
class Toolchain:
    cc: Path  # the real compilers, past ccache and its kin
    cxx: Path
    cuda_home: Path | None  # complete: bin/nvcc, include/, lib64/ and lib*.so
    nvcc: Path | None  # a link to the binary; call it by this path, so that it uses cuda_home
    cuda_version: Version | None
    archs: tuple[Arch, ...]
    env: Mapping[str, str]  # to set for the build
    path: tuple[Path, ...]  # to put first on PATH
    link_flags: tuple[str, ...]  # for every link, in the host compiler's spelling
    folders: tuple[Path, ...]  # every root that headers and libraries come from, bar the system's
    manifest: Mapping[str, object]  # versions and origins; no paths
