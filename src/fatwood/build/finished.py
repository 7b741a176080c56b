"""Keeps finished wheels, and gives one back only if nothing that its build read has changed."""

import functools
import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path

import msgspec
from packaging.utils import canonicalize_name

import fatwood
from fatwood.build import portable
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
    folders: dict[str, str] = {}  # of a shared wheel: the real ones that it spells out


def find_finished(
    build: Compilation, manifest: object, folder: Path
) -> tuple[Path, Finished] | None:
    store = build.engine.shared.store
    # A build that fills a shared cache goes through its steps, unless that has the wheel already.
    if not store.publishes and (own := _find(build, manifest, folder, PathMap({}))):
        return own
    paths = portable.portable_paths(build)
    if store.bring(_key(build, manifest, paths)) or not store.publishes:
        return _find(build, manifest, folder, paths)
    return None


def _find(
    build: Compilation, manifest: object, folder: Path, paths: PathMap
) -> tuple[Path, Finished] | None:
    shared = build.engine.shared
    if not (entry := shared.store.find(_key(build, manifest, paths))):
        return None
    finished = msgspec.msgpack.decode(entry.note, type=Finished)
    if (
        finished.values != _values(finished.variables, build.env, paths)
        or any(paths.real(fixed) != real for fixed, real in finished.folders.items())
        or shared.tools.files.changed(finished.witness, paths)
        or not shared.store.unpack(entry, folder)
    ):
        return None
    return (folder / _WHEEL).rename(folder / Path(finished.name).name), finished


def keep_finished(build: Compilation, manifest: object, compiled: Compiled, wheel: Path) -> None:
    """Does nothing unless all that the build read is known."""
    shared, seen, backend = build.engine.shared, compiled.seen, compiled.backend
    work = f"{build.folder.parent}/"
    variables, own_variables, files, programs = (
        {one for told in backend.told(name) for one in told}
        for name in ("variables", "own_variables", "files", "programs")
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
    if not (witness := shared.tools.files.record_outside(work, seen.witnesses, read)):
        return

    def keep(paths: PathMap, names: list[str], witness: Witness) -> str:
        values, folders = _values(names, build.env, paths), portable.mentioned_folders(wheel, paths)
        note = Finished(wheel.name, seen.steps, compiled.findings, names, values, witness, folders)
        key = _key(build, manifest, paths)
        return shared.store.put(key, msgspec.msgpack.encode(note), {_WHEEL: wheel}).key

    names = sorted({*variables, *_TOOL_VARIABLES})
    keep(PathMap({}), names, witness)
    if shared.store.publishes and "*" not in names:
        paths = portable.portable_paths(build)
        names = portable.portable_variables(names, own_variables)
        shared.store.share(keep(paths, names, portable.portable_witness(witness, paths)))


def _key(build: Compilation, manifest: object, paths: PathMap) -> str:
    plan, toolchain = build.plan, build.toolchain
    # A setup.py may look whether a package is installed without opening any of its files.
    records = (path.name for folder in plan.target.import_path for path in folder.glob("*-info"))
    installed = sorted(r for r in records if canonicalize_name(r.split("-")[0]) != plan.source.name)
    places = (plan.target.python, plan.torch.root, toolchain.cc, toolchain.cxx, toolchain.cuda_home)
    resolved = replace(plan.resolved, patches=())  # The manifest has their digests.
    choices = (resolved, plan.source.project_dir, plan.settings.manylinux)
    fixed = [paths.fixed(str(place)) for place in (*places, toolchain.hip)]
    return digest_of("wheel", _fatwood_digest(), manifest, installed, fixed, choices)


def _values(names: Iterable[str], env: Mapping[str, str], paths: PathMap) -> str:
    env = {name: paths.fixed(text) for name, text in env.items()}
    return digest_of(sorted(env.items()) if "*" in names else [env.get(name) for name in names])


@functools.cache
def _fatwood_digest() -> str:
    return digest_of(*map(digest_file, sorted(Path(fatwood.__file__).parent.rglob("*.py"))))
