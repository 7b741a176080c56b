"""Reads nvcc's options, and turns the listing of `nvcc --dryrun` into steps.

Nothing is found by position, and any line that is not known means that nvcc runs whole.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from fatwood.engine import gcc
from fatwood.engine.calls import (
    NotUnderstoodError,
    Option,
    parse_options,
    read_option_file,
    split_words,
    values_of,
    words_of,
)
from fatwood.engine.paths import PathMap
from fatwood.engine.steps import OBJECT, Step, Tool

FLAG_VARIABLES = ("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS")
_SHORT_NAMES = {
    "--output-file": "-o",
    "--compile": "-c",
    "--device-c": "-dc",
    "--device-w": "-dw",
    "--device-link": "-dlink",
    "--include-path": "-I",
    "--system-include": "-isystem",
    "--pre-include": "-include",
    "--define-macro": "-D",
    "--undefine-macro": "-U",
    "--library": "-l",
    "--library-path": "-L",
    "--compiler-bindir": "-ccbin",
    "--compiler-options": "-Xcompiler",
    "--linker-options": "-Xlinker",
    "--ptxas-options": "-Xptxas",
    "--nvlink-options": "-Xnvlink",
    "--generate-code": "-gencode",
    "--gpu-architecture": "-arch",
    "--gpu-code": "-code",
    "--std": "-std",
    "--x": "-x",
    "--threads": "-t",
    "--options-file": "-optf",
    "--dependency-output": "-MF",
    "--dependency-target-name": "-MT",
    "--generate-dependencies-with-compile": "-MD",
    "--generate-nonsystem-dependencies-with-compile": "-MMD",
    "--generate-dependency-targets": "-MP",
    "--generate-dependencies": "-M",
    "--preprocess": "-E",
    "--keep": "-keep",
    "--save-temps": "-keep",
    "-save-temps": "-keep",
    "--verbose": "-v",
    "--dryrun": "-dryrun",
    "--time": "-time",
    "--ptx": "-ptx",
    "--cubin": "-cubin",
    "--fatbin": "-fatbin",
    "--frandom-seed": "-frandom-seed",
}
_WITH_VALUE = {
    *("-o", "-isystem", "-include", "-ccbin", "-Xcompiler", "-Xlinker", "-Xptxas", "-Xnvlink"),
    *("-Xcudafe", "-Xfatbin", "-Xcicc", "-gencode", "-arch", "-code", "-std", "-x", "-t", "-optf"),
    *("-MF", "-MT", "-time", "-frandom-seed", "-I", "-D", "-U", "-l", "-L"),
}
_OTHERS_WITH_VALUE = """
    diag-suppress diag-error diag-warn Werror maxrregcount default-stream split-compile keep-dir
    rdc relocatable-device-code cudart cudadevrt ftz prec-div prec-sqrt fmad compress-mode
    static-global-template-stub device-entity-has-hidden-visibility optimize output-directory odir
    ftemplate-depth ftemplate-backtrace-limit machine Ofast-compile Ofc dopt
