"""ROCm behind the vendor interface. It is found and checked, but never downloaded."""

import re
import shlex
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.version import Version

from fatwood.artifacts.gpucode import format_targets
from fatwood.findings import Finding, facts
from fatwood.machine.arch import Arch
from fatwood.machine.target import probe_built_archs
from fatwood.toolchain.compilers import Compiler
from fatwood.toolchain.model import Hip, Toolchain, ToolchainRequest
from fatwood.toolchain.programs import probe_pin, run_or_raise
from fatwood.toolchain.rocm_installs import FROM_PIP, Rocm, probe_pinned_rocm, probe_rocms
from fatwood.toolchain.vendor import Offers, is_release

HIPCC_FLAG_VARIABLES = ("HIPCC_COMPILE_FLAGS_APPEND", "HIPCC_LINK_FLAGS_APPEND")

_MISMATCH = "rocm-toolkit-torch-mismatch"
_INSTALL = (
    "Install `rocm-hip-sdk` (AMD's packages), `hipcc` (Debian, Ubuntu, Fedora) or `rocm[devel]` "
    "(AMD's pip index), or set `ROCM_PATH`."
)
_GET_TORCH = "Install a ROCm build of torch, or let fatwood keep one with `--torch VERSION`."
# What torch's headers include in a HIP file, and in one that asks for the GPU's context.
_HEADERS = {"rocThrust": "thrust/complex.h"}
_CONTEXT_HEADERS = {"hipBLAS": "hipblas/hipblas.h", "hipSPARSE": "hipsparse/hipsparse.h"}


