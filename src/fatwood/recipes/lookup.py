"""Reads recipe files, and finds the one for a source."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from fatwood.errors import InputError
from fatwood.folders import home_folder
from fatwood.recipes.schema import Recipe
from fatwood.recipes.sources import Source
from fatwood.tomlfile import parse_record, read_table

BUILTIN_FOLDER = Path(__file__).with_name("builtin")


def read_recipe(path: Path) -> Recipe:
    """Its name comes back normalised, and its patches as absolute paths."""
    table = read_table(path)
    if table.get("format") != 1:
        fix = "Start it with `format = 1`. A higher number needs a newer fatwood."
        raise InputError.of("bad-file", f"{path} is not a recipe of format 1", fix)
    recipe = parse_record(table, Recipe, path)
    patches = tuple(str(path.absolute().parent / patch) for patch in recipe.patches)
    for patch in patches:
        if not Path(patch).is_file():
            fix = "Put the patch beside the recipe."
            raise InputError.of("bad-file", f"{path} names the missing patch {patch}", fix)
    return msgspec.structs.replace(recipe, name=canonicalize_name(recipe.name), patches=patches)


def find_recipe(source: Source, extra: Sequence[Path] = ()) -> Recipe | None:
    """The first that fits: from `extra`, the project, the user's recipes, or fatwood's own."""
    for recipe in map(read_recipe, extra):
        if _fits(recipe, source):
            return recipe
    if (own := source.project / "fatwood-recipe.toml").is_file():
        return read_recipe(own)
    for path in _installed_recipes():
        named = canonicalize_name(str(read_table(path).get("name", path.stem)))
        if named == source.name and _fits(recipe := read_recipe(path), source):
            return recipe
    return None


def cmake_recipes(extra: Sequence[Path]) -> Iterator[Recipe]:
    """Those of CMake projects, in the order of `find_recipe`."""
    paths = (*extra, *_installed_recipes())
    return (read_recipe(path) for path in paths if "cmake" in read_table(path))


def require_recipes_used(extra: Sequence[Path], sources: Sequence[Source]) -> None:
    """A recipe that the user named must not be passed over in silence."""
    for path in extra:
        recipe = read_recipe(path)
        if not any(_fits(recipe, source) for source in sources):
            raise InputError.of(
                "recipe-mismatch",
                f"{path} is for `{recipe.name}{recipe.versions}`, which is not being built",
                "Correct its `name` or `versions`, or leave it out.",
                *(f"building {source.name} {source.version or ''}".strip() for source in sources),
            )


def _installed_recipes() -> list[Path]:
    folders = (home_folder() / "recipes", BUILTIN_FOLDER)
    return [path for folder in folders for path in sorted(folder.glob("[!.]*.toml"))]


def _fits(recipe: Recipe, source: Source) -> bool:
    versions = SpecifierSet(recipe.versions, prereleases=True)
    return recipe.name == source.name and (source.version is None or source.version in versions)
