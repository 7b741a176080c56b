"""All that fatwood asks of git: clones, the state of a checkout, and a private copy of it."""

import os
import re
import shutil
import subprocess
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from fatwood.diagnose.redact import redact
from fatwood.errors import InputError
from fatwood.folders import home_folder
from fatwood.machine.kept import add_alias, is_kept, kept_folder, short_key
from fatwood.machine.network import is_offline, require_network
from fatwood.processes import run

# Set inside hooks; they would point every command at the user's repository.
_LOCATING = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY")
# By itself, git waits for ever on a server that has fallen silent.
_PATIENCE = {"GIT_HTTP_LOW_SPEED_LIMIT": "1", "GIT_HTTP_LOW_SPEED_TIME": "600"}


@dataclass(frozen=True)
class Checkout:
    root: Path
    git_dir: Path
    common_dir: Path  # differs from git_dir in a linked worktree
    head: str  # a commit; empty before the first one
    branch: str  # as in refs/heads/main; empty when detached
    refs: tuple[str, ...]  # lines of a packed-refs file
    tracked: frozenset[str]

    def state(self) -> str:
        """What `git describe` and `git ls-files` can show to a setup.py."""
        tags = [line for line in self.refs if " refs/tags/" in line]
        return repr((self.head, self.branch, tags, sorted(self.tracked)))


def run_git(
    *args: str | Path, cwd: Path | None = None, env: Mapping[str, str] | None = None
) -> subprocess.CompletedProcess[str]:
    if not shutil.which("git"):
        raise InputError.of("missing-tool", "git is not on PATH", "Install git.")
    inherited = {name: value for name, value in os.environ.items() if name not in _LOCATING}
    quiet = {"GIT_TERMINAL_PROMPT": "0", "GIT_OPTIONAL_LOCKS": "0", "LC_ALL": "C"}
    return run(["git", *args], cwd=cwd, env={**_PATIENCE, **inherited, **quiet, **(env or {})})


def probe_checkout(folder: Path) -> Checkout | None:
    """The checkout that holds `folder`; None if git is absent or knows of none."""
    if not shutil.which("git") or not any((p / ".git").exists() for p in (folder, *folder.parents)):
        return None
    # One call for each, as a path may hold a newline.
    options = ("--show-toplevel", "--git-dir", "--git-common-dir")
    asked = [run_git("rev-parse", option, cwd=folder) for option in options]
    if any(one.returncode for one in asked):
        return None
    root, git_dir, common_dir = ((folder / one.stdout[:-1]).resolve() for one in asked)
    refs = run_git("for-each-ref", "--format=%(objectname) %(refname)", cwd=root).stdout
    return Checkout(
        root=root,
        git_dir=git_dir,
        common_dir=common_dir,
        head=run_git("rev-parse", "-q", "--verify", "HEAD", cwd=root).stdout.strip(),
        branch=run_git("symbolic-ref", "-q", "HEAD", cwd=root).stdout.strip(),
        refs=tuple(refs.splitlines()),
        tracked=frozenset(list_files(root)),
    )


def list_files(root: Path, *options: str) -> list[str]:
    return run_git("ls-files", "-z", *options, cwd=root).stdout.split("\0")[:-1]


def copy_repository(checkout: Checkout, copy: Path) -> None:
    """Give `copy` a repository of its own, which borrows the checkout's objects.

    The checkout's configuration stays behind: it may hold passwords, and the path of its files.
    """
    git = copy / ".git"
    for folder in ("objects/info", "refs/heads", "refs/tags"):
        (git / folder).mkdir(parents=True, exist_ok=True)
    objects = bytes(checkout.common_dir / "objects")
    quoted = re.sub(rb'["\\\n]', lambda found: b"\\%03o" % ord(found[0]), objects)
    (git / "objects/info/alternates").write_bytes(b'"%s"\n' % quoted)
    (git / "HEAD").write_text(f"ref: {checkout.branch}" if checkout.branch else checkout.head)
    (git / "packed-refs").write_text("".join(f"{line}\n" for line in checkout.refs), "utf-8")
    if len(checkout.head) == 64:
        version = "[core]\nrepositoryformatversion = 1\n[extensions]\nobjectformat = sha256\n"
        (git / "config").write_text(version)
    for file in (*checkout.git_dir.glob("*index*"), *checkout.common_dir.glob("shallow")):
        if file.is_file() and file.suffix != ".lock":
            shutil.copyfile(file, git / file.name)
    # Relative URLs in .gitmodules start from here.
    if origin := run_git("config", "remote.origin.url", cwd=checkout.root).stdout.strip():
        run_git("config", "remote.origin.url", without_password(origin), cwd=copy)


