"""What the engine has done and still has to do: the source of progress, counts and reports."""

import statistics
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from fatwood.engine.executor import Attempt
from fatwood.engine.steps import Tool


@dataclass(eq=False)
class StepRecord:
    source: str
    tool: Tool
    variant: str
    predicted_seconds: float
    predicted_bytes: int
    state: Literal["pending", "cached", "ran", "failed"] = "pending"
    key: str = ""
    threads: int = 1
    miss: str = ""  # why the cache did not have it
    attempts: list[Attempt] = field(default_factory=list)

    @property
    def seconds_left(self) -> float:
        if not self.attempts or self.attempts[-1].ended:
            return self.predicted_seconds
        spent = time.monotonic() - self.attempts[-1].started
        return max(self.predicted_seconds - spent, spent / 4)


@dataclass(frozen=True)
class Steps:
    total: int = 0
    cached: int = 0
    remote: int = 0
    retried: int = 0


@dataclass(frozen=True)
class Progress:
    done: int
    total: int
    memory_bytes: int
    seconds_left: float


class Journal:
    """Holds each piece of work once, although a rehearsal and the real build both ask for it."""

    def __init__(self) -> None:
        self._planned: dict[StepRecord, str] = {}  # with the name of its call
        self._finished: dict[object, StepRecord] = {}
        self._calls: set[str] = set()
        self._announced_calls = 0

    def announce(self, calls: int) -> None:
        """A large build shows only a few of its calls at a time."""
        self._announced_calls += calls

    def plan(self, record: StepRecord, call: str) -> None:
        self._planned[record] = call
        self._calls.add(call)

    def drop(self, record: StepRecord) -> None:
        self._planned.pop(record, None)

    def finish(self, record: StepRecord, state: Literal["cached", "ran", "failed"]) -> None:
        record.state = state
        call = self._planned.pop(record, "")
        name = (call, record.tool, record.variant, record.key)
        if state == "cached":
            self._finished.setdefault(name, record)
        else:
            self._finished[record if name in self._finished else name] = record

    def finished(self) -> list[StepRecord]:
        return [*self._finished.values()]

    def pending(self) -> list[StepRecord]:
        done = {name[:3] for name in [*self._finished] if isinstance(name, tuple)}
        by_name: dict[tuple[str, Tool, str], StepRecord] = {}
        for record, call in [*self._planned.items()]:
            name = (call, record.tool, record.variant)
            if record.attempts or (name not in done and name not in by_name):
                by_name[name] = record
        return [*by_name.values()]

    def steps(self) -> Steps:
        finished = self.finished()
        return Steps(
            total=len(finished),
            cached=sum(record.state == "cached" for record in finished),
            remote=sum(bool(one.attempts and one.attempts[-1].worker) for one in finished),
            retried=sum(len(record.attempts) > 1 for record in finished),
        )

    def progress(self, cores: int, memory_bytes: int) -> Progress:
        done, left = len(self._finished), [record.seconds_left for record in self.pending()]
        unseen = max(0, self._announced_calls - len(self._calls))
        more_steps = round(unseen * (done + len(left)) / max(len(self._calls), 1))
        seconds = (sum(left) + more_steps * self._mean_seconds(left)) / cores
        return Progress(done, done + len(left) + more_steps, memory_bytes, max([seconds, *left]))

    def _mean_seconds(self, left: Sequence[float]) -> float:
        """Of a step that is not in the cache."""
        spent = [one.attempts[-1].cpu_seconds for one in self.finished() if one.attempts]
        return statistics.fmean([*spent, *left] or [0])
