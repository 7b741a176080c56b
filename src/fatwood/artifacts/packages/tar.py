"""Writes a folder as a tar archive whose bytes depend on its contents alone."""

import gzip
import tarfile
from pathlib import Path, PurePosixPath

from fatwood.folders import appearing


def write_tar(root: Path, archive: Path, epoch: int, top: PurePosixPath | str = "") -> Path:
    """Only empty folders get entries: unpacking one replaces a link such as lib64 -> lib."""

    def plain(info: tarfile.TarInfo) -> tarfile.TarInfo:
        info.uid = info.gid = 0
        info.uname = info.gname = "root"
        info.mtime = epoch
        info.mode = 0o755 if info.mode & 0o100 else 0o644
        return info

    with (
        appearing(archive) as partial,
        partial.open("wb") as file,
        gzip.GzipFile("", "wb", 3, file, mtime=0) as packed,
        tarfile.open(fileobj=packed, mode="w") as tar,
    ):
        for path in sorted(root.rglob("*")):
            if path.is_symlink() or not path.is_dir() or not any(path.iterdir()):
                tar.add(path, Path(top, path.relative_to(root)), filter=plain)
    return archive
