"""`libtorch download`: choose an archive, fetch it, verify it, and only then store it."""

import os
import platform
import re
import sys
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import unquote, urlsplit

from fatwood.artifacts.files import file_digest, read_text
from fatwood.artifacts.variant_checks import Checked, check_variant
from fatwood.artifacts.variants import (
    Store,
    Variant,
    add_variant,
    parse_arch_file,
    read_variant,
    staging,
    write_arch_file,
)
from fatwood.build.plan import Say
from fatwood.build.prebuilt import Prebuilt, choose_prebuilt
from fatwood.build.settings import Settings
from fatwood.errors import BuildError, InputError, RefusedError
from fatwood.findings import Finding, facts, has_error
from fatwood.machine.amd_gpus import probe_amd_gpus
from fatwood.machine.gpus import probe_driver
from fatwood.recipes.archives import archive_root, extract
from fatwood.recipes.git import without_password
lazy from fatwood.recipes.resumable import downloaded

_PYTORCH_SITE = "https://download.pytorch.org/libtorch"


@dataclass(frozen=True)
class Download:
    prebuilt: Prebuilt
    reason: str
    url: str  # It may hold a password.
    sha256: str | None

    @property
    def public_url(self) -> str:
        return without_password(self.url)


def plan_download(settings: Settings, mirror: str | None, sha256: str | None) -> Download:
    if sys.platform != "linux" or (platform.machine() != "x86_64" and not mirror):
        raise RefusedError.of(
            "unsupported-platform",
            f"fatwood downloads libtorch for Linux on x86-64, and this is {platform.platform()}",
            "On arm64 Linux, run `fatwood libtorch build`.",
        )
    if mirror and not _is_web_folder(mirror):
        fix = "Give the address of the folder that holds `cpu/` and `cu128/`, as `https://...`."
        raise InputError.of("bad-url", "The mirror is not an http or https address", fix)
    if sha256 is not None and not re.fullmatch(r"[0-9a-fA-F]{64}", sha256):
        raise InputError.of("bad-setting", "`--sha256` is not a SHA-256", "Give 64 hex digits.")
    if settings.arch == "all" and not (settings.cuda or settings.rocm):
        fix = "Name the GPUs with `--arch`, or the build with `--cuda` or `--rocm`."
        raise InputError.of("bad-setting", "No published libtorch is for all GPUs", fix)
    driver, gpus = None, settings.arch
    if isinstance(gpus, str):
        driver = probe_driver(os.environ)
        present = (*(driver.gpus if driver else ()), *probe_amd_gpus(os.environ))
        gpus = tuple(dict.fromkeys(gpu.arch for gpu in present))
    prebuilt, reason = choose_prebuilt(settings, gpus, driver.cuda if driver else None)
    url = f"{(mirror or _PYTORCH_SITE).rstrip('/')}/{prebuilt.address}"
    return Download(prebuilt, reason, url, sha256 and sha256.lower())


def variant_name(store: Store, prebuilt: Prebuilt) -> str:
    """flodl's name for it, unless another version has that."""
    plain = f"precompiled/{prebuilt.build.replace('.', '')}"
    names = (plain, f"{plain}-{prebuilt.version}")
    for name in names:
        if _version_in(store.folder / name) == str(prebuilt.version):
            return name
    if free := next((name for name in names if not os.path.lexists(store.folder / name)), None):
        return free
    fix = f"Remove it with `fatwood libtorch remove {names[1]}`."
    raise InputError.of("variant-exists", f"{names[1]} holds another libtorch", fix)


def download_variant(
    download: Download, store: Store, say: Say, *, offline: bool
) -> tuple[Variant, tuple[Finding, ...]]:
    """One that the store already has, and that is whole, is not downloaded again."""
    with staging(store, "precompiled") as folder:
        name = variant_name(store, download.prebuilt)
        kept = read_variant(store, name)
        findings = check_variant(kept.path).findings
        if not has_error(findings) and download.sha256 in (None, kept.facts.get("sha256")):
            say(f"libtorch {download.prebuilt} is already in {kept.path}")
            return kept, findings
        tree, findings = _fetch(download, folder, say, offline)
        return add_variant(store, name, tree), findings


