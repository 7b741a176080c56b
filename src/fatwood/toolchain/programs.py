"""Finds programs on PATH and asks them questions."""

import os
import subprocess
from collections.abc import Callable, Mapping
from pathlib import Path

from fatwood.errors import BuildError, RefusedError
from fatwood.findings import Finding
from fatwood.processes import Argv, run

WRAPPERS = frozenset({"ccache", "sccache", "distcc", "icecc", "buildcache"})


def path_folders(environ: Mapping[str, str]) -> list[Path]:
    return [Path(entry).absolute() for entry in os.get_exec_path(environ) if entry]


def find_program(name: str, environ: Mapping[str, str]) -> Path | None:
    """The program itself, past a wrapper that poses as it. Links stay: clang reads its own name."""
    given = Path(os.path.expanduser(name)).absolute()
    on_path = [folder / given.name for folder in path_folders(environ)]
    if "/" in name and not _is_wrapper(given):
        return given if _is_program(given) else None
    return next((path for path in on_path if _is_program(path) and not _is_wrapper(path)), None)


def ask(argv: Argv, environ: Mapping[str, str], stdin: str = "") -> str:
    """All that a program prints; empty if it cannot start or hangs."""
    try:
        done = run(argv, env={**environ, "LC_ALL": "C"}, stdin=stdin, timeout_seconds=60)
    except OSError, subprocess.TimeoutExpired:
        return ""
    return done.stdout + done.stderr


def run_or_raise(argv: Argv, stdin: str = "") -> str:
    """Run one of the steps that set a toolchain up, and return its standard output."""
    done = run(argv, stdin=stdin)
    if done.returncode:
        raise BuildError.of(
            "toolchain-broken",
            f"`{Path(argv[0]).name}` failed while fatwood set up the toolchain",
            "Mend what it reports, or name another compiler with `CC` and `CXX`.",
            *done.stderr.splitlines()[:5],
        )
    return done.stdout


def probe_pin[T](
    probe: Callable[[Mapping[str, str]], T | None], environ: Mapping[str, str]
) -> tuple[tuple[T, ...], tuple[Finding, ...]]:
    """A broken pin is an error. Going on without it lets the other problems show too."""
    try:
        return (found,) if (found := probe(environ)) else (), ()
    except RefusedError as error:
        return (), tuple(error.findings)


def _is_program(path: Path) -> bool:
    return os.path.isfile(path) and os.access(path, os.X_OK)


def _is_wrapper(path: Path) -> bool:
    return os.path.basename(os.path.realpath(path)) in WRAPPERS
