"""The folders that one run of fatwood works and logs in."""

import contextlib
import os
import re
import shutil
import stat
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from filelock import FileLock, Timeout

from fatwood.errors import BuildError
from fatwood.folders import cache_folder
from fatwood.machine.kept import short_key

_LOGS_KEPT = 40


def logs_folder() -> Path:
    return cache_folder() / "fatwood-logs"


def new_log(name: str) -> Path:
    logs_folder().mkdir(parents=True, exist_ok=True)
    for old in sorted(logs_folder().glob("*.log"))[:-_LOGS_KEPT]:
        old.unlink(missing_ok=True)
    prefix = f"{time.strftime('%Y%m%d-%H%M%S')}-{re.sub(r'[^A-Za-z0-9-]', '', name)[:40]}-"
    descriptor, path = tempfile.mkstemp(".log", prefix, logs_folder())
    os.close(descriptor)
    return Path(path)


@contextlib.contextmanager
def workspace() -> Iterator[Path]:
    """A private folder that goes when the block ends or, after a crash, at the next run."""
    remove_abandoned()
    with contextlib.ExitStack() as stack:
        with FileLock(_work_root() / "lock"):
            folder = Path(tempfile.mkdtemp(prefix="run-", dir=_work_root()))
            stack.enter_context(FileLock(folder / "lock"))
        stack.callback(_remove, folder)
        try:
            yield folder
        except Exception:
            _require_intact(folder)
            raise
        _require_intact(folder)


def remove_abandoned() -> None:
    with FileLock(_work_root() / "lock"):
        for folder in _work_root().glob("run-*"):
            with contextlib.suppress(Timeout, OSError), FileLock(folder / "lock", timeout=0):
                _remove(folder)


def plain_folder(wanted: Path) -> Path:
    """That folder, unless its path has characters that build systems fail to quote."""
    if not re.fullmatch(r"[\w./+-]+", str(wanted), re.ASCII):
        return private_temporary_folder(wanted)
    wanted.mkdir(parents=True, exist_ok=True)
    return wanted


def private_temporary_folder(instead_of: Path) -> Path:
    """The same one each time."""
    folder = (
        Path(tempfile.gettempdir()).resolve() / f"fatwood-{os.getuid()}-{short_key(instead_of)}"
    )
    folder.mkdir(0o700, exist_ok=True)
    status = folder.lstat()
    if status.st_uid != os.getuid() or not stat.S_ISDIR(status.st_mode):
        raise PermissionError(f"{folder} belongs to someone else")
    return folder


def _require_intact(folder: Path) -> None:
    """Whatever the build made of its missing files, this is the cause."""
    if not (folder / "lock").exists():
        raise BuildError.of(
            "cache-vanished",
            f"{folder.parent} was removed while the build worked in it",
            "Run the same command again. To free space during a build, use `fatwood cache prune`.",
        )


def _work_root() -> Path:
    return plain_folder(cache_folder() / "fatwood-work")


def _remove(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
