"""Replays a recorded build through the real scheduler, on machines that are only simulated.

HISTORY is `fatwood-logs/last-build.json` in the cache, after a cold build of flash-attn files.
"""

import argparse
import functools
import itertools
import math
import random
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import msgspec
from replay import GIB, Outcome, Task, bounds, predicted_ticket, simulate
from rich.console import Console
from rich.table import Table

from fatwood.build.history import History, Run
from fatwood.engine.costs import Costs, Hint
from fatwood.engine.scheduler import Scheduler, Ticket
from fatwood.engine.steps import Step, Tool
from fatwood.engine.store import Store
from fatwood.recipes.lookup import BUILTIN_FOLDER, read_recipe

Files = Mapping[str, Mapping[Tool, Run]]  # by source

RECORD = Path(__file__).with_name("flash-attn-record.json")
MACHINES = ((16, 32 * GIB), (64, 128 * GIB))
FILES = 72
SPREAD = 0.1  # between copies of a file, and between one build's times and the next's
CHAIN = (Tool.PREPROCESS, Tool.CUDAFE, Tool.CICC, Tool.PTXAS, Tool.FATBINARY, Tool.HOST)
# A record has only peaks. These climbs have the area of causal_conv1d_bwd.cu's sampled curves.
RAMPS = {Tool.CICC: 1, Tool.PTXAS: 0.4}


def run_fatwood(tasks: Sequence[Task], cores: int, memory_bytes: int, costs: Costs) -> Outcome:
    def learn(task: Task) -> None:
        costs.learn(task.source, task.step, task.seconds, task.peak_bytes, {})

    ticket_for = functools.partial(predicted_ticket, costs)
    return simulate(tasks, Scheduler(cores, memory_bytes), ticket_for, learn)


class FixedJobs(Scheduler):
    """ninja: `jobs` files at once, each with its architectures side by side, blind to memory."""

    def __init__(self, cores: int, jobs: int) -> None:
        super().__init__(cores, 0)
        self._jobs, self._open = jobs, set()
        self._ready: list[Ticket] = []

    def submit(self, ticket: Ticket) -> None:
        self._ready.append(ticket)

    def release(self, ticket: Ticket) -> None:
        if not ticket.kind.before:
            self._open.remove(ticket.kind.file)

    def admit(self, now: float) -> list[Ticket]:
        for ticket in self._ready:
            if len(self._open) < self._jobs:
                self._open.add(ticket.kind.file)
        started = [ticket for ticket in self._ready if ticket.kind.file in self._open]
        self._ready = [ticket for ticket in self._ready if ticket.kind.file not in self._open]
        return started


def run_max_jobs(tasks: Sequence[Task], cores: int, jobs: int) -> Outcome:
    # Memory only climbs between one step's end and the next, so no looks are needed.
    scheduler = FixedJobs(cores, jobs)
    return simulate(tasks, scheduler, lambda task: Ticket(task, 0, 0, int), look_seconds=math.inf)


def read_history(path: Path) -> History:
    return msgspec.json.decode(path.read_bytes(), type=History)


def recorded_files(history: History) -> Files:
    """The last good run of each tool, for every CUDA file that was compiled in full."""
    files: defaultdict[str, dict[Tool, Run]] = defaultdict(dict)
    for step in history.steps:
        if step.state == "ran":
            files[step.source][Tool(step.tool)] = step.runs[-1]
    return {source: runs for source, runs in sorted(files.items()) if runs.keys() >= set(CHAIN)}


def recipe_hints() -> list[Hint]:
    costs = read_recipe(BUILTIN_FOLDER / "flash-attn.toml").costs
    return [Hint(cost.files, cost.seconds, cost.memory_bytes) for cost in costs]


