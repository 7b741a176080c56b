"""Drives docker or podman. Knows nothing of what runs in the container."""

import contextlib
import csv
import ctypes
import functools
import io
import json
import os
import secrets
import shlex
import signal
import subprocess
import tempfile
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from fatwood.diagnose.redact import redact
from fatwood.errors import BuildError, InputError, RefusedError
from fatwood.machine.resources import format_size
from fatwood.processes import Argv
from fatwood.toolchain.programs import find_program
from fatwood.toolchain.store import digest

RUNTIME_FAILED = 125  # the status of `run` when no container could start

_PROXIES = ("http_proxy", "https_proxy", "no_proxy", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY")
_ANSWER_SECONDS = 60
_GRACE_SECONDS = 10
_PR_SET_PDEATHSIG = 1


@dataclass(frozen=True)
class Runtime:
    program: Path
    rootless: bool
    options: tuple[str, ...]  # the user's, for both `build` and `run`
    run_options: tuple[str, ...]

    def __str__(self) -> str:
        return self.program.name


@dataclass(frozen=True)
class Mount:
    source: Path
    target: Path
    writable: bool = False


@dataclass(frozen=True)
class Container:
    """All that starting one takes, but for the command."""

    runtime: Runtime
    image: str
    memory_bytes: int
    offline: bool
    mounts: tuple[Mount, ...] = ()


def find_runtime(environ: Mapping[str, str]) -> Runtime:
    """The first of docker and podman that answers. Raises RefusedError if none does."""
    options = _words(environ, "FATWOOD_CONTAINER_OPTIONS")
    run_options = _words(environ, "FATWOOD_CONTAINER_RUN_OPTIONS")
    problems = []
    chosen = environ.get("FATWOOD_CONTAINER_PROGRAM")
    for name in [chosen] if chosen else ["docker", "podman"]:
        if not (program := find_program(name, environ)):
            problems.append(f"{name} is not installed")
            continue
        try:
            return Runtime(program, _is_rootless(program), options, run_options)
        except (OSError, ValueError, subprocess.TimeoutExpired) as error:
            problems.append(redact(f"{name} does not answer: {error}")[:300])
    raise RefusedError.of(
        "no-container-runtime",
        "A container build needs docker or podman, and neither works here",
        "Install podman or start docker's daemon, or build with `--native`.",
        *problems,
    )


def _words(environ: Mapping[str, str], variable: str) -> tuple[str, ...]:
    try:
        return tuple(shlex.split(environ.get(variable, "")))
    except ValueError as error:
        summary = f"{variable} cannot be read: {error}"
        raise InputError.of("bad-setting", summary, "Quote it as in a shell.") from error


def _is_rootless(program: Path) -> bool:
    done = _call(program, "info", "--format", "{{json .}}", seconds=_ANSWER_SECONDS)
    if done.returncode:
        raise ValueError(done.stderr.strip().rpartition("\n")[2])
    info = json.loads(done.stdout)
    if errors := info.get("ServerErrors"):  # docker's client can exit 0 without its daemon.
        raise ValueError(errors[0])
    if "host" in info:  # podman, by whichever name
        return bool(info["host"]["security"]["rootless"])
    return "name=rootless" in (info.get("SecurityOptions") or ())


def image_name(dockerfile: str) -> str:
    return f"localhost/fatwood-builder:{digest(dockerfile)}"


def has_image(runtime: Runtime, image: str) -> bool:
    return not _call(runtime.program, "image", "inspect", image).returncode


def build_image(container: Container, dockerfile: str) -> None:
    """Make the container's image. The runtime's own cache serves the layers that it has."""
    with tempfile.TemporaryDirectory(prefix="fatwood-") as folder, tempfile.TemporaryFile() as log:
        Path(folder, "Dockerfile").write_text(dockerfile, encoding="utf-8")
        argv: Argv = [container.runtime.program, "build", "--force-rm", *_limits(container)]
        # Given no value, they come from the environment, and stay out of the image.
        argv = [*argv, *(f"--build-arg={name}" for name in _PROXIES if name in os.environ)]
        argv = [*argv, "--tag", container.image, folder]
        with _child(argv, stdout=log, stderr=log, preexec_fn=_ending_with_us()) as process:
            try:
                status = process.wait()
            finally:
                process.terminate()  # Unlike a kill, this lets it remove its working container.
                _wait_briefly(process)
        if status:
            raise BuildError.of(
                "container-failed",
                f"{container.runtime} could not build the image",
                "Check the name given to `--image`, and that containers reach the network.",
                *_last_lines(log),
            )


@contextlib.contextmanager
def running(
    container: Container, command: Argv, env: Mapping[str, str], **streams: Any
) -> Iterator[subprocess.Popen[bytes]]:
    """Run a command that ends when its stdin does, as it will even if fatwood is killed.

    `env` shows in the list of processes, so it is no place for a secret.
    """
    runtime, name = container.runtime, f"fatwood-{secrets.token_hex(6)}"
    # Without root, the container's root is the user.
    user = "0:0" if runtime.rootless else f"{os.getuid()}:{os.getgid()}"
    argv: Argv = [
        *(runtime.program, "run", "--rm", "--interactive", "--pull=never", f"--name={name}"),
        *(f"--user={user}", "--workdir=/", "--pids-limit=-1"),
        "--security-opt=label=disable",  # SELinux would refuse the mounts, or relabel them.
        *(f"--mount={_mount_option(mount)}" for mount in _outermost(container.mounts)),
        *(f"--env={variable}={value}" for variable, value in env.items()),
        *_limits(container),
        *runtime.run_options,
        *(f"--entrypoint={command[0]}", container.image, *command[1:]),
    ]
    with _child(argv, stdin=subprocess.PIPE, **streams) as process:
        assert process.stdin
        try:
            yield process
        finally:
            try:
                with contextlib.suppress(BrokenPipeError):
                    process.stdin.close()
                _wait_briefly(process)
            finally:
                if process.poll() != 0:
                    _call(runtime.program, "rm", "--force", name)


def failure(container: Container, status: int, log: IO[bytes]) -> BuildError:
    if status == 128 + signal.SIGKILL:
        limit = format_size(container.memory_bytes)
        summary = f"The container was killed, probably for using more than {limit} of memory"
        return BuildError.of("out-of-memory", summary, "Raise `--memory`, and run it again.")
    return BuildError.of(
        "container-failed",
        f"The container ended with status {status} before the build did",
        f"Use an image with glibc for this CPU, and a {container.runtime} on this machine.",
        *_last_lines(log),
    )


def _last_lines(log: IO[bytes]) -> list[str]:
    log.seek(0)
    lines = redact(log.read().decode(errors="replace")).splitlines()
    return [line[:300] for line in lines if line.strip()][-5:]


@contextlib.contextmanager
def _child(argv: Argv, **options: Any) -> Iterator[subprocess.Popen[Any]]:
    """It has no terminal, so it can neither ask a question nor get Ctrl-C behind our back.

    It is not guarded as other children are: podman's helpers inherit its environment, and they
    must outlive us, to remove the container and to hold a rootless user's namespace.
    """
    options.setdefault("stdin", subprocess.DEVNULL)
    with subprocess.Popen(argv, start_new_session=True, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def _call(*argv: str | Path, seconds: float | None = None) -> subprocess.CompletedProcess[str]:
    pipes = dict.fromkeys(("stdout", "stderr"), subprocess.PIPE)
    with _child(argv, encoding="utf-8", errors="replace", **pipes) as process:
        stdout, stderr = process.communicate(timeout=seconds)
    return subprocess.CompletedProcess(argv, process.returncode, stdout, stderr)


def _ending_with_us() -> Callable[[], object]:
    """For `preexec_fn`: the kernel sends SIGTERM when fatwood ends, however it does."""
    return functools.partial(ctypes.CDLL(None).prctl, _PR_SET_PDEATHSIG, int(signal.SIGTERM))


def _wait_briefly(process: subprocess.Popen[bytes]) -> None:
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(_GRACE_SECONDS)


def _limits(container: Container) -> Sequence[str]:
    options, size = container.runtime.options, container.memory_bytes
    cut_off = container.offline and not any(option.startswith("--net") for option in options)
    network = ["--network=none"] if cut_off else []
    return [f"--memory={size}", f"--memory-swap={size}", *network, *options]


def _outermost(mounts: Collection[Mount]) -> list[Mount]:
    """Leave out each mount that another one provides, with as much access."""

    def provides(outer: Mount, inner: Mount) -> bool:
        return (
            outer != inner
            and outer.writable >= inner.writable
            and inner.target.is_relative_to(outer.target)
            and outer.source / inner.target.relative_to(outer.target) == inner.source
        )

    needed = {mount for mount in mounts if not any(provides(other, mount) for other in mounts)}
    return sorted(needed, key=lambda mount: mount.target)


def _mount_option(mount: Mount) -> str:
    """Both runtimes read it as a line of CSV, so a path may hold commas and colons."""
    fields = ["type=bind", f"source={mount.source}", f"target={mount.target}"]
    line = io.StringIO()
    csv.writer(line).writerow(fields if mount.writable else [*fields, "readonly"])
    return line.getvalue().removesuffix("\r\n")
