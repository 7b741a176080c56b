"""Pure checks of a CUDA toolkit against torch, the GPU targets, the compiler and the driver."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from packaging.version import Version

from fatwood.findings import Finding, Severity, facts
from fatwood.machine.arch import Arch
from fatwood.machine.gpus import Driver
from fatwood.toolchain.checks import LET_FATWOOD_CHOOSE
from fatwood.toolchain.compilers import Compiler
from fatwood.toolchain.cuda_toolkits import Toolkit, listed_toolkits
from fatwood.toolchain.cuda_torch import TorchCuda
from fatwood.toolchain.model import ToolchainRequest
from fatwood.toolchain.vendor import is_release

OLDEST_DOWNLOAD = Version("12.0")
_MISMATCH = "cuda-toolkit-torch-mismatch"


def check_toolkit(
    toolkit: Toolkit, request: ToolchainRequest, torch: TorchCuda | None
) -> Iterator[Finding]:
    yield from _check_release(toolkit, request.cuda)
    if torch and (cuda := torch.torch.cuda) and cuda.major != toolkit.version.major:
        yield Finding(
            _MISMATCH,
            "error",
            f"torch {torch.torch.version} needs CUDA {cuda.major}, not {toolkit.version}",
            facts(str(toolkit), f"torch was built with CUDA {cuda}"),
            f"Drop `--cuda` and `CUDA_HOME` to let fatwood get CUDA {cuda}, "
            f"or build for a torch made with CUDA {toolkit.version.major}.",
        )
    elif torch:
        yield from _check_completion(toolkit, torch)
    archs = resolve_archs(toolkit, request, torch)
    yield from _check_archs(toolkit, archs)
    if request.driver:
        yield from _check_driver(toolkit, archs, request.driver)


def resolve_archs(
    toolkit: Toolkit, request: ToolchainRequest, torch: TorchCuda | None
) -> tuple[Arch, ...]:
    """The targets. "All" is what nvcc can compile and torch has kernels for."""
    known = toolkit.archs or listed_toolkits()[-1].archs or frozenset()
    if torch and torch.accepted_archs:
        known &= torch.accepted_archs
    built = {arch for arch in (torch.built_archs if torch else ()) if _plain(arch) in known}
    return request.chosen(built or (arch for arch in known if not arch.suffix))


def _check_archs(toolkit: Toolkit, archs: Iterable[Arch]) -> Iterator[Finding]:
    if toolkit.archs is None:
        return
    for arch in sorted(set(map(_plain, archs)) - toolkit.archs):
        having = [it.version for it in listed_toolkits() if arch in (it.archs or ())]
        if having and having[-1] < toolkit.version:
            kind, why = "gpu-arch-dropped-by-toolkit", f"CUDA {having[-1]} was the last that could"
            fix = f"Build with CUDA {having[-1]} or older, for a torch made with that CUDA."
        elif having:
            kind, why = "gpu-arch-too-new-for-toolkit", f"that came with CUDA {having[0]}"
            fix = f"Build with CUDA {having[0]} or newer, for a torch made with that CUDA."
        else:
            old = arch < min(toolkit.archs)
            kind = "gpu-arch-dropped-by-toolkit" if old else "gpu-arch-too-new-for-toolkit"
            why, fix = "nor can any CUDA that fatwood knows", "Check `--arch`."
        summary = f"CUDA {toolkit.version} cannot compile for {arch}: {why}"
        evidence = facts(str(toolkit), f"it compiles for {_dotted(toolkit.archs)}")
        yield Finding(kind, "error", summary, evidence, fix)


def check_torch(torch: TorchCuda, archs: Iterable[Arch]) -> Iterator[Finding]:
    """What no choice of toolkit changes."""
    name = f"torch {torch.torch.version}"
    if not torch.torch.cuda:
        yield Finding(
            _MISMATCH,
            "error",
            f"{name} was built without CUDA, so it cannot load a CUDA extension",
            facts(str(torch.torch.root)),
            "Install a CUDA build of torch, or pass `--torch VERSION`, or build with `--cpu`.",
        )
        return
    for arch in sorted(set(map(_plain, archs))):
        if torch.accepted_archs and arch not in torch.accepted_archs:
            yield Finding(
                "gpu-arch-unknown-to-torch",
                "error",
                f"The extension builder of {name} does not know {arch.dotted}",
                facts(f"it knows {_dotted(torch.accepted_archs)}"),
                "Give `--arch` one of those that runs on your GPU, or use a newer torch.",
            )
        elif torch.built_archs and not any(code.runs_on(arch) for code in torch.built_archs):
            yield Finding(
                "no-kernel-image",
                "warning",
                f"{name} itself has no kernels for {arch.dotted}, so it will fail on such a GPU",
                facts(f"it was built for {_dotted(torch.built_archs)}"),
                "Use a build of torch that supports this GPU.",
            )


def check_pair(
    toolkit: Toolkit, compiler: Compiler, request: ToolchainRequest
) -> Iterator[Finding]:
    flags = (request.environ.get(f"NVCC_{side}_FLAGS", "") for side in ("PREPEND", "APPEND"))
    severity: Severity = "warning" if "-allow-unsupported-compiler" in " ".join(flags) else "error"
    evidence = facts(str(toolkit), str(compiler))
    for program in (compiler.cxx, compiler.c):  # torch hands nvcc the C compiler.
        newest = toolkit.max_compiler.get(program.family)
        if newest and program.version.major > newest:
            summary = f"CUDA {toolkit.version} takes {program.family} up to {newest}, not {program}"
            fix = f"{LET_FATWOOD_CHOOSE}, or set them to {program.family} {newest}."
            yield Finding("host-gcc-too-new", severity, summary, evidence, fix)
            break
    glibc = compiler.cxx.glibc
    if clashes := [it for it in toolkit.glibc_clashes if glibc and glibc >= Version(it.since)]:
        yield Finding(
            "glibc-cuda-header-conflict",
            "error",
            f"The headers of CUDA {toolkit.version} clash with those of glibc {glibc}",
            evidence + facts(*(f"`{clash.function}`: {clash.reason}" for clash in clashes)),
            f"{LET_FATWOOD_CHOOSE}, or use CUDA {clashes[-1].fixed_in_cuda} or later.",
        )


def check_torch_bounds(toolkit: Toolkit, compiler: Compiler, torch: TorchCuda) -> Iterator[Finding]:
    """Notes where torch's table of compilers would refuse one that nvcc takes."""
    program = compiler.cxx
    refused = torch.refused_compilers.get((program.family, toolkit.version))
    newest = toolkit.max_compiler.get(program.family, 0)
    if refused and refused <= program.version and program.version.major <= newest:
        yield Finding(
            "torch-gcc-bounds-wrong",
            "note",
            f"torch would refuse {program}, which CUDA {toolkit.version} takes; "
            "fatwood turns that check off",
        )


