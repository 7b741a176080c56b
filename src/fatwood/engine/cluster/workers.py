"""A Dask worker as a place for steps: its room, the tools that it has, and its end."""

import asyncio
import time
from collections.abc import Awaitable

from fatwood.engine.cluster.link import Link, LostError, Sighting
from fatwood.engine.cluster.on_worker import Receipt
from fatwood.engine.cluster.parcels import Parcel
from fatwood.engine.scheduler import Scheduler, Ticket
from fatwood.engine.steps import Tool

_SILENT_SECONDS = 30  # Dask itself waits five minutes for a heartbeat.
_UNLIMITED_BYTES = 2**50


class Worker(Scheduler):
    def __init__(self, link: Link, address: str, seen: Sighting) -> None:
        super().__init__(0, 0)
        self.name = seen.name
        self.unfit: set[Tool] = set()
        self.gone = asyncio.Event()
        self._link, self._address = link, address
        self._seen, self._heard_at = seen, time.monotonic()
        self._tools: set[str] = set()
        self._delivering = asyncio.Lock()

    def update(self, seen: Sighting) -> None:
        if seen.heartbeat != self._seen.heartbeat:
            self._heard_at = time.monotonic()
            self.gone.clear()
        elif time.monotonic() - self._heard_at > _SILENT_SECONDS:
            self.gone.set()
        self._seen, self.cores, self.other_bytes = seen, seen.free_threads, seen.used_bytes
        self.memory_bytes = seen.memory_bytes or _UNLIMITED_BYTES

    def admit(self, now: float, most: int | None = None) -> list[Ticket]:
        started = [] if self.gone.is_set() else super().admit(now, most)
        for ticket in started:  # What a step really uses is seen only on the worker.
            ticket.used_bytes = ticket.claim_bytes
        return started

    async def equip(self, parcel: Parcel) -> None:
        """Send the tools that it lacks. Those that it has are checked, once in a build."""
        async with self._delivering:
            if new := {one: path for one, path in parcel.tools.items() if one not in self._tools}:
                await self._while_there(self._link.deliver(self._address, new))
                self._tools.update(new)

    async def run(self, parcel: Parcel, tool: Tool, memory_bytes: int) -> Receipt:
        name = self._seen.resource
        resources = {name: min(memory_bytes, self.memory_bytes)} if name else None
        receipt: Receipt = await self._while_there(
            self._link.call(
                self._address, "run_step", parcel.order, label=tool, resources=resources
            )
        )
        return receipt

    async def _while_there[T](self, work: Awaitable[T]) -> T:
        """Dask would keep a task waiting until a worker with that address comes back."""
        working, leaving = asyncio.ensure_future(work), asyncio.ensure_future(self.gone.wait())
        try:
            done, _ = await asyncio.wait([working, leaving], return_when=asyncio.FIRST_COMPLETED)
        finally:
            working.cancel()
            leaving.cancel()
        if working not in done:
            raise LostError
        return working.result()
