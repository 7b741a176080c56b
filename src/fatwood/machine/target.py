"""The Python and torch that a build is for. Probing never imports torch, which takes seconds."""

import json
import mmap
import re
import shutil
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from packaging.version import Version

from fatwood.errors import InputError
from fatwood.machine.arch import Arch, VendorName, parse_arch
from fatwood.processes import run

_PROBE = """
import sys
sys.path[:] = filter(None, sys.path)  # The empty entry stands for the working folder.
import importlib.util, json, sysconfig
torch = importlib.util.find_spec("torch")
print(json.dumps({
    "executable": sys.executable,
    "version": "%d.%d.%d" % sys.version_info[:3],
    "abi": sysconfig.get_config_var("SOABI") or "",
    "include": sysconfig.get_path("include"),
    "path": sys.path,
    "torch": torch and torch.origin,
}))
"""


@dataclass(frozen=True)
class Torch:
    version: Version  # with its local label, as in 2.14.1+cu130
    root: Path  # the package folder, which holds include/ and lib/
    git_commit: str
    cuda: Version | None
    hip: str | None
    cxx11_abi: bool
    cxx_standard: int  # the lowest that its headers accept

    @property
    def vendor(self) -> VendorName | None:
        return "rocm" if self.hip else "cuda" if self.cuda else None


@dataclass(frozen=True)
class Target:
    python: Path
    python_version: Version
    python_abi: str
    python_include: Path
    import_path: tuple[Path, ...]
    torch: Torch | None


def active_python(environ: Mapping[str, str]) -> Path:
    """The interpreter of the active environment, else the one that runs fatwood."""
    for variable in ("VIRTUAL_ENV", "CONDA_PREFIX"):
        if environ.get(variable) and (python := Path(environ[variable], "bin/python")).exists():
            return python
    return Path(sys.executable)


def probe_target(python: Path | str) -> Target:
    """`python` is an interpreter's path or name, a version such as 3.12, or an environment."""
    name = str(Path(python).expanduser())
    found = next(filter(None, map(shutil.which, (f"{name}/bin/python", name, f"python{name}"))), "")
    try:
        facts = json.loads(run([found, "-c", _PROBE], timeout_seconds=60).stdout.splitlines()[-1])
    except (OSError, IndexError, ValueError, subprocess.TimeoutExpired) as error:
        raise InputError.of(
            "bad-python",
            f"`{python}` is not a Python interpreter that runs",
            "Give `--python` the path of an interpreter or of a virtual environment.",
        ) from error
    return Target(
        python=Path(facts["executable"]),
        python_version=Version(facts["version"]),
        python_abi=facts["abi"],
        python_include=Path(facts["include"]),
        import_path=tuple(Path(entry) for entry in facts["path"] if Path(entry).is_dir()),
        torch=probe_torch(Path(facts["torch"]).parent) if facts["torch"] else None,
    )


def probe_torch(root: Path) -> Torch:
    try:
        text = (root / "version.py").read_text(encoding="utf-8")
        values = dict(re.findall(r"""(?m)^(\w+)(?::[^=]+)? *= *['"](.+)['"]""", text))
        return Torch(
            version=Version(values["__version__"]),
            root=root.resolve(),
            git_commit=values.get("git_version", ""),
            cuda=Version(values["cuda"]) if "cuda" in values else None,
            hip=values.get("hip"),
            cxx11_abi=_uses_cxx11_abi(root / "lib/libc10.so"),
            cxx_standard=20 if Version(values["__version__"]).release >= (2, 14) else 17,
        )
    except (OSError, KeyError, ValueError) as error:
        raise InputError.of(
            "bad-torch",
            f"The torch in {root} is incomplete: {error}",
            "Reinstall it, or pass `--torch VERSION` to build for one that fatwood keeps.",
        ) from error


def probe_built_archs(torch: Torch) -> frozenset[Arch]:
    """What torch's own kernels were compiled for: the text behind `torch.cuda.get_arch_list()`."""
    library = torch.root / "lib/libtorch_python.so"
    if not library.is_file() or not library.stat().st_size:
        return frozenset()
    pattern = (
        rb"\0(gfx\d[\w:+-]+(?: gfx[\w:+-]+)*)(?=\0)"
        if torch.hip
        else rb"\0(sm_\d+[af]?(?: (?:sm|compute)_\d+[af]?)*)(?=\0)"
    )
    with library.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        longest = max(re.findall(pattern, data), key=len, default=b"")
    return frozenset(filter(None, map(parse_arch, longest.decode().split())))


def _uses_cxx11_abi(library: Path) -> bool:
    with library.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        # The constructor of c10::Error takes a std::string, and the ABIs mangle that differently.
        return data.find(b"_ZN3c105ErrorC2ENS_14SourceLocationESs") < 0
