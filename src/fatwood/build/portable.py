"""What lets one user's finished wheel serve another, whose folders have other names."""

import os
import re
import zipfile
from collections.abc import Iterable
from pathlib import Path

import pyproject_hooks

import fatwood
from fatwood.build.compilation import Compilation
from fatwood.engine.paths import PathMap
from fatwood.engine.witness import Witness
from fatwood.folders import home_folder

# They say who builds and where. Libraries read them to find programs, settings and room.
_PERSONAL = re.compile(
    r"PATH|HOME|USER|USERNAME|LOGNAME|LNAME|PWD|SHELL|TMPDIR|TEMP|TMP|TERM|COLUMNS|LINES"
    r"|VIRTUAL_ENV|XDG_\w+|\w*_PROXY|\w*_proxy"
)
_SYSTEM_FOLDERS = ("/", "/usr", "/usr/local")
_BLOCK_BYTES = 2**22
_LONGEST_PATH_BYTES = 4096


def portable_paths(build: Compilation) -> PathMap:
    target = build.plan.target
    folders = {
        "home": home_folder(),
        "program": Path(fatwood.__file__).parent,
        "hooks": Path(pyproject_hooks.__file__).parent,
        "environment": target.python.parent.parent,
        "python": target.python_include.parent.parent,
        "packages": build.plan.torch.root.parent,
        **{f"toolchain{n}": folder for n, folder in enumerate(build.toolchain.folders)},
    }
    roots = {str(folder): f"/fatwood/{name}" for name, folder in folders.items()}
    return PathMap({real: fixed for real, fixed in roots.items() if real not in _SYSTEM_FOLDERS})


def portable_variables(read: Iterable[str], read_by_project: Iterable[str]) -> list[str]:
    return sorted({*read_by_project, *(name for name in read if not _PERSONAL.fullmatch(name))})


def portable_witness(witness: Witness, paths: PathMap) -> Witness:
    """Build requirements are left out: the reader of a finished wheel never installs them."""
    overlays = f"{home_folder()}/overlays/"

    def fixed(names: Iterable[str]) -> list[str]:
        return [paths.fixed(name) for name in names if not name.startswith(overlays)]

    found = {name: digest for path, digest in witness.found.items() for name in fixed([path])}
    return Witness(fixed(witness.folders), witness.names, fixed(witness.paths), found)


def mentioned_folders(wheel: Path, paths: PathMap) -> dict[str, str]:
    """The real folders that the wheel spells out, by fixed name. It suits only those."""
    if not paths.roots:
        return {}
    mentioned = {}
    with zipfile.ZipFile(wheel) as archive:
        for member in archive.infolist():
            with archive.open(member) as file:
                text = b""
                while block := file.read(_BLOCK_BYTES):
                    text = text[-_LONGEST_PATH_BYTES:] + block
                    for real, fixed in paths.roots.items():
                        if os.fsencode(real) in text:
                            mentioned[fixed] = real
    return mentioned