def workload(files: Files, architectures: int, ramps: Mapping[Tool, float]) -> list[Task]:
    """The recorded files over and over. Each architecture has its own cicc and ptxas."""
    vary, tasks = functools.partial(random.Random(0).uniform, 1 - SPREAD, 1 + SPREAD), []
    counts = {Tool.PREPROCESS: architectures + 1, Tool.CICC: architectures}
    counts[Tool.PTXAS] = architectures
    for file, (source, runs) in zip(range(FILES), itertools.cycle(files.items())):
        slower, larger = vary(), vary()
        stage: list[Task] = []
        for tool in CHAIN:
            costs = max(runs[tool].cpu_seconds * slower, 0.01), int(runs[tool].peak_bytes * larger)
            costs += (ramps.get(tool, 0),)
            variants = range(counts.get(tool, 1))
            needs = [[stage[n]] if tool == Tool.PTXAS else stage for n in variants]
            stage = [
                Task(source, Step(tool, (), f"{file} {n}"), *costs, needs[n], file)
                for n in variants
            ]
            tasks += stage
    return tasks


def contenders(
    tasks: Sequence[Task], cores: int, memory_bytes: int, hints: Sequence[Hint]
) -> Iterator[tuple[str, Outcome]]:
    with tempfile.TemporaryDirectory() as empty:
        cold, warm = (Costs(Store(Path(empty)), "flash-attn", hints) for _ in range(2))
    noise = random.Random(1)
    for task in tasks:
        seconds = task.seconds * noise.uniform(1 - SPREAD, 1 + SPREAD)
        warm.learn(task.source, task.step, seconds, task.peak_bytes, {})
    yield "fatwood, cold", run_fatwood(tasks, cores, memory_bytes, cold)
    yield "fatwood, with history", run_fatwood(tasks, cores, memory_bytes, warm)
    fixed = {jobs: run_max_jobs(tasks, cores, jobs) for jobs in range(1, min(cores + 2, FILES) + 1)}
    safe = [jobs for jobs in fixed if fixed[jobs].peak_bytes <= memory_bytes]
    if best := min(safe, key=lambda jobs: fixed[jobs].seconds, default=None):
        yield f"best fixed, MAX_JOBS={best}", fixed[best]
    own = max(1, min(cores // 2, memory_bytes // (9 * GIB)))  # flash-attn 2.8.3's setup.py
    yield f"flash-attn's rule, MAX_JOBS={own}", fixed[own]


def compare(tasks: Sequence[Task], cores: int, memory_bytes: int) -> Table:
    limits = bounds(tasks, cores, memory_bytes)
    caption = "bounds: " + ", ".join(f"{name} {seconds:.0f} s" for name, seconds in limits.items())
    table = Table("", "seconds", "over bound", "peak GiB", "stops", caption=caption)
    for name, run in contenders(tasks, cores, memory_bytes, recipe_hints()):
        over = f"{run.seconds / max(limits.values()) - 1:.1%}"
        table.add_row(
            name, f"{run.seconds:.0f}", over, f"{run.peak_bytes / GIB:.1f}", f"{run.stops}"
        )
    return table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("history", metavar="HISTORY", type=Path, nargs="?", default=RECORD)
    parser.add_argument("--architectures", type=int, nargs="+", default=[1, 4])
    parser.add_argument("--flat", action="store_true", help="each step holds its peak throughout")
    arguments = parser.parse_args()
    try:
        files = recorded_files(read_history(arguments.history))
    except (OSError, msgspec.DecodeError) as error:
        parser.error(f"cannot read HISTORY: {error}")
    if not files:
        parser.error("HISTORY must hold a CUDA file that was compiled in full")
    for cores, memory_bytes in MACHINES:
        for architectures in arguments.architectures:
            tasks = workload(files, architectures, {} if arguments.flat else RAMPS)
            machine = f"{cores} cores, {memory_bytes // GIB} GiB"
            print(f"\nSimulated: {machine}, {FILES} files, {architectures} architecture(s)")
            Console().print(compare(tasks, cores, memory_bytes))


if __name__ == "__main__":
    main()
