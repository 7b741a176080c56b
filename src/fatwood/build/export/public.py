"""The part of a user's folder that an export may publish. A build here may read more of it."""

import os
import re
import stat
import tempfile
from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path

from fatwood.build.dockerfile_context import NAME as CONTEXT_NAME
from fatwood.build.export.output import LIST_NAME, read_list
from fatwood.errors import InputError
from fatwood.findings import Finding, facts
from fatwood.recipes.git import run_git
from fatwood.recipes.sources import Source
from fatwood.recipes.trees import CODE_SUFFIXES, Tree

_PRIVATE = re.compile(
    r"\.env(rc|\..*)?|\.(netrc|pypirc|npmrc|git-credentials|ssh|aws|gnupg)"
    r"|id_(rsa|dsa|ecdsa|ed25519)"
)
_EXPORTED = re.compile(rf"{CONTEXT_NAME}|\.\w+\.partial")
_BUILD_INPUTS = (*CODE_SUFFIXES, ".a", ".so")
_MOST_SHOWN = 10


def public_source(source: Source) -> tuple[Source, tuple[Finding, ...]]:
    """Without what git ignores, credentials, and the files of earlier exports."""
    tree = source.tree
    # An archive is kept under its hash, and its author chose what it holds.
    if source.pending or source.sha256 in tree.root.parts:
        return source, ()
    own = {*_exported(tree)}
    private = {*_ignored(tree), *_credentials(tree)}
    public = _without(tree, own | private)
    kept = {entry.name for entry in public.entries}
    left_out = [
        entry.name
        for entry in _without(tree, own).entries
        if entry.name not in kept and not stat.S_ISDIR(entry.mode)
    ]
    return replace(source, tree=public), (_report(left_out),) if left_out else ()


def _exported(tree: Tree) -> Iterator[str]:
    folders = (Path(entry.name) for entry in tree.entries if stat.S_ISDIR(entry.mode))
    for folder in (Path(), *folders):
        if _EXPORTED.fullmatch(folder.name):
            yield str(folder)
        elif listed := read_list(tree.root / folder):
            yield from (str(folder / name) for name in (LIST_NAME, *dict(listed)))


def _credentials(tree: Tree) -> Iterator[str]:
    """Even where nothing ignores them. What git tracks is meant to be shared."""
    named = [one.name for one in tree.entries if _PRIVATE.fullmatch(os.path.basename(one.name))]
    tracked = {f"{one.root}/{name}" for one in tree.checkouts for name in one.tracked}
    return (name for name in named if f"{tree.root}/{name}" not in tracked)


def _ignored(tree: Tree) -> Iterator[str]:
    for checkout in tree.checkouts:
        folder = checkout.root.relative_to(tree.root)
        yield from (str(folder / name) for name in _ask_git(checkout.root))
    is_checkout = any(checkout.root == tree.root for checkout in tree.checkouts)
    has_rules = any(os.path.basename(entry.name) == ".gitignore" for entry in tree.entries)
    # An unpacked sdist holds generated files on purpose, which its repository ignores.
    if has_rules and not is_checkout and not (tree.root / "PKG-INFO").exists():
        with tempfile.TemporaryDirectory() as empty:
            run_git("init", "-q", "--bare", empty)
            yield from _ask_git(tree.root, f"--git-dir={empty}", "--work-tree=.")


def _ask_git(root: Path, *place: str) -> list[str]:
    options = ("-z", "--others", "--ignored", "--exclude-standard")
    if (done := run_git(*place, "ls-files", *options, cwd=root)).returncode:
        summary = f"git cannot tell which files of {root} are ignored"
        raise InputError.of("git-failed", summary, "Run `git status` there.", done.stderr.strip())
    return [name.removesuffix("/") for name in done.stdout.split("\0")[:-1]]


def _without(tree: Tree, names: Collection[str]) -> Tree:
    """Those files and folders go, and so do the folders that held nothing else."""
    holders = {folder for name in names for folder in _lineage(name)}
    leaves = (entry.name for entry in tree.entries if entry.name not in holders)
    clear = (name for name in leaves if not any(one in names for one in _lineage(name)))
    kept = {".", *(one for name in clear for one in _lineage(name))}
    return Tree(
        tree.root,
        tuple(entry for entry in tree.entries if entry.name in kept),
        tuple(one for one in tree.checkouts if str(one.root.relative_to(tree.root)) in kept),
    )


def _lineage(name: str) -> Iterator[str]:
    """The name itself, and each folder above it."""
    while name:
        yield name
        name = name.rpartition("/")[0]


def _report(names: list[str]) -> Finding:
    names = sorted(names, key=lambda name: not name.endswith(_BUILD_INPUTS))
    return Finding(
        "files-left-out",
        "warning" if names[0].endswith(_BUILD_INPUTS) else "note",
        f"Left out what git ignores or what may hold a secret: {len(names)} of the source's files",
        facts(*names[:_MOST_SHOWN]),
        "If the build needs one, track it with `git add -f`, or export an archive of the source.",
    )
