"""Predicts a step's time and memory: from its own history, its siblings, a hint, or a guess."""

from collections.abc import Mapping, Sequence
from fnmatch import fnmatch
from typing import NamedTuple

import msgspec

from fatwood.engine.paths import SOURCE
from fatwood.engine.steps import Step, Tool
from fatwood.engine.store import Store, digest_of

_MIB = 2**20
# Typical of a file that includes torch's headers and a few kernels.
_GUESSES = {
    Tool.PREPROCESS: (2.0, 330 * _MIB),
    Tool.CUDAFE: (5.0, 1100 * _MIB),
    Tool.CICC: (12.0, 1600 * _MIB),
    Tool.PTXAS: (3.0, 400 * _MIB),
    Tool.FATBINARY: (0.1, 100 * _MIB),
    Tool.HOST: (8.0, 900 * _MIB),
    Tool.PRECOMPILE: (12.0, 1000 * _MIB),
    Tool.AS_WRITTEN: (8.0, 900 * _MIB),
    Tool.DEVICE: (15.0, 600 * _MIB),
    Tool.DEVICE_AS_WRITTEN: (15.0, 700 * _MIB),
    Tool.EMBED: (0.1, 50 * _MIB),
    Tool.WHOLE: (30.0, 2000 * _MIB),
    Tool.LINK: (0.5, 200 * _MIB),
}
_HINT_SHARES = {Tool.CICC: 0.7, Tool.PTXAS: 0.2, Tool.HOST: 0.05, Tool.AS_WRITTEN: 1, Tool.WHOLE: 1}
_HINT_SHARES |= dict.fromkeys((Tool.DEVICE, Tool.DEVICE_AS_WRITTEN), 1)
_PTXAS_BYTES_A_SECOND = 400_000
_MARGIN = 1.1


class Hint(NamedTuple):
    """What one compile of a matching file takes, for one architecture."""

    files: str
    seconds: float | None
    memory_bytes: int | None


class Past(msgspec.Struct, frozen=True):
    seconds: float
    peak_bytes: int
    inputs: dict[str, str]  # what its key was made of, to say why it missed next time


class Costs:
    """The costs of one project's steps. `source` is always a file's fixed name."""

    def __init__(self, store: Store, project: str, hints: Sequence[Hint]) -> None:
        self._store, self._key, self._hints = store, digest_of("history", project), hints
        self._history = self._load()
        self._fresh: dict[str, Past] = {}
        self._sibling_bytes: dict[Tool, int] = {}
        self._sibling_seconds: dict[Tool, list[float]] = {}

    def past(self, source: str, step: Step) -> Past | None:
        return self._history.get(_label(source, step))

    def seconds(self, source: str, step: Step, ptx_bytes: int = 0) -> float:
        if past := self.past(source, step):
            return past.seconds
        if step.tool == Tool.PTXAS and ptx_bytes:
            return ptx_bytes / _PTXAS_BYTES_A_SECOND
        if (hint := self._hint(source)) and hint.seconds and step.tool in _HINT_SHARES:
            return hint.seconds * _HINT_SHARES[step.tool]
        typical = self._typical_seconds(step.tool)
        parsed = self._fresh.get(f"{source} {Tool.CUDAFE} ")
        if step.tool in (Tool.CICC, Tool.PTXAS) and parsed:
            # A file that is slow to parse has many kernels to instantiate.
            return typical * (parsed.seconds / self._typical_seconds(Tool.CUDAFE)) ** 2
        return typical

    def memory_bytes(self, source: str, step: Step) -> int:
        if past := self.past(source, step):
            return int(past.peak_bytes * _MARGIN)
        hint = self._hint(source) if _HINT_SHARES.get(step.tool, 0) > 0.5 else None
        guess = (hint and hint.memory_bytes) or _GUESSES[step.tool][1]
        return int(self._sibling_bytes.get(step.tool, 0) * _MARGIN) or guess

    def learn(
        self, source: str, step: Step, seconds: float, peak_bytes: int, inputs: Mapping[str, str]
    ) -> None:
        label = _label(source, step)
        self._fresh[label] = self._history[label] = Past(seconds, peak_bytes, dict(inputs))
        self._sibling_seconds.setdefault(step.tool, []).append(seconds)
        # Near the largest seen, but one giant must not hold all its small siblings back.
        largest = self._sibling_bytes.get(step.tool, 0)
        self._sibling_bytes[step.tool] = max(peak_bytes, int(largest * 0.9 + peak_bytes * 0.1))

    def save(self) -> None:
        if self._fresh:
            self._store.put(self._key, msgspec.msgpack.encode(self._load() | self._fresh))

    def _load(self) -> dict[str, Past]:
        entry = self._store.find(self._key)
        return msgspec.msgpack.decode(entry.note, type=dict[str, Past]) if entry else {}

    def _typical_seconds(self, tool: Tool) -> float:
        recent = [_GUESSES[tool][0], *self._sibling_seconds.get(tool, ())][-32:]
        return sum(recent) / len(recent)

    def _hint(self, source: str) -> Hint | None:
        name = source.removeprefix(f"{SOURCE}/")
        return next((hint for hint in self._hints if fnmatch(name, hint.files)), None)


def _label(source: str, step: Step) -> str:
    return f"{source} {step.tool} {step.variant}"
