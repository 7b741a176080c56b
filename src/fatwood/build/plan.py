"""Probes the machine and the sources, and turns them and the settings into plans."""

import os
import platform
import shutil
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from fatwood.artifacts.packages.assemble import check_deb_python
from fatwood.build import cmake_plan
from fatwood.build.cudnn import check_cudnn
from fatwood.build.libraries import LibraryPlan, LibrarySearch, plan_libraries
from fatwood.build.sandbox import builders_jobs
from fatwood.build.settings import Settings, parse_epoch
from fatwood.build.targets import probe_request, rocm_of_kept_torch, with_targets
from fatwood.errors import InputError, RefusedError
from fatwood.findings import Finding, facts, has_error
from fatwood.folders import cache_folder
from fatwood.machine.arch import Arch
from fatwood.machine.environments import find_kept_torch, kept_torch
from fatwood.machine.gpus import Gpu
from fatwood.machine.resources import format_size, probe_resources
from fatwood.machine.target import Target, Torch, active_python, probe_target
from fatwood.machine.torch_pythons import check_python
from fatwood.recipes.checks import check_hip_clang, check_source
from fatwood.recipes.conditions import Situation, probe_files
from fatwood.recipes.git import is_cloned
from fatwood.recipes.lookup import find_recipe, require_recipes_used
from fatwood.recipes.releases import find_source, named_recipe
from fatwood.recipes.resolve import Resolved, resolve_recipe
from fatwood.recipes.schema import CMake, Recipe
from fatwood.recipes.sources import Source, fetch_release
from fatwood.recipes.submodules import lacking_submodules
from fatwood.toolchain.choose import ToolchainPlan, choose_toolchain
from fatwood.toolchain.model import ToolchainRequest
from fatwood.toolchain.rocm import RocmOffer

Say = Callable[[str], None]

_LEAST_DISK_BYTES = 2**30


@dataclass(frozen=True)
class Limits:
    cores: int
    memory_bytes: int


@dataclass(frozen=True)
class Plan:
    """One source, built for one Python and torch."""

    source: Source
    settings: Settings
    environ: Mapping[str, str]  # the user's, with `--env`
    target: Target
    torch: Torch
    gpus: tuple[Gpu, ...]
    archs: tuple[Arch, ...]  # empty for a CPU build
    recipe: Recipe | None
    resolved: Resolved
    toolchain: ToolchainPlan
    libraries: LibraryPlan
    findings: tuple[Finding, ...]
    situation: Situation

    @property
    def cmake(self) -> CMake | None:
        """Set for torch itself. Its `torch` is the one being built, and its target has none."""
        return self.recipe.cmake if self.recipe else None

    @property
    def downloads(self) -> tuple[str, ...]:
        source = [self.source.origin] if self.source.pending else []
        lacking = lacking_submodules(self.source.project, self.resolved.submodules)
        source += [it.path for it in lacking if not is_cloned(it.git, it.commit)]
        libraries = (f"{one.name} {one.versions}".strip() for one in self.libraries.downloads)
        return (*source, *self.toolchain.downloads, *(libraries if self.cmake else ()))

    @property
    def patches(self) -> tuple[Path, ...]:
        return (*self.resolved.patches, *self.settings.patch)


def require_linux() -> None:
    if sys.platform != "linux" or platform.machine() not in ("x86_64", "aarch64"):
        raise RefusedError.of(
            "unsupported-platform",
            f"fatwood builds on Linux for x86-64 and arm64, and this is {platform.platform()}",
            "Use WSL or a Linux container. `fatwood explain` and `fatwood inspect` work here.",
        )


def probe_limits(settings: Settings) -> Limits:
    """`--jobs` may exceed the cores, as with make; `--memory` cannot add memory."""
    machine = probe_resources()
    memory_bytes = min(machine.memory_bytes, settings.memory_bytes or machine.memory_bytes)
    cores = min(machine.cores, builders_jobs(os.environ) or machine.cores)
    return Limits(settings.jobs or cores, memory_bytes)


