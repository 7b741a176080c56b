"""The engine: one scheduler and one cache behind any number of build systems' compiler calls."""

import asyncio
import contextlib
import marshal
import os
import secrets
import socket
import struct
import threading
import traceback
from collections.abc import Coroutine, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from fatwood.engine.calls import Call, Result
from fatwood.engine.costs import Costs
from fatwood.engine.executor import Executor
from fatwood.engine.handler import Handler
from fatwood.engine.journal import Progress
from fatwood.engine.project import Project
from fatwood.engine.session import Mode, Session
from fatwood.engine.shared import Shared
from fatwood.engine.shims import write_shims
from fatwood.engine.stalls import DEFAULT_STALL_SECONDS
from fatwood.engine.store import Store
from fatwood.engine.tools import Tools
from fatwood.engine.witness import Files
from fatwood.findings import Finding
lazy from fatwood.engine.cluster.cluster import Cluster

_MOST_REMOTE_CALLS = 600  # Each holds a socket, and a process may usually have 1,024 files.


class Engine:
    """Its state belongs to one event loop, in a thread of its own. Start it with `running`."""

    def __init__(
        self,
        store: Store,
        scratch: Path,
        cores: int,
        memory_bytes: int | None,
        cluster: Cluster | None = None,
        stall_seconds: float = DEFAULT_STALL_SECONDS,
    ) -> None:
        self.cores = self.all_cores = cores  # `all_cores` counts the cluster's too
        self.findings: tuple[Finding, ...] = ()
        # Enough calls at a time to choose among; few enough that their files and shims stay small.
        self.open_calls = max(min(96, (memory_bytes or 2**40) // 2**27), 2 * cores)
        executor = Executor(cores, memory_bytes, scratch, cluster, stall_seconds)
        tools = Tools(Files(), stall_seconds)
        self.shared = Shared(store, executor, tools, scratch, asyncio.Semaphore(self.open_calls))
        self._cluster, self._joined = cluster, contextlib.AsyncExitStack()
        self._address = f"fatwood-{secrets.token_hex(16)}"
        self._sessions: dict[str, Session] = {}
        self._costs: dict[str, Costs] = {}
        self._loop = asyncio.new_event_loop()

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        self._loop.set_default_executor(ThreadPoolExecutor(2 * self.cores + 4))
        thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        thread.start()
        # An abstract socket: it is no file, so no path limits it and no crash leaves it behind.
        server = self._call(
            asyncio.start_unix_server(self._serve, f"\0{self._address}", backlog=4096)
        )
        watching = asyncio.run_coroutine_threadsafe(self.shared.executor.watch(), self._loop)
        try:
            if self._cluster:
                self._call(self._join(self._cluster))
            yield
        finally:
            watching.cancel()
            self.shared.tools.stop.set()
            self._call(self._shut_down(server))
            self._loop.call_soon_threadsafe(self._loop.stop)
            thread.join()
            self._loop.close()
            for costs in self._costs.values():
                costs.save()

    @contextlib.contextmanager
    def session(
        self,
        project: Project,
        mode: Mode = Mode.REAL,
        real_tree: Path | None = None,
        lasting_shims: Path | None = None,
    ) -> Iterator[Session]:
        """Leaving the block ends the work that was asked for through the session's shims."""
        token = secrets.token_hex(8)
        root, address = lasting_shims or self.shared.scratch, f"{self._address}:{token}"
        shims = write_shims(root, project.compilers, address, lasting=bool(lasting_shims))
        costs = Costs(self.shared.store, project.name, project.hints)
        handler = Handler(self.shared, project, self._costs.setdefault(project.name, costs))
        session = self._sessions[token] = Session(handler, shims, mode, real_tree)
        try:
            yield session
        finally:
            del self._sessions[token]
            self._call(session.close())

    def progress(self) -> Progress:
        async def read() -> Progress:
            executor = self.shared.executor
            return self.shared.journal.progress(executor.placement.cores, executor.used_bytes)

        return self._call(read())

    def _call[T](self, coroutine: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    async def _join(self, cluster: Cluster) -> None:
        placement = self.shared.executor.placement
        await self._joined.enter_async_context(cluster.joined(placement))
        self.all_cores = max(self.cores, min(placement.cores, _MOST_REMOTE_CALLS))
        self.open_calls = max(self.open_calls, min(2 * self.all_cores, _MOST_REMOTE_CALLS))
        self.shared.open_calls = asyncio.Semaphore(self.open_calls)

    async def _shut_down(self, server: asyncio.AbstractServer) -> None:
        server.close()
        await self._joined.aclose()
        tasks = asyncio.all_tasks() - {asyncio.current_task()}
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        gone = (ConnectionError, asyncio.IncompleteReadError, asyncio.CancelledError)
        with contextlib.closing(writer), contextlib.suppress(*gone):
            peer = writer.get_extra_info("socket").getsockopt(
                socket.SOL_SOCKET, socket.SO_PEERCRED, 12
            )
            if struct.unpack("iII", peer)[1] != os.geteuid():  # Anyone can find an abstract socket.
                return
            request = await reader.readexactly(int.from_bytes(await reader.readexactly(8)))
            answering = asyncio.create_task(self._answer(*marshal.loads(request)))
            # A shim sends nothing more, so this ends only when it is killed.
            hanging_up = asyncio.create_task(reader.read())
            hanging_up.add_done_callback(lambda _: answering.cancel())
            try:
                writer.write(marshal.dumps(await answering))
                await writer.drain()
            finally:
                hanging_up.cancel()

    async def _answer(
        self, token: str, compiler: str, arguments: list[str], cwd: str, env: dict[bytes, bytes]
    ) -> tuple[int, bytes, list[str]]:
        variables = {os.fsdecode(name): os.fsdecode(value) for name, value in env.items()}
        call = Call(compiler, Path(compiler).name == "nvcc", tuple(arguments), Path(cwd), variables)
        try:
            result = await self._sessions[token].answer(call) if token in self._sessions else None
        except OSError as error:
            result = Result(1, f"fatwood: error: {error}\n")
        except Exception:
            result = Result(1, f"fatwood: internal error\n{traceback.format_exc()}")
        if result is None:
            return 0, b"", [compiler, *arguments]
        status = result.status if result.status >= 0 else 128 - result.status
        return status, result.output.encode(errors="replace"), []
