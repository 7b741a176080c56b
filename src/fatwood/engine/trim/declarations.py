"""Reads library code into declarations, each with the conditions under which it is needed."""

import re

from fatwood.engine.trim import effects, shapes
from fatwood.engine.trim.mentions import hide_behind_members, inner_types, mentions, words
from fatwood.engine.trim.opaque import instantiated, keep_as_one, read_as_one
from fatwood.engine.trim.outline import Declaration, Lookup, Outline, TypeName
from fatwood.engine.trim.shapes import before
from fatwood.engine.trim.syntax import (
    TYPE_KEYS,
    UnclearError,
    fold_angles,
    statements,
    tokens,
    without_template_heads,
)

_MAX_HEAD_TOKENS = 1000  # Reading a head takes quadratic time at worst.
_NEVER_REGISTER = ("::std", "::__gnu", "::cuda", "::thrust")
_LOCAL_NAMESPACE = re.compile(r"namespace\s")
_ENUMERATOR = re.compile(r"[{,]\s*(\w+)")


def read_library(code: str, *, has_plain_functions: bool) -> Outline:
    """`has_plain_functions` vouches that no function outside a template leads to a kernel."""
    outline = Outline(
        instantiated=instantiated(code), inner_types=inner_types(code), is_library=True
    )
    try:
        outline.declarations = _Reader(code, outline, has_plain_functions).read(
            0, len(code), "", None
        )
    except UnclearError:
        return read_as_one(code)
    return outline


def _set_owner(found: Declaration, owner: TypeName) -> None:
    found.owner = owner
    found.home = " ".join([found.home, *owner])


