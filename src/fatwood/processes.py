"""Starts child processes so that none outlives fatwood, even after `kill -9`."""

import contextlib
import functools
import itertools
import os
import secrets
import subprocess
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import CancelledError
from pathlib import Path
from typing import Any

import psutil

Argv = Sequence[str | Path]

_POLL_SECONDS = 0.1


@functools.cache
def _guard() -> tuple[str, subprocess.Popen[bytes]]:
    """Start the process that, once we are gone, kills all that carry the returned variable."""
    marker = f"_FATWOOD_CHILD_{secrets.token_hex(8)}"
    script = Path(__file__).with_name("guard.py")
    return marker, subprocess.Popen(
        [sys.executable, "-I", "-S", script, marker],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )


def guarded(env: Mapping[str, str] | None = None) -> dict[str, str]:
    """`env` (by default our own), marked so that a child started with it dies with us."""
    return {**(os.environ if env is None else env), _guard()[0]: "1"}


def process_tree(pid: int) -> list[psutil.Process]:
    try:
        root = psutil.Process(pid)
        return [root, *root.children(recursive=True)]
    except psutil.NoSuchProcess:
        return []


def kill_tree(pid: int) -> None:
    for process in process_tree(pid):
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()


@contextlib.contextmanager
def started(
    argv: Argv, *, env: Mapping[str, str] | None = None, **options: Any
) -> Iterator[subprocess.Popen[Any]]:
    """Run a command for the length of the block; leaving early kills it and its children."""
    options.setdefault("stdin", subprocess.DEVNULL)
    with subprocess.Popen(argv, env=guarded(env), **options) as process:
        try:
            yield process
        finally:
            if process.poll() is None:
                kill_tree(process.pid)


def run(
    argv: Argv,
    *,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
    stdin: str = "",
    timeout_seconds: float | None = None,
    stop: threading.Event | None = None,
) -> subprocess.CompletedProcess[str]:
    """Run a command to its end and capture its output. The caller judges the exit status.

    Ctrl-C reaches only the main thread, so another passes `stop`, and gets CancelledError.
    """
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with started(argv, env=env, cwd=cwd, encoding="utf-8", errors="replace", **pipes) as process:
        stdout, stderr = _communicate(process, stdin, timeout_seconds, stop or threading.Event())
    return subprocess.CompletedProcess(argv, process.returncode, stdout, stderr)


def _communicate(
    process: subprocess.Popen[str], stdin: str, seconds: float | None, stop: threading.Event
) -> tuple[str, str]:
    """Polls are counted, so that the time for which fatwood was suspended is not."""
    for polls in itertools.count():
        if stop.is_set():
            break
        if seconds is not None and polls * _POLL_SECONDS >= seconds:
            raise subprocess.TimeoutExpired(process.args, seconds)
        with contextlib.suppress(subprocess.TimeoutExpired):
            return process.communicate(None if polls else stdin, _POLL_SECONDS)
    raise CancelledError
