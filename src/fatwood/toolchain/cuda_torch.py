"""What an installed torch knows of CUDA, and which of CUDA's libraries came with it."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from packaging.version import Version

from fatwood.machine.arch import Arch
from fatwood.machine.target import Target, Torch, probe_built_archs
from fatwood.toolchain.cuda_toolkits import parse_archs, probe_library_types, read_header
from fatwood.toolchain.limits import read_limits

_TORCH_TABLES = {"gcc": "CUDA_GCC_VERSIONS", "clang": "CUDA_CLANG_VERSIONS"}


@dataclass(frozen=True)
class TorchCuda:
    """Each set is empty where this torch does not say."""

    torch: Torch
    accepted_archs: frozenset[Arch]  # in TORCH_CUDA_ARCH_LIST
    built_archs: frozenset[Arch]  # those that its own kernels were compiled for
    refused_compilers: Mapping[tuple[str, Version], Version]  # the oldest, by family and CUDA
    wheel_folders: tuple[Path, ...]
    library_types_used: Mapping[str, frozenset[str]]  # by the headers in those, for each part


def probe_torch_cuda(target: Target) -> TorchCuda | None:
    if not (torch := target.torch):
        return None
    builder = torch.root / "utils/cpp_extension.py"
    text = builder.read_text(encoding="utf-8") if builder.exists() else ""
    accepted = re.search(r"supported_arches = \[(.*?)\]", text, re.DOTALL)
    sites = dict.fromkeys((torch.root.parent, *target.import_path))
    folders = wheel_folders(sites, torch.cuda.major) if torch.cuda else ()
    return TorchCuda(
        torch=torch,
        accepted_archs=parse_archs(accepted[1] if accepted else ""),
        built_archs=probe_built_archs(torch),
        refused_compilers=_parse_compiler_bounds(text),
        wheel_folders=folders,
        library_types_used=_library_types_used(folders),
    )


def wheel_folders(sites: Iterable[Path], cuda_major: int) -> tuple[Path, ...]:
    """The folders, each with include/ and lib/, of NVIDIA's wheels for this CUDA."""
    folders = []
    for site in sites:
        for include in sorted(site.glob("nvidia/*/include")):
            # CUDA 13's wheels share nvidia/cu13. Others have a folder each, whatever their CUDA.
            name = include.parent.name
            wheels = site.glob(f"nvidia_{name}_cu{cuda_major}-*.dist-info")
            if name == f"cu{cuda_major}" or any(wheels):
                folders.append(include.parent.resolve())
    return tuple(dict.fromkeys(folders))


def _library_types_used(folders: Iterable[Path]) -> dict[str, frozenset[str]]:
    includes = [folder / "include" for folder in folders]
    declared = sorted(frozenset().union(*map(probe_library_types, includes)))
    used = {}
    for part in read_limits().parts.required:
        headers = (path for include in includes for path in include.glob(f"{part.name}*.h"))
        text = "".join(map(read_header, headers))
        used[part.name] = frozenset(name for name in declared if name in text)
    return used


def _parse_compiler_bounds(text: str) -> dict[tuple[str, Version], Version]:
    return {
        (family, Version(cuda)): Version(f"{major}.{minor}")
        for family, name in _TORCH_TABLES.items()
        for table in re.findall(rf"(?ms)^{name}\b[^{{]*{{(.*?)}}", text)
        for cuda, major, minor in re.findall(r"'(\d+\.\d+)': .*\((\d+), (\d+)[, \d]*\)\)", table)
    }
