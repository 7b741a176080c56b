"""Parts a HIP call that compiles and links, and keeps a long link within the kernel's limits."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby
from pathlib import Path

from fatwood.engine import gcc, hip
from fatwood.engine.calls import Option, values_of, words_of
from fatwood.engine.prepare import Prepared

# hipcc hands clang's whole command to a shell as one argument, which may have 128 KiB.
_LONG_BYTES = 2**16
_OTHER_ENDS = (
    *("-c", "-S", "-fsyntax-only", "--genco", "-fgpu-rdc", "-MD", "-MMD"),
    *("--cuda-device-only", "--offload-device-only", "-emit-llvm"),
)
_OF_THE_LINK = re.compile(r"-(?:[oLlxz]|shared|Wl,.*|Xlinker|fuse-ld|-hip-link|rdynamic)")


def compiles_and_link(prepared: Prepared) -> tuple[list[Prepared], Prepared] | None:
    """`hipcc a.hip b.hip -o c.so` as a compile for each file, and a link. None for other calls."""
    call, options = prepared.call, prepared.options
    sources = gcc.sources_of(options)
    if not sources or not hip.is_hip(call, options) or values_of(options, *_OTHER_ENDS):
        return None
    languages = values_of(options, "-x")
    if languages not in ([], ["hip"]) or (call.cwd / prepared.output).parent == Path("/dev"):
        return None

    def calling(kept: Sequence[Option], *more: str) -> Prepared:
        own = (*kept, *gcc.parse_gcc(more, call.cwd))
        return replace(prepared, call=replace(call, arguments=words_of(own)), options=own)

    objects = {name: f"{prepared.output}.{index}.o" for index, name in enumerate(sources)}
    flags = [o for o in options if o.name and not _OF_THE_LINK.fullmatch(o.name)]
    language = ("-x", "hip") if languages else ()
    compiles = [calling(flags, *language, "-c", name, "-o", made) for name, made in objects.items()]
    linked = [
        Option("", objects[o.value], (objects[o.value],))
        if not o.name and o.value in objects
        else o
        for o in options
        if o.name != "-x"
    ]
    return compiles, calling(linked, "--hip-link", "-Qunused-arguments")


def with_response_files(arguments: Sequence[str], folder: Path) -> tuple[str, ...]:
    """Move each run of objects to a file. Options stay, as hipcc must see them."""
    if sum(len(word) + 1 for word in arguments) < _LONG_BYTES:
        return tuple(arguments)
    folder.mkdir(exist_ok=True)
    words: list[str] = []
    for are_objects, group in groupby(arguments, lambda w: w.endswith(".o") and w[0] not in "-@"):
        first, *others = group  # The first may be the value of an option, such as -o.
        words.append(first)
        if are_objects and others:
            path = folder / f"{len(words)}.rsp"
            lines = (re.sub(r"""[\s"'\\]""", r"\\\g<0>", name) for name in others)
            path.write_text("\n".join([*lines, ""]), errors="surrogateescape")
            others = [f"@{path}"]
        words += others
    return tuple(words)
