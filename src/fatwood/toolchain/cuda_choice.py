"""Which CUDA toolkits a build may use, in order of choice, and what completes them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.version import Version

from fatwood.findings import Finding, facts
from fatwood.toolchain.cuda_checks import OLDEST_DOWNLOAD
from fatwood.toolchain.cuda_toolkits import Toolkit, listed_toolkit, listed_toolkits, missing_parts
from fatwood.toolchain.cuda_torch import TorchCuda
from fatwood.toolchain.limits import Part, read_limits
from fatwood.toolchain.vendor import is_release


@dataclass(frozen=True)
class CudaPlan:
    toolkit: Toolkit
    wheel_folders: tuple[Path, ...]  # NVIDIA's wheels that came with torch
    parts_to_download: tuple[Part, ...]  # what neither those nor the toolkit hold


def rank_toolkits(
    installed: Sequence[Toolkit], wanted: Version | None, torch: TorchCuda | None
) -> list[Toolkit]:
    """Installed ones first, and torch's own release first among each. `wanted` is `--cuda`."""
    ideal = (torch and torch.torch.cuda) or Version(read_limits().provisioned.cuda)
    if wanted and not is_release(ideal, wanted):
        known = [it.version for it in listed_toolkits() if is_release(it.version, wanted)]
        ideal = known[-1] if known else wanted
    ideal = Version(f"{ideal.major}.{ideal.minor}")
    siblings = [
        toolkit
        for toolkit in listed_toolkits()
        if toolkit.version.major == ideal.major and OLDEST_DOWNLOAD <= toolkit.version != ideal
    ]
    ranked = [
        *sorted(installed, key=lambda it: bool(torch) and it.version != ideal),
        listed_toolkit(ideal),
        *sorted(siblings, key=lambda it: abs(it.version.minor - ideal.minor)),
    ]
    return [toolkit for toolkit in ranked if not wanted or is_release(toolkit.version, wanted)]


def plan_cuda(toolkit: Toolkit, torch: TorchCuda | None) -> CudaPlan:
    folders = torch.wheel_folders if torch else ()
    includes = [folder / "include" for folder in folders]
    if toolkit.files:
        return CudaPlan(toolkit, folders, missing_parts([toolkit.files.include, *includes]))
    # A downloaded compiler comes with CCCL.
    return CudaPlan(toolkit, folders, tuple(p for p in missing_parts(includes) if p.name != "cccl"))


def completion_notes(plan: CudaPlan) -> Iterator[Finding]:
    if lacking := plan.toolkit.lacking:
        source = "PyPI" if plan.parts_to_download else "the packages that came with torch"
        yield Finding(
            "missing-cuda-library-headers",
            "note",
            f"CUDA {plan.toolkit.version} lacks {', '.join(part.name for part in lacking)}; "
            f"fatwood completes it from {source}",
            facts(str(plan.toolkit)),
        )
