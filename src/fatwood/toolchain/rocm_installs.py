"""The ROCm installations of this machine: AMD's, a distribution's, and pip's SDK."""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from packaging.version import Version

from fatwood.errors import RefusedError
from fatwood.machine.arch import Arch, parse_arch
from fatwood.machine.target import Target
from fatwood.toolchain.programs import ask, find_program

PINS = ("ROCM_HOME", "ROCM_PATH")  # in the order in which torch reads them
FROM_PIP = "the environment"

_RUNTIME_HEADER = "include/hip/hip_runtime.h"
_ISA_BITCODE = "oclc_isa_version_"
_BITCODE_PLACES = (".", "lib*", "lib/*-linux-gnu", "lib*/llvm")  # Each may hold amdgcn/bitcode.
_COMPILE = ("-###", "--offload-arch=gfx900", "-x", "hip", "-c", os.devnull)


@dataclass(frozen=True)
class Rocm:
    root: Path  # holds bin/hipcc and include/hip
    origin: str
    version: Version  # of HIP, as in 6.4.43484
    clang: Path
    clang_version: Version
    clang_archs: frozenset[Arch]
    bitcode_archs: frozenset[Arch]
    env: Mapping[str, str]  # what hipcc must be told to find its own parts
    finds_libstdcxx: bool

    def __str__(self) -> str:
        where = f"{self.root}, from {self.origin}"
        return f"HIP {self.version} with clang {self.clang_version} ({where})"


def probe_rocms(target: Target, environ: Mapping[str, str]) -> tuple[Rocm, ...]:
    """Those that work, the default first. The pins are not read."""
    found: dict[Path, Rocm | None] = {}
    for root, origin in rocm_roots(target, environ):
        if root.resolve() not in found:
            found[root.resolve()] = probe_rocm(root, origin, environ)
    return tuple(filter(None, found.values()))


def probe_pinned_rocm(environ: Mapping[str, str]) -> Rocm | None:
    if not (name := next(filter(environ.get, PINS), None)):
        return None
    root = Path(os.path.abspath(os.path.expanduser(environ[name])))
    if not (lack := _lack(root)) and (rocm := probe_rocm(root, name, environ)):
        return rocm
    raise RefusedError.of(
        "no-rocm-toolkit",
        f"`{name}` is {environ[name][:200]}, which holds "
        + (f"no `{lack}`" if lack else "a hipcc that does not run"),
        f"Unset `{name}` to let fatwood find ROCm, or set it to a whole installation.",
    )


def rocm_roots(target: Target, environ: Mapping[str, str]) -> Iterator[tuple[Path, str]]:
    """Folders that look like ROCm, each with where it was found. Nothing is run."""
    packages = ("_rocm_sdk_devel", "_rocm_sdk_core")
    places = [(site / name, FROM_PIP) for name in packages for site in target.import_path]
    if hipcc := find_program("hipcc", environ):
        places += [(path.parent.parent, "PATH") for path in (hipcc.resolve(), hipcc)]
    system = [Path("/opt/rocm"), *sorted(Path("/opt").glob("rocm-*"), reverse=True), Path("/usr")]
    places += [(root, "the system") for root in system]
    return ((root, origin) for root, origin in places if not _lack(root))


def probe_rocm(root: Path, origin: str, environ: Mapping[str, str]) -> Rocm | None:
    """None unless hipcc runs, and finds a clang."""
    hipcc, env = root / "bin/hipcc", dict.fromkeys(PINS, str(root))
    # Without a target, some hipccs look for GPUs on every run.
    asking = (hipcc, "--offload-arch=gfx900", "--version")
    if "InstalledDir" not in (text := ask(asking, {**environ, **env})):
        env["HIP_CLANG_PATH"] = str(root / "bin")  # Built with the system's LLVM, and not told.
        text = ask(asking, {**environ, **env})
    hip = re.search(r"HIP version: *(\d+\.\d+(?:\.\d+)?)", text)
    llvm = re.search(r"clang version (\d+\.\d+(?:\.\d+)?)", text)
    listing = ask([hipcc, *_COMPILE], {**environ, **env, "HIPCC_VERBOSE": "1"})
    command = re.search(r'hipcc-cmd: *"?([^\s"]+)', listing)
    if not (hip and llvm and command):
        return None
    clang, bitcode = Path(command[1]), _bitcode_used(listing)
    # Debian's clang finds them until it is told `ROCM_PATH=/usr`, which torch's builds need.
    if not bitcode and (bitcode := _find_bitcode(clang, root, environ)):
        env["HIP_DEVICE_LIB_PATH"] = env["DEVICE_LIB_PATH"] = str(bitcode)
    files = bitcode.glob(f"{_ISA_BITCODE}*.bc") if bitcode else ()
    cpus = (clang, "--target=amdgcn-amd-amdhsa", "-nogpulib", "-print-supported-cpus")
    cmath = ask([clang, "-x", "c++", "-M", "-"], environ, "#include <cmath>\n")
    return Rocm(
        root=root,
        origin=origin,
        version=Version(hip[1]),
        clang=clang,
        clang_version=Version(llvm[1]),
        clang_archs=_targets(ask(cpus, environ)),
        bitcode_archs=_targets(" ".join(f.stem.replace(_ISA_BITCODE, "gfx") for f in files)),
        env=env,
        finds_libstdcxx="file not found" not in cmath,
    )


def _lack(root: Path) -> str | None:
    return next((n for n in ("bin/hipcc", _RUNTIME_HEADER) if not os.path.isfile(root / n)), None)


def _bitcode_used(listing: str) -> Path | None:
    found = re.search(rf'"([^"]+)/{_ISA_BITCODE}\w+\.bc"', listing)
    return Path(found[1]) if found else None


def _find_bitcode(clang: Path, root: Path, environ: Mapping[str, str]) -> Path | None:
    resources = Path(ask([clang, "-print-resource-dir"], environ).strip() or root)
    files = (
        file
        for base in (resources, root)
        for place in _BITCODE_PLACES
        for file in sorted(base.glob(f"{place}/amdgcn/bitcode/ocml.bc"))
    )
    return next((file.parent for file in files), None)


def _targets(text: str) -> frozenset[Arch]:
    return frozenset(filter(None, map(parse_arch, re.findall(r"gfx[\w-]+", text))))