def without_password(url: str) -> str:
    """The user of an ssh URL is part of the address; that of any other may be a token."""
    if url.startswith("ssh://"):
        return re.sub(r"^(ssh://[^/:@]*):[^/]*@", r"\1@", url)
    return re.sub(r"(?<=://)[^/]*@", "", url, count=1)


def is_cloned(url: str, ref: str) -> bool:
    return is_kept(_alias(url, ref))


def _alias(url: str, ref: str) -> Path:
    return home_folder() / "downloads/asked" / short_key("git", without_password(url), ref)


def clone(url: str, ref: str, say: Callable[[str], None]) -> Path:
    """A kept checkout of `ref` with its submodules. A commit that is kept needs no network."""
    public = without_password(url)
    env = _clone_variables(url)
    alias = _alias(url, ref)
    if is_offline() and not url.startswith("file:"):
        if is_kept(alias):
            return alias.resolve() / "tree"
        require_network(f"`{ref}` of {public}")

    def git(*args: str | Path, cwd: Path | None = None) -> str:
        done = run_git(*args, cwd=cwd, env=env)
        if done.returncode:
            raise InputError.of(
                "git-failed",
                f"Cannot get `{ref}` of {public}",
                "Check the URL, the branch, tag or commit after `@`, and your access to it.",
                *redact(done.stderr).strip().splitlines()[-4:],
            )
        return done.stdout

    remote = "" if re.fullmatch("[0-9a-f]{40}", ref) else git("ls-remote", "--", public)
    commit, tags = _find_ref(ref, remote, public)

    def fill(folder: Path) -> None:
        say(f"Cloning {public} at {ref}")
        tree = folder / "tree"
        # All commits and tags, for `git describe`, but only the files of this commit.
        git("clone", "-q", "--filter=blob:none", "--no-checkout", "--", public, tree)
        if not git("rev-list", "--ignore-missing", "--no-walk", commit, "--", cwd=tree):
            git("fetch", "-q", "origin", commit, cwd=tree)
        git("checkout", "-q", "--detach", commit, cwd=tree)
        git("submodule", "update", "-q", "--init", "--recursive", "--depth=1", cwd=tree)

    name = f"{commit[:12]}-{short_key(public, commit, tags)}"
    folder = kept_folder(home_folder() / "downloads/git" / name, fill)
    add_alias(alias, folder)
    return folder / "tree"


def _find_ref(ref: str, remote: str, url: str) -> tuple[str, list[str]]:
    """The commit that `ref` names in the output of `git ls-remote`, and the tags on it."""
    commits = {name: commit for commit, name in map(str.split, remote.splitlines())}
    for name in (f"refs/tags/{ref}^{{}}", f"refs/tags/{ref}", f"refs/heads/{ref}", ref):
        if found := commits.get(name):
            return found, [t for t in commits if t.startswith("refs/tags/") and commits[t] == found]
    if re.fullmatch("[0-9a-f]{7,64}", ref):
        return ref, []
    fix = "Name a branch, tag or commit after `@`; `git ls-remote URL` lists them."
    raise InputError.of("git-failed", f"{url} has no `{ref}`", fix)


def _clone_variables(url: str) -> dict[str, str]:
    """Configuration for these commands alone, so that no password is saved in the clone."""
    parts, settings = urlsplit(url), {}
    if parts.scheme == "file":
        settings["protocol.file.allow"] = "always"  # A local project may have local submodules.
    elif without_password(url) != url:
        server = f"{parts.scheme}://{parts.netloc}/"
        settings[f"url.{server}.insteadOf"] = without_password(server)
    first = int(os.environ.get("GIT_CONFIG_COUNT") or 0)
    variables = {"GIT_CONFIG_COUNT": str(first + len(settings))}
    for number, (key, value) in enumerate(settings.items(), first):
        variables |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
    return variables
