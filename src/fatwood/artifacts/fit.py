"""Whether binaries run on a given machine, judged from their facts and without running them."""

import json
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePath

from packaging.requirements import Requirement
from packaging.tags import Tag, compatible_tags, cpython_tags
from packaging.version import Version

from fatwood.artifacts.binary import Binary, newest_version, read_defined_versions
from fatwood.artifacts.gpucode import GpuCode, archs_of, format_targets, merge_code
from fatwood.artifacts.loading import run_python, skipped
from fatwood.errors import InputError
from fatwood.findings import Finding, facts
from fatwood.machine.arch import Arch
from fatwood.machine.gpus import Driver
from fatwood.machine.target import Target, Torch

# The target's Python answers, as a conda environment brings a libstdc++ of its own.
_RUNTIME_PROBE = """
import contextlib, ctypes, json, platform
with contextlib.suppress(OSError):
    ctypes.CDLL("libstdc++.so.6")
maps = [line.split(None, 5)[-1].strip() for line in open("/proc/self/maps")]
libstdcxx = next((path for path in maps if "/libstdc++.so" in path), None)
print(json.dumps([platform.machine(), platform.libc_ver(), libstdcxx]))
"""

# What a library cannot need, by the vendor of torch. HIP's runtime also loads beside a CPU torch.
_FOREIGN_LIBRARIES = {
    "cuda": r"lib(?:amdhip64|c10_hip|torch_hip)\.so",
    "rocm": r"lib(?:cudart|c10_cuda|torch_cuda)\.so",
    None: r"lib(?:cudart|(?:c10|torch)_(?:cuda|hip))\.so",
}


@dataclass(frozen=True)
class Runtime:
    """The CPU and the system libraries that a Python runs on."""

    machine: str
    glibc: Version | None
    libstdcxx: Path | None
    libstdcxx_versions: tuple[str, ...]


def probe_runtime(target: Target) -> Runtime:
    result = run_python(target, _RUNTIME_PROBE, stdin="", seconds=60)
    if result.returncode:
        summary = f"{target.python} cannot load native libraries"
        raise InputError.of("bad-python", summary, "Use another Python.", result.stderr[-500:])
    machine, (libc, version), libstdcxx = json.loads(result.stdout.splitlines()[-1])
    return Runtime(
        machine=machine,
        glibc=Version(version) if libc == "glibc" else None,
        libstdcxx=Path(libstdcxx) if libstdcxx else None,
        libstdcxx_versions=read_defined_versions(Path(libstdcxx)) if libstdcxx else (),
    )


def needed_version(binaries: Iterable[Binary], family: str) -> Version | None:
    return newest_version((version for binary in binaries for version in binary.versions), family)


def cuda_runtime_majors(binaries: Iterable[Binary]) -> tuple[int, ...]:
    """Auditwheel renames a library that it bundles, as in libcudart-1a2b3c4d.so.12."""
    names = (name for binary in binaries for name in binary.needed)
    matches = (re.match(r"libcudart(?:[-.]\w{8})?\.so\.(\d{1,3})", name) for name in names)
    return tuple(sorted({int(match[1]) for match in matches if match}))


def check_runtime(binaries: Collection[Binary], runtime: Runtime, fix: str) -> Iterator[Finding]:
    if foreign := [binary for binary in binaries if binary.machine != runtime.machine]:
        summary = f"{foreign[0].name} is for {foreign[0].machine}, and this is {runtime.machine}"
        yield Finding("wrong-platform", "error", summary, fix=fix)
        return
    libstdcxx = runtime.libstdcxx or "this machine"
    for kind, family, owner, offered in (
        ("glibc-too-old", "GLIBC", "this machine", (f"GLIBC_{runtime.glibc}",)),
        ("libstdcxx-too-old", "GLIBCXX", libstdcxx, runtime.libstdcxx_versions),
        ("libstdcxx-too-old", "CXXABI", libstdcxx, runtime.libstdcxx_versions),
    ):
        need, have = needed_version(binaries, family), newest_version(offered, family)
        if need and (not have or need > have):
            user = next(b for b in binaries if newest_version(b.versions, family) == need)
            summary = f"{user.name} needs {family}_{need}, and {owner} has {have or 'none'}"
            yield Finding(kind, "error", summary, fix=fix)


def check_python(
    tags: Collection[Tag], binaries: Iterable[Binary], target: Target, fix: str
) -> Iterator[Finding]:
    """Hold a wheel's tags, or else the names of extension modules, against the target's Python."""
    version = target.python_version.release[:2]
    abi = "cp" + target.python_abi.removeprefix("cpython-").partition("-")[0]
    if tags:
        known = (*cpython_tags(version, [abi], ["any"]), *compatible_tags(version, None, ["any"]))
        fits = any(Tag(tag.interpreter, tag.abi, "any") in known for tag in tags)
        made_for = sorted({f"{tag.interpreter}-{tag.abi}" for tag in tags})
    else:
        names = (re.search(r"\.cpython-(\w+)-[^/]*\.so$", binary.name) for binary in binaries)
        made_for = sorted({f"cp{name[1]}" for name in names if name})
        fits = not made_for or abi in made_for
    if not fits:
        summary = f"It is for {', '.join(made_for)}, and {target.python} is {abi}"
        yield Finding("python-abi-mismatch", "error", summary, fix=fix)
    if tags and not any(tag.platform == "any" or "linux" in tag.platform for tag in tags):
        summary = f"It is for {min(tag.platform for tag in tags)}, and this is Linux"
        yield Finding("wrong-platform", "error", summary, fix=fix)


