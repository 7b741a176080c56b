"""Projects a whole flash-attn build onto clusters that are only simulated.

Step times come from a recorded build of flash-attn files. The bytes that a step moves, and the
client's own share of the work, come from FOLDER, which `remote.py` has filled.
"""

import argparse
import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from replay import GIB, Task, exact_ticket, simulate
from rich.console import Console
from rich.table import Table
from simulate import RECORD, read_history, recorded_files, workload

from fatwood.build.history import History
from fatwood.engine.placement import Placement
from fatwood.engine.scheduler import Scheduler, Ticket
from fatwood.engine.steps import Step, Tool

WORKERS = (4, 16, 64)
WORKER = (4, 32 * GIB)
CLIENT = (8, 32 * GIB)
LINK_BYTES_A_SECOND = 10**9 / 8
_SENT = (Tool.CUDAFE, Tool.CICC, Tool.PTXAS, Tool.HOST)
_PACKING, _SENDING = Step(Tool.EMBED, ()), Step(Tool.LINK, ())  # No recorded step is of these.


@dataclass(frozen=True)
class Measured:
    moved_bytes: Mapping[Tool, int]  # both ways, by the largest step of each tool
    client_seconds_a_byte: float
    serial_seconds: float  # before the first step, and after the last compile


def read_measured(folder: Path) -> Measured:
    def overhead_seconds(name: str, history: History) -> float:
        """The client's CPU time that went to no step."""
        runs = (run for step in history.steps for run in step.runs if not run.worker)
        total = json.loads((folder / f"first/{name}.json").read_text())["cpu_seconds"]
        return total - sum(run.cpu_seconds for run in runs)

    local = read_history(folder / "last-build.json")
    remote = read_history(folder / "first/cluster/fatwood-logs/last-build.json")
    runs = [(step.tool, run) for step in remote.steps for run in step.runs]
    moved = [(tool, run.sent_bytes + run.received_bytes) for tool, run in runs]
    extra = overhead_seconds("cluster", remote) - overhead_seconds("local", local)
    compiles = [run for tool, run in runs if tool != Tool.LINK]
    span = max(run.end for run in compiles) - min(run.start for run in compiles)
    return Measured(
        {sent: max(size for tool, size in moved if tool == sent) for sent in _SENT},
        max(extra, 0) / sum(size for _, size in moved),
        json.loads((folder / "first/cluster.json").read_text())["wall_seconds"] - span,
    )


def with_trips(tasks: Sequence[Task], measured: Measured) -> list[Task]:
    """Before a step that is sent, the client packs its bytes and the link carries them."""
    copies: dict[Task, Task] = {}
    trips = []
    for task in tasks:
        after = [copies[one] for one in task.after]
        if size := measured.moved_bytes.get(task.step.tool):
            packing = Task("", _PACKING, size * measured.client_seconds_a_byte + 1e-3, 0, 0, after)
            after = [Task("", _SENDING, size / LINK_BYTES_A_SECOND, 0, 0, [packing])]
            trips += [packing, *after]
        copies[task] = Task(task.source, task.step, task.seconds, task.peak_bytes, 0, after)
    return [*copies.values(), *trips]


class Cluster:
    """The real placement, as one scheduler for `simulate`. Memory is ample, so none is stopped."""

    cores, memory_bytes = math.inf, 0

    def __init__(self, workers: int) -> None:
        self._placement = Placement(Scheduler(*CLIENT))
        self._link = Scheduler(1, GIB)
        self._workers = [Scheduler(*WORKER) for _ in range(workers)]
        self._placement.workers = [self._link, *self._workers]
        self.release = self._placement.release

    def submit(self, ticket: Ticket) -> None:
        places = {_SENDING.tool: [self._link], **dict.fromkeys(_SENT, self._workers)}
        self._placement.submit(ticket, lambda: places.get(ticket.kind, [self._placement.local]))

    def admit(self, now: float) -> list[Ticket]:
        return [ticket for ticket, _ in self._placement.admit(now)]

    def overflow(self) -> list[Ticket]:
        return []


def project(tasks: Sequence[Task], measured: Measured) -> Table:
    """Beside each result stand the seconds that each part would need if nothing else held it."""

    def seconds(*tools: Tool) -> float:
        return sum(task.seconds for task in tasks if task.step.tool in tools)

    own = seconds(_PACKING.tool, Tool.PREPROCESS, Tool.FATBINARY) / CLIENT[0]
    path = max(task.seconds + task.lead_out for task in tasks)
    table = Table("workers", "seconds", "workers' cores", "longest file", "client", "link")
    for workers in WORKERS:
        outcome = simulate(tasks, Cluster(workers), exact_ticket, look_seconds=math.inf)
        limits = seconds(*_SENT) / workers / WORKER[0], path, own, seconds(_SENDING.tool)
        figures = (workers, outcome.seconds + measured.serial_seconds, *limits)
        table.add_row(*(f"{figure:.0f}" for figure in figures))
    return table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", metavar="FOLDER", type=Path)
    parser.add_argument("--history", type=Path, default=RECORD, help="of flash-attn files")
    parser.add_argument("--architectures", type=int, nargs="+", default=[1, 4])
    arguments = parser.parse_args()
    measured = read_measured(arguments.folder)
    files = recorded_files(read_history(arguments.history))
    print(measured)
    for architectures in arguments.architectures:
        print(f"\nProjected, not measured: {architectures} architecture(s)")
        Console().print(project(with_trips(workload(files, architectures, {}), measured), measured))


if __name__ == "__main__":
    main()
