"""Turns a step into an order that needs nothing of the machine that runs it.

Each program goes with its shared libraries and their loader, so the worker's own glibc does not
count. Compiler drivers stay here: `-###` tells what they would run, with `-march=native` resolved.
"""

import functools
import itertools
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from fatwood.engine import gcc
from fatwood.engine.calls import NotUnderstoodError, split_words, values_of
from fatwood.engine.cluster.on_worker import HERE, Order, pack
from fatwood.engine.executor import Command
from fatwood.engine.paths import PathMap
from fatwood.engine.steps import Step, Tool
from fatwood.engine.store import digest_file, digest_of
from fatwood.processes import run

_RUN_AS_THEY_ARE = (Tool.CUDAFE, Tool.CICC, Tool.PTXAS)
# No other variable travels: they may hold secrets.
_VARIABLES = ("GLIBC_TUNABLES", "SOURCE_DATE_EPOCH")
_WHOLE_TEXT = "fatwood-whole.ii"


@dataclass(frozen=True)
class Parcel:
    order: Order
    tools: Mapping[str, Path]  # by SHA-256


class Packer:
    """Looks at each tool once."""

    def __init__(self) -> None:
        self._digest = functools.cache(digest_file)
        self._libraries = functools.cache(_libraries)

    def parcel(
        self, step: Step, command: Command, folder: Path, memory_bytes: int, niceness: int
    ) -> Parcel:
        """Raises NotUnderstoodError for a step that can run only here."""
        env = {name: command.env[name] for name in _VARIABLES if name in command.env}
        if step.tool == Tool.AS_WRITTEN:
            command = Command(_from_text(step, command), folder, command.env)
        tools: dict[str, Path] = {}
        commands, inputs = [list(command.argv)], step.inputs
        if step.tool not in _RUN_AS_THEY_ARE:
            argv, inputs = _without_includes(step, command)
            commands, told = _behind_driver(argv, command)
            env |= told
        elif step.tool == Tool.CICC:
            env["NVVMIR_LIBRARY_DIR"] = f"{HERE}/.tools/libdevice"
            for path in Path(command.env.get("NVVMIR_LIBRARY_DIR", "/nonexistent")).glob("*.bc"):
                tools[f".tools/libdevice/{path.name}"] = path
        order = Order(
            commands=[[*self._moved(argv, command, tools)] for argv in commands],
            env=env | {"TMPDIR": HERE},
            tools={name: self._digest(path) for name, path in tools.items()},
            inputs={name: pack(folder / name) for name in inputs},
            outputs=[*step.outputs],
            memory_bytes=memory_bytes,
            niceness=niceness,
        )
        return Parcel(order, {self._digest(path): path for path in tools.values()})

    def _moved(
        self, argv: Sequence[str], command: Command, tools: dict[str, Path]
    ) -> Iterator[str]:
        """The command as the worker runs it. The files that it needs are added to `tools`."""
        program = Path(shutil.which(argv[0], path=command.env.get("PATH")) or argv[0])
        folder = f".tools/{digest_of(str(program))[:8]}"
        loader, libraries = self._libraries(program, command.env.get("LD_LIBRARY_PATH", ""))
        tools[f"{folder}/{program.name}"] = program
        tools |= {f"{folder}/lib/{name}": path for name, path in libraries.items()}
        if loader:  # It gets the program's name, which is what `ps` then shows.
            tools[f"{folder}/loader/{program.name}"] = loader
            yield f"{HERE}/{folder}/loader/{program.name}"
            yield from ("--library-path", f"{HERE}/{folder}/lib")
        yield f"{HERE}/{folder}/{program.name}"
        for word in argv[1:]:
            if word.startswith("/") and word.endswith(".bc"):  # clang's device libraries
                tools[name := f"{folder}/bitcode/{Path(word).name}"] = Path(word)
                yield f"{HERE}/{name}"
            else:
                yield word.replace(f"{command.cwd}/", "").replace(str(command.cwd), HERE)


