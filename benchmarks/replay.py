"""Steps as they really behave, a clock that jumps, and the time that no schedule can beat."""

import functools
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from fatwood.engine.costs import Costs
from fatwood.engine.runs import HEAD_START_SECONDS
from fatwood.engine.scheduler import Scheduler, Ticket
from fatwood.engine.steps import Step

GIB = 2**30
_MOST_BYTES_A_SECOND = GIB  # about as fast as one thread can touch new pages
_TIGHT_LOOK_SECONDS = 0.05  # as the executor's


@dataclass(eq=False)
class Task:
    """What a step really takes. Its memory climbs for `ramp` of its time, then stays."""

    source: str
    step: Step
    seconds: float
    peak_bytes: int
    ramp: float = 0
    after: Sequence[Task] = ()
    file: int = 0  # Copies of a recorded file have one source, and differ in this.
    before: list[Task] = field(default_factory=list)

    def __post_init__(self) -> None:
        for earlier in self.after:
            earlier.before.append(self)

    @functools.cached_property
    def climb_seconds(self) -> float:
        least = max(self.peak_bytes, 1) / _MOST_BYTES_A_SECOND
        return min(max(self.seconds * self.ramp, least), self.seconds)

    @property
    def byte_seconds(self) -> float:
        return self.peak_bytes * (self.seconds - self.climb_seconds / 2)

    @functools.cached_property
    def lead_in(self) -> float:
        return max((one.lead_in + one.seconds for one in self.after), default=0)

    @functools.cached_property
    def lead_out(self) -> float:
        return max((one.seconds + one.lead_out for one in self.before), default=0)

    def bytes_at(self, seconds: float) -> int:
        return int(self.peak_bytes * min(1, seconds / self.climb_seconds))


@dataclass
class Outcome:
    seconds: float = 0
    peak_bytes: int = 0
    stops: int = 0


def simulate(
    tasks: Sequence[Task],
    scheduler: Scheduler,
    ticket_for: Callable[[Task], Ticket],
    learn: Callable[[Task], None] = lambda _: None,
    look_seconds: float = 1,
) -> Outcome:
    """Do what the executor does. Surplus steps share the cores."""
    outcome, task_of = Outcome(), {}
    blockers = {task: len(task.after) for task in tasks}
    done: dict[Ticket, float] = {}  # seconds of work, of each running step

    def submit(task: Task) -> None:
        task_of[ticket := ticket_for(task)] = task
        scheduler.submit(ticket)

    def bytes_after(work: float) -> int:
        return sum(task_of[ticket].bytes_at(done[ticket] + work) for ticket in done)

    for task in tasks:
        if not task.after:
            submit(task)
    while blockers:
        done |= dict.fromkeys(scheduler.admit(outcome.seconds), 0.0)
        if not done:
            raise RuntimeError("Steps wait, but nothing runs")
        work = min(look_seconds, *(task_of[ticket].seconds - done[ticket] for ticket in done))
        may_stop = len(done) > 1 and scheduler.memory_bytes
        while may_stop and work > _TIGHT_LOOK_SECONDS and bytes_after(work) > scheduler.stop_bytes:
            work = max(work / 2, _TIGHT_LOOK_SECONDS)
        outcome.seconds += work * max(1, len(done) / scheduler.cores)
        for ticket in done:
            done[ticket] += work
            ticket.used_bytes = task_of[ticket].bytes_at(done[ticket])
        outcome.peak_bytes = max(outcome.peak_bytes, sum(ticket.used_bytes for ticket in done))
        for ticket in [t for t in done if done[t] >= task_of[t].seconds - 1e-9]:
            scheduler.release(ticket)
            task = task_of.pop(ticket)
            del done[ticket], blockers[task]
            learn(task)
            for later in task.before:
                blockers[later] -= 1
                if not blockers[later]:
                    submit(later)
        for ticket in scheduler.overflow():
            outcome.stops += 1
            del done[ticket]
            scheduler.release(ticket)
            scheduler.submit(ticket)
    return outcome


def exact_ticket(task: Task) -> Ticket:
    path = task.seconds + task.lead_out
    return Ticket(task.step.tool, path, task.seconds, lambda: task.peak_bytes)


def predicted_ticket(costs: Costs, task: Task) -> Ticket:
    """As the engine makes it."""

    def path_seconds(one: Task) -> float:
        return costs.seconds(one.source, one.step) + max(map(path_seconds, one.before), default=0)

    priority = path_seconds(task) + HEAD_START_SECONDS.get(task.step.tool, 0)
    predict_bytes = functools.partial(costs.memory_bytes, task.source, task.step)
    return Ticket(task.step.tool, priority, costs.seconds(task.source, task.step), predict_bytes)


def bounds(tasks: Sequence[Task], cores: int, memory_bytes: int) -> dict[str, float]:
    """No schedule can beat any of these. The last takes the first three together."""
    by_tool = defaultdict(list)
    for task in tasks:
        by_tool[task.step.tool].append(task)
    return {
        "cores": sum(task.seconds for task in tasks) / cores,
        "memory": sum(task.byte_seconds for task in tasks) / memory_bytes,
        "path": max(task.seconds + task.lead_out for task in tasks),
        "together": max(
            bound
            for some in by_tool.values()
            for bound in _together(some, tasks, cores, memory_bytes)
        ),
    }


def _together(
    some: Sequence[Task], tasks: Sequence[Task], cores: int, memory_bytes: int
) -> Iterator[float]:
    """None of `some` runs in the lead-in at the build's start, or in the lead-out at its end."""
    lead_in, lead_out = min(one.lead_in for one in some), min(one.lead_out for one in some)
    yield lead_in + sum(one.seconds for one in some) / cores + lead_out
    yield lead_in + sum(one.byte_seconds for one in some) / memory_bytes + lead_out
    # The steps that can run in those two spans may be too small to fill the memory.
    early = max((one.peak_bytes for one in tasks if one.lead_in < lead_in), default=0)
    late = max((one.peak_bytes for one in tasks if one.lead_out < lead_out), default=0)
    spans = ((lead_in, early), (lead_out, late))
    unused = sum(seconds * max(memory_bytes - cores * size, 0) for seconds, size in spans)
    yield (sum(one.byte_seconds for one in tasks) + unused) / memory_bytes
    # If k fit at their peaks, then of the k * m + 1 longest, some m + 1 must follow each other.
    sizes = itertools.accumulate(sorted(one.peak_bytes for one in some))
    at_once = min(max(sum(size <= memory_bytes for size in sizes), 1), cores)
    at_peak = sorted((one.seconds - one.climb_seconds for one in some), reverse=True)
    first_peak = min(one.lead_in + one.climb_seconds for one in some)
    for turns, last in enumerate(range(0, len(some), at_once)):
        yield first_peak + sum(at_peak[last - turns : last + 1]) + lead_out
