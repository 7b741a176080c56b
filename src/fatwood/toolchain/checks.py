"""Checks of the host's side of a build: its compiler against torch, and Python's headers."""

from collections.abc import Iterator

from packaging.version import Version

from fatwood.findings import Finding, facts
from fatwood.machine.target import Target
from fatwood.toolchain.compilers import Compiler
from fatwood.toolchain.gcc import MANYLINUX_GLIBC
from fatwood.toolchain.limits import read_limits
from fatwood.toolchain.model import ToolchainRequest

LET_FATWOOD_CHOOSE = "Unset `CC` and `CXX` to let fatwood find or download a compiler"


def check_compiler(compiler: Compiler, request: ToolchainRequest) -> Iterator[Finding]:
    program = compiler.cxx
    if torch := request.target.torch.version if request.target.torch else request.torch_built:
        limit = read_limits().for_torch(torch)
        oldest = Version(limit.min_gcc if program.family == "gcc" else limit.min_clang)
        # A compiler that is yet to be downloaded has only a major version, and will be its newest.
        if program.version.release < oldest.release[: len(program.version.release)]:
            yield Finding(
                "host-gcc-too-old",
                "error",
                f"torch {torch} needs {program.family} {oldest} or later, not {program}",
                facts(str(compiler), limit.reason),
                f"{LET_FATWOOD_CHOOSE}, or set them to a newer one.",
            )
    if request.manylinux and program.glibc and program.glibc > MANYLINUX_GLIBC:
        yield Finding(
            "glibc-too-old",
            "error",
            f"{program} links against glibc {program.glibc}, "
            f"and a manylinux wheel must load on {MANYLINUX_GLIBC}",
            facts(str(compiler)),
            f"{LET_FATWOOD_CHOOSE}.",
        )


def check_python_headers(target: Target) -> Iterator[Finding]:
    if not (target.python_include / "Python.h").exists():
        version = f"{target.python_version.major}.{target.python_version.minor}"
        yield Finding(
            "python-headers-missing",
            "error",
            f"Python {version} is installed without its headers",
            facts(f"{target.python_include} holds no Python.h"),
            f"Install `python{version}-dev` (Debian, Ubuntu) or `python{version}-devel` (Fedora, "
            "RHEL), or use a Python from uv or conda, which come with them.",
        )