@dataclass(frozen=True)
class RocmOffer:
    request: ToolchainRequest
    rocm: Rocm
    torch_archs: frozenset[Arch]  # that torch's own kernels were built for; empty if unknown

    def __str__(self) -> str:
        return str(self.rocm)

    @property
    def version(self) -> Version:
        return self.rocm.version

    @property
    def label(self) -> str:
        version = self._torch_hip or self.version
        return f"rocm{version.major}.{version.minor}"

    @property
    def archs(self) -> tuple[Arch, ...]:
        """A generic target is no part of `all`: it would only repeat its members."""
        usable = self.rocm.clang_archs & self.rocm.bitcode_archs
        return self.request.chosen(arch for arch in usable if "generic" not in arch.gfx)

    @property
    def downloads(self) -> tuple[str, ...]:
        return ()

    def check(self, compiler: Compiler) -> Iterator[Finding]:
        yield from self._check_versions()
        yield from self._check_archs()
        if not self.rocm.finds_libstdcxx and not self._can_point_at(compiler):
            yield Finding(
                "rocm-libstdcxx-headers-missing",
                "error",
                "ROCm's clang cannot find the C++ standard library",
                facts(str(self.rocm)),
                "Install `libstdc++-N-dev` for the highest N under /usr/lib/gcc.",
            )

    def check_torch(self) -> Iterator[Finding]:
        if not (torch := self.request.target.torch):
            return
        name, fix = f"torch {torch.version}", _GET_TORCH
        if torch.cuda and not torch.hip:
            summary = f"{name} was built for CUDA, so it cannot use an AMD GPU"
            yield Finding("gpu-vendor-mismatch", "error", summary, facts(str(torch.root)), fix)
            return
        if not torch.hip:
            summary = (
                f"{name} was built for the CPU. Code that calls hipcc and the HIP runtime itself "
                "will build, but torch cannot hand it tensors on an AMD GPU"
            )
            yield Finding("torch-without-rocm", "warning", summary, facts(str(torch.root)), fix)
        built = self.torch_archs
        if built and (unserved := [a for a in self.archs if not any(b.runs_on(a) for b in built)]):
            yield Finding(
                "no-kernel-image",
                "warning",
                f"{name} itself has no kernels for {format_targets(unserved)}",
                facts(f"it was built for {format_targets(sorted(built))}"),
                "Leave them out with `--skip-arch`, or use a build of torch that supports them.",
            )
        yield from self._check_headers(_HEADERS | (_CONTEXT_HEADERS if torch.hip else {}))

    def notes(self, compiler: Compiler) -> Iterator[Finding]:
        if not self.rocm.finds_libstdcxx:
            summary = f"ROCm's clang finds no C++ standard library; using that of {compiler.cxx}"
            yield Finding("rocm-libstdcxx-headers-missing", "note", summary)

    def provision(
        self, host: Toolchain, compiler: Compiler, say: Callable[[str], None]
    ) -> Toolchain:
        rocm, flags = self.rocm, []
        if not rocm.finds_libstdcxx:
            libgcc = Path(run_or_raise([host.cxx, "-print-libgcc-file-name"]).strip())
            flags.append(f"--gcc-install-dir={libgcc.parent}")
        appended = {
            name: f"{self.request.environ.get(name, '')} {shlex.join(flags)}".strip()
            for name in (HIPCC_FLAG_VARIABLES if flags else ())
        }
        described = {"version": str(rocm.version), "clang": str(rocm.clang_version)}
        return replace(
            host,
            hip=Hip(rocm.root, rocm.clang, rocm.version),
            env={**host.env, **rocm.env, **appended, "HIP_PLATFORM": "amd"},
            # A run path to /opt/rocm serves on other machines too; one into a venv does not.
            folders=(*([rocm.root] if rocm.origin == FROM_PIP else []), *host.folders),
            manifest={**host.manifest, "rocm": described},
        )

    @property
    def _torch_hip(self) -> Version | None:
        torch = self.request.target.torch
        found = re.match(r"\d+\.\d+", torch.hip or "") if torch else None
        return Version(found[0]) if found else None

    def _can_point_at(self, compiler: Compiler) -> bool:
        """`--gcc-install-dir` came with clang 16."""
        return compiler.cxx.family == "gcc" and self.rocm.clang_version.major >= 16

    def _check_versions(self) -> Iterator[Finding]:
        here, evidence = self.version, facts(str(self.rocm))
        if (wanted := self.request.rocm) and not is_release(here, wanted):
            summary = f"`--rocm` asks for {wanted}, but {self.rocm.root} holds HIP {here}"
            fix = f"Install ROCm {wanted} and set `ROCM_PATH`, or leave out `--rocm`."
            yield Finding("no-rocm-toolkit", "error", summary, evidence, fix)
        if (torch := self._torch_hip) and torch.major != here.major:
            summary = f"torch was built with ROCm {torch}, and cannot share a process with {here}"
            fix = f"Set `ROCM_PATH` to a ROCm {torch.major}, or use a torch for ROCm {here.major}."
            yield Finding(_MISMATCH, "error", summary, evidence, fix)

    def _check_archs(self) -> Iterator[Finding]:
        rocm = self.rocm
        usable = sorted(rocm.clang_archs & rocm.bitcode_archs)
        evidence = facts(str(rocm), f"it compiles for {format_targets(usable)}")
        fix = "Leave it out of `--arch`, or set `ROCM_PATH` to a ROCm that supports it."
        if not rocm.bitcode_archs:
            summary = "ROCm's device libraries, which every kernel needs, are not installed"
            advice = "Install `rocm-device-libs`, or name their folder in `HIP_DEVICE_LIB_PATH`."
            yield Finding("rocm-device-libs-missing", "error", summary, evidence[:1], advice)
        elif not rocm.clang_archs:
            summary = f"{rocm.clang} lists no AMD targets"
            yield Finding("rocm-gfx-unknown-to-compiler", "error", summary, evidence[:1], _INSTALL)
        elif unknown := [arch for arch in self.archs if arch not in rocm.clang_archs]:
            summary = f"clang {rocm.clang_version} cannot compile for {format_targets(unknown)}"
            yield Finding("rocm-gfx-unknown-to-compiler", "error", summary, evidence, fix)
        elif lacking := [arch for arch in self.archs if arch not in rocm.bitcode_archs]:
            summary = f"This ROCm has no device libraries for {format_targets(lacking)}"
            yield Finding("rocm-device-libs-missing", "error", summary, evidence, fix)

    def _check_headers(self, wanted: dict[str, str]) -> Iterator[Finding]:
        """Only a warning, as not every extension includes the headers of torch that need them."""
        include = self.rocm.root / "include"
        if lacking := [name for name, header in wanted.items() if not (include / header).exists()]:
            yield Finding(
                "rocm-headers-missing",
                "warning",
                f"This ROCm lacks {', '.join(lacking)}, which torch's headers include",
                facts(str(self.rocm)),
                "If the build stops at one of them, install its development package.",
            )


def needs_rocm_torch(project: str) -> Finding:
    summary = (
        f"{project} uses torch's CUDAExtension, which needs a ROCm build of torch for AMD GPUs"
    )
    return Finding("gpu-vendor-mismatch", "error", summary, fix=_GET_TORCH)


def probe_rocm_offers(request: ToolchainRequest) -> Offers:
    pinned, findings = probe_pin(probe_pinned_rocm, request.environ)
    installed = pinned or probe_rocms(request.target, request.environ)
    torch = request.target.torch
    built = probe_built_archs(torch) if torch and torch.hip else frozenset()
    return replace(rocm_offers(request, installed, built), findings=findings)


def rocm_offers(
    request: ToolchainRequest, installed: Sequence[Rocm], torch_archs: frozenset[Arch]
) -> Offers:
    """torch's own release is the first choice."""
    offers = tuple(RocmOffer(request, rocm, torch_archs) for rocm in installed)
    ranked = sorted(offers, key=lambda it: it.label != f"rocm{it.version.major}.{it.version.minor}")
    absence = Finding("no-rocm-toolkit", "error", "No ROCm with hipcc is installed", fix=_INSTALL)
    return Offers(offers, tuple(ranked), absence)
