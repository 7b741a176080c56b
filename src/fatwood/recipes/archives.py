"""Unpacks tar and zip archives, which can never write outside their folder.

tarfile's own filters would not do, as zipfile has none.
"""

import hashlib
import lzma
import os
import shutil
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from compression import zstd
from dataclasses import dataclass
from errno import EEXIST, EINVAL, EISDIR, ELOOP, ENAMETOOLONG, ENOENT, ENOTDIR
from pathlib import Path, PurePosixPath
from typing import IO

from fatwood.errors import InputError
from fatwood.folders import home_folder
from fatwood.machine.kept import kept_folder

MAX_FILES = 500_000
MAX_BYTES = 16 * 2**30
SUFFIXES = (".zip", ".tar", ".tgz", ".tbz2", ".txz", ".gz", ".bz2", ".xz", ".zst")

_DAMAGE = (
    *(tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, zstd.ZstdError),
    *(EOFError, ValueError, RuntimeError, OverflowError),
)
# The system errors that are the archive's fault. Those of gzip and bz2 have no number.
_DAMAGE_NUMBERS = (None, EEXIST, EINVAL, EISDIR, ELOOP, ENAMETOOLONG, ENOENT, ENOTDIR)


@dataclass(frozen=True)
class _Member:
    name: str
    mode: int  # with the file type, as `stat` gives it
    size: int = 0
    content: IO[bytes] | None = None
    link: str = ""  # where a symbolic link points, or which earlier member a hard link repeats


def archive_folder(sha256: str) -> Path:
    """Where the archive with this hash is, or will be, kept unpacked."""
    return home_folder() / "downloads/archives" / sha256


def keep_archive(archive: Path) -> Path:
    """Unpack it once, and return its `archive_folder`."""
    with archive.open("rb") as file:
        sha256 = hashlib.file_digest(file, "sha256").hexdigest()
    return kept_folder(archive_folder(sha256), lambda folder: extract(archive, folder / "tree"))


def archive_root(folder: Path) -> Path:
    """The tree in an `archive_folder`, below the one folder that archives usually start with."""
    tops = [top for top in (folder / "tree").iterdir() if not top.name.startswith(("__MAC", "._"))]
    return tops[0] if len(tops) == 1 and tops[0].is_dir() else folder / "tree"


def extract(archive: Path, into: Path) -> None:
    into.mkdir()
    try:
        with archive.open("rb") as file:
            magic = file.read(4)
            file.seek(0)
            members = _zip_members(file) if magic.startswith(b"PK") else _tar_members(file)
            _write_all(members, into.resolve())
    except (*_DAMAGE, OSError) as error:
        if isinstance(error, OSError) and error.errno not in _DAMAGE_NUMBERS:
            raise
        reason = " ".join(str(error).split())[:300] or "it ends early"
        raise InputError.of(
            "bad-archive",
            f"Cannot unpack {archive.name}: {reason}",
            "Give a complete tar or zip archive of a project's source; download it again.",
        ) from error


def _write_all(members: Iterator[_Member], into: Path) -> None:
    links, total_bytes = {}, 0
    for count, member in enumerate(members):
        total_bytes += member.size
        if count >= MAX_FILES or total_bytes > MAX_BYTES:
            raise ValueError(f"it holds over {MAX_FILES:,} files or {MAX_BYTES // 2**30} GiB")
        path = _inside(into, member.name)
        (path if stat.S_ISDIR(member.mode) else path.parent).mkdir(parents=True, exist_ok=True)
        if stat.S_ISLNK(member.mode):
            links[path] = member.link
        elif stat.S_ISREG(member.mode):
            with member.content or _inside(into, member.link).open("rb") as content:
                path.unlink(missing_ok=True)
                with path.open("wb") as file:
                    shutil.copyfileobj(content, file)
                    total_bytes += file.tell() - member.size
            path.chmod(0o755 if member.mode & stat.S_IXUSR else 0o644)
    # Links come last, when all folders exist, so nothing is ever written through one.
    for path, link in links.items():
        path.symlink_to(link)
    for path in links:
        if not Path(os.path.realpath(path)).is_relative_to(into):
            raise ValueError(f"the link `{path.relative_to(into)}` points outside it")


def _inside(folder: Path, name: str) -> Path:
    path = PurePosixPath(name)
    if path.is_absolute() or ".." in path.parts:
        raise ValueError(f"`{name}` lies outside it")
    return folder / path


def _tar_members(file: IO[bytes]) -> Iterator[_Member]:
    if not tarfile.is_tarfile(file):
        raise ValueError("it is not a tar or zip archive")
    with tarfile.open(fileobj=file) as tar:
        for info in tar:
            if info.isreg():
                yield _Member(info.name, stat.S_IFREG | info.mode, info.size, tar.extractfile(info))
            elif info.isdir():
                yield _Member(info.name, stat.S_IFDIR)
            elif info.issym() or info.islnk():
                kind = stat.S_IFLNK if info.issym() else stat.S_IFREG
                yield _Member(info.name, kind | info.mode, link=info.linkname)
        tar.fileobj.read(2**20)  # The checksum follows the padding, where tarfile stops.


def _zip_members(file: IO[bytes]) -> Iterator[_Member]:
    with zipfile.ZipFile(file) as archive:
        for info in archive.infolist():
            name = info.filename.replace("\\", "/")  # as PowerShell 5 writes them
            mode = info.external_attr >> 16
            if name.endswith("/"):
                yield _Member(name, stat.S_IFDIR)
            elif stat.S_ISLNK(mode):
                yield _Member(name, mode, link=os.fsdecode(archive.open(info).read(4096)))
            else:
                regular = stat.S_IFREG | stat.S_IMODE(mode)
                yield _Member(name, regular, info.file_size, archive.open(info))
