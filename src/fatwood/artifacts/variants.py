"""The store of libtorch variants. Its layout is flodl's, so that each tool reads the other's."""

import contextlib
import os
import re
import shutil
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from fatwood.artifacts.files import read_text
from fatwood.errors import FatwoodError, InputError, did_you_mean
from fatwood.folders import appearing, home_folder

ARCH_FORMAT = 1  # of the keys in `.arch` that are fatwood's own
GROUPS = ("builds", "precompiled")


@dataclass(frozen=True)
class Store:
    folder: Path  # ROOT/libtorch
    pointer: Path  # the `.active` file in force


@dataclass(frozen=True)
class Variant:
    name: str  # as in precompiled/cu128
    path: Path
    active: bool
    facts: Mapping[str, str]  # its `.arch` file


def find_store(root: Path | None, environ: Mapping[str, str], cwd: Path) -> Store:
    """In `root`, else in the project that `cwd` lies in, else in fatwood's home."""
    given = root or environ.get("FATWOOD_LIBTORCH_ROOT")
    chosen = given or next(filter(_is_project, (cwd, *cwd.parents)), home_folder())
    folder = Path(os.path.realpath(cwd / os.path.expanduser(chosen) / "libtorch"))
    if blocker := next(filter(os.path.isfile, (folder, *folder.parents)), None):
        fix = "Give `--root` the folder that holds, or is to hold, `libtorch/`."
        raise InputError.of("bad-setting", f"{blocker} is a file, not a folder", fix)
    case = environ.get("FDL_LIBTORCH_CASE", "").strip()
    if not re.fullmatch(r"[\w.-]{0,100}", case):
        fix = "Set it to a plain name, or unset it."
        raise InputError.of("bad-setting", "FDL_LIBTORCH_CASE cannot be part of a file's name", fix)
    return Store(folder, folder / (f".active.{case}" if case else ".active"))


def list_variants(store: Store) -> tuple[Variant, ...]:
    return tuple(
        read_variant(store, n) for n in _names(store) if (store.folder / n / "lib").is_dir()
    )


def read_variant(store: Store, name: str) -> Variant:
    path = store.folder / name
    return Variant(
        name, path, name == _pointed_at(store.pointer), parse_arch_file(read_text(path / ".arch"))
    )


def find_variant(store: Store, asked: str) -> Variant:
    """By its name, or by the last part of it. Only a folder that the store lists can be named."""
    names = _names(store)
    matches = [name for name in names if asked.rstrip("/") in (name, name.partition("/")[2])]
    if len(matches) == 1:
        return read_variant(store, matches[0])
    if matches:
        fix = f"Name one of {', '.join(matches)}."
        raise InputError.of("unknown-variant", f"`{asked}` fits more than one variant", fix)
    choice = f"It has: {', '.join(names)}." if names else "It is empty; check `--root`."
    summary = f"There is no variant `{asked[:200]}` in {store.folder}"
    raise InputError.of("unknown-variant", summary, did_you_mean(asked[:200], names) + choice)


def active_variant(store: Store) -> Variant:
    name = _pointed_at(store.pointer)
    if name in _names(store):
        return read_variant(store, name)
    if name:
        summary = f"{store.pointer} names `{name[:200]}`, which is not in the store"
    elif store.pointer.name != ".active":
        summary = f"FDL_LIBTORCH_CASE selects {store.pointer}, which names no variant"
    else:
        summary = f"No variant is active in {store.folder}"
    fix = "Run `fatwood libtorch activate VARIANT`, or get one with `download` or `build`."
    raise FatwoodError.of("no-active-variant", summary, fix)


def point_at(store: Store, name: str) -> Variant:
    """Make it the active one, in one step. The caller has verified it."""
    with _changing(store):
        find_variant(store, name)  # Another fatwood may have removed it since.
        _write_pointer(store.pointer, f"{name}\n")
    return read_variant(store, name)


def remove_variant(store: Store, asked: str) -> Variant:
    variant = find_variant(store, asked)
    with _changing(store):
        for pointer in (store.folder / ".active", *store.folder.glob(".active.*")):
            if _pointed_at(pointer) == variant.name:
                _write_pointer(pointer, "")
        with _set_aside(variant.path):
            return variant


@contextlib.contextmanager
def staging(store: Store, group: str) -> Iterator[Path]:
    """An empty folder to prepare a variant of that group in. One fatwood has it at a time."""
    folder = store.folder / group / ".incoming"
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(store.folder / f".fatwood-{group}-lock"):
        shutil.rmtree(folder, ignore_errors=True)  # A killed run may have left it.
        folder.mkdir()
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)


def add_variant(store: Store, name: str, tree: Path) -> Variant:
    """Move a staged tree into the store, in place of any variant of that name."""
    with _changing(store), _set_aside(store.folder / name):
        tree.rename(store.folder / name)
    return read_variant(store, name)


def write_arch_file(tree: Path, facts: Mapping[str, str]) -> None:
    lines = {**facts, "fatwood_format": str(ARCH_FORMAT)}
    text = "".join(f"{key}={' '.join(value.split())}\n" for key, value in lines.items() if value)
    with appearing(tree / ".arch") as partial:  # An archive may have put a link there.
        partial.write_text(text, encoding="utf-8")


def parse_arch_file(text: str) -> dict[str, str]:
    pairs = (line.partition("=") for line in text.splitlines())
    return {key.strip(): value.strip() for key, equals, value in pairs if equals}


def _is_project(folder: Path) -> bool:
    """flodl's own rule."""
    with contextlib.suppress(OSError):
        return (folder / "libtorch/.active").is_file() or "flodl" in read_text(
            folder / "Cargo.toml"
        )
    return False


def _names(store: Store) -> list[str]:
    """With those that lack `lib/`, which can still be removed."""
    paths = (path for group in GROUPS for path in (store.folder / group).glob("[!.]*"))
    return sorted(f"{p.parent.name}/{p.name}" for p in paths if p.is_dir() or p.is_symlink())


def _pointed_at(pointer: Path) -> str:
    return read_text(pointer).strip().rstrip("/")


def _write_pointer(pointer: Path, text: str) -> None:
    with appearing(pointer) as partial:
        partial.write_text(text, encoding="utf-8", errors="surrogateescape")


def _changing(store: Store) -> FileLock:
    return FileLock(store.folder / ".fatwood-lock")


@contextlib.contextmanager
def _set_aside(path: Path) -> Iterator[None]:
    """Take `path` away in one step, and delete it only if the block ends well."""
    bin_ = path.with_name(".outgoing")
    shutil.rmtree(bin_, ignore_errors=True)
    if not os.path.lexists(path):
        yield
        return
    bin_.mkdir(exist_ok=True)
    aside = path.rename(bin_ / path.name)  # One level down, where flodl does not look for lib/.
    try:
        yield
    except BaseException:
        if not os.path.lexists(path):
            aside.rename(path)
        raise
    shutil.rmtree(bin_)  # Of a variant that is a link, this deletes only the link.
