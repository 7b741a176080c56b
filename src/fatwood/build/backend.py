"""Drives a project's PEP 517 backend in the target's Python, under the hook."""

import json
import os
import re
import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyproject_hooks
from build import BuildBackendException, BuildException, ProjectBuilder

from fatwood.artifacts.files import read_text
from fatwood.build.plan import Plan
from fatwood.diagnose.redact import MASK, redact
from fatwood.errors import InputError
from fatwood.processes import started

_POLL_SECONDS = 0.05

# pyproject-hooks would repeat the backend's warnings in our process.
warnings.filterwarnings("ignore", category=pyproject_hooks.BuildBackendWarning)


class BackendFailedError(Exception):
    """The log says why."""


@dataclass
class Backend:
    plan: Plan
    tree: Path
    project: Path
    log: Path
    stop: threading.Event  # once set, the backend is killed and CancelledError raised

    @property
    def events(self) -> list[dict[str, Any]]:
        """What the hook has told so far."""
        self._events_file.touch()
        text = self._events_file.read_text(encoding="utf-8")
        return [json.loads(line) for line in text.splitlines(keepends=True) if line.endswith("\n")]

    def told(self, name: str) -> list[Any]:
        return [event[name] for event in self.events if name in event]

    def declared_requirements(self) -> set[str]:
        return self._builder(lambda *_, **__: None).build_system_requires

    def further_requirements(self, env: Mapping[str, str], overlay: Path) -> set[str]:
        builder = self._builder(self._runner(env, overlay, lambda: None))
        texts = "".join(read_text(self.project / name) for name in ("setup.py", "setup.cfg"))
        backend = re.search(
            r"build-backend\s*=\s*.(\w+)", read_text(self.project / "pyproject.toml")
        )
        if (not backend or backend[1] == "setuptools") and "setup_requires" not in texts:
            return set()  # Asking would import torch once more, which takes seconds.
        return _calling(lambda: builder.get_requires_for_build("wheel"))

    def build(
        self, env: Mapping[str, str], overlay: Path, meanwhile: Callable[[], None] = lambda: None
    ) -> Path:
        return self.build_wheel(env, overlay, meanwhile)

    def build_wheel(
        self,
        env: Mapping[str, str],
        overlay: Path,
        meanwhile: Callable[[], None] = lambda: None,
        settings: Mapping[str, str] | None = None,
    ) -> Path:
        builder = self._builder(self._runner(env, overlay, meanwhile))
        return Path(_calling(lambda: builder.build("wheel", f"{self.tree}-wheel", settings)))

    def run(
        self,
        argv: Sequence[str],
        env: Mapping[str, str],
        cwd: Path | str,
        meanwhile: Callable[[], None] = lambda: None,
    ) -> None:
        """Run a part of the build, with its output in the log."""
        full = {**env, "PWD": str(cwd), "PYTHONUNBUFFERED": "1"}
        # The thread owns its end of the pipe, which a daemon left behind may hold open.
        reading, writing = os.pipe()
        errors: list[OSError] = []
        copying = threading.Thread(target=self._log, args=(reading, env, errors), daemon=True)
        copying.start()
        with (
            open(writing, "wb") as pipe,
            started(argv, env=full, cwd=cwd, stdout=pipe, stderr=pipe) as process,
        ):
            while process.poll() is None:
                if self.stop.wait(_POLL_SECONDS):
                    raise CancelledError
                meanwhile()
        copying.join(timeout=5)
        if errors:  # Most likely the disk is full, which the log then cannot tell.
            raise errors[0]
        if process.returncode:
            raise BackendFailedError

    @property
    def _events_file(self) -> Path:
        return Path(f"{self.tree}-events")

    def _builder(self, runner: Callable[..., None]) -> ProjectBuilder:
        try:
            return ProjectBuilder(self.project, str(self.plan.target.python), runner)
        except BuildException as error:
            summary = f"{self.plan.source.name} cannot be built: {error}"
            raise InputError.of("not-a-project", summary, "Correct its pyproject.toml.") from error

    def _runner(
        self, env: Mapping[str, str], overlay: Path, meanwhile: Callable[[], None]
    ) -> Callable[..., None]:
        order = {
            "tree": str(self.tree),
            "events": str(self._events_file),
            "overlay": str(overlay),
            "gpus": _shown_gpus(self.plan),
            "skip_files": self.plan.resolved.skip_files,
            "exact": self.plan.settings.exact,
        }

        def run(command: Sequence[str], cwd: str, extra_environ: Mapping[str, str] | None) -> None:
            argv = [
                command[0],
                str(Path(__file__).with_name("hook.py")),
                json.dumps(order),
                *command[1:],
            ]
            self.run(argv, {**env, **(extra_environ or {})}, cwd, meanwhile)

        return run

    def _log(self, descriptor: int, env: Mapping[str, str], errors: list[OSError]) -> None:
        secrets = [re.escape(env[name]) for name in env if redact(f"{name}=text") != f"{name}=text"]
        values = re.compile("|".join([*(one for one in secrets if len(one) > 5), "(?!)"]))
        try:
            with (
                open(descriptor, encoding="utf-8", errors="replace") as lines,
                self.log.open("a", encoding="utf-8", buffering=1) as log,
            ):
                log.writelines(redact(values.sub(MASK, line)) for line in lines)
        except OSError as error:
            errors.append(error)


def _shown_gpus(plan: Plan) -> list[dict[str, object]]:
    """One for each target: what we know of it, and the index of such a GPU here, if any."""
    own = [gpu for gpu in plan.gpus if any(a.vendor == gpu.arch.vendor for a in plan.archs)]
    here = {gpu.arch: index for index, gpu in enumerate(own)}
    return [
        {"name": str(chip), "major": chip.major, "minor": chip.minor, "index": here.get(chip)}
        for chip in sorted({arch.chip for arch in plan.archs})
    ]


def _calling[T](hook: Callable[[], T]) -> T:
    try:
        return hook()
    except BuildBackendException as error:
        if isinstance(error.exception, CancelledError | BackendFailedError):
            raise error.exception from None
        raise BackendFailedError(error) from error
