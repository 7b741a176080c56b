"""Which of the installed builds to load, and what to tell the user when none will do."""

from __future__ import annotations

import glob
import json
import os
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from .gpus import probe_gpus

BASE_FILE = "base.json"
BUILD_FILE = "build.json"
CPU = "cpu"
FORMAT = 1


class Build(NamedTuple):
    arch: str  # sm_90, gfx942 or cpu
    package: str
    stamp: str  # the same as the base's, if the two belong together
    runs_on: Sequence[str]  # the GPUs that it has machine code for
    ptx_runs_on: Sequence[str]
    folder: str = ""  # mirrors the folder that the base is installed in


class Base(NamedTuple):
    name: str
    version: str
    vendor: str
    stamp: str
    files: Sequence[str]  # those that each build has its own copy of
    has_libraries: bool
    builds: Sequence[Build]  # those that were made with it, installed or not
    gpu_names: Mapping[str, str]
    format: int = FORMAT


class NoBuildError(ImportError):
    """No installed build may be loaded."""

    def __init__(self, problem: str, advice: str) -> None:
        super().__init__(problem, advice)
        self.problem, self.advice = problem, advice
        self.msg = f"{problem}. {advice}"


class NoGpuError(NoBuildError):
    """There is no GPU to choose by. The package may get by without its GPU libraries."""


def read_base(loader_folder: str) -> Base:
    fields = _read_json(os.path.join(loader_folder, BASE_FILE))
    if fields.get("format", FORMAT) != FORMAT:
        raise ValueError("a newer fatwood split it")
    return Base(**{**fields, "builds": [Build(**one) for one in fields["builds"]]})


class Installed(NamedTuple):
    builds: Sequence[Build]
    strangers: Collection[str]  # the architectures of builds that belong to another base

    def __str__(self) -> str:
        archs = ", ".join(build.arch for build in self.builds) or "none"
        others = ", ".join(sorted(self.strangers))
        return f"installed: {archs}" + (f"; left from another build: {others}" if others else "")


def find_builds(base: Base, import_path: Iterable[str]) -> Installed:
    """Upgrading the base leaves the old builds behind, and they must not be loaded."""
    prefixes = (os.path.join(folder, base.name.replace("-", "_")) for folder in import_path)
    paths = (p for one in prefixes for p in glob.glob(f"{glob.escape(one)}.*/{BUILD_FILE}"))
    found: dict[str, Build] = {}
    seen = set()
    for path in paths:
        fields = _read_json(path)
        seen.add(fields["arch"])
        if fields["stamp"] == base.stamp:
            folder = os.path.abspath(os.path.dirname(path))
            found.setdefault(fields["arch"], Build(**{**fields, "folder": folder}))
    return Installed(sorted(found.values()), seen - found.keys())


def choose(base: Base, installed: Installed, environ: Mapping[str, str]) -> Build:
    variable, wanted = _override(base, environ)
    if wanted:
        named = [build for build in installed.builds if build.arch == wanted]
        if named:
            return named[0]
        if wanted == CPU:
            problem = f"{variable} asks for the CPU build of {base.name}, and it has none"
            raise NoGpuError(problem, f"Unset {variable}.")
        return _serving(base, installed, {wanted}, f"{variable} asks for")
    gpus = probe_gpus(base.vendor, environ)
    if gpus:
        return _serving(base, installed, gpus, "this machine has")
    for_gpus = [build for build in installed.builds if build.arch != CPU]
    for candidates in (for_gpus, [build for build in installed.builds if build.arch == CPU]):
        if len(candidates) == 1:
            return candidates[0]
    offered = ", ".join(build.package for build in base.builds)
    advice = "Set FATWOOD_ARCH to one of them." if for_gpus else f"Install one of: {offered}."
    raise NoGpuError(f"{base.name} sees no GPU to choose a build by ({installed})", advice)


def best_build(builds: Iterable[Build], gpus: Collection[str]) -> Build | None:
    """Machine code comes before PTX, and then code for fewer GPUs before code for many."""

    def merit(build: Build) -> tuple[int, int, str]:
        native = sum(gpu in build.runs_on for gpu in gpus)
        return native, -len(build.runs_on if native == len(gpus) else build.ptx_runs_on), build.arch

    serving = (one for one in builds if {*one.runs_on, *one.ptx_runs_on}.issuperset(gpus))
    return max(serving, key=merit, default=None)


def _override(base: Base, environ: Mapping[str, str]) -> tuple[str, str | None]:
    own = f"{base.name.upper().replace('-', '_')}_HIP_ARCH"
    for variable in [own, "FATWOOD_ARCH"] if base.vendor == "rocm" else ["FATWOOD_ARCH"]:
        text = environ.get(variable, "").lower()
        product = "".join(text.split())
        if product in base.gpu_names:
            return variable, base.gpu_names[product]
        words = re.findall(r"[^\s,;]+", text)
        # A list, `all` or `native` is meant for `fatwood build`, which reads the same variable.
        if len(words) == 1 and words[0] not in ("all", "native"):
            word = re.sub(r":.*|\+ptx$", "", words[0])
            number = re.fullmatch(r"(?:sm_?)?(\d+)\.?(\d[af]?)", word)
            return variable, f"sm_{number[1]}{number[2]}" if number else word
    return "", None


def _serving(base: Base, installed: Installed, gpus: Collection[str], why: str) -> Build:
    chosen = best_build(installed.builds, gpus)
    if chosen:
        return chosen
    archs = " and ".join(sorted(gpus))
    problem = f"No installed build of {base.name} runs on {archs}, which {why} ({installed})"
    advice = _advice(base, gpus)
    if set(gpus).intersection(installed.strangers):  # pip may think that it has the package.
        advice += (
            " Take the base wheel from the same build, and pass pip `--force-reinstall --no-deps`."
        )
    if any(build.arch == CPU for build in installed.builds):
        advice += " Or set FATWOOD_ARCH=cpu, to do without the GPU code."
    raise NoBuildError(problem, advice)


def _advice(base: Base, gpus: Collection[str]) -> str:
    made = [build for build in base.builds if build.arch in gpus and len(gpus) == 1]
    missing = made[0] if made else best_build(base.builds, gpus)
    if missing:
        wheel = f"{missing.package.replace('-', '_')}-{base.version}-*.whl"
        return f"Install the package {missing.package}=={base.version} ({wheel})."
    archs = ",".join(sorted(gpus))
    if len(gpus) > 1:
        variable = "HIP_VISIBLE_DEVICES" if base.vendor == "rocm" else "CUDA_VISIBLE_DEVICES"
        return (
            f"One process loads one build: show it one kind of GPU with {variable}, "
            f"or build {base.name} with `--arch {archs}` and without `--split-arch`."
        )
    if not re.fullmatch(r"sm_\d+[af]?|gfx[\w-]+", archs):
        return f"Name one of: {', '.join(build.arch for build in base.builds)}."
    return (
        f"The package {base.name}-{re.sub('[_-]', '', archs)} was not built with this one: "
        f"run `fatwood build` on {base.name} with `--split-arch --arch {archs}`."
    )


def _read_json(path: str) -> Any:
    with open(path, encoding="utf-8") as file:
        return json.load(file)
