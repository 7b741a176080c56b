"""`fatwood build MANIFEST`: turns a manifest back into a request, and holds the plan against it."""

import contextlib
import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec import Struct, field

from fatwood.build.manifest import RECORDED_VARIABLES, manifest_of_plan
from fatwood.build.plan import Plan
from fatwood.build.settings import Settings, load_settings
from fatwood.errors import InputError
from fatwood.findings import Finding, Severity, facts
from fatwood.folders import appearing, home_folder
from fatwood.machine.kept import short_key
from fatwood.machine.target import active_python, probe_target
from fatwood.tomlfile import MAX_FILE_BYTES

_PLACES_KEPT = 1000
_FIXES = {
    "source": "Name the same source with `--source PATH`.",
    "patches": "Name the same patches with `--patch`, or put them beside the manifest.",
    "edits": "Name the same recipe with `--recipe`, or use the fatwood that the manifest names.",
    "features": "Leave out `--with` and `--without`, and name the same recipe with `--recipe`.",
    "python": "Name such a Python with `--python`.",
    "torch": "Name an environment that has this torch with `--python`.",
}


class _Source(Struct):
    name: str
    origin: str
    sha256: str


class _Patch(Struct):
    name: str
    sha256: str


class _Part(Struct):
    version: str = ""


class _Toolchain(Struct):
    cuda: _Part | None = None
    rocm: _Part | None = None


class _Split(Struct):
    packages: dict[str, str] = {}  # by architecture


class _Manifest(Struct):
    """What a repeat reads of it. Later keys have defaults, so older manifests open."""

    format: Literal[1]
    source: _Source
    archs: list[str]
    python: _Part
    torch: _Part
    patches: list[_Patch] = []
    features: dict[str, bool] = {}
    variables: list[str] = []
    toolchain: _Toolchain = field(default_factory=_Toolchain)
    library: str | None = None
    exact: bool = False
    manylinux: bool = False
    system_libs: bool = False
    environment: dict[str, str | None] = {}
    package: dict[str, str] = {}
    split: _Split | None = None
    targets: list[str] = []  # of the base of a split package, which holds no GPU code


class _Places(Struct):
    """Where a build's inputs lay on this machine, which its manifest must not tell."""

    source: str = ""
    python: str = ""
    patches: list[Path] = []
    recipes: list[Path] = []


def repeated_request(specs: Sequence[str], settings: Settings) -> tuple[Sequence[str], Settings]:
    """Unchanged, unless the source is a manifest."""
    paths = [
        Path(spec).expanduser() for spec in specs if re.fullmatch(r"(?s)(?!.*://).*\.json", spec)
    ]
    if not paths:
        return specs, settings
    if len(specs) > 1:
        summary = f"{paths[0]} is a manifest, which is repeated on its own"
        raise InputError.of("bad-source", summary, "Build the other sources with another command.")
    stated, recorded = _read(paths[0])
    places = _recall(stated)
    settings = _recorded_settings(recorded, settings, paths[0])
    beside = [paths[0].absolute().with_name(Path(one.name).name or "-") for one in recorded.patches]
    python = settings.python[0] if settings.python else _python(recorded, places)
    torch = probe_target(python).torch
    is_recorded_torch = torch and str(torch.version) == recorded.torch.version
    spec, source = _source(recorded, settings.source or places.source, paths[0])
    return [spec], replace(
        settings,
        repeats=stated,
        source=source,
        python=(python,),
        torch=() if is_recorded_torch or recorded.source.name == "torch" else settings.torch,
        patch=settings.patch or tuple(filter(Path.is_file, places.patches or beside)),
        recipe=settings.recipe or tuple(filter(Path.is_file, places.recipes)),
        env=_variables(recorded, settings.env),
    )


