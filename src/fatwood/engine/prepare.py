"""Turns a call as the build system made it into the call that is run: repaired, with its paths."""

import functools
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatch
from pathlib import Path

from fatwood.engine import gcc, hip, nvcc
from fatwood.engine.calls import Call, Option, values_of, words_of
from fatwood.engine.paths import CUDA, ENVIRONMENT, PYTHON, SOURCE, TOOLCHAIN, TORCH, PathMap
from fatwood.engine.project import Project
from fatwood.engine.repairs import Report, for_rocm, raise_standard, retarget, share_ptx
from fatwood.errors import InputError
from fatwood.machine.target import Torch, probe_torch

# Where pip and uv unpack a package to build it: new every time, and gone afterwards.
_THROWAWAY = re.compile(
    r".*/(?:pip-(?:install|wheel)-[^/]+/[^/]+|pip-req-build-[^/]+|sdists-v\d+/.*?/src)(?=/|$)"
)
_PYTHON_HEADERS = re.compile(r".*/include/python3\.\d+\w*")


@dataclass(frozen=True)
class Prepared:
    call: Call
    options: tuple[Option, ...]
    paths: PathMap

    @property
    def output(self) -> str:
        sources = gcc.sources_of(self.options)
        compiles = sources and values_of(self.options, "-c", "-dc", "-dw")
        default = f"{Path(sources[0]).stem}.o" if compiles else "a.out"
        return [default, *values_of(self.options, "-o")][-1]

    @property
    def subject(self) -> str:
        """The file that the call is known by: its source, or what it links."""
        path = str(self.call.cwd / [*gcc.sources_of(self.options), self.output][0])
        return self.paths.fixed(path).encode(errors="backslashreplace").decode()


def prepare(call: Call, project: Project, report: Report) -> Prepared | None:
    """None for a call that only asks something of the compiler."""
    if call.is_nvcc:
        options = nvcc.parse_nvcc(nvcc.with_flag_variables(call.arguments, call.env), call.cwd)
    else:
        options = hip.with_flag_variable(call, gcc.parse_gcc(call.arguments, call.cwd))
    if gcc.is_probe(options) or values_of(options, "-dryrun"):
        return None
    folders = [call.cwd / folder for folder in values_of(options, "-I", "-isystem")]
    torch = next(filter(None, map(_torch_of, folders)), None)
    is_hip = hip.is_hip(call, options)
    if gcc.sources_of(options):
        options += [Option("-D", text, (f"-D{text}",)) for text in project.repairs.defines]
        if call.is_nvcc:
            options += nvcc.parse_nvcc(project.repairs.nvcc_flags, call.cwd)
        elif gcc.language_of(call.compiler, options) == "c++" or (is_hip and _lacks_c(options)):
            options += gcc.parse_gcc(project.repairs.cxx_flags, call.cwd)
        options = raise_standard(options, torch[1].cxx_standard, report) if torch else options
    if is_hip or project.compilers.hip:
        options = for_rocm(options, project.repairs.archs, report, is_hip=is_hip)
    if is_hip:
        links = () if values_of(options, "-c") else project.repairs.link_flags
        options += gcc.parse_gcc(links, call.cwd)
        env = {name: text for name, text in call.env.items() if name != hip.COMPILE_VARIABLE}
        call = replace(call, arguments=words_of(options), env=env)
    elif call.is_nvcc:
        options = _for_nvcc(retarget(options, project.repairs.archs, report), project)
        for files, chips in project.repairs.same_ptx:
            if any(fnmatch(f"/{name}", f"*/{files}") for name in gcc.sources_of(options)):
                options = share_ptx(options, chips, report)
        env = {name: text for name, text in call.env.items() if name not in nvcc.FLAG_VARIABLES}
        call = replace(call, arguments=words_of(options), env=env)
    elif gcc.sources_of(options) and values_of(options, "-c"):
        call = replace(call, arguments=words_of(options))
    else:  # A link keeps its response files, as their words may not fit on a command line.
        own = words_of(options) if gcc.sources_of(options) else call.arguments
        call = replace(call, arguments=(*own, *project.repairs.link_flags))
    roots = _roots(call, project, folders) | ({str(torch[0]): TORCH} if torch else {})
    return Prepared(call, tuple(options), PathMap(roots))


def _lacks_c(options: Sequence[Option]) -> bool:
    return not any(name.endswith(".c") for name in gcc.sources_of(options))


def _for_nvcc(options: Sequence[Option], project: Project) -> list[Option]:
    """The scheduler supplies the parallelism, and a shim as host compiler would re-enter it."""
    kept = [option for option in options if option.name != "-t"]
    if values_of(kept, "-ccbin"):
        return kept
    compiler = str(project.compilers.cxx)
    return [*kept, Option("-ccbin", compiler, ("-ccbin", compiler))]


def _roots(call: Call, project: Project, folders: Sequence[Path]) -> dict[str, str]:
    compilers = project.compilers
    roots = {str(root): f"{TOOLCHAIN}{index}" for index, root in enumerate(compilers.folders)}
    if compilers.cuda_home:
        roots[str(compilers.cuda_home)] = CUDA
    if headers := next(filter(_PYTHON_HEADERS.fullmatch, map(str, folders)), None):
        roots[headers] = PYTHON
    if headers := next(map(str, filter(_is_of_environment, folders)), None):
        roots[headers] = ENVIRONMENT
    if project.tree:
        roots[str(project.tree)] = SOURCE
    elif match := _THROWAWAY.match(str(call.cwd)):
        roots[match[0]] = SOURCE
    return roots


def _is_of_environment(folder: Path) -> bool:
    """setuptools adds an environment's own `include` to every compile."""
    marks = (folder.parent / name for name in ("pyvenv.cfg", "conda-meta"))
    return folder.name == "include" and any(map(os.path.exists, marks))


@functools.lru_cache(maxsize=256)
def _torch_of(include_folder: Path) -> tuple[Path, Torch] | None:
    if include_folder.parts[-2:] != ("torch", "include"):
        return None
    try:
        return include_folder.parent, probe_torch(include_folder.parent)
    except InputError:
        return None
