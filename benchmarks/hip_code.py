"""Reads the AMD machine code in an object file, to compare two builds of it."""

import hashlib
import io
import re
from pathlib import Path

from elftools.elf.elffile import ELFFile


def machine_code(path: Path) -> list[str]:
    """A digest of the instructions and the metadata for each target. It must not be compressed."""
    with path.open("rb") as file:
        bundle = ELFFile(file).get_section_by_name(".hip_fatbin").data()
    starts = (found.start() for found in re.finditer(b"\x7fELF", bundle))
    return sorted(_digest(ELFFile(io.BytesIO(bundle[start:]))) for start in starts)


def _digest(code: ELFFile) -> str:
    sections = (code.get_section_by_name(name).data() for name in (".text", ".note"))
    return hashlib.sha256(b"".join(sections)).hexdigest()
