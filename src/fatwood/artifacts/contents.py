"""Gathers the binaries of a wheel, a folder or a single file."""

import itertools
import re
import tempfile
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
from packaging.tags import Tag, parse_tag

from fatwood.artifacts.binary import Binary, read_binary
from fatwood.artifacts.wheelfile import (
    SplitEntry,
    extract_binary,
    is_torch_requirement,
    open_wheel,
    read_dist_info,
    read_manifest,
    read_requirements,
    read_split,
)
from fatwood.errors import InputError

MAX_FOLDER_ENTRIES = 200_000

_FIX = "Give a wheel, a Linux library or object file, or a libtorch folder."


@dataclass(frozen=True)
class Contents:
    kind: str  # wheel, folder, library, program or object
    binaries: tuple[Binary, ...]
    tags: frozenset[Tag] = frozenset()
    torch_requirements: tuple[Requirement, ...] = ()
    manifest: dict[str, Any] | None = None
    split: SplitEntry | None = None


def read_contents(path: Path) -> Contents:
    try:
        if path.is_dir():
            return _read_folder(path)
        if not path.is_file():
            raise _unreadable(path, "it is not a file" if path.exists() else "it does not exist")
        if binary := read_binary(path):
            return Contents(binary.kind, (binary,))
        if path.suffix.lower() == ".whl" or zipfile.is_zipfile(path):
            return _read_wheel(path)
    except (PermissionError, NotADirectoryError) as error:
        raise _unreadable(path, str(error)) from error
    raise _unreadable(path, "it is neither a wheel nor an ELF file for a CPU")


def read_folder_binaries(folder: Path) -> tuple[Binary, ...]:
    """Each file once, however many links lead to it."""
    paths = list(itertools.islice(folder.rglob("*"), MAX_FOLDER_ENTRIES + 1))
    if len(paths) > MAX_FOLDER_ENTRIES:
        raise _unreadable(folder, f"it holds more than {MAX_FOLDER_ENTRIES} files")
    files = {path.resolve(): path for path in sorted(paths, reverse=True) if path.is_file()}
    read = (read_binary(p, p.relative_to(folder).as_posix()) for p in sorted(files.values()))
    return tuple(filter(None, read))


def _read_folder(folder: Path) -> Contents:
    if binaries := read_folder_binaries(folder):
        return Contents("folder", binaries)
    raise _unreadable(folder, "it holds no Linux library")


def _read_wheel(path: Path) -> Contents:
    with open_wheel(path) as archive, tempfile.TemporaryDirectory(prefix="fatwood-") as work:
        tags = _read_tags(archive)
        members = sorted(archive.infolist(), key=lambda member: member.filename)
        read = (extract_binary(archive, member, Path(work, "member")) for member in members)
        return Contents(
            "wheel",
            tuple(filter(None, read)),
            tags,
            tuple(filter(is_torch_requirement, read_requirements(archive))),
            read_manifest(path),
            read_split(path),
        )


def _read_tags(archive: zipfile.ZipFile) -> frozenset[Tag]:
    text = (read_dist_info(archive, "WHEEL") or b"").decode(errors="replace")
    lines = re.findall(r"(?m)^Tag: *([\w.]+-[\w.]+-[\w.]+)\s*$", text)
    return frozenset(tag for line in lines for tag in parse_tag(line))


def _unreadable(path: Path, reason: str) -> InputError:
    return InputError.of("bad-file", f"Cannot inspect {path}: {reason}", _FIX)
