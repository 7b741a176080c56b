"""Turns a recipe and a request into what the build must do. Nothing here touches a file."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from fatwood.findings import Finding, facts
from fatwood.machine.arch import Arch, parse_arch_list
from fatwood.recipes.conditions import Situation
from fatwood.recipes.features import check_features, choose_features
from fatwood.recipes.schema import Command, Cost, Edit, Library, Recipe, Submodule, ToolkitLimit


@dataclass(frozen=True)
class Resolved:
    features: Mapping[str, bool]  # every feature of the recipe, and whether it is on
    env: Mapping[str, str]
    defines: tuple[str, ...]  # NAME or NAME=VALUE
    edits: tuple[Edit, ...]
    skip_files: tuple[str, ...]  # globs
    patches: tuple[Path, ...]
    build_requires: tuple[str, ...]
    options: Mapping[str, str]  # for CMake
    commands: tuple[Command, ...]
    drop_flags: tuple[str, ...]  # globs
    libraries: tuple[Library, ...]
    toolkits: tuple[ToolkitLimit, ...]
    cuda_parts: Mapping[str, str]
    submodules: tuple[Submodule, ...]
    costs: tuple[Cost, ...]
    findings: tuple[Finding, ...]


def resolve_recipe(
    recipe: Recipe | None,
    *,
    version: Version | None,
    with_: Collection[str],
    without: Collection[str],
    archs: Sequence[Arch],
    torch: Version | None,
    situation: Situation | None = None,
) -> Resolved:
    recipe = recipe or Recipe(format=1, name="this package")
    now = replace(situation or Situation(), version=version, archs=archs)
    on = choose_features(recipe, with_, without, now)
    cases = [case for case in recipe.cases if case.when.holds(on, now)]
    effects = [
        *(one.on if name in on else one.off for name, one in recipe.features.items()),
        *cases,
    ]
    edits = [*recipe.edits, *(edit for effect in effects for edit in effect.edits)]
    switches = {
        option: "ON" if name in on else "OFF"
        for name, feature in recipe.features.items()
        for option in feature.options
    }
    return Resolved(
        features={name: name in on for name in recipe.features},
        env=recipe.env | {name: text for effect in effects for name, text in effect.env.items()},
        defines=tuple(dict.fromkeys(define for effect in effects for define in effect.defines)),
        edits=tuple(dict.fromkeys(edit for edit in edits if _applies(edit, now))),
        skip_files=tuple(glob for effect in effects for glob in effect.skip_files),
        patches=tuple(map(Path, recipe.patches)),
        build_requires=(*recipe.build_requires, *(r for c in cases for r in c.build_requires)),
        options=switches | {name: text for case in cases for name, text in case.options.items()},
        commands=tuple(command for case in cases for command in case.commands),
        drop_flags=tuple(glob for case in cases for glob in case.drop_flags),
        libraries=tuple(one for one in recipe.libraries if one.when.holds(on, now)),
        toolkits=tuple(one for one in recipe.toolkits if one.when.holds(on, now)),
        cuda_parts={name: text for case in cases for name, text in case.cuda_parts.items()},
        submodules=tuple(one for one in recipe.submodules if one.when.holds(on, now)),
        costs=tuple(one for one in recipe.costs if one.when.holds(on, now)),
        findings=(
            *check_features(recipe, with_, without, now),
            *_check_torch(recipe, torch),
            *_check_archs(recipe, archs),
        ),
    )


def _applies(edit: Edit, now: Situation) -> bool:
    gpus = [gpu for text in edit.unless_runs_on for gpu in parse_arch_list(text)]
    if gpus and (not now.archs or any(arch.runs_on(gpu) for arch in now.archs for gpu in gpus)):
        return False
    return now.is_in(edit.versions)


def _check_torch(recipe: Recipe, torch: Version | None) -> Iterator[Finding]:
    limit = recipe.torch
    # By base version, as a nightly or a source build of 2.10 calls itself 2.10.0a0.
    if limit and torch and torch.base_version not in SpecifierSet(limit.versions):
        yield Finding(
            "torch-version-unsupported",
            "error",
            f"{recipe.name} needs torch {limit.versions}, and the target has {torch}",
            facts(*filter(None, (limit.reason, limit.source))),
            f"Choose such a torch with `--torch`, or another version of {recipe.name}.",
        )


def _check_archs(recipe: Recipe, archs: Sequence[Arch]) -> Iterator[Finding]:
    for limit in recipe.arch_limits:
        if not (refused := [arch for arch in archs if not limit.allows(arch)]):
            continue
        too_old = any(map(limit.is_too_old, refused))
        yield Finding(
            "gpu-arch-too-old-for-kernels" if too_old else "gpu-arch-unsupported",
            "error",
            f"{recipe.name} cannot be built for {', '.join(map(str, refused))}",
            facts(*filter(None, (limit.reason, limit.source))),
            f"Give `--arch` only {limit.min} or newer." if too_old else "Leave it out of `--arch`.",
        )
