"""Python's versions and requirements, as rpm and dpkg order and spell them."""

from collections.abc import Iterable, Iterator

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

Bound = tuple[str, Version]  # one of >=, > and <, and its version


def native_version(version: Version, *, padded: bool = True) -> str:
    """Without the epoch and the label. Both tools sort `~` before the end of a version."""
    release = list(version.release)
    while not padded and len(release) > 1 and not release[-1]:
        release.pop()
    text = ".".join(map(str, release))
    if version.pre:
        text += f"~{version.pre[0]}{version.pre[1]}"
    if version.post is not None:
        text += f"+post{version.post}"
    if version.dev is not None:
        text += f"~~dev{version.dev}"
    return text


def bounds(specifiers: SpecifierSet) -> list[Bound]:
    """A range that allows a distribution's own suffixes, such as `2.6.0+dfsg-7` for `==2.6.0`.

    Excluded single releases are left out, as not every package manager can state them.
    """
    found = {bound for one in specifiers for bound in _bounds(one.operator, one.version)}
    ordered = sorted(found, key=lambda bound: (bound[1], bound[0] == ">", str(bound[1])))
    lower, upper = ([one for one in ordered if one[0][0] == sign] for sign in "><")
    return [*lower[-1:], *upper[:1]]


def by_name(requirements: Iterable[Requirement]) -> dict[str, list[Bound]]:
    merged: dict[str, SpecifierSet] = {}
    for one in requirements:
        name = canonicalize_name(one.name)
        merged[name] = merged.get(name, SpecifierSet()) & one.specifier
    return {name: bounds(merged[name]) for name in sorted(merged)}


def _bounds(operator: str, text: str) -> Iterator[Bound]:
    if operator in ("!=", "==="):
        return
    version = Version(Version(text.removesuffix(".*")).public)
    if operator in ("<", ">"):
        yield operator, version
        return
    if operator != "<=":
        yield ">=", version
    if operator == "~=":
        yield "<", _after(version.release[:-1])
    elif text.endswith(".*"):
        yield "<", _after(version.release)
    elif operator != ">=":
        yield "<", _after((*version.release, 0, 0)[: max(3, len(version.release))])


def _after(release: tuple[int, ...]) -> Version:
    return Version(".".join(map(str, (*release[:-1], release[-1] + 1))))
