"""The variables by which CMake, tch-rs, flodl and the loader find a variant."""

import os
import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from fatwood.artifacts.variants import Variant
from fatwood.errors import FatwoodError, InputError

_ROCM_VARIABLES = ("ROCM_PATH", "HIP_PATH", "HSA_PATH")


@dataclass(frozen=True)
class Assignment:
    name: str
    value: str
    prepends: bool = False

    @property
    def shell_line(self) -> str:
        rest = f'"${{{self.name}:+:${self.name}}}"' if self.prepends else ""
        return f"export {self.name}={shlex.quote(self.value)}{rest}"

    def applied_to(self, environ: Mapping[str, str]) -> str:
        before = environ.get(self.name) if self.prepends else None
        return f"{self.value}:{before}" if before else self.value


def variant_assignments(variant: Variant, environ: Mapping[str, str]) -> tuple[Assignment, ...]:
    folder, libraries = str(variant.path), [variant.path / "lib"]
    if re.search("[:;]", folder):
        summary = f"{folder} holds `:` or `;`, which would split it in a search path"
        raise InputError.of("bad-setting", summary, "Keep the store in another folder.")
    if not libraries[0].is_dir():
        summary = f"{variant.name} has no lib/"
        raise FatwoodError.of("bad-variant", summary, "Download or build it again.")
    assignments = [
        Assignment("LIBTORCH", folder),  # tch-rs
        Assignment("LIBTORCH_PATH", folder),  # flodl
        Assignment("CMAKE_PREFIX_PATH", folder, prepends=True),
    ]
    if abi := variant.facts.get("cxx11_abi"):
        assignments.append(Assignment("LIBTORCH_CXX11_ABI", abi))
    if _is_for_amd(variant):
        # The system's runtime goes first: the bundled one crashes if the kernel's driver differs.
        libraries.insert(0, _rocm_libraries(environ))
        assignments.append(Assignment("ROCM_PATH", str(libraries[0].parent)))
    path = os.pathsep.join(map(str, libraries))
    return (*assignments, Assignment("LD_LIBRARY_PATH", path, prepends=True))


def _is_for_amd(variant: Variant) -> bool:
    named = re.match(r"(?:rocm|gfx)\d", variant.path.name)
    return bool(named) or "gfx" in variant.facts.get("archs", "")


def _rocm_libraries(environ: Mapping[str, str]) -> Path:
    roots = [*filter(None, map(environ.get, _ROCM_VARIABLES)), "/opt/rocm"]
    folders = [Path(root, name) for root in roots for name in ("lib", "lib64")]
    return next((one for one in folders if any(one.glob("libamdhip64.so*"))), folders[0])