def _check_completion(toolkit: Toolkit, torch: TorchCuda) -> Iterator[Finding]:
    """cuBLAS 13.1, which torch brings for CUDA 13.0, needs types that CUDA 13.0.0 lacks."""
    for part in toolkit.lacking:
        if absent := torch.library_types_used.get(part.name, frozenset()) - toolkit.library_types:
            yield Finding(
                "missing-cuda-library-headers",
                "error",
                f"CUDA {toolkit.build} lacks {part.name}, and is too old for the one torch brings",
                facts(str(toolkit), f"its library_types.h lacks {', '.join(sorted(absent))}"),
                f"Unset `CUDA_HOME` to let fatwood get a newer one, or add {part.name} to it.",
            )


def _check_release(toolkit: Toolkit, wanted: Version | None) -> Iterator[Finding]:
    if wanted and not is_release(toolkit.version, wanted):
        summary = f"`--cuda` asks for {wanted}, but `CUDA_HOME` holds CUDA {toolkit.version}"
        yield Finding(_MISMATCH, "error", summary, facts(str(toolkit)), "Drop one of the two.")
    if toolkit.files:
        return
    known = [it.version for it in listed_toolkits() if it.version >= OLDEST_DOWNLOAD]
    if toolkit.version > known[-1]:
        summary = f"CUDA {toolkit.version} is newer than fatwood's tables"
        fix = "Its limits are checked once it is downloaded."
        yield Finding("unknown-version", "warning", summary, (), fix)
    elif toolkit.version not in known:
        yield Finding(
            "no-cuda-toolkit",
            "error",
            f"CUDA {toolkit.version} is not installed, and there is none to download",
            facts(f"fatwood can download {', '.join(map(str, known))}"),
            "Use one of those, or install it and set `CUDA_HOME`.",
        )


def _check_driver(toolkit: Toolkit, archs: tuple[Arch, ...], driver: Driver) -> Iterator[Finding]:
    evidence = facts(str(toolkit), f"driver {driver.version} supports CUDA {driver.cuda}")
    if driver.cuda.major < toolkit.version.major:
        # Not an error, as the wheel may be for another machine.
        summary = f"This machine's driver cannot run code built with CUDA {toolkit.version}"
        fix = f"To run it here, update the driver or use a torch for CUDA {driver.cuda.major}."
        yield Finding("driver-too-old", "warning", summary, evidence, fix)
        return
    for gpu in driver.gpus if driver.cuda < toolkit.version else ():
        usable = [arch for arch in archs if arch.runs_on(gpu.arch)]
        if usable and all(arch.ptx for arch in usable):
            yield Finding(
                "ptx-too-new-for-driver",
                "error",
                f"The {gpu.name} would run only PTX, "
                f"and its driver cannot compile that of CUDA {toolkit.version}",
                evidence,
                f"Add {gpu.arch.dotted} to `--arch`, or update the driver.",
            )


def _plain(arch: Arch) -> Arch:
    return replace(arch, ptx=False)


def _dotted(archs: Iterable[Arch]) -> str:
    return " ".join(dict.fromkeys(arch.dotted for arch in sorted(archs)))
