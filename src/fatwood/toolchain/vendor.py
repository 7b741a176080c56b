"""All that a build needs to know of a GPU vendor. `cuda` and `rocm` are its two implementations."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Protocol

from packaging.version import Version

from fatwood.findings import Finding
from fatwood.machine.arch import Arch
from fatwood.toolchain.compilers import Compiler
from fatwood.toolchain.model import Toolchain


class Offer(Protocol):
    """One toolkit, installed or to be downloaded, as it would serve one request."""

    @property
    def version(self) -> Version: ...

    @property
    def label(self) -> str:
        """For a wheel's version, as torch spells it: cu130 or rocm6.4."""

    @property
    def archs(self) -> tuple[Arch, ...]:
        """The targets, with `all` spelled out."""

    @property
    def downloads(self) -> Iterable[str]:
        """What `provision` would fetch, in words."""

    def check(self, compiler: Compiler) -> Iterable[Finding]:
        """What another toolkit or compiler might mend."""

    def check_torch(self) -> Iterable[Finding]:
        """What none would."""

    def notes(self, compiler: Compiler) -> Iterable[Finding]:
        """What fatwood will mend."""

    def provision(
        self, host: Toolchain, compiler: Compiler, say: Callable[[str], None]
    ) -> Toolchain:
        """The host's toolchain, with this toolkit added."""


@dataclass(frozen=True)
class Offers:
    installed: tuple[Offer, ...]  # the one that a plain build would use comes first
    ranked: tuple[Offer, ...]  # those that the request allows, in order of choice
    absence: Finding  # what to say where there is none
    findings: tuple[Finding, ...] = ()


def is_release(version: Version, wanted: Version) -> bool:
    """Whether `--cuda 12`, `--cuda 12.8.1` or `--rocm 6.4` means this version."""
    return version.release[: len(wanted.release[:2])] == wanted.release[:2]
