"""Takes the compiler calls of one project from their options to their output files."""

import asyncio
import platform
import secrets
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from fatwood.engine import gcc, hoist
from fatwood.engine.calls import NotUnderstoodError, Result, format_depfile, values_of
from fatwood.engine.costs import Costs
from fatwood.engine.executor import OutOfMemoryError
from fatwood.engine.job import EvictedError, Job, StepFailedError
from fatwood.engine.linking import compiles_and_link, with_response_files
from fatwood.engine.planning import plan_steps
from fatwood.engine.prepare import Prepared
from fatwood.engine.project import Observations, Project
from fatwood.engine.runs import Runs
from fatwood.engine.shared import Shared
from fatwood.engine.shortcuts import Shortcuts
from fatwood.engine.stalls import StalledError
from fatwood.engine.steps import OBJECT, Step, Tool
from fatwood.engine.store import digest_of
from fatwood.errors import BuildError
from fatwood.findings import Finding, facts
from fatwood.folders import appearing
from fatwood.machine.resources import format_size

_SYSTEM_LIBRARY_FOLDERS = [
    f"{prefix}/{name}"
    for prefix in ("/usr/local", "/usr")
    for name in ("lib", "lib64", f"lib/{platform.machine()}-linux-gnu")
]


@dataclass
class Handler:
    shared: Shared
    project: Project
    costs: Costs
    seen: Observations = field(default_factory=Observations)

    async def deliver(self, prepared: Prepared) -> Result:
        """Do what the compiler would have done."""
        if parted := compiles_and_link(prepared):
            return await self._deliver_in_parts(*parted)
        self.seen.calls += 1
        if any("=native" in word for word in prepared.call.arguments):  # It means this CPU.
            self.seen.all_inputs_known = False
        job = self._job(prepared)
        try:
            return await self._deliver(job, prepared)
        except StepFailedError as failure:
            return Result(failure.result.status, prepared.paths.real(failure.result.output))
        except OutOfMemoryError as error:
            return self._fail(_out_of_memory(prepared, error))
        except StalledError as error:
            return self._fail(_hung(prepared, error))
        except OSError as error:
            if not (finding := self._full_disk(error)):
                raise
            return self._fail(finding)
        finally:
            self.seen.steps += sum(map(len, job.notes.values())) or 1
            job.close()

    async def prefetch(self, prepared: Prepared) -> None:
        """Fill the cache. What goes wrong is left for the real call to find."""
        if parted := compiles_and_link(prepared):
            await asyncio.gather(*map(self.prefetch, parted[0]))
            return
        job = self._job(prepared)
        try:
            await self._compile(job, prepared, fetch=False)
        except StepFailedError, OutOfMemoryError, StalledError, NotUnderstoodError:
            pass
        except OSError as error:
            self._full_disk(error)
        finally:
            job.close()

    async def foresee(self, prepared: Prepared) -> None:
        """Only enter the call's steps in the journal."""
        if parted := compiles_and_link(prepared):
            await asyncio.gather(*map(self.foresee, [*parted[0], parted[1]]))
            return
        job = self._job(prepared)
        try:
            steps = await plan_steps(prepared, job.scratch, self.shared.tools)
        except NotUnderstoodError, StalledError:
            steps = [Step(Tool.WHOLE if gcc.sources_of(prepared.options) else Tool.LINK, ())]
        job.runs.plan(_expected(steps))

    def _fail(self, finding: Finding) -> Result:
        self.seen.report(finding)
        return Result(1, f"fatwood: error: {finding.summary}\nfatwood: fix: {finding.fix}\n")

    def _full_disk(self, error: OSError) -> Finding | None:
        """If that is the error, tell the executor before the call's files go and make room."""
        scratch, name = self.shared.scratch, error.filename
        if not name or Path(name).is_relative_to(scratch):  # One finding does for all of them.
            error = OSError(error.errno, error.strerror, str(scratch.parent))
        (finding,) = BuildError.from_os_error(error).findings
        if finding.kind != "disk-full":
            return None
        self.shared.executor.note_full_disk(error)
        return finding

    def _job(self, prepared: Prepared) -> Job:
        output = prepared.paths.fixed(str(prepared.call.cwd / prepared.output))
        name = digest_of(self.project.name, output, prepared.paths.libraries)
        scratch = self.shared.scratch / secrets.token_hex(8)
        return Job(Runs(self.shared, self.costs, prepared, name, scratch))

    async def _deliver_in_parts(self, compiles: Sequence[Prepared], link: Prepared) -> Result:
        try:
            results = [*await asyncio.gather(*map(self.deliver, compiles))]
            if not any(result.status for result in results):
                results.append(await self.deliver(link))
        finally:
            for part in compiles:
                (part.call.cwd / part.output).unlink(missing_ok=True)
        status = next((result.status for result in results if result.status), 0)
        return Result(status, "".join(result.output for result in results))

    async def _deliver(self, job: Job, prepared: Prepared) -> Result:
        call = prepared.call
        if not gcc.sources_of(prepared.options):
            self._watch_libraries(prepared)
            words = call.arguments  # nvcc has option files of another kind.
            words = words if call.is_nvcc else with_response_files(words, job.scratch)
            return await job.run_uncached(Step(Tool.LINK, (call.compiler, *words)))
        try:
            await self._compile(job, prepared, fetch=True)
        except NotUnderstoodError as reason:
            summary = f"Some compiles ran whole and uncached, because of {reason}"
            self.seen.report(Finding("call-not-split", "note", summary))
            self.seen.all_inputs_known = False
            maps = [f"-Xcompiler={m}" if call.is_nvcc else m for m in prepared.paths.prefix_maps()]
            return await job.run_uncached(Step(Tool.WHOLE, (call.compiler, *maps, *call.arguments)))
        await asyncio.to_thread(_install, job.scratch / OBJECT, call.cwd / prepared.output)
        self._note_inputs(job, prepared)
        return Result(0, prepared.paths.real(job.output))

    async def _compile(self, job: Job, prepared: Prepared, *, fetch: bool) -> None:
        steps = await plan_steps(prepared, job.scratch, self.shared.tools)
        shortcuts = first = await self._shortcuts(prepared, steps)
        job.runs.plan(_expected(steps))
        async with self.shared.open_calls:
            while True:
                try:
                    await _run_through(job, steps, shortcuts, fetch=fetch)
                    break
                except StepFailedError as failure:
                    fewer = shortcuts.after_error(failure.step, failure.result.output)
                    if fewer is None or not job.trimmed:
                        raise
                    shortcuts = fewer
        if shortcuts != first:
            summary = f"{_short(prepared)} needed its headers whole, and was compiled again"
            self.seen.report(Finding("shortcut-undone", "note", summary))

    async def _shortcuts(self, prepared: Prepared, steps: Sequence[Step]) -> Shortcuts:
        call, exact = prepared.call, self.project.exact
        has_device = call.is_nvcc or any(step.tool == Tool.DEVICE for step in steps)
        is_cxx = has_device or gcc.language_of(call.compiler, prepared.options) == "c++"
        trims = is_cxx and not exact and all(gcc.may_trim(step.argv) for step in steps)
        # A cubin holds its thread count, and an object shows whether its header was precompiled.
        may_vary = not exact and "SOURCE_DATE_EPOCH" not in call.env
        assembling = [step for step in steps if step.tool == Tool.PTXAS]
        spreads = bool(assembling) and may_vary
        for step in assembling[:1]:
            ptxas = shutil.which(step.argv[0], path=step.env.get("PATH")) or step.argv[0]
            spreads = spreads and await self.shared.tools.has_option(ptxas, "--split-compile")
        hoists = (
            (trims and may_vary and not has_device and not self.shared.executor.has_cluster)
            and hoist.is_pytorch_itself(call.arguments)
            and await self.shared.tools.has_option(call.compiler, "-dumpspecs")  # only gcc
        )
        is_hip = has_device and not call.is_nvcc
        finds_prelude = is_hip and trims and may_vary and not self.shared.executor.has_cluster
        return Shortcuts(trims, trims and has_device, spreads, hoists, finds_prelude)

    def _note_inputs(self, job: Job, prepared: Prepared) -> None:
        notes = job.notes[Tool.PREPROCESS]
        witnesses = [note.witness for note in notes if self.project.keeps_witnesses]
        self.seen.witnesses += [(witness, prepared.paths) for witness in witnesses if witness]
        self.seen.all_inputs_known &= self.project.keeps_witnesses and all(witnesses)
        options = prepared.options
        if values_of(options, "-MD", "-MMD"):
            included = dict.fromkeys(path for note in notes for path in note.included)
            rule = format_depfile(options, prepared.output, [*map(prepared.paths.real, included)])
            name = [str(Path(prepared.output).with_suffix(".d")), *values_of(options, "-MF")][-1]
            (prepared.call.cwd / name).write_text(rule, errors="surrogateescape")

    def _watch_libraries(self, prepared: Prepared) -> None:
        """Note the files from outside the project whose code a link may copy."""
        options, call = prepared.options, prepared.call
        passed = [word.split(",")[1:] for word in call.arguments if word.startswith("-Wl,")]
        passed.append(values_of(options, "-Xlinker"))
        options += tuple(gcc.parse_linker([word for words in passed for word in words]))
        folders = [*values_of(options, "-L"), *call.env.get("LIBRARY_PATH", "").split(":")]
        folders += _SYSTEM_LIBRARY_FOLDERS
        names = [n[1:] if n[:1] == ":" else f"lib{n}.a" for n in values_of(options, "-l")]
        paths = [*values_of(options, ""), *(f"{f}/{n}" for f in folders if f for n in names)]
        self.seen.linked.update(str(call.cwd / path) for path in paths)


