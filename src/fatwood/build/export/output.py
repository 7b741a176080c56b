"""Writes an export's files, and keeps a list of them, by which a later export knows its own."""

import hashlib
import os
import shutil
from collections.abc import Collection, Mapping
from pathlib import Path

from fatwood.artifacts.files import file_digest, read_text
from fatwood.errors import InputError
from fatwood.folders import appearing

LIST_NAME = ".fatwood-export"  # in the form of `sha256sum`

_MARK = "Written by `fatwood export"
_MARK_CHARACTERS = 500


def read_list(out: Path) -> set[tuple[str, str]]:
    """The name and digest of all that exports wrote into `out`."""
    rows = (line.partition("  ") for line in read_text(out / LIST_NAME).splitlines())
    return {(name, digest) for digest, _, name in rows if name}


def require_marked(path: Path, marked: Path) -> None:
    """`path` may be replaced if `marked`, which is that file or lies in that folder, says so."""
    if os.path.lexists(path) and not _is_marked(read_text(marked)):
        raise _foreign(path)


def write_files(
    out: Path, contents: Mapping[Path, str | Path], *, amended: Collection[Path] = ()
) -> None:
    """Writes nothing if a file of the user's would be lost. `amended` ones keep what they held."""
    listed, changed = read_list(out), {}
    for path, content in contents.items():
        name, digest = str(path.relative_to(out)), _digest(content)
        held = file_digest(path) if path.is_file() else None
        if held == digest:  # It may be the user's own input, and so must not become ours.
            continue
        if _is_marked(content):
            require_marked(path, path)
        if not os.path.lexists(path) or (name, held) in listed or _is_marked(content):
            listed.add((name, digest))
        elif path not in amended:
            raise _foreign(path)
        changed[path] = content
    # The list goes first, so that an export that is killed can be repeated.
    _write(out / LIST_NAME, "".join(f"{digest}  {name}\n" for name, digest in sorted(listed)))
    for path in sorted(changed, key=lambda path: _is_marked(changed[path])):
        _write(path, changed[path])


def _is_marked(content: str | Path) -> bool:
    return isinstance(content, str) and _MARK in content[:_MARK_CHARACTERS]


def _foreign(path: Path) -> InputError:
    summary = f"{path} exists, and is not as an export wrote it"
    return InputError.of("bad-setting", summary, "Give `--out` another folder.")


def _digest(content: str | Path) -> str:
    if isinstance(content, Path):
        return file_digest(content)
    return hashlib.sha256(content.encode(errors="surrogateescape")).hexdigest()


def _write(path: Path, content: str | Path) -> None:
    with appearing(path) as partial:
        if isinstance(content, Path):
            shutil.copyfile(content, partial)
        else:
            partial.write_bytes(content.encode(errors="surrogateescape"))
