"""Runs a whole build in a container. The image gives the system; all else is mounted."""

import contextlib
import os
import pickle
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from fatwood.artifacts.contents import read_contents
from fatwood.artifacts.fit import check_runtime, probe_runtime
from fatwood.artifacts.loading import skipped
from fatwood.build import container_access as access
from fatwood.build import container_python as pythons
from fatwood.build.contained import Answer, Request, parse_answer
from fatwood.build.container_image import rocm_version, system_layers, with_local_gpus
from fatwood.build.pipeline import BuildResult
from fatwood.build.plan import Limits, Say, probe_limits, require_linux
from fatwood.build.preview import Preview
from fatwood.build.repeat import repeated_request
from fatwood.build.running import Watcher
from fatwood.build.settings import Settings
from fatwood.diagnose.redact import redact
from fatwood.errors import BuildError, FatwoodError, InputError
from fatwood.findings import Finding, worst_first
from fatwood.machine.environments import install_wheel
from fatwood.machine.target import Target, active_python, probe_target
from fatwood.recipes.releases import named_recipe
from fatwood.toolchain.containers import (
    Container,
    Runtime,
    build_image,
    failure,
    has_image,
    image_name,
    running,
)
from fatwood.toolchain.dockerfile import host_like_image, rocm_image, system_stage

_ENTRY = (
    "import sys; sys.path.insert(0, sys.argv[1]); from fatwood.build.contained import main; main()"
)
_LEAST_MEMORY_BYTES = 2**27  # Less cannot hold fatwood itself, and docker refuses the least sizes.


@dataclass(frozen=True)
class _Plan:
    specs: tuple[str, ...]
    settings: Settings
    limits: Limits
    own: Target  # the Python that runs fatwood
    targets: tuple[Target, ...]
    base: str
    dockerfile: str
    container: Container  # as yet without mounts


def build_in_container(
    specs: Sequence[str], settings: Settings, watcher: Watcher, runtime: Runtime
) -> BuildResult:
    """What `run_build` gives, or raises, in the container."""
    began = time.monotonic()
    plan = _plan(specs, settings, runtime)
    container, findings = _provision_image(plan, watcher.say)
    result = _ask(plan, container, watcher, dry_run=False).result
    assert result
    findings += (*result.findings, *_check_fit(result.artifacts, plan.targets[0], plan.base))
    result = replace(result, findings=worst_first(findings))
    try:
        for wheel in result.artifacts if settings.install else ():
            install_wheel(wheel, plan.targets[0], watcher.say)
    except FatwoodError as error:
        result = replace(result, findings=(*error.findings, *result.findings), error=error)
    return replace(result, seconds=round(time.monotonic() - began, 2))


def preview_in_container(
    specs: Sequence[str], settings: Settings, watcher: Watcher, runtime: Runtime
) -> Preview:
    """It pulls and builds no image: until there is one, the checks are skipped."""
    plan = _plan(specs, settings, runtime)
    if not has_image(runtime, plan.container.image):
        note = skipped("The checks need the container's image, which a dry run does not build")
        downloads = (f"the image {plan.base}, and the compilers that it lacks",)
        arch = plan.settings.arch
        archs = [] if arch == "native" else [arch] if arch == "all" else list(map(str, arch))
        sources = [redact(spec) for spec in plan.specs]
        known = ({"source": source, "archs": archs, "image": plan.base} for source in sources)
        return Preview(tuple(map(dict, known)), plan.limits, downloads, None, (note,))
    preview = _ask(plan, plan.container, watcher, dry_run=True).preview
    assert preview
    return replace(preview, plans=tuple(one | {"image": plan.base} for one in preview.plans))


def _plan(specs: Sequence[str], settings: Settings, runtime: Runtime) -> _Plan:
    require_linux()
    specs, settings = repeated_request(specs, settings)  # Its inputs must be mounted.
    own, limits = probe_target(sys.executable), probe_limits(settings)
    targets = tuple(map(probe_target, settings.python or [active_python(os.environ)]))
    if settings.install:
        _require_installable(specs, settings, targets)
    settings = with_local_gpus(settings)
    rocm = rocm_version(settings, targets[0])
    base = settings.image or (rocm_image(rocm) if rocm else host_like_image())
    needs_python = any(map(pythons.is_system_python, (own, *targets)))
    dockerfile = system_stage(base, system_layers(settings, python=needs_python))
    memory_bytes = max(limits.memory_bytes, _LEAST_MEMORY_BYTES)
    container = Container(runtime, image_name(dockerfile), memory_bytes, settings.offline)
    return _Plan(tuple(specs), settings, limits, own, targets, base, dockerfile, container)


