"""What a build asks of a toolchain, and what it gets."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from packaging.version import Version

from fatwood.machine.arch import Arch
from fatwood.machine.gpus import Driver, Gpu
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
    rocm: Version | None = None  # from --rocm
    skip_archs: tuple[Arch, ...] = ()
    amd_gpus: tuple[Gpu, ...] = ()

    @property
    def gpus(self) -> tuple[Gpu, ...]:
        return (*(self.driver.gpus if self.driver else ()), *self.amd_gpus)

    def chosen(self, everything: Iterable[Arch]) -> tuple[Arch, ...]:
        """The targets, given what "all" stands for. Skipping 9.0 also skips `90a` and its PTX."""
        wanted = sorted(everything) if self.archs is None else self.archs
        return tuple(arch for arch in wanted if {arch, arch.chip}.isdisjoint(self.skip_archs))


@dataclass(frozen=True)
class Hip:
    root: Path  # holds bin/hipcc and include/hip; it may be /usr
    clang: Path  # the one that hipcc starts
    version: Version

    @property
    def hipcc(self) -> Path:
        return self.root / "bin/hipcc"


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
    hip: Hip | None = None
