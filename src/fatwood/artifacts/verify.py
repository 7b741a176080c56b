"""Proves a wheel: it has code for every target, its libraries load, and its smoke test passes."""

import os
import re
import tempfile
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from packaging.utils import canonicalize_name

from fatwood.artifacts.binary import Binary
from fatwood.artifacts.contents import read_folder_binaries
from fatwood.artifacts.gpucode import archs_of, format_targets
from fatwood.artifacts.loading import check_load, explain_failure, run_loads, run_python, skipped
from fatwood.artifacts.torch_abi import check_missing_symbols, probe_missing_symbols, torch_symbols
from fatwood.artifacts.wheelfile import open_wheel, read_requirements, unpack_wheel
from fatwood.errors import BuildError
from fatwood.findings import Finding, facts, has_error, worst_first
from fatwood.machine.amd_gpus import showing_only
from fatwood.machine.arch import Arch
from fatwood.machine.gpus import Gpu
from fatwood.machine.target import Target

SMOKE_TEST_SECONDS = 600

_LOAD_FIX = "Check that the project compiles and links all of its sources, and supports this torch."
_SYMBOL_FIX = (
    "Look for a prebuilt library in the source, a flag that sets `_GLIBCXX_USE_CXX11_ABI`, "
    "or a call to a function that this torch does not export."
)
# A failed kernel may say nothing until the next synchronisation.
_SMOKE_RUNNER = """
import sys
sys.path[:] = {first!r} + sys.path + {last!r}
exec(compile(sys.stdin.buffer.read(), "<smoke test>", "exec"), {{"__name__": "__main__"}})
if "torch" in sys.modules and sys.modules["torch"].cuda.is_initialized():
    sys.modules["torch"].cuda.synchronize()
"""


def verify_wheel(
    wheel: Path,
    target: Target,
    archs: Sequence[Arch],
    *,
    gpus: Sequence[Gpu],
    smoke_test: str | None,
    scratch: Path,
    needs_gpu: bool = True,  # for the smoke test
    extra_import_path: Sequence[Path] = (),
    beside: Sequence[Path] = (),  # wheels that are installed with it
) -> tuple[Finding, ...]:
    """All that is wrong with the wheel, and each check that was skipped. No `archs` means CPU."""
    scratch.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="verify-", dir=scratch.resolve()) as folder:
        root = Path(folder)
        with open_wheel(wheel) as archive:
            needs = {canonicalize_name(need.name) for need in read_requirements(archive)}
            unpack_wheel(archive, root)
        for other in beside:
            with open_wheel(other) as archive:
                unpack_wheel(archive, root)
        binaries = read_folder_binaries(root)
        held = _held(binaries)
        findings = check_binaries(root, binaries, target, archs)
        gpu = next((gpu for gpu in gpus if any(arch.runs_on(gpu.arch) for arch in held)), None)
        if has_error(findings):
            findings += (
                [skipped("Did not run the smoke test: a check failed")] if smoke_test else []
            )
        elif smoke_test and (gpu or not needs_gpu):
            runner = _SMOKE_RUNNER.format(first=[folder], last=list(map(str, extra_import_path)))
            findings += _run_smoke_test(runner, smoke_test, target, gpu, needs)
            findings += [skipped("Ran no kernel: no GPU here runs it")] if archs and not gpu else []
        elif smoke_test:
            findings.append(skipped("Did not run the smoke test: no GPU here runs this wheel"))
        elif archs:
            findings.append(skipped("Ran no kernel: this package has no smoke test"))
    return worst_first(findings)


def check_binaries(
    root: Path, binaries: Sequence[Binary], target: Target, archs: Sequence[Arch]
) -> list[Finding]:
    """Whether those in a folder hold code for every target, and load."""
    return [*check_targets(_held(binaries), archs), *_check_loads(root, binaries, target)]


def _held(binaries: Sequence[Binary]) -> Sequence[Arch]:
    return archs_of(code for b in binaries if b.kind != "object" for code in b.code)