def _from_text(step: Step, command: Command) -> tuple[str, ...]:
    """A compile of the project's files travels as one of their preprocessed text."""
    compiler, options = command.argv[0], gcc.parse_gcc(command.argv[1:], command.cwd)
    flags = gcc.code_flags(options, keep_maps=True)
    _require_no_columns(flags, command.env)
    maps = (value.partition("=") for value in values_of(options, "-ffile-prefix-map"))
    cwd = PathMap({real: fixed for real, _, fixed in maps}).fixed(str(command.cwd))
    language = "cpp-output" if gcc.language_of(compiler, options) == "c" else "c++-cpp-output"
    # Comments are lost too, and one may allow a fall-through.
    flags += (f"-fdebug-prefix-map={HERE}={cwd}", "-Wno-implicit-fallthrough")
    return (compiler, *flags, "-x", language, *step.inputs, "-c", "-o", *step.outputs)


def _without_includes(step: Step, command: Command) -> tuple[list[str], tuple[str, ...]]:
    """nvcc's host compile still includes headers of the toolkit and of libc, so resolve them."""
    argv = [word for word in command.argv if word != "-pipe"]
    if ("-x", "c++") not in itertools.pairwise(argv):
        return argv, step.inputs
    _require_no_columns(argv, command.env)
    preprocessing = {"-c": "-E", step.outputs[0]: _WHOLE_TEXT}
    _ask([*(preprocessing.get(word, word) for word in argv), "-fno-working-directory"], command)
    compiling = {"c++": "c++-cpp-output", step.inputs[0]: _WHOLE_TEXT}
    return [compiling.get(word, word) for word in argv], (_WHOLE_TEXT,)


def _require_no_columns(flags: Sequence[str], env: Mapping[str, str]) -> None:
    """Preprocessing loses them. They reach debug information, and place `nop`s under `-O0`."""
    level = ["-O0", *(flag for flag in flags if flag.startswith("-O"))][-1]
    has_columns = level == "-O0" or any(re.match(r"-g(?!0)", flag) for flag in flags)
    if has_columns and "SOURCE_DATE_EPOCH" in env:
        raise NotUnderstoodError("`-g` or `-O0` in a reproducible build")


def _behind_driver(argv: Sequence[str], command: Command) -> tuple[list[list[str]], dict[str, str]]:
    """The commands of a gcc or clang call, and the variables that gcc sets for them."""
    listing = _ask([*argv, "-###"], command)
    lines = re.findall(r"(?m)^ (?!\(in-process\))(.+)", listing)
    if not lines:
        raise NotUnderstoodError("a compiler that lists no commands")
    told = re.findall(r"(?m)^(COLLECT_(?:GCC|AS)_OPTIONS)=(.*)", listing)
    return [split_words(line, "the compiler's listing") for line in lines], dict(reversed(told))


def _ask(argv: Sequence[str], command: Command) -> str:
    env = {**command.env, "LC_ALL": "C", "TMPDIR": str(command.cwd)}
    answer = run(argv, cwd=command.cwd, env=env)
    if answer.returncode:
        raise NotUnderstoodError("a compiler that does not answer as gcc and clang do")
    return answer.stderr


def _libraries(program: Path, library_path: str) -> tuple[Path | None, dict[str, Path]]:
    """A program's loader, and its shared libraries by name. A static program has neither."""
    with program.open("rb") as file:
        if file.read(4) != b"\x7fELF":
            raise NotUnderstoodError(f"a script in place of {program.name}")
    env = {"LD_TRACE_LOADED_OBJECTS": "1", "LD_LIBRARY_PATH": library_path}
    listing = run([program], env=env).stdout
    loaded = re.findall(r"(?m)^\t(?:(\S+) => )?(/.*) \(0x\w+\)$", listing)
    libraries = {Path(name or path).name: Path(path) for name, path in loaded}
    loaders = (path for name, path in libraries.items() if name.startswith(("ld-", "ld64")))
    return next(loaders, None), libraries
