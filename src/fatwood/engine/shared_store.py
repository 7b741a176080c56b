"""The local cache, with a shared one behind it.

There each entry is two files: the entry itself, and its header alone. A chain of hits needs the
headers and only its last step's files, so the large files between them are seldom downloaded.
"""

import asyncio
import contextlib
import queue
import secrets
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from fatwood.engine.remote_files import RemoteFiles, describe_error, in_background
from fatwood.engine.store import Entry, Store, read_entry, write_entry
from fatwood.findings import Finding, facts

_LOOKUPS_AT_ONCE = 16
_UPLOADS_AT_ONCE = 4
# How long the end of a build waits for its uploads.
_LAST_SECONDS = 8
_SECONDS_AN_UPLOAD = 0.02
_BYTES_A_SECOND = 5 * 2**20


class SharedStore(Store):
    def __init__(
        self, cache: Path, url: str, report: Callable[[Finding], None], *, writes: bool
    ) -> None:
        super().__init__(cache)
        self._remote = RemoteFiles(url, report, writes=writes)
        self._report, self._writes = report, writes
        self._lookups = ThreadPoolExecutor(_LOOKUPS_AT_ONCE)
        self._uploads: queue.SimpleQueue[tuple[str, bool] | None] = queue.SimpleQueue()
        self._waiting: dict[str, int] = {}  # the size of each upload
        self._made: set[str] = set()  # here, and not yet offered
        self._known: set[str] = set()  # to be there, or on the way
        self._missing: set[str] = set()  # or damaged

    @property
    def publishes(self) -> bool:
        return self._writes and not self._remote.is_given_up

    @contextlib.contextmanager
    def opened(self) -> Iterator[None]:
        """Unless the block raises, its end waits a little for the uploads."""
        for _ in range(_UPLOADS_AT_ONCE):
            in_background(self._upload_all)
        try:
            yield
            self._finish_uploads()
            self._remote.report_errors()
            if self._missing and not self._known and not self._remote.is_given_up:
                summary = f"The shared cache at {self._remote.shown} had nothing for this build"
                self._report(Finding("shared-cache-missed", "note", summary))
        finally:
            self._remote.is_given_up = True
            self._lookups.shutdown(cancel_futures=True)
            for _ in range(_UPLOADS_AT_ONCE):
                self._uploads.put(None)

    async def consult(self, key: str) -> None:
        if key not in self._missing and not self._remote.is_given_up and not self.find(key):
            await asyncio.wrap_future(self._lookups.submit(self.bring, key))

    def bring(self, key: str) -> bool:
        entry = self._download(key, f"{key}.head")
        (self._known if entry else self._missing).add(key)
        return bool(entry)

    def unpack(self, entry: Entry, folder: Path) -> bool:
        if self.is_whole(entry.key) and super().unpack(entry, folder):
            return True
        if self._download(entry.key, entry.key):
            if super().unpack(entry, folder):
                return True
            self._report_damage()
        self._missing.add(entry.key)
        with contextlib.suppress(OSError):
            self.path(entry.key).unlink()
        return False

    def put(self, key: str, note: bytes = b"", files: Mapping[str, Path] | None = None) -> Entry:
        self._made.add(key)
        return super().put(key, note, files)

    def share(self, key: str) -> None:
        is_new = key in self._made
        if self.publishes and (is_new or key not in self._known) and self.is_whole(key):
            self._made.discard(key)
            self._known.add(key)
            with contextlib.suppress(FileNotFoundError):
                self._waiting[key] = self.path(key).stat().st_size
                self._uploads.put((key, is_new))

    def _download(self, key: str, name: str) -> Entry | None:
        """Put it in the local cache, unless that has as much."""
        try:
            with self._partial(key) as partial:
                if not self._remote.download(self._name(name), partial):
                    return None
                if not (entry := read_entry(partial, key)):
                    self._report_damage()
                elif name == key or entry != self.find(key):
                    partial.replace(self.path(key))
                return entry
        except OSError as error:
            self.write_error = error
            return None

    def _upload_all(self) -> None:
        while upload := self._uploads.get():
            key, is_new = upload
            try:
                if self.publishes and (is_new or not self._remote.has(self._name(f"{key}.head"))):
                    self._upload(key)
            except Exception as error:  # Each file system has errors of its own.
                self._stop_writing(describe_error(error))
            self._waiting.pop(key, None)

    def _upload(self, key: str) -> None:
        """The header goes last, so that nobody finds an entry that is not there yet."""
        if entry := self.find(key):
            with self._partial(key) as head:
                write_entry(head, entry, ())
                self._remote.upload(self.path(key), self._name(key))
                self._remote.upload(head, self._name(f"{key}.head"))

    def _finish_uploads(self) -> None:
        sizes = [*self._waiting.values()]
        seconds = _LAST_SECONDS + len(sizes) * _SECONDS_AN_UPLOAD + sum(sizes) / _BYTES_A_SECOND
        deadline = time.monotonic() + seconds
        while self._waiting and self.publishes:
            if time.monotonic() > deadline:
                self._stop_writing(f"{len(self._waiting)} entries still waited after the build")
            time.sleep(0.02)

    def _stop_writing(self, reason: str) -> None:
        was_writing, self._writes = self.publishes, False
        if was_writing:
            summary = f"Not all was written to the shared cache at {self._remote.shown}"
            fix = "Check that it exists and that you may write there. The same command resumes."
            self._report(Finding("shared-cache-unwritable", "warning", summary, facts(reason), fix))

    def _report_damage(self) -> None:
        summary = "The shared cache holds damaged entries, which were built again"
        fix = "" if self._writes else "A build with `--shared-cache-write` replaces them."
        self._report(Finding("shared-cache-damaged", "note", summary, fix=fix))

    def _name(self, file: str) -> str:
        return str(self.path(file).relative_to(self.cache))

    @contextlib.contextmanager
    def _partial(self, key: str) -> Iterator[Path]:
        path = self.path(key).with_name(f".{secrets.token_hex(8)}.partial")
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield path
        finally:
            path.unlink(missing_ok=True)
