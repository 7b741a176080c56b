"""Puts the repositories that a recipe pins, and that a source lacks, into a private copy of it."""

import shutil
from collections.abc import Callable, Iterable
from pathlib import Path

from fatwood.errors import RefusedError
from fatwood.recipes.git import clone
from fatwood.recipes.schema import Submodule


def lacking_submodules(project: Path, submodules: Iterable[Submodule]) -> list[Submodule]:
    """A source that has its own copy keeps it."""
    return [one for one in submodules if not any((project / one.path).glob("[!.]*"))]


def add_submodules(
    project: Path, submodules: Iterable[Submodule], say: Callable[[str], None]
) -> None:
    for one in lacking_submodules(project, submodules):
        place = (project / one.path).resolve()
        if not place.is_relative_to(project.resolve()):  # It may be among the user's own files.
            summary = f"`{one.path}` is empty, and a link leads it out of the source"
            fix = f"Put commit {one.commit} of {one.git} there."
            raise RefusedError.of("missing-submodule", summary, fix, one.reason)
        without_git = shutil.ignore_patterns(".git")
        checkout = clone(one.git, one.commit, say)
        shutil.copytree(checkout, place, symlinks=True, ignore=without_git, dirs_exist_ok=True)
