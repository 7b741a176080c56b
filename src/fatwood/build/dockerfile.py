"""A build as a Dockerfile: the layers that `--docker` uses, and a whole one that stands alone."""

import importlib.metadata
import json
import os
import re
import shutil
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from fatwood.build.container_access import absolute_spec
from fatwood.build.container_python import PACKAGE
from fatwood.build.plan import Say
from fatwood.build.settings import Settings
from fatwood.diagnose.redact import redact
from fatwood.errors import InputError
from fatwood.folders import appearing
from fatwood.machine.gpus import probe_driver
from fatwood.machine.target import Target, active_python, probe_target
from fatwood.recipes.lookup import read_recipe
from fatwood.recipes.trees import copy_tree, list_folder
from fatwood.toolchain.dockerfile import (
    COMPILERS,
    GIT,
    PACKAGERS,
    PYTHON,
    Layer,
    rocm_image,
    system_stage,
)

_CONTEXT = "fatwood-inputs"
_FIRST_LINE = "# Written by `fatwood export dockerfile`. To build into dist/, run in this folder:\n"
_PYTORCH = re.compile(r"(?:lib)?torch *(?:[=<>~!]|$)")
_TEMPLATE = """\
{first_line}#   docker build --output dist .

{tools}
FROM tools AS builder
COPY {context}/requirements.txt /opt/fatwood/
RUN python3 -m venv /opt/fatwood \\
    && /opt/fatwood/bin/pip install --no-cache-dir -r /opt/fatwood/requirements.txt
COPY {context}/{wheel} /opt/fatwood/
RUN /opt/fatwood/bin/pip install --no-cache-dir --no-deps /opt/fatwood/{wheel}
ENV FATWOOD_HOME=/var/cache/fatwood/home FATWOOD_CACHE=/var/cache/fatwood/cache

FROM builder AS build
{copy}# The cache outlives a failed or interrupted build, so the next one resumes.
RUN --mount=type=cache,id=fatwood,target=/var/cache/fatwood \\
    [{command}]

FROM scratch
COPY --from=build /dist /
"""


def system_layers(settings: Settings, *, python: bool) -> list[Layer]:
    """Those that most builds share come first, so that their images share them."""
    packager = PACKAGERS.get(settings.format or "")
    return [COMPILERS, GIT, *([PYTHON] if python else []), *([packager] if packager else [])]


def with_local_gpus(settings: Settings) -> Settings:
    """A container sees no GPU, so it is told of those here."""
    driver = probe_driver(os.environ) if settings.arch == "native" and not settings.cpu else None
    archs = tuple(sorted({gpu.arch for gpu in driver.gpus})) if driver else ()
    return replace(settings, arch=archs) if archs else settings


def rocm_version(settings: Settings, target: Target) -> Version | None:
    """The ROCm that the image must bring, if any."""
    hip = None if settings.cpu or settings.cuda or not target.torch else target.torch.hip
    return settings.rocm or (Version(".".join(hip.split(".")[:2])) if hip else None)


def export_dockerfile(specs: Sequence[str], settings: Settings, say: Say) -> tuple[Path, ...]:
    """Write a Dockerfile into `settings.out`, and beside it all that it copies. Return both."""
    dockerfile, context = settings.out / "Dockerfile", settings.out / _CONTEXT
    if dockerfile.exists() and not dockerfile.read_bytes().startswith(_FIRST_LINE.encode()):
        summary = f"{dockerfile} exists, and fatwood did not write it"
        raise InputError.of("bad-setting", summary, "Give `--out` another folder.")
    target = probe_target(settings.python[0] if settings.python else active_python(os.environ))
    settings = _for_elsewhere(specs, settings, target)
    specs = list(map(absolute_spec, specs))
    inputs = _local_inputs(specs, settings)
    rocm, python = rocm_version(settings, target), target.python_version
    usual = f"docker.io/library/python:{python.major}.{max(python.minor, 11)}-bookworm"
    base = settings.image or (rocm_image(rocm) if rocm else usual)
    text = _TEMPLATE.format(
        first_line=_FIRST_LINE,
        tools=system_stage(base, system_layers(settings, python=True)),
        context=_CONTEXT,
        wheel=_wheel_name(),
        copy=f"COPY {_CONTEXT}/src /src\n" if inputs else "",
        command=_command(specs, settings, inputs),
    )
    say(f"The wheel will be for the Python of {base}")
    _write_context(context, inputs, settings)
    with appearing(dockerfile) as partial:
        partial.write_text(text, encoding="utf-8")
    return dockerfile, context


def _for_elsewhere(specs: Sequence[str], settings: Settings, target: Target) -> Settings:
    """State what a build here would take from this machine."""
    settings = with_local_gpus(settings)
    if settings.arch == "native" and not settings.cpu:
        raise InputError.of(
            "no-gpu-empty-arch-list",
            "No GPU is visible, so fatwood does not know what the Dockerfile should build for",
            "Name the GPUs with `--arch`, as in `--arch 9.0`, or pass `--cpu`.",
        )
    if settings.torch or not target.torch or all(map(_PYTORCH.match, specs)):
        return settings
    cuda = None if settings.cpu or settings.rocm else settings.cuda or target.torch.cuda
    rocm = rocm_version(settings, target)
    return replace(settings, torch=(target.torch.version.public,), cuda=cuda, rocm=rocm)