async def _run_through(
    job: Job, steps: Sequence[Step], shortcuts: Shortcuts, *, fetch: bool
) -> None:
    # A damaged entry is gone by the second round, which then redoes only its step.
    for reads_cache in (True, True, False):
        job.restart(_expected(steps), shortcuts, reads_cache=reads_cache)
        try:
            if any(step.is_as_written for step in steps):
                await job.run(first := [step for step in steps if step.tool == Tool.PREPROCESS])
                way = _expected(steps) if job.trimmed else _as_written(steps)
                job.runs.plan(chosen := [step for step in way if step not in first])
                await job.run(chosen)
            else:
                await job.run(steps)
            if fetch:
                await job.fetch(OBJECT)
        except EvictedError:
            continue
        return


def _expected(steps: Sequence[Step]) -> Sequence[Step]:
    return [step for step in steps if not step.is_as_written]


def _as_written(steps: Sequence[Step]) -> Sequence[Step]:
    return [step for step in steps if step.tool not in (Tool.HOST, Tool.DEVICE)]


def _install(made: Path, output: Path) -> None:
    """The build system must never find half an object."""
    if output.is_file() or not output.exists():  # It may be /dev/null.
        with appearing(output) as partial:
            shutil.move(made, partial)
            partial.touch()


def _short(prepared: Prepared) -> str:
    return Path(prepared.subject).name


def _out_of_memory(prepared: Prepared, error: OutOfMemoryError) -> Finding:
    return Finding(
        "out-of-memory",
        "error",
        f"Out of memory: {_short(prepared)} does not fit, even with nothing else running",
        facts(
            f"it was stopped at {format_size(error.peak_bytes)}",
            f"the whole build may use {format_size(error.limit_bytes)}, "
            f"of which the build system and fatwood hold {format_size(error.other_bytes)}",
        ),
        "Raise `--memory`, free some memory, or build on a larger machine. "
        "The steps that are done stay in the cache.",
    )


def _hung(prepared: Prepared, error: StalledError) -> Finding:
    return Finding(
        "compiler-hung",
        "error",
        f"{Path(error.program).name} hangs on {_short(prepared)}",
        facts(f"{error.program} did nothing for {error.seconds:g} s, and was stopped"),
        "Look for what it waits on, such as a network file system or a wrapper's server. "
        "To wait longer, raise `FATWOOD_STALL_SECONDS`.",
    )
