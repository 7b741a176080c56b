"""Lends this machine's Python environments to a container: fatwood's own, and the targets'.

So the container runs the very fatwood that the user started, builds for the user's very torch,
and needs no package index for either.
"""

import importlib.metadata
import json
import os
import site
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from fatwood.build.plan import Say
from fatwood.folders import home_folder
from fatwood.machine.kept import kept_folder, short_key
from fatwood.machine.target import Target
from fatwood.toolchain.conda import install_conda_packages
from fatwood.toolchain.containers import RUNTIME_FAILED, Container, failure, running
from fatwood.toolchain.programs import run_or_raise
from fatwood.toolchain.store import toolchains_folder

PACKAGE = Path(__file__).parents[1]

_SYSTEM_PREFIXES = tuple(map(Path, ("/", "/usr", "/usr/local")))
_WORKS_AS_HERE = """
import bz2, ctypes, json, lzma, os, ssl, sys, sysconfig, zlib
if sys.version_info >= (3, 14):
    import compression.zstd
abi, folders = json.loads(sys.argv[1])
assert sysconfig.get_config_var("SOABI") == abi and set(folders) <= set(sys.path)
assert os.path.exists(os.path.join(sysconfig.get_path("include"), "Python.h"))
"""


def is_system_python(target: Target) -> bool:
    """Such a Python cannot be mounted: the image has its own in that place."""
    return target.python.resolve().parents[1] in _SYSTEM_PREFIXES


def lent_paths(targets: Sequence[Target]) -> Iterator[Path]:
    yield PACKAGE
    yield from _programs()
    for target in targets:
        yield from filter(_is_own_prefix, (name.parent.parent for name in _names(target.python)))
        yield from _package_folders(target)
        yield from [target.torch.root] if target.torch else []


def python_variables() -> dict[str, str]:
    """They let a lent Python find the packages that it finds here."""
    folders = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    return {
        "PYTHONUSERBASE": site.getuserbase(),
        "PYTHONPATH": os.pathsep.join(map(os.path.abspath, folders)),
    }


def python_inside(container: Container, target: Target, say: Say) -> Path:
    """The target's interpreter if it works in the image, else a portable one with its packages."""
    expected = json.dumps([target.python_abi, list(map(str, _package_folders(target)))])
    command: list[str | Path] = [target.python, "-c", _WORKS_AS_HERE, expected]
    small = replace(container, memory_bytes=2**28)  # A tight `--memory` is not Python's fault.
    with tempfile.TemporaryFile() as log:
        with running(small, command, python_variables(), stdout=log, stderr=log) as process:
            status = process.wait()
        if status == RUNTIME_FAILED:
            raise failure(small, status, log)
    if not status:
        return target.python
    say(f"{target.python} does not work in this image, so a portable Python stands in for it")
    return _stand_in(target, say)


def _names(python: Path) -> Iterator[Path]:
    """Each path on the way from a link to the interpreter. Without one, the link dangles."""
    yield python
    while python.is_symlink():
        python = Path(os.path.normpath(python.parent / python.readlink()))
        yield python
    yield python.resolve()


def _is_own_prefix(folder: Path) -> bool:
    is_prefix = (folder / "pyvenv.cfg").exists() or any(folder.glob("lib*/python3*/os.py"))
    return is_prefix and folder not in _SYSTEM_PREFIXES


def _package_folders(target: Target) -> list[Path]:
    """The import path, less the standard library."""
    return [
        folder
        for folder in target.import_path
        if folder.name != "lib-dynload" and not (folder / "os.py").exists()
    ]


def _programs() -> list[Path]:
    """Those that fatwood's dependencies install beside the interpreter."""
    return [
        Path(file.locate()).resolve()
        for name in ("ninja", "patchelf")
        for file in importlib.metadata.files(name) or ()
        if file.name == name
    ]


def _stand_in(target: Target, say: Say) -> Path:
    folders, programs = _package_folders(target), _programs()
    python = _portable_python(target, say)

    def fill(folder: Path) -> None:
        run_or_raise([python, "-I", "-m", "venv", "--without-pip", folder])
        lines = (f"import site; site.addsitedir({str(one)!a})\n" for one in folders)
        packages = next(folder.glob("lib/python3*/site-packages"))
        (packages / "host.pth").write_text("".join(lines), encoding="ascii")
        for program in programs:
            (folder / "bin" / program.name).symlink_to(program)

    name = f"stand-in-{short_key(python, folders, programs)}"
    return kept_folder(home_folder() / "environments" / name, fill) / "bin/python"


def _portable_python(target: Target, say: Say) -> Path:
    """conda-forge's builds bring their own libraries, and ask only for glibc."""
    series = f"{target.python_version.major}.{target.python_version.minor}"
    threading = "t" if target.python_abi.split("-")[1].endswith("t") else ""
    spec = (
        f"python {series}.* *_cp{series.replace('.', '')}t" if threading else f"python {series}.*"
    )

    def fill(folder: Path) -> None:
        say(f"Downloading Python {series} from conda-forge, once")
        install_conda_packages([spec], folder)

    return kept_folder(toolchains_folder() / f"python-{series}{threading}", fill) / "bin/python"
