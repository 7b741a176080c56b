"""What planning adds for PyTorch itself, which has no torch to build against."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from fatwood.build.libraries import LibrarySearch
from fatwood.build.settings import Settings
from fatwood.errors import InputError, RefusedError
from fatwood.findings import Finding, facts, has_error
from fatwood.machine.arch import Arch
from fatwood.machine.gpus import Gpu
from fatwood.machine.target import Torch
from fatwood.recipes.conditions import Situation
from fatwood.recipes.features import check_features
from fatwood.recipes.resolve import Resolved
from fatwood.recipes.schema import Recipe, ToolkitLimit
from fatwood.recipes.sources import Source
from fatwood.toolchain.choose import ToolchainPlan, choose_toolchain
from fatwood.toolchain.limits import Part
from fatwood.toolchain.model import ToolchainRequest
from fatwood.toolchain.rocm import RocmOffer

# The variables that PyTorch's build turns into CMake options.
FORWARDED = re.compile(r"(?:USE|BUILD)_\w+")


def settle_targets(recipe: Recipe, settings: Settings, gpus: Sequence[Gpu]) -> Settings:
    """With no GPU named, the features may say more than that one is missing."""
    if settings.cpu or settings.arch != "native":
        return settings
    present = {gpu.arch.vendor for gpu in gpus}
    unwanted = {one.vendor for name, one in recipe.features.items() if name in settings.without}
    if not present and (
        broken := [*check_features(recipe, settings.with_, settings.without, Situation())]
    ):
        raise RefusedError(broken)
    is_for_cpu = present <= unwanted and unwanted - {None}
    return replace(settings, cpu=True) if is_for_cpu else settings


def require_fitting_settings(
    source: Source, recipe: Recipe | None, settings: Settings, sources: int
) -> None:
    name = source.library or source.name
    if source.name == "torch" and not recipe:
        summary = f"fatwood has no recipe for torch {source.version}"
        raise InputError.of("bad-source", summary, "Build 2.5 or later, or give a `--recipe`.")
    if not recipe or not recipe.cmake:
        return
    unfit = {
        "beside other sources": (sources > 1, "Build it on its own, and then the others for it."),
        "with `--torch`": (settings.torch, f"Name its version as `{name}==VERSION`."),
        "with `--split-arch`": (settings.split_arch, "Build once for each `--arch`."),
    }
    if source.library:
        unfit |= {
            "with `--manylinux`": (settings.manylinux, "That is for wheels."),
            "as a wheel": (settings.format == "wheel", f"Build `{source.name}` for the wheel."),
            "for several Pythons": (len(settings.python) > 1, "It uses none; name at most one."),
            "with `--install` alone": (settings.install and not settings.prefix, "Add `--prefix`."),
        }
    for how, (is_given, fix) in unfit.items():
        if is_given:
            raise InputError.of("bad-setting", f"{name} cannot be built {how}", fix)


def with_user_options(resolved: Resolved, recipe: Recipe, env: Mapping[str, str]) -> Resolved:
    """`--env` reaches CMake as through PyTorch's own setup.py. An empty option is not passed."""
    for name, feature in recipe.features.items():
        for option in env.keys() & feature.options:
            fix = f"Pass `--with {name}` or `--without {name}`, so that its rules are checked."
            raise InputError.of("bad-setting", f"`--env` sets {option}, which is a feature", fix)
    given = {
        name: text.replace(":", ";") if name == "CMAKE_PREFIX_PATH" else text
        for name, text in env.items()
        if FORWARDED.fullmatch(name) or name.startswith("CMAKE_") or name in resolved.options
    }
    options = {name: text for name, text in resolved.options.items() if text}
    return replace(resolved, options=options | given)


