"""What every kind of export starts from: a source that may be published, and its Pythons."""

from dataclasses import dataclass

from fatwood.build.export.public import public_source
from fatwood.build.export.pythons import Python, check_pythons, probe_pythons, suited
from fatwood.build.plan import Say
from fatwood.build.settings import Settings
from fatwood.findings import Finding
from fatwood.recipes.lookup import find_recipe, require_recipes_used
from fatwood.recipes.releases import find_source
from fatwood.recipes.schema import Recipe
from fatwood.recipes.sources import Source


@dataclass(frozen=True)
class Exported:
    source: Source
    recipe: Recipe | None
    pythons: tuple[Python, ...]
    findings: tuple[Finding, ...]


def probe_exported(spec: str, settings: Settings, say: Say) -> Exported:
    pythons, torches = probe_pythons(settings), settings.torch
    if not settings.python:
        pythons = (suited(pythons[0], torches),)
    oldest = min(python.full_version for python in pythons)
    source = find_source(spec, settings.source, settings.recipe, say, oldest)
    require_recipes_used(settings.recipe, [source])
    recipe = find_recipe(source, settings.recipe)
    if recipe and recipe.cmake and source.version:
        torches = (str(source.version),)
        pythons = pythons if settings.python else (suited(pythons[0], torches),)
    source, left_out = public_source(source)
    return Exported(source, recipe, pythons, (*check_pythons(pythons, torches), *left_out))
