"""Keeps finished wheels, and gives one back only if nothing that its build read has changed."""

import functools
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

import msgspec
from packaging.utils import canonicalize_name

import fatwood
from fatwood.build.compilation import Compilation, Compiled
from fatwood.engine import hip, nvcc
from fatwood.engine.paths import PathMap
from fatwood.engine.store import digest_file, digest_of
from fatwood.engine.tools import COMPILER_VARIABLES
from fatwood.engine.witness import Witness
from fatwood.findings import Finding

_WHEEL = "wheel"
_TOOL_VARIABLES = (
    *COMPILER_VARIABLES,
    *nvcc.FLAG_VARIABLES,
    *hip.VARIABLES,
    *("PTXAS_FLAGS", "CUDAFE_FLAGS", "INCLUDES", "LIBRARIES", "LIBRARY_PATH", "LD_RUN_PATH"),
    "PYTHONPATH",
)
# What these read is covered by the source's hash, or is no input. Of others we cannot tell.
_HARMLESS_PROGRAMS = {"ninja", "git", "which", "uname", "ldconfig", "nvcc"}
_NO_INPUTS = ("/proc/", "/sys/", "/dev/")


class Finished(msgspec.Struct, frozen=True):
    name: str
    steps: int
    findings: tuple[Finding, ...]
    variables: list[str]  # "*" stands for all
    values: str  # one digest, as values may be secret
    witness: Witness


def find_finished(
    build: Compilation, manifest: object, folder: Path
) -> tuple[Path, Finished] | None:
    shared = build.engine.shared
    if not (entry := shared.store.find(_key(build, manifest))):
        return None
    finished = msgspec.msgpack.decode(entry.note, type=Finished)
    if (
        finished.values != _values(finished.variables, build.env)
        or shared.tools.files.changed(finished.witness, PathMap({}))
        or not shared.store.unpack(entry, folder)
    ):
        return None
    return (folder / _WHEEL).rename(folder / finished.name), finished


def keep_finished(build: Compilation, manifest: object, compiled: Compiled, wheel: Path) -> None:
    """Does nothing unless all that the build read is known."""
    shared, seen, backend = build.engine.shared, compiled.seen, compiled.backend
    work = f"{build.folder.parent}/"
    variables, files, programs = (
        {one for told in backend.told(name) for one in told}
        for name in ("variables", "files", "programs")
    )
    is_shim = re.compile(rf"{re.escape(work)}[0-9a-f]+/").match
    others = {Path(one).name for one in programs if not is_shim(one)} - _HARMLESS_PROGRAMS
    if others or not variables or not seen.all_inputs_known:
        return
    read = {
        path
        for path in (*files, *seen.linked, *shared.tools.programs)
        if not path.startswith(_NO_INPUTS) and not path.endswith(".pyc")
    }
    if witness := shared.tools.files.record_outside(work, seen.witnesses, read):
        names = sorted({*variables, *_TOOL_VARIABLES})
        values = _values(names, build.env)
        finished = Finished(wheel.name, seen.steps, compiled.findings, names, values, witness)
        shared.store.put(_key(build, manifest), msgspec.msgpack.encode(finished), {_WHEEL: wheel})


def _key(build: Compilation, manifest: object) -> str:
    plan, toolchain = build.plan, build.toolchain
    # A setup.py may look whether a package is installed without opening any of its files.
    records = (path.name for folder in plan.target.import_path for path in folder.glob("*-info"))
    installed = sorted(r for r in records if canonicalize_name(r.split("-")[0]) != plan.source.name)
    places = (plan.target.python, plan.torch.root, toolchain.cc, toolchain.cxx, toolchain.cuda_home)
    installs = (*places, toolchain.hip)
    choices = (plan.resolved, plan.source.project_dir, plan.settings.manylinux)
    return digest_of("wheel", _fatwood_digest(), manifest, installed, installs, choices)


def _values(names: Iterable[str], env: Mapping[str, str]) -> str:
    return digest_of(sorted(env.items()) if "*" in names else [env.get(name) for name in names])


@functools.cache
def _fatwood_digest() -> str:
    return digest_of(*map(digest_file, sorted(Path(fatwood.__file__).parent.rglob("*.py"))))
