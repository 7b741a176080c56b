"""Wraps a staged package with rpmbuild."""

import re
import time
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath

from fatwood.artifacts.binary import Binary
from fatwood.artifacts.packages.model import Package, Stamp
from fatwood.artifacts.packages.staging import (
    copy_files,
    link_duplicates,
    run_tool,
    settle,
)
from fatwood.artifacts.packages.text import render
from fatwood.artifacts.packages.versions import Bound, by_name, native_version

# torch brings these, or the driver does, and seldom in an RPM that declares them.
TORCH_LIBRARIES = (
    "^lib(torch|c10|caffe2|shm|cuda|cublas|cudnn|cufft|curand|cusolver|cusparse|nccl|nv"
    "|amdhip|hip|roc|rccl|MIOpen)"
)

_TEMPLATE = Path(__file__).with_name("templates") / "binary.spec"
_SYSTEM_FOLDERS = re.compile(
    r"/(?:etc|opt|usr(?:/local)?(?:/bin|/include(?:/python[\d.t]+)?"
    r"|/lib(?:64)?(?:/cmake|/pkgconfig|/python[\d.t]+(?:/site-packages)?)?"
    r"|/share(?:/cmake|/doc|/licenses|/man(?:/man\d)?)?)?)"
)


def write_rpm(package: Package, binaries: Sequence[Binary], stamp: Stamp, work: Path) -> Path:
    """`work` is an empty folder with a plain path."""
    copy_files(package.licenses, package.root / "usr/share/licenses" / package.name)
    # rpm looks for the needs of executable files only.
    settle(package.root, binaries, library_mode=0o755, epoch=stamp.epoch)
    link_duplicates(package.root)
    spec = work / "package.spec"
    spec.write_text(_spec(package, stamp), encoding="utf-8")
    macros = {
        "_topdir": work,
        "_tmppath": work,
        "_rpmdir": work,
        "_dbpath": work / "db",
        "_build_name_fmt": "%%{NAME}-%%{VERSION}-%%{RELEASE}.%%{ARCH}.rpm",
        "_buildhost": "reproducible",
        "staged": package.root,
    }
    defines = [f"--define={name} {value}" for name, value in macros.items()]
    argv = ["rpmbuild", "-bb", *defines, str(spec)]
    run_tool(argv, f"make {package.name}", SOURCE_DATE_EPOCH=str(stamp.epoch))
    return next(work.glob("*.rpm"))


def rpm_dependency(name: str, bounds: Sequence[Bound]) -> str:
    """Python's RPMs provide versions without trailing zeros, and 2.6 sorts before 2.6.0."""
    terms = [f"{name} {operator} {native_version(v, padded=False)}" for operator, v in bounds]
    return f"({' with '.join(terms)})" if len(terms) > 1 else terms[0] if terms else name


def changelog_date(epoch: int) -> str:
    weekday, month, day, _, year = time.asctime(time.gmtime(epoch)).split()  # in any locale
    return f"{weekday} {month} {day:0>2} {year}"


def _spec(package: Package, stamp: Stamp) -> str:
    about, python = package.about, package.python
    release = f"{python.major}.{python.minor}" if python else ""
    return render(
        _TEMPLATE,
        package=package,
        about=about,
        version=native_version(about.version),
        provided_version=native_version(about.version, padded=False),
        python=release,
        requires=[
            rpm_dependency(f"python{release}dist({name})", bounds)
            for name, bounds in by_name(about.requires).items()
        ],
        foreign=TORCH_LIBRARIES if python else "^lib(cuda|nvidia-ml)[.]so",
        files=dict.fromkeys(_owned(package.root, PurePosixPath("/"))),
        packager=stamp.packager,
        date=changelog_date(stamp.epoch),
    )


def _owned(folder: Path, place: PurePosixPath) -> Iterator[str]:
    """The lines of %files: the topmost paths that are not the system's own folders."""
    for path in sorted(folder.iterdir()):
        installed = place / path.name
        if path.is_dir() and _SYSTEM_FOLDERS.fullmatch(str(installed)):
            yield from _owned(path, installed)
            continue
        # How to escape a name differs from one release of rpm to the next. A glob suits all.
        pattern = re.sub(r"[^\w./+-]+", "*", str(installed), flags=re.ASCII)
        yield f"%license {pattern}" if place.name == "licenses" else pattern
