"""`libtorch build`: build libtorch as `fatwood build` does, then store it as a variant."""

import json
import os
import re
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from packaging.version import Version

from fatwood.artifacts.staging import MANIFEST
from fatwood.artifacts.variant_checks import check_variant
from fatwood.artifacts.variants import (
    Store,
    Variant,
    add_variant,
    point_at,
    staging,
    write_arch_file,
)
from fatwood.build.library import archive_library
from fatwood.build.method import build_by_best_method, preview_by_best_method
from fatwood.build.pipeline import BuildResult
from fatwood.build.preview import Preview
from fatwood.build.running import Watcher
from fatwood.build.settings import Settings
from fatwood.build.workspace import workspace
from fatwood.errors import BuildError, InputError
from fatwood.findings import Finding, has_error, worst_first
from fatwood.machine.arch import Arch, parse_arch_list
from fatwood.machine.kept import short_key

_VERSION = re.compile(r"(?:(?:lib)?torch)? *(?:v?(\d[\w.*]*)|([<>=!~].*))?")
_MOST_ARCHS_IN_A_NAME = 16  # A file's name has at most 255 bytes.
_NOT_STORED = Finding(
    "variant-not-stored",
    "note",
    "It is laid out for a system, so it was not stored as a variant",
    fix="For a variant, leave out `--prefix`, `--libdir`, `--format rpm|deb` and `DESTDIR`.",
)


def build_variant(
    version: str, settings: Settings, store: Store, watcher: Watcher, *, keep: bool, activate: bool
) -> tuple[BuildResult, Variant | None]:
    """With `keep`, what the build made also stays in `settings.out`, as a tar file always does."""
    specs, settings = _request(version, settings)
    if settings.fetch_only:
        return build_by_best_method(specs, settings, watcher), None
    if _is_for_a_system(settings):
        result = build_by_best_method(specs, settings, watcher)
        return replace(result, findings=(*result.findings, _NOT_STORED)), None
    store.folder.mkdir(parents=True, exist_ok=True)  # If it cannot be, better now than in hours.
    # A tar has no run paths into this machine, and the variant needs them, so it is made last.
    is_tar = settings.format == "tar"
    with workspace() as work:
        as_folder = replace(settings, format=None) if is_tar else settings
        out = settings.out if keep and not is_tar else work
        if is_tar:
            settings.out.mkdir(parents=True, exist_ok=True)
        result = build_by_best_method(specs, replace(as_folder, out=out), watcher)
        if result.error:
            return result, None
        folder, kept = result.artifacts[0], result.artifacts if keep else ()
        variant, findings = store_build(folder, settings.env, store, keep=keep or is_tar)
        if is_tar:
            tar = archive_library(folder, settings.out, {**os.environ, **settings.env}, "libtorch")
            kept, findings = tar.files, (*findings, *tar.findings)
    return replace(
        result,
        artifacts=(variant.path, *kept),
        findings=worst_first([*result.findings, *findings]),
    ), (point_at(store, variant.name) if activate else variant)


def preview_variant(version: str, settings: Settings, store: Store, watcher: Watcher) -> Preview:
    preview = preview_by_best_method(*_request(version, settings), watcher)
    if _is_for_a_system(settings):
        return replace(preview, findings=(*preview.findings, _NOT_STORED))
    place = {"store": str(store.folder / "builds")}
    return replace(preview, plans=tuple(plan | place for plan in preview.plans))


def store_build(
    artifact: Path, env: Mapping[str, str], store: Store, *, keep: bool
) -> tuple[Variant, tuple[Finding, ...]]:
    """Verify it once more, on this machine and away from the build, before it enters the store."""
    with staging(store, "builds") as folder:
        tree = folder / "tree"
        if keep:
            shutil.copytree(artifact, tree, symlinks=True)
        else:
            shutil.move(artifact, tree)
        findings = check_variant(tree).findings
        if has_error(findings):
            fix = "`fatwood build libtorch` makes it from the cache, for another machine."
            summary = f"The libtorch was built, but does not work here. {findings[0].summary}"
            raise BuildError([replace(findings[0], summary=summary, fix=fix), *findings[1:]])
        manifest = json.loads((tree / MANIFEST).read_bytes())
        write_arch_file(tree, _describe(manifest, tree))
        return add_variant(store, _name(manifest, env), tree), findings


def _request(version: str, settings: Settings) -> tuple[list[str], Settings]:
    """The version may be the argument, which counts first, or the setting `torch`."""
    named = [version.strip()] if version.strip() else settings.torch
    match = _VERSION.fullmatch(named[0] if named else "")
    if len(named) > 1 or not match:
        fix = "Give one version, such as `2.10.0`. Name a folder or an archive with `--source`."
        raise InputError.of("bad-source", "That does not name one version of libtorch", fix)
    wanted = f"=={match[1]}" if match[1] else match[2] or ""
    return [f"libtorch{wanted}"], replace(settings, torch=())


def _is_for_a_system(settings: Settings) -> bool:
    destdir = {**os.environ, **settings.env}.get("DESTDIR")
    is_package = settings.format in ("rpm", "deb")
    return bool(settings.prefix or destdir or is_package or settings.libdir not in (None, "lib"))


def _chips(manifest: Mapping[str, Any]) -> Sequence[Arch]:
    archs = parse_arch_list(" ".join(manifest["archs"])) if manifest["archs"] else ()
    return sorted({arch.chip for arch in archs})


def _name(manifest: Mapping[str, Any], env: Mapping[str, str]) -> str:
    """flodl reads the vendor from its start. The digest keeps builds apart."""
    archs = "-".join(chip.label for chip in _chips(manifest)[:_MOST_ARCHS_IN_A_NAME]) or "cpu"
    inputs = {key: value for key, value in manifest.items() if key not in ("fatwood", "python")}
    digest = short_key(json.dumps([inputs, env], sort_keys=True))[:8]
    return f"builds/{archs}-{Version(manifest['torch']['version']).public}-{digest}"


def _describe(manifest: Mapping[str, Any], tree: Path) -> dict[str, str]:
    torch, rocm = manifest["torch"], manifest["toolchain"].get("rocm", {})
    cudnn = sorted(path.name.partition(".so.")[2] for path in tree.glob("lib/libcudnn.so.*"))
    return {
        "cuda": torch["cuda"] or "none",  # of the toolkit that compiled it
        "torch": Version(torch["version"]).public,
        "archs": " ".join(chip.dotted for chip in _chips(manifest)) or "cpu",
        "source": "compiled",
        "rocm": rocm.get("version", ""),
        "cudnn": manifest["libraries"].get("cudnn") or "".join(cudnn[-1:]),
        "features": " ".join(sorted(name for name, on in manifest["features"].items() if on)),
        "cxx11_abi": str(int(torch["cxx11_abi"])),
    }
