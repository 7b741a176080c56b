"""One step's dealings with the cluster: where it may run, and what follows a try on a worker."""

import asyncio
import time
from collections.abc import Callable, Mapping
from pathlib import Path

from fatwood.diagnose.redact import redact
from fatwood.engine.calls import NotUnderstoodError, Result
from fatwood.engine.cluster.link import LostError
from fatwood.engine.cluster.on_worker import Receipt, unpack
from fatwood.engine.cluster.parcels import Packer, Parcel
from fatwood.engine.cluster.workers import Worker
from fatwood.engine.executor import Attempt, Command, was_killed
from fatwood.engine.placement import Placement
from fatwood.engine.scheduler import Scheduler, Ticket
from fatwood.engine.steps import Step, Tool
from fatwood.engine.tuning import can_spread
from fatwood.findings import Finding, facts

_LEAST_SECONDS = 0.5
_BYTES_A_SECOND = 20 * 2**20  # A step with more input than this is quicker to run than to send.
_LONG_SECONDS = 60
_MOST_MISHAPS = 4
_MINOR_NICENESS = 7  # a fifth of the usual share
_PRECOMPILED = (".gch", ".pch")  # They are huge, and bound to the machine that made them.


def is_worth_sending(step: Step, seconds: float, folder: Path) -> bool:
    # Plain C and C++ can be compiled from their preprocessed text instead.
    is_plain = step.tool == Tool.AS_WRITTEN and "--cuda-host-only" not in step.argv
    needs_project = step.reads_project and not is_plain
    if needs_project or step.tool == Tool.FATBINARY or seconds < _LEAST_SECONDS:
        return False
    if any(name.endswith(_PRECOMPILED) for name in (*step.inputs, *step.outputs)):
        return False
    return sum((folder / name).stat().st_size for name in step.inputs) < seconds * _BYTES_A_SECOND


