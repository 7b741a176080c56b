"""Reads calls of gcc and clang, and splits a compile into preprocessing and the rest."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from fatwood.engine.calls import (
    NotUnderstoodError,
    Option,
    parse_options,
    read_option_file,
    values_of,
    words_of,
)
from fatwood.engine.steps import OBJECT, Step, Tool

PREPROCESSED = "fatwood-input.ii"
DEPENDENCY_OPTIONS = {"-MD", "-MMD", "-MP", "-MF", "-MT", "-MQ"}
SEARCH_OPTIONS = ("-I", "-isystem", "-iquote", "-idirafter")
_PREPROCESSOR_OPTIONS = {*SEARCH_OPTIONS, "-D", "-U", "-include", "-imacros"}
_GLUED = (*SEARCH_OPTIONS, "-D", "-U", "-MF", "-MT", "-MQ", "-o", "-x", "-L", "-l", "-B")
_SEPARATE = {
    *("-include", "-imacros", "-iprefix", "-iwithprefix", "-iwithprefixbefore", "-isysroot"),
    *("-include-pch", "-Xlinker", "-Xassembler", "-Xpreprocessor", "-Xclang", "-mllvm", "-target"),
    *("--param", "--sysroot", "-aux-info", "-wrapper", "-specs", "-T", "-u", "-z", "-MJ"),
    *("-Xarch_host", "-Xarch_device", "-Xoffload-linker", "--offload-arch"),
}
_CXX_SUFFIXES = {".cc", ".cpp", ".cxx", ".c++", ".C"}
# These read or write files that no step accounts for.
_UNSUPPORTED = re.compile(
    r"-(?:Wp,-[^DU]|Xpreprocessor|Xclang|Xassembler|Wa,-a|-?coverage|-?save-temps|-?specs|wrapper"
    r"|include-pch|aux-info|gsplit-dwarf|g3|ggdb3|MJ|H$|v$|P$|C$|d[DM]$|-analyze|time|dump"
    r"|f(?:profile|auto-profile|test-coverage|plugin|dump|stack-usage|callgraph|modules|time-"
    r"|opt-info|save-optim|preprocessed|directives-only|pch|input-charset|sanitize-\w+list))"
)
_ASKS_LINKER = re.compile(r"-Wl,--?(?:v|version|verbose|help)")
# These emit what nothing uses, so nothing may be trimmed.
_KEEPS_UNUSED = re.compile(r"-f(?:keep-|emit-all-decls|no-eliminate-unused-debug|no-toplevel-re)")


def parse_gcc(arguments: Iterable[str], cwd: Path) -> list[Option]:
    expanded = [
        word
        for argument in arguments
        for word in (read_option_file(cwd / argument[1:]) if argument[:1] == "@" else [argument])
    ]
    return parse_options(expanded, _SEPARATE, _GLUED)


def parse_linker(arguments: Iterable[str]) -> list[Option]:
    return parse_options(arguments, (), ("-L", "-l"))


def is_probe(options: Sequence[Option]) -> bool:
    """Whether the call only asks something, or reads its input from the caller."""
    inputs = values_of(options, "")
    return (
        not inputs
        or not {"-", "/dev/stdin", "/dev/null"}.isdisjoint(inputs)
        or bool(values_of(options, "-E", "-M", "-MM", "-###"))
        or not {"-", "/dev/stdout"}.isdisjoint(values_of(options, "-o"))
        or any(_ASKS_LINKER.fullmatch(option.words[0]) for option in options)
    )


def sources_of(options: Sequence[Option]) -> list[str]:
    inputs = values_of(options, "")
    if values_of(options, "-x", "-c", "-S", "-fsyntax-only"):
        return inputs
    return [name for name in inputs if Path(name).suffix in {*_CXX_SUFFIXES, ".c", ".cu", ".hip"}]


def language_of(compiler: str, options: Sequence[Option]) -> str:
    if named := values_of(options, "-x"):
        return named[-1]
    suffixes = {Path(name).suffix for name in values_of(options, "")}
    if suffixes == {".c"}:
        return "c++" if "++" in Path(compiler).name else "c"
    return "c++" if suffixes <= _CXX_SUFFIXES else ""


def require_supported(options: Sequence[Option]) -> None:
    for option in options:
        if _UNSUPPORTED.match(option.words[0]) or option.words[0].startswith("@"):
            raise NotUnderstoodError(f"the option {option.name or '@'}")


def may_trim(argv: Sequence[str]) -> bool:
    return not any(map(_KEEPS_UNUSED.match, argv))


def code_flags(options: Iterable[Option], *, keep_maps: bool = False) -> tuple[str, ...]:
    """The options that still matter once a file is preprocessed."""
    gone = {"", "-c", "-E", "-o", "-x", *_PREPROCESSOR_OPTIONS, *DEPENDENCY_OPTIONS}
    return words_of(
        option
        for option in options
        if option.name not in gone
        and not option.name.startswith("-Wp,")
        and (keep_maps or not option.name.endswith("-prefix-map"))
    )


def search_flags(options: Iterable[Option]) -> tuple[str, ...]:
    """The options that may decide where headers are looked for."""
    options = list(options)
    return (*code_flags(options), *words_of(o for o in options if o.name in SEARCH_OPTIONS))


def reading_stdin(argv: Sequence[str], cwd: Path) -> tuple[str, ...]:
    """The same call, for C++ on standard input."""
    options = (option for option in parse_gcc(argv[1:], cwd) if option.name not in ("", "-x"))
    return (argv[0], *words_of(options), "-x", "c++", "-")


def split_compile(compiler: str, options: Sequence[Option]) -> tuple[Step, Step, Step]:
    """Preprocessing, then two ways to go on: from its output, or from the project's files."""
    require_supported(options)
    language = language_of(compiler, options)
    if not values_of(options, "-c") or values_of(options, "-S", "-fsyntax-only"):
        raise NotUnderstoodError("a compile that makes no object file")
    if len(values_of(options, "")) != 1 or language not in ("c", "c++"):
        raise NotUnderstoodError("a call that is not for one C or C++ file")
    own = words_of(o for o in options if o.name not in {"-c", "-o", *DEPENDENCY_OPTIONS})
    from_text = (*code_flags(options, keep_maps=True), "-x", "c++-cpp-output", PREPROCESSED)
    text, made = (PREPROCESSED,), (OBJECT,)
    return (
        Step(Tool.PREPROCESS, (compiler, *own, "-E"), outputs=text),
        Step(Tool.HOST, (compiler, *from_text, "-c", "-o", OBJECT), inputs=text, outputs=made),
        Step(Tool.AS_WRITTEN, (compiler, *own, "-c"), inputs=text, outputs=made),
    )
