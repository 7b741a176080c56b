"""Compiles one plan on the engine: a private copy, its requirements, a rehearsal, the real run."""

import contextlib
import tempfile
import threading
from collections.abc import Iterator, Mapping
from concurrent.futures import CancelledError
from dataclasses import dataclass, field, replace
from pathlib import Path

from fatwood.build.backend import Backend, BackendFailedError
from fatwood.build.cmake import CMakeBackend
from fatwood.build.environment import project_environment, with_overlay, with_shims
from fatwood.build.mends import mended
from fatwood.build.needs import (
    drives_own_jobs,
    requirement_notes,
    undeclared_requirements,
    usual_runtime_overlay,
)
from fatwood.build.plan import Plan, Say
from fatwood.build.repairs import first_repairs
from fatwood.diagnose.explain import explain_log
from fatwood.engine.costs import Hint
from fatwood.engine.engine import Engine
from fatwood.engine.project import Compilers, Observations, Project
from fatwood.engine.repairs import Repairs
from fatwood.engine.session import Mode, Session
from fatwood.errors import BuildError, FatwoodError, RefusedError
from fatwood.findings import Evidence, Finding, facts, has_error
from fatwood.machine.environments import build_overlay, torch_requirements
from fatwood.recipes.edits import apply_edits
from fatwood.recipes.patches import apply_patches
from fatwood.recipes.project import project_git_url
from fatwood.recipes.sources import unpack_source
from fatwood.recipes.submodules import add_submodules
from fatwood.toolchain.model import Toolchain
from fatwood.toolchain.rocm import needs_rocm_torch


@dataclass(frozen=True)
class Compiled:
    product: Path  # a wheel, or the folder that a library was installed in
    findings: tuple[Finding, ...]
    seen: Observations
    backend: Backend
    env: Mapping[str, str]  # without the shims


