"""Recognises the parts of a declaration's head, given as tokens with `<...>` folded."""

import itertools
import re

from fatwood.engine.trim.outline import TypeName
from fatwood.engine.trim.syntax import TYPE_KEYS, UnclearError, split_list

INLINE = {"inline", "__inline", "__inline__", "constexpr", "consteval"}
SPECIFIERS = INLINE | {"static", "extern", "explicit", "typename", "const", "volatile", '"'}
POINTER_NAME = re.compile(r"\(\s*\*\s*(\w+)\s*\)")
_BEFORE_A_TYPE = SPECIFIERS | TYPE_KEYS | {"mutable", "thread_local"}
_VALUE = re.compile(r"\(\s*(?:[-+&!\d\"{]|\[(?!\[)|(?:new|true|false|nullptr|sizeof)\b)")
BUILTIN_TYPES = {"void", "bool", "char", "short", "int", "long", "float", "double", "unsigned"}
_NOT_DECLARATORS = {"decltype", "__decltype", "__typeof__", "__typeof", "explicit"}
_TYPE_NAME = re.compile(
    r"(?:const )?(?::: )?((?:\w+ :: )*\w+)(?: <)?(?: const| \*| &&?)*(?: \w+)?", re.ASCII
)


def before(stop: str, words: list[str]) -> list[str]:
    return words[: words.index(stop)] if stop in words else words


def parameters_at(words: list[str]) -> int | None:
    """The index of a function's parameter list, or None if this declares no function."""
    for index, word in enumerate(words):
        if word == "operator":
            return next((at for at in range(index + 2, len(words)) if words[at][0] == "("), None)
        if word == "=":
            return None
        if word[0] == "(" and index and words[index - 1] not in _NOT_DECLARATORS:
            return index
    return None


def is_plain_function(words: list[str], name_at: int, call: int) -> bool:
    """Rules out `T (*pointer)(int)` and `T (name)(int)`, where a type stands before the bracket."""
    return (
        words[name_at].isidentifier()
        and words[name_at] not in BUILTIN_TYPES
        and words[name_at - 1] != "::"
        and not set(words[:name_at]) <= _BEFORE_A_TYPE
        and not {":", "["} & {*words[:name_at]}  # a bit-field's width, or an array's size
        and words[call][1:].lstrip()[0] not in "*&"
        and not any(word[0] in "([" for word in words[call + 1 : call + 2])
        and "," not in words
    )


def is_template(head: list[str]) -> bool:
    """False of an explicit specialisation."""
    return any(a == "template" and b[0] == "<" and b != "< >" for a, b in itertools.pairwise(head))


def holds_a_value(group: str) -> bool:
    """Whether `(...)` begins as no list of parameters can."""
    return bool(_VALUE.match(group))


def cannot_be_an_object(words: list[str], call: int, in_unnamed_namespace: bool) -> bool:
    """Tells `T f(U x);` from `T object(argument);`, whose constructor may register something."""
    returns_nothing = "void" in words and "*" not in words
    if returns_nothing or {"extern", "constexpr"} & {*words} or len(words) > call + 1:
        return True
    may_repeat = {"static", "inline"} & {*words} or (
        "const" in words and words[call - 2] not in "*&"
    )
    if not may_repeat and not in_unnamed_namespace:
        return True  # As an object, it would clash between any two files that include its header.
    first = before("=", split_list(words[call])[0])
    shape = " ".join("w" if word.isidentifier() else word[0] for word in first)
    if "(" in shape or "{" in shape or first[:1] in (["new"], ["sizeof"], ["not"]):
        return False
    return not first or first[0] == "const" or bool(re.search(r"[w<] w|[*&]$", shape))


def qualifiers(words: list[str], name_at: int) -> TypeName:
    """The A and B of `A<T>::B::name`."""
    found: list[str] = []
    while name_at >= 2 and words[name_at - 1] == "::":
        name_at -= 3 if words[name_at - 2][0] == "<" else 2
        found.insert(0, words[name_at])
    if not all(word.isidentifier() for word in found):
        raise UnclearError
    return tuple(found)


def converts(parameters: str, owner: str) -> bool:
    """Whether a constructor may take a single argument of another type."""
    first, *others = split_list(parameters)
    copies = type_name(first, set()) == (owner,) and not any(w[0] in "<*" for w in first)
    needs_second = others and not {"=", "..."} & {*others[0]}
    return bool(first) and not copies and not needs_second


def template_parameters(head: list[str]) -> set[str]:
    """The names that a declaration's template heads bring in, or a few more."""
    lists = [group for word, group in itertools.pairwise(head) if word == "template"]
    return {before("=", part)[-1] for group in lists for part in split_list(group) if part}


def type_name(part: list[str], parameters: set[str]) -> TypeName:
    """For `const a::B<...>& x`, ("a", "B"); empty for any other shape."""
    shape = _TYPE_NAME.fullmatch(" ".join("<" if word[0] == "<" else word for word in part))
    names = tuple(shape[1].split(" :: ")) if shape else ()
    return () if parameters.intersection(names) else names


def argument_types(arguments: str, head: list[str]) -> tuple[TypeName, ...]:
    """The classes that a specialisation's `<...>` names outright."""
    parameters = template_parameters(head)
    return tuple(filter(None, (type_name(part, parameters) for part in split_list(arguments))))


def operand_types(
    head: list[str], symbol: str, group: str
) -> tuple[tuple[TypeName, ...], tuple[TypeName, ...]]:
    """The classes that an operator takes only as they are, and those it takes by conversion too."""
    if symbol[:1].isalpha() or '"' in symbol:  # new, delete and literals
        return (), ()
    parameters = split_list(group)
    if symbol.endswith("=") and symbol not in ("==", "!=", "<=", ">="):
        del parameters[1:]  # The right side of `+=` may be a braced list, which has no type.
    own = template_parameters(head)
    exact: list[TypeName] = []
    converted: list[TypeName] = []
    for parameter in parameters:
        # Any pointer takes `nullptr`, which does not mention the class.
        if "*" not in parameter and (name := type_name(parameter, own)):
            (exact if _allows_no_conversion(parameter, own) else converted).append(name)
    return tuple(exact), tuple(converted)


def _allows_no_conversion(parameter: list[str], template_parameters: set[str]) -> bool:
    """True of a reference that no temporary can bind to, and of a type that is deduced."""
    arguments = [part for word in parameter if word[0] == "<" for part in split_list(word)]
    return ("&" in parameter and "const" not in parameter) or any(
        part and part[0] in template_parameters and part[1:] in ([], ["..."]) for part in arguments
    )
