"""The record of the last build that compiled anything, which `fatwood report` shows."""

import time

import msgspec

from fatwood.build.workspace import logs_folder
from fatwood.engine.engine import Engine
from fatwood.engine.executor import Attempt
from fatwood.engine.paths import SOURCE
from fatwood.errors import InputError
from fatwood.folders import appearing


class Run(msgspec.Struct, frozen=True):
    """One try of a step. Times are seconds since the build began."""

    start: float
    end: float
    cpu_seconds: float
    peak_bytes: int
    worker: str = ""  # of the cluster
    sent_bytes: int = 0
    received_bytes: int = 0


class StepHistory(msgspec.Struct, frozen=True):
    source: str
    tool: str
    variant: str
    state: str  # cached, ran or failed
    miss: str
    runs: list[Run]  # more than one if it was stopped or killed


class History(msgspec.Struct, frozen=True):
    title: str
    ended: float  # Unix time
    seconds: float
    cores: int
    memory_limit_bytes: int
    memory: list[tuple[float, int]]
    steps: list[StepHistory]


def save_history(engine: Engine, title: str) -> None:
    executor, records = engine.shared.executor, engine.shared.journal.finished()
    if not records:
        return
    began = executor.memory_curve[0][0]
    steps = [
        StepHistory(
            record.source.removeprefix(f"{SOURCE}/"),
            record.tool,
            record.variant,
            record.state,
            record.miss.replace(f"{SOURCE}/", ""),
            [_run(attempt, began) for attempt in record.attempts],
        )
        for record in records
    ]
    curve = [(round(at - began, 2), size) for at, size in executor.memory_curve]
    seconds, limit_bytes = time.monotonic() - began, executor.scheduler.memory_bytes
    history = History(title, time.time(), seconds, engine.cores, limit_bytes, curve, steps)
    with appearing(logs_folder() / "last-build.json") as partial:
        partial.write_bytes(msgspec.json.encode(history))


def _run(attempt: Attempt, began: float) -> Run:
    times = attempt.started - began, attempt.ended - began, attempt.cpu_seconds
    moved = attempt.sent_bytes, attempt.received_bytes
    return Run(*times, attempt.peak_bytes, attempt.worker, *moved)


def load_history() -> History:
    try:
        return msgspec.json.decode((logs_folder() / "last-build.json").read_bytes(), type=History)
    except (FileNotFoundError, msgspec.DecodeError) as error:
        fix = "Run `fatwood build` or `fatwood run` first, with the same `FATWOOD_CACHE`."
        raise InputError.of("no-build", "The cache holds no record of a build", fix) from error
