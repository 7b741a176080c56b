"""A compiler call as a shim hands it over, and the grammar that all compilers' options share."""

import re
import shlex
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple


@dataclass(frozen=True)
class Call:
    compiler: str  # the real program
    is_nvcc: bool
    arguments: tuple[str, ...]
    cwd: Path
    env: Mapping[str, str]

    @property
    def is_hipcc(self) -> bool:
        return Path(self.compiler).name == "hipcc"


class Result(NamedTuple):
    status: int  # negative for a signal
    output: str = ""


class Option(NamedTuple):
    """An option with its value, or with the name "" an input file."""

    name: str
    value: str
    words: tuple[str, ...]  # as it was written


class NotUnderstoodError(Exception):
    """The call must run unchanged. The message says why."""


def parse_options(
    arguments: Iterable[str], separate: Collection[str], glued: Sequence[str]
) -> list[Option]:
    """`separate` options take the next word; `glued` ones may also have the value attached."""
    options = []
    words = iter(arguments)
    for word in words:
        name, equals, value = word.partition("=")
        if word in separate or word in glued:
            value = next(words, "")
            options.append(Option(word, value, (word, value)))
        elif not word.startswith("-") or word == "-":
            options.append(Option("", word, (word,)))
        elif equals and name in separate:
            options.append(Option(name, value, (word,)))
        elif prefix := next(filter(word.startswith, glued), None):
            options.append(Option(prefix, word[len(prefix) :], (word,)))
        else:
            options.append(Option(name, value, (word,)))
    return options


def words_of(options: Iterable[Option]) -> tuple[str, ...]:
    return tuple(word for option in options for word in option.words)


def values_of(options: Iterable[Option], *names: str) -> list[str]:
    return [option.value for option in options if option.name in names]


def split_words(text: str, origin: str) -> list[str]:
    """As a shell would. A line of a listing ends early if an option holds a line break."""
    try:
        return shlex.split(text)
    except ValueError as error:
        raise NotUnderstoodError(f"quotes in {origin}") from error


def read_option_file(path: Path) -> list[str]:
    try:
        return split_words(path.read_text(errors="surrogateescape"), "an option file")
    except (OSError, ValueError) as error:
        raise NotUnderstoodError("an option file that cannot be read") from error


def format_depfile(options: Sequence[Option], output: str, files: Sequence[str]) -> str:
    """The Makefile rule that `-MD` asks for."""

    def escaped(path: str) -> str:
        return re.sub(r"([ #])", r"\\\1", path).replace("$", "$$")

    targets = values_of(options, "-MT") + [escaped(name) for name in values_of(options, "-MQ")]
    rule = " \\\n ".join([f"{' '.join(targets) or escaped(output)}:", *map(escaped, files)])
    phony = [f"{escaped(path)}:" for path in files[1:]] if values_of(options, "-MP") else []
    return "\n".join([rule, *phony, ""])
