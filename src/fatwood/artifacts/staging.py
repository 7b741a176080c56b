"""Lays out what CMake installed as a clean prefix, and moves that into place whole."""

import json
import os
import re
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath

from filelock import FileLock

from fatwood.artifacts.files import replacing
from fatwood.errors import InputError
from fatwood.folders import appearing, cache_folder
from fatwood.machine.kept import short_key

MANIFEST = "share/fatwood/manifest.json"

# How CMake's exported targets, and TorchConfig.cmake, name the folder of the libraries.
_LIB_FOLDER = re.compile(r"(?<=_PREFIX\})/lib(?![\w.-])")


def stage(
    installed: Path,
    folder: Path,
    globs: Sequence[str],
    *,
    libdir: str,
    prefix: PurePosixPath | None,
    manifest: Mapping[str, object],
) -> None:
    """Move the files that match out of `installed`. `prefix` is where they will lie, if known."""
    paths = {path for glob in globs for path in installed.glob(glob)}
    for path in sorted(path for path in paths if path.is_symlink() or path.is_file()):
        top, *rest = path.relative_to(installed).parts
        placed = folder.joinpath(libdir if top == "lib" else top, *rest)
        placed.parent.mkdir(parents=True, exist_ok=True)
        shutil.move(path, placed)
        if placed.suffix == ".cmake" and not placed.is_symlink():
            up = os.path.relpath(folder, placed.parent)
            _relocate(placed, installed, str(prefix or f"${{CMAKE_CURRENT_LIST_DIR}}/{up}"), libdir)
    (folder / MANIFEST).parent.mkdir(parents=True, exist_ok=True)
    (folder / MANIFEST).write_text(json.dumps(manifest, indent=2, sort_keys=True) + "\n", "utf-8")


def replace_folder(staged: Path, folder: Path, inner: PurePosixPath) -> None:
    """Put `staged` at `inner` in `folder`, which only ever replaces an earlier build."""
    with FileLock(cache_folder() / "fatwood-work" / f"{short_key(folder)}.lock"):
        if os.path.lexists(folder) and not any(folder.glob(f"**/{MANIFEST}")):
            summary = f"{folder} exists, and fatwood did not make it"
            raise InputError.of("bad-setting", summary, "Move it away, or name another `--out`.")
        with replacing(folder) as new:
            shutil.copytree(staged, new / inner, symlinks=True, dirs_exist_ok=True)


def install_over(staged: Path, prefix: Path) -> None:
    """Add the files to a folder that others share. The manifest comes last."""
    files = [path for path in staged.rglob("*") if path.is_symlink() or path.is_file()]
    for file in sorted(files, key=lambda path: (path == staged / MANIFEST, path)):
        with appearing(prefix / file.relative_to(staged)) as partial:
            shutil.copy2(file, partial, follow_symlinks=False)


def _relocate(file: Path, installed: Path, prefix: str, libdir: str) -> None:
    text = file.read_text(encoding="utf-8", errors="surrogateescape")
    text = text.replace(f"{installed}/lib/", f"{prefix}/{libdir}/").replace(str(installed), prefix)
    text = _LIB_FOLDER.sub(lambda _: f"/{libdir}", text)
    file.write_text(text, encoding="utf-8", errors="surrogateescape")
