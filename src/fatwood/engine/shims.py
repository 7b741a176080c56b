"""Lays out the stand-ins through which a build system reaches the engine."""

import contextlib
import os
import re
import shlex
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from fatwood.engine.project import Compilers
from fatwood.engine.store import digest_of
from fatwood.folders import appearing
from fatwood.toolchain.programs import find_program, path_folders

ENGINE_VARIABLE = "FATWOOD_ENGINE"
LAUNCHER_VARIABLES = tuple(
    f"CMAKE_{language}_COMPILER_LAUNCHER" for language in ("C", "CXX", "CUDA", "HIP")
)
_COMPILER_NAME = re.compile(
    r"nvcc|hipcc|cc|c\+\+|(?:amd|\w+-linux-gnu-)?(?:gcc|g\+\+|clang|clang\+\+)(?:-\d+)?"
)
_SCRIPT = Path(__file__).with_name("shim.py")


@dataclass(frozen=True)
class Shims:
    env: dict[str, str]  # for the build
    path: tuple[Path, ...]  # to put first on its PATH
    originals: dict[str, str]  # what each of their paths stands for


def write_shims(root: Path, compilers: Compilers, address: str, *, lasting: bool) -> Shims:
    """A build folder may remember `lasting` shims: with no engine, they are just the compilers."""
    on_path = _compilers_on({"PATH": compilers.search_path})
    if hip := compilers.hip:
        on_path["hipcc"] = hip.hipcc
    toolkits = (compilers.cuda_home, hip)
    named_for = (compilers.cc, compilers.cxx, toolkits, on_path, _SCRIPT, sys.executable)
    folder = root / digest_of(named_for, lasting or address)[:16]
    originals: dict[str, str] = {}

    def write(name: str, *compiler: Path | str) -> str:
        real = shlex.join(map(str, compiler))
        python = shlex.join([sys.executable, "-I", "-S", str(_SCRIPT)])
        lines = [
            "#!/bin/sh",
            f'[ "${ENGINE_VARIABLE}" ] || exec {real} "$@"'
            if lasting
            else f"{ENGINE_VARIABLE}={address}",
            f'exec {python} "${ENGINE_VARIABLE}" {real} "$@"\n',
        ]
        shim = folder / name
        with appearing(shim) as partial:
            partial.write_text("\n".join(lines), errors="surrogateescape")
            partial.chmod(0o755)
        originals.update((str(shim), str(one)) for one in compiler)
        return str(shim)

    for name, found in on_path.items():
        write(f"bin/{name}", found)
    # Build systems tell gcc from clang by name, so each shim has its compiler's.
    env = {
        "CC": write(f"cc/{compilers.cc.name}", compilers.cc),
        "CXX": write(f"cxx/{compilers.cxx.name}", compilers.cxx),
        **dict.fromkeys(LAUNCHER_VARIABLES, write("launcher")),
        "TORCH_NO_COMPILER_WRAPPER": "1",
        **({ENGINE_VARIABLE: address} if lasting else {}),
    }
    # nvcc also takes the folder of a host compiler.
    originals |= {str(folder / name): str(compilers.cxx.parent) for name in ("bin", "cc", "cxx")}
    path = [folder / "bin"]

    def shadow(name: str, home: Path, programs: Iterable[str], variables: Iterable[str]) -> Path:
        """PYTORCH_NVCC reaches only the builds that use ninja; a toolkit of links reaches all."""
        shims = [write(f"{name}/bin/{program}", home / "bin" / program) for program in programs]
        for entry in [*home.iterdir(), *(home / "bin").iterdir()]:
            with contextlib.suppress(FileExistsError):
                (folder / name / entry.relative_to(home)).symlink_to(entry)
        env.update(dict.fromkeys(variables, str(folder / name)), PYTORCH_NVCC=shims[0])
        originals[str(folder / name)] = str(home)
        return folder / name

    if home := compilers.cuda_home:
        path.insert(0, shadow("cuda", home, ["nvcc"], ("CUDA_HOME", "CUDA_PATH")) / "bin")
        env["CUDACXX"] = env["PYTORCH_NVCC"]
    if hip:  # Its bin/ stays off PATH: it may stand for /usr/bin, which would hide a venv.
        drivers = [
            name for name in ("amdclang", "amdclang++") if (hip.root / "bin" / name).exists()
        ]
        shadow("rocm", hip.root, ["hipcc", *drivers], ("ROCM_HOME", "ROCM_PATH"))
        env["HIPCXX"] = write(f"hip/{hip.clang.name}", hip.clang)  # CMake refuses hipcc for HIP.
    return Shims(env, tuple(path), originals)


def _compilers_on(environ: Mapping[str, str]) -> dict[str, Path]:
    """The real program behind each name by which a build may call a compiler."""
    names: set[str] = set()
    for folder in path_folders(environ):
        with contextlib.suppress(OSError):
            names.update(filter(_COMPILER_NAME.fullmatch, os.listdir(folder)))
    return {name: found for name in sorted(names) if (found := find_program(name, environ))}