class Trip:
    def __init__(
        self,
        step: Step,
        ticket: Ticket,
        folder: Path,
        placement: Placement,
        packer: Packer,
        report: Callable[[Finding], None],
    ) -> None:
        self._step, self._ticket, self._placement = step, ticket, placement
        self._folder, self._packer, self._report = folder, packer, report
        self._stays, self._mishaps = False, 0
        self._outgrown_bytes = 0  # the memory of the largest machine that proved too small
        self._failure: tuple[Worker, Result] | None = None

    def places(self) -> list[Scheduler]:
        """Those with room for it, else the largest. This machine is the last resort."""
        local = self._placement.local
        places = self._workers()
        if not places or local.memory_bytes > self._outgrown_bytes:
            places.append(local)
        places = [one for one in places if one.could_hold(self._ticket)] or _best(
            places, lambda one: one.memory_bytes
        )
        return _best(places, lambda one: one.cores) if self._needs_threads() else places

    def outgrew(self, place: Scheduler) -> bool:
        """Note that it did not fit there alone, and say whether a larger worker is left."""
        self._outgrown_bytes = max(self._outgrown_bytes, place.memory_bytes)
        self._ticket.alone = False
        return bool(self._workers())

    def succeeded_here(self) -> None:
        if not self._failure:
            return
        worker, result = self._failure
        # Preprocessed text can draw warnings that the project's files do not.
        if self._step.tool != Tool.AS_WRITTEN or "-Werror" not in result.output:
            reason = f"it failed there with status {result.status}, and not here"
            self._leave_out(worker, reason, *result.output.splitlines()[:5])

    async def run(
        self, place: Scheduler, command: Command, attempts: list[Attempt]
    ) -> Result | None:
        """None if the step must be queued again."""
        assert isinstance(place, Worker)
        ticket, attempt = self._ticket, attempts[-1]
        # Its threads are busy about half the time.
        ticket.cores = (command.threads + 1) // 2
        ticket.used_bytes = ticket.claim_bytes * command.threads
        try:
            receipt = await self._send(place, command, attempt)
        finally:
            ticket.cores, ticket.used_bytes, attempt.ended = 1, 0, time.monotonic()
        if not attempt.worker:  # It never started, so it was no try.
            attempts.pop()
        if not receipt:
            return None
        attempt.result = result = Result(receipt["status"], receipt["output"])
        attempt.cpu_seconds, attempt.peak_bytes = receipt["cpu_seconds"], receipt["peak_bytes"]
        attempt.received_bytes = sum(map(len, receipt["outputs"].values()))
        attempt.stopped = receipt["stopped"]
        ticket.peak_bytes = max(ticket.peak_bytes, attempt.peak_bytes)
        if not result.status:
            await asyncio.to_thread(self._unpack, receipt["outputs"])
            return result
        if attempt.stopped or was_killed(result):
            self._give_room(place, receipt, command.threads)
        else:  # Only this machine can tell the project's error from the worker's.
            self._stays, self._failure = True, (place, result)
        return None

    async def _send(self, worker: Worker, command: Command, attempt: Attempt) -> Receipt | None:
        order = self._step, command, self._folder, worker.memory_bytes, self._niceness()
        try:
            parcel = await asyncio.to_thread(self._packer.parcel, *order)
        except (NotUnderstoodError, OSError) as reason:
            self._stays = True
            summary = f"Some {self._step.tool} steps stayed here, because of {reason}"
            self._report(Finding("step-not-sent", "note", summary))
            return None
        try:
            await worker.equip(parcel)
            attempt.worker, attempt.sent_bytes = worker.name, _size(parcel)
            return await worker.run(parcel, self._step.tool, self._ticket.used_bytes)
        except LostError:
            self._mishaps += 1
            worker.gone.set()  # until its next heartbeat
            summary = f"Worker {worker.name} was lost, and its steps ran elsewhere"
            self._report(Finding("worker-lost", "note", summary))
        except Exception as error:  # Whatever went wrong there.
            self._leave_out(worker, str(error) or type(error).__name__, tools=tuple(Tool))
        return None

    def _give_room(self, worker: Worker, receipt: Receipt, threads: int) -> None:
        self._mishaps += 1
        if threads == 1:  # A second try has one thread, which may be all that it takes.
            self._ticket.give_room(receipt["peak_bytes"])
            if receipt["was_alone"] and receipt["stopped"]:
                self.outgrew(worker)
                self._mishaps -= 1  # It moves upwards, which comes to an end by itself.

    def _leave_out(self, worker: Worker, *reasons: str, tools: tuple[Tool, ...] = ()) -> None:
        worker.unfit.update(tools or [self._step.tool])
        self._placement.reconsider()
        what = "the toolchain" if tools else f"the toolchain's {self._step.tool} step"
        self._report(
            Finding(
                "worker-left-out",
                "warning",
                f"Worker {worker.name} cannot run {what}, and was left out",
                facts(*(redact(reason)[:300] for reason in reasons)),
                "A worker needs Linux on this machine's kind of CPU, and a `FATWOOD_HOME` "
                "from which programs may run, with about 1 GB free.",
            )
        )

    def _workers(self) -> list[Scheduler]:
        if self._stays or self._mishaps >= _MOST_MISHAPS:
            return []
        return [
            one
            for one in self._placement.workers
            if isinstance(one, Worker) and not one.gone.is_set()
            if self._step.tool not in one.unfit and one.memory_bytes > self._outgrown_bytes
        ]

    def _needs_threads(self) -> bool:
        """A step that is most of the build should wait for the machine that can spread it best."""
        seconds = self._ticket.seconds
        is_long = seconds >= _LONG_SECONDS and can_spread(self._step)
        return is_long and seconds > self._placement.seconds / 2

    def _niceness(self) -> int:
        """Workers may offer more threads than they have cores. The longest steps then go first."""
        is_minor = self._ticket.seconds < self._placement.longest_seconds / 4
        return _MINOR_NICENESS if is_minor else 0

    def _unpack(self, outputs: Mapping[str, bytes]) -> None:
        for name in self._step.outputs:
            unpack(outputs[name], self._folder / name)


def _best(places: list[Scheduler], measure: Callable[[Scheduler], int]) -> list[Scheduler]:
    most = max(map(measure, places))
    return [one for one in places if measure(one) == most]


def _size(parcel: Parcel) -> int:
    return sum(map(len, parcel.order["inputs"].values()))
