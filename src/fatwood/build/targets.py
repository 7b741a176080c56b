"""Turns the settings and this machine's GPUs into what a build asks of a toolchain."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from packaging.version import Version

from fatwood.artifacts.gpucode import format_targets
from fatwood.build.settings import Settings
from fatwood.errors import InputError, RefusedError
from fatwood.machine.amd_gpus import probe_amd_gpus
from fatwood.machine.arch import Arch, VendorName
from fatwood.machine.gpus import Gpu, probe_driver
from fatwood.machine.target import Target
from fatwood.toolchain.choose import choose_vendor
from fatwood.toolchain.model import ToolchainRequest
from fatwood.toolchain.rocm import probe_rocm_offers
from fatwood.toolchain.vendor import is_release

_NAMES = {"cuda": "NVIDIA", "rocm": "AMD"}


def probe_request(
    settings: Settings, target: Target, environ: Mapping[str, str]
) -> ToolchainRequest:
    """A request for every architecture."""
    return ToolchainRequest(
        target, None, settings.cuda, settings.manylinux, environ, probe_driver(environ),
        rocm=settings.rocm, skip_archs=settings.skip_arch, amd_gpus=probe_amd_gpus(environ),
    )  # fmt: skip


def with_targets(request: ToolchainRequest, settings: Settings) -> ToolchainRequest:
    """The request for the architectures that the settings mean, given its torch and GPUs."""
    torch = request.target.torch
    pinned: VendorName | None = "cuda" if settings.cuda else "rocm" if settings.rocm else None
    likely = pinned or (torch.vendor if torch else None)
    if settings.cpu or settings.arch == "all":
        return replace(request, archs=() if settings.cpu else None)
    named = () if isinstance(settings.arch, str) else settings.arch
    if settings.arch_is_torchs:  # torch reads only its own vendor's list, and so do we.
        named = _of_vendor(named, likely or ("cuda" if _of_vendor(named, "cuda") else "rocm"))
    archs = named or _present(request.gpus, pinned, likely)
    if len({arch.vendor for arch in archs}) > 1:
        summary = f"{format_targets(archs)} are GPUs of two vendors, and a build is for one"
        raise InputError.of("bad-setting", summary, "Build once for each vendor.")
    if pinned and archs[0].vendor != pinned:
        summary = f"`--{pinned}` is for {_NAMES[pinned]} GPUs, and {archs[0]} is none"
        raise InputError.of("bad-setting", summary, f"Leave out `--{pinned}`, or change `--arch`.")
    return replace(request, archs=archs)


def rocm_of_kept_torch(request: ToolchainRequest) -> Version | None:
    """The ROCm release that a torch must be downloaded for; None if the build is not for AMD."""
    if choose_vendor(request) != "rocm":
        return None
    if (wanted := request.rocm) and len(wanted.release) > 1:
        return wanted
    offers = probe_rocm_offers(request)
    versions = [offer.version for offer in offers.installed]
    if found := next((v for v in versions if not wanted or is_release(v, wanted)), None):
        return Version(f"{found.major}.{found.minor}")
    raise RefusedError(offers.findings or [offers.absence])


def _of_vendor(archs: Sequence[Arch], vendor: VendorName | None) -> tuple[Arch, ...]:
    return tuple(arch for arch in archs if arch.vendor == vendor)


def _present(
    gpus: Sequence[Gpu], pinned: VendorName | None, likely: VendorName | None
) -> tuple[Arch, ...]:
    """With only the other vendor's GPUs here, the checks will say that torch does not suit them."""
    here = sorted({gpu.arch for gpu in gpus})
    vendors: list[VendorName | None] = [pinned] if pinned else [likely, "cuda", "rocm"]
    if archs := next(filter(None, (_of_vendor(here, vendor) for vendor in vendors)), None):
        return archs
    examples = "`--arch gfx942` or `--arch MI300X`" if likely == "rocm" else None
    raise InputError.of(
        "no-gpu-empty-arch-list",
        f"No {f'{_NAMES[pinned]} ' if pinned else ''}GPU is visible, "
        "so fatwood does not know what to build for",
        f"Name the GPUs with `--arch`, as in {examples or '`--arch 9.0` or `--arch A100`'}, "
        "or pass `--cpu`.",
    )
