"""GPU architectures: their spellings, and which code runs on which GPU."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from fatwood.errors import InputError, did_you_mean
from fatwood.tomlfile import read_table

VendorName = Literal["cuda", "rocm"]

_NUMBER = re.compile(
    r"(?P<prefix>sm|compute)?[_-]?(?P<major>[1-9]\d?)\.?(?P<minor>\d)(?P<suffix>[af]?)"
    r"(?P<cmake>-real|-virtual)?"
)
# Code that is compiled without the features runs whichever way a GPU has them set.
_GFX = re.compile(
    r"gfx(?P<name>(?P<major>[6-9]|[1-9][0-9])"
    r"(?:(?P<minor>[0-9])[0-9a-f]|(?:-(?P<family>[0-9]))?-generic))(?::(?:sramecc|xnack)[+-]?)*"
)
_VENDOR_WORDS = re.compile(
    r"\b(?:nvidia|geforce|tesla|quadro|jetson|amd|radeon|instinct|pro|ai)\b"
    r"|(?:(?<=rtx)|(?<=gtx)|(?<=rx)|(?<=strix))\s+|\s(?:xtx?|gre)\b"
)
# Jetson chips that run only code made for them, although their major version has siblings.
_OWN_CODE_ONLY = {(5, 3), (6, 2), (7, 2), (8, 7), (10, 1)}
# From https://llvm.org/docs/AMDGPUUsage.html#amdgpu-generic-processor-table
_GENERIC_MEMBERS = {
    "9-generic": "90[02469c]",
    "9-4-generic": "942|950",
    "10-1-generic": "101.",
    "10-3-generic": "103.",
    "11-generic": "11[05].",
    "12-generic": "120.",
}


@dataclass(frozen=True, order=True)
class Arch:
    """NVIDIA machine code (`sm_90a`) or PTX (`compute_90`), or AMD machine code (`gfx942`)."""

    major: int
    minor: int
    suffix: str = ""
    ptx: bool = False
    gfx: str = ""  # for AMD, what follows "gfx": 90a, 1100 or 11-generic

    def __str__(self) -> str:
        return ("gfx" if self.gfx else "compute_" if self.ptx else "sm_") + self.number

    @property
    def vendor(self) -> VendorName:
        return "rocm" if self.gfx else "cuda"

    @property
    def number(self) -> str:
        return self.gfx or f"{self.major}{self.minor}{self.suffix}"

    @property
    def label(self) -> str:
        """In letters and digits, for a version or a package's name: sm90a, ptx90, gfx942."""
        return ("gfx" if self.gfx else "ptx" if self.ptx else "sm") + self.number.replace("-", "")

    @property
    def capability(self) -> tuple[int, int]:
        """As torch reports it, so the same for sm_90 and gfx90a. To compare GPUs, use `chip`."""
        return self.major, self.minor

    @property
    def chip(self) -> Arch:
        """The GPU that this code is meant for."""
        return replace(self, suffix="", ptx=False)

    @property
    def dotted(self) -> str:
        """As torch's lists spell it."""
        return str(self) if self.gfx else f"{self.major}.{self.minor}{self.suffix}"

    def runs_on(self, gpu: Arch) -> bool:
        """Whether this code runs on that GPU. PTX also needs a driver that can compile it."""
        if self.gfx or gpu.gfx:
            members = _GENERIC_MEMBERS.get(self.gfx)
            return self.gfx == gpu.gfx or bool(members and re.fullmatch(members, gpu.gfx))
        if self.capability == gpu.capability:
            return True
        if self.suffix == "a" or self.capability > gpu.capability:
            return False
        if self.ptx and not self.suffix:
            return True
        return self.major == gpu.major and not {self.capability, gpu.capability} & _OWN_CODE_ONLY


def parse_arch(text: str) -> Arch | None:
    """Read `9.0`, `90`, `sm_90a`, `compute_90`, CMake's `90-virtual` or `gfx90a:xnack-`."""
    if amd := _GFX.fullmatch(text.lower()):
        return Arch(int(amd["major"]), int(amd["minor"] or amd["family"] or 0), gfx=amd["name"])
    match = _NUMBER.fullmatch(text.lower())
    if not match:
        return None
    ptx = match["prefix"] == "compute" or match["cmake"] == "-virtual"
    return Arch(int(match["major"]), int(match["minor"]), match["suffix"], ptx)


def parse_arch_list(text: str) -> tuple[Arch, ...]:
    """Read a list in any usual spelling. `9.0+PTX` stands for `sm_90` and `compute_90`."""
    archs: set[Arch] = set()
    spaced = " ".join(_VENDOR_WORDS.sub("", text.lower()).split())
    cleaned = re.sub(r" ?\+ ?ptx", "+ptx", spaced)
    for word in dict.fromkeys(re.findall(r"""[^\s;,"'\[\]]+""", cleaned)):
        named = _parse_word(word.removesuffix("+ptx"))
        archs.update(named)
        if word.endswith("+ptx"):
            if named[-1].gfx:
                raise _unknown(word, "PTX is for NVIDIA GPUs. ")
            archs.add(replace(named[-1], ptx=True))
    if not archs:
        raise _unknown(text, "")
    return tuple(sorted(archs))


def format_torch_arch_list(archs: Iterable[Arch]) -> str:
    """The value of `TORCH_CUDA_ARCH_LIST` or `PYTORCH_ROCM_ARCH` for these architectures."""
    entries = {arch.dotted: "+PTX" if arch.ptx else "" for arch in sorted(archs)}
    return ";".join(dotted + ptx for dotted, ptx in entries.items())


def known_archs() -> list[Arch]:
    return [arch for number in _gpu_table() if (arch := parse_arch(number))]


def gpu_names(arch: Arch) -> list[str]:
    """The products and families that this code is meant for."""
    names = _gpu_table().get(arch.chip.dotted, ())
    return [name.title() if name.isalpha() else name.upper() for name in names]


def _gpu_table() -> dict[str, list[str]]:
    return read_table(Path(__file__).with_name("gpu_names.toml"))


def _parse_word(word: str) -> list[Arch]:
    if arch := parse_arch(word):
        return [arch]
    names = _gpu_table()
    named = [parse_arch(number) for number, known in names.items() if word in known]
    if not named:
        raise _unknown(word, did_you_mean(word, (name for row in names.values() for name in row)))
    return sorted(filter(None, named))


def _unknown(word: str, hint: str) -> InputError:
    return InputError.of(
        "unknown-architecture",
        f"`{word[:80]}` is not a GPU architecture that fatwood knows",
        f"{hint}Give `--arch` a compute capability (`9.0`, `sm_90a`, `8.0;9.0+PTX`), "
        "an AMD target (`gfx942`), a GPU (`H100`, `MI300X`) or `all`.",
    )
