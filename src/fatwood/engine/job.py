"""Carries out the steps of one compiler call, each from the cache if it can."""

import asyncio
import shutil
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

import msgspec

from fatwood.engine import gcc, keys, preprocess
from fatwood.engine.calls import NotUnderstoodError, Result
from fatwood.engine.runs import Runs
from fatwood.engine.shortcuts import EXACT, Shortcuts
from fatwood.engine.steps import Step, Tool
from fatwood.engine.store import Entry, describe, digest_of
from fatwood.engine.tools import forced_includes
from fatwood.engine.witness import Witness

_NOT_UTF8 = "a path or an option that is not UTF-8"
_CLOCK_SLACK_NS = 20_000_000  # File times come from a coarser clock than ours.


class Note(msgspec.Struct, frozen=True):
    """What is kept of a step beside its files. Paths have their fixed names."""

    output: str
    witness: Witness | None = None
    included: list[str] = []
    trimmed: bool = False
    may_use_globals: bool = False
    prelude: tuple[int, int] | None = None


class StepFailedError(Exception):
    def __init__(self, step: Step, result: Result) -> None:
        self.step, self.result = step, result


class EvictedError(Exception):
    """An entry went, or proved damaged, between finding it and needing its files."""


class Job:
    def __init__(self, runs: Runs) -> None:
        self.runs, self.shared = runs, runs.shared
        self.prepared, self.scratch = runs.prepared, runs.scratch
        self.notes: dict[Tool, list[Note]] = {}
        self._entries: dict[str, Entry] = {}  # by the name of each file
        self._notes_of: dict[str, Note] = {}  # likewise
        self._on_disk: set[str] = set()
        self._shortcuts, self._reads_cache = EXACT, False

    @property
    def trimmed(self) -> bool:
        return any(note.trimmed for note in self.notes.get(Tool.PREPROCESS, ()))

    @property
    def output(self) -> str:
        """The warnings. A compile as written repeats those of its preprocessing."""
        repeated = Tool.PREPROCESS if Tool.AS_WRITTEN in self.notes else None
        tools = [tool for tool in self.notes if tool != repeated]
        return "".join(dict.fromkeys(note.output for tool in tools for note in self.notes[tool]))

    def restart(self, steps: Sequence[Step], shortcuts: Shortcuts, *, reads_cache: bool) -> None:
        self._shortcuts, self._reads_cache = shortcuts, reads_cache
        self.notes, self._entries, self._on_disk = {}, {}, set()
        self.runs.spreadable = {Tool.CICC, Tool.PTXAS} if shortcuts.spreads else set()
        self.runs.plan(steps)

    def close(self) -> None:
        self.runs.plan([])
        shutil.rmtree(self.scratch, ignore_errors=True)

    async def run(self, steps: Sequence[Step]) -> None:
        """Run planned steps, each as soon as its inputs are there."""
        tasks: dict[Step, asyncio.Task[None]] = {}

        async def in_turn(step: Step) -> None:
            for earlier in tasks:
                if step.follows(earlier):
                    await asyncio.shield(tasks[earlier])
            try:
                await self._obtain(step)
            except UnicodeEncodeError as error:  # The cache's records hold only text.
                raise NotUnderstoodError(_NOT_UTF8) from error

        tasks.update((step, asyncio.create_task(in_turn(step))) for step in steps)
        try:
            await asyncio.gather(*tasks.values())
        finally:
            for task in tasks.values():
                task.cancel()
            await asyncio.gather(*tasks.values(), return_exceptions=True)

    async def run_uncached(self, step: Step) -> Result:
        self.runs.plan([])
        return await self.runs.run_extra(step)

    async def fetch(self, name: str) -> None:
        """Make sure that a step's output is in the scratch folder."""
        entry = self._entries[name]
        async with self.shared.lock((self.scratch, entry.key)):
            if name not in self._on_disk:
                self.scratch.mkdir(exist_ok=True)
                # A cancelled unpacking goes on, and must not overwrite a later round's files.
                folder = Path(tempfile.mkdtemp(dir=self.scratch))
                if not await asyncio.to_thread(self.shared.store.unpack, entry, folder):
                    raise EvictedError
                for file in folder.iterdir():
                    file.replace(self.scratch / file.name)
                self._on_disk.update(entry.files)

    async def _obtain(self, step: Step) -> None:
        files = {name: self._entries[name].files[name][1] for name in step.inputs}
        if step.is_as_written:  # Comments and spacing reach warnings and debug columns.
            note = self._notes_of[step.inputs[0]]
            found = note.witness.found if note.witness else {}
            files["source files"] = digest_of([found.get(path) for path in note.included])
        identity = await self.shared.tools.identity(step, self.runs.env(step), self.prepared.paths)
        inputs = keys.key_inputs(
            step, self.prepared, identity=identity, files=files, shortcuts=self._shortcuts
        )
        key = self.runs.records[step].key = digest_of(inputs)
        # Whoever comes second, such as the real build after its rehearsal, waits and then hits.
        async with self.shared.lock(key):
            if key in self.shared.failures:
                raise StepFailedError(step, self.shared.failures[key])
            await self.shared.store.consult(key)
            if not await self._take_from_cache(step, key, inputs):
                await self._make(step, key, inputs)
            self.shared.store.share(key)

    async def _take_from_cache(self, step: Step, key: str, inputs: Mapping[str, str]) -> bool:
        record, entry = self.runs.records[step], self.shared.store.find(key)
        if not entry or not self._reads_cache or not await self._key_is_complete(step):
            past = self.runs.costs.past(self.runs.source, step)
            record.miss = keys.explain_miss(inputs, past.inputs if past else None)
            return False
        note = msgspec.msgpack.decode(entry.note, type=Note)
        if note.witness and (path := await self._changed(note.witness)):
            record.miss = f"changed: {path}"
            return False
        self._keep(step, entry, note)
        self.shared.journal.finish(record, "cached")
        return True

    async def _key_is_complete(self, step: Step) -> bool:
        """A compile of the project's own files must see them as its preprocessing did."""
        if not step.is_as_written:
            return True
        witness = self._notes_of[step.inputs[0]].witness
        return witness is not None and not await self._changed(witness)

    async def _changed(self, witness: Witness) -> str | None:
        files = self.shared.tools.files
        return await asyncio.to_thread(files.changed, witness, self.prepared.paths)

    async def _make(self, step: Step, key: str, inputs: Mapping[str, str]) -> None:
        self.scratch.mkdir(exist_ok=True)
        if step.tool == Tool.PREPROCESS:
            result, note = await self._preprocess(step, inputs)
            if result.status and "\nUnicodeEncodeError: " in result.output:  # a header's name
                raise NotUnderstoodError(_NOT_UTF8)
            may_keep = note.witness is not None
        else:
            if not step.reads_project or self.shared.executor.has_cluster:
                await asyncio.gather(*map(self.fetch, step.inputs))
            argv = self._argv(step)
            is_from_text = step.tool in (Tool.HOST, Tool.DEVICE)
            if is_from_text and (prelude := self._notes_of[step.inputs[0]].prelude):
                apply = self.shared.precompiled.apply
                argv = (*argv, *await apply(step, prelude, self.scratch, self.runs.run_extra))
            result = await self.runs.execute(step, argv, inputs)
            note = Note(self.prepared.paths.fixed(result.output))
            may_keep = await self._key_is_complete(step)
        if result.status:
            result = Result(result.status, note.output)
            if may_keep and result.status > 0:
                self.shared.failures[key] = result
            raise StepFailedError(step, result)
        files = {name: self.scratch / name for name in step.outputs}
        put = self.shared.store.put if may_keep else describe
        self._keep(
            step, await asyncio.to_thread(put, key, msgspec.msgpack.encode(note), files), note
        )
        self._on_disk.update(files)

    def _argv(self, step: Step) -> tuple[str, ...]:
        compiler, *arguments = step.argv
        if step.tool in (Tool.HOST, Tool.DEVICE):
            return (*step.argv, f"-fdebug-prefix-map={self.scratch}=.")
        if step.is_as_written:
            arguments += ["-o", str(self.scratch / step.outputs[0])]
        maps = self.prepared.paths.prefix_maps() if step.reads_project else ()
        return (compiler, *maps, *arguments)

    async def _preprocess(self, step: Step, inputs: Mapping[str, str]) -> tuple[Result, Note]:
        cwd, paths, env = self.prepared.call.cwd, self.prepared.paths, self.runs.env(step)
        command = (*self._argv(step), "-fno-working-directory")
        order = preprocess.Order(
            command=command,
            output=str(self.scratch / step.outputs[0]),
            roots=paths.roots,
            trim=self._shortcuts.trims(step),
            is_device_pass=bool(step.variant),
            cache=str(self.shared.store.cache),
            hoist_command=gcc.reading_stdin(command, cwd) if self._shortcuts.hoists else (),
            finds_prelude=self._shortcuts.finds_prelude,
        )
        folders = await self.shared.tools.search_folders(step.argv, cwd, env)
        result = await self.runs.execute(step, preprocess.command_for(order), inputs)
        if result.status:
            return result, Note(paths.fixed(result.output))
        report = preprocess.read_report(order)
        if report.embeds_files:
            raise NotUnderstoodError("assembly that includes a file")
        included = [str(cwd / name) for name in report.included]
        running_ns = int((time.monotonic() - self.runs.records[step].attempts[-1].started) * 1e9)
        witness = await asyncio.to_thread(
            self.shared.tools.files.record,
            included,
            forced_includes(gcc.parse_gcc(step.argv[1:], cwd), cwd),
            folders,
            paths,
            since_ns=time.time_ns() - running_ns - _CLOCK_SLACK_NS,
            clock_is_fixed="SOURCE_DATE_EPOCH" in env,
        )
        fixed = [*map(paths.fixed, included)]
        output = paths.fixed(result.output)
        found = (report.trimmed, report.may_use_globals, report.prelude)
        return result, Note(output, witness, fixed, *found)

    def _keep(self, step: Step, entry: Entry, note: Note) -> None:
        self._entries.update(dict.fromkeys(step.outputs, entry))
        self._notes_of.update(dict.fromkeys(step.outputs, note))
        self.notes.setdefault(step.tool, []).append(note)
        self.runs.sizes.update((name, size) for name, (size, _) in entry.files.items())
        if note.may_use_globals:
            self.runs.spreadable.discard(Tool.CICC)