def choose(
    source: Source, request: ToolchainRequest, resolve: Callable[[Sequence[Arch]], Resolved]
) -> tuple[ToolchainPlan, Resolved]:
    """This machine's toolkit if the recipe and the targets allow it, else one that they prefer."""
    request = replace(request, torch_built=source.version and Version(source.version.base_version))
    first = choose_toolchain(request)
    wanted = resolve(first.archs)
    limits, system_libs = wanted.toolkits, wanted.options.get("USE_SYSTEM_LIBS") == "ON"

    def checked(plan: ToolchainPlan) -> ToolchainPlan:
        found = [finding for limit in limits for finding in _check_toolkit(limit, plan)]
        found += _check_system_compiler(plan) if system_libs else ()
        return replace(plan, findings=(*found, *plan.findings))

    plan = checked(first)
    is_free = first.cuda and not request.cuda and first.cuda.toolkit.origin != "CUDA_HOME"
    if is_free and has_error(plan.findings):
        preferred = [Version(text) for limit in limits for text in limit.prefer]
        tried = [checked(choose_toolchain(replace(request, cuda=one))) for one in preferred]
        plan = next((one for one in tried if not has_error(one.findings)), [*tried, plan][0])
    resolved = resolve(plan.archs)
    return _with_parts(plan, resolved.cuda_parts), resolved


def future_torch(source: Source, toolchain: ToolchainPlan) -> Torch:
    """The torch that the build will make."""
    cuda = toolchain.cuda.toolkit.version if toolchain.cuda else None
    hip = str(toolchain.gpu.version) if isinstance(toolchain.gpu, RocmOffer) else None
    version = source.version or Version("0")
    return Torch(version, source.project / "torch", "", cuda, hip, True, 17)


def library_search(toolchain: ToolchainPlan, settings: Settings) -> LibrarySearch:
    """As CMake does it."""
    environ, toolkit = toolchain.request.environ, toolchain.cuda and toolchain.cuda.toolkit
    prefixes = [Path(path) for path in re.findall(r"[^:;]+", environ.get("CMAKE_PREFIX_PATH", ""))]
    if isinstance(toolchain.gpu, RocmOffer):
        prefixes.append(toolchain.gpu.rocm.root)
    if toolkit and toolkit.files:
        prefixes.append(toolkit.files.include)
    cuda = toolkit.version if toolkit else None
    return LibrarySearch(environ, settings.system_libs, prefixes, cuda)


def _check_toolkit(limit: ToolkitLimit, plan: ToolchainPlan) -> Iterator[Finding]:
    if plan.cuda and plan.cuda.toolkit.version not in SpecifierSet(limit.versions):
        yield Finding(
            "cuda-toolkit-torch-mismatch",
            "error",
            f"This torch needs CUDA {limit.versions}, not {plan.cuda.toolkit.version}",
            facts(str(plan.cuda.toolkit), limit.reason),
            "Drop `--cuda` and `CUDA_HOME` to let fatwood choose, or build another version.",
        )
    if isinstance(plan.gpu, RocmOffer) and plan.gpu.version not in SpecifierSet(limit.versions):
        yield Finding(
            "rocm-toolkit-torch-mismatch",
            "error",
            f"This torch needs ROCm {limit.versions}, not {plan.gpu.version}",
            facts(str(plan.gpu), limit.reason),
            "Set `ROCM_PATH` to such a ROCm, or build another version.",
        )


def _check_system_compiler(plan: ToolchainPlan) -> Iterator[Finding]:
    """A downloaded gcc has a C library of its own, and looks in none of the system's folders."""
    if not plan.compiler.installed and not has_error(plan.findings):
        yield Finding(
            "no-host-compiler",
            "error",
            "`--system-libs` needs a compiler of this system, and none suits the build",
            facts(*(finding.summary.partition("; using")[0] for finding in plan.findings)),
            "Install the distribution's own compiler and GPU toolkit, or drop `--system-libs`.",
        )


def _with_parts(plan: ToolchainPlan, parts: Mapping[str, str]) -> ToolchainPlan:
    """Have those of CUDA's libraries downloaded that no extension needs, but torch does."""
    if not plan.cuda:
        return plan
    files = plan.cuda.toolkit.files
    includes: Sequence[Path] = (files.include, files.root / "extras/CUPTI/include") if files else ()
    lacking = [
        Part(name=name, header=header, files=())
        for name, header in parts.items()
        if not any((include / header).exists() for include in includes)
    ]
    return replace(plan, gpu=replace(plan.cuda, more_parts=tuple(lacking)))