def check_targets(held: Sequence[Arch], targets: Sequence[Arch]) -> Iterator[Finding]:
    """Hold the code that a wheel has against the targets that it was built for."""
    evidence = facts(f"asked for: {format_targets(targets)}", f"holds: {format_targets(held)}")
    if targets and not held:
        toolkit = "ROCm (which often needs a ROCm torch)" if targets[0].gfx else "CUDA"
        yield Finding(
            "no-gpu-code",
            "error",
            "The build succeeded, but the wheel holds no GPU code",
            evidence,
            f"Look in setup.py for the switch that turns {toolkit} on, and set it with `--env`. "
            "If the package compiles its kernels at run time, or has none, pass `--cpu`.",
        )
        return
    for target in targets:
        if any(_serves(code, target) for code in held):
            continue
        if any(code.ptx and code.runs_on(target) for code in held):
            summary = f"The wheel has only PTX for {target}, which the driver must first compile"
            yield Finding("ptx-only", "warning", summary, evidence, "Use an up-to-date driver.")
        else:
            fix = "The project may not support it. Leave it out of `--arch`."
            summary = f"The wheel holds no code for {target}"
            yield Finding("no-kernel-image", "error", summary, evidence, fix)
    if extra := [code for code in held if not any(_serves(code, target) for target in targets)]:
        yield Finding(
            "unrequested-gpu-code",
            "warning",
            f"The wheel also holds code for {format_targets(extra)}, which was not asked for",
            evidence,
            "It only adds size. Look for a prebuilt library, or a file tied to one architecture.",
        )


def _serves(code: Arch, target: Arch) -> bool:
    return code.ptx == target.ptx and code.runs_on(target)


def _check_loads(root: Path, binaries: Sequence[Binary], target: Target) -> Iterator[Finding]:
    libraries = {root / binary.name: binary for binary in binaries if binary.kind == "library"}
    try:
        loads = run_loads(target, [list(libraries)]) if libraries else {}
    except BuildError as error:
        yield from error.findings
        return
    for path, load in loads.items():
        load = replace(load, output=load.output.replace(f"{root}/", ""))
        for finding in check_load(libraries[path].name, load, _LOAD_FIX):
            # The usual advice, to rebuild it, does not help a wheel that was just built.
            rebuilt = finding.kind in ("torch-version-symbol-mismatch", "cxx11-abi-mismatch")
            yield replace(finding, fix=_SYMBOL_FIX) if rebuilt else finding
    if target.torch and any(load.lacks_driver for load in loads.values()):
        missing = probe_missing_symbols(torch_symbols(binaries), target.torch)
        yield from check_missing_symbols(binaries, missing, target.torch, _SYMBOL_FIX)


def _run_smoke_test(
    runner: str, source: str, target: Target, gpu: Gpu | None, needs: Collection[str]
) -> list[Finding]:
    env = {**os.environ, "FATWOOD_ARCH": ""}  # The loader of a split wheel must go by the GPU.
    if gpu and gpu.arch.vendor == "rocm":
        env = showing_only(gpu, env)
    elif "MIG-" not in env.get("CUDA_VISIBLE_DEVICES", ""):
        env["CUDA_VISIBLE_DEVICES"] = gpu.uuid if gpu else ""
    result = run_python(target, runner, stdin=source, seconds=SMOKE_TEST_SECONDS, env=env)
    if not result.returncode:
        return []
    absent = re.search(r"No module named '(\w+)'\s*$", result.stderr)
    if absent and canonicalize_name(absent[1]) in needs:
        summary = f"Did not finish the smoke test: the wheel needs {absent[1]}, which is absent"
        return [skipped(summary, f"Install it for {target.python}, and build again.")]
    fix = "Check that this version of the package supports this GPU and this torch."
    summary = f"The smoke test failed on {gpu.name if gpu else 'the CPU'}"
    return [explain_failure("smoke-test-failed", summary, result.stderr, fix)]
