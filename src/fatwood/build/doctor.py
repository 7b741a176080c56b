"""Examines this machine, its toolchains, a Python's torch, and each extension installed there."""

import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from fatwood.artifacts.binary import read_binary
from fatwood.artifacts.extensions import Extension, links_torch, probe_extensions
from fatwood.artifacts.fit import check_gpu_runtime, check_gpus, check_requirements
from fatwood.artifacts.gpucode import machine_code_names, merge_code, ptx_names
from fatwood.artifacts.loading import Load, check_load, run_loads, skipped
from fatwood.artifacts.torch_abi import check_missing_symbols, probe_missing_symbols, torch_symbols
from fatwood.errors import BuildError, InputError
from fatwood.findings import Finding, has_error, worst_first
from fatwood.machine.amd_gpus import probe_amd_gpus
from fatwood.machine.gpus import Driver, Gpu, probe_driver
from fatwood.machine.resources import Resources, probe_resources
from fatwood.machine.target import Target, Torch, active_python, probe_target
from fatwood.toolchain.choose import VENDORS, choose_vendor, plan_toolchain, probe_installed
from fatwood.toolchain.model import ToolchainRequest


@dataclass(frozen=True)
class ExtensionHealth:
    name: str
    version: str
    loads: bool | None  # None where that could not be tried
    archs: tuple[str, ...]
    ptx: tuple[str, ...]
    rebuild: str
    findings: tuple[Finding, ...]


@dataclass(frozen=True)
class Checkup:
    target: Target
    driver: Driver | None
    gpus: tuple[Gpu, ...]
    resources: Resources
    toolkits: tuple[str, ...]
    compilers: tuple[str, ...]
    build_uses: tuple[str, ...]  # what `fatwood build` would choose; empty if it would refuse
    extensions: tuple[ExtensionHealth, ...]
    findings: tuple[Finding, ...]  # those of the extensions too


def run_doctor(python: Path | str | None = None) -> Checkup:
    """Loads each extension's libraries for real. Nothing is downloaded or changed."""
    if sys.platform != "linux":
        summary = "`fatwood doctor` works only on Linux"
        raise InputError.of("unsupported-system", summary, "On Windows, use WSL.")
    target = probe_target(python or active_python(os.environ))
    return examine(target, probe_driver(os.environ), os.environ, probe_amd_gpus(os.environ))


def examine(
    target: Target, driver: Driver | None, environ: Mapping[str, str], amd_gpus: Sequence[Gpu] = ()
) -> Checkup:
    machine = ToolchainRequest(target, None, None, False, environ, driver, amd_gpus=tuple(amd_gpus))
    vendor = choose_vendor(machine)
    # With no GPU to go by, ask what a build for every architecture would need.
    archs = tuple(sorted({gpu.arch for gpu in machine.gpus if gpu.arch.vendor == vendor})) or None
    request = replace(machine, archs=() if target.torch and not target.torch.vendor else archs)
    installed = probe_installed(request)
    plan = plan_toolchain(request, installed)
    chosen = {choose_vendor(request): installed.offers}
    offers = [chosen.get(name) or probe(machine) for name, probe in VENDORS.items()]
    extensions, findings = _examine_extensions(machine)
    return Checkup(
        target=target,
        driver=driver,
        gpus=machine.gpus,
        resources=probe_resources(),
        toolkits=tuple(str(toolkit) for one in offers for toolkit in one.installed),
        compilers=tuple(map(str, installed.compilers)),
        build_uses=() if has_error(plan.findings) else plan.summary,
        extensions=extensions,
        findings=worst_first([*_check_torch(machine), *findings, *plan.findings]),
    )


