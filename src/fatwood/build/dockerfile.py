"""`export dockerfile`: a whole build as a Dockerfile that needs nothing of this machine."""

import json
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from fatwood.artifacts.packages.assemble import Written
from fatwood.artifacts.packages.model import PACKAGER_VARIABLES
from fatwood.build import dockerfile_context as contexts
from fatwood.build.container_access import local_path
from fatwood.build.container_image import rocm_version, system_layers, with_local_gpus
from fatwood.build.export.output import require_marked, write_files
from fatwood.build.export.pythons import Python
from fatwood.build.export.request import probe_exported
from fatwood.build.plan import Say
from fatwood.build.repeat import repeated_request
from fatwood.build.settings import Settings
from fatwood.diagnose.redact import redact
from fatwood.errors import InputError, RefusedError
from fatwood.findings import has_error
from fatwood.machine.network import network_use
from fatwood.machine.target import Target
from fatwood.recipes.resolve import resolve_recipe
from fatwood.recipes.schema import Recipe
from fatwood.recipes.sources import Source
from fatwood.toolchain.dockerfile import rocm_image, system_stage

_IMAGE = "python:{}-bookworm"
_TEMPLATE = """\
{mark}
# To build into dist/, run in this folder:
#   docker build --output dist .

{tools}
FROM tools AS builder
# fatwood's own Python, which may be newer than the one that it builds for.
RUN python3 -m venv /opt/uv && /opt/uv/bin/pip install --no-cache-dir uv \\
    && /opt/uv/bin/uv venv --seed --python {own_python} /opt/fatwood
{pythons}COPY {context}/requirements.txt /opt/fatwood/
RUN /opt/fatwood/bin/pip install --no-cache-dir -r /opt/fatwood/requirements.txt
COPY {context}/{wheel} /opt/fatwood/
RUN /opt/fatwood/bin/pip install --no-cache-dir --no-deps /opt/fatwood/{wheel}
ENV FATWOOD_HOME=/var/cache/fatwood/home FATWOOD_CACHE=/var/cache/fatwood/cache

FROM builder AS build
# Optional, as in `--build-arg FATWOOD_MEMORY=12G`.
ARG FATWOOD_JOBS
ARG FATWOOD_MEMORY
ARG SOURCE_DATE_EPOCH
{packager}{copy}# The cache outlives a failed or interrupted build, so the next one resumes.
RUN --mount=type=cache,id=fatwood,target=/var/cache/fatwood \\
    [{command}]

FROM scratch
COPY --from=build /dist /
"""
# uv takes the image's Python of that release, with its packages, or else downloads one.
_PYTHON = "RUN /opt/uv/bin/uv venv --system-site-packages --python {} {}\n"


def export_dockerfile(specs: Sequence[str], settings: Settings, say: Say) -> Written:
    """Write a Dockerfile into `settings.out`, and beside it all that it copies."""
    (spec,), settings = repeated_request(specs, settings)
    dockerfile, context = settings.out / "Dockerfile", settings.out / contexts.NAME
    require_marked(dockerfile, dockerfile)
    require_marked(context, context / "requirements.txt")
    _refuse_secrets([spec, *(str(word) for option in _options(settings) for word in option)])
    settings = _with_stated_gpus(settings)
    with network_use(offline=settings.offline):
        exported = probe_exported(spec, settings, say)
    source, recipe, first = exported.source, exported.recipe, exported.pythons[0]
    rocm, usual = rocm_version(settings, first.target), _IMAGE.format(first.version)
    base = settings.image or (rocm_image(rocm) if rocm else usual)
    tools = system_stage(base, system_layers(settings, python=True))
    _check_features(source, recipe, settings)
    if not (recipe and recipe.cmake):
        settings = _with_stated_torch(settings, first.target)
    places = _python_places(settings, exported.pythons, base)
    settings = replace(settings, python=tuple(places.values()))
    with contexts.writing(context) as folder:
        spec, settings = _with_copied_inputs(spec, source, settings, folder)
        has_inputs = (folder / "src").exists()
    text = _TEMPLATE.format(
        mark=contexts.MARK,
        tools=tools,
        own_python=f"{sys.version_info.major}.{sys.version_info.minor}",
        pythons="".join(_PYTHON.format(*pair) for pair in places.items() if pair[1] != "python3"),
        context=contexts.NAME,
        wheel=contexts.wheel_name(),
        packager=f"ARG {' '.join(PACKAGER_VARIABLES)}\n" * (settings.format in ("rpm", "deb")),
        copy=f"COPY {contexts.NAME}/src /src\n" if has_inputs else "",
        command=_command(spec, settings),
    )
    write_files(settings.out, {dockerfile: text})
    if not source.library:
        which = f"Python {', '.join(places)}" if places else f"the Python of {base}"
        say(f"The build will be for {which}")
    return Written((dockerfile, context), exported.findings)


