"""Turns what the user named (a requirement, folder, archive or URL) into a tree to build."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from urllib.parse import parse_qs, unquote, urlsplit

from packaging.utils import canonicalize_name
from packaging.version import Version

from fatwood.diagnose.redact import redact
from fatwood.errors import InputError
from fatwood.folders import home_folder
from fatwood.machine.installed import parse_requirement
from fatwood.machine.kept import add_alias, is_kept, short_key
from fatwood.recipes.archives import SUFFIXES, archive_root, keep_archive
from fatwood.recipes.digest import hash_tree
from fatwood.recipes.git import clone, without_password
from fatwood.recipes.project import is_project, read_identity, require_project
from fatwood.recipes.trees import Tree, copy_tree, list_folder, list_whole
lazy from fatwood.recipes.downloads import fetch_archive, fetch_sdist

Say = Callable[[str], None]

_NAMED_URL = re.compile(r"([A-Za-z0-9][\w.-]*) *(?:\[[^]]*\])? *@ *([\w+]+://\S+)")
_SCP_ADDRESS = re.compile(r"(?:git\+)?([\w.-]+@[\w.-]+:(?!//)[^@#\s]+)(?:@([^#]+))?(?:#(.*))?")


@dataclass(frozen=True)
class Source:
    name: str
    version: Version | None
    origin: str  # for the manifest: no credentials, and no path of this machine
    sha256: str  # of the archive, or of the tree
    project_dir: Path  # relative to the tree's root
    tree: Tree = field(repr=False, compare=False)
    library: str | None = None  # the C++ library to build of it, instead of a wheel
    pending: str = ""  # the address of a release that is not downloaded yet, and has no tree

    @property
    def project(self) -> Path:
        """The project where it lies now, for reading only."""
        return self.tree.root / self.project_dir


def fetch_source(spec: str, say: Say, python_version: Version | None = None) -> Source:
    """`python_version` rules out the releases on the index that do not support it."""
    if named := _NAMED_URL.fullmatch(spec.strip()):
        return replace(_from_url(named[2], say), name=canonicalize_name(named[1]))
    if re.match(r"[\w+]+://", spec):
        return _from_url(spec, say)
    if scp := _SCP_ADDRESS.fullmatch(spec):
        return _from_git(scp[1], scp[2] or "HEAD", _subdirectory(scp[3] or ""), say)
    path = Path(os.path.expanduser(spec))
    spelled_as_path = "/" in spec or spec.startswith((".", "~")) or spec.endswith(SUFFIXES)
    if spelled_as_path or spec.endswith(".whl") or (os.path.isdir(spec) and is_project(path)):
        return _from_path(path)

    requirement = parse_requirement(spec)
    if requirement.url:
        return _from_url(requirement.url, say)
    version, folder = fetch_sdist(requirement, python_version, say)
    name = canonicalize_name(requirement.name)
    return replace(_from_archive(folder, f"{name}=={version}"), name=name, version=version)


def fetch_release(source: Source, say: Say) -> Source:
    """Download it if it is pending. A release never changes, so one download serves for good."""
    if not source.pending:
        return source
    if source.pending.startswith("git+"):
        fetched = _from_url(source.pending, say)
    else:
        from fatwood.recipes.downloads import fetch_archive

        alias = home_folder() / "downloads/asked" / short_key(source.pending)
        if not is_kept(alias):
            add_alias(alias, fetch_archive(source.pending, say).resolve())
        fetched = _from_archive(alias.resolve(), _public(source.origin))
    return replace(fetched, name=source.name, version=source.version, library=source.library)


def unpack_source(source: Source, into: Path) -> Path:
    """Make a private, writable copy in `into`, new or empty, and return the project in it."""
    copy_tree(source.tree, into)
    return into / source.project_dir


def _from_path(path: Path, subdirectory: Path = Path()) -> Source:
    if os.path.isfile(path) and path.name in ("setup.py", "pyproject.toml"):
        path = path.parent
    if path.suffix == ".whl":
        fix = "Give the package's source. `fatwood inspect` reads wheels."
        raise InputError.of("not-a-project", f"{path.name} is a wheel, which is already built", fix)
    if os.path.isfile(path):
        return _from_archive(keep_archive(path), path.name, subdirectory)
    if not os.path.isdir(path):
        summary = f"There is no folder or archive at {redact(str(path))[:300]}"
        raise InputError.of("source-not-found", summary, "Check the path.")
    project = (path / subdirectory).resolve()
    require_project(project, str(path / subdirectory))
    name, version = read_identity(project, project.name)
    tree = list_folder(project)
    inner = project.relative_to(tree.root)
    return Source(name, version, "a local folder", hash_tree(tree), inner, tree)


def _from_archive(folder: Path, origin: str, subdirectory: Path = Path()) -> Source:
    root = archive_root(folder)
    require_project(root / subdirectory, origin)
    name, version = read_identity(root / subdirectory, (root / subdirectory).name)
    return Source(name, version, origin, folder.name, subdirectory, list_whole(root))


def _from_url(url: str, say: Say) -> Source:
    try:
        parts = urlsplit(url.removeprefix("git+"))
    except ValueError as error:
        raise _bad_url(url) from error
    subdirectory = _subdirectory(parts.fragment)
    repository, _, ref = parts.path.partition("@")
    # An address copied from a forge, as in https://github.com/owner/name, means its repository.
    on_forge = (
        parts.hostname in ("github.com", "gitlab.com") and repository.strip("/").count("/") == 1
    )
    if url.startswith(("git+", "git:", "ssh:")) or repository.endswith(".git") or on_forge:
        address = f"{parts.scheme}://{parts.netloc}{repository}"
        return _from_git(address, unquote(ref) or "HEAD", subdirectory, say)
    if parts.scheme == "file" and not os.path.isfile(unquote(parts.path)):
        return _from_path(Path(unquote(parts.path)), subdirectory)
    if parts.scheme not in ("http", "https", "file"):
        raise _bad_url(url)

    origin = _public(f"{parts.scheme}://{parts.netloc}{parts.path}")
    return _from_archive(fetch_archive(url, say), origin, subdirectory)


def _from_git(address: str, ref: str, subdirectory: Path, say: Say) -> Source:
    root = clone(address, ref, say)
    inner = f"#subdirectory={subdirectory}" if subdirectory.parts else ""
    require_project(root / subdirectory, f"{_public(address)}{inner}")
    fallback = subdirectory.name or Path(address).name.removesuffix(".git")
    name, version = read_identity(root / subdirectory, fallback)
    tree = list_folder(root)
    origin = f"git+{_public(address)}@{tree.checkouts[0].head}{inner}"
    return Source(name, version, origin, hash_tree(tree), subdirectory, tree)


def _public(address: str) -> str:
    return Path(address).name if address.startswith("file:") else without_password(address)


def _subdirectory(fragment: str) -> Path:
    path = Path(parse_qs(fragment).get("subdirectory", [""])[0])
    if path.is_absolute() or ".." in path.parts:
        fix = "Give `#subdirectory=` a folder inside the source."
        raise InputError.of("bad-url", f"The subdirectory `{path}` lies outside the source", fix)
    return path


def _bad_url(url: str) -> InputError:
    fix = "Give an archive as `https://...`, or a repository as `git+https://...@REF`."
    return InputError.of("bad-url", f"fatwood cannot fetch `{redact(url)[:300]}`", fix)