def download_to(download: Download, path: Path, say: Say, *, offline: bool) -> tuple[Finding, ...]:
    """Into a folder outside any store, which must be new or empty."""
    if os.path.lexists(path) and (not path.is_dir() or any(path.iterdir())):
        raise InputError.of("bad-setting", f"{path} is in use", "Give a new or empty folder.")
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".incoming-", dir=path.parent) as folder:
        tree, findings = _fetch(download, Path(folder), say, offline)
        tree.rename(path)
    return findings


def _is_web_folder(address: str) -> bool:
    try:
        parts = urlsplit(address)
        has_host = parts.port != 0 and bool((parts.hostname or "").encode("idna"))
    except ValueError:
        return False
    return has_host and address.isprintable() and bool(re.fullmatch(r"https?://[^\s?#]+", address))


def _version_in(tree: Path) -> str:
    stated = read_text(tree / "build-version").strip().partition("+")[0]
    return stated or parse_arch_file(read_text(tree / ".arch")).get("torch", "")


def _fetch(
    download: Download, folder: Path, say: Say, offline: bool
) -> tuple[Path, tuple[Finding, ...]]:
    if offline:
        summary = f"libtorch {download.prebuilt} is not here, and fatwood is offline"
        raise InputError.of("not-fetched", summary, "Unset `FATWOOD_OFFLINE` for this command.")
    say(f"Downloading libtorch {download.prebuilt}, {download.reason}")
    name = unquote(download.prebuilt.address.rpartition("/")[2])
    try:
        with downloaded(download.url, name, say) as archive:
            sha256 = _checked_hash(archive, download.sha256)
            say("Unpacking and verifying it")
            extract(archive, folder / "tree")
            tree = archive_root(folder)
            checked = _verify(tree, download.prebuilt)
    except InputError as error:
        raise _rejected(error, download) from error
    write_arch_file(tree, _describe(download.prebuilt, checked) | {"sha256": sha256})
    return tree, checked.findings


def _checked_hash(archive: Path, expected: str | None) -> str:
    actual = file_digest(archive)
    if expected not in (None, actual):
        summary = "Its SHA-256 is not the one given"
        raise InputError.of("hash-mismatch", summary, "", f"got {actual}")
    return actual


def _verify(tree: Path, prebuilt: Prebuilt) -> Checked:
    version, _, build = read_text(tree / "build-version").strip().partition("+")
    if version not in ("", str(prebuilt.version)) or build not in ("", prebuilt.build):
        summary = f"It holds libtorch {version[:40]}+{build[:40]}, not {prebuilt}"
        raise InputError.of("bad-archive", summary, "")
    checked = check_variant(tree)
    if has_error(checked.findings):
        raise InputError(checked.findings)
    return checked


def _rejected(error: InputError, download: Download) -> InputError | BuildError:
    """A bad archive is not the user's input, and nothing of it is kept."""
    cause = error.findings[0]
    if cause.kind == "download-failed":
        return error
    fix = "The store is as it was. Try again, or try another `--mirror`, or `libtorch build`."
    summary = f"The download is no usable libtorch {download.prebuilt}"
    evidence = (*facts(cause.summary), *cause.evidence, *facts(f"from {download.public_url}"))
    return BuildError([replace(cause, summary=summary, evidence=evidence, fix=fix)])


def _describe(prebuilt: Prebuilt, checked: Checked) -> dict[str, str]:
    archs = checked.archs or [arch.dotted for arch in prebuilt.archs]
    return {
        "cuda": str(prebuilt.cuda or "none"),
        "torch": str(prebuilt.version),
        "archs": "cpu" if prebuilt.build == "cpu" else " ".join(archs),
        "source": "precompiled",
        "variant": prebuilt.build,
        "rocm": str(prebuilt.rocm or ""),
        "cxx11_abi": checked.cxx11_abi,
    }
