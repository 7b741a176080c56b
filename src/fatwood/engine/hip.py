"""Splits a call of hipcc, or of clang for HIP: a step for each AMD target, and one for the host.

hipcc says which clang command it stands for, and clang lists what that would run. Each side is then
compiled by that same command, with clang's own switch for one side.
"""

import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from subprocess import CompletedProcess

from fatwood.engine import gcc
from fatwood.engine.calls import Call, NotUnderstoodError, Option, split_words, values_of, words_of
from fatwood.engine.steps import OBJECT, Step, Tool
from fatwood.engine.tools import Tools

ARCH_OPTIONS = ("--offload-arch", "--amdgpu-target", "--cuda-gpu-arch", "--no-offload-arch")
COMPILE_VARIABLE = "HIPCC_COMPILE_FLAGS_APPEND"
VARIABLES = (
    *(COMPILE_VARIABLE, "HIPCC_LINK_FLAGS_APPEND", "HIP_CLANG_PATH", "HIP_DEVICE_LIB_PATH"),
    *("OFFLOAD_BUNDLER_COMPRESSION_LEVEL", "COMPRESSED_BUNDLE_FORMAT_VERSION"),
)

_HOST_OBJECT, _BUNDLE = "host.o", "bundle.hipfb"
_EMBED = str(Path(__file__).with_name("embed.py"))
_EMPTY_BUNDLE = ("-Xclang", "-fcuda-include-gpubinary", "-Xclang", "/dev/null")
# These make something else than an object with finished device code, or read or write more files.
_UNSUPPORTED = re.compile(
    r"-(?:fgpu-rdc|-genco|emit-llvm|-(?:cuda|offload)-(?:device|host)-only|Xarch_gfx|-hipstdpar"
    r"|fhip-emit-relocatable|Xclang (?:.*/|-(?:load|plugin|include|emit|dependency|mlink)))"
)
_OLD_DRIVER = "--no-offload-new-driver"


def is_hip(call: Call, options: Sequence[Option]) -> bool:
    if call.is_hipcc:
        return True
    suffixes = {Path(name).suffix for name in values_of(options, "")}
    is_asked = "hip" in values_of(options, "-x") or values_of(options, "--hip-link")
    return "clang" in Path(call.compiler).name and bool(is_asked or ".hip" in suffixes)


def with_flag_variable(call: Call, options: Sequence[Option]) -> list[Option]:
    """hipcc adds these only where it compiles. The repairs must reach them too."""
    text = call.env.get(COMPILE_VARIABLE, "") if call.is_hipcc and gcc.sources_of(options) else ""
    return [*options, *gcc.parse_gcc(split_words(text, COMPILE_VARIABLE), call.cwd)]


def split_compile(call: Call, options: Sequence[Option], unit: str, tools: Tools) -> list[Step]:
    """`unit` tells this file's device symbols from those of all others in its library."""
    _require_supported(options)
    listed = _list(call, options, tools)
    command, own = _clang_command(call, options, listed.stdout)
    if "amdgcn" not in listed.stderr:  # hipcc takes a .c file for C.
        return [*gcc.split_compile(command, own)]
    if "clang-linker-wrapper" in listed.stderr:
        # The new driver delays code generation to a link of all targets, which cannot be split.
        extra = Option(_OLD_DRIVER, "", (_OLD_DRIVER,))
        own, listed = [*own, extra], _list(call, [*options, extra], tools)
    # clang's own choice of this depends on the folder and on the list of targets.
    named = [] if values_of(own, "-cuid", "-fuse-cuid") else [f"-cuid={unit}"]
    own += gcc.parse_gcc([*named, "-Qunused-arguments"], call.cwd)
    return parse_listing(listed.stderr, command, own, call.env)


def parse_listing(
    listing: str, clang: str, options: Sequence[Option], env: Mapping[str, str]
) -> list[Step]:
    """The steps, in an order in which they can run. `listing` is the answer to `-###`."""
    lines = (line for line in listing.splitlines() if line.startswith(' "'))
    commands = [split_words(line, "clang's listing") for line in lines]
    bundlers = [argv for argv in commands if "clang-offload-bundler" in Path(argv[0]).name]
    known = [argv for argv in commands if argv[1:2] in (["-cc1"], ["-flavor"]) or argv in bundlers]
    if len(bundlers) != 1 or known != commands or "-fcuda-include-gpubinary" not in commands[-1]:
        raise NotUnderstoodError("commands in clang's listing that are not known")
    targets = re.findall(r"amdhsa-+(gfx[\w:+-]+)", " ".join(bundlers[0]))
    inputs = [word for word in bundlers[0] if word.startswith("-input=")]
    if not targets or len(inputs) != len(targets) + 1:
        raise NotUnderstoodError("a bundle that holds other things than AMD machine code")
    gone = {"-c", "-o", "-x", "-###", *ARCH_OPTIONS, *gcc.DEPENDENCY_OPTIONS}
    own = [option for option in options if option.name not in gone]
    steps = [*_side(clang, own, "", ("--cuda-host-only", *_EMPTY_BUNDLE), ())]
    for target in targets:
        only = (f"--offload-arch={target}", "--cuda-device-only", "--no-gpu-bundle-output")
        steps += _side(clang, own, target, only, _loaded(commands, target.partition(":")[0]))
    embed = (sys.executable, "-I", "-S", _EMBED, _HOST_OBJECT, _BUNDLE, OBJECT)
    return [
        *steps,
        _bundle_step(bundlers[0], tuple(map(_code_object, targets)), env),
        Step(Tool.EMBED, embed, "", (_HOST_OBJECT, _BUNDLE), (OBJECT,), loads=(_EMBED,)),
    ]


