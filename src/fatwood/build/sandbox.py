"""What a package manager's build allows: where to write, and how many jobs to run."""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, suppress
from pathlib import Path

from fatwood.build.workspace import private_temporary_folder
from fatwood.folders import cache_folder, home_folder
from fatwood.machine.environ import overriding
from fatwood.machine.kept import is_kept

_DEEPEST_KEPT = 5  # as in downloads/asked/INDEX/NAME/VERSION
# The GPU drivers open these for writing when they are merely asked what GPUs there are.
_GPU_PATHS = ("/dev/nvidiactl", "/dev/char", "/dev/dri", "/dev/kfd", "/proc/self/task")


def builders_jobs(environ: Mapping[str, str]) -> int | None:
    """The limit that rpmbuild, Portage or dpkg-buildpackage was given."""
    stated = {
        "RPM_BUILD_NCPUS": r"^(\d+)$",
        "MAKEOPTS": r"(?:^|\s)(?:-j\s*|--jobs[= ])(\d+)",
        "DEB_BUILD_OPTIONS": r"\bparallel=(\d+)",
    }
    for name, pattern in stated.items():
        if numbers := re.findall(pattern, environ.get(name, "")[:1000]):
            return int(numbers[-1]) or None
    return None


def within_sandbox(say: Callable[[str], None]) -> AbstractContextManager[None]:
    """In the block, temporary folders stand in for a home or a cache that cannot be written."""
    variables = {}
    for name, folder in (("FATWOOD_HOME", home_folder()), ("FATWOOD_CACHE", cache_folder())):
        if not _is_writable(folder, os.environ):
            variables[name] = str(private_temporary_folder(folder))
            say(f"{folder} cannot be written here, so what is new goes to {variables[name]}")
    if "FATWOOD_HOME" in variables:
        _lend(home_folder(), Path(variables["FATWOOD_HOME"]))
    if _is_sandboxed(os.environ):  # As Portage's `addpredict` does: still denied, but no error.
        devices = [*_GPU_PATHS, *map(str, Path("/dev").glob("nvidia*"))]
        expected = filter(None, (os.environ.get("SANDBOX_PREDICT"), *devices))
        variables["SANDBOX_PREDICT"] = ":".join(expected)
    return overriding(variables)


def _is_sandboxed(environ: Mapping[str, str]) -> bool:
    """Portage's sandbox fails a build that so much as tries to write where it may not."""
    return environ.get("SANDBOX_ON") == "1"


def _is_writable(folder: Path, environ: Mapping[str, str]) -> bool:
    allowed = (Path(p).resolve() for p in environ.get("SANDBOX_WRITE", "").split(":") if p)
    if _is_sandboxed(environ) and not any(map(folder.is_relative_to, allowed)):
        return False
    nearest = next(filter(os.path.exists, (folder, *folder.parents)))
    return os.access(nearest, os.W_OK)


def _lend(home: Path, stand_in: Path) -> None:
    """Link all that was fetched, so that a home that is only read still serves `--offline`."""
    for lent in (*_kept_under(home, _DEEPEST_KEPT), *home.glob("recipes")):
        link = stand_in / lent.relative_to(home)
        link.parent.mkdir(parents=True, exist_ok=True)
        with suppress(FileExistsError):
            link.symlink_to(lent)


def _kept_under(folder: Path, depth: int) -> Iterator[Path]:
    for path in filter(os.path.isdir, folder.glob("*")) if depth else ():
        with suppress(PermissionError):
            yield from [path] if is_kept(path) else _kept_under(path, depth - 1)
