"""A package that is laid out in a folder and waits for its wrapping."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Literal

from packaging.version import Version

from fatwood.artifacts.packages.about import About, one_line
from fatwood.machine.arch import Arch

NativeFormat = Literal["tar", "rpm", "deb"]

PACKAGER_VARIABLES = ("RPM_PACKAGER", "DEBFULLNAME", "DEBEMAIL")

_NOBODY = "Local build <nobody@example.org>"  # Both linters insist on an address.


@dataclass(frozen=True)
class Layout:
    format: NativeFormat
    prefix: PurePosixPath
    libdir: str

    def site_folder(self, python: str) -> PurePosixPath:
        """`python` is as in `3.12` or `3.13t`."""
        if self.format == "deb" and self.prefix == PurePosixPath("/usr"):
            return self.prefix / "lib/python3/dist-packages"
        folder = "lib" if self.format == "deb" else self.libdir
        return self.prefix / folder / f"python{python}/site-packages"


@dataclass(frozen=True)
class Package:
    name: str  # as its package manager knows it
    about: About
    label: str  # what it was built for, as in cu130.torch2.14.1.sm90.py312
    details: str  # a sentence for its description
    root: Path  # stands for /
    archs: tuple[Arch, ...]  # that it is for, though its parts may hold the code
    licenses: tuple[Path, ...]
    python: Version | None = None  # for a Python package, the release that it is for
    base: str = ""  # the package that it completes, which must be of the very same build
    parts: tuple[str, ...] = ()  # the packages that complete it


@dataclass(frozen=True)
class Stamp:
    """Who made a package, and when."""

    packager: str
    epoch: int


def parse_packager(environ: Mapping[str, str]) -> str:
    """From the variables that Debian's and Fedora's own tools read."""
    whole, name, address = (environ.get(variable, "") for variable in PACKAGER_VARIABLES)
    stated = map(one_line, (whole, address, f"{name or 'Local build'} <{address}>"))
    return next((it for it in stated if re.fullmatch(r"[^<>,]+ <[^<>\s]+@[^<>\s]+>", it)), _NOBODY)
