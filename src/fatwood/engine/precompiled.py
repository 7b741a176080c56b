"""Precompiles the preludes that files begin with, and keeps those in use while the engine runs.

They are not cached: one takes 300 MB, and is quicker to make than a build that needs it.
"""

import asyncio
import hashlib
import re
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path

from fatwood.engine import hip_prelude
from fatwood.engine.calls import Result
from fatwood.engine.gcc import PREPROCESSED
from fatwood.engine.steps import Step, Tool
from fatwood.engine.store import digest_of
from fatwood.folders import appearing

Run = Callable[[Step], Awaitable[Result]]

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
        self, step: Step, prelude: tuple[int, int], scratch: Path, run: Run
    ) -> Sequence[str]:
        """Where it pays, put the precompiled form in that span of the input. Gives more options."""
        (start, end), file = prelude, scratch / step.inputs[0]
        # Many files may wait here, so none holds its text.
        digest = hashlib.sha256(file.read_bytes()[start:end]).hexdigest()
        if file.name != PREPROCESSED:
            return await self._apply_for_hip(step, prelude, file, digest, run)
        key = digest_of(digest, step.argv)
        self._demand[key] += 1

        def making() -> Step:
            (scratch / _PRELUDE).write_bytes(file.read_bytes()[start:end])
            return _precompiling(step)

        if self._demand[key] < self.worth_at:
            return ()
        if not await self._provide(key, scratch / _HEADER, making, run):
            return ()
        text = file.read_bytes()
        pragma = f'#pragma GCC pch_preprocess "{_HEADER}"\n'.encode()
        file.write_bytes(text[:start] + pragma + text[end:])
        # gcc before 15 forgets these pragmas in a precompiled header, and would flood the log.
        return sorted({f"-Wno-{name.decode()}" for name in _SILENCED.findall(text, start, end)})

    async def _apply_for_hip(
        self, step: Step, prelude: tuple[int, int], file: Path, digest: str, run: Run
    ) -> Sequence[str]:
        """clang's costs little more than one parse, so even the first file gets it."""
        (start, end), header = prelude, file.with_suffix(".pch")
        key = digest_of(digest, hip_prelude.shared_flags(step))

        def making() -> Step:
            # clang goes back to the text, so that must outlast this call, unchanged.
            if not (source := self._folder / f"{key}.hipi").exists():
                with appearing(source) as partial:
                    partial.write_bytes(file.read_bytes()[start:end])
            return hip_prelude.precompiling(step, source, header.name)

        if not await self._provide(key, header, making, run):
            return ()
        text = file.read_bytes()
        file.write_bytes(text[:start] + text[end:])
        return hip_prelude.using(header.name)

    async def _provide(self, key: str, header: Path, making: Callable[[], Step], run: Run) -> bool:
        async with self._locks[key]:
            if key in self._failed:
                return False
            header.unlink(missing_ok=True)  # from an earlier round of this call
            if key in self._kept:
                self._kept[key] = self._kept.pop(key)
                header.hardlink_to(self._kept[key])  # A link of its own outlasts the eviction.
            elif (await run(making())).status:
                self._failed.add(key)
                return False
            else:
                self._keep(key, header)
            return True

    def _keep(self, key: str, header: Path) -> None:
        self._kept[key] = self._folder / f"{key}.gch"
        self._kept[key].hardlink_to(header)
        if len(self._kept) > _MOST_KEPT:
            self._kept.pop(next(iter(self._kept))).unlink()


def _precompiling(step: Step) -> Step:
    flags = step.argv[: step.argv.index(PREPROCESSED) - 1]  # up to `-x`
    return Step(Tool.PRECOMPILE, (*flags, "c++-header", "-fpreprocessed", _PRELUDE, "-o", _HEADER))
