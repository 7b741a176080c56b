"""Reads a log of any size as overlapping windows of bytes. It knows nothing of what logs say."""

import bz2
import contextlib
import gzip
import io
import lzma
import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from compression import zstd
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, cast

from fatwood.errors import InputError

MAX_LOG_BYTES = 4 * 2**30
BLOCK_BYTES = 2**20
# Longer than any message, so that one which straddles two blocks is whole in one window.
MARGIN_BYTES = 2**13

_UNPACKERS: dict[bytes, Callable[[Any], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"\xfd7zXZ": lzma.open,
    b"BZh9": bz2.open,
    b"\x28\xb5\x2f\xfd": zstd.open,
}
_ESCAPE = re.compile(rb"\x1b(?:\[[0-9;?]*[A-Za-z]|\][^\x07\x1b\n]{0,500}(?:\x07|\x1b\\)|\(B)")
# What web pages make of the escape character and of spaces.
_PASTED = (("\ufffd[", "\x1b["), ("\u241b", "\x1b"), ("\xa0", " "))


@dataclass(frozen=True)
class Window:
    """`text[start:end]` belongs to this window alone; the rest is context on either side."""

    text: bytes
    start: int
    end: int
    offset: int
    first_line: int

    def line_at(self, position: int) -> int:
        return self.first_line + self.text.count(b"\n", 0, position)


def read_blocks(log: Path | BinaryIO) -> Iterator[bytes]:
    """The log's bytes, unpacked. A stream is left open."""
    try:
        with contextlib.ExitStack() as stack:
            if isinstance(log, Path):
                _check_size(log.stat().st_size)
                log = stack.enter_context(log.open("rb"))
            file = io.BufferedReader(cast(io.RawIOBase, log))
            stack.callback(file.detach)
            yield from _gather(_unpack(file))
    except (OSError, zlib.error, lzma.LZMAError, zstd.ZstdError) as error:
        raise _unreadable(str(error)) from error


def split_windows(blocks: Iterable[bytes]) -> Iterator[Window]:
    text, start, offset, line = b"", 0, 0, 1
    for block in blocks:
        if len(text) > 4 * MARGIN_BYTES:
            yield Window(text, start, len(text) - MARGIN_BYTES, offset, line)
            done = len(text) - 2 * MARGIN_BYTES
            offset, line = offset + done, line + text.count(b"\n", 0, done)
            text, start = text[done:], MARGIN_BYTES
        text = _clean(text + block)
    yield Window(text, start, len(text), offset, line)


def unwrap(text: bytes) -> bytes:
    """Join each of the widest lines to the next, as they were before a terminal broke them.

    The line breaks move to the end of the joined line, so that line numbers stay true.
    """
    lines = text.decode(errors="replace").replace("\r\n", "\n").split("\n")
    width = max(map(len, lines))
    pieces, held = [], 0
    for line in lines:
        held += 1
        pieces.append(line)
        if len(line) < width:
            pieces.append("\n" * held)
            held = 0
    return "".join(pieces).encode()


def _unpack(file: io.BufferedReader[Any]) -> Any:
    head = file.peek()
    if head.startswith((b"PK\x03\x04", b"\x7fELF")):
        raise _unreadable("it is a zip archive or a binary file")
    packed = (unpack for magic, unpack in _UNPACKERS.items() if head.startswith(magic))
    unpack = next(packed, None)
    return unpack(file) if unpack else file


def _gather(file: io.BufferedIOBase) -> Iterator[bytes]:
    block, total = bytearray(), 0
    # A killed build leaves its compressed log without an end: what is there still counts.
    with contextlib.suppress(EOFError):
        while piece := file.read1(BLOCK_BYTES):
            block += piece
            total += len(piece)
            _check_size(total)
            if len(block) >= BLOCK_BYTES:
                yield bytes(block)
                block.clear()
    yield bytes(block)


def _clean(text: bytes) -> bytes:
    text = text.replace(b"\0", b"")
    if not text.isascii():
        for pasted, meant in _PASTED:
            text = text.replace(pasted.encode(), meant.encode())
    return _ESCAPE.sub(b"", text)


def _check_size(size_bytes: int) -> None:
    if size_bytes > MAX_LOG_BYTES:
        raise _unreadable(f"it is larger than {MAX_LOG_BYTES // 2**30} GiB")


def _unreadable(why: str) -> InputError:
    return InputError.of(
        "bad-file",
        f"Cannot read the log: {why}",
        "Give one text file, plain or packed with gzip, xz, bzip2 or zstd, or `-` for stdin.",
    )
