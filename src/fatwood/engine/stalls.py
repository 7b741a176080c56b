"""Tells a compiler that hangs from one that is slow: the first uses no CPU."""

import asyncio
import contextlib
from dataclasses import dataclass
from typing import Any

import psutil

from fatwood.processes import process_tree

DEFAULT_STALL_SECONDS = 600.0
# Looks are counted, not seconds, as a build that was suspended meanwhile has not hung.
_IDLE_LOOKS = 5


@dataclass
class StalledError(Exception):
    program: str
    seconds: float


async def stalls(pid: int, ended: asyncio.Future[Any], seconds: float) -> bool:
    """Wait until the process has ended, or it and its children have been idle for that long."""
    idle_looks, before = 0, None
    while idle_looks < _IDLE_LOOKS:
        if (await asyncio.wait([ended], timeout=seconds / _IDLE_LOOKS))[0]:
            return False
        now = _activity(pid)
        idle_looks, before = idle_looks + 1 if now == before else 0, now
    return True


def _activity(pid: int) -> dict[int, object]:
    """Context switches count too, as a process that waits on a slow disk gains few ticks."""
    activity: dict[int, object] = {}
    for process in process_tree(pid):
        with contextlib.suppress(psutil.Error):
            activity[process.pid] = process.cpu_times(), process.num_ctx_switches()
    return activity
