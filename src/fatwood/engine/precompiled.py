"""Precompiles the preludes that files begin with, and keeps those in use while the engine runs.

They are not cached: one takes 300 MB, and is quicker to make than a build that needs it.
"""

import asyncio
import hashlib
import re
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path

from fatwood.engine.calls import Result
from fatwood.engine.gcc import PREPROCESSED
from fatwood.engine.steps import Step, Tool
from fatwood.engine.store import digest_of

_PRELUDE, _HEADER = "fatwood-prelude.ii", "fatwood-prelude.gch"
_MOST_KEPT = 12
_SILENCED = re.compile(rb'\n#pragma GCC diagnostic ignored "-W([a-z][\w+-]*)"')


class Precompiled:
    worth_at = 3  # files: making one costs about what that many save

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._demand: Counter[str] = Counter()
        self._kept: dict[str, Path] = {}  # the one used longest ago first
        self._failed: set[str] = set()
        self._locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def apply(
        self,
        step: Step,
        prelude: tuple[int, int],
        scratch: Path,
        run: Callable[[Step], Awaitable[Result]],
    ) -> Sequence[str]:
        """Where it pays, put the precompiled form in that span of the input. Gives more options."""
        start, end = prelude
        text = (scratch / PREPROCESSED).read_bytes()
        key = digest_of(hashlib.sha256(text[start:end]).hexdigest(), step.argv)
        del text  # Many files may wait here.
        self._demand[key] += 1
        if self._demand[key] < self.worth_at:
            return ()
        async with self._locks[key]:
            if key in self._failed:
                return ()
            (scratch / _HEADER).unlink(missing_ok=True)  # from an earlier round of this call
            if key in self._kept:
                self._kept[key] = self._kept.pop(key)
                # A link of its own outlasts the eviction of ours.
                (scratch / _HEADER).hardlink_to(self._kept[key])
            else:
                (scratch / _PRELUDE).write_bytes((scratch / PREPROCESSED).read_bytes()[start:end])
                if (await run(_precompiling(step))).status:
                    self._failed.add(key)
                    return ()
                self._keep(key, scratch / _HEADER)
        text = (scratch / PREPROCESSED).read_bytes()
        pragma = f'#pragma GCC pch_preprocess "{_HEADER}"\n'.encode()
        (scratch / PREPROCESSED).write_bytes(text[:start] + pragma + text[end:])
        # gcc before 15 forgets these pragmas in a precompiled header, and would flood the log.
        return sorted({f"-Wno-{name.decode()}" for name in _SILENCED.findall(text, start, end)})

    def _keep(self, key: str, header: Path) -> None:
        self._kept[key] = self._folder / f"{key}.gch"
        self._kept[key].hardlink_to(header)
        if len(self._kept) > _MOST_KEPT:
            self._kept.pop(next(iter(self._kept))).unlink()


def _precompiling(step: Step) -> Step:
    flags = step.argv[: step.argv.index(PREPROCESSED) - 1]  # up to `-x`
    return Step(Tool.PRECOMPILE, (*flags, "c++-header", "-fpreprocessed", _PRELUDE, "-o", _HEADER))
