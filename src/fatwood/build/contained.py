"""The container's side of a build, and what the two sides say to each other.

The request comes on stdin, so that no secret shows in a command line or lands on a disk. The
answers go to stdout as JSON, never as pickles: the host must not run what a container wrote.
"""

import os
import pickle
import signal
import sys
import threading
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from fatwood.build.pipeline import BuildResult, run_build
from fatwood.build.preview import Preview, preview_build
from fatwood.build.running import Watcher
from fatwood.build.settings import Settings
from fatwood.engine.journal import Progress
from fatwood.errors import INTERRUPTED, BuildError, FatwoodError, InputError, RefusedError
from fatwood.findings import Finding


@dataclass(frozen=True)
class Request:
    specs: tuple[str, ...]
    settings: Settings
    variables: Mapping[str, str]
    dry_run: bool


@dataclass(frozen=True)
class Answer:
    """One line of the container's output. One of its fields is set."""

    message: str | None = None
    progress: Progress | None = None
    result: BuildResult | None = None
    preview: Preview | None = None
    error: FatwoodError | None = None


def parse_answer(line: bytes) -> Answer:
    return msgspec.json.decode(line, type=Answer, dec_hook=_from_json)


def main() -> None:
    request: Request = pickle.load(sys.stdin.buffer)
    os.environ.update(request.variables)
    answers, lock = os.fdopen(os.dup(1), "wb"), threading.Lock()
    os.dup2(2, 1)  # Whatever else is printed must stay out of the answers.

    def send(answer: Answer) -> None:
        with lock:
            answers.write(msgspec.json.encode(answer, enc_hook=_to_json) + b"\n")
            answers.flush()

    # A container's first process gets only the signals that it has a handler for.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    threading.Thread(target=_stop_with_the_host, daemon=True).start()
    watcher = Watcher(lambda text: send(Answer(text)), lambda now: send(Answer(progress=now)))
    try:
        send(_serve(request, watcher))
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)


def _serve(request: Request, watcher: Watcher) -> Answer:
    try:
        if request.dry_run:
            return Answer(preview=preview_build(request.specs, request.settings, watcher))
        return Answer(result=run_build(request.specs, request.settings, watcher))
    except FatwoodError as error:
        return Answer(error=error)
    except OSError as error:
        return Answer(error=BuildError.from_os_error(error))


def _stop_with_the_host() -> None:
    os.read(0, 1)
    signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)


def _to_json(value: object) -> object:
    return (value.exit_status, value.findings) if isinstance(value, FatwoodError) else str(value)


def _from_json(kind: type, value: Any) -> object:
    if kind is FatwoodError:
        status, findings = msgspec.convert(value, tuple[int, tuple[Finding, ...]])
        known = {error.exit_status: error for error in (InputError, RefusedError)}
        return known.get(status, BuildError)(findings)
    return Path(value) if kind is Path else value
