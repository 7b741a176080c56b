"""One connection to a Dask scheduler: who its workers are, and calls to them."""

import asyncio
import contextlib
import functools
import itertools
import logging
import secrets
import warnings
from collections.abc import AsyncIterator, Mapping
from concurrent.futures import CancelledError
from pathlib import Path
from typing import Any, NamedTuple

from distributed import Client, KilledWorker

from fatwood.engine.cluster import on_worker

_CONNECT_SECONDS = 5
_ANSWER_SECONDS = 20
_CLOSE_SECONDS = 2
_LEAST_RESOURCE = 2**20  # A smaller `memory` resource cannot be meant as bytes.
_CALL = "(exec(source, scope := {'__name__': 'fatwood'}), scope['serve'](*arguments))[1]"

# Dask would print these. What matters of them becomes a finding.
warnings.filterwarnings("ignore", "Sending large graph|Mismatched versions", module="distributed")
for _name in ("distributed", "distributed.client", "distributed.gc"):
    logging.getLogger(_name).handlers = [logging.NullHandler()]


class LostError(Exception):
    """The worker or the scheduler went away."""


class Sighting(NamedTuple):
    """A worker as the scheduler last saw it."""

    name: str
    free_threads: int  # those that other clients leave
    memory_bytes: int | None
    used_bytes: int
    resource: str | None  # the name under which it offers its memory, if it does
    heartbeat: float


class Link:
    def __init__(self, client: Any) -> None:
        self._client = client
        self._suffix = secrets.token_hex(8)
        self._serial = itertools.count()
        self._tools: dict[str, asyncio.Future[Any]] = {}

    @property
    def is_open(self) -> bool:
        return bool(self._client.status == "running")

    async def workers(self) -> dict[str, Sighting]:
        """Those that take tasks, by address. Raises OSError once the scheduler is gone."""
        if not self.is_open:
            raise ConnectionError("the connection was closed")
        async with asyncio.timeout(_ANSWER_SECONDS):
            identity = await self._client.scheduler.identity(n_workers=-1)
            tasks = await self._client.processing()
        return {
            address: _sighting(
                told, sum(self._suffix not in str(key) for key in tasks.get(address, ()))
            )
            for address, told in identity["workers"].items()
            if told["status"] == "running"
        }

    async def call(
        self, address: str, function: str, *arguments: object, label: str = "", **options: object
    ) -> Any:
        """Run a function of `on_worker` there. Cancelling this cancels the task."""
        scope = {"source": _source(), "arguments": [function, *arguments]}
        future = self._submit(label or function, eval, _CALL, scope, workers=[address], **options)
        try:
            return await future
        except (CancelledError, KilledWorker, OSError) as error:
            raise LostError from error
        finally:
            future.release()

    async def deliver(self, address: str, tools: Mapping[str, Path]) -> None:
        """Each tool leaves this machine once. Dask passes it on from worker to worker."""

        async def upload(path: Path) -> Any:
            packed = await asyncio.to_thread(on_worker.pack, path)
            return self._submit("tool", bytes, packed, workers=[address], allow_other_workers=True)

        lacking = await self.call(address, "lacking", on_worker.this_system(), [*tools])
        for digest in {*lacking} - self._tools.keys():
            self._tools[digest] = asyncio.ensure_future(upload(tools[digest]))
        if packed := {digest: await asyncio.shield(self._tools[digest]) for digest in lacking}:
            await self.call(address, "receive", packed)

    def _submit(self, label: str, *call: object, **options: object) -> Any:
        if not self.is_open:
            raise LostError
        key = f"fatwood-{label}-{self._suffix}{next(self._serial)}"
        return self._client.submit(*call, key=key, **options)


@contextlib.asynccontextmanager
async def connected(address: str) -> AsyncIterator[Link]:
    """TLS is as Dask's own configuration says. Leaving the block cancels all our tasks."""
    client: Any = Client(  # type: ignore[no-untyped-call]
        address, asynchronous=True, set_as_default=False, timeout=_CONNECT_SECONDS, name="fatwood"
    )
    try:
        await client
        client.unsubscribe_topic("print")  # Other users' tasks would write to our stdout.
        yield Link(client)
    finally:
        with contextlib.suppress(OSError):
            await asyncio.wait_for(client.close(), _CLOSE_SECONDS)


def _sighting(told: Mapping[str, Any], foreign_tasks: int) -> Sighting:
    offered = {
        name: int(amount)
        for name, amount in told["resources"].items()
        if name.lower() == "memory" and amount >= _LEAST_RESOURCE
    }
    return Sighting(
        name=str(told["name"]),
        free_threads=max(told["nthreads"] - foreign_tasks, 0),
        memory_bytes=min(filter(None, [told["memory_limit"], *offered.values()]), default=None),
        used_bytes=told["metrics"].get("memory", 0),
        resource=next(iter(offered), None),
        heartbeat=told["last_seen"],
    )


@functools.cache
def _source() -> str:
    return Path(on_worker.__file__).read_text(encoding="utf-8")