def _local_inputs(specs: Sequence[str], settings: Settings) -> dict[str, Path]:
    """For each file or folder that the build reads here, its place under /src."""
    source = os.path.expanduser(settings.source or "")
    named = [*filter(os.path.isabs, specs), *filter(os.path.exists, [source])]
    inputs: dict[str, Path] = {}
    for given in dict.fromkeys([*named, *map(str, (*settings.patch, *settings.recipe))]):
        if not os.path.exists(given):
            raise InputError.of("source-not-found", f"There is no {given}", "Check the path.")
        inputs[given] = Path(str(len(inputs) + 1), Path(given).resolve().name)
    for spec in specs:
        if spec.startswith((".", "~")) or "file://" in spec:
            fix = "Give the path of a folder or an archive that exists."
            raise InputError.of("source-not-found", f"A container cannot reach {spec}", fix)
    return inputs


def _command(specs: Sequence[str], settings: Settings, inputs: Mapping[str, Path]) -> str:
    """In the JSON form, which no shell reads."""

    def inside(word: object) -> str:
        given = os.path.expanduser(str(word))
        return str("/src" / inputs[given]) if given in inputs else str(word)

    rows = [
        ["/opt/fatwood/bin/fatwood", "build", "--native", "--out", "/dist"],
        *(list(map(inside, option)) for option in _options(settings)),
        ["--", *map(inside, specs)],
    ]
    if secret := next((word for row in rows for word in row if redact(word) != word), None):
        raise InputError.of(
            "bad-setting",
            f"`{redact(secret)}` holds a secret, which the Dockerfile would publish",
            "Leave it out, and pass it with `RUN --mount=type=secret`.",
        )
    return ", \\\n     ".join(json.dumps(row)[1:-1] for row in rows)


def _options(settings: Settings) -> Iterator[tuple[object, ...]]:
    """Those that decide the result. Limits and caches belong to the machine that builds."""
    arch = settings.arch if isinstance(settings.arch, str) else ";".join(map(str, settings.arch))
    values = {
        "--cuda": settings.cuda,
        "--rocm": settings.rocm,
        "--arch": None if settings.cpu else arch,
        "--skip-arch": ";".join(map(str, settings.skip_arch)),
        "--source": settings.source,
        "--with": ",".join(settings.with_),
        "--without": ",".join(settings.without),
        "--format": settings.format,
        "--prefix": settings.prefix,
        "--libdir": settings.libdir,
    }
    yield from (("--torch", version) for version in settings.torch)
    yield from ((option, value) for option, value in values.items() if value)
    yield from (("--patch", path) for path in settings.patch)
    yield from (("--recipe", path) for path in settings.recipe)
    yield from (("--env", f"{name}={value}") for name, value in settings.env.items())
    for switch in ("cpu", "split_arch", "system_libs", "exact", "manylinux"):
        if getattr(settings, switch):
            yield (f"--{switch.replace('_', '-')}",)


def _write_context(context: Path, inputs: Mapping[str, Path], settings: Settings) -> None:
    shutil.rmtree(context, ignore_errors=True)
    # Listed first, as the output folder may lie inside a source.
    trees = {given: list_folder(Path(given).resolve()) for given in inputs if os.path.isdir(given)}
    context.mkdir(parents=True)
    for given, place in inputs.items():
        copy = context / "src" / place
        copy.parent.mkdir(parents=True)
        if not (tree := trees.get(given)):
            shutil.copyfile(given, copy)
        elif inner := Path(given).resolve().relative_to(tree.root).parts:
            copy_tree(tree, copy.parent / ".checkout")  # The project may use its neighbours.
            copy.symlink_to(Path(".checkout", *inner))
        else:
            copy_tree(tree, copy)
    for recipe in settings.recipe:
        _copy_patches(recipe, context / "src" / inputs[str(recipe)].parent)
    (context / "requirements.txt").write_text("".join(f"{pin}\n" for pin in _pins()))
    _write_own_wheel(context / _wheel_name())


def _copy_patches(recipe: Path, into: Path) -> None:
    for patch in map(Path, read_recipe(recipe).patches):
        if not patch.is_relative_to(recipe.parent) or ".." in patch.parts[len(recipe.parts) - 1 :]:
            summary = f"{recipe} names a patch outside its own folder: {patch}"
            raise InputError.of("bad-file", summary, "Put the patch beside the recipe.")
        copy = into / patch.relative_to(recipe.parent)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(patch, copy)


def _pins() -> Iterator[Requirement]:
    """fatwood's dependencies, in the versions that it runs with here."""
    for need in map(Requirement, importlib.metadata.requires("fatwood") or ()):
        if not need.marker or need.marker.evaluate():
            need.specifier = SpecifierSet(f"=={importlib.metadata.version(need.name)}")
            need.marker = None
            yield need


def _wheel_name() -> str:
    return f"fatwood-{importlib.metadata.version('fatwood')}-py3-none-any.whl"


def _write_own_wheel(path: Path) -> None:
    """This very fatwood, which need not be on any index. Equal files keep the layer cached."""
    installed = importlib.metadata.distribution("fatwood")
    info = f"fatwood-{installed.version}.dist-info"
    files = (
        file for file in sorted(PACKAGE.rglob("*")) if file.is_file() and file.suffix != ".pyc"
    )
    members = {str(file.relative_to(PACKAGE.parent)): file.read_bytes() for file in files}
    for name in ("METADATA", "WHEEL", "entry_points.txt"):
        members[f"{info}/{name}"] = (installed.read_text(name) or "").encode()
    record = "".join(f"{name},,\n" for name in (*members, f"{info}/RECORD"))
    with zipfile.ZipFile(path, "w") as wheel:
        for name, content in (members | {f"{info}/RECORD": record.encode()}).items():
            wheel.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
