"""Finds the declarations that a file's own code can reach."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from fatwood.engine.trim.outline import Declaration, Lookup, Outline, TypeName
from fatwood.engine.trim.scopes import Scopes

# The compiler looks these up although the program never spells them.
_IMPLICIT_NAMES = """
    begin end get tuple_size tuple_element initializer_list type_info bad_alloc align_val_t
    nothrow_t destroying_delete_t byte strong_ordering weak_ordering partial_ordering
    source_location coroutine_traits coroutine_handle await_ready await_suspend await_resume
    await_transform initial_suspend final_suspend get_return_object return_void return_value
    yield_value unhandled_exception get_return_object_on_allocation_failure terminate
"""


_ANY_CONVERSION = "operator T"


def needed_declarations(outlines: Sequence[Outline], *, host_bodies: bool) -> set[int]:
    """The `id` of each declaration that must stay."""
    return _Reach(outlines).grow(host_bodies)


class _Reach:
    """Mentions set flags, and flags wake the declarations that wait for them.

    The flags: `name` (it counts everywhere), `::home::name`, `name(` (called), `.name` (used as
    a member), `?name` (mentioned in any way) and `_ANY_CONVERSION`.
    """

    def __init__(self, outlines: Sequence[Outline]) -> None:
        self.scopes = Scopes(outlines)
        classes: set[str] = set().union(*(o.classes for o in outlines))
        others: set[str] = set().union(*(o.other_names for o in outlines))
        self.types = classes - others
        convertible: set[str] = set().union(*(o.convertible for o in outlines))
        self.operands = {name for name in self.types if name.rpartition("::")[2] not in convertible}
        self.instantiated: set[str] = set().union(*(o.instantiated for o in outlines))
        self.inner_types: set[str] = set().union(*(o.inner_types for o in outlines))
        self.homes: dict[str, list[str]] = {}
        for entity in classes | others:
            home, _, name = entity.rpartition("::")
            self.homes.setdefault(name, []).append(home)
        self.flags: set[str] = set()
        self.looked_up: defaultdict[str, set[str]] = defaultdict(set)
        self.waiting: defaultdict[str, list[Declaration]] = defaultdict(list)
        self.queue = [found for outline in outlines for found in outline.declarations]

    def grow(self, host_bodies: bool) -> set[int]:
        needed: set[int] = set()
        self._set(_IMPLICIT_NAMES.split())
        while self.queue:
            found = self.queue.pop()
            if id(found) in needed:
                continue
            for flags in self._conditions(found):
                if self.flags.isdisjoint(flags):
                    for flag in flags:
                        self.waiting[flag].append(found)
                    break
            else:
                needed.add(id(found))
                self._follow(found, host_bodies)
        return needed

    def _conditions(self, found: Declaration) -> Iterator[Sequence[str]]:
        """Sets of flags; one of each set must be up."""
        if found.names:
            yield [flag for name in found.names for flag in self._flags_for(name, found)]
        types = (found.owner, *found.types) if found.owner else found.types
        is_operator = not found.names and not found.owner
        for names, certain in ((types, self.types), (found.operands, self.operands)):
            for name in names:
                entities = self._resolve(name, found.home)
                if entities and certain.issuperset(entities):
                    yield [name[-1], *entities, *[_ANY_CONVERSION] * is_operator]

    def _follow(self, found: Declaration, host_bodies: bool) -> None:
        self.queue += found.members
        if found.converts_to_any:
            self._set([_ANY_CONVERSION])
        if found.lookup == Lookup.ANY:  # A static member's definition may stand outside the class.
            self._set(f".{name}" for name in found.names)
        if not self.instantiated.isdisjoint(found.names):
            self._set(_member_names(found))
        mentioned = found.mentions.split() + (found.body_mentions.split() if host_bodies else [])
        if found.sees_everything:
            self._set(mentioned)
        elif fresh := set(mentioned) - self.looked_up[found.home]:
            self.looked_up[found.home] |= fresh
            self._set(flag for mention in fresh for flag in self._look_up(mention, found.home))

    def _look_up(self, mention: str, home: str) -> Iterator[str]:
        name = mention.strip(".(").rpartition("::")[2]
        yield f"?{name}"
        if mention[0] == "." or mention[-1] == "(":
            yield from (mention, f".{name}")
        elif "::" not in mention:
            yield from self._resolve((name,), home)
        elif (scope := mention.partition("::")[0]) in self.scopes.aliases:
            yield name
        else:
            yield from self._resolve((scope, name), home)
            is_type = scope in self.homes or scope in self.inner_types
            if not scope or is_type or not self.scopes.is_namespace(scope):
                # The scope may be a class, or a keyword before `::name`.
                yield f".{name}"
                yield from self._resolve((name,), "")

    def _resolve(self, name: TypeName, home: str) -> list[str]:
        """The entities that a name written in `home` may stand for."""
        homes = self.homes.get(name[-1])
        if not homes or not self.scopes.aliases.isdisjoint(name[:-1]):
            return []
        seen = self.scopes.inside(name[-2]) if len(name) > 1 else self.scopes.visible_from(home)
        return [f"{where}::{name[-1]}" for where in homes if where in seen]

    def _set(self, flags: Iterable[str]) -> None:
        fresh = set(flags) - self.flags
        self.flags |= fresh
        for flag in fresh & self.waiting.keys():
            self.queue += self.waiting.pop(flag)

    def _flags_for(self, name: str, found: Declaration) -> tuple[str, ...]:
        if found.lookup == Lookup.SCOPE:
            return name, f"{found.home}::{name}"
        if found.lookup == Lookup.CALL:
            return name, f"{found.home}::{name}", f"{name}("
        in_namespace = found.owner and self.scopes.is_namespace(found.owner[-1])
        return name, (f"?{name}" if found.lookup == Lookup.ANY or in_namespace else f".{name}")


def _member_names(found: Declaration) -> Iterator[str]:
    for member in found.members:
        yield from member.names
        yield from _member_names(member)