def make_plans(specs: Sequence[str], settings: Settings, say: Say, *, dry_run: bool) -> list[Plan]:
    """Bad input is found before anything large is downloaded. A dry run downloads no torch."""
    if not specs or not all(spec.strip() for spec in specs):
        raise InputError.of("bad-source", "No source was named", "Name a package, folder or URL.")
    environ = {**os.environ, **settings.env}
    parse_epoch(environ)  # A bad one is refused now, and not after compiling.
    if settings.source and len(specs) > 1:
        fix = "Build the package that it is for on its own."
        raise InputError.of("bad-source", "`--source` is for one package, not for several", fix)
    pythons = [probe_target(python) for python in settings.python or [active_python(environ)]]
    machine = probe_request(settings, pythons[0], environ)
    if own_recipe := named_recipe(specs[0], settings.recipe) if len(specs) == 1 else None:
        settings = cmake_plan.settle_targets(own_recipe, settings, machine.gpus)
    # A torch that is yet to be downloaded or built follows the GPUs, and not the other way round.
    wishes = [
        (with_targets(replace(machine, target=python), settings), version)
        for python in (map(_bare, pythons) if settings.torch or own_recipe else pythons)
        for version in settings.torch or [None]
    ]
    oldest = min(python.python_version for python in pythons)
    sources = [
        find_source(spec, settings.source, settings.recipe, say, oldest)
        for spec in dict.fromkeys(specs)
    ]
    require_recipes_used(settings.recipe, sources)
    recipes = [find_recipe(source, settings.recipe) for source in sources]
    for source, recipe in zip(sources, recipes, strict=True):
        cmake_plan.require_fitting_settings(source, recipe, settings, len(sources))
    choices = _share_features(settings, recipes)
    for patch in settings.patch:
        if not patch.is_file() or len(sources) > 1:
            why = "is for one source, and there are several" if patch.is_file() else "is no file"
            fix = "Give `--patch` a diff, and build the source that it is for on its own."
            raise InputError.of("bad-patch", f"The patch {patch} {why}", fix)
    is_torch = recipes[0] and recipes[0].cmake
    requests = {
        _bare(wish.target) if is_torch else _target(wish, version, settings, say, dry_run): wish
        for wish, version in wishes
    }
    plans = [
        _plan(source, recipe, own, replace(request, target=target))
        for target, request in requests.items()
        for source, recipe, own in zip(sources, recipes, choices, strict=True)
    ]
    if dry_run or not sources[0].pending or any(has_error(plan.findings) for plan in plans):
        return plans
    fetched = fetch_release(sources[0], say)
    return [_plan(fetched, one.recipe, one.settings, one.toolchain.request) for one in plans]


class TorchMissingError(Exception):
    """A dry run cannot go on without the torch that it describes."""


def _bare(python: Target) -> Target:
    return replace(python, torch=None)


def _share_features(settings: Settings, recipes: Sequence[Recipe | None]) -> list[Settings]:
    """Each source gets the features that it has. One that none has is an error for the first."""
    offered = [{*recipe.features, *recipe.sets} if recipe else set() for recipe in recipes]
    unknown = {*settings.with_, *settings.without}.difference(*offered)
    shares = [
        replace(
            settings,
            with_=tuple(name for name in settings.with_ if name in own | unknown),
            without=tuple(name for name in settings.without if name in own | unknown),
        )
        for own in offered
    ]
    first = shares[0]
    resolve_recipe(
        recipes[0], version=None, with_=first.with_, without=first.without, archs=(), torch=None
    )
    return shares


