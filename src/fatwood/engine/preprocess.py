"""The program behind a preprocessing step: it runs the preprocessor, then fixes paths and trims.

It is a process of its own so that trimming uses the cores, and counts against the memory budget.
"""

import functools
import gc
import itertools
import re
import subprocess
import sys
from collections.abc import Callable, Collection
from pathlib import Path

import msgspec

from fatwood.engine import hip_prelude, hoist
from fatwood.engine.paths import CUDA, PYTHON, SOURCE, TOOLCHAIN, TORCH, PathMap
from fatwood.engine.store import Store, digest_file, digest_of
from fatwood.engine.trim.text import Origin, Preprocessed
from fatwood.engine.trim.trimmer import Outlines, kept_spans

# torch, Python, the C++ standard library and CUDA's C++ libraries; but not CUB, whose inline
# functions instantiate a kernel, nor the C headers, whose names the compilers know.
_LIBRARY = re.compile(
    rf"{TORCH}/|{PYTHON}/|(?!{SOURCE}/)/.*/include/"
    r"(?:(?:cccl/)?(?:cuda|thrust)/|(?:[^/]+/)?c\+\+/|g\+\+-v|\w+intrin\.h$)"
)
_NOT_OWN = re.compile(rf"/usr/|{TORCH}/|{PYTHON}/|{CUDA}/|{TOOLCHAIN}")
_MAKES_GLOBAL = re.compile(r"__assert_fail|\bprintf\b|\(\(constant\)\)")
_MAY_LAUNCH = re.compile(r"\.cuh$|/native/.*(?:cuda|hip)/")
_LAUNCH = "import sys; sys.path[:] = sys.argv[2:]; import fatwood.engine.preprocess as p; p.main()"


class Order(msgspec.Struct, frozen=True):
    command: tuple[str, ...]
    output: str
    roots: dict[str, str]
    trim: bool
    is_device_pass: bool
    cache: str
    hoist_command: tuple[str, ...] = ()  # preprocesses standard input with the same options
    finds_prelude: bool = False


class Report(msgspec.Struct, frozen=True):
    included: list[str]  # as the line markers spell them; the source comes first
    trimmed: bool
    embeds_files: bool
    may_use_globals: bool  # a guess at whether its kernels refer to a string or a device variable
    prelude: tuple[int, int] | None  # the span of the text that it shares with other files


def command_for(order: Order) -> tuple[str, ...]:
    """Write the order beside its output, and give the command that carries it out."""
    path = Path(f"{order.output}.order")
    path.write_bytes(msgspec.msgpack.encode(order))
    # The build's own PYTHONPATH and PYTHONHOME must not reach this program.
    return (sys.executable, "-I", "-S", "-c", _LAUNCH, str(path), *filter(None, sys.path))


def read_report(order: Order) -> Report:
    return msgspec.msgpack.decode(Path(f"{order.output}.report").read_bytes(), type=Report)


@functools.cache
def program_digest() -> str:
    here = Path(__file__)
    parts = [here, *map(here.with_name, ("hoist.py", "hip_prelude.py"))]
    parts += sorted(here.with_name("trim").glob("*.py"))
    return digest_of(*map(digest_file, parts))