def _check_torch(machine: ToolchainRequest) -> Iterator[Finding]:
    gpus = [gpu.arch for gpu in machine.gpus]
    if not gpus:
        fix = "To build for another machine, pass `--arch`."
        yield Finding("no-gpu", "note", "No NVIDIA or AMD GPU is visible here", fix=fix)
    if not (torch := machine.target.torch):
        fix = "Give `--python` an environment that has one, or build with `--torch VERSION`."
        yield Finding("no-torch", "warning", f"{machine.target.python} has no torch", fix=fix)
    elif gpus:
        name, fix = f"torch {torch.version}", "Install a build of torch for this GPU and driver."
        path = torch.root / f"lib/libtorch_{'hip' if torch.hip else 'cuda'}.so"
        if all(gpu.vendor != torch.vendor for gpu in gpus):
            summary = f"{name} cannot use {'ROCm' if gpus[0].gfx else 'CUDA'}"
            yield Finding("gpu-vendor-mismatch", "warning", summary, fix=fix)
        elif path.exists() and (library := read_binary(path)):
            yield from check_gpus(name, [library], gpus, machine.driver, fix)


def _examine_extensions(
    machine: ToolchainRequest,
) -> tuple[tuple[ExtensionHealth, ...], list[Finding]]:
    target = machine.target
    extensions, damaged = probe_extensions(target)
    findings, loads = list(damaged), {}
    try:
        if target.torch:
            loads = run_loads(target, [list(extension.libraries) for extension in extensions])
    except BuildError as error:
        findings += error.findings
    health = tuple(_examine_extension(one, loads, machine) for one in extensions)
    return health, [*findings, *(finding for one in health for finding in one.findings)]


def _examine_extension(
    extension: Extension, loads: Mapping[Path, Load], machine: ToolchainRequest
) -> ExtensionHealth:
    torch, fix = machine.target.torch, f"Rebuild it: `{extension.rebuild}`"
    binaries = list(extension.libraries.values())
    own = {
        binary.name: loads[path]
        for path, binary in extension.libraries.items()
        if path in loads and links_torch(binary)
    }
    if torch and own:
        findings = _check_loading(extension, own, torch, fix)
        works = False if has_error(findings) else any(one.loaded for one in own.values()) or None
        findings += check_requirements(extension.name, extension.torch_requirements, torch, fix)
    else:
        findings, works = [skipped(f"Did not load {extension.name}: no torch imports here")], None
    code = merge_code(piece for binary in binaries for piece in binary.code)
    if gpus := [gpu.arch for gpu in machine.gpus]:
        findings += check_gpus(extension.name, binaries, gpus, machine.driver, fix)
        if not code and torch and torch.vendor:
            summary = f"{extension.name} holds no GPU code"
            advice = f"If it should have some, rebuild it: `{extension.rebuild}`"
            findings.append(Finding("no-gpu-code", "warning", summary, fix=advice))
    return ExtensionHealth(
        name=extension.name,
        version=extension.version,
        loads=works,
        archs=machine_code_names(code),
        ptx=ptx_names(code),
        rebuild=extension.rebuild,
        findings=worst_first(findings),
    )


def _check_loading(
    extension: Extension, loads: Mapping[str, Load], torch: Torch, fix: str
) -> list[Finding]:
    """One error for a package is enough: its libraries fail alike, and one rebuild mends them."""
    failed = {name: load for name, load in loads.items() if not load.loaded}
    if not failed:
        return []
    binaries = list(extension.libraries.values())
    missing = probe_missing_symbols(torch_symbols(binaries), torch)
    causes = [
        *check_missing_symbols(binaries, missing, torch, fix),
        *check_gpu_runtime(extension.name, binaries, torch, fix),
    ]
    if causes:
        return causes
    name = min(failed, key=lambda it: (failed[it].lacks_driver, bool(failed[it].absent_library)))
    load = failed[name]
    findings = [
        replace(it, fix=f"{it.fix} {fix}") if it.severity == "error" and it.fix != fix else it
        for it in check_load(name, load, fix)
    ]
    # Packages ship optional backends, such as one library for each version of FFmpeg.
    if load.absent_library and not load.lacks_driver and len(failed) < len(loads):
        return [replace(finding, severity="warning") for finding in findings]
    return findings
