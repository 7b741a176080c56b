"""The cache on disk: entries by key, written atomically, verified on reading, bounded in size.

An entry is one zstd stream: the header's length and SHA-256, the header, then each file.
One that came from a shared cache may end after its header.
"""

import contextlib
import hashlib
import os
import shutil
import time
from collections.abc import Iterable, Iterator, Mapping
from compression import zstd
from pathlib import Path
from typing import IO

import msgspec

from fatwood.folders import appearing

DEFAULT_LIMIT_BYTES = 20 * 2**30
_BLOCK_BYTES = 2**20
_MAX_HEADER_BYTES = 2**28
_ABANDONED_SECONDS = 3600


class Entry(msgspec.Struct, frozen=True):
    key: str
    note: bytes  # whatever the writer wants back without unpacking the files
    files: dict[str, tuple[int, str]]  # the size and SHA-256 of each


def digest_of(*parts: object) -> str:
    """A key for strings, numbers, and lists and dicts of them."""
    return hashlib.sha256(ascii(parts).encode()).hexdigest()


def digest_file(path: Path | str) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


class Store:
    """`opened`, `consult`, `bring` and `share` do something only in a `SharedStore`."""

    def __init__(self, cache: Path) -> None:
        self.cache = cache
        self.folder = cache / "fatwood-store-1"
        self.write_error: OSError | None = None

    @property
    def publishes(self) -> bool:
        """Whether `share` writes to a shared cache."""
        return False

    def opened(self) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()

    async def consult(self, key: str) -> None:
        """If the entry is not here, `bring` it."""

    def bring(self, key: str) -> bool:
        """Let `find` give the shared cache's entry. False if that has none."""
        return False

    def share(self, key: str) -> None:
        """Copy the entry to the shared cache, in the background."""

    def find(self, key: str) -> Entry | None:
        """An entry's header. Its files are verified when they are unpacked."""
        if entry := read_entry(self.path(key), key):
            with contextlib.suppress(OSError):
                os.utime(self.path(key))
        return entry

    def is_whole(self, key: str) -> bool:
        """Whether more than the entry's header is here."""
        with _reading(self.path(key)) as stream:
            if stream:
                sizes = [size for size, _ in _read_header(stream, key).files.values()]
                return not any(sizes) or bool(stream.read(1))
        return False

    def unpack(self, entry: Entry, folder: Path) -> bool:
        """False if the entry is damaged, gone or replaced; the files are then of no use."""
        with _reading(self.path(entry.key)) as stream:
            if stream and _read_header(stream, entry.key).files == entry.files:
                for name, (size, digest) in entry.files.items():
                    _copy_verified(stream, folder / Path(name).name, size, digest)
                return True
        return False

    def put(self, key: str, note: bytes = b"", files: Mapping[str, Path] | None = None) -> Entry:
        """A cache that cannot be written costs time, not the build: see `write_error`."""
        files = files or {}
        entry = describe(key, note, files)
        with contextlib.ExitStack() as stack:
            sources = [stack.enter_context(path.open("rb")) for path in files.values()]
            try:
                with appearing(self.path(key)) as partial:
                    write_entry(partial, entry, sources)
            except OSError as error:
                self.write_error = error
        return entry

    def sizes(self) -> list[int]:
        return [status.st_size for _, status in self._listing()]

    def prune(self, limit_bytes: int) -> int:
        """Remove the entries used longest ago, and return the bytes freed."""
        kept = freed = 0
        for path, status in sorted(self._listing(), key=lambda item: -item[1].st_mtime):
            if path.suffix == ".partial":
                wanted = time.time() - status.st_mtime < _ABANDONED_SECONDS
            else:
                kept += status.st_size
                wanted = kept <= limit_bytes
            if not wanted:
                path.unlink(missing_ok=True)
                freed += status.st_size
        return freed

    def path(self, key: str) -> Path:
        return self.folder / key[:2] / key

    def _listing(self) -> Iterator[tuple[Path, os.stat_result]]:
        for path in self.folder.glob("??/*"):
            with contextlib.suppress(FileNotFoundError):
                yield path, path.stat()


def describe(key: str, note: bytes, files: Mapping[str, Path]) -> Entry:
    return Entry(key, note, {n: (p.stat().st_size, digest_file(p)) for n, p in files.items()})


def write_entry(path: Path, entry: Entry, sources: Iterable[IO[bytes]]) -> None:
    header = msgspec.msgpack.encode(entry)
    with zstd.open(path, "wb", level=1) as stream:
        stream.write(len(header).to_bytes(8) + hashlib.sha256(header).digest() + header)
        for source in sources:
            shutil.copyfileobj(source, stream, _BLOCK_BYTES)


def read_entry(path: Path, key: str) -> Entry | None:
    with _reading(path) as stream:
        if stream:
            return _read_header(stream, key)
    return None


class _DamagedError(Exception):
    pass


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[zstd.ZstdFile | None]:
    """Damage ends the block quietly, and removes the entry."""
    try:
        file = path.open("rb")
    except OSError:
        yield None
        return
    try:
        with file, zstd.open(file) as stream:
            yield stream
    except _DamagedError, EOFError, zstd.ZstdError, msgspec.DecodeError:
        with contextlib.suppress(OSError):
            path.unlink()


def _read_header(stream: zstd.ZstdFile, key: str) -> Entry:
    size, digest = int.from_bytes(stream.read(8)), stream.read(32)
    header = stream.read(min(size, _MAX_HEADER_BYTES))
    if hashlib.sha256(header).digest() != digest:
        raise _DamagedError
    entry = msgspec.msgpack.decode(header, type=Entry)
    if entry.key != key:
        raise _DamagedError
    return entry


def _copy_verified(stream: zstd.ZstdFile, path: Path, size: int, digest: str) -> None:
    hasher = hashlib.sha256()
    with path.open("wb") as file:
        while block := stream.read(min(size, _BLOCK_BYTES)) if size else b"":
            hasher.update(block)
            file.write(block)
            size -= len(block)
    if hasher.hexdigest() != digest:
        raise _DamagedError
