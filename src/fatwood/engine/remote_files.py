"""Files in a folder, a bucket or on a web server, through fsspec, with little patience.

It knows nothing of what the files hold.
"""

import concurrent.futures
import contextlib
import shutil
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import fsspec
from fsspec.implementations.local import LocalFileSystem

from fatwood.diagnose.redact import redact
from fatwood.errors import InputError
from fatwood.findings import Finding, facts
from fatwood.folders import appearing

_TICK_SECONDS = 0.1
_PROMPT_SECONDS = 1  # for an answer to begin
_PROMPT_BYTES_A_SECOND = 2**19
_PATIENCE_TICKS = 80
_MOST_ERRORS = 4  # in a row
_WEB = ("http", "https")


class RemoteFiles:
    """Once we have waited eight seconds for late answers, it is left alone for good.

    Each prompt answer earns a little of that back, so that a long build survives hiccups.
    """

    def __init__(self, url: str, report: Callable[[Finding], None], *, writes: bool) -> None:
        self.shown = redact(url)
        self.is_given_up = False
        self._filesystem, self._root = _open(url, writes=writes)
        self._report = report
        self._late_ticks: set[int] = set()  # A tick counts once, however many wait through it.
        self._errors, self._last_error = 0, ""
        self._lock = threading.Lock()

    def download(self, name: str, path: Path) -> bool:
        """False if there is no such file, or the store is too slow. `path` is then of no use."""
        if self.is_given_up:
            return False
        began, was_late = time.monotonic(), False
        getting = in_background(lambda: self._filesystem.get_file(self._at(name), str(path)))
        while concurrent.futures.wait([getting], _TICK_SECONDS).not_done:
            size = path.stat().st_size if path.exists() else 0
            if time.monotonic() - began > _PROMPT_SECONDS + size / _PROMPT_BYTES_A_SECOND:
                was_late = True
                self._late_ticks.add(int(time.monotonic() / _TICK_SECONDS))
            if len(self._late_ticks) > _PATIENCE_TICKS:
                self._give_up("it is too slow, or does not answer")
            if self.is_given_up:
                return False
        error = getting.exception()
        if error and not isinstance(error, FileNotFoundError):
            self._errors, self._last_error = self._errors + 1, describe_error(error)
            if self._errors >= _MOST_ERRORS:
                self._give_up(self._last_error)
            return False
        self._errors = 0
        with contextlib.suppress(KeyError):
            if not was_late:
                self._late_ticks.pop()
        return not error

    def report_errors(self) -> None:
        """A short build may end before the store has failed often enough to be given up."""
        if self._errors:
            self._give_up(self._last_error)

    def has(self, name: str) -> bool:
        """This and `upload` take as long as the store does, and raise what it raises."""
        return bool(self._filesystem.exists(self._at(name)))

    def upload(self, path: Path, name: str) -> None:
        if isinstance(self._filesystem, LocalFileSystem):  # An object appears whole by itself.
            with appearing(Path(self._at(name))) as partial:
                shutil.copyfile(path, partial)
        else:
            self._filesystem.put_file(str(path), self._at(name))

    def _at(self, name: str) -> str:
        return f"{self._root.rstrip('/')}/{name}"

    def _give_up(self, reason: str) -> None:
        with self._lock:
            if not self.is_given_up:
                self.is_given_up = True
                summary = f"The shared cache at {self.shown} cannot be read, so it is left out"
                fix = "Check the URL, the network and the credentials."
                self._report(
                    Finding("shared-cache-unavailable", "warning", summary, facts(reason), fix)
                )


def in_background(work: Callable[[], object]) -> concurrent.futures.Future[object]:
    """On a thread that may hang for ever, which those of a pool must not."""
    future: concurrent.futures.Future[object] = concurrent.futures.Future()

    def run() -> None:
        try:
            future.set_result(work())
        except Exception as error:  # Each file system has errors of its own.
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def describe_error(error: BaseException) -> str:
    return redact(f"{type(error).__name__}: {error}")[:300]


def _open(url: str, *, writes: bool) -> tuple[Any, str]:
    """It does not touch the store yet."""
    try:
        parts = urlsplit(url if "://" in url else "")
        _check(parts.scheme, parts.netloc, parts.query or parts.fragment, writes=writes)
        # aiohttp heeds proxy variables and .netrc only if told to.
        options = {"client_kwargs": {"trust_env": True}} if parts.scheme in _WEB else {}
        filesystem, root = fsspec.url_to_fs(url, **options)
    except ImportError as error:
        fix = "For S3 and HTTP, run `pip install 'fatwood[shared-cache]'`."
        raise _bad("needs a package that is not installed", fix, describe_error(error)) from error
    except (ValueError, OSError) as error:
        fix = "Give a folder, or a URL such as `s3://bucket/fatwood` or `https://host/fatwood`."
        raise _bad("cannot be opened", fix, describe_error(error)) from error
    return filesystem, root


def _check(scheme: str, place: str, query: str, *, writes: bool) -> None:
    if scheme in (*_WEB, "s3") and not place:
        raise ValueError("it names no host or bucket")
    if query:
        raise ValueError("it has a `?` or `#` part")
    if scheme == "s3" and "@" in place:
        fix = "Set `AWS_ACCESS_KEY_ID` and `AWS_SECRET_ACCESS_KEY`, or `AWS_PROFILE`."
        raise _bad("cannot hold S3 credentials", fix)
    if scheme in _WEB and writes:
        fix = "Leave out `--shared-cache-write`, or write to the folder or bucket that it serves."
        raise _bad("is HTTP, which can only be read", fix)


def _bad(problem: str, fix: str, *evidence: str) -> InputError:
    return InputError.of(
        "bad-shared-cache", f"The URL of the shared cache {problem}", fix, *evidence
    )
