"""Downloads one large file, going on where a cut connection or an earlier run left off."""

import contextlib
import os
import re
import time
from collections.abc import Callable, Iterator
from http import HTTPStatus
from pathlib import Path

import httpx2
from filelock import FileLock

from fatwood.diagnose.redact import redact
from fatwood.errors import BuildError, InputError
from fatwood.folders import home_folder
from fatwood.machine.index import probe_index
from fatwood.machine.kept import short_key
from fatwood.machine.resources import format_size
from fatwood.recipes.archives import MAX_BYTES
from fatwood.recipes.downloads import open_session
from fatwood.recipes.git import without_password

Say = Callable[[str], None]

_PAUSES_SECONDS = (0.2, 0.5, 1, 2)  # between tries that bring nothing new
_SECONDS_BETWEEN_LINES = 5


class _TryAgainError(Exception):
    """The server failed in a way that may pass."""


@contextlib.contextmanager
def downloaded(url: str, name: str, say: Say) -> Iterator[Path]:
    """The whole file, for the length of the block. After an interruption it is kept for a rerun."""
    folder = home_folder() / "downloads/partial"
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{short_key(without_password(url))}-{name}"
    with FileLock(f"{path}.lock"):
        with open_session(probe_index(os.environ), name) as session:
            _complete(session, url, path, say)
        try:
            yield path
        except InputError:  # It is not the file that was wanted.
            _forget(path)
            raise
        _forget(path)


def _complete(session: httpx2.Client, url: str, path: Path, say: Say) -> None:
    pauses, most_bytes = iter(_PAUSES_SECONDS), _size(path)
    while True:
        try:
            return _append(session, url, path, say)
        except httpx2.UnsupportedProtocol:
            raise
        except (httpx2.TransportError, _TryAgainError) as error:
            reason = redact(str(error) or type(error).__name__)
        if _size(path) > most_bytes:
            pauses, most_bytes = iter(_PAUSES_SECONDS), _size(path)
        elif pause := next(pauses, None):
            time.sleep(pause)
        else:
            raise BuildError.of(
                "download-failed",
                f"Cannot get {without_password(url)}",
                "Check the network and the address. The same command goes on from "
                f"the {format_size(_size(path))} that arrived.",
                reason,
            )


def _append(session: httpx2.Client, url: str, path: Path, say: Say) -> None:
    have, tag = _size(path), _tag_file(path)
    headers = {"Accept-Encoding": "identity"}
    if have:
        say(f"Resuming after {format_size(have)}")
        headers["Range"] = f"bytes={have}-"
        if tag.exists() and (validator := tag.read_text(encoding="utf-8")):
            headers["If-Range"] = validator  # If the file has changed, all of it comes.
    with session.stream("GET", url, headers=headers) as response:
        span = response.headers.get("Content-Range", "")
        if response.status_code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
            if span == f"bytes */{have}":
                return
            _forget(path)
            raise _TryAgainError("the server's file is shorter than it was")
        _require_success(response, url)
        if response.status_code != HTTPStatus.PARTIAL_CONTENT:
            _forget(path)
            tag.write_text(_validator(response), encoding="utf-8")
            total = response.headers.get("Content-Length", "")
        elif part := re.fullmatch(rf"bytes {have}-\d+/(\d+|\*)", span):
            total = part[1]
        else:
            _forget(path)
            raise _TryAgainError(f"the server sent another range than was asked for: {span[:80]}")
        _save(response, path, int(total) if total.isdecimal() else 0, say)


def _require_success(response: httpx2.Response, url: str) -> None:
    answer = f"the server answers {response.status_code}"
    if response.is_server_error or response.status_code == HTTPStatus.TOO_MANY_REQUESTS:
        raise _TryAgainError(answer)
    if not response.is_success:
        fix = "Check that this version was published in this build, and your access to it."
        raise InputError.of("download-failed", f"For {without_password(url)} {answer}", fix)


def _save(response: httpx2.Response, path: Path, total_bytes: int, say: Say) -> None:
    said = time.monotonic()
    with path.open("ab") as file:
        for chunk in response.iter_raw():
            file.write(chunk)
            if max(file.tell(), total_bytes) > MAX_BYTES:
                _forget(path)
                summary = f"The download is larger than {format_size(MAX_BYTES)}"
                raise InputError.of("bad-archive", summary, "Check the address.")
            if time.monotonic() - said > _SECONDS_BETWEEN_LINES:
                said = time.monotonic()
                of_total = f" of {format_size(total_bytes)}" if total_bytes else ""
                say(f"{format_size(file.tell())}{of_total}")
    if _size(path) < total_bytes:  # A server may send only a part of what is left.
        raise _TryAgainError("the answer ended early")


def _validator(response: httpx2.Response) -> str:
    """If-Range takes no weak tag."""
    tag: str = response.headers.get("ETag", "")
    return (
        tag if tag.startswith('"') and tag.isascii() else response.headers.get("Last-Modified", "")
    )


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


def _tag_file(path: Path) -> Path:
    return Path(f"{path}.tag")


def _forget(path: Path) -> None:
    path.unlink(missing_ok=True)
    _tag_file(path).unlink(missing_ok=True)
