"""A build's settings: flags, then FATWOOD_* variables, then a file. Parsed once, here."""

import os
import re
import shlex
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath
from typing import Any, Literal, get_args

from packaging.version import Version

from fatwood.errors import InputError, did_you_mean
from fatwood.findings import facts
from fatwood.machine.arch import Arch, parse_arch_list
from fatwood.machine.resources import parse_size
from fatwood.tomlfile import read_table

ArchChoice = tuple[Arch, ...] | Literal["all", "native"]
Format = Literal["wheel", "tar", "rpm", "deb"]
Layer = dict[str, Any]

_CONTRADICTIONS = (
    ("cpu", "cuda"),
    ("cpu", "rocm"),
    ("cpu", "arch"),
    ("cpu", "split_arch"),
    ("cuda", "rocm"),
    ("docker", "native"),
    ("image", "native"),
    ("fetch_only", "offline"),
)


@dataclass(frozen=True, kw_only=True)
class Settings:
    python: tuple[str, ...] = ()
    torch: tuple[str, ...] = ()
    cuda: Version | None = None
    rocm: Version | None = None
    cpu: bool = False
    arch: ArchChoice = "native"
    arch_is_torchs: bool = False  # it comes from torch's variables, and may hold both vendors'
    skip_arch: tuple[Arch, ...] = ()
    split_arch: bool = False
    source: str | None = None
    system_libs: bool = False
    with_: tuple[str, ...] = ()
    without: tuple[str, ...] = ()
    patch: tuple[Path, ...] = ()
    recipe: tuple[Path, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    jobs: int | None = None
    memory_bytes: int | None = None
    exact: bool = False
    manylinux: bool = False
    format: Format | None = None  # None: a wheel, or a folder for libtorch
    prefix: PurePosixPath | None = None
    libdir: str | None = None
    docker: bool = False
    native: bool = False
    image: str | None = None
    cluster: str | None = None
    shared_cache: str | None = None
    shared_cache_write: bool = False
    fetch_only: bool = False
    offline: bool = False
    out: Path = Path("dist")
    install: bool = False
    repeats: Mapping[str, Any] | None = None  # the manifest that is being built again


def load_settings(flags: Mapping[str, object], environ: Mapping[str, str], cwd: Path) -> Settings:
    """A flag that is None, False or an empty list was not given. Paths come back absolute."""
    given = {
        key.removesuffix("_"): v for key, v in flags.items() if v is not None and v is not False
    }
    from_flags = _parse_layer(
        {k: v for k, v in given.items() if v not in ([], ())},
        lambda key: f"`--{key.replace('_', '-')}`",
    )
    from_variables = _parse_layer(_variables(environ), lambda key: f"FATWOOD_{key.upper()}")
    from_file = _file_layer(cwd)
    above_file = _overlay(from_variables, from_flags)
    values = _overlay(from_file, above_file)
    values |= _torch_variables({**environ, **values["env"]}, above_file, values.get("cpu", False))
    return Settings(
        with_=values.pop("with", ()),
        memory_bytes=values.pop("memory", None),
        out=cwd / values.pop("out", "dist"),
        patch=tuple(cwd / path for path in values.pop("patch", ())),
        recipe=tuple(cwd / path for path in values.pop("recipe", ())),
        **values,
    )


def parse_epoch(environ: Mapping[str, str]) -> int | None:
    """SOURCE_DATE_EPOCH, if it is set. An RPM holds a time in 32 bits."""
    if not (text := environ.get("SOURCE_DATE_EPOCH")):
        return None
    if not re.fullmatch(r"[0-9]{1,10}", text) or int(text) >= 2**32:
        summary = "SOURCE_DATE_EPOCH is not a number of seconds from 1970 to 2106"
        raise _bad(summary, "Set it as `date +%s` prints it, or unset it.")
    return int(text)


def _variables(environ: Mapping[str, str]) -> dict[str, object]:
    texts = {key: text for key in _PARSERS if (text := environ.get(f"FATWOOD_{key.upper()}"))}
    values: dict[str, object] = dict(texts)
    for key in texts.keys() & {"python", "patch", "recipe"}:
        values[key] = [part for part in texts[key].split(os.pathsep) if part]
    try:
        values["env"] = shlex.split(texts.get("env", ""))
    except ValueError as error:
        raise _bad(f"FATWOOD_ENV cannot be read: {error}", "Quote it as in a shell.") from error
    return values


def _file_layer(cwd: Path) -> Layer:
    own, pyproject = cwd / "fatwood.toml", cwd / "pyproject.toml"
    if own.exists():
        path, table = own, read_table(own)
    elif pyproject.is_file() and b"fatwood" in pyproject.read_bytes():
        tools = read_table(pyproject).get("tool")
        path, table = pyproject, tools.get("fatwood", {}) if isinstance(tools, dict) else {}
    else:
        return {}
    if not isinstance(table, dict) or table.pop("format", 1) != 1:
        fix = (
            "Write `format = 1`; a higher number needs a newer fatwood. "
            "For the option `--format`, write `package-format`."
        )
        raise InputError.of("bad-file", f"{path} does not hold settings of format 1", fix)
    # In a file, `format` is the file's own version.
    names = {"package_format": "format"}
    named = {names.get(key := name.replace("-", "_"), key): value for name, value in table.items()}
    return _parse_layer(named, lambda key: f"`{key}` in {path}")


def _torch_variables(environ: Mapping[str, str], above: Layer, cpu: bool) -> Layer:
    """They are often set for other tools, so only those that count are read, and as torch does."""
    layer: Layer = {}
    for name in () if cpu or "arch" in above else ("PYTORCH_ROCM_ARCH", "TORCH_CUDA_ARCH_LIST"):
        if text := environ.get(name, "").strip():
            archs, earlier = _parse_layer({"arch": text}, name.format)["arch"], layer.get("arch")
            are_lists = isinstance(archs, tuple) and isinstance(earlier, tuple)
            layer |= {"arch": archs + earlier if are_lists else archs, "arch_is_torchs": True}
    if "jobs" not in above and re.fullmatch(r"[1-9]\d{0,5}", environ.get("MAX_JOBS", "")):
        layer["jobs"] = int(environ["MAX_JOBS"])
    return layer


def _overlay(lower: Layer, upper: Layer) -> Layer:
    """`upper` wins key by key, and also over what it contradicts. Variables add up."""
    kept = dict(lower)
    for pair in _CONTRADICTIONS:
        for key, opposite in (pair, pair[::-1]):
            if upper.get(key):
                kept.pop(opposite, None)
    for key, opposite in (("with", "without"), ("without", "with")):
        if key in kept:
            kept[key] = tuple(name for name in kept[key] if name not in upper.get(opposite, ()))
    return kept | upper | {"env": lower.get("env", {}) | upper.get("env", {})}


def _parse_layer(raw: Mapping[str, object], place: Callable[[str], str]) -> Layer:
    layer: Layer = {}
    for key, value in raw.items():
        if key not in _PARSERS:
            fix = f"{did_you_mean(key, _PARSERS)}The settings are: {', '.join(_PARSERS)}."
            raise _bad(f"{place(key)} is not a setting", fix)
        parse, example = _PARSERS[key]
        try:
            layer[key] = parse(value)
        except InputError as error:
            found = error.findings[0]
            raise InputError([replace(found, evidence=facts(f"from {place(key)}"))]) from error
        except ValueError as error:
            shown = "" if key in _MAY_HOLD_SECRETS else f": {str(value)[:80]!r}"
            raise _bad(f"{place(key)} has a bad value{shown}", f"Give {example}.") from error
    for key, opposite in _CONTRADICTIONS:
        if layer.get(key) and layer.get(opposite):
            raise _bad(f"{place(key)} contradicts {place(opposite)}", "Leave out one of them.")
    for name in layer.get("with", ()):
        if name in layer.get("without", ()):
            summary = f"`{name}` is in both {place('with')} and {place('without')}"
            raise _bad(summary, "Leave it out of one of them.")
    return layer


def _bad(summary: str, fix: str) -> InputError:
    return InputError.of("bad-setting", summary, fix)


def _items(value: object) -> list[object]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _text(value: object) -> str:
    """Not a TOML float: that would turn torch 2.10 into 2.1."""
    if type(value) is not int and not isinstance(value, str | Path | Version):
        raise ValueError
    if not str(value).strip() or "\0" in str(value):
        raise ValueError
    return str(value)


def _words(value: object) -> tuple[str, ...]:
    words = (word for item in _items(value) for word in re.findall(r"[^\s,;]+", _text(item)))
    return tuple(dict.fromkeys(words))


def _path(value: object) -> Path:
    return Path(os.path.expanduser(_text(value)))


def _folder(value: object) -> Path:
    path = _path(value)
    if any(map(os.path.isfile, (path, *path.parents))):
        raise ValueError
    return path


def _switch(value: object) -> bool:
    words = ("0", "1", "false", "true", "no", "yes", "off", "on")
    return words.index(str(value).strip().lower()) % 2 == 1


def _toolkit(value: object) -> Version:
    text = (str(value) if isinstance(value, float) else _text(value)).strip()
    text = re.sub(r"^cu(\d\d)(\d)$", r"\1.\2", text).removeprefix("rocm")
    if not re.fullmatch(r"\d\d?(\.\d+){0,2}", text):
        raise ValueError
    return Version(text)


def _arch(value: object) -> ArchChoice:
    text = ";".join(map(str, _items(value))).strip().lower()
    return "all" if text == "all" else "native" if text == "native" else parse_arch_list(text)


def _env(value: object) -> dict[str, str]:
    if isinstance(value, Mapping):
        value = [f"{name}={'' if text == '' else _text(text)}" for name, text in value.items()]
    pairs = [_text(item).partition("=") for item in _items(value)]
    if not all(re.fullmatch(r"[^\s=]+", name) and equals for name, equals, _ in pairs):
        raise ValueError
    return {name: text for name, _, text in pairs}


def _format(value: object) -> str:
    if (name := _text(value).strip().lower()) not in get_args(Format):
        raise ValueError
    return name


def _prefix(value: object) -> PurePosixPath:
    path = PurePosixPath(_path(value))
    if not path.is_absolute() or ".." in path.parts:
        raise ValueError
    return PurePosixPath("/", *path.parts[1:])  # pathlib takes `//` for another root than `/`.


def _libdir(value: object) -> str:
    path = PurePosixPath(_text(value))
    if path.is_absolute() or ".." in path.parts or not path.parts:
        raise ValueError
    return str(path)


def _at_least(least: int, number: int) -> int:
    if number < least:
        raise ValueError
    return number


_MAY_HOLD_SECRETS = ("env", "source", "cluster", "shared_cache")
_SWITCH = (_switch, "`true` or `false`")
_FEATURES = (lambda v: _words([w.lower().replace("_", "-") for w in _words(v)]), "feature names")
_PATHS = (lambda value: tuple(map(_path, _items(value))), "the path of a file")
_PARSERS: Mapping[str, tuple[Callable[[object], object], str]] = {
    "python": (
        lambda value: tuple(dict.fromkeys(map(_text, _items(value)))),
        'an interpreter, an environment, or a version such as "3.12" (quoted in a file)',
    ),
    "torch": (
        lambda value: tuple(str(Version(word)) for word in _words(value)),
        'a version such as "2.10" or "2.14.1" (quoted in a file)',
    ),
    "cuda": (_toolkit, "a version such as `12.8` or `13`"),
    "rocm": (_toolkit, "a version such as `6.4` or `7`"),
    "cpu": _SWITCH,
    "arch": (_arch, "a list such as `8.0;9.0+PTX`"),
    "skip_arch": (
        lambda value: parse_arch_list(";".join(map(str, _items(value)))),
        "a list such as `gfx906;gfx908`",
    ),
    "split_arch": _SWITCH,
    "source": (_text, "a folder, an archive or a git URL"),
    "system_libs": _SWITCH,
    "with": _FEATURES,
    "without": _FEATURES,
    "patch": _PATHS,
    "recipe": _PATHS,
    "env": (_env, "each variable as `NAME=VALUE`, with text for a value"),
    "jobs": (lambda value: _at_least(1, int(_text(value))), "a whole number, 1 or more"),
    "memory": (
        lambda value: _at_least(2**20, parse_size(_text(value))),
        "a size with its unit, such as `6G`",
    ),
    "exact": _SWITCH,
    "manylinux": _SWITCH,
    "format": (_format, f"one of {', '.join(get_args(Format))}"),
    "prefix": (_prefix, "an absolute path such as `/usr`"),
    "libdir": (_libdir, "a folder under the prefix, such as `lib64`"),
    "docker": _SWITCH,
    "native": _SWITCH,
    "image": (_text, "the name of a container image"),
    "cluster": (_text, "the address of a Dask scheduler, such as `tcp://head:8786`"),
    "shared_cache": (_text, "a folder or a URL"),
    "shared_cache_write": _SWITCH,
    "fetch_only": _SWITCH,
    "offline": _SWITCH,
    "out": (_folder, "the path of a folder"),
    "install": _SWITCH,
}
