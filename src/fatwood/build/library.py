"""Packages, verifies and delivers a C++ library, as the path of a build does a wheel."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePosixPath

from fatwood.artifacts.contents import read_folder_binaries
from fatwood.artifacts.loading import explain_failure, skipped
from fatwood.artifacts.packages.assemble import Written, drop_run_paths
from fatwood.artifacts.packages.tar import write_tar
from fatwood.artifacts.staging import install_over, replace_folder, stage
from fatwood.artifacts.verify import check_binaries
from fatwood.build.backend import BackendFailedError
from fatwood.build.cmake import CMakeBackend
from fatwood.build.compilation import Compiled
from fatwood.build.delivery import stamp_of
from fatwood.build.manifest import local_label
from fatwood.build.plan import Plan
from fatwood.findings import Finding, has_error, worst_first

_DEFAULT_PREFIX = PurePosixPath("/usr/local")
_SMOKE_PROJECT = """\
cmake_minimum_required(VERSION 3.18)
project(smoke C CXX)
add_executable(smoke smoke.cpp)
"""


def package_library(compiled: Compiled, into: Path, described: Mapping[str, object]) -> Path:
    """A folder in `into`, named for what it holds, with lib, include and share."""
    backend = _backend(compiled)
    plan = backend.plan
    folder = into / f"{plan.source.library}-{plan.torch.version.public}+{local_label(plan)}"
    stage(
        compiled.product,
        folder,
        backend.cmake.installs,
        libdir=plan.settings.libdir or "lib",
        prefix=_prefix(plan),
        manifest=described,
    )
    if not _prefix(plan):  # As in PyTorch's own archives. tch-rs reads it.
        (folder / "build-version").write_text(f"{plan.torch.version.public}\n", encoding="utf-8")
    return folder


def verify_library(compiled: Compiled, folder: Path) -> tuple[Finding, ...]:
    backend = _backend(compiled)
    plan, lib = backend.plan, folder / (backend.plan.settings.libdir or "lib")
    findings = [*check_binaries(lib, read_folder_binaries(lib), plan.target, plan.archs)]
    if not any(lib.glob("lib*")):
        summary = "The build succeeded, but installed no library"
        findings.append(Finding("no-artifact", "error", summary, fix="Check the recipe."))
    if not backend.cmake.smoke_test or has_error(findings):
        return worst_first([*findings, skipped("Did not link and run a program against it")])
    return worst_first([*findings, *_run_smoke_test(backend, folder, compiled.env)])


def deliver_library(folder: Path, plan: Plan) -> Written:
    """What stays on this machine keeps its run paths, by which it finds fatwood's downloads."""
    settings, prefix, destdir = plan.settings, _prefix(plan), _destdir(plan)
    inner = prefix.relative_to("/") if prefix else PurePosixPath()
    place = Path(destdir or "/").absolute() / inner
    findings = drop_run_paths(folder, read_folder_binaries(folder)) if destdir else ()
    if destdir or settings.install:
        install_over(folder, place)
    elif settings.format != "tar":
        place = settings.out / folder.name / inner
        replace_folder(folder, settings.out / folder.name, inner)
    if settings.format != "tar":
        return Written((place,), findings)
    top = inner if prefix else str(plan.source.library)
    archived = archive_library(folder, settings.out, plan.environ, top)
    return Written(archived.files, (*findings, *archived.findings))


def archive_library(
    folder: Path, out: Path, environ: Mapping[str, str], top: PurePosixPath | str
) -> Written:
    """`folder` loses this machine's run paths."""
    findings = drop_run_paths(folder, read_folder_binaries(folder))
    archive = write_tar(folder, out / f"{folder.name}.tar.gz", stamp_of(environ).epoch, top)
    return Written((archive,), findings)


def _run_smoke_test(
    backend: CMakeBackend, folder: Path, outer: Mapping[str, str]
) -> Iterator[Finding]:
    """As a user's project would: it finds the library with CMake, links it and runs."""
    project, cmake = folder.with_name("smoke"), backend.cmake
    project.mkdir()
    (project / "smoke.cpp").write_text(cmake.smoke_test or "", encoding="utf-8")
    (project / "CMakeLists.txt").write_text(_SMOKE_PROJECT + cmake.smoke_test_cmake, "utf-8")
    env, start = backend.environment(outer), backend.log.stat().st_size
    env["CMAKE_PREFIX_PATH"] = os.pathsep.join([str(folder), env.get("CMAKE_PREFIX_PATH", "")])
    env["LDFLAGS"] = " ".join([env.get("LDFLAGS", ""), *backend.toolchain.link_flags])
    try:
        backend.run(["cmake", "-GNinja", "-Wno-dev", "-S.", "-Bbuild"], env, project)
        backend.run(["cmake", "--build", "build"], env, project)
        start = backend.log.stat().st_size
        backend.run([str(project / "build/smoke")], env, project)
    except BackendFailedError:
        summary = f"A program that uses {backend.plan.source.library} fails to build or to run"
        output = _written_since(backend.log, start)
        yield explain_failure("smoke-test-failed", summary, output, "Read the log.")
        return
    said = _written_since(backend.log, start).strip().splitlines()[-1:]
    yield Finding("smoke-test-passed", "note", ": ".join(["A C++ program linked and ran", *said]))
    gpus, archs = backend.plan.gpus, backend.plan.archs
    if archs and not any(arch.runs_on(gpu.arch) for arch in archs for gpu in gpus):
        yield skipped("Ran no kernel: no GPU here runs this library")


def _written_since(log: Path, start: int) -> str:
    with log.open(encoding="utf-8", errors="replace") as file:
        file.seek(start)
        return file.read()


def _backend(compiled: Compiled) -> CMakeBackend:
    assert isinstance(compiled.backend, CMakeBackend)
    return compiled.backend


def _destdir(plan: Plan) -> str:
    return plan.environ.get("DESTDIR", "")


def _prefix(plan: Plan) -> PurePosixPath | None:
    return plan.settings.prefix or (_DEFAULT_PREFIX if _destdir(plan) else None)
