"""Opens and reads wheels. It knows nothing of labels or of GPUs."""

import contextlib
import json
import re
import shutil
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
from packaging.metadata import parse_email
from packaging.requirements import InvalidRequirement, Requirement

from fatwood.artifacts.binary import ELF_MAGIC, Binary, read_binary
from fatwood.errors import InputError

MANIFEST_NAME = "fatwood.json"
CHUNK_BYTES = 2**20
MAX_UNPACKED_BYTES = 64 * 2**30
MAX_METADATA_BYTES = 64 * 2**20


class SplitEntry(msgspec.Struct, frozen=True):
    """The `split` entry in the manifest of each wheel that `--split-arch` makes."""

    base: str
    arch: str | None  # None in the base wheel
    packages: dict[str, str]  # those that were built together, by architecture
    cpu: bool  # whether the base wheel holds a CPU build


@contextlib.contextmanager
def open_wheel(path: Path) -> Iterator[zipfile.ZipFile]:
    """Damage that comes to light anywhere in the block becomes an InputError."""
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
                raise zipfile.BadZipFile(f"it unpacks to over {MAX_UNPACKED_BYTES // 2**30} GiB")
            if any(member.flag_bits & 1 for member in archive.infolist()):
                raise zipfile.BadZipFile("it is encrypted")
            yield archive
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError) as error:
        raise InputError.of(
            "bad-archive", f"Cannot read {path}: {error}", "Download or build it again."
        ) from error


def dist_info_folder(archive: zipfile.ZipFile) -> str:
    names = [n for n in archive.namelist() if re.fullmatch(r"[^/]+\.dist-info/METADATA", n)]
    if len(names) != 1:
        raise zipfile.BadZipFile(f"a wheel has one .dist-info/METADATA, and this has {len(names)}")
    return names[0].partition("/")[0]


def read_dist_info(archive: zipfile.ZipFile, file_name: str) -> bytes | None:
    name = f"{dist_info_folder(archive)}/{file_name}"
    if name not in archive.namelist():
        return None
    if archive.getinfo(name).file_size > MAX_METADATA_BYTES:
        raise zipfile.BadZipFile(f"{name} is larger than {MAX_METADATA_BYTES // 2**20} MiB")
    return archive.read(name)


def read_requirements(archive: zipfile.ZipFile) -> list[Requirement]:
    fields, _ = parse_email(read_dist_info(archive, "METADATA") or b"")
    return list(filter(None, map(parse_requirement, fields.get("requires_dist", ()))))


def parse_requirement(text: str) -> Requirement | None:
    """None for the malformed ones that old projects still carry."""
    try:
        return Requirement(text)
    except InvalidRequirement:
        return None


def is_torch_requirement(requirement: Requirement) -> bool:
    """Whether it is for torch, and applies without an extra."""
    return requirement.name.lower() == "torch" and "extra" not in str(requirement.marker)


def read_manifest(wheel: Path) -> dict[str, Any] | None:
    """What fatwood recorded when it built this wheel; None if it did not build it."""
    with open_wheel(wheel) as archive:
        text = read_dist_info(archive, MANIFEST_NAME)
        try:
            return None if text is None else dict(json.loads(text))
        except (ValueError, TypeError, RecursionError) as error:
            raise zipfile.BadZipFile(f"its {MANIFEST_NAME} is damaged") from error


def read_split(wheel: Path) -> SplitEntry | None:
    entry = (read_manifest(wheel) or {}).get("split")
    try:
        return None if entry is None else msgspec.convert(entry, SplitEntry)
    except msgspec.ValidationError as error:
        summary = f"Cannot read {wheel}: its {MANIFEST_NAME} is damaged"
        raise InputError.of("bad-archive", summary, "Download or build it again.") from error


def extract_binary(archive: zipfile.ZipFile, member: zipfile.ZipInfo, copy: Path) -> Binary | None:
    """If the member is a binary, write it to `copy` and read it: a ZIP stream cannot seek."""
    with archive.open(member) as source:
        if source.read(len(ELF_MAGIC)) != ELF_MAGIC:
            return None
        with copy.open("wb") as file:
            file.write(ELF_MAGIC)
            shutil.copyfileobj(source, file, CHUNK_BYTES)
    return read_binary(copy, member.filename)


def unpack_wheel(archive: zipfile.ZipFile, folder: Path) -> None:
    """Lay the wheel out as it would be in site-packages."""
    for member in archive.infolist():
        member.filename = re.sub(r"^[^/]+\.data/(?:pure|plat)lib/(?=.)", "", member.filename)
        path = Path(archive.extract(member, folder))
        if member.external_attr >> 16 & 0o100:
            path.chmod(0o755)
