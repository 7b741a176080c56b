"""Puts any command that compiles on the engine. It keeps its own architectures and status."""

import os
import re
import shutil
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from fatwood.artifacts.files import read_text
from fatwood.build.compilation import compilers_of
from fatwood.build.environment import arch_variables, joined, with_shims
from fatwood.build.plan import Say, require_linux
from fatwood.build.running import running_engine
from fatwood.build.settings import Settings
from fatwood.build.targets import probe_request, with_targets
from fatwood.build.workspace import plain_folder
from fatwood.engine.journal import Steps
from fatwood.engine.project import Project
from fatwood.engine.repairs import Repairs
from fatwood.engine.shims import LAUNCHER_VARIABLES
from fatwood.errors import InputError
from fatwood.findings import Finding, worst_first
from fatwood.folders import home_folder
from fatwood.machine.target import active_python, probe_target
from fatwood.processes import run, started
from fatwood.toolchain.choose import choose_toolchain
from fatwood.toolchain.model import Toolchain
from fatwood.toolchain.provision import provision_toolchain


@dataclass(frozen=True)
class CommandResult:
    status: int
    findings: tuple[Finding, ...]
    steps: Steps
    peak_memory_bytes: int


def run_command(
    command: Sequence[str], settings: Settings, say: Say, *, retarget: bool, keep_stdout: bool
) -> CommandResult:
    """With `retarget`, the architectures of the settings replace the command's own."""
    require_linux()
    env = {**os.environ, **settings.env}
    if not (program := shutil.which(command[0], path=env.get("PATH"))):
        summary = f"`{command[0]}` is not a program that can be run"
        raise InputError.of("bad-command", summary, "Write it as in `fatwood run -- pip install .`")
    toolchain, findings = _toolchain(Path(program), settings, env, say, retarget)
    archs = toolchain.archs if retarget else ()
    env |= {**toolchain.env, **arch_variables(archs), "PATH": joined(*toolchain.path, env["PATH"])}
    project = Project(
        name=str(Path.cwd()),
        compilers=compilers_of(toolchain, env),
        repairs=Repairs(archs, link_flags=toolchain.link_flags),
        exact=settings.exact,
    )
    shims = plain_folder(home_folder() / "shims")
    with (
        running_engine(settings, Path(program).name, say) as engine,
        engine.session(project, lasting_shims=shims) as session,
    ):
        env = with_shims(env, session.shims, engine.open_calls)
        # A build folder from before may name compilers that are not ours, so no flood of jobs.
        env["CMAKE_BUILD_PARALLEL_LEVEL"] = str(engine.all_cores + 2)
        findings += _adopt_cmake_folder(command, env)
        with started(
            command, env=env, stdin=None, stdout=None if keep_stdout else sys.stderr
        ) as process:
            status = process.wait()
    return CommandResult(
        status if status >= 0 else 128 - status,
        worst_first([*session.seen.findings, *engine.findings, *findings]),
        engine.shared.journal.steps(),
        engine.shared.executor.peak_bytes,
    )


def _toolchain(
    program: Path, settings: Settings, env: Mapping[str, str], say: Say, retarget: bool
) -> tuple[Toolchain, list[Finding]]:
    """For the torch that the command is likely to use. With none, PATH gives nvcc and hipcc."""
    beside = (
        [program.with_name("python")] if (program.parent.parent / "pyvenv.cfg").exists() else []
    )
    own = [path for path in [Path(".venv/bin/python")] if program.name == "uv" and path.exists()]
    pythons: list[Path | str] = [*settings.python, *beside, *own, active_python(env)]
    target = probe_target(pythons[0])
    request = replace(probe_request(settings, target, env), manylinux=False)
    has_gpu_torch = target.torch and target.torch.vendor and not settings.cpu
    if retarget:
        request = with_targets(request, settings)
    elif not (settings.cuda or settings.rocm or has_gpu_torch):
        request = replace(request, archs=())
    plan = choose_toolchain(request)
    return provision_toolchain(plan, say), [f for f in plan.findings if f.severity == "note"]


def _adopt_cmake_folder(command: Sequence[str], env: Mapping[str, str]) -> list[Finding]:
    """CMake keeps the compilers that it first found, so an older folder needs a launcher."""
    if Path(command[0]).name != "cmake" or command[1:2] != ["--build"] or len(command) < 3:
        return []
    cache = read_text(Path(command[2], "CMakeCache.txt"))
    if not cache or re.search(r"(?m)^CMAKE_\w+_COMPILER_LAUNCHER:\w+=.", cache):
        return []
    run(
        [command[0], *(f"-D{name}={env[name]}" for name in LAUNCHER_VARIABLES), command[2]], env=env
    )
    summary = f"Set a compiler launcher in {command[2]}; outside `fatwood run` it does nothing"
    return [Finding("cmake-launcher-set", "note", summary)]
