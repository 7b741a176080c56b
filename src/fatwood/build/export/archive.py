"""The source archive of a native recipe: upstream's own where there is one, else a new one."""

import re
import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from packaging.requirements import Requirement

from fatwood.artifacts.packages.tar import write_tar
from fatwood.build.plan import Say
from fatwood.errors import FatwoodError
from fatwood.recipes.downloads import save_archive, save_sdist
from fatwood.recipes.git import without_password
from fatwood.recipes.schema import Submodule
from fatwood.recipes.sources import Source, fetch_release, unpack_source
from fatwood.recipes.submodules import add_submodules

_PLAIN_NAME = re.compile(r"\w[\w.+-]*", re.ASCII)
_PLAIN_URL = re.compile(r"https?://[\w.:/+~-]+", re.ASCII)
_USUAL_SUFFIXES = (".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")  # Both tools unpack these unaided.


@dataclass(frozen=True)
class Archive:
    name: str
    url: str  # empty if only the user has it
    top: str  # the one folder that it holds
    file: Path | None  # None if it could not be downloaded

    def versioned(self, version: str, variable: str) -> Archive:
        """With a variable for the version, so that the next release needs only a new number."""
        number = re.compile(rf"(?<![\d.]){re.escape(version)}(?!\.?\d)")
        name, url, top = (number.sub(variable, text) for text in (self.name, self.url, self.top))
        return Archive(name, url, top, self.file)


def source_archive(
    source: Source, spec: str, stem: str, submodules: Sequence[Submodule], work: Path, say: Say
) -> Archive:
    """Its names need no quoting anywhere. `stem` names a new one."""
    if submodules:  # The build has no network. Upstream's name must keep upstream's bytes.
        return _pack(fetch_release(source, say), f"{stem}-with-submodules", submodules, work, say)
    if source.pending:
        return _release(source, work, say)
    top = source.tree.root.name
    if (
        top != "tree"
        and _PLAIN_NAME.fullmatch(top)
        and (found := _original(source, spec, work, say))
    ):
        url, file = found
        if _PLAIN_NAME.fullmatch(file.name) and file.name.endswith(_USUAL_SUFFIXES):
            # A name such as v1.0.tar.gz would clash with other packages' in a shared folder.
            name = file.name if re.match(r"(?!v?\d)", file.name) else f"{source.name}-{file.name}"
            return Archive(name, _public_url(url), top, file)
    return _pack(source, stem, (), work, say)


def _pack(
    source: Source, stem: str, submodules: Sequence[Submodule], work: Path, say: Say
) -> Archive:
    root = Path(tempfile.mkdtemp(dir=work))
    add_submodules(unpack_source(source, root / stem), submodules, say)
    for checkout in source.tree.checkouts:  # They borrow their objects from this machine.
        shutil.rmtree(root / stem / checkout.root.relative_to(source.tree.root) / ".git")
    # 1980, as a wheel can hold no earlier time.
    file = write_tar(root, work / f"{stem}.tar.gz", epoch=315619200)
    return Archive(file.name, "", stem, file)


def _release(source: Source, work: Path, say: Say) -> Archive:
    """An archive that a recipe names. The native recipe can be written without its bytes."""
    url, sha256 = source.origin, source.sha256
    name = re.sub(r"[^\w.+-]", "_", Path(urlsplit(url).path).name, flags=re.ASCII)
    try:
        file = save_archive(f"{url}#sha256={sha256}" if sha256 else url, work, say)
    except FatwoodError as error:
        if not _is_unreachable(error):
            raise
        file = None
    return Archive(name, _public_url(url), name.partition(".tar")[0], file)


def _public_url(url: str) -> str:
    public = without_password(url).partition("#")[0]
    return public if _PLAIN_URL.fullmatch(public) else ""


def _is_unreachable(error: FatwoodError) -> bool:
    return error.findings[0].kind in ("download-failed", "not-fetched")


def _original(source: Source, spec: str, work: Path, say: Say) -> tuple[str, Path] | None:
    """fatwood keeps archives only unpacked, so a remote one is fetched again."""
    if (local := Path(spec).expanduser()).name == source.origin:
        return "", local
    try:
        if source.origin.startswith(("http://", "https://")):
            url = re.sub(r"^[^:]*@ *", "", spec).partition("#")[0]
            return url, save_archive(f"{url}#sha256={source.sha256}", work, say)
        if source.origin == f"{source.name}=={source.version}":
            return save_sdist(Requirement(source.origin), work, say)
    except FatwoodError as error:
        if not _is_unreachable(error):
            raise
    return None