def check_gpu_runtime(
    name: str, binaries: Collection[Binary], torch: Torch, fix: str
) -> Iterator[Finding]:
    """Hold the GPU runtime that they link to, unless they bring it, against that of torch."""
    own = {PurePath(binary.name).name for binary in binaries}
    needed = {name for binary in binaries for name in binary.needed} - own
    gpu_runtime = f"HIP {torch.hip}" if torch.hip else f"CUDA {torch.cuda}"
    built_for = gpu_runtime if torch.vendor else "the CPU"
    for library in sorted(needed):
        summary = f"{name} needs {library}, and torch {torch.version} is for {built_for}"
        major = re.match(r"libcudart\.so\.(\d+)", library)
        hip = re.match(r"libamdhip64\.so\.(\d+)", library)
        if hip and torch.hip and hip[1] != torch.hip.partition(".")[0]:
            yield Finding("rocm-toolkit-torch-mismatch", "error", summary, fix=fix)
        elif major and torch.cuda and major[1] != str(torch.cuda.major):
            yield Finding("cuda-runtime-major-mismatch", "error", summary, fix=fix)
        elif re.match(_FOREIGN_LIBRARIES[torch.vendor], library):
            yield Finding("gpu-vendor-mismatch", "error", summary, fix=fix)
            return


def check_requirements(
    name: str, requirements: Iterable[Requirement], torch: Torch, fix: str
) -> Iterator[Finding]:
    for requirement in requirements:
        allowed = requirement.specifier.contains(torch.version, prereleases=True)
        if not allowed and not requirement.marker:
            summary = f"{name} requires {requirement}, and torch {torch.version} is installed"
            yield Finding("torch-requirement-unmet", "error", summary, fix=fix)


def check_gpus(
    name: str,
    binaries: Collection[Binary],
    gpus: Sequence[Arch],
    driver: Driver | None,
    fix: str,
) -> Iterator[Finding]:
    """Whether each of these GPUs finds code that it can run."""
    code = merge_code(piece for binary in binaries for piece in binary.code)
    if code and not gpus:
        yield skipped(f"Did not check {name} against a GPU: there is none here")
    # Beside a GPU of the right vendor, one of the other (often built into the CPU) does not count.
    vendors = {arch.vendor for arch in archs_of(code)}
    meant = {gpu for gpu in gpus if gpu.vendor in vendors} or set(gpus)
    for gpu in sorted(meant) if code else ():
        yield from _check_gpu(name, binaries, gpu, driver, fix)
    if driver and (major := max(cuda_runtime_majors(binaries), default=0)) > driver.cuda.major:
        summary = f"{name} needs CUDA {major}, and driver {driver.version} ends at {driver.cuda}"
        advice = f"Update the driver, or use a build for CUDA {driver.cuda.major}."
        yield Finding("driver-too-old", "error", summary, fix=advice)


def _check_gpu(
    name: str, binaries: Collection[Binary], gpu: Arch, driver: Driver | None, fix: str
) -> Iterator[Finding]:
    code = merge_code(piece for binary in binaries for piece in binary.code)
    evidence = facts(f"holds: {format_targets(piece.target for piece in code)}")
    usable = _usable(code, gpu)
    if not usable:
        yield Finding("no-kernel-image", "error", f"{name} has no code for {gpu}", evidence, fix)
        return
    if all(piece.driver_cuda for piece in usable):
        need = min(piece.driver_cuda for piece in usable if piece.driver_cuda)
        summary = f"{name} has only PTX for {gpu}, which needs a driver for CUDA {need} or later"
        if driver and driver.cuda < need:
            summary += f"; driver {driver.version} ends at {driver.cuda}"
            yield Finding("ptx-too-new-for-driver", "error", summary, evidence, fix)
        else:
            yield Finding("ptx-only", "warning", summary, evidence, fix)
    for binary in binaries:
        files = max((piece.images for piece in binary.code), default=0)
        served = sum(piece.images for piece in _usable(binary.code, gpu))
        if served < files:
            summary = f"{binary.name} has code for {gpu} from {served} of its {files} GPU files"
            yield Finding("partial-gpu-code", "warning", summary, evidence, fix)


def _usable(code: Iterable[GpuCode], gpu: Arch) -> list[GpuCode]:
    """The HIP runtime compiles SPIR-V for whichever AMD GPU it finds."""
    return [
        piece
        for piece in code
        if (piece.arch.runs_on(gpu) if piece.arch else gpu.gfx and piece.target == "amdgcnspirv")
    ]