def check_repeat(plan: Plan) -> Iterator[Finding]:
    """What would make this another build than the recorded one."""
    if not (recorded := plan.settings.repeats):
        return
    planned = manifest_of_plan(plan)
    # Another release of fatwood may ship another recipe, which is no reason to refuse.
    is_other_release = recorded.get("fatwood") != planned["fatwood"]
    for key, fix in _FIXES.items():
        if key == "edits" and plan.settings.split_arch:  # Each architecture has its own.
            continue
        if differences := list(_differences(key, recorded.get(key), planned[key])):
            summary = f"This is not the build that the manifest records: see its `{key}`"
            is_excused = is_other_release and key in ("edits", "features")
            severity: Severity = "warning" if is_excused else "error"
            yield Finding("manifest-mismatch", severity, summary, facts(*differences[:6]), fix)
    if not recorded.get("environment", {}).get("SOURCE_DATE_EPOCH"):
        summary = "The manifest records no SOURCE_DATE_EPOCH, so the bytes may differ"
        yield Finding("not-reproducible", "note", summary)


def check_surroundings(plan: Plan, described: Mapping[str, object]) -> Iterator[Finding]:
    """What fatwood cannot choose, and what can change the bytes all the same."""
    recorded = plan.settings.repeats or {}
    keys = recorded.keys() & {"fatwood", "toolchain", "libraries", "environment"}
    if found := [line for k in sorted(keys) for line in _differences(k, recorded[k], described[k])]:
        summary = "This machine differs from the one in the manifest, so the bytes may differ"
        yield Finding("not-reproducible", "warning", summary, facts(*found[:10]))


def remember_places(plans: Sequence[Plan], specs: Sequence[str]) -> None:
    with contextlib.suppress(OSError):  # No build depends on it.
        for plan in plans:
            with appearing(_places_file(manifest_of_plan(plan))) as partial:
                partial.write_text(json.dumps(_places(plan, specs)))
        kept = sorted((home_folder() / "builds").glob("*.json"), key=os.path.getmtime)
        for old in kept[:-_PLACES_KEPT]:
            old.unlink()


def _places(plan: Plan, specs: Sequence[str]) -> dict[str, object]:
    named = [*specs, plan.settings.source or ""]
    archives = (Path(one).expanduser() for one in named if Path(one).name == plan.source.origin)
    is_folder = plan.source.origin == "a local folder"
    source = plan.source.project if is_folder else next(filter(os.path.isfile, archives), None)
    return {
        "source": str(source.absolute()) if source else "",
        "python": str(plan.target.python),
        "patches": list(map(str, plan.settings.patch)),
        "recipes": list(map(str, plan.settings.recipe)),
    }


def _read(path: Path) -> tuple[dict[str, Any], _Manifest]:
    try:
        with path.open("rb") as file:
            stated = json.loads(file.read(MAX_FILE_BYTES))
        return stated, msgspec.convert(stated, _Manifest)
    except (OSError, ValueError, RecursionError, msgspec.ValidationError) as error:
        raise InputError.of(
            "bad-file",
            f"{path} is not a manifest of format 1: {error}",
            "Take it from a wheel that fatwood built: `unzip -j WHEEL '*/fatwood.json'`.",
        ) from error


def _recorded_settings(recorded: _Manifest, given: Settings, path: Path) -> Settings:
    """What decides the result comes from the manifest; limits and the package's form need not."""
    # A part names its siblings, so they are all built again.
    siblings = recorded.split.packages if recorded.split else ()
    archs = list(dict.fromkeys([*recorded.targets, *siblings, *recorded.archs]))
    toolkits = {name: getattr(recorded.toolchain, name) for name in ("cuda", "rocm")}
    flags: dict[str, object] = {
        "arch": archs,
        "cpu": not archs,
        **{key: recorded.package.get(key) for key in ("format", "prefix", "libdir")},
        "torch": recorded.torch.version,
        "with": [name for name, on in recorded.features.items() if on],
        "without": [name for name, on in recorded.features.items() if not on],
        **{name: ".".join(it.version.split(".")[:2]) for name, it in toolkits.items() if it},
    }
    try:
        stated = load_settings(flags, {}, Path(os.devnull))
    except InputError as error:
        summary = f"{path} is damaged: {error}"
        raise InputError.of("bad-file", summary, "Take it from the wheel again.") from error
    form = stated if given.format in (None, stated.format) else given
    taken = ("arch", "skip_arch", "cpu", "torch", "with_", "without", "cuda", "rocm")
    return replace(
        given,
        **{name: getattr(stated, name) for name in taken},
        format=form.format,
        prefix=given.prefix or form.prefix,
        libdir=given.libdir or form.libdir,
        exact=recorded.exact,
        manylinux=recorded.manylinux,
        system_libs=recorded.system_libs,
        split_arch=bool(recorded.split),
    )