class _Reader:
    def __init__(self, code: str, outline: Outline, has_plain_functions: bool) -> None:
        self.has_plain_functions = has_plain_functions
        self.classes = self.templates = 0  # how many enclose what is being read
        self.code = code
        self.outline = outline
        self.unnamed_namespaces = 0

    def read(self, start: int, end: int, home: str, owner: str | None) -> tuple[Declaration, ...]:
        """The declarations of a namespace, or of the class `owner`."""
        return tuple(self._one(*cut, home, owner) for cut in statements(self.code, start, end))

    def _one(
        self, start: int, brace: int, end: int, flat: list[str], home: str, owner: str | None
    ) -> Declaration:
        found = Declaration(start, end, home)
        try:
            if len(flat) > _MAX_HEAD_TOKENS:
                raise UnclearError
            head = fold_angles(flat)
            self._note_registration(found, head, owner)
            self._classify(found, brace, head, owner)
            own = self._own_code(found)
            call = None if found.members or "typedef" in head else shapes.parameters_at(head)
            is_static_object = owner is not None and effects.is_initialised_at_start(head)
            if effects.has_attribute(own) or (is_static_object and not self.templates):
                raise effects.HasEffectError
        except (UnclearError, IndexError, ValueError) as error:  # The last two: a head cut short.
            if owner is not None:
                self.outline.convertible.add(owner)
                if isinstance(error, effects.HasEffectError) or effects.has_attribute(
                    self.code[start:end]
                ):
                    raise effects.HasEffectError from error  # The class must stay for its sake.
            return keep_as_one(Declaration(start, end, home), self.code, self.outline)
        if "enum" in head[:1] and not {"(", "<"} & {*own.partition("{")[2]}:
            own = _ENUMERATOR.sub(",", own)  # It is no mention of a class of the same name.
        found.converts_to_any = effects.converts_to_any(own)
        # A using-directive inside a function opens a namespace that we do not follow.
        found.sees_everything |= bool(_LOCAL_NAMESPACE.search(own.partition("{")[2]))
        if call and brace >= 0 and self._may_drop_body(found, head, call, own):
            found.body, own = brace, self.code[start:brace]
            found.body_mentions = self._mentions(found, self.code[brace:end], "")
        is_member = call and "virtual" in head and head[call - 1].isidentifier()
        declared = (
            head[call - 1] if call and head[0] != "extern" and (found.names or is_member) else ""
        )
        # A virtual function keeps its overrides, but is no call of a free function.
        found.mentions = self._mentions(found, own, declared) + (
            f" .{declared}" if is_member else ""
        )
        return found

    def _note_registration(self, found: Declaration, head: list[str], owner: str | None) -> None:
        if owner is None:
            is_templated = shapes.is_template(head)
        else:
            is_templated = "inline" in head and bool(self.templates or shapes.is_template(head))
        if is_templated and not found.home.startswith(_NEVER_REGISTER):
            code = self.code[found.start : found.end]
            self.outline.registers |= effects.may_run_code_at_start(head, code)

    def _mentions(self, found: Declaration, code: str, declared: str) -> str:
        return " ".join(words(code) if found.sees_everything else mentions(code, declared))

    def _may_drop_body(self, found: Declaration, head: list[str], call: int, code: str) -> bool:
        is_gated = found.names or found.owner or found.types or found.operands or self.classes
        is_plain = self.has_plain_functions and not self.templates
        return bool(is_gated and is_plain and effects.runs_only_on_host(head, call, code))

    def _own_code(self, found: Declaration) -> str:
        if not found.members:
            return self.code[found.start : found.end]
        opening = self.code[found.start : found.members[0].start]
        return opening + self.code[found.members[-1].end : found.end]

    def _classify(self, found: Declaration, brace: int, head: list[str], owner: str | None) -> None:
        rest = without_template_heads(head)
        if not rest or "friend" in rest:
            return
        if rest[0] in TYPE_KEYS and not any(word[0] == "(" for word in before(":", rest)):
            self._type(found, brace, head, owner)
        elif owner is not None:
            self._member(found, rest, owner)
        elif "namespace" in rest[:2] or (rest == ["extern", '"'] and brace >= 0):
            self._namespace(found, brace, rest)
        elif rest[0] == "static_assert":
            found.names = ("!",)  # No mention can lead to it.
        elif rest[0] in ("using", "typedef"):
            self._alias(found, brace, rest)
        elif rest[:2] == ["extern", "template"]:
            self._extern_template(found, rest)
        elif rest[0] == "template":
            raise UnclearError  # An explicit instantiation emits code.
        elif (call := shapes.parameters_at(rest)) is None:
            self._variable(found, brace, head)
        else:
            self._function(found, brace, head, call)

    def _declare(self, found: Declaration, names: list[str], lookup: Lookup = Lookup.SCOPE) -> None:
        found.names, found.lookup = tuple(names), lookup
        self.outline.other_names.update(f"{found.home}::{name}" for name in names)

    def _namespace(self, found: Declaration, brace: int, rest: list[str]) -> None:
        names = [w for w in rest if w.isidentifier() and w not in ("inline", "namespace", "extern")]
        if rest[0] == "using":
            self.outline.using.add((found.home, "::".join(names[1:])))
        elif brace < 0:
            self.outline.namespace_aliases.add(names[0])
        else:
            inner = found.home
            for name in names:
                outer, inner = inner, f"{inner}::{name}"
                self.outline.namespaces.add(inner)
                if "inline" in rest:
                    self.outline.using |= {(outer, inner[2:]), (inner, outer[2:])}
            is_unnamed = rest[-1] == "namespace"
            self.unnamed_namespaces += is_unnamed
            found.members = self.read(brace + 1, self._closing(found), inner, None)
            self.unnamed_namespaces -= is_unnamed
            found.block = "extern" if rest[0] == "extern" else " ".join([found.home, *rest])

    def _type(self, found: Declaration, brace: int, head: list[str], owner: str | None) -> None:
        rest = without_template_heads(head)
        title = [word for word in before(":", rest) if word not in {*TYPE_KEYS, "final"}]
        arguments = title.pop() if title and title[-1][0] == "<" else ""
        name = title[-1] if title else ""
        if (len(title) > 1 and title[-2] != "::") or (brace >= 0 and self._after_body(found)):
            raise UnclearError  # It also declares a variable.
        if owner is None:
            is_open_enum = rest[0] == "enum" and not {"class", "struct"} & {*rest}
            self._declare(found, self._enumerators(found, brace) if is_open_enum else [])
            found.names += (name,) if name else ()
            found.types = shapes.argument_types(arguments, head) if arguments else ()
            if len(title) > 1:
                found.lookup = Lookup.ANY
                found.home = " ".join([found.home, *shapes.qualifiers(title, len(title) - 1)])
            else:
                self.outline.classes.add(f"{found.home}::{name}")
        if brace >= 0 and rest[0] != "enum":
            is_template = shapes.is_template(head)
            self.classes, self.templates = self.classes + 1, self.templates + is_template
            try:
                found.members = self.read(brace + 1, self._closing(found), found.home, name)
            finally:
                self.classes, self.templates = self.classes - 1, self.templates - is_template
            hide_behind_members(found, self.code)

    def _member(self, found: Declaration, rest: list[str], owner: str) -> None:
        if rest[0] == "using" and "=" not in rest:  # It may inherit constructors.
            self.outline.convertible.add(owner)
        call = shapes.parameters_at(rest)
        if call is None or {"using", "typedef", "virtual", "operator", "~"} & {*rest[:call]}:
            return
        if rest[call - 1] == owner:
            if "explicit" not in rest[call - 2 : call - 1] and shapes.converts(rest[call], owner):
                self.outline.convertible.add(owner)
        elif shapes.is_plain_function(rest, call - 1, call) and not {"override", "final"} & {*rest}:
            # An override without the keyword stays too: its base's declaration mentions it.
            found.names = (rest[call - 1],)
            found.lookup = Lookup.ANY if "static" in rest else Lookup.MEMBER

    def _alias(self, found: Declaration, brace: int, rest: list[str]) -> None:
        left = before("=", rest)
        if rest[0] == "using" and {"enum", "operator"} & {*left}:
            return
        if rest[0] == "typedef" and brace >= 0:
            tail = self._after_body(found)
            if any(word[0] == "(" for word in tail):
                raise UnclearError
            names = sorted({w for w in rest[1:] + tail if w.isidentifier()} - TYPE_KEYS - {"const"})
            self._declare(
                found, names + (self._enumerators(found, brace) if "enum" in rest else [])
            )
            return
        pointer = next(filter(None, map(shapes.POINTER_NAME.fullmatch, left)), None)
        name = pointer[1] if pointer else left[-1]
        if not name.isidentifier() or "," in left:
            raise UnclearError
        may_be_function = rest[0] == "using" and "=" not in rest
        self._declare(found, [name], Lookup.CALL if may_be_function else Lookup.SCOPE)

    def _extern_template(self, found: Declaration, rest: list[str]) -> None:
        names = [word for word in rest[2 : shapes.parameters_at(rest)] if word.isidentifier()]
        if names and "operator" not in names:
            found.names, found.lookup = (names[-1],), Lookup.ANY

    def _function(self, found: Declaration, brace: int, head: list[str], call: int) -> None:
        rest = without_template_heads(head)
        is_template = shapes.is_template(head)
        is_operator = "operator" in rest[:call]
        name_at = rest.index("operator") if is_operator else call - 1 - (rest[call - 1][0] == "<")
        name = rest[name_at]
        _set_owner(found, shapes.qualifiers(rest, name_at - (rest[name_at - 1] == "~")))
        if brace >= 0 and not is_template and not {"static", *shapes.INLINE} & {*rest[:call]}:
            raise UnclearError  # It is emitted, whether or not this file uses it.
        if is_operator:
            if not found.owner:
                symbol = "".join(rest[name_at + 1 : call])
                found.types, found.operands = shapes.operand_types(head, symbol, rest[call])
            return
        if brace < 0 and not is_template and shapes.holds_a_value(rest[call]):
            raise UnclearError  # an object, whose constructor may register something
        if found.owner:
            if brace < 0 and head[0] != "template" and "=" not in rest:
                raise UnclearError  # a static member, initialised with round brackets
            if name != found.owner[-1]:
                found.names, found.lookup = (name,), Lookup.MEMBER
        elif "->" in rest[call:] and set(rest[:name_at]) <= shapes.SPECIFIERS:  # deduction guide
            found.names, found.lookup = (name,), Lookup.SCOPE
        elif shapes.is_plain_function(rest, name_at, call) and (
            brace >= 0
            or head[0] == "template"
            or shapes.cannot_be_an_object(rest, call, self.unnamed_namespaces > 0)
        ):
            self._declare(found, [name], Lookup.CALL)
        else:
            raise UnclearError
        if name_at != call - 1:
            found.types = shapes.argument_types(rest[call - 1], head)

    def _variable(self, found: Declaration, brace: int, head: list[str]) -> None:
        rest = without_template_heads(head)
        title = [word for word in before("=", rest) if word[0] != "["]
        arguments = title.pop() if title and title[-1][0] == "<" else ""
        is_template = shapes.is_template(head)
        only_declared = "extern" in title and "=" not in rest and brace < 0
        if (
            not (is_template or only_declared or "constexpr" in title)
            or not title[-1].isidentifier()
            or TYPE_KEYS & {*title}
            or "," in (title if is_template else rest)
            # Device variables are laid out in the cubin even when nothing reads them. Those of
            # CUDA's libraries are marked in the device pass only, yet the host registers them.
            or effects.ON_DEVICE.search(self.code, found.start, found.end)
            or (not is_template and found.home.startswith(("::cuda", "::thrust")))
        ):
            found.sees_everything = "::" in title[-2:]
            return
        _set_owner(found, shapes.qualifiers(title, len(title) - 1))
        if found.owner:
            found.names, found.lookup = (title[-1],), Lookup.ANY
        else:
            self._declare(found, title[-1:])
        found.types = shapes.argument_types(arguments, head) if arguments else ()

    def _enumerators(self, found: Declaration, brace: int) -> list[str]:
        body = self.code[brace : self._closing(found)] if brace >= 0 else ""
        return _ENUMERATOR.findall(body)

    def _after_body(self, found: Declaration) -> list[str]:
        return tokens(self.code[self._closing(found) + 1 : found.end - 1])

    def _closing(self, found: Declaration) -> int:
        return self.code.rindex("}", found.start, found.end)
