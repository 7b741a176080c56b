"""Runs steps as they are admitted, and again when memory stops them.

It runs those for this machine itself, and hands the others to the cluster.
"""

import asyncio
import contextlib
import copy
import os
import re
import signal
import subprocess
import tempfile
import time
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from fatwood.engine.calls import Result
from fatwood.engine.cluster.on_worker import MAX_OUTPUT_BYTES, require_room
from fatwood.engine.placement import Placement, Places
from fatwood.engine.scheduler import Scheduler, Ticket
from fatwood.engine.stalls import DEFAULT_STALL_SECONDS, StalledError, stalls
from fatwood.engine.steps import Step
from fatwood.engine.usage import UsageProbe
from fatwood.machine.resources import probe_resources
from fatwood.processes import guarded, kill_tree
lazy from fatwood.engine.cluster.cluster import Cluster

_LOOK_SECONDS = 0.2
_TRIES_WHEN_KILLED = 3
_TRIES_WHEN_STALLED = 2
_RESERVED_OUTPUT_BYTES = 2**14
_KILLED = re.compile(
    r"Killed signal terminated program|internal compiler error: Killed|died due to signal 9"
    r"|unable to execute command: Killed|terminated with signal 9|^Killed$"
    r"|virtual memory exhausted|out of memory allocating|LLVM ERROR: out of memory"
    r"|Catastrophic error: out of memory|Memory allocation failure|^MemoryError$",
    re.MULTILINE,
)


@dataclass(frozen=True)
class Command:
    argv: Sequence[str]
    cwd: Path
    env: Mapping[str, str]
    threads: int = 1


@dataclass
class Attempt:
    """One run of a step's process. Times are those of `time.monotonic`."""

    started: float
    ended: float = 0
    cpu_seconds: float = 0
    peak_bytes: int = 0
    result: Result = field(default_factory=lambda: Result(0))
    stopped: bool = False  # by us, to make room
    stalled: bool = False
    worker: str = ""  # of the cluster, if it did not run here
    sent_bytes: int = 0
    received_bytes: int = 0


@dataclass
class OutOfMemoryError(Exception):
    peak_bytes: int
    limit_bytes: int
    other_bytes: int


