"""Recognises declarations that matter although nothing names them, and bodies that do not."""

import re

from fatwood.engine.trim import shapes
from fatwood.engine.trim.mentions import words
from fatwood.engine.trim.syntax import TYPE_KEYS, UnclearError, without_template_heads

ON_DEVICE = re.compile(r"__attribute__\s*\(\(\s*_*(?:device|constant|managed|shared)_*\s*\)")
_ATTRIBUTE = re.compile(
    r"(?:__attribute(?:__)?\s*\(\s*\((?:[^;{]{0,1000}?[\s(,])?|gnu(?:__)?(?:::|\s*:\s+))_*"
    r"(?:used|constructor|destructor|section|alias|ifunc|retain|init_priority|global)_*\s*[(),\]]"
)
_CALL = re.compile(r"(?<!sizeof)(?<!alignof)\(")
_TEMPLATE_CONVERSION = re.compile(
    r"template\s*<([^;{}]{0,1000}?)\boperator\s+(?:(?:const|volatile)\s+)*(\w+)"
)
_NO_OBJECT = TYPE_KEYS | {"constexpr", "constinit", "concept", "using", "friend"}


class HasEffectError(UnclearError):
    """The declaration must stay, and so must the classes around it."""


def has_attribute(code: str) -> bool:
    return bool(_ATTRIBUTE.search(code))


def is_initialised_at_start(member: list[str]) -> bool:
    """True of `static inline T object = ...;`, which is defined where it stands."""
    return (
        {"static", "inline"} <= {*member}
        and not {"constexpr", "template"} & {*shapes.before("=", member)}
        and shapes.parameters_at(member) is None
    )


def may_run_code_at_start(head: list[str], code: str) -> bool:
    """True of a variable whose initialiser or constructor may run when the program starts."""
    rest = without_template_heads(head)
    title = shapes.before("=", rest)
    if _NO_OBJECT & {*title} or "operator" in title:
        return False
    if (call := shapes.parameters_at(rest)) is not None:
        # Outside its class, a member function cannot be declared without being defined.
        is_member = rest[call - 2 : call - 1] == ["::"] and "{" not in code and "=" not in rest
        return is_member or (call == len(rest) - 1 and shapes.holds_a_value(rest[call]))
    if _CALL.search(code.partition("=" if "=" in rest else "{")[2]):
        return True
    return not {"*", "extern", *shapes.BUILTIN_TYPES} & {*title}


def converts_to_any(code: str) -> bool:
    """Such an operator reaches the operators of classes that nothing names."""
    return "operator" in code and any(
        re.search(rf"\b{name}\s*[,=>]", head) and "explicit" not in words(head)
        for head, name in _TEMPLATE_CONVERSION.findall(code)
    )


def runs_only_on_host(head: list[str], call: int, code: str) -> bool:
    """Nothing but a call at run time, on the host, may depend on this function's body."""
    return (
        not shapes.is_template(head)
        and "auto" not in words(head[call])  # That makes it a template too.
        and not {"constexpr", "consteval", "auto", "try", "decltype", "using"} & {*head}
        and "=" not in head[call:]
        and not shapes.POINTER_NAME.match(head[call])
        and not ON_DEVICE.search(code)
        and "<<<" not in code
    )