def _python_places(settings: Settings, pythons: Sequence[Python], base: str) -> dict[str, str]:
    """How the image names each. Empty if its own Python is wanted, whichever that is."""
    if not settings.python and (settings.image or settings.format in ("rpm", "deb")):
        return {}
    return {
        one.series: "python3" if base == _IMAGE.format(one.series) else f"/opt/python{one.series}"
        for one in pythons
    }


def _refuse_secrets(words: Iterable[str]) -> None:
    if secret := next((word for word in words if redact(word) != word), None):
        raise InputError.of(
            "bad-setting",
            f"`{redact(secret)}` holds a secret, which the Dockerfile would publish",
            "Leave it out, and pass it with `RUN --mount=type=secret`.",
        )


def _with_stated_gpus(settings: Settings) -> Settings:
    settings = with_local_gpus(settings)
    if settings.arch == "native" and not settings.cpu:
        raise InputError.of(
            "no-gpu-empty-arch-list",
            "No GPU is visible, so fatwood does not know what the Dockerfile should build for",
            "Name the GPUs with `--arch`, as in `--arch 9.0`, or pass `--cpu`.",
        )
    return settings


def _with_stated_torch(settings: Settings, target: Target) -> Settings:
    """The one that a build here would take from the environment."""
    if settings.torch or not target.torch:
        return settings
    cuda = None if settings.cpu or settings.rocm else settings.cuda or target.torch.cuda
    rocm = rocm_version(settings, target)
    return replace(settings, torch=(target.torch.version.public,), cuda=cuda, rocm=rocm)


def _check_features(source: Source, recipe: Recipe | None, settings: Settings) -> None:
    """Better now than after the image is built. `all` is known only with a toolkit."""
    archs = () if isinstance(settings.arch, str) else settings.arch
    with_, without = settings.with_, settings.without
    findings = resolve_recipe(
        recipe, version=source.version, with_=with_, without=without, archs=archs, torch=None
    ).findings
    if has_error(findings) and settings.arch != "all" and not settings.skip_arch:
        raise RefusedError(findings)


def _with_copied_inputs(
    spec: str, source: Source, settings: Settings, context: Path
) -> tuple[str, Settings]:
    """The request as the container must state it, with the version or commit pinned."""
    place = settings.source or spec
    if source.pending:
        place = f"{source.library or source.name}=={source.version}"
    elif source.origin.startswith(f"{source.name}=="):
        place = source.origin
    elif local := local_path(place):
        place = str(contexts.add_source(source, local, context))
    elif source.origin.startswith("git+"):
        place = source.origin
    settings = replace(
        settings,
        patch=tuple(contexts.add_file(patch, context) for patch in settings.patch),
        recipe=tuple(contexts.add_recipe(recipe, context) for recipe in settings.recipe),
    )
    return (spec, replace(settings, source=place)) if settings.source else (place, settings)


def _command(spec: str, settings: Settings) -> str:
    """In the JSON form, which no shell reads."""
    rows = [
        ("/opt/fatwood/bin/fatwood", "build", "--native", "--out", "/dist"),
        *(("--python", python) for python in settings.python or ["python3"]),
        *_options(settings),
        ("--", spec),
    ]
    return ", \\\n     ".join(json.dumps(list(map(str, row)))[1:-1] for row in rows)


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
