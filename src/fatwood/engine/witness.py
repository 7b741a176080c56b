"""Records which files a preprocessor run could have read, to tell later whether any has changed.

That includes the files that it looked for in vain: a new one may shadow an old one, or turn a
`__has_include`. So every name is looked for in every folder of the search path.
"""

import contextlib
import hashlib
import os
import re
import stat
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import msgspec

from fatwood.engine.paths import PathMap
from fatwood.engine.store import digest_file

_INCLUDE = re.compile(rb'include(?:_next)?[ \t]*([<"])([^>"\n]+)[>"]')
_HAS_INCLUDE = re.compile(rb'(?i)has_include\w*\s*\(\s*([<"])([^>"\n]+)[>"]')
_COMPUTED_LOOKUP = re.compile(rb"#[ \t]*(?:el)?if\b.*__has_include\w*\s*\(\s*\w")
_EMBED = re.compile(rb"#[ \t]*embed\b")
_CLOCK = re.compile(rb"__(?:DATE|TIME)__")


class Witness(msgspec.Struct, frozen=True):
    """All paths use their fixed names."""

    folders: list[str] = []
    names: dict[str, list[str]] = {}  # by their first component
    paths: list[str] = []  # looked for outside the search path
    found: dict[str, str] = {}  # a digest of each that exists


class _Scan(NamedTuple):
    names: list[str]
    beside: list[str]  # names that are also looked for beside the file
    untracked: bool  # it depends on something that no witness covers
    reads_clock: bool


class Files:
    """Reads each file once for as long as it stays unchanged."""

    def __init__(self) -> None:
        self._digests: dict[tuple[int, ...], str] = {}
        self._scans: dict[str, _Scan] = {}

    def digest(self, path: str) -> str | None:
        """None where there is no such file or folder."""
        try:
            status = os.stat(path)
            if stat.S_ISDIR(status.st_mode):
                return "folder"
            signature = (status.st_dev, status.st_ino, status.st_size, status.st_ctime_ns)
            if signature not in self._digests and stat.S_ISREG(status.st_mode):
                self._digests[signature] = digest_file(path)[:24]
        except OSError, ValueError:
            return None
        return self._digests.get(signature)

    def record(
        self,
        included: Sequence[str],
        forced: Sequence[str],
        folders: Sequence[str],
        paths: PathMap,
        *,
        since_ns: int,
        clock_is_fixed: bool,
    ) -> Witness | None:
        """None if the result cannot be vouched for. All arguments hold real, absolute paths."""
        names: set[str] = set()
        others = set(forced)
        for path in included:
            scan = self._scan(path)
            if not scan or scan.untracked or (scan.reads_clock and not clock_is_fixed):
                return None
            within = [path[len(f) + 1 :] for f in folders if path.startswith(f"{f}/")]
            names.update(scan.names, within)
            others.update(os.path.join(os.path.dirname(path), name) for name in scan.beside)
            others.update([] if within else [path])
        others.update(name for name in names if name.startswith("/"))
        grouped: dict[str, list[str]] = {}
        for name in sorted(names):
            grouped.setdefault(name.partition("/")[0], []).append(name)
        asked = Witness([*map(paths.fixed, folders)], grouped, sorted(map(paths.fixed, others)))
        witness = msgspec.structs.replace(asked, found=self._look(asked, paths))
        # A file saved while the preprocessor ran may not be the one that it read.
        with contextlib.suppress(OSError):
            if all(os.stat(path).st_ctime_ns < since_ns for path in included):
                return witness
        return None

    def record_outside(
        self, work: str, witnesses: Iterable[tuple[Witness, PathMap]], files: Iterable[str]
    ) -> Witness | None:
        """One witness, with real paths, of `files` and of what the others saw outside `work`."""
        folders: dict[str, None] = {}
        names: dict[str, set[str]] = {}
        paths = set(files)
        found: dict[str, str] = {}
        for witness, path_map in witnesses:
            folders.update(dict.fromkeys(map(path_map.real, witness.folders)))
            for first, group in witness.names.items():
                names.setdefault(first, set()).update(group)
            paths.update(map(path_map.real, witness.paths))
            found.update((path_map.real(path), one) for path, one in witness.found.items())
        if any(self.digest(path) != digest for path, digest in found.items()):
            return None

        def outside(some: Iterable[str]) -> list[str]:  # A link may lead out of the work folder.
            ends = (os.path.realpath(path) if path.startswith(work) else path for path in some)
            return [path for path in ends if not path.startswith(work)]

        linked = (path for path in found if path.startswith(work))
        grouped = {first: sorted(group) for first, group in names.items()}
        asked = Witness(outside(folders), grouped, outside({*paths, *linked}))
        return msgspec.structs.replace(asked, found=self._look(asked, PathMap({})))

    def changed(self, witness: Witness, paths: PathMap) -> str | None:
        """A file that is new, gone or different; None if all is as it was."""
        now = self._look(witness, paths)
        return None if now == witness.found else min(now.items() ^ witness.found.items())[0]

    def _look(self, witness: Witness, paths: PathMap) -> dict[str, str]:
        found = {path: self.digest(paths.real(path)) for path in witness.paths}
        for folder in witness.folders:
            real = paths.real(folder)
            with contextlib.suppress(OSError):
                for first in witness.names.keys() & {".", "..", *os.listdir(real)}:
                    for name in witness.names[first]:
                        found[f"{folder}/{name}"] = self.digest(f"{real}/{name}")
        return {path: digest for path, digest in found.items() if digest}

    def _scan(self, path: str) -> _Scan | None:
        digest = self.digest(path)
        if digest and digest not in self._scans:
            with open(path, "rb") as file:
                text = file.read()
            if hashlib.sha256(text).hexdigest().startswith(digest):
                self._scans[digest] = _scan_text(text)
        return self._scans.get(digest or "")


def _scan_text(text: bytes) -> _Scan:
    probes = b"has_include" in text or b"HAS_INCLUDE" in text
    lookups = _INCLUDE.findall(text) + (_HAS_INCLUDE.findall(text) if probes else [])
    names = [(quote, name.decode("utf-8", "replace")) for quote, name in lookups]
    return _Scan(
        names=[name for _, name in names],
        beside=[name for quote, name in names if quote == b'"'],
        untracked=b"__TIMESTAMP__" in text
        or bool(_EMBED.search(text) or (probes and _COMPUTED_LOOKUP.search(text))),
        reads_clock=bool(_CLOCK.search(text)),
    )
