"""Puts the loader into a base wheel, and has it start before the package looks for a library."""

import io
import re
import tokenize
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path, PurePosixPath

from fatwood.artifacts import loader
from fatwood.artifacts.wheel import Content

_STAND_IN = '''"""Stands in for a library that is built for each GPU architecture."""

from {package}.hooks import stand_in

stand_in(__name__)
'''
_ACTIVATE = "from {package}.hooks import activate as _activate; _activate(); del _activate\n"
_PLACEHOLDER = "This library is built for each GPU architecture. {package} loads the right one.\n"
_NAMES_A_LIBRARY = re.compile(rb"""\.so\*?["']|EXT_SUFFIX""")


def loader_package(project: str) -> str:
    return f"_{project.replace('-', '_')}_loader"


def loader_files(
    project: str, base: Mapping[str, Path], moved: Collection[str]
) -> dict[str, Content]:
    """The files to add to, or replace in, a base from which the files `moved` have gone."""
    package = loader_package(project)
    files: dict[str, Content] = {
        f"{package}/{path.name}": path for path in Path(loader.__file__).parent.glob("*.py")
    }
    scripts = [name for name in base if name.endswith(".py")]
    for name in moved:
        entries = set(_entries(name, scripts, base))
        for entry in entries:
            source = base[entry].read_bytes()
            files[entry] = insert_statement(source, _ACTIVATE.format(package=package))
        if name.endswith(".py"):
            continue
        path = PurePosixPath(name)
        module = path.with_name(f"{path.name.partition('.')[0]}.py")
        if not outermost_package(name, base) and module.stem.isidentifier():
            files[str(module)] = _STAND_IN.format(package=package).encode()
        elif any(
            _NAMES_A_LIBRARY.search(base[script].read_bytes())
            for script in scripts
            if outermost_package(script, base) in entries
        ):  # The package may look whether the file is there before it opens it.
            files[name] = _PLACEHOLDER.format(package=package).encode()
    return files


def insert_statement(source: bytes, statement: str) -> bytes:
    """Before the module's first statement, other than its docstring and `__future__` imports."""
    lines = source.splitlines(keepends=True)
    index, is_first = len(lines), True
    for start in _statement_starts(source):
        is_docstring = is_first and start.type == tokenize.STRING
        if not is_docstring and not re.match(r"from\s+__future__\b", start.line):
            index = start.start[0] - 1
            break
        is_first = False
    head, tail = b"".join(lines[:index]), b"".join(lines[index:])
    ending = b"\n" if head and not head.endswith(b"\n") else b""
    return (
        head + ending + statement.encode() + (tail if head else tail.removeprefix(b"\xef\xbb\xbf"))
    )


def _statement_starts(source: bytes) -> Iterator[tokenize.TokenInfo]:
    """Tokens are read only as needed, so syntax newer than our Python does no harm further down."""
    passed_over = (tokenize.ENCODING, tokenize.COMMENT, tokenize.NL, tokenize.ENDMARKER)
    is_start = True
    for token in tokenize.tokenize(io.BytesIO(source).readline):
        if token.type not in passed_over:
            if is_start:
                yield token
            is_start = token.type == tokenize.NEWLINE


def _entries(name: str, scripts: Collection[str], base: Mapping[str, Path]) -> Iterator[str]:
    """The modules that run first whenever code that needs this file is imported."""
    if entry := outermost_package(name, base):
        yield entry
        return
    stem = re.escape(PurePosixPath(name).name.partition(".")[0]).encode()
    for script in scripts:
        if re.search(rb"\b%s\b" % stem, base[script].read_bytes()):
            yield outermost_package(script, base) or script


def outermost_package(name: str, base: Collection[str]) -> str | None:
    """Its `__init__.py`. None for a file at the top, or in a namespace package."""
    inits = (str(folder / "__init__.py") for folder in reversed(PurePosixPath(name).parents))
    return next((init for init in inits if init in base), None)
