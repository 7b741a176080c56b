"""What all the calls of one engine share."""

import asyncio
import weakref
from dataclasses import dataclass, field
from pathlib import Path

from fatwood.engine.calls import Result
from fatwood.engine.executor import Executor
from fatwood.engine.journal import Journal
from fatwood.engine.precompiled import Precompiled
from fatwood.engine.store import Store
from fatwood.engine.tools import Tools


@dataclass
class Shared:
    store: Store
    executor: Executor
    tools: Tools
    scratch: Path
    open_calls: asyncio.Semaphore  # bounds the intermediate files on disk
    journal: Journal = field(default_factory=Journal)
    failures: dict[str, Result] = field(default_factory=dict)
    locks: weakref.WeakValueDictionary[object, asyncio.Lock] = field(
        default_factory=weakref.WeakValueDictionary
    )

    def __post_init__(self) -> None:
        self.precompiled = Precompiled(self.scratch)

    def lock(self, name: object) -> asyncio.Lock:
        return self.locks.setdefault(name, asyncio.Lock())
