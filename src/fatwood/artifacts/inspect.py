"""What a wheel, library or libtorch holds, and whether it runs here. Nothing in it is run."""

import os
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from packaging.version import Version

from fatwood.artifacts.binary import Binary
from fatwood.artifacts.contents import Contents, read_contents
from fatwood.artifacts.fit import (
    check_gpu_runtime,
    check_gpus,
    check_python,
    check_requirements,
    check_runtime,
    cuda_runtime_majors,
    needed_version,
    probe_runtime,
)
from fatwood.artifacts.gpucode import GpuCode, machine_code_names, merge_code, ptx_names
from fatwood.artifacts.loading import skipped
from fatwood.artifacts.torch_abi import (
    check_missing_symbols,
    is_stable,
    is_torch_itself,
    probe_missing_symbols,
    torch_symbols,
)
from fatwood.findings import Finding, facts, worst_first
from fatwood.machine.amd_gpus import probe_amd_gpus
from fatwood.machine.arch import Arch, parse_arch, parse_arch_list
from fatwood.machine.gpus import probe_driver
from fatwood.machine.target import Target, Torch, active_python, probe_target

_FIX = "Rebuild it for this machine with `fatwood build`."


@dataclass(frozen=True)
class BinarySummary:
    name: str
    machine: str
    size_bytes: int
    archs: tuple[str, ...]
    ptx: tuple[str, ...]
    needed: tuple[str, ...]
    run_path: tuple[str, ...]


@dataclass(frozen=True)
class Inspection:
    path: Path
    kind: str  # wheel, folder, library, program or object
    archs: tuple[str, ...]  # machine code, such as sm_90 or gfx942
    ptx: tuple[str, ...]
    code: tuple[GpuCode, ...]  # sizes by target
    binaries: tuple[BinarySummary, ...]
    tags: tuple[str, ...]
    cxx11_abi: bool | None
    glibc: Version | None  # this and the next two: the oldest that will do
    glibcxx: Version | None
    cxxabi: Version | None
    cuda_runtime_majors: tuple[int, ...]
    torch_abi: str | None  # stable or c++; None if it links to no torch
    torch_requirement: str | None
    missing_symbols: tuple[str, ...]  # of torch's, those that the target lacks
    manifest: dict[str, Any] | None
    python: Path | None  # this and the next two: what it was checked against
    torch: Version | None
    gpus: tuple[str, ...]
    findings: tuple[Finding, ...]


def inspect_file(
    path: Path | str,
    *,
    python: Path | str | None = None,
    archs: Sequence[Arch] | str | None = None,
) -> Inspection:
    """Check against `python` (default: the active environment) and `archs` (the GPUs present)."""
    path = Path(path).expanduser()
    asked = parse_arch_list(archs) if isinstance(archs, str) else archs
    contents = read_contents(path)
    name, binaries = path.absolute().name, contents.binaries
    driver = None if asked else probe_driver(os.environ)
    here = (*(driver.gpus if driver else ()), *(() if asked else probe_amd_gpus(os.environ)))
    present = [gpu.arch for gpu in here]
    gpus = sorted({arch.chip for arch in asked or present})
    target = probe_target(python or active_python(os.environ)) if sys.platform == "linux" else None
    torch = target.torch if target else None
    symbols = frozenset() if _is_part_of_torch(path, contents) else torch_symbols(binaries)
    missing = probe_missing_symbols(symbols, torch) if torch else ()
    findings = [
        *_check_host(contents, target, chosen=bool(python or torch)),
        *(_check_torch(name, contents, torch, missing) if symbols else ()),
        *check_gpus(name, binaries, gpus, driver, _sibling_fix(contents, gpus) or _FIX),
        *_check_base(name, contents, gpus),
    ]
    code = merge_code(piece for binary in binaries for piece in binary.code)
    abis = [binary.cxx11_abi for binary in binaries if binary.cxx11_abi is not None]
    return Inspection(
        path=path,
        kind=contents.kind,
        archs=machine_code_names(code),
        ptx=ptx_names(code),
        code=code,
        binaries=tuple(map(_summary, binaries)),
        tags=tuple(sorted(map(str, contents.tags))),
        cxx11_abi=any(abis) if abis else None,
        glibc=needed_version(binaries, "GLIBC"),
        glibcxx=needed_version(binaries, "GLIBCXX"),
        cxxabi=needed_version(binaries, "CXXABI"),
        cuda_runtime_majors=cuda_runtime_majors(binaries),
        torch_abi=("stable" if is_stable(symbols) else "c++") if symbols else None,
        torch_requirement=", ".join(map(str, contents.torch_requirements)) or None,
        missing_symbols=missing,
        manifest=contents.manifest,
        python=target.python if target else None,
        torch=torch.version if torch else None,
        gpus=tuple(map(str, gpus)),
        findings=worst_first(findings),
    )


def _is_part_of_torch(path: Path, contents: Contents) -> bool:
    if contents.kind == "library" and path.name.startswith(("libtorch", "libc10")):
        return path.with_name("libc10.so").exists()
    return is_torch_itself(binary.name for binary in contents.binaries)


def _check_host(contents: Contents, target: Target | None, *, chosen: bool) -> Iterator[Finding]:
    if not target:
        yield skipped("Did not check it against this system, which is not Linux")
        return
    yield from check_runtime(contents.binaries, probe_runtime(target), _FIX)
    fix = "Give `--python` the environment that it is meant for, or rebuild it for this one."
    for finding in check_python(contents.tags, contents.binaries, target, fix):
        # A Python that nobody named, and that has no torch, is probably just fatwood's own.
        lenient = finding.kind == "python-abi-mismatch" and not chosen
        yield replace(finding, severity="warning") if lenient else finding


def _check_torch(
    name: str, contents: Contents, torch: Torch | None, missing: Sequence[str]
) -> Iterator[Finding]:
    if not torch:
        fix = "Give `--python` an environment that has torch."
        yield skipped("Did not check it against a torch: there is none here", fix)
        return
    yield from check_missing_symbols(contents.binaries, missing, torch, _FIX)
    yield from check_gpu_runtime(name, contents.binaries, torch, _FIX)
    yield from check_requirements(name, contents.torch_requirements, torch, _FIX)


def _check_base(name: str, contents: Contents, gpus: Sequence[Arch]) -> Iterator[Finding]:
    if contents.split and not contents.split.arch:
        summary = f"{name} is a base wheel: its GPU code is in a package for each architecture"
        packages = facts(*contents.split.packages.values())
        yield Finding("split-base", "note", summary, packages, _sibling_fix(contents, gpus))


def _sibling_fix(contents: Contents, gpus: Sequence[Arch]) -> str:
    """Names the package of the same split build that is meant for these GPUs, if there is one."""
    packages = contents.split.packages if contents.split and gpus else {}
    archs = filter(None, map(parse_arch, packages))
    fitting = [str(arch) for arch in sorted(archs) if all(map(arch.runs_on, gpus))]
    if not contents.split or not fitting or contents.split.arch in fitting:
        return ""
    return f"Install {packages[fitting[-1]]}, which was built with it."


def _summary(binary: Binary) -> BinarySummary:
    return BinarySummary(
        name=binary.name,
        machine=binary.machine,
        size_bytes=binary.size_bytes,
        archs=machine_code_names(binary.code),
        ptx=ptx_names(binary.code),
        needed=binary.needed,
        run_path=binary.run_path,
    )
