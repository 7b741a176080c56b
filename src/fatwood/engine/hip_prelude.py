"""Precompiles the headers that a file of Composable Kernel's instances begins with.

A project has thousands of such files, and each target's pass parses the same 5 MB before the first
line of its own. Nothing is reordered: the *prelude* is exactly what comes before that line.
"""

import re
from collections.abc import Collection
from itertools import pairwise
from pathlib import Path

from fatwood.engine.hoist import without_nesting
from fatwood.engine.steps import Step, Tool
from fatwood.engine.trim.text import Preprocessed

# clang's precompiled headers do not record which device variables their host code names. Only
# through these can that matter.
_REACHES_VARIABLE = re.compile(r"hip(?:\w*Symbol|BindTexture|GetTextureRef)|\(\(managed\)\)")


def parted(text: str, included: Collection[str]) -> tuple[str, str] | None:
    """The prelude, free of the source's name, and the rest. None where it is not known as safe."""
    if not any("/ck_tile/" in name for name in included):
        return None
    markers = Preprocessed(text).markers
    places = [*(marker.start for marker in markers), len(text)]
    stretches = [(m, text[a:b]) for m, (a, b) in zip(markers, pairwise(places), strict=True)]
    if any("/include/hip/" not in m.file and _REACHES_VARIABLE.search(t) for m, t in stretches):
        return None
    prelude = []
    for marker, stretch in stretches:
        if marker.file != markers[0].file:
            prelude.append(stretch)
        elif stretch[marker.end - marker.start :].strip():
            return without_nesting("".join(prelude)), without_nesting(text[marker.start :])
    return None


def shared_flags(step: Step) -> tuple[str, ...]:
    """The compiler and its options, up to the input and less the id of the file."""
    flags = step.argv[: step.argv.index(step.inputs[0])]
    return tuple(word for word in flags if not word.startswith("-cuid="))


def precompiling(step: Step, prelude: Path, header: str) -> Step:
    """The driver has no such mode for HIP. `-S` makes it start its front end alone."""
    action = ("-S", "-Xclang", "-emit-pch", "-o", header)
    return Step(Tool.PRECOMPILE, (*shared_flags(step), str(prelude), *action), step.variant)


def using(header: str) -> tuple[str, ...]:
    return ("-Xclang", "-include-pch", "-Xclang", header)
