"""Finds what a build names, where that takes a recipe: PyTorch's releases, and libtorch.

A release is planned and checked before it is downloaded, as its archive is very large.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from fatwood.errors import InputError
from fatwood.machine.installed import parse_requirement
from fatwood.recipes.lookup import cmake_recipes
from fatwood.recipes.schema import Recipe, Releases
from fatwood.recipes.sources import Say, Source, fetch_source
from fatwood.recipes.trees import Tree

_REQUIREMENT = re.compile(r"\s*([A-Za-z0-9][\w.-]*)\s*(?:[<>=!~][^/]*)?")


def named_recipe(spec: str, extra: Sequence[Path]) -> Recipe | None:
    """The recipe of the CMake project that a requirement names, by either of its names."""
    match = _REQUIREMENT.fullmatch(spec)
    name = match and canonicalize_name(match[1])
    recipes = cmake_recipes(extra) if name else ()
    return next((it for it in recipes if it.cmake and name in (it.name, it.cmake.library)), None)


def find_source(
    spec: str, place: str | None, extra: Sequence[Path], say: Say, python: Version
) -> Source:
    """`place` is `--source`. A release comes back pending."""
    recipe = named_recipe(spec, extra)
    if not recipe and not place:
        return _recognised(fetch_source(spec, say, python), extra)
    if not _REQUIREMENT.fullmatch(spec):
        fix = "Name the package, as in `fatwood build torch --source PATH`, or drop `--source`."
        raise InputError.of("bad-source", "`--source` was given beside another source", fix)
    wanted = parse_requirement(spec)
    name = canonicalize_name(wanted.name)
    if place:
        source = _as_named(_recognised(fetch_source(_as_path(place), say), extra), wanted, recipe)
    else:
        assert recipe
        source = _pending(recipe, wanted)
    return replace(source, library=name if name != source.name else None)


def _as_path(place: str) -> str:
    """A bare word is a folder here, never a package on the index."""
    return place if re.search(r"[/:~]", place) else f"./{place}"


def _recognised(source: Source, extra: Sequence[Path]) -> Source:
    """PyTorch's setup.py computes its name."""
    if (source.project / "CMakeLists.txt").is_file():
        for recipe in cmake_recipes(extra):
            if recipe.cmake and (source.project / recipe.cmake.marker).exists():
                return replace(source, name=recipe.name)
    return source


def _as_named(source: Source, wanted: Requirement, recipe: Recipe | None) -> Source:
    if recipe and recipe.cmake and source.name != recipe.name:
        summary = f"`--source` is not the source of {recipe.name}: it has no {recipe.cmake.marker}"
        raise InputError.of("bad-source", summary, "Name the top folder of that source.")
    version = source.version
    if wanted.specifier and version:
        # The archive of release 2.6.0 calls itself 2.6.0a0.
        if version.base_version not in wanted.specifier:
            summary = f"`--source` holds version {version}, and the build names `{wanted}`"
            raise InputError.of("bad-source", summary, "Leave out the version, or correct it.")
        version = Version(version.base_version)
    name = recipe.name if recipe else canonicalize_name(wanted.name)
    return replace(source, name=name, version=version)


def _pending(recipe: Recipe, wanted: Requirement) -> Source:
    if not recipe.releases:
        summary = f"The recipe of {recipe.name} does not say where its releases are"
        raise InputError.of("bad-source", summary, "Name its source with `--source`.")
    version = _choose(recipe, recipe.releases, wanted)
    since, sha256 = recipe.releases.git_since, recipe.releases.sha256.get(str(version), "")
    if since and version >= Version(since):
        origin = url = f"git+{recipe.git}@v{version}"
    else:
        origin = recipe.releases.url.replace("{version}", str(version))
        url = f"{origin}#sha256={sha256}" if sha256 else origin
    nowhere = Tree(Path("/nonexistent"), ())
    return Source(recipe.name, version, origin, sha256, Path(), nowhere, pending=url)


def _choose(recipe: Recipe, releases: Releases, wanted: Requirement) -> Version:
    known = sorted(map(Version, releases.sha256))
    if matching := list(wanted.specifier.filter(known)):
        return matching[-1]
    pins = [one.version for one in wanted.specifier if one.operator == "=="]
    pin = Version(pins[0]) if len(pins) == 1 and "*" not in pins[0] else None
    # One that came after the table is unknown, not forbidden.
    if pin and not pin.local and known and pin.release[:2] >= known[-1].release[:2]:
        return pin if len(pin.release) > 2 else Version(f"{pin}.0")
    raise InputError.of(
        "unknown-package",
        f"fatwood knows no release of {recipe.name} that matches `{wanted}`",
        f"Name one of {', '.join(map(str, known))}, a later one, or a source with `--source`.",
    )
