"""CUDA behind the vendor interface."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from packaging.version import Version

from fatwood.errors import RefusedError
from fatwood.findings import Finding, has_error
from fatwood.machine.arch import Arch
from fatwood.toolchain import cuda_checks
from fatwood.toolchain.compilers import Compiler
from fatwood.toolchain.cuda_choice import CudaPlan, completion_notes, plan_cuda, rank_toolkits
from fatwood.toolchain.cuda_downloads import (
    cuda_downloads,
    package_versions,
    provision_parts,
    provision_toolkit,
)
from fatwood.toolchain.cuda_home import provision_cuda_home
from fatwood.toolchain.cuda_toolkits import Toolkit, probe_pinned_toolkit, probe_toolkits
from fatwood.toolchain.cuda_torch import TorchCuda, probe_torch_cuda
from fatwood.toolchain.limits import Part
from fatwood.toolchain.model import Toolchain, ToolchainRequest
from fatwood.toolchain.programs import probe_pin
from fatwood.toolchain.vendor import Offers


@dataclass(frozen=True)
class CudaOffer:
    request: ToolchainRequest
    toolkit: Toolkit
    torch: TorchCuda | None
    more_parts: tuple[Part, ...] = ()  # to download, beyond those that every extension needs

    def __str__(self) -> str:
        return str(self.toolkit)

    @property
    def version(self) -> Version:
        return self.toolkit.version

    @property
    def label(self) -> str:
        version = (self.torch and self.torch.torch.cuda) or self.version
        return f"cu{version.major}{version.minor}"

    @property
    def archs(self) -> tuple[Arch, ...]:
        return cuda_checks.resolve_archs(self.toolkit, self.request, self.torch)

    @property
    def downloads(self) -> Iterator[str]:
        return cuda_downloads(self._plan)

    def check(self, compiler: Compiler) -> Iterator[Finding]:
        yield from cuda_checks.check_toolkit(self.toolkit, self.request, self.torch)
        yield from cuda_checks.check_pair(self.toolkit, compiler, self.request)

    def check_torch(self) -> Iterator[Finding]:
        if self.torch:
            yield from cuda_checks.check_torch(self.torch, self.archs)

    def notes(self, compiler: Compiler) -> Iterator[Finding]:
        yield from completion_notes(self._plan)
        if self.torch:
            yield from cuda_checks.check_torch_bounds(self.toolkit, compiler, self.torch)

    def provision(
        self, host: Toolchain, compiler: Compiler, say: Callable[[str], None]
    ) -> Toolchain:
        toolkit = provision_toolkit(self.toolkit, say)
        # The plan went by the table. Now the toolkit can speak for itself.
        arrived = CudaOffer(replace(self.request, archs=self.archs), toolkit, None)
        if has_error(findings := list(arrived.check(compiler))):
            raise RefusedError(findings)
        assert toolkit.files
        donors = (*self._plan.wheel_folders, *provision_parts(self._plan, say))
        home = provision_cuda_home(toolkit.files, donors, host.cc)
        own = () if toolkit.files.shared else (toolkit.files.root,)
        origin = "installed" if self.toolkit.files else toolkit.origin
        return replace(
            host,
            cuda_home=home,
            nvcc=home / "bin/nvcc",
            cuda_version=toolkit.version,
            # nvcc's own header was asked. torch's table of compilers is wrong for some releases.
            env={**host.env, "TORCH_DONT_CHECK_COMPILER_ABI": "1"},
            link_flags=(*host.link_flags, f"-L{home}/lib64", f"-L{home}/lib64/stubs"),
            folders=(home, *own, *host.folders),
            manifest={
                **host.manifest,
                "cuda": {"version": toolkit.build, "origin": origin},
                "cuda-packages": package_versions([*donors, toolkit.files.root]),
            },
        )

    @property
    def _plan(self) -> CudaPlan:
        plan = plan_cuda(self.toolkit, self.torch)
        return replace(plan, parts_to_download=(*plan.parts_to_download, *self.more_parts))


def probe_cuda(request: ToolchainRequest) -> Offers:
    pinned, findings = probe_pin(probe_pinned_toolkit, request.environ)
    toolkits = pinned or probe_toolkits(request.target, request.environ)
    offers = cuda_offers(request, toolkits, probe_torch_cuda(request.target))
    return replace(offers, findings=findings)


def cuda_offers(
    request: ToolchainRequest, installed: Sequence[Toolkit], torch: TorchCuda | None
) -> Offers:
    ranked = installed
    if not any(toolkit.origin == "CUDA_HOME" for toolkit in installed):
        ranked = rank_toolkits(installed, request.cuda, torch)
        cuda = torch and torch.torch.cuda
        # When nothing fits, the errors to show are those of a toolkit that torch could use.
        ranked = [it for it in ranked if cuda and it.version.major == cuda.major] or ranked
    return Offers(
        installed=tuple(CudaOffer(request, toolkit, torch) for toolkit in installed),
        ranked=tuple(CudaOffer(request, toolkit, torch) for toolkit in ranked),
        absence=Finding("no-cuda-toolkit", "error", "No CUDA toolkit is installed"),
    )
