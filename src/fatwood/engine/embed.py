"""Puts a bundle of GPU code into a host object that clang compiled with an empty one.

That lets the host side be compiled once, beside the device side, for any choice of targets.
objcopy would refuse the object of a file without kernels, which has no section for a bundle.
It runs once for each file, so it keeps to the standard library.
Arguments: the host object, the bundle, and the object to write.
"""

import struct
import sys

_SECTION = b".hip_fatbin\0"
_ALIGNMENT = 4096
_FILE_HEADER = struct.Struct("<40xQ12xHH")  # where the sections' headers are, how many, their names
_SECTION_HEADER = struct.Struct("<I20xQQI20x")  # name, offset, size, link
_PLACE, _PLACE_OFFSET = struct.Struct("<QQ"), 24
_SEE_FIRST_HEADER = 0xFFFF


def embedded(host: bytes, bundle: bytes) -> bytes:
    """The bundle goes to the end of the file, and the section's header is pointed at it."""
    if not host.startswith(b"\x7fELF\2\1"):
        raise ValueError("the host object is not a 64-bit little-endian ELF file")
    table, count, names_index = _FILE_HEADER.unpack_from(host)
    _, _, large_count, large_index = _SECTION_HEADER.unpack_from(host, table)
    size = _SECTION_HEADER.size
    headers = [*_SECTION_HEADER.iter_unpack(host[table : table + size * (count or large_count)])]
    names = headers[large_index if names_index == _SEE_FIRST_HEADER else names_index][1]
    for index, (name, *_) in enumerate(headers):
        if host.startswith(_SECTION, names + name):
            padded = bytearray(host + bytes(-len(host) % _ALIGNMENT))
            _PLACE.pack_into(padded, table + size * index + _PLACE_OFFSET, len(padded), len(bundle))
            return bytes(padded + bundle)
    return host


def main() -> None:
    with open(sys.argv[1], "rb") as host, open(sys.argv[2], "rb") as bundle:
        made = embedded(host.read(), bundle.read())
    with open(sys.argv[3], "wb") as output:
        output.write(made)


if __name__ == "__main__":
    main()
