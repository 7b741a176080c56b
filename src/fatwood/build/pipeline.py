"""The path of a build: plan, check, provision, compile, verify, package."""

import tempfile
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass, field, replace
from pathlib import Path

from fatwood.artifacts.verify import verify_wheel
from fatwood.artifacts.wheel import label_wheel
from fatwood.build.bundled import find_bundled
from fatwood.build.compilation import Compilation, Compiled
from fatwood.build.cudnn import add_cudnn
from fatwood.build.delivery import Built, deliver, deliver_packaged_library
from fatwood.build.finished import find_finished, keep_finished
from fatwood.build.libraries import provision_libraries
from fatwood.build.library import deliver_library, package_library, verify_library
from fatwood.build.manifest import local_label, manifest
from fatwood.build.needs import cmake_versions, runtime_overlay
from fatwood.build.plan import Plan, Say, make_plans, require_linux
from fatwood.build.repeat import check_repeat, check_surroundings, remember_places
from fatwood.build.request import takes_request
from fatwood.build.running import Watcher, running_engine
from fatwood.build.settings import Settings, parse_epoch
from fatwood.build.split import join_outcomes, split_plans
from fatwood.build.workspace import new_log
from fatwood.engine.engine import Engine
from fatwood.engine.journal import Steps
from fatwood.errors import BuildError, FatwoodError, RefusedError
from fatwood.findings import Finding, has_error, worst_first
from fatwood.folders import home_folder
from fatwood.toolchain.libraries import provision_cmake
from fatwood.toolchain.provision import provision_toolchain
lazy from fatwood.toolchain.manylinux import tag_manylinux

_PROGRESS_SECONDS = 0.25


@dataclass(frozen=True)
class BuildResult:
    artifacts: tuple[Path, ...] = ()
    findings: tuple[Finding, ...] = ()
    steps: Steps = field(default_factory=Steps)
    seconds: float = 0
    peak_memory_bytes: int = 0
    error: FatwoodError | None = None  # the first failure; other sources may still have built


@takes_request
def run_build(specs: Sequence[str], settings: Settings, watcher: Watcher) -> BuildResult:
    """Raises for what is wrong before compiling. Later failures are in the result."""
    began = time.monotonic()
    require_linux()
    plans = split_plans(make_plans(specs, settings, watcher.say, dry_run=False))
    checked = checked_findings(plans)
    if settings.fetch_only:
        return _fetch(plans, checked, watcher, began)
    remember_places(plans, specs)
    settings.out.mkdir(parents=True, exist_ok=True)
    title = ", ".join(dict.fromkeys(plan.source.library or plan.source.name for plan in plans))
    with running_engine(settings, title, watcher.say) as engine:
        outcomes = for_each_plan(plans, engine, watcher, _build)
        if settings.split_arch:
            outcomes = join_outcomes(plans, outcomes, engine.shared.scratch, watcher.say)
    built = [one for one in outcomes if isinstance(one, Built)]
    errors = [one for one in outcomes if isinstance(one, FatwoodError)]
    steps, reused = engine.shared.journal.steps(), sum(one.reused_steps for one in built)
    findings = [finding for one in outcomes for finding in one.findings]
    return BuildResult(
        artifacts=tuple(wheel for one in built for wheel in one.wheels),
        findings=worst_first([*findings, *engine.findings, *checked]),
        steps=replace(steps, total=steps.total + reused, cached=steps.cached + reused),
        seconds=round(time.monotonic() - began, 2),
        peak_memory_bytes=engine.shared.executor.peak_bytes,
        error=errors[0] if errors else None,
    )


def checked_findings(plans: Sequence[Plan]) -> tuple[Finding, ...]:
    findings = worst_first(
        finding for plan in plans for finding in (*plan.findings, *check_repeat(plan))
    )
    if has_error(findings):
        raise RefusedError(findings)
    return findings


