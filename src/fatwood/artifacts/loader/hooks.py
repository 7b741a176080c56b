"""Sends each search for one of the package's per-architecture files to the chosen build."""

from __future__ import annotations

import ctypes
import functools
import importlib
import os
import sys
from collections.abc import Mapping
from importlib.machinery import (
    ExtensionFileLoader,
    FileFinder,
    ModuleSpec,
    SourceFileLoader,
    all_suffixes,
)
from importlib.util import spec_from_file_location
from typing import Any

from .choice import NoGpuError, choose, find_builds, read_base

_HERE = os.path.dirname(os.path.abspath(__file__))
_ROOT = os.path.dirname(_HERE)


@functools.lru_cache(maxsize=None)  # noqa: UP033
def activate() -> None:
    """Choose a build, once. Raises ImportError if the package cannot work without one."""
    base = read_base(_HERE)
    installed = find_builds(base, [_ROOT, *map(os.fsdecode, sys.path)])
    try:
        folder = choose(base, installed, os.environ).folder
    except NoGpuError as error:
        if not base.has_libraries:
            raise
        libraries = [name for name in base.files if not name.endswith(".py")]
        sys.meta_path.append(_Absent({_module(name) for name in libraries}, error))
        _redirect(dict.fromkeys(libraries))
        return
    places = {name: os.path.join(folder, name) for name in base.files}
    # Where a build lacks a Python module, the base's serves.
    _redirect(
        {
            name: place if os.path.exists(place) else None
            for name, place in places.items()
            if os.path.exists(place) or not name.endswith(".py")
        }
    )


def stand_in(name: str) -> None:
    """Replace the Python module that is being imported with the library of the same name."""
    activate()
    del sys.modules[name]
    importlib.import_module(name)


class _Absent:
    """Last in `sys.meta_path`: an import fails with the reason, and a search finds nothing."""

    def __init__(self, modules: set[str], reason: NoGpuError) -> None:
        self.modules, self.reason = modules, reason

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name in self.modules:
            raise NoGpuError(self.reason.problem, self.reason.advice)


def _module(file_name: str) -> str:
    """Empty for a file that cannot be imported, such as libkernels.so.1."""
    folder, name = os.path.split(file_name)
    stem, dot, suffix = name.partition(".")
    return os.path.join(folder, stem).replace("/", ".") if dot + suffix in all_suffixes() else ""


def _redirect(places: Mapping[str, str | None]) -> None:
    """`places` says where each file really is, if anywhere."""
    _redirect_finders(places)
    _redirect_paths(places)


def _redirect_finders(places: Mapping[str, str | None]) -> None:
    """`import` and PathFinder end in a FileFinder too, and some packages make their own."""
    by_module: dict[str, dict[str, str | None]] = {}
    for name, place in places.items():
        folder = os.path.realpath(os.path.join(_ROOT, os.path.dirname(name)))
        by_module.setdefault(_module(name).rpartition(".")[2], {})[folder] = place
    find_spec = FileFinder.find_spec

    def find_chosen(finder: FileFinder, name: str, target: Any = None) -> ModuleSpec | None:
        by_folder = by_module.get(name.rpartition(".")[2])
        if not by_folder or os.path.realpath(finder.path) not in by_folder:
            return find_spec(finder, name, target)
        place = by_folder[os.path.realpath(finder.path)]
        if place and place.endswith(".py"):  # It may look for data beside its `__file__`.
            usual = os.path.join(finder.path, os.path.basename(place))
            loader: Any = SourceFileLoader(name, place)
            return spec_from_file_location(name, usual, loader=loader)
        return spec_from_file_location(name, place) if place else None

    setattr(FileFinder, "find_spec", find_chosen)  # noqa: B010


def _redirect_paths(places: Mapping[str, str | None]) -> None:
    """For a library that is opened by its path, as by `torch.ops.load_library` or a spec."""
    by_path = {os.path.realpath(os.path.join(_ROOT, name)): place for name, place in places.items()}
    load, create = ctypes.CDLL.__init__, ExtensionFileLoader.create_module

    def chosen(path: Any) -> Any:
        is_path = path and os.sep in os.fsdecode(path)
        return (is_path and by_path.get(os.path.realpath(os.fsdecode(path)))) or path

    def load_chosen(library: ctypes.CDLL, name: Any, *arguments: Any, **options: Any) -> None:
        load(library, chosen(name), *arguments, **options)

    def create_chosen(loader: ExtensionFileLoader, spec: ModuleSpec) -> Any:
        spec.origin = chosen(spec.origin)
        return create(loader, spec)

    setattr(ExtensionFileLoader, "create_module", create_chosen)  # noqa: B010
    setattr(ctypes.CDLL, "__init__", load_chosen)  # noqa: B010
