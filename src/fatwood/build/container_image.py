"""What a build needs of its image, for `--docker` and for an exported Dockerfile alike."""

import os
from dataclasses import replace

from packaging.version import Version

from fatwood.build.settings import Settings
from fatwood.machine.gpus import probe_driver
from fatwood.machine.target import Target
from fatwood.toolchain.dockerfile import COMPILERS, GIT, PACKAGERS, PYTHON, Layer


def system_layers(settings: Settings, *, python: bool) -> list[Layer]:
    """Those that most builds share come first, so that their images share them."""
    packager = PACKAGERS.get(settings.format or "")
    return [COMPILERS, GIT, *([PYTHON] if python else []), *([packager] if packager else [])]


def with_local_gpus(settings: Settings) -> Settings:
    """A container sees no GPU, so it is told of those here."""
    driver = probe_driver(os.environ) if settings.arch == "native" and not settings.cpu else None
    archs = tuple(sorted({gpu.arch for gpu in driver.gpus})) if driver else ()
    return replace(settings, arch=archs) if archs else settings


def rocm_version(settings: Settings, target: Target) -> Version | None:
    """The ROCm that the image must bring, if any."""
    hip = None if settings.cpu or settings.cuda or not target.torch else target.torch.hip
    return settings.rocm or (Version(".".join(hip.split(".")[:2])) if hip else None)
