"""Lists the AMD GPU code in clang offload bundles, plain or compressed (CCOB).

The format is at https://clang.llvm.org/docs/ClangOffloadBundler.html.
"""

import re
import struct
import zlib
from collections.abc import Iterator
from compression.zstd import DecompressionParameter, ZstdDecompressor, ZstdError
from dataclasses import replace
from mmap import mmap

from fatwood.artifacts.gpucode import GpuCode

BUNDLE_MAGIC = "__CLANG_OFFLOAD_BUNDLE__"

_START = re.compile(BUNDLE_MAGIC.encode() + rb"|CCOB(?P<version>[\1-\3])\0(?P<zstd>[\0\1])\0")
_COUNT = struct.Struct(f"<{len(BUNDLE_MAGIC)}xQ")
_ENTRY = struct.Struct("<QQQ")  # offset, size, length of the id that follows
# By version: the size of the whole, which version 1 lacks, and the size once decompressed.
_COMPRESSED = {1: struct.Struct("<8xI8x"), 2: struct.Struct("<8xII8x"), 3: struct.Struct("<8xQQ8x")}
_MAX_TABLE_BYTES = 2**15
_CHUNK_BYTES = 2**10  # small, as zstd can grow its input 30,000 times over


def parse_bundles(data: bytes | mmap, start: int, end: int) -> Iterator[GpuCode]:
    """Read a section in which the linker has joined one bundle for each object."""
    while match := _START.search(data, start, end):
        if match["version"]:
            code, size = _parse_compressed(data, match, end)
        else:
            code, size = _parse_table(data, match.start())
        start = match.start() + size
        if start > end:
            raise ValueError("an offload bundle does not fit its section")
        yield from code


def parse_gfx(entry_id: str) -> str | None:
    """`gfx90a` for `hipv4-amdgcn-amd-amdhsa--gfx90a:xnack-`; None for the host's entry."""
    match = re.search(r"gfx[\w-]+|amdgcnspirv", entry_id, re.ASCII)
    return match[0] if match else None


def _parse_table(data: bytes | mmap, start: int) -> tuple[list[GpuCode], int]:
    (count,) = _COUNT.unpack_from(data, start)
    code, position, bundle_bytes = [], _COUNT.size, 0
    for _ in range(count):
        offset, size, id_bytes = _ENTRY.unpack_from(data, start + position)
        position += _ENTRY.size + id_bytes
        if position > _MAX_TABLE_BYTES:
            raise ValueError("an offload bundle's table is damaged")
        if gfx := parse_gfx(data[start + position - id_bytes : start + position].decode("ascii")):
            code.append(GpuCode(gfx, size))
        bundle_bytes = max(bundle_bytes, offset + size)
    return code, max(bundle_bytes, position)


def _parse_compressed(
    data: bytes | mmap, match: re.Match[bytes], end: int
) -> tuple[list[GpuCode], int]:
    header = _COMPRESSED[ord(match["version"])]
    *stated, plain_bytes = header.unpack_from(data, match.start())
    body = match.start() + header.size
    table, stop = b"", body
    for piece, stop in _decompress(data, body, end, zstd=match["zstd"] == b"\1"):
        table += piece[: _MAX_TABLE_BYTES - len(table)]
        if stated and len(table) == _MAX_TABLE_BYTES:
            stop = match.start() + stated[0]
            break
    if stop <= body:
        raise ValueError("a compressed offload bundle is empty")
    code, bundle_bytes = _parse_table(table, 0)
    if bundle_bytes > plain_bytes:
        raise ValueError("a compressed offload bundle does not hold what its table lists")
    # All targets share one stream, so each is given its share of the stored size.
    stored = stop - match.start()
    return [replace(c, size_bytes=c.size_bytes * stored // plain_bytes) for c in code], stored


def _decompress(
    data: bytes | mmap, start: int, end: int, *, zstd: bool
) -> Iterator[tuple[bytes, int]]:
    """Pieces of output, each with the position that the input has reached."""
    any_window: dict[int, int] = {DecompressionParameter.window_log_max: 31}
    stream = ZstdDecompressor(options=any_window) if zstd else zlib.decompressobj()
    try:
        while not stream.eof and start < end:
            chunk = data[start : min(start + _CHUNK_BYTES, end)]
            piece = stream.decompress(chunk)
            start += len(chunk) - len(stream.unused_data)
            yield piece, start
    except (zlib.error, ZstdError) as error:
        raise ValueError(f"a compressed offload bundle is damaged ({error})") from error