def _python(recorded: _Manifest, places: _Places) -> str:
    release = ".".join(recorded.python.version.split(".")[:2])
    if os.path.exists(places.python):
        return places.python
    active = active_python(os.environ)
    if str(probe_target(active).python_version).startswith(f"{release}."):
        return str(active)
    return release if re.fullmatch(r"3\.\d+", release) else str(active)


def _source(recorded: _Manifest, place: str, manifest: Path) -> tuple[str, str | None]:
    """What to build, and its `--source`. The hash is checked later, so a guess is safe."""
    source, version = recorded.source, recorded.torch.version
    is_release = source.name == "torch" and re.fullmatch(r"[\d.]+", version)
    spec = f"{recorded.library or source.name}{f'=={version}' if is_release else ''}"
    beside = manifest.absolute().parent / Path(source.origin).name
    if place:
        return spec, place
    if source.origin.startswith(f"{source.name}=="):
        return source.origin, None
    if "://" in source.origin:
        is_git = source.origin.startswith("git+")
        return spec, source.origin if is_git else f"{source.origin}#sha256={source.sha256}"
    if beside.is_file():
        return spec, str(beside)
    summary = f"{source.name} was built from {source.origin}, and the manifest does not say where"
    raise InputError.of("source-not-found", summary, _FIXES["source"])


def _variables(recorded: _Manifest, given: Mapping[str, str]) -> dict[str, str]:
    known = {n: v for n, v in recorded.environment.items() if v and n in RECORDED_VARIABLES}
    here = {**os.environ, **given}
    if missing := [name for name in recorded.variables if name not in here.keys() | known.keys()]:
        raise InputError.of(
            "manifest-mismatch",
            f"The build had {', '.join(missing)} set, and a manifest holds no such values",
            f"Give the same again, as in `--env {missing[0]}=VALUE`.",
        )
    return {**{name: here[name] for name in recorded.variables if name in here}, **given, **known}


def _differences(place: str, recorded: object, now: object) -> Iterator[str]:
    if place in ("source.origin", "python.version"):  # The hash and the ABI are what counts.
        return
    if isinstance(recorded, Mapping) and isinstance(now, Mapping):
        # Elsewhere, a key that only this fatwood knows is no difference.
        added = filter(now.get, now) if place in ("features", "environment") else ()
        for key in sorted({*recorded, *added}):
            yield from _differences(f"{place}.{key}", recorded.get(key, ""), now.get(key, ""))
    elif recorded != now and (recorded or now or place.startswith("environment")):
        yield f"{place} was {json.dumps(recorded)[:200]}, and is {json.dumps(now)[:200]}"


def _places_file(manifest: Mapping[str, Any]) -> Path:
    inputs = [manifest.get(key) for key in ("source", "patches", "python", "torch")]
    return home_folder() / "builds" / f"{short_key(json.dumps(inputs, sort_keys=True))}.json"


def _recall(manifest: Mapping[str, Any]) -> _Places:
    with contextlib.suppress(OSError, ValueError, msgspec.ValidationError):
        stated = json.loads(_places_file(manifest).read_bytes())
        places = msgspec.convert(stated, _Places, dec_hook=lambda kind, value: kind(value))
        return (
            places if os.path.exists(places.source) else msgspec.structs.replace(places, source="")
        )
    return _Places()