def _require_installable(
    specs: Sequence[str], settings: Settings, targets: Sequence[Target]
) -> None:
    """The container sees the environment read-only, so the wheels are installed afterwards."""
    is_torch = any(named_recipe(spec, settings.recipe) for spec in specs)
    is_for_one = len(targets) == 1 and targets[0].torch and not settings.torch
    if is_torch or not is_for_one or settings.format not in (None, "wheel"):
        raise InputError.of(
            "bad-setting",
            "With a container, `--install` takes an extension's wheel, for one Python's own torch",
            "Leave out `--install`, and install the result yourself.",
        )


def _provision_image(plan: _Plan, say: Say) -> tuple[Container, tuple[Finding, ...]]:
    container, runtime = plan.container, plan.container.runtime
    if container.offline and not has_image(runtime, plan.base):
        fix = "Run the same command once with `--fetch-only` in place of `--offline`."
        raise InputError.of("not-fetched", f"{runtime} does not have the image {plan.base}", fix)
    say(f"Preparing an image from {plan.base}")
    try:
        build_image(container, plan.dockerfile)
    except BuildError as error:
        if not has_image(runtime, plan.base):
            raise
        # The build may not need what is lacking, and will say so if it does.
        summary = f"Could not add compilers or git to {plan.base}, so it is used as it is"
        warning = Finding("image-incomplete", "warning", summary, error.findings[0].evidence)
        say(summary)
        return replace(container, image=plan.base), (warning,)
    return container, ()


def _ask(plan: _Plan, container: Container, watcher: Watcher, *, dry_run: bool) -> Answer:
    """Have the container serve the request, and return its last answer."""
    variables = access.passed_variables(os.environ)
    container, variables = _with_mounts(plan, container, variables, dry_run)
    inside = {
        one: pythons.python_inside(container, one, watcher.say) for one in {plan.own, *plan.targets}
    }
    settings = replace(
        plan.settings,
        python=tuple(str(inside[target]) for target in plan.targets),
        source=access.absolute_place(plan.settings.source),
        shared_cache=access.absolute_place(plan.settings.shared_cache),
        jobs=plan.limits.cores,  # A container is outside our cgroup and affinity.
        env=access.absolute_variables(plan.settings.env),
        install=False,
    )
    request = Request(tuple(map(access.absolute_spec, plan.specs)), settings, variables, dry_run)
    command: list[str | Path] = [inside[plan.own], "-P", "-c", _ENTRY, pythons.PACKAGE.parent]
    return _converse(container, command, request, watcher)


def _with_mounts(
    plan: _Plan, container: Container, variables: dict[str, str], dry_run: bool
) -> tuple[Container, dict[str, str]]:
    settings = plan.settings
    written = [
        *access.state_folders(settings),
        *([] if dry_run else access.output_folders(settings)),
    ]
    for folder in written:
        folder.mkdir(parents=True, exist_ok=True)
    read = [
        *pythons.lent_paths((plan.own, *plan.targets)),
        *access.input_paths(plan.specs, settings, variables),
    ]
    mounts = [*access.mounts_in_place(read), *access.mounts_in_place(written, writable=True)]
    if not settings.cpu and not rocm_version(settings, plan.targets[0]):
        toolkit, pins = access.lend_toolkit(plan.targets[0], os.environ)
        mounts, variables = [*mounts, *toolkit], variables | pins
    return replace(container, mounts=tuple(mounts)), variables


def _converse(
    container: Container, command: Sequence[str | Path], request: Request, watcher: Watcher
) -> Answer:
    # The user has no account in the image, and pip and torch ask for a home and a name.
    env = pythons.python_variables() | {"HOME": "/tmp", "USER": "fatwood", "LANG": "C.UTF-8"}
    answer = Answer()
    with tempfile.TemporaryFile() as errors:
        with running(container, command, env, stdout=subprocess.PIPE, stderr=errors) as process:
            assert process.stdin and process.stdout
            with contextlib.suppress(BrokenPipeError):  # Its exit status will say why.
                process.stdin.write(pickle.dumps(request))
                process.stdin.flush()
            for line in process.stdout:
                with contextlib.suppress(msgspec.DecodeError):  # The runtime may print too.
                    answer = _relay(parse_answer(line), watcher) or answer
        if answer.error:
            raise answer.error
        if not (answer.result or answer.preview):
            raise failure(container, process.returncode, errors)
    return answer


def _relay(answer: Answer, watcher: Watcher) -> Answer | None:
    """Show an answer that tells of progress, and return any other."""
    if answer.message is not None:
        watcher.say(answer.message)
    elif answer.progress:
        watcher.progress(answer.progress)
    else:
        return answer
    return None


def _check_fit(artifacts: Sequence[Path], target: Target, base: str) -> Iterator[Finding]:
    """They were verified in the container, whose system may be newer than this one."""
    fix = f"To use it here, build with an older image than {base}."
    for path in (one for one in artifacts if one.suffix == ".whl" or one.is_dir()):
        for finding in check_runtime(read_contents(path).binaries, probe_runtime(target), fix):
            yield replace(finding, severity="warning")
