"""Code that is kept as it is, and whose every word counts as a mention in every namespace."""

import itertools
import re

from fatwood.engine.trim.effects import converts_to_any
from fatwood.engine.trim.mentions import words
from fatwood.engine.trim.outline import Declaration, Outline

_INSTANTIATION = re.compile(r"template(?<!extern template)\s+(?:class|struct|union)\b([^;{]*)")
_NAMESPACE_ALIAS = re.compile(r"namespace\s+(\w+)\s*=")
_NAMESPACE = re.compile(r"(using\s+)?\bnamespace\s+([\w:\s]+?)\s*[;{]")


def read_as_one(code: str) -> Outline:
    outline = Outline(instantiated=instantiated(code))
    outline.declarations = (keep_as_one(Declaration(0, len(code), ""), code, outline),)
    return outline


def keep_as_one(found: Declaration, code: str, outline: Outline) -> Declaration:
    own = code[found.start : found.end]
    found.mentions, found.sees_everything = " ".join(words(own)), True
    found.converts_to_any = converts_to_any(own)
    if "using" in own:
        outline.unread_using |= _using_directives(own)
    outline.namespace_aliases.update(_NAMESPACE_ALIAS.findall(own))
    return found


def instantiated(code: str) -> set[str]:
    """The words of each explicit instantiation of a class."""
    return words(" ".join(_INSTANTIATION.findall(code)))


def _using_directives(code: str) -> set[tuple[str, str]]:
    """Each may stand in any namespace that the code opens."""
    found = [(is_used, words(name)) for is_used, name in _NAMESPACE.findall(code)]
    opened = {""}.union(*(names for is_used, names in found if not is_used))
    used = set[str]().union(*(names for is_used, names in found if is_used))
    return set(itertools.product(opened, used))