class Executor:
    def __init__(
        self,
        cores: int,
        memory_limit_bytes: int | None,
        scratch: Path,
        cluster: Cluster | None = None,
        stall_seconds: float = DEFAULT_STALL_SECONDS,
    ) -> None:
        self.scheduler = Scheduler(cores, memory_limit_bytes or probe_resources().memory_bytes)
        self.placement = Placement(self.scheduler)
        self.memory_curve: list[tuple[float, int]] = []
        self._limit_bytes, self._scratch, self._cluster = memory_limit_bytes, scratch, cluster
        self._stall_seconds, self._usage = stall_seconds, UsageProbe()
        self._full_disk: tuple[float, OSError] | None = None  # when it was last seen, and how
        self._waiters = ThreadPoolExecutor(cores + 1)  # A core must not idle behind other work.
        self._admitted: dict[Ticket, asyncio.Future[Scheduler]] = {}
        self._processes: dict[Ticket, tuple[int, Attempt]] = {}

    async def run(
        self,
        step: Step,
        ticket: Ticket,
        folder: Path,
        command: Callable[[Scheduler], Command],
        attempts: list[Attempt],
    ) -> Result:
        """Each try is added to `attempts` as it starts. `command` is told where it will run.

        `folder` holds the step's inputs, and gets its outputs.
        """
        trip = self._cluster.trip(step, ticket, folder, self.placement) if self._cluster else None
        kills = 0
        while True:
            async with self._admission(ticket, trip.places if trip else None) as place:
                attempts.append(attempt := Attempt(time.monotonic()))
                if trip and place is not self.scheduler:
                    if result := await trip.run(place, command(place), attempts):
                        return result
                    continue
                was_alone = len(self.scheduler.running) == 1
                await self._run_process(ticket, command(place), attempt)
            self._require_room(since=attempt.started)
            ticket.peak_bytes = max(ticket.peak_bytes, attempt.peak_bytes)
            if attempt.stalled:
                if sum(one.stalled for one in attempts) >= _TRIES_WHEN_STALLED:
                    raise StalledError(step.argv[0], self._stall_seconds)
                continue
            if not attempt.stopped and not was_killed(attempt.result):
                if trip and not attempt.result.status:
                    trip.succeeded_here()
                return attempt.result
            if ticket.alone or not attempt.stopped:
                kills += 1
                ticket.alone = True
                near_limit = attempt.peak_bytes > place.memory_bytes * 0.8
                is_hopeless = attempt.stopped or (was_alone and near_limit)
                if (kills >= _TRIES_WHEN_KILLED or is_hopeless) and not (
                    trip and trip.outgrew(place)
                ):
                    raise OutOfMemoryError(ticket.peak_bytes, place.memory_bytes, place.other_bytes)

    async def watch(self) -> None:
        """Look at real use for as long as the engine runs, and stop steps that overflow."""
        while True:
            with contextlib.suppress(OSError):  # Too many open files, say. The next look may work.
                self._look()
            for ticket in self.scheduler.overflow():
                self._stop(ticket)
            if (
                self._limit_bytes
                and len(self._processes) == 1
                and self.used_bytes > self._limit_bytes
            ):
                (ticket,) = self._processes
                ticket.alone = True
                self._stop(ticket)
            self._admit()
            is_tight = self.used_bytes > self.scheduler.memory_bytes * 0.7
            await asyncio.sleep(_LOOK_SECONDS / 4 if is_tight else _LOOK_SECONDS)

    def note_full_disk(self, error: OSError) -> None:
        """The steps that are running may have lost a write, even if there is room again later."""
        self._full_disk = time.monotonic(), error

    @property
    def has_cluster(self) -> bool:
        return self._cluster is not None

    @property
    def used_bytes(self) -> int:
        return self.memory_curve[-1][1] if self.memory_curve else 0

    @property
    def peak_bytes(self) -> int:
        return max((size for _, size in self.memory_curve), default=0)

    def _require_room(self, since: float) -> None:
        if self._full_disk and self._full_disk[0] >= since:
            raise copy.copy(self._full_disk[1])
        require_room(self._scratch)

    def _look(self) -> None:
        usage = self._usage.probe({pid for pid, _ in self._processes.values()})
        for ticket, (pid, attempt) in self._processes.items():
            ticket.used_bytes, busy_threads = usage.by_step[pid]
            ticket.cores = max(busy_threads, 1)  # A step with threads uses them only at times.
            attempt.peak_bytes = max(attempt.peak_bytes, ticket.used_bytes)
        used = usage.other_bytes + sum(step.size_bytes for step in usage.by_step.values())
        self.memory_curve.append((time.monotonic(), used))
        self.scheduler.other_bytes = usage.other_bytes
        # Other programs, and other builds, take and give back memory while we run.
        room = used + probe_resources().memory_bytes
        self.scheduler.memory_bytes = min(room, self._limit_bytes or room)

    def _stop(self, ticket: Ticket) -> None:
        if ticket in self._processes:
            pid, attempt = self._processes[ticket]
            attempt.stopped = True
            kill_tree(pid)

    @contextlib.asynccontextmanager
    async def _admission(self, ticket: Ticket, places: Places | None) -> AsyncIterator[Scheduler]:
        """Wait for room, and hold it for the length of the block."""
        admitted = self._admitted[ticket] = asyncio.get_running_loop().create_future()
        self.placement.submit(ticket, places)
        self._admit_in(0.005)
        try:
            yield await asyncio.shield(admitted)
        finally:
            del self._admitted[ticket]
            self.placement.release(ticket)
            # Soon but not now: the steps that this one unblocks should compete for its core.
            self._admit_in(0.02)

    def _admit_in(self, seconds: float) -> None:
        asyncio.get_running_loop().call_later(seconds, self._admit)

    def _admit(self) -> None:
        for ticket, place in self.placement.admit(time.monotonic()):
            self._admitted[ticket].set_result(place)

    async def _run_process(self, ticket: Ticket, command: Command, attempt: Attempt) -> None:
        with tempfile.TemporaryFile(dir=self._scratch) as output:
            # Or a linker that fills the disk could not say so.
            os.pwrite(output.fileno(), bytes(_RESERVED_OUTPUT_BYTES), 0)
            process = subprocess.Popen(
                command.argv,
                cwd=command.cwd,
                env=guarded(command.env),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
            self._processes[ticket] = process.pid, attempt
            # asyncio's own subprocesses would hide the kernel's exact figures for time and memory.
            ended = asyncio.wrap_future(self._waiters.submit(os.wait4, process.pid, 0))
            try:
                attempt.stalled = await stalls(process.pid, ended, self._stall_seconds)
                if attempt.stalled:
                    kill_tree(process.pid)
            except asyncio.CancelledError:
                kill_tree(process.pid)
                raise
            finally:
                del self._processes[ticket]
                _, status, usage = await ended
                process.returncode = os.waitstatus_to_exitcode(status)
                attempt.ended = time.monotonic()
            attempt.cpu_seconds = usage.ru_utime + usage.ru_stime
            attempt.peak_bytes = max(attempt.peak_bytes, usage.ru_maxrss * 1024)
            output.seek(0)
            text = output.read(MAX_OUTPUT_BYTES).rstrip(b"\0").decode(errors="replace")
            attempt.result = Result(process.returncode, text)


def was_killed(result: Result) -> bool:
    if result.status in (-signal.SIGKILL, 128 + signal.SIGKILL):
        return True
    return result.status != 0 and bool(_KILLED.search(result.output))
