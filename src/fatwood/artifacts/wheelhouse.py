"""Keeps a static package index (PEP 503) beside the wheels of a folder."""

import html
from collections import defaultdict
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

from filelock import FileLock
from packaging.metadata import parse_email
from packaging.utils import InvalidWheelFilename, parse_wheel_filename

from fatwood.artifacts.files import file_digest
from fatwood.artifacts.wheelfile import open_wheel, read_dist_info
from fatwood.errors import InputError
from fatwood.folders import appearing

_FOLDER = "simple"
_PAGE = "index.html"
# It marks the folder as ours, and keeps it out of a project's source hash.
_TAG = "CACHEDIR.TAG"
_TAG_TEXT = "Signature: 8a477f597d28d172789f06886806bc55\n# fatwood makes this index.\n"


def write_index(folder: Path, changed: Collection[Path] | None = None) -> Path:
    """With `changed`, the page of a project that has none of those wheels is not made again."""
    index = folder / _FOLDER
    if not folder.is_dir():
        raise InputError.of("bad-setting", f"There is no folder {folder}", "Check the path.")
    if index.exists() and not _is_ours(index):
        summary = f"{index} is not fatwood's, so no package index was written there"
        raise InputError.of("index-not-written", summary, "Move it away, or use another folder.")
    index.mkdir(exist_ok=True)
    (index / _TAG).write_text(_TAG_TEXT)
    with FileLock(index / ".lock"):
        projects = _wheels_by_project(folder)
        for page in index.glob(f"*/{_PAGE}"):
            if page.parent.name not in projects:
                page.unlink()
                with suppress(OSError):
                    page.parent.rmdir()
        for name, wheels in projects.items():
            page = index / name / _PAGE
            if changed is None or not page.exists() or not set(wheels).isdisjoint(changed):
                _write_page(page, filter(None, map(_link, wheels)))
        _write_page(index / _PAGE, (f'<a href="{name}/">{name}</a>' for name in sorted(projects)))
    return index


def _is_ours(index: Path) -> bool:
    return index.is_dir() and ((index / _TAG).exists() or not any(index.iterdir()))


def _wheels_by_project(folder: Path) -> dict[str, list[Path]]:
    projects: dict[str, list[Path]] = defaultdict(list)
    for wheel in filter(Path.is_file, sorted(folder.glob("*.whl"))):
        with suppress(InvalidWheelFilename):
            projects[parse_wheel_filename(wheel.name)[0]].append(wheel)
    return projects


def _link(wheel: Path) -> str | None:
    """None for a damaged wheel, which no installer could use."""
    try:
        with open_wheel(wheel) as archive:
            python = parse_email(read_dist_info(archive, "METADATA") or b"")[0].get(
                "requires_python"
            )
    except InputError:
        return None
    digest = file_digest(wheel)
    needs = f' data-requires-python="{html.escape(python)}"' if python else ""
    return (
        f'<a href="../../{quote(wheel.name)}#sha256={digest}"{needs}>{html.escape(wheel.name)}</a>'
    )


def _write_page(page: Path, links: Iterable[str]) -> None:
    head = f'<!DOCTYPE html>\n<meta charset="utf-8">\n<title>{page.parent.name}</title>\n'
    with appearing(page) as partial:
        partial.write_text(head + "".join(f"{link}<br>\n" for link in links), encoding="utf-8")
