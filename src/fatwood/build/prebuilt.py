"""Chooses among the libtorch archives that PyTorch publishes. Nothing is downloaded here."""

import functools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.version import Version

from fatwood.artifacts.gpucode import format_targets
from fatwood.build.settings import Settings
from fatwood.errors import InputError, RefusedError
from fatwood.machine.arch import Arch, parse_arch_list
from fatwood.tomlfile import read_record
from fatwood.toolchain.limits import Sourced


class _Table(Sourced, frozen=True, kw_only=True):
    plain_name_since: str
    releases: dict[str, tuple[str, ...]]
    archs: dict[str, str]


@dataclass(frozen=True)
class Prebuilt:
    version: Version
    build: str  # cpu, cu128 or rocm7.1

    def __str__(self) -> str:
        return f"{self.version}+{self.build}"

    @property
    def cuda(self) -> Version | None:
        number = re.fullmatch(r"cu(\d+)(\d)", self.build)
        return Version(f"{number[1]}.{number[2]}") if number else None

    @property
    def rocm(self) -> Version | None:
        return Version(self.build[4:]) if self.build.startswith("rocm") else None

    @property
    def archs(self) -> tuple[Arch, ...]:
        rows = _table().archs.items()
        listed = next((archs for prefix, archs in rows if self.build.startswith(prefix)), "")
        return parse_arch_list(listed) if listed else ()

    @property
    def address(self) -> str:
        """Below a mirror's root."""
        abi = "" if self.version >= Version(_table().plain_name_since) else "cxx11-abi-"
        return f"{self.build}/libtorch-{abi}shared-with-deps-{self.version}%2B{self.build}.zip"


def choose_prebuilt(
    settings: Settings, gpus: Sequence[Arch], driver_cuda: Version | None
) -> tuple[Prebuilt, str]:
    """The newest that suits the settings, else these GPUs; and the reason in words."""
    asked = _asked_version(settings)
    offers = list(_offers(asked))
    newest = offers[0].version
    if asked and asked.local:
        if settings.cpu or settings.cuda or settings.rocm:
            summary = f"`--torch {asked}` names the build already"
            raise InputError.of("bad-setting", summary, "Leave out `--cpu`, `--cuda` and `--rocm`.")
        return Prebuilt(newest, asked.local), "as asked"
    if settings.cpu or not (gpus or settings.cuda or settings.rocm):
        return Prebuilt(newest, "cpu"), "as asked" if settings.cpu else "as no GPU is visible"
    if settings.cuda or settings.rocm:
        return _named(settings, offers), "as asked"
    # With GPUs of both vendors, NVIDIA's count.
    gpus = [gpu for gpu in gpus if gpu.vendor == "cuda"] or gpus
    usable = [offer for offer in offers if _serves(offer, gpus, driver_cuda)]
    if not usable:
        release = f"libtorch {newest}" if asked else "libtorch"
        with_driver = f", with a driver for CUDA {driver_cuda}" if driver_cuda else ""
        raise RefusedError.of(
            "no-kernel-image",
            f"No published {release} is known to run on {format_targets(gpus)}{with_driver}",
            "Build one with `fatwood libtorch build`, or name one with `--cuda` or `--rocm`.",
        )
    same = [offer for offer in usable if offer.version == usable[0].version]
    # A toolkit newer than the driver runs too, but the driver cannot compile its PTX.
    best = next(
        (o for o in same if not (o.cuda and driver_cuda and o.cuda > driver_cuda)), same[-1]
    )
    return best, f"for {format_targets(gpus)}"


@functools.cache
def _table() -> _Table:
    return read_record(Path(__file__).with_name("prebuilt.toml"), _Table)


def _asked_version(settings: Settings) -> Version | None:
    asked = Version(settings.torch[0]) if settings.torch else None
    if len(settings.torch) > 1 or (asked and not _is_plain(asked)):
        fix = "Give one release, as `2.10`, `2.10.0` or `2.10.0+cu128`."
        raise InputError.of("bad-setting", "`--torch` does not name one libtorch", fix)
    return asked


def _is_plain(version: Version) -> bool:
    return bool(re.fullmatch(r"\d+\.\d+(\.\d+)?(\+(cpu|cu\d{3}|rocm\d+(\.\d+)+))?", str(version)))


def _offers(asked: Version | None) -> Iterator[Prebuilt]:
    """Newest first. A release that the table lacks gets the builds of the nearest one."""
    releases = {Version(name): builds for name, builds in _table().releases.items()}
    if asked:
        series = asked.release[:2]
        nearest = max((one for one in releases if one.release[:2] <= series), default=min(releases))
        known = nearest.release[:2] == series and len(asked.release) == 2
        version = nearest if known else Version(f"{asked.major}.{asked.minor}.{asked.micro}")
        releases = {version: releases[nearest]}
    for version in sorted(releases, reverse=True):
        yield from (Prebuilt(version, build) for build in reversed(releases[version]))


def _named(settings: Settings, offers: Sequence[Prebuilt]) -> Prebuilt:
    wanted = settings.cuda or settings.rocm
    assert wanted
    series = wanted.release[:2]
    for offer in offers:
        has = offer.cuda if settings.cuda else offer.rocm
        if has and has.release[: len(series)] == series:
            return offer
    if len(series) == 1:
        summary = f"No libtorch is known for {'CUDA' if settings.cuda else 'ROCm'} {wanted}"
        raise InputError.of("bad-setting", summary, f"Give the minor version too, as `{wanted}.0`.")
    build = f"cu{wanted.major}{wanted.minor}" if settings.cuda else f"rocm{wanted}"
    return Prebuilt(offers[0].version, build)


def _serves(offer: Prebuilt, gpus: Sequence[Arch], driver_cuda: Version | None) -> bool:
    if offer.cuda and driver_cuda and offer.cuda.major > driver_cuda.major:
        return False
    archs = offer.archs
    return all(any(arch.runs_on(gpu.chip) for arch in archs) for gpu in gpus)
