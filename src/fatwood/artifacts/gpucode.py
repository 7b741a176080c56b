"""The GPU code that a binary holds, whichever vendor's container it came in."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from packaging.version import Version

from fatwood.machine.arch import Arch, parse_arch


@dataclass(frozen=True)
class GpuCode:
    target: str  # sm_90a, compute_90, lto_90 or gfx942
    size_bytes: int  # as stored, so after compression
    images: int = 1  # one for each source file that was compiled for this target
    driver_cuda: Version | None = None  # for PTX, the oldest CUDA whose driver can compile it

    @property
    def arch(self) -> Arch | None:
        """None for SPIR-V, and for LTO input, which no GPU runs."""
        return parse_arch(self.target)


def merge_code(pieces: Iterable[GpuCode]) -> tuple[GpuCode, ...]:
    """One entry for each target, oldest architecture first."""
    by_target = defaultdict(list)
    for piece in pieces:
        by_target[piece.target].append(piece)
    merged = (
        GpuCode(
            target,
            size_bytes=sum(piece.size_bytes for piece in same),
            images=sum(piece.images for piece in same),
            driver_cuda=max(filter(None, (piece.driver_cuda for piece in same)), default=None),
        )
        for target, same in by_target.items()
    )
    return tuple(sorted(merged, key=lambda c: (c.arch or Arch(0, 0), len(c.target), c.target)))


def archs_of(code: Iterable[GpuCode]) -> tuple[Arch, ...]:
    return tuple(sorted({arch for piece in code if (arch := piece.arch)}))


def machine_code_names(code: Iterable[GpuCode]) -> tuple[str, ...]:
    """As `cuobjdump --list-elf` names them: sm_100f runs where sm_100 does, and gets that name."""
    names = (c.target for c in code if not c.target.startswith(("compute", "lto", "amdgcnspirv")))
    return tuple(dict.fromkeys(re.sub(r"^(sm_\d+)f$", r"\1", name) for name in names))


def ptx_names(code: Iterable[GpuCode]) -> tuple[str, ...]:
    return tuple(piece.target for piece in code if piece.target.startswith("compute"))


def format_targets(targets: Iterable[Arch | str]) -> str:
    return ", ".join(map(str, targets)) or "none"
