"""Compares the code in two wheels: kernels by their SASS, host code by its functions."""

import hashlib
import re
import sys
import tempfile
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from elftools.elf.elffile import ELFFile

from fatwood.folders import home_folder
from fatwood.machine.arch import Arch
from fatwood.machine.kept import kept_folder
from fatwood.machine.packages import install_packages
from fatwood.processes import run

_PRIVATE_NAME = re.compile(r"(\d+)(?=_GLOBAL__N_|_INTERNAL_)")


@dataclass(frozen=True)
class Difference:
    """The first wheel against the second."""

    kernels: int
    changed: list[str]
    added: list[str]
    missing: list[str]
    host_functions: int
    host_resized: list[str]
    host_added: list[str]
    host_missing: list[str]
    initialisers: tuple[int, int]


def cuobjdump() -> Path:
    def fill(folder: Path) -> None:
        tools = ["nvidia-cuda-cuobjdump", "nvidia-cuda-nvdisasm"]
        install_packages(tools, python=Path(sys.executable), into=folder)

    return next(kept_folder(home_folder() / "disassembler", fill).rglob("bin/cuobjdump"))


def kernels(library: Path, archs: Sequence[Arch]) -> dict[str, str]:
    """A digest of each kernel's SASS."""
    tool, found = cuobjdump(), {}
    for arch in archs:
        listing = run([tool, "-sass", "-arch", str(arch), library], env={"PATH": str(tool.parent)})
        for name, body in re.findall(r"Function : (\S+)\n((?:.+\n)+)", listing.stdout):
            encoded = "".join(re.findall(r"/\* 0x(\w{16}) \*/", body))
            found[f"{library.name} {arch} {_without_paths(name)}"] = hashlib.sha256(
                encoded.encode()
            ).hexdigest()
    return found


def compare_wheels(ours: Path, theirs: Path, archs: Sequence[Arch]) -> Difference:
    (gpu, host, starts), (their_gpu, their_host, their_starts) = (
        _read(w, archs) for w in (ours, theirs)
    )
    return Difference(
        len(gpu),
        *_differences(gpu, their_gpu),
        len(host),
        *_differences(host, their_host),
        (starts, their_starts),
    )


def _differences(ours: dict, theirs: dict) -> Iterator[list[str]]:
    yield sorted(name for name in ours.keys() & theirs.keys() if ours[name] != theirs[name])
    yield sorted(ours.keys() - theirs.keys())
    yield sorted(theirs.keys() - ours.keys())


def _read(wheel: Path, archs: Sequence[Arch]) -> tuple[dict[str, str], dict[str, int], int]:
    gpu, host, initialisers = {}, {}, 0
    with tempfile.TemporaryDirectory() as folder, zipfile.ZipFile(wheel) as archive:
        for member in (name for name in archive.namelist() if name.endswith(".so")):
            library = Path(archive.extract(member, folder))
            gpu |= kernels(library, archs)
            functions, starts = host_code(library)
            host, initialisers = host | functions, initialisers + starts
    return gpu, host, initialisers


def host_code(binary: Path) -> tuple[dict[str, int], int]:
    """The size of each function, and the number of initialisers."""
    with binary.open("rb") as file:
        elf = ELFFile(file)
        # A stripped library still lists the functions that it exports.
        table = elf.get_section_by_name(".symtab") or elf.get_section_by_name(".dynsym")
        functions = {
            f"{binary.name} {_without_paths(symbol.name)}": symbol["st_size"]
            for symbol in (table.iter_symbols() if table else ())
            if symbol["st_info"]["type"] == "STT_FUNC" and symbol["st_size"]
        }
        starts = elf.get_section_by_name(".init_array")
        return functions, starts.data_size // 8 if starts else 0


def _without_paths(name: str) -> str:
    """nvcc names private things after a hash of the file's path, or after its temporary file."""
    while match := _PRIVATE_NAME.search(name):
        digits = match[1][-2:]  # The length of such a name; any digits before it are not.
        name = f"{name[: match.end() - len(digits)]}<private>{name[match.end() + int(digits) :]}"
    return re.sub(r"tmpxft_\w+|\.(?:part|isra|constprop|cold)\b.*", "", name)
