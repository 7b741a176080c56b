"""fatwood for Python programs. Failures raise `fatwood.errors.FatwoodError`."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TypedDict, Unpack

from fatwood.artifacts.inspect import Inspection
from fatwood.artifacts.inspect import inspect_file as inspect
from fatwood.build.method import build_by_best_method
from fatwood.build.pipeline import BuildResult
from fatwood.build.running import Watcher
from fatwood.build.settings import load_settings
from fatwood.diagnose.explain import explain_log as explain
from fatwood.engine.journal import Progress
from fatwood.errors import FatwoodError
from fatwood.findings import Finding

__all__ = [
    "BuildOptions",
    "BuildResult",
    "FatwoodError",
    "Finding",
    "Inspection",
    "Progress",
    "build",
    "explain",
    "inspect",
]

_Paths = str | Path | Sequence[str | Path]


class BuildOptions(TypedDict, total=False):
    """The options of `fatwood build`, with the same spellings of values."""

    python: _Paths
    torch: str | Sequence[str]
    cuda: str
    rocm: str
    cpu: bool
    arch: str | Sequence[str]
    skip_arch: str | Sequence[str]
    split_arch: bool
    source: str | Path
    system_libs: bool
    with_: str | Sequence[str]
    without: str | Sequence[str]
    patch: _Paths
    recipe: _Paths
    env: Mapping[str, str]
    jobs: int
    memory: str | int
    exact: bool
    manylinux: bool
    format: str
    prefix: str | Path
    libdir: str
    docker: bool
    native: bool
    image: str
    cluster: str
    shared_cache: str | Path
    shared_cache_write: bool
    fetch_only: bool
    offline: bool
    out: str | Path
    install: bool


def build(
    *sources: str | Path,
    on_message: Callable[[str], None] = lambda _: None,
    on_progress: Callable[[Progress], None] = lambda _: None,
    **options: Unpack[BuildOptions],
) -> BuildResult:
    """Build as `fatwood build` does. Variables and settings files fill in what is not given."""
    settings = load_settings(options, os.environ, Path.cwd())
    specs = [str(one.absolute()) if isinstance(one, Path) else one for one in sources]
    result = build_by_best_method(specs, settings, Watcher(on_message, on_progress))
    if result.error:
        raise result.error
    return result