"""
_SEPARATE = {
    *_WITH_VALUE,
    *(long for long, short in _SHORT_NAMES.items() if short in _WITH_VALUE),
    *(dashes + name for name in _OTHERS_WITH_VALUE.split() for dashes in ("-", "--")),
}
_OUTPUT_OPTIONS = {
    Tool.CUDAFE: ("--gen_c_file_name",),
    Tool.CICC: ("-o", "-olto", "--stub_file_name"),
    Tool.PTXAS: ("-o",),
    Tool.FATBINARY: ("--embedded-fatbin",),
}
# cicc and fatbinary write these too, but no later step reads them.
_UNREAD_OPTIONS = ("--gen_c_file_name", "--gen_device_file_name", "--create")
_QUOTED = re.compile(r'"(?:[^"\\$`]|\\["\\])*"' r"|'[^']*'")


def parse_nvcc(arguments: Iterable[str], cwd: Path) -> list[Option]:
    """Names come back in their short spelling, and option files are read in."""
    options: list[Option] = []
    for option in parse_options(arguments, _SEPARATE, ("-I", "-D", "-U", "-L")):
        if glued := re.fullmatch(r"(-t)(\d+)|(-l)(?!ineinfo$|ib$|ink$|dir|to)(.+)", option.name):
            option = Option(glued[1] or glued[3], glued[2] or glued[4], option.words)
        name = _SHORT_NAMES.get(option.name, option.name)
        if name == "-optf":
            for file in option.value.split(","):
                options += _parse_options_file(cwd / file, cwd)
        else:
            options.append(option._replace(name=name))
    return options


def _parse_options_file(path: Path, cwd: Path) -> list[Option]:
    words = read_option_file(path)
    if any(word.startswith(("-optf", "--options-file")) for word in words):
        raise NotUnderstoodError("nested option files")
    return parse_nvcc(words, cwd)


def with_flag_variables(arguments: Sequence[str], env: Mapping[str, str]) -> list[str]:
    first, last = (split_words(env.get(name, ""), name) for name in FLAG_VARIABLES)
    return [*first, *arguments, *last]


def listing_arguments(options: Sequence[Option], scratch: Path) -> tuple[str, ...]:
    """The arguments that make nvcc list its steps, with stable names in `scratch`."""
    if not values_of(options, "-c", "-dc", "-dw") or len(gcc.sources_of(options)) != 1:
        raise NotUnderstoodError("an nvcc call that does not make one object file")
    if unsupported := next((o for o in options if o.name in ("-keep", "-v", "-time")), None):
        raise NotUnderstoodError(f"the option {unsupported.words[0]}")
    own = words_of(o for o in options if o.name not in {"-o", *gcc.DEPENDENCY_OPTIONS})
    return (*own, "--dryrun", "--keep", "--keep-dir", str(scratch), "-o", str(scratch / OBJECT))


def parse_listing(listing: str, scratch: Path, paths: PathMap) -> list[Step]:
    """The steps, in an order in which they can run."""
    variables: dict[str, str] = {}
    steps: list[Step] = []
    for line in listing.splitlines():
        if not line.startswith("#$ ") or line.startswith("#$ rm "):
            continue
        if assignment := re.match(r"(\w+)=(.*)", line[3:]):
            variables[assignment[1]] = assignment[2]
            continue
        command = line[3:].replace("$CICC_PATH/", f"{variables.get('CICC_PATH')}/", 1)
        if re.search(r"""[$`;|&<>()*?~"'\\]""", _QUOTED.sub("", command)):
            raise NotUnderstoodError("shell syntax in nvcc's listing")
        argv = split_words(command, "nvcc's listing")
        if not argv:
            raise NotUnderstoodError("an empty command in nvcc's listing")
        steps.append(_read_step(argv, f"{scratch}/", dict(variables), paths))
    return _connected(steps)


def _read_step(argv: list[str], scratch: str, env: dict[str, str], paths: PathMap) -> Step:
    name = Path(argv[0]).name
    files = [word.partition(scratch)[2] for word in argv if scratch in word]
    local = tuple(word.replace(scratch, "") for word in argv)
    if name not in _OUTPUT_OPTIONS:
        return _read_host_step(local, files, env)
    tool = Tool(name)
    written = _OUTPUT_OPTIONS[tool]
    if "--gen_module_id_file" in argv:
        written += ("--module_id_file_name",)
    options = parse_options(local[1:], {*written, *_UNREAD_OPTIONS, "-arch"}, ())
    outputs = values_of(options, *written)
    ignored = {*outputs, *values_of(options, *_UNREAD_OPTIONS)}
    inputs = tuple(file for file in files if file not in ignored)
    if not inputs or not set(outputs) <= set(files):
        raise NotUnderstoodError(f"unknown files for {name}")
    # The source's path reaches the module id, and through it the names of kernels.
    fixed = (
        paths.fixed(word)
        if previous.startswith("--orig_src") or word.startswith("--ident")
        else word
        for previous, word in zip(("", *local), local, strict=False)
    )
    variant = "".join(values_of(options, "-arch"))
    return Step(tool, tuple(fixed), variant, inputs, tuple(outputs), env)


def _read_host_step(argv: tuple[str, ...], files: list[str], env: dict[str, str]) -> Step:
    options = gcc.parse_gcc(argv[1:], Path("/nonexistent"))
    gcc.require_supported(options)
    outputs = tuple(values_of(options, "-o"))
    if values_of(options, "-E") and [*outputs] == files and len(outputs) == 1:
        arch = [v for v in values_of(options, "-D") if v.startswith("__CUDA_ARCH__=")]
        own = words_of(option for option in options if option.name != "-o")
        variant = "".join(f"compute_{value.partition('=')[2][:-1]}" for value in arch[:1])
        return Step(Tool.PREPROCESS, (argv[0], *own), variant, outputs=outputs, env=env)
    if outputs == (OBJECT,) and len(files) == 2 and not values_of(options, "-include", "-imacros"):
        # The text is preprocessed already. It includes only the toolkit's own headers.
        toolkit = f"{env.get('INCLUDES')} {env.get('SYSTEM_INCLUDES')}"
        own = words_of(
            o for o in options if o.name not in gcc.SEARCH_OPTIONS or f'{o.value}"' in toolkit
        )
        return Step(Tool.HOST, (argv[0], *own), "", tuple(values_of(options, "")), outputs, env)
    raise NotUnderstoodError(f"the command {Path(argv[0]).name} in nvcc's listing")


def _connected(steps: list[Step]) -> list[Step]:
    """Add the files that the host compile includes, and check that each input is made first."""
    tools = [step.tool for step in steps]
    if not all(tools.count(one) == 1 for one in (Tool.CUDAFE, Tool.FATBINARY, Tool.HOST)):
        raise NotUnderstoodError("an nvcc call without device code")
    cudafe, bundle, host = (steps[tools.index(t)] for t in (Tool.CUDAFE, Tool.FATBINARY, Tool.HOST))
    stub = values_of(parse_options(cudafe.argv, {"--stub_file_name"}, ()), "--stub_file_name")
    steps[tools.index(Tool.HOST)] = replace(host, inputs=(*host.inputs, *stub, *bundle.outputs))
    made: set[str] = set()
    for step in steps:
        if not made.issuperset(step.inputs) or not made.isdisjoint(step.outputs):
            raise NotUnderstoodError("steps in an unknown order")
        made.update(step.outputs)
    return steps
