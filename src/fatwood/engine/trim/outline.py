"""What the trimmer knows of a stretch of code. It is stored, so that headers are read once."""

import enum

import msgspec

TypeName = tuple[str, ...]  # qualifiers, then the name


class Lookup(enum.IntEnum):
    """How a mention can lead to a declaration."""

    SCOPE = 0  # only from where its namespace is visible
    CALL = 1  # also by an unqualified call from anywhere
    MEMBER = 2
    ANY = 3


class Declaration(msgspec.Struct, array_like=True, gc=False):
    """Needed once a mention leads to one of its `names`, and all the types below are needed.

    With no names and no types it is always needed.
    """

    start: int
    end: int
    home: str  # its namespace, as in "::torch::jit"; then, after spaces, its name's qualifiers
    names: tuple[str, ...] = ()
    lookup: Lookup = Lookup.SCOPE
    owner: TypeName = ()  # the A::B of `A::B::name`
    types: tuple[TypeName, ...] = ()  # what it is specialised for, or deduces
    operands: tuple[TypeName, ...] = ()  # like types, unless something converts to them
    mentions: str = ""
    sees_everything: bool = False  # its mentions count in every namespace
    members: tuple[Declaration, ...] = ()
    body: int = 0  # where the body begins, if it is a function that only the host can run
    body_mentions: str = ""
    block: str = ""  # for a namespace, its path; "extern" for a linkage block
    converts_to_any: bool = False  # it holds a `template <class T> operator T()`


class Outline(msgspec.Struct, array_like=True, gc=False):
    """Code that begins and ends at file scope. Entities are written "::namespace::name"."""

    declarations: tuple[Declaration, ...] = ()
    namespaces: set[str] = set()
    namespace_aliases: set[str] = set()
    using: set[tuple[str, str]] = set()  # a namespace, and the name of one that it sees into
    unread_using: set[tuple[str, str]] = set()  # the same, guessed for code that is kept as one
    classes: set[str] = set()
    other_names: set[str] = set()
    convertible: set[str] = set()  # bare names of classes that something may convert to
    instantiated: set[str] = set()  # bare names of classes instantiated with all their members
    inner_types: set[str] = set()  # bare names of types, also those inside classes and templates
    is_library: bool = False
    registers: bool = False  # a template has a variable that may run code when the program starts