def _target(
    request: ToolchainRequest, version: str | None, settings: Settings, say: Say, dry_run: bool
) -> Target:
    python = request.target
    if python.torch and not version:
        return python
    if settings.install:
        raise InputError.of(
            "bad-setting",
            f"`--install` needs the torch of {python.python}, and this build would use another",
            "Install torch there first and leave out `--torch`, or leave out `--install`.",
        )
    interpreter, cuda, cpu = python.python, settings.cuda, settings.cpu
    rocm = rocm_of_kept_torch(request)
    if not dry_run:
        return kept_torch(version, python=interpreter, cuda=cuda, cpu=cpu, rocm=rocm, say=say)
    if kept := find_kept_torch(version, python=interpreter, cuda=cuda, cpu=cpu, rocm=rocm):
        return kept
    # Only for a dry run: an installed torch of that version gives the same plan.
    python = probe_target(interpreter)
    if python.torch and f"{python.torch.version.public}.".startswith(f"{version}."):
        return python
    raise TorchMissingError(f"torch {version}" if version else "the newest torch")


def _plan(
    source: Source, recipe: Recipe | None, settings: Settings, request: ToolchainRequest
) -> Plan:
    files = probe_files(recipe.conditions if recipe else (), source.project)
    situation = Situation(system_libs=settings.system_libs, wheel=not source.library, files=files)

    def resolve(archs: Sequence[Arch], torch: Torch | None) -> Resolved:
        return resolve_recipe(
            recipe,
            version=source.version,
            with_=settings.with_,
            without=settings.without,
            archs=archs,
            torch=torch.version if torch else None,
            situation=situation,
        )

    if recipe and recipe.cmake:
        toolchain, resolved = cmake_plan.choose(source, request, lambda archs: resolve(archs, None))
        resolved = cmake_plan.with_user_options(resolved, recipe, settings.env)
        torch, archs = cmake_plan.future_torch(source, toolchain), toolchain.archs
        search = cmake_plan.library_search(toolchain, settings)
    else:
        assert request.target.torch
        toolchain, torch = choose_toolchain(request), request.target.torch
        archs = toolchain.archs
        for limit in recipe.arch_limits if recipe and request.archs is None else ():
            archs = tuple(filter(limit.allows, archs)) or archs  # With none left, they are refused.
        resolved, search = (
            resolve(archs, torch),
            LibrarySearch(request.environ, settings.system_libs),
        )
    libraries = plan_libraries(resolved.libraries, source, search)
    findings = (
        *resolved.findings,
        *toolchain.findings,
        *libraries.findings,
        *(check_cudnn(settings, libraries) if source.library else ()),
        *(() if recipe and recipe.cmake else check_source(source.project)),
        *_check_room(resolved, probe_limits(settings)),
    )
    if source.name == "torch" and source.version and not source.library:
        findings += (*check_python(request.target.python_version, source.version.public),)
    if settings.format == "deb" and not source.library:
        findings += (*check_deb_python(request.target),)
    if recipe and isinstance(toolchain.gpu, RocmOffer):
        clang = toolchain.gpu.rocm.clang_version
        findings += (*check_hip_clang(recipe, clang, is_patched=bool(settings.patch)),)
    return Plan(
        source, settings, request.environ, request.target, torch, request.gpus, archs,
        recipe, resolved, toolchain, libraries, findings, situation,
    )  # fmt: skip


def _check_room(resolved: Resolved, limits: Limits) -> Iterator[Finding]:
    cache = next(folder for folder in (cache_folder(), *cache_folder().parents) if folder.exists())
    if (free := shutil.disk_usage(cache).free) < _LEAST_DISK_BYTES:
        summary = f"Only {format_size(free)} of disk is free for the build, in {cache}"
        fix = "Free 1 GiB or more (`fatwood cache clear`), or set `FATWOOD_CACHE` to a larger disk."
        yield Finding("disk-full", "error", summary, fix=fix)
    for cost in resolved.costs:
        if cost.memory_bytes and cost.memory_bytes > limits.memory_bytes:
            # A hint is no promise, so only a wide gap is a reason to refuse.
            yield Finding(
                "out-of-memory",
                "error" if cost.memory_bytes > 2 * limits.memory_bytes else "warning",
                f"Out of memory: one compile of {cost.files} takes about "
                f"{format_size(cost.memory_bytes)}",
                facts(f"the whole build may use {format_size(limits.memory_bytes)}"),
                "Raise `--memory`, free some memory, or build on a larger machine.",
            )