def main() -> None:
    gc.disable()
    order = msgspec.msgpack.decode(Path(sys.argv[1]).read_bytes(), type=Order)
    ran = subprocess.run(order.command, stdout=subprocess.PIPE, check=False)
    if ran.returncode:
        sys.exit(ran.returncode if ran.returncode > 0 else 128 - ran.returncode)
    # Latin-1 maps bytes to characters one to one, whatever the source's encoding.
    file = Preprocessed(ran.stdout.decode("latin-1"))
    paths = PathMap({_quoted(real): fixed for real, fixed in order.roots.items()})
    rename = functools.cache(paths.fixed)
    entered = dict.fromkeys(m.file for m in file.markers if m.nesting == " 1" or m.start == 0)
    uses_torch = any(rename(name).startswith(f"{TORCH}/") for name in entered)
    if trimmed := order.trim and uses_torch:
        store = Store(Path(order.cache))
        known = _load_outlines(store)
        origin_of = functools.cache(lambda name: _origin(rename(name)))
        spans, used = kept_spans(file, origin_of, known, host_bodies=not order.is_device_pass)
        _save_outlines(store, known, used)
        text = file.only(spans, rename)
    else:
        text = file.renamed(rename)
    prelude = parts = None
    if order.hoist_command and not trimmed:
        parts = _hoisted(order, text, entered, rename)
    elif order.finds_prelude and not trimmed:
        parts = hip_prelude.parted(text, entered)
    if parts:
        title = text[: text.index("\n") + 1]  # The first marker names the object's source.
        text, trimmed = "".join((title, *parts)), True
        prelude = len(title), len(title) + len(parts[0])
    Path(order.output).write_bytes(text.encode("latin-1"))
    included = [_unquoted(name) for name in entered if not name.startswith("<")]
    embeds_files = ".incbin" in text or ".include " in text
    may_use_globals = order.is_device_pass and _may_use_globals(file, rename)
    report = Report(included, trimmed, embeds_files, may_use_globals, prelude)
    Path(f"{order.output}.report").write_bytes(msgspec.msgpack.encode(report))


def _hoisted(
    order: Order, text: str, included: Collection[str], rename: Callable[[str], str]
) -> tuple[str, str] | None:
    """A stored prelude needs no witness: it is used only if the file holds its every line."""
    store = Store(Path(order.cache))
    options = [*map(PathMap(order.roots).fixed, order.hoist_command)]
    for source in itertools.islice(hoist.preludes_within(included), 2):
        key = digest_of(program_digest(), options, source)
        stored = entry.note.decode("latin-1") if (entry := store.find(key)) else None
        if stored and (rest := hoist.remainder(text, stored)) is not None:
            return stored, rest
        ran = subprocess.run(order.hoist_command, input=source.encode(), capture_output=True)
        fresh = hoist.without_nesting(Preprocessed(ran.stdout.decode("latin-1")).renamed(rename))
        if not ran.returncode and fresh != stored:
            store.put(key, fresh.encode("latin-1"))
            if (rest := hoist.remainder(text, fresh)) is not None:
                return fresh, rest
    return None


def _may_use_globals(file: Preprocessed, rename: Callable[[str], str]) -> bool:
    is_own = functools.cache(lambda name: not _NOT_OWN.match(rename(name)))
    ends = [marker.start for marker in file.markers[1:]] + [len(file.code)]
    return any(
        is_own(marker.file) and _MAKES_GLOBAL.search(file.code, marker.end, end)
        for marker, end in zip(file.markers, ends, strict=False)
    )


def _origin(name: str) -> Origin:
    if not _LIBRARY.match(name):
        return Origin.PROJECT
    is_plain = name.startswith(f"{TORCH}/") and not _MAY_LAUNCH.search(name)
    return Origin.PLAIN_LIBRARY if is_plain else Origin.LIBRARY


def _load_outlines(store: Store) -> Outlines:
    entry = store.find(program_digest())
    return msgspec.msgpack.decode(entry.note, type=Outlines) if entry else {}


def _save_outlines(store: Store, known: Outlines, used: Outlines) -> None:
    used_bytes = sum(map(len, used.values()))
    if sum(len(used[key]) for key in used.keys() - known.keys()) > used_bytes / 50:
        merged = _load_outlines(store) | known | used
        is_bloated = sum(map(len, merged.values())) > 4 * max(used_bytes, 2**23)
        store.put(program_digest(), msgspec.msgpack.encode(used if is_bloated else merged))


def _quoted(path: str) -> str:
    return re.sub(r'["\\]', r"\\\g<0>", path.encode(errors="surrogateescape").decode("latin-1"))


def _unquoted(name: str) -> str:
    raw = name.encode("latin-1").decode("unicode_escape").encode("latin-1")
    return raw.decode(errors="replace")