@dataclass
class Compilation:
    plan: Plan
    toolchain: Toolchain
    libraries: Mapping[str, Path]
    engine: Engine
    folder: Path
    log: Path
    say: Say
    stop: threading.Event
    env: dict[str, str] = field(init=False)
    notes: list[Finding] = field(init=False)
    repairs: Repairs = field(init=False)

    def __post_init__(self) -> None:
        self.env, self.notes = project_environment(
            self.plan, self.toolchain, self.plan.source.project, [*self.libraries.values()]
        )
        self.repairs = first_repairs(self.plan, self.toolchain, self.env)

    def run(self) -> Compiled:
        while True:
            try:
                return self._try()
            except BuildError as error:
                if not (mend := mended(self.repairs, error.findings[0], self.notes)):
                    raise
                self.repairs, note = mend
                self.notes.append(note)
                self.say(note.summary)
                # Or the old error would be taken for the cause of a new one.
                self.log.write_text("")

    def _try(self) -> Compiled:
        backend = self._copy("source", self.log, self.stop)
        with (
            self.engine.session(self._project(backend)) as session,
            self._explaining(backend, session.seen),
        ):
            env = self._on_engine(session)
            overlay = self._overlay(backend, env)
            with self._rehearsal(backend, overlay) as rehearsal:

                def rehearse_if_useful() -> None:
                    # One extension under ninja shows all its calls at once.
                    if not rehearsal.ident and any(backend.told("is_serial")):
                        rehearsal.start()

                product = backend.build(self._with(env, overlay), overlay, rehearse_if_useful)
        findings = (*self.notes, *self._hook_notes(backend), *session.seen.findings)
        return Compiled(product, findings, session.seen, backend, self._with(self.env, overlay))

    def foresee(self) -> tuple[Finding, ...]:
        """Enter the build's steps in the engine's journal, and compile nothing."""
        backend = self._copy("source", self.log, self.stop)
        with self.engine.session(self._project(backend), Mode.FORESEE) as session:
            env = self._on_engine(session)
            try:
                with self._explaining(backend, session.seen):
                    overlay = self._overlay(backend, env)
                    backend.build_wheel(self._with(env, overlay), overlay)
            except BuildError:
                if not session.seen.calls:  # Later on, a placeholder may be to blame.
                    raise
        return (*self.notes, *self._hook_notes(backend), *session.seen.findings)

    def fetch(self) -> None:
        """Download the build requirements, which is all that provisioning has left."""
        backend = self._copy("source", self.log, self.stop)
        with (
            self.engine.session(self._project(backend), Mode.FORESEE) as session,
            self._explaining(backend, session.seen),
        ):
            self._overlay(backend, self._on_engine(session))
        if self.plan.cmake and not self.plan.source.library:  # Its check will import it.
            usual_runtime_overlay(self.plan.source.name, self.plan.target, self.say)

    def _copy(self, name: str, log: Path, stop: threading.Event) -> Backend:
        tree = Path(tempfile.mkdtemp(dir=self.folder), name)
        project = unpack_source(self.plan.source, tree)
        add_submodules(project, self.plan.resolved.submodules, self.say)
        apply_patches(project, self.plan.resolved.patches)
        apply_edits(project, self.plan.resolved.edits)
        apply_patches(project, self.plan.settings.patch)
        if cmake := self.plan.cmake:
            own = (cmake, self.toolchain, self.libraries, self.engine.shared.journal.announce)
            return CMakeBackend(self.plan, tree, project, log, stop, *own)
        return Backend(self.plan, tree, project, log, stop)

    def _project(self, backend: Backend) -> Project:
        plan, toolchain = self.plan, self.toolchain
        costs = plan.resolved.costs
        return Project(
            name=plan.source.name,
            compilers=compilers_of(toolchain, self.env, *self.libraries.values()),
            tree=backend.tree,
            repairs=self.repairs,
            hints=tuple(Hint(cost.files, cost.seconds, cost.memory_bytes) for cost in costs),
            exact=plan.settings.exact,
            keeps_witnesses=not plan.cmake,  # What CMake builds is never reused whole.
        )

    def _overlay(self, backend: Backend, env: Mapping[str, str]) -> Path:
        target = self.plan.target
        wanted = {*backend.declared_requirements(), *self.plan.resolved.build_requires}
        wanted |= undeclared_requirements(backend.project)
        self.notes += requirement_notes(backend.project)
        overlay = build_overlay(target, sorted(wanted), self.say)
        if further := backend.further_requirements(self._with(env, overlay), overlay):
            overlay = build_overlay(target, sorted(wanted | further), self.say)
        if self.plan.cmake:
            return overlay
        asked = torch_requirements(target, sorted(wanted | further))
        version = self.plan.torch.version
        if not asked or not all(one.specifier.contains(version, prereleases=True) for one in asked):
            stated = (
                f"asks for {asked[0]}" if asked else "does not say that it needs torch to build"
            )
            summary = (
                f"{self.plan.source.name} {stated}; built against the target's torch {version}"
            )
            self.notes.append(Finding("torch-missing-in-build-isolation", "note", summary))
        return overlay

    def _on_engine(self, session: Session) -> dict[str, str]:
        is_open_ended = not self.plan.cmake and drives_own_jobs(self.plan.source.project)
        jobs = self.engine.all_cores + 2 if is_open_ended else self.engine.open_calls
        return with_shims(self.env, session.shims, jobs)

    def _with(self, env: Mapping[str, str], overlay: Path) -> dict[str, str]:
        return with_overlay(env, overlay, self.folder / "bin")

    @contextlib.contextmanager
    def _rehearsal(self, real: Backend, overlay: Path) -> Iterator[threading.Thread]:
        """A thread that, if started, runs the build in a second copy to compile ahead of it."""
        over = threading.Event()

        def rehearse() -> None:
            with contextlib.suppress(BackendFailedError, CancelledError, FatwoodError, OSError):
                backend = self._copy("rehearsal", self.folder / "rehearsal.log", over)
                with self.engine.session(
                    self._project(backend), Mode.PREFETCH, real.tree
                ) as session:
                    env = self._on_engine(session)
                    with contextlib.suppress(BackendFailedError):
                        backend.build_wheel(self._with(env, overlay), overlay)
                    over.wait()

        thread = threading.Thread(target=rehearse, daemon=True)
        try:
            yield thread
        finally:
            over.set()
            if thread.ident:
                thread.join()

    @contextlib.contextmanager
    def _explaining(self, backend: Backend, seen: Observations) -> Iterator[None]:
        try:
            yield
        except BackendFailedError as error:
            if missing := [path for paths in backend.told("missing") for path in paths]:
                raise RefusedError([self._missing_sources(backend, missing)]) from error
            if backend.told("needs_rocm_torch"):
                raise RefusedError([needs_rocm_torch(self.plan.source.name)]) from error
            known = [finding for finding in seen.findings if finding.severity == "error"]
            findings = known or [self._relative(f, backend) for f in explain_log(self.log)]
            if not has_error(findings):
                summary = f"The build of {self.plan.source.name} failed"
                findings.insert(
                    0, Finding("unknown", "error", summary, facts(*filter(None, [str(error)])))
                )
            log = Finding("build-log", "note", f"The full log is {self.log}")
            raise BuildError([*findings, log]) from error

    def _relative(self, finding: Finding, backend: Backend) -> Finding:
        """The copy is about to go, so name files as they are known in the project."""
        prefix = f"{backend.project}/"
        evidence = tuple(
            Evidence(one.line, one.text.replace(prefix, "")) for one in finding.evidence
        )
        return replace(finding, summary=finding.summary.replace(prefix, ""), evidence=evidence)

    def _missing_sources(self, backend: Backend, missing: list[str]) -> Finding:
        recipe = self.plan.recipe
        url = (recipe and recipe.git) or project_git_url(backend.project)
        spec = f"git+{url.removeprefix('git+')}" if url else "git+URL"
        return Finding(
            "missing-sources",
            "error",
            f"{self.plan.source.origin} lacks source files that its setup.py compiles",
            facts(*(f"missing: {path}" for path in missing[:5])),
            f"Build it from its repository: `fatwood build {spec}`.",
        )

    def _hook_notes(self, backend: Backend) -> Iterator[Finding]:
        if (asked := sorted(set(backend.told("asked")))) and self.plan.archs:
            summary = f"Showed setup.py the target GPUs, as it asks {' and '.join(asked)}"
            yield Finding("target-gpus-shown", "note", summary)
        if any(backend.told("is_serial")):
            summary = "Compiled all files side by side, where the project takes them in turn"
            yield Finding("serial-build-spread", "note", summary)


def compilers_of(toolchain: Toolchain, env: Mapping[str, str], *more_folders: Path) -> Compilers:
    folders = (*toolchain.folders, *more_folders)
    cc, cxx = toolchain.cc, toolchain.cxx
    return Compilers(cc, cxx, toolchain.cuda_home, folders, env["PATH"], toolchain.hip)
