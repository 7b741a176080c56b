"""The conditions under which a part of a recipe holds."""

import platform
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatch
from pathlib import Path
from typing import Literal

from msgspec import field as key
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from fatwood.machine.arch import Arch
from fatwood.tomlfile import Record

_NEWEST = Version("9999!0")  # A source that states no version is most likely a recent checkout.


@dataclass(frozen=True)
class Situation:
    """What a condition can ask about, beside the features."""

    version: Version | None = None
    archs: Sequence[Arch] = ()
    system_libs: bool = False
    wheel: bool = True
    files: Collection[str] = ()  # those that conditions name, and the source has
    machine: str = field(default_factory=platform.machine)

    @property
    def vendors(self) -> set[str]:
        return {arch.vendor for arch in self.archs}

    def is_in(self, versions: str) -> bool:
        """By base version, as a checkout on the way to 2.10 calls itself 2.10.0a0."""
        return (self.version or _NEWEST).base_version in SpecifierSet(versions)


class When(Record, frozen=True, kw_only=True):
    """Holds if all of its keys do."""

    versions: str = ""
    with_: tuple[str, ...] = key(default=(), name="with")
    without: tuple[str, ...] = ()
    system_libs: bool | None = None
    wheel: bool | None = None
    machine: Literal["x86_64", "aarch64"] | None = None
    no_arch_of: tuple[str, ...] = ()  # globs, such as gfx11*
    has_file: str | None = None
    lacks_file: str | tuple[str, ...] = ()

    def __post_init__(self) -> None:
        SpecifierSet(self.versions)

    @property
    def lacked_files(self) -> tuple[str, ...]:
        return (self.lacks_file,) if isinstance(self.lacks_file, str) else self.lacks_file

    def holds(self, on: Collection[str], now: Situation) -> bool:
        return (
            all(name in on for name in self.with_)
            and not any(name in on for name in self.without)
            and self.system_libs in (None, now.system_libs)
            and self.wheel in (None, now.wheel)
            and self.machine in (None, now.machine)
            and not any(fnmatch(str(arch), glob) for arch in now.archs for glob in self.no_arch_of)
            and (self.has_file is None or self.has_file in now.files)
            and not any(name in now.files for name in self.lacked_files)
            and now.is_in(self.versions)
        )


def probe_files(conditions: Collection[When], project: Path) -> frozenset[str]:
    named = {name for when in conditions for name in (when.has_file, *when.lacked_files) if name}
    return frozenset(name for name in named if (project / name).exists())
