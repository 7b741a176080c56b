"""Hashes a tree. Files that have not changed since the last time are not read again."""

import hashlib
import os
import stat
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import msgspec

from fatwood.folders import appearing, cache_folder
from fatwood.machine.kept import short_key
from fatwood.recipes.trees import CODE_SUFFIXES, Stamp, Tree, link_in_copy, stamp_of

# File times are coarse: a file this young could change again and keep its stamp.
_SETTLED_NS = 2 * 10**9


def memo_folder() -> Path:
    return cache_folder() / "fatwood-sources"


def hash_tree(tree: Tree) -> str:
    """Covers names, contents, the executable bit and git's state, but not where the tree lies."""
    memo = memo_folder() / f"{short_key(tree.root)}.msgpack"
    known, settled_ns = _read_memo(memo), time.time_ns() - _SETTLED_NS
    seen: dict[Stamp, bytes] = {}

    def content(path: str | Path, stamp: Stamp) -> bytes:
        if not (digest := known.get(stamp)):
            with open(path, "rb") as file:
                digest = hashlib.file_digest(file, "sha256").digest()
        if stamp[1] < settled_ns:
            seen[stamp] = digest
        return digest

    parts: list[object] = [
        sorted((str(one.root.relative_to(tree.root)), one.state()) for one in tree.checkouts)
    ]
    for entry in tree.entries:
        path = f"{tree.root}/{entry.name}"
        if stat.S_ISREG(entry.mode):
            parts.append((entry.name, entry.mode & stat.S_IXUSR, content(path, entry.stamp)))
        elif stat.S_ISLNK(entry.mode):
            end = link_in_copy(Path(path), tree.root)
            if end.is_absolute():
                outside = [(name, content(f, stamp_of(f.stat()))) for name, f in _code_at(end)]
                parts.append((entry.name, sorted(outside)))
            else:
                parts.append((entry.name, str(end)))
    if seen != known:
        _write_memo(memo, seen)
    return hashlib.sha256(ascii(parts).encode()).hexdigest()


def _code_at(end: Path) -> Iterator[tuple[str, Path]]:
    """What counts behind a link that leaves the tree. A linked folder is often a data set."""
    if end.is_file():
        yield "", end
    for folder, _, names in os.walk(end):
        for path in (Path(folder, name) for name in names if name.endswith(CODE_SUFFIXES)):
            if path.is_file():
                yield str(path.relative_to(end)), path


def _read_memo(memo: Path) -> dict[Stamp, bytes]:
    with suppress(OSError, msgspec.DecodeError):
        return msgspec.msgpack.decode(memo.read_bytes(), type=dict[Stamp, bytes])
    return {}


def _write_memo(memo: Path, digests: dict[Stamp, bytes]) -> None:
    with suppress(OSError), appearing(memo) as partial:  # It only saves time.
        partial.write_bytes(msgspec.msgpack.encode(digests))
