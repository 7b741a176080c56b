"""Asks compilers about themselves, once each: what they are, and where they look for headers."""

import asyncio
import functools
import os
import re
import shutil
import subprocess
import threading
from collections.abc import Callable, Hashable, Mapping, Sequence
from pathlib import Path
from typing import Any

from fatwood.engine import gcc
from fatwood.engine.calls import NotUnderstoodError, Option, split_words
from fatwood.engine.paths import PathMap
from fatwood.engine.stalls import StalledError
from fatwood.engine.steps import Step, Tool
from fatwood.engine.store import digest_of
from fatwood.engine.witness import Files
from fatwood.processes import run

# The variables through which a compiler's output can change although its options do not.
COMPILER_VARIABLES = (
    *("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH", "COMPILER_PATH", "GCC_EXEC_PREFIX"),
    *("CCC_OVERRIDE_OPTIONS", "SOURCE_DATE_EPOCH", "ROCM_PATH", "HIP_PATH"),
)
_HOST_TOOLS = (Tool.PREPROCESS, Tool.HOST, Tool.AS_WRITTEN, Tool.DEVICE, Tool.DEVICE_AS_WRITTEN)
_OF_ONE_FILE = ("-frandom-seed", "-cuid")  # They differ for each file, and change no answer.


class Tools:
    def __init__(self, files: Files, stall_seconds: float) -> None:
        self.files, self._stall_seconds = files, stall_seconds
        self.stop = threading.Event()  # ends the questions that are still open
        self._answers: dict[Hashable, asyncio.Future[Any]] = {}
        self.programs: set[str] = set()  # every file that an identity was made of

    def run(
        self, argv: Sequence[str], cwd: Path | None = None, env: Mapping[str, str] | None = None
    ) -> subprocess.CompletedProcess[str]:
        """Put a question that a compiler answers at once, unless it hangs."""
        try:
            return run(argv, cwd=cwd, env=env, timeout_seconds=self._stall_seconds, stop=self.stop)
        except subprocess.TimeoutExpired as error:
            raise StalledError(argv[0], self._stall_seconds) from error

    async def identity(self, step: Step, env: Mapping[str, str], paths: PathMap) -> str:
        """A digest of the programs that the step really runs, and of the files that they load."""
        program = shutil.which(step.argv[0], path=env.get("PATH"))
        if not program:
            raise NotUnderstoodError(f"a program that is missing: {step.argv[0]}")
        loads = await self._once(step.loads, lambda: self._digest(step.loads))
        if step.tool not in _HOST_TOOLS:
            loaded = [*Path(env.get("NVVMIR_LIBRARY_DIR", "/nonexistent")).glob("*.bc")]
            own = await self._once(program, lambda: self._digest([program, *sorted(loaded)]))
            return digest_of(own, loads)
        flags = gcc.code_flags(gcc.parse_gcc(step.argv[1:], Path("/")))
        flags = tuple(flag for flag in flags if not flag.startswith(_OF_ONE_FILE))
        asked = (program, flags, *map(env.get, (*COMPILER_VARIABLES, "PATH", "TOP")))
        digest, commands = await self._once(asked, lambda: self._ask_driver(program, flags, env))
        return digest_of(digest, loads, paths.fixed(commands))

    async def search_folders(
        self, argv: Sequence[str], cwd: Path, env: Mapping[str, str]
    ) -> list[str]:
        """Where this preprocessor run looks for headers, in folders that do not exist yet too."""
        options = gcc.parse_gcc(argv[1:], cwd)
        flags = tuple(f for f in gcc.search_flags(options) if not f.startswith(_OF_ONE_FILE))
        command = (argv[0], *flags, "-x", gcc.language_of(argv[0], options), "-E", "-v", os.devnull)
        asked = (command, cwd, *(env.get(name) for name in COMPILER_VARIABLES))
        answer = await self._once(asked, lambda: self._ask(command, cwd, env))
        listed = answer.partition("search starts here:")[2].partition("End of search list")[0]
        folders = re.findall(r"(?m)^ (.+)", listed) + re.findall(r'ignoring .* "(.+)"', answer)
        return list(dict.fromkeys(os.path.join(cwd, folder).rstrip("/") for folder in folders))

    async def has_option(self, program: str, option: str) -> bool:
        asking = (program, "--help")
        return option in await self._once(asking, lambda: self.run(asking).stdout)

    async def _once[T](self, question: Hashable, answer: Callable[[], T]) -> T:
        if question not in self._answers:
            self._answers[question] = asyncio.ensure_future(asyncio.to_thread(answer))
        result: T = await asyncio.shield(self._answers[question])
        return result

    def _ask_driver(
        self, program: str, flags: Sequence[str], env: Mapping[str, str]
    ) -> tuple[str, str]:
        """`-###` shows through wrappers, and what `-march=native` stands for."""
        ask = functools.partial(self._ask, cwd=Path("/"), env=env)
        listing = ask([program, *flags, "-###", "-x", "c++", "-S", os.devnull, "-o", os.devnull])
        commands = [line for line in listing.splitlines() if re.match(r' "?/', line)]
        behind = [split_words(command, "the compiler's listing")[0] for command in commands]
        assembler = ask([program, *flags, "-print-prog-name=as"]).strip()
        programs = [program, *behind, shutil.which(assembler, path=env.get("PATH")) or assembler]
        if "TOP" in env:  # nvcc's last step includes these.
            words = split_words(env.get("INCLUDES", ""), "nvcc's listing")
            includes = [Path(word[2:]) for word in words]
            programs += sorted(
                str(p) for f in includes for p in (*f.glob("crt/*"), *f.glob("*_types.h"))
            )
        version = re.findall(r"(?m)^.*(?:gcc|clang) version.*", listing)
        return self._digest(programs), "\n".join(version + commands)

    def _ask(self, command: Sequence[str], cwd: Path, env: Mapping[str, str]) -> str:
        answer = self.run(command, cwd, {**env, "LC_ALL": "C"})
        if answer.returncode:
            raise NotUnderstoodError("a compiler that does not answer as gcc and clang do")
        return answer.stderr + answer.stdout

    def _digest(self, programs: Sequence[str | Path]) -> str:
        self.programs.update(map(str, programs))
        return digest_of(*(self.files.digest(str(program)) for program in programs))


def forced_includes(options: Sequence[Option], cwd: Path) -> list[str]:
    """`-include` looks in the working folder before the search path."""
    return [os.path.join(cwd, o.value) for o in options if o.name in ("-include", "-imacros")]
