"""A preprocessed file: its line markers, its chunks, and writing it back with parts left out."""

import bisect
import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from enum import IntEnum
from typing import NamedTuple

from fatwood.engine.trim.syntax import mask

Span = tuple[int, int]

_LONGEST_WRITTEN_LINE = 200  # Longer lines come from macros, and their columns mean nothing.
_MARKER = re.compile(r'# (\d+) "(.*)"( [12])?((?: \d)*)')
# These belong to the statement that follows. Any other pragma outlasts it, and must stay.
_LOCAL_PRAGMA = re.compile(
    r"#\s*pragma\s+(?:unroll|nounroll|nv_exec_check_disable|hd_warning_disable"
    r"|omp(?!\s+(?:threadprivate|requires|begin|end|declare\s+(?:target|reduction|mapper))\b)"
    r"|GCC (?:unroll|ivdep|novector)|clang loop)\b"
)
_BLANK = re.compile(r"\s*+")
_IDLE_PRAGMAS = re.compile(
    r"#pragma (GCC diagnostic|nv_diagnostic) push\n"
    r"(?:#pragma (?:GCC diagnostic ignored|nv_diag_suppress) .*\n)*?#pragma \1 pop\n"
    r"|#pragma GCC push_options\n(?:#pragma GCC target.*\n)*#pragma GCC pop_options\n"
)


class Origin(IntEnum):
    PROJECT = 0  # and all else that stays as it is
    LIBRARY = 1
    PLAIN_LIBRARY = 2  # none of its functions outside templates leads to a kernel


class Marker(NamedTuple):
    start: int
    end: int
    line: str
    file: str  # as the preprocessor quoted it
    nesting: str | None  # " 1" on entering a file, " 2" on returning to one
    flags: str


class Preprocessed:
    def __init__(self, text: str) -> None:
        self.text = text
        self.code, directives = mask(text)
        self.markers: list[Marker] = []
        self._pragmas: list[Span] = []
        self._local_pragmas: list[Span] = []
        self._counted = (0, 0)  # the last offset asked for, and its line
        for start, end in directives:
            if match := _MARKER.fullmatch(text, start, end):
                self.markers.append(Marker(start, end, *match.group(1, 2, 3, 4)))
            elif _LOCAL_PRAGMA.match(text, start, end):
                self._local_pragmas.append((start, end))
            else:
                self._pragmas.append((start, end))
        self._marker_starts = [marker.start for marker in self.markers]

    def chunks(self, origin_of: Callable[[str], Origin]) -> Iterator[tuple[Span, Origin]]:
        """Cut at each change of file that falls between declarations at file scope.

        A chunk of several files is treated like the one that needs the most care.
        """
        if not self._begins_with_marker():
            yield (0, len(self.code)), Origin.PROJECT
            return
        later = itertools.pairwise(self.markers)
        changes = self.markers[:1] + [b for a, b in later if b.nesting or b.file != a.file]
        start, depth, origin = None, 0, Origin.PLAIN_LIBRARY
        ends = [marker.start for marker in changes[1:]] + [len(self.code)]
        for marker, end in zip(changes, ends, strict=True):
            code = self.code[marker.end : end].rstrip()
            if not code:
                continue
            start = marker.start if start is None else start
            origin = min(origin, origin_of(marker.file))
            depth += code.count("{") - code.count("}")
            if depth == 0 and code[-1] in ";}":
                yield (start, marker.end + len(code)), origin
                start, origin = None, Origin.PLAIN_LIBRARY
        if start is not None:
            yield (start, len(self.code)), Origin.PROJECT

    def renamed(self, rename: Callable[[str], str]) -> str:
        """All of the text, with the files in its markers renamed."""
        return "".join(self._copy(0, len(self.text), rename, nested=True))

    def only(self, kept: Sequence[Span], rename: Callable[[str], str]) -> str:
        """The kept spans, each on its own line and column, and the pragmas between them.

        An empty span marks a function's body that was left out.
        """
        if not self._begins_with_marker():
            return self.renamed(rename)
        first = self.markers[0]
        out = [f'# {first.line} "{rename(first.file)}"\n']
        position = 0
        for start, end in [*kept, (len(self.text) - 1, len(self.text))]:
            if start == end:
                out.append("{ for (;;) {} }\n")
                continue
            start = self._with_its_pragmas(position, start)
            low, high = (bisect.bisect_left(self._pragmas, (at, 0)) for at in (position, start))
            pragmas = "".join(f"{self.text[a:b]}\n" for a, b in self._pragmas[low:high])
            while (shorter := _IDLE_PRAGMAS.sub("", pragmas)) != pragmas:
                pragmas = shorter
            out += [
                pragmas,
                self._position_at(start, rename),
                *self._copy(start, end, rename),
                "\n",
            ]
            position = end
        return "".join(out)

    def _begins_with_marker(self) -> bool:
        return self._marker_starts[:1] == [0]

    def _with_its_pragmas(self, earliest: int, start: int) -> int:
        """A chunk begins at its code, but the pragmas just before that belong to it."""
        for index in reversed(range(bisect.bisect_left(self._local_pragmas, (start, 0)))):
            before = self._local_pragmas[index][0]
            if before < earliest or not _BLANK.fullmatch(self.code, before, start):
                break
            start = before
        return start

    def _position_at(self, offset: int, rename: Callable[[str], str]) -> str:
        marker = self.markers[bisect.bisect(self._marker_starts, offset) - 1]
        if offset <= marker.end:
            return "" if offset == marker.start else self._position_at(marker.end + 1, rename)
        if self._counted[0] <= marker.end or self._counted[0] > offset:
            self._counted = marker.end + 1, int(marker.line)
        last, line = self._counted  # One long header must not be counted many times.
        line += self.text.count("\n", last, offset)
        self._counted = offset, line
        column = offset - self.text.rfind("\n", max(0, offset - _LONGEST_WRITTEN_LINE), offset) - 1
        column *= column < _LONGEST_WRITTEN_LINE
        return f'# {line} "{rename(marker.file)}"{marker.flags}\n' + " " * column

    def _copy(
        self, start: int, end: int, rename: Callable[[str], str], nested: bool = False
    ) -> Iterator[str]:
        """Without `nested`, markers lose the include stack, which has gaps once text is cut."""
        low, high = (bisect.bisect_left(self._marker_starts, at) for at in (start, end))
        for marker in self.markers[low:high]:
            nesting = (marker.nesting or "") if nested else ""
            yield self.text[start : marker.start]
            yield f'# {marker.line} "{rename(marker.file)}"{nesting}{marker.flags}'
            start = marker.end
        yield self.text[start:end]