def for_each_plan[T](
    plans: Sequence[Plan], engine: Engine, watcher: Watcher, work: Callable[[Compilation], T]
) -> list[T | FatwoodError]:
    """Provision each plan, then work on them side by side. One failure does not stop the others."""
    stop = threading.Event()
    builds = [_provision(plan, engine, watcher.say, stop) for plan in plans]

    def attempt(build: Compilation) -> T | FatwoodError:
        try:
            return work(build)
        except FatwoodError as error:
            return error
        except OSError as error:
            return BuildError.from_os_error(error)

    # Each holds a Python with torch imported, so not too many at a time.
    with ThreadPoolExecutor(max(2, engine.cores // 4)) as pool:
        try:
            futures = [pool.submit(attempt, build) for build in builds]
            while wait(futures, _PROGRESS_SECONDS).not_done:
                watcher.progress(engine.progress())
        finally:
            stop.set()
            pool.shutdown(cancel_futures=True)
    return [future.result() for future in futures]


def _provision(plan: Plan, engine: Engine, say: Say, stop: threading.Event) -> Compilation:
    toolchain = provision_toolchain(plan.toolchain, say)
    if versions := cmake_versions(plan.source.project):
        toolchain = replace(toolchain, path=(provision_cmake(versions, say), *toolchain.path))
    libraries = provision_libraries(plan.libraries, say)
    folder = Path(tempfile.mkdtemp(prefix="build-", dir=engine.shared.scratch))
    return Compilation(
        plan, toolchain, libraries, engine, folder, new_log(plan.source.name), say, stop
    )


def _fetch(
    plans: Sequence[Plan], checked: tuple[Finding, ...], watcher: Watcher, began: float
) -> BuildResult:
    with running_engine(plans[0].settings, "") as engine:
        outcomes = for_each_plan(plans, engine, Watcher(watcher.say), Compilation.fetch)
    if error := next(filter(None, outcomes), None):
        raise error
    watcher.say(f"All that the build needs is in {home_folder()}")
    return BuildResult(findings=checked, seconds=round(time.monotonic() - began, 2))


def _build(build: Compilation) -> Built:
    plan = build.plan
    described = manifest(plan, build.toolchain, build.libraries)
    if plan.source.library:
        return _build_library(build, described)
    if found := find_finished(build, described, build.folder):
        wheel, finished = found
        build.say(f"{plan.source.name} is unchanged since it was last built")
        findings, reused_steps = (*_verify(build, wheel), *finished.findings), finished.steps
    else:
        compiled = _compile(build)
        wheel = _package(build, compiled.product, described)
        findings, reused_steps = (*_verify(build, wheel), *compiled.findings), 0
        keep_finished(build, described, compiled, wheel)
    findings += (*check_surroundings(plan, described),)
    if plan.settings.split_arch:  # It is delivered in parts, once all are built.
        return Built((wheel,), findings, reused_steps)
    delivered = deliver([wheel], plan, build.folder, build.say)
    return Built(delivered.files, (*findings, *delivered.findings), reused_steps)


def _build_library(build: Compilation, described: Mapping[str, object]) -> Built:
    compiled = _compile(build)
    folder = package_library(compiled, build.folder, described)
    findings = (*_passed(build, verify_library(compiled, folder)), *compiled.findings)
    # Only now, as cuDNN's kernels would pass for those of the build.
    add_cudnn(build.plan.settings, {**build.plan.libraries.found, **build.libraries}, folder)
    findings += (*check_surroundings(build.plan, described),)
    if build.plan.settings.format in ("rpm", "deb"):
        delivered = deliver_packaged_library(folder, build.plan, build.folder)
    else:
        delivered = deliver_library(folder, build.plan)
    return Built(delivered.files, (*findings, *delivered.findings), 0)


def _compile(build: Compilation) -> Compiled:
    plan = build.plan
    name, archs = plan.source.library or plan.source.name, " ".join(map(str, plan.archs))
    torch = "" if plan.cmake else f" and torch {plan.torch.version}"
    build.say(f"Building {name} for {archs or 'the CPU'}{torch}")
    return build.run()


def _package(build: Compilation, raw: Path, described: Mapping[str, object]) -> Path:
    plan = build.plan
    wheel = label_wheel(
        raw,
        build.folder / "labelled",
        local_label=local_label(plan),
        torch=plan.target.torch,
        manifest=described,
        bundled=find_bundled(plan, build.libraries),
        epoch=parse_epoch(build.env),
        # An extension finds the toolkit's libraries through torch. torch must find them itself.
        strip_rpaths_under=(build.folder.parent, *(() if plan.cmake else build.toolchain.folders)),
    )
    if not plan.settings.manylinux:
        return wheel

    return tag_manylinux(wheel, build.folder / "manylinux")


def _verify(build: Compilation, wheel: Path) -> tuple[Finding, ...]:
    plan = build.plan
    smoke_test = plan.recipe.smoke_test if plan.recipe else None
    findings = verify_wheel(
        wheel,
        plan.target,
        plan.archs,
        gpus=plan.gpus,
        smoke_test=smoke_test,
        scratch=build.folder,
        extra_import_path=[runtime_overlay(wheel, plan.target, build.say)] if plan.cmake else [],
        needs_gpu=not plan.cmake,
    )
    return _passed(build, findings)


def _passed(build: Compilation, findings: tuple[Finding, ...]) -> tuple[Finding, ...]:
    if has_error(findings):
        raise BuildError([*findings, Finding("build-log", "note", f"The full log is {build.log}")])
    return findings
