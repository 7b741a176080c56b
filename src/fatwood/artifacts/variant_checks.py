"""Whether a folder is a whole libtorch that loads here, and what its libraries say of it."""

import os
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from fatwood.artifacts.binary import Binary, read_binary
from fatwood.artifacts.fit import check_gpus
from fatwood.artifacts.gpucode import merge_code
from fatwood.artifacts.loading import LOAD_SECONDS, Load, check_load, run_python
from fatwood.artifacts.variants import Variant
from fatwood.errors import FatwoodError, InputError
from fatwood.findings import Finding, has_error, worst_first
from fatwood.machine.gpus import probe_driver
from fatwood.machine.target import probe_target

MAIN_LIBRARY = "lib/libtorch.so"

_FIX = "Download or build it again."
_OWN_LIBRARIES = ("torch", "torch_cpu", "torch_cuda", "torch_hip", "c10")
_FOR_COMPILING = ("include/torch", "share/cmake/Torch/TorchConfig.cmake")
_LOAD = """
import ctypes, os, sys
try:
    ctypes.CDLL(os.fsdecode(sys.stdin.buffer.read()), os.RTLD_NOW)
except OSError as error:
    sys.exit(f"ImportError: {error}")
"""


@dataclass(frozen=True)
class Checked:
    findings: tuple[Finding, ...]
    binaries: tuple[Binary, ...] = ()

    @property
    def archs(self) -> tuple[str, ...]:
        """As `.arch` lists them. A few kernels are compiled for more GPUs than the rest are."""
        code = merge_code(piece for binary in self.binaries for piece in binary.code)
        most = max((piece.images for piece in code), default=0)
        archs = (piece.arch for piece in code if 2 * piece.images > most)
        return tuple(dict.fromkeys(arch.chip.dotted for arch in archs if arch))

    @property
    def cxx11_abi(self) -> str:
        """As `.arch` states it; empty if the libraries do not show it."""
        abis = [binary.cxx11_abi for binary in self.binaries if binary.cxx11_abi is not None]
        return str(int(any(abis))) if abis else ""


def check_variant(tree: Path) -> Checked:
    """Damage is an error. What this machine lacks is a warning, as another may have it."""
    if not (tree / MAIN_LIBRARY).is_file():
        return Checked((Finding("bad-variant", "error", f"It has no {MAIN_LIBRARY}", fix=_FIX),))
    try:
        binaries = tuple(_read_libraries(tree))
    except InputError as error:
        return Checked(error.findings)
    findings = [
        Finding("incomplete-variant", "warning", f"It has no {part}, which compiling needs")
        for part in _FOR_COMPILING
        if not (tree / part).exists()
    ]
    return Checked(worst_first([*findings, *_check_load(tree), *_check_gpus(binaries)]), binaries)


def require_usable(variant: Variant) -> tuple[Finding, ...]:
    """Raises for a damaged one, and returns the warnings about any other."""
    findings = check_variant(variant.path).findings
    if has_error(findings):
        summary = f"{variant.name} was not activated. {findings[0].summary}"
        raise FatwoodError([replace(findings[0], summary=summary), *findings[1:]])
    return findings


def _read_libraries(tree: Path) -> Iterator[Binary]:
    for path in (tree / f"lib/lib{name}.so" for name in _OWN_LIBRARIES):
        if not path.is_file():
            continue
        if not (binary := read_binary(path)):
            raise InputError.of("bad-binary", f"lib/{path.name} is not a Linux library", _FIX)
        yield binary


def _check_load(tree: Path) -> list[Finding]:
    # Its own folder goes first, as the variable may still name the variant that was active.
    path = os.pathsep.join(filter(None, (str(tree / "lib"), os.environ.get("LD_LIBRARY_PATH"))))
    done = run_python(
        probe_target(sys.executable),
        _LOAD,
        stdin=str(tree / MAIN_LIBRARY),
        seconds=LOAD_SECONDS,
        env={**os.environ, "LD_LIBRARY_PATH": path},
    )
    load = Load(not done.returncode, max(-done.returncode, 0), done.stderr.replace(f"{tree}/", ""))
    absent = load.absent_library or ""
    if absent and not load.lacks_driver and not absent.startswith(("libtorch", "libc10")):
        summary = f"It loads only where {absent} can be found, and here it cannot"
        fix = "Install that library, or add its folder to `LD_LIBRARY_PATH`."
        return [Finding("missing-library", "warning", summary, fix=fix)]
    return check_load(MAIN_LIBRARY, load, _FIX)


def _check_gpus(binaries: Sequence[Binary]) -> Iterator[Finding]:
    if driver := probe_driver(os.environ):
        fix = "Get one for these GPUs with `fatwood libtorch build`."
        for found in check_gpus("It", binaries, [gpu.arch for gpu in driver.gpus], driver, fix):
            yield replace(found, severity="warning") if found.severity == "error" else found
