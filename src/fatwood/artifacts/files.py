"""Reads a file's text or digest, and puts a folder in place whole."""

import contextlib
import hashlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

from fatwood.tomlfile import MAX_FILE_BYTES


def read_text(path: Path) -> str:
    """The start of a file that is only searched; empty if there is no such file."""
    if not path.is_file():
        return ""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        return file.read(MAX_FILE_BYTES)


def file_digest(path: Path, algorithm: str = "sha256") -> str:
    with path.open("rb") as file:
        # Else a system in FIPS mode refuses the MD5 that a deb lists.
        digest = hashlib.file_digest(file, lambda: hashlib.new(algorithm, usedforsecurity=False))
    return digest.hexdigest()


@contextlib.contextmanager
def replacing(folder: Path) -> Iterator[Path]:
    """An empty folder to fill, which takes the place of `folder` if the block ends well."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(".partial", ".", folder.parent) as work:
        (new := Path(work, "new")).mkdir()
        yield new
        if os.path.lexists(folder):
            folder.rename(Path(work, "old"))
        new.rename(folder)