def _require_supported(options: Sequence[Option]) -> None:
    gcc.require_supported([option for option in options if option.name != "-Xclang"])
    for option in options:
        if _UNSUPPORTED.match(" ".join(option.words)):
            raise NotUnderstoodError(f"the option {option.name}")
    makes_object = values_of(options, "-c") and not values_of(options, "-S", "-fsyntax-only")
    if not makes_object or len(values_of(options, "")) != 1:
        raise NotUnderstoodError("a HIP call that does not make one object file")


def _list(call: Call, options: Sequence[Option], tools: Tools) -> CompletedProcess[str]:
    argv = (call.compiler, "-###", *words_of(options))
    listed = tools.run(argv, call.cwd, {**call.env, "HIPCC_VERBOSE": "1"})
    if listed.returncode or re.search(r"(?m)^\S+: error: ", listed.stderr):
        raise NotUnderstoodError("options that clang rejects")
    return listed


def _clang_command(call: Call, options: Sequence[Option], told: str) -> tuple[str, list[Option]]:
    if not call.is_hipcc:
        return call.compiler, list(options)
    line = re.search(r"(?m)^hipcc-cmd: (.+)", told)
    # hipcc hands this line to a shell.
    if not line or re.search(r"[$`;|&<>()*?~]", re.sub(r"\\.|'[^']*'", "", line[1])):
        raise NotUnderstoodError("shell syntax in hipcc's command")
    clang, *arguments = split_words(line[1], "hipcc's command") or [""]
    if "clang" not in Path(clang).name:
        raise NotUnderstoodError(f"a hipcc that starts {Path(clang).name}")
    return clang, [o for o in gcc.parse_gcc(arguments, call.cwd) if o.name != "-###"]


def _side(
    clang: str, own: Sequence[Option], target: str, only: Sequence[str], loads: tuple[str, ...]
) -> Iterator[Step]:
    """Preprocessing, then two ways to go on, as for gcc. No target means the host."""
    text = (f"{target or 'host'}.hipi",)
    made = (_code_object(target) if target else _HOST_OBJECT,)
    from_text, as_written = (
        (Tool.DEVICE, Tool.DEVICE_AS_WRITTEN) if target else (Tool.HOST, Tool.AS_WRITTEN)
    )
    whole = (clang, *only, "-x", "hip", *words_of(own))
    # As `hip-cpp-output`, the text would be taken for a bundle, and a target's part of it is empty.
    rest = (clang, *only, *gcc.code_flags(own, keep_maps=True), "-nogpuinc", "-x", "hip", *text)
    yield Step(Tool.PREPROCESS, (*whole, "-E"), target, outputs=text)
    yield Step(from_text, (*rest, "-c", "-o", *made), target, text, made, loads=loads)
    yield Step(as_written, (*whole, "-c"), target, text, made, loads=loads)


def _code_object(target: str) -> str:
    return f"{target}.hsaco"


def _loaded(commands: Sequence[Sequence[str]], gfx: str) -> tuple[str, ...]:
    """The linker and the device libraries that clang uses for this target."""
    own = [argv for argv in commands if gfx in argv or f"-plugin-opt=mcpu={gfx}" in argv]
    libraries = (word for argv in own for word in argv if word.endswith(".bc") and word[0] == "/")
    return (*(argv[0] for argv in own), *libraries)


def _bundle_step(listed: Sequence[str], code: tuple[str, ...], env: Mapping[str, str]) -> Step:
    """The bundler reads variables too. On its command line, they become part of the key."""
    settings = (f"{name}={env[name]}" for name in VARIABLES if "BUNDLE" in name and name in env)
    flags = (word for word in listed if not word.startswith(("-input=", "-output=")))
    files = (*(f"-input={name}" for name in ("/dev/null", *code)), f"-output={_BUNDLE}")
    argv = ("env", *settings, *flags, *files)
    return Step(Tool.FATBINARY, argv, "", code, (_BUNDLE,), loads=(listed[0],))
