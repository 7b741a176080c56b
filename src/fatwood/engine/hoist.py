"""Moves the headers that many of PyTorch's own files share to the front of a preprocessed file.

That *prelude* can then be precompiled. The file keeps exactly its lines, in another order.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence

from fatwood.engine.trim.syntax import mask

Piece = tuple[str, int, str]  # a file with its flags, a line number, and the text from there

_ATEN, _LIBRARY = "ATen/ATen.h", "torch/library.h"
_TENSOR, _IVALUE, _ITERATOR = "ATen/core/Tensor.h", "ATen/core/ivalue.h", "ATen/TensorIterator.h"
_MODULE, _IR = "torch/csrc/jit/api/module.h", "torch/csrc/jit/ir/ir.h"
# The costliest first. Each is included by dozens of files.
_PRELUDES = (
    ("torch/csrc/jit/python/pybind_utils.h",),
    ("torch/csrc/utils/python_arg_parser.h",),
    ("torch/csrc/utils/pybind.h",),
    (_ATEN, _MODULE),
    (_ATEN, _IR),
    (_ATEN, _LIBRARY),
    (_ATEN,),
    (_MODULE,),
    (_IR,),
    (_TENSOR, _LIBRARY),
    (_TENSOR, _IVALUE, _ITERATOR),
    (_TENSOR, _IVALUE),
    (_ITERATOR,),
    ("c10/core/TensorImpl.h",),
)
_OWN_BUILD = re.compile(r"-D(?:CAFFE2|THP|TORCH_CUDA|TORCH_HIP)_BUILD_MAIN_LIB")
_MARKER = re.compile(r'# (?<![^\n]# )(\d+) (".*")(?: [12])?((?: [34])*)\n')
_SCOPE = re.compile(r'extern\s*"\s*\{|[{}]')
_STATE = re.compile(
    r"#pragma (?:pack|STDC|omp (?:begin|end)|GCC (?:\w+_options|target|optimize|visibility)).*"
)
_PUSH, _POP = re.compile(r"\b(?:push|begin)(?:\b|_)"), re.compile(r"\b(?:pop|end)(?:\b|_)")
_SOURCE_FILE = re.compile(r'.*\.(?:cpp|cc|cxx)"')


def is_pytorch_itself(argv: Sequence[str]) -> bool:
    """Its headers are made to be included in any order, as its own precompiled header needs."""
    return any(map(_OWN_BUILD.fullmatch, argv))


def preludes_within(included: Collection[str]) -> Iterator[str]:
    """The source of each prelude whose headers are all among these files."""
    names = "\n".join(included) + "\n"
    for headers in _PRELUDES:
        if all(f"/{header}\n" in names for header in headers):
            yield "".join(f"#include <{header}>\n" for header in headers)


def remainder(text: str, prelude: str) -> str | None:
    """The text less the prelude's lines. None unless it has them all, and at file scope.

    They may pass other headers, which must mean the same in every file, but no source file's code.
    """
    own, theirs = _stretches(text), _stretches(prelude)
    common = {piece for piece, _ in own} & {piece for piece, _ in theirs}
    wanted = Counter(_identity(piece) for piece, _ in _pieces(theirs, common))
    kept, context = [], _Context()
    start: int | None = 0  # of the text that is being kept
    has_own_code = False
    for piece, offset in _pieces(own, common):
        if wanted.get(identity := _identity(piece)):
            if has_own_code:
                return None
            wanted[identity] -= 1
            if start is not None:
                kept.append(text[start:offset])
                if not context.is_neutral_after(kept[-1]):
                    return None
                start = None
            continue
        has_own_code = has_own_code or bool(_SOURCE_FILE.match(piece[0]))
        if start is None:
            kept.append(f"# {piece[1]} {piece[0]}\n")
            start = offset
    if wanted.total():
        return None
    return without_nesting("".join(kept) + ("" if start is None else text[start:]))


def without_nesting(text: str) -> str:
    """The include stack has gaps once text is cut."""
    return _MARKER.sub(r"# \1 \2\3\n", text)


def _stretches(text: str) -> list[tuple[Piece, int]]:
    """The text from each marker to the next, with its offset."""
    markers = [*_MARKER.finditer(text)]
    ends = [*(marker.start() for marker in markers[1:]), len(text)]
    return [
        ((marker[2] + marker[3], int(marker[1]), text[marker.end() : end]), marker.end())
        for marker, end in zip(markers, ends, strict=False)
    ]


def _pieces(stretches: list[tuple[Piece, int]], whole: set[Piece]) -> Iterator[tuple[Piece, int]]:
    """Cut into lines all but the `whole` ones, and leave out what is blank."""
    for stretch, offset in stretches:
        file, first, text = stretch
        for number, line in enumerate([text] if stretch in whole else text.split("\n"), first):
            if line and not line.isspace():
                yield (file, number, line), offset
            offset += len(line) + 1


def _identity(piece: Piece) -> Piece:
    """A type such as `pid_t` comes from whichever C header is included first."""
    is_c_type = piece[2].startswith("typedef __") and piece[0].endswith(" 3 4")
    return ("", 0, piece[2]) if is_c_type and piece[2].endswith("_t;") else piece


class _Context:
    """What the kept text has opened so far, which would apply to a line that follows it."""

    def __init__(self) -> None:
        self._is_linkage: list[bool] = []  # for each open brace
        self._pushed = 0
        self._is_changed = False

    def is_neutral_after(self, piece: str) -> bool:
        for token in _SCOPE.findall(mask(piece)[0]):
            if token == "}":
                del self._is_linkage[-1:]
            else:
                self._is_linkage.append(token != "{")
        for pragma in _STATE.findall(piece):
            step = bool(_PUSH.search(pragma)) - bool(_POP.search(pragma))
            self._is_changed |= not step and not self._pushed
            self._pushed += step
        # The C library includes its own typedefs inside `extern "C"`.
        return all(self._is_linkage) and not self._pushed and not self._is_changed
