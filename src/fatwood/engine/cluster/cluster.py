"""Follows a Dask cluster for the length of a build, and keeps what the user should hear of it."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Callable
from pathlib import Path

from fatwood.diagnose.redact import redact
from fatwood.engine.cluster.link import Link, connected
from fatwood.engine.cluster.parcels import Packer
from fatwood.engine.cluster.trip import Trip, is_worth_sending
from fatwood.engine.cluster.workers import Worker
from fatwood.engine.placement import Placement
from fatwood.engine.scheduler import Ticket
from fatwood.engine.steps import Step
from fatwood.findings import Finding, facts

_LOOK_SECONDS = 1
_PLACE_SECONDS = 10
_RETRY_SECONDS = 15


class Cluster:
    def __init__(self, address: str, report: Callable[[Finding], None]) -> None:
        self._address, self._report = address, report
        self._workers: dict[str, Worker] = {}
        self._packer = Packer()
        self._was_reached = self._had_workers = self._is_over = False
        self._placed_at = 0.0

    @contextlib.asynccontextmanager
    async def joined(self, placement: Placement) -> AsyncIterator[None]:
        """Enters once the workers are known, or the scheduler has proved out of reach."""
        looked = asyncio.Event()
        following = asyncio.create_task(self._follow(placement, looked))
        try:
            await looked.wait()
            yield
        finally:
            self._is_over = True  # Dask may swallow the cancellation.
            following.cancel()
            await asyncio.gather(following, return_exceptions=True)
            if self._was_reached and not self._had_workers:
                summary = f"The cluster at {self._address} had no worker, so all ran here"
                fix = f"Start some with `dask worker {self._address}`."
                self._report(Finding("cluster-empty", "warning", summary, fix=fix))

    def trip(self, step: Step, ticket: Ticket, folder: Path, placement: Placement) -> Trip | None:
        """None for a step that stays here. Its inputs are in `folder`."""
        if not is_worth_sending(step, ticket.seconds, folder):
            return None
        return Trip(step, ticket, folder, placement, self._packer, self._report)

    async def _follow(self, placement: Placement, looked: asyncio.Event) -> None:
        while not self._is_over:
            try:
                async with connected(self._address) as link:
                    await self._watch(link, placement, looked)
            except Exception as error:  # Dask's errors share no base class.
                self._report(self._out_of_reach(error))
            looked.set()
            if not self._is_over:
                await asyncio.sleep(_RETRY_SECONDS)

    async def _watch(self, link: Link, placement: Placement, looked: asyncio.Event) -> None:
        try:
            while not self._is_over:
                await self._look(link)
                self._place_on(placement)
                looked.set()
                await asyncio.sleep(_LOOK_SECONDS)
        finally:
            if not link.is_open:  # Now, as the build may end before the link is closed.
                self._report(self._out_of_reach(ConnectionError()))
            self._drop(*self._workers)
            self._place_on(placement)

    async def _look(self, link: Link) -> None:
        sightings = await link.workers()
        self._was_reached = True
        self._had_workers |= bool(sightings)
        self._drop(*self._workers.keys() - sightings.keys())
        for address, seen in sightings.items():
            if address not in self._workers:
                self._workers[address] = Worker(link, address, seen)
            self._workers[address].update(seen)

    def _drop(self, *addresses: str) -> None:
        for address in addresses:
            self._workers.pop(address).gone.set()

    def _place_on(self, placement: Placement) -> None:
        workers = [one for one in self._workers.values() if not one.gone.is_set()]
        # It weighs every waiting step against every worker, which is too much for each look.
        if workers != placement.workers or time.monotonic() > self._placed_at + _PLACE_SECONDS:
            placement.workers, self._placed_at = workers, time.monotonic()
            placement.reconsider()

    def _out_of_reach(self, error: Exception) -> Finding:
        if self._was_reached:
            summary = f"The cluster at {self._address} went away, so its steps ran here"
            return Finding("cluster-lost", "warning", summary)
        causes = (redact(str(one) or type(one).__name__) for one in (error, error.__cause__) if one)
        return Finding(
            "cluster-unreachable",
            "warning",
            f"The cluster at {self._address} cannot be reached, so steps run here",
            facts(*causes),
            "Check the address, that `dask scheduler` runs there, and Dask's TLS settings.",
        )
