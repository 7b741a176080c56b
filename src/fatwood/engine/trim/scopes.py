"""Which namespaces a name may be found in. It errs on the side of seeing too much."""

import functools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from fatwood.engine.trim.outline import Outline


class Scopes:
    def __init__(self, outlines: Sequence[Outline]) -> None:
        self.aliases = {name for outline in outlines for name in outline.namespace_aliases}
        self._all = {""}.union(*(outline.namespaces for outline in outlines))
        self._named: defaultdict[str, set[str]] = defaultdict(set)
        for path in self._all:
            self._named[path.rpartition("::")[2]].add(path)
        self._sees: defaultdict[str, set[str]] = defaultdict(set)
        for home, name in {edge for outline in outlines for edge in outline.using}:
            self._sees[home] |= self._nominated(home, name)
        # What comes after the last library declaration can change none of its look-ups.
        last = max((at for at, outline in enumerate(outlines) if outline.is_library), default=0)
        for opened, name in {edge for one in outlines[: last + 1] for edge in one.unread_using}:
            for home in self._named.get(opened, ()):
                self._sees[home] |= (
                    self._all if name in self.aliases else self._named.get(name, set())
                )
        self.visible_from = functools.cache(self._visible_from)
        self.inside = functools.cache(lambda name: self._closure(self._named.get(name, ())))

    def is_namespace(self, name: str) -> bool:
        return name in self._named or name in self.aliases

    def _visible_from(self, home: str) -> frozenset[str]:
        """The body of `a::B::f` also looks names up from the namespace `a`."""
        path, *qualifiers = home.split(" ")
        if self.aliases.intersection(qualifiers):
            return frozenset(self._all)
        starts = {path}.union(*(self._named.get(name, ()) for name in qualifiers))
        return self._closure(outer for start in starts for outer in _enclosing(start))

    def _nominated(self, home: str, name: str) -> set[str]:
        if self.aliases.intersection(name.split("::")):
            return self._all
        near = {f"{outer}::{name}" for outer in _enclosing(home)} & self._all
        return near or self._named.get(name.rpartition("::")[2], set())

    def _closure(self, start: Iterable[str]) -> frozenset[str]:
        found, fresh = set(), set(start)
        while fresh:
            found |= fresh
            fresh = set().union(*(self._sees[path] for path in fresh)) - found
        return frozenset(found)


def _enclosing(home: str) -> Iterator[str]:
    yield home
    while home:
        home = home.rpartition("::")[0]
        yield home
