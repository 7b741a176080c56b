"""Finds a whole cuDNN, and copies it into a libtorch with its chains of links."""

import os
import re
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from fatwood.errors import RefusedError

# libcudnn loads these by name as it runs, so no linker or loader notices that one is missing.
_PARTS = {
    8: "ops_infer ops_train cnn_infer cnn_train adv_infer adv_train",
    9: "graph ops cnn adv heuristic engines_precompiled engines_runtime_compiled",
}
_FIX = "Install all of cuDNN, set `CUDNN_ROOT_DIR` to a whole one, or pass `--without cudnn`."


@dataclass(frozen=True)
class Cudnn:
    folder: Path
    major: int


def find_cudnn(folders: Sequence[Path], major: int | None = None) -> Cudnn:
    """The first, as a linker would take it. Raises RefusedError unless that one is whole."""
    for folder in folders:
        if not (found := major or _linked_major(folder)):
            continue
        if not (folder / f"libcudnn.so.{found}").is_file():
            continue
        parts = (f"libcudnn_{part}.so.{found}" for part in _PARTS.get(found, "").split())
        if missing := [name for name in parts if not (folder / name).is_file()]:
            summary = f"The cuDNN in {folder} lacks {', '.join(missing)}"
            raise RefusedError.of("missing-library", summary, _FIX)
        return Cudnn(folder, found)
    summary = f"cuDNN is to be bundled, and there is no libcudnn.so.{major or 'N'}"
    raise RefusedError.of("missing-library", summary, _FIX, *(f"not in {one}" for one in folders))


def bundle_cudnn(cudnn: Cudnn, into: Path) -> None:
    """Each library once. Links become relative, whatever detour they took, as via /etc."""
    named = [path for path in cudnn.folder.glob("libcudnn*.so*") if path.is_file()]
    files = {path.resolve() for path in named if path.name.endswith(f".so.{cudnn.major}")}
    links = {path.name: path for path in named if path.resolve() in files}
    for name in (*links, *(file.name for file in files)):
        (into / name).unlink(missing_ok=True)
    for file in files:
        shutil.copy(file, into / file.name)
    for name, link in links.items():
        if name != link.resolve().name:
            hop = os.readlink(link)
            (into / name).symlink_to(hop if hop in links else link.resolve().name)


def _linked_major(folder: Path) -> int | None:
    """That of libcudnn.so, or the newest: NVIDIA's wheels have no such link."""
    names = [(folder / "libcudnn.so").resolve(), *folder.glob("libcudnn.so.*")]
    found = [re.match(r"libcudnn\.so\.(\d+)", path.name) for path in names]
    return (
        int(found[0][1]) if found[0] else max((int(one[1]) for one in found if one), default=None)
    )
