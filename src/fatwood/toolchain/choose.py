"""Chooses a host compiler and a GPU toolkit that suit the build and each other.

Every pair that the user's pins allow is checked, in order of choice, and the first without an
error wins. The errors of the pair that a plain build would have used become notes: those are the
mends. Nothing is downloaded or written.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product

from fatwood.findings import Finding, has_error, worst_first
from fatwood.machine.arch import Arch, VendorName
from fatwood.toolchain.checks import check_compiler, check_python_headers
from fatwood.toolchain.compilers import Compiler, probe_compilers, probe_pinned_compiler
from fatwood.toolchain.cuda import CudaOffer, probe_cuda
from fatwood.toolchain.gcc import downloadable_compilers, gcc_download
from fatwood.toolchain.model import ToolchainRequest
from fatwood.toolchain.programs import probe_pin
from fatwood.toolchain.rocm import probe_rocm_offers
from fatwood.toolchain.rocm_installs import PINS, rocm_roots
from fatwood.toolchain.vendor import Offer, Offers

VENDORS: Mapping[VendorName, Callable[[ToolchainRequest], Offers]] = {
    "cuda": probe_cuda,
    "rocm": probe_rocm_offers,
}


@dataclass(frozen=True)
class Installed:
    """What is on this machine, defaults first. A pin leaves only what it names."""

    compilers: tuple[Compiler, ...]
    offers: Offers | None  # None for a CPU build
    findings: tuple[Finding, ...] = ()


@dataclass(frozen=True)
class ToolchainPlan:
    request: ToolchainRequest
    compiler: Compiler
    gpu: Offer | None
    archs: tuple[Arch, ...]
    findings: tuple[Finding, ...]

    @property
    def cuda(self) -> CudaOffer | None:
        return self.gpu if isinstance(self.gpu, CudaOffer) else None

    @property
    def label(self) -> str:
        """cu130, rocm6.4 or cpu."""
        return self.gpu.label if self.gpu else "cpu"

    @property
    def downloads(self) -> tuple[str, ...]:
        if has_error(self.findings):
            return ()
        lines = (*(self.gpu.downloads if self.gpu else ()), gcc_download(self.compiler))
        return tuple(filter(None, lines))

    @property
    def summary(self) -> tuple[str, ...]:
        toolkit = (f"toolkit: {self.gpu}",) if self.gpu else ()
        return (*toolkit, f"compiler: {self.compiler}")


def choose_toolchain(request: ToolchainRequest) -> ToolchainPlan:
    return plan_toolchain(request, probe_installed(request))


def choose_vendor(request: ToolchainRequest) -> VendorName | None:
    """By the targets, else by `--cuda` or `--rocm`, else by torch, else by this machine."""
    if request.archs is not None:
        return request.archs[0].vendor if request.archs else None
    if request.cuda or request.rocm:
        return "cuda" if request.cuda else "rocm"
    if not (torch := request.target.torch):
        return request.gpus[0].arch.vendor if request.gpus else "cuda"
    if torch.vendor:
        return torch.vendor
    # CUDA needs a torch made for it. HIP code can be linked against any.
    places = (*map(request.environ.get, PINS), *rocm_roots(request.target, request.environ))
    return "rocm" if any(places) else "cuda"


def probe_installed(request: ToolchainRequest) -> Installed:
    pinned, findings = probe_pin(probe_pinned_compiler, request.environ)
    vendor = choose_vendor(request)
    return Installed(
        pinned or probe_compilers(request.environ),
        VENDORS[vendor](request) if vendor else None,
        (*check_python_headers(request.target), *findings),
    )


def plan_toolchain(request: ToolchainRequest, installed: Installed) -> ToolchainPlan:
    def errors(offer: Offer | None, compiler: Compiler) -> int:
        return sum(it.severity == "error" for it in check(offer, compiler, request))

    offers = installed.offers
    ranked: Sequence[Offer | None] = (offers and offers.ranked) or [None]
    pairs = product(ranked, _compilers(request, installed.compilers))
    offer, compiler = min(pairs, key=lambda pair: errors(*pair))
    findings = [*installed.findings, *(offers.findings if offers else ())]
    findings += check(offer, compiler, request)
    if offer:
        findings += offer.check_torch()
    elif offers and not offers.findings:
        findings.append(offers.absence)
    if not has_error(findings):
        findings += _mends(offer, compiler, request, installed)
        findings += offer.notes(compiler) if offer else ()
    archs = offer.archs if offer else request.chosen(())
    if offer and not archs and not has_error(findings):
        summary, fix = "`--skip-arch` leaves nothing to build for", "Skip fewer, or pass `--cpu`."
        findings.append(Finding("no-gpu-empty-arch-list", "error", summary, fix=fix))
    return ToolchainPlan(request, compiler, offer, archs, worst_first(findings))


def check(offer: Offer | None, compiler: Compiler, request: ToolchainRequest) -> list[Finding]:
    return [*(offer.check(compiler) if offer else ()), *check_compiler(compiler, request)]


def _compilers(request: ToolchainRequest, installed: Sequence[Compiler]) -> Sequence[Compiler]:
    if any(compiler.pinned for compiler in installed):
        return installed
    downloadable = downloadable_compilers(request.manylinux)
    # An old glibc is not enough for manylinux: the compiler's libstdc++ may still be new.
    return downloadable if request.manylinux else [*installed, *downloadable]


def _mends(
    offer: Offer | None, compiler: Compiler, request: ToolchainRequest, installed: Installed
) -> list[Finding]:
    """What would have gone wrong with this machine's defaults, and what is used instead."""
    mended: list[tuple[Finding, Offer | Compiler]] = []
    if offer and (offers := installed.offers) and not (request.cuda or request.rocm):
        usual = offers.installed[0] if offers.installed else None
        found = check(usual, compiler, request) if usual else [offers.absence]
        mended += ((finding, offer) for finding in found)
    found = [Finding("no-host-compiler", "error", "No C++ compiler is installed")]
    if installed.compilers:
        found = check(offer, installed.compilers[0], request)
    mended += ((finding, compiler) for finding in found)
    return [
        replace(finding, severity="note", summary=f"{finding.summary}; using {choice}", fix="")
        for finding, choice in mended
        if finding.severity == "error"
    ]
