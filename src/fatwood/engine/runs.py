"""Sends the steps of one compiler call to the executor, with their predicted costs and threads."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from fatwood.engine import keys
from fatwood.engine.calls import Result
from fatwood.engine.costs import Costs
from fatwood.engine.executor import Command
from fatwood.engine.journal import StepRecord
from fatwood.engine.prepare import Prepared
from fatwood.engine.scheduler import Scheduler, Ticket
from fatwood.engine.shared import Shared
from fatwood.engine.steps import Step, Tool
from fatwood.engine.tuning import can_spread, threads_for, tuned, uses_globals

# Cheap steps go first if they find errors early, show how big a file is, or end a call.
HEAD_START_SECONDS = {Tool.PREPROCESS: 1e5, Tool.CUDAFE: 2e5, Tool.FATBINARY: 3e5, Tool.LINK: 3e5}
HEAD_START_SECONDS |= {Tool.EMBED: 3e5, Tool.PRECOMPILE: 2e5}


class Runs:
    def __init__(
        self, shared: Shared, costs: Costs, prepared: Prepared, name: str, scratch: Path
    ) -> None:
        """`name` is the same for a rehearsed call and the real one."""
        self.shared, self.costs, self.prepared = shared, costs, prepared
        self._name, self.scratch, self.source = name, scratch, prepared.subject
        self.records: dict[Step, StepRecord] = {}
        self.sizes: dict[str, int] = {}  # of the files that are made so far
        self.spreadable: set[Tool] = set()

    def plan(self, steps: Sequence[Step]) -> None:
        """Enter the steps that are still to come in the journal, in place of any others."""
        for record in self.records.values():
            self.shared.journal.drop(record)
        self.records = {}
        for step in steps:
            self._enter(step)

    def _enter(self, step: Step) -> None:
        predicted = self._seconds(step), self.costs.memory_bytes(self.source, step)
        self.records[step] = StepRecord(self.source, step.tool, step.variant, *predicted)
        self.shared.journal.plan(self.records[step], self._name)

    async def run_extra(self, step: Step) -> Result:
        self._enter(step)
        return await self.execute(step, step.argv, {})

    async def execute(self, step: Step, argv: Sequence[str], inputs: Mapping[str, str]) -> Result:
        record = self.records[step]
        record.predicted_seconds = self._seconds(step)
        ticket = Ticket(
            kind=step.tool,
            priority=self._path_seconds(step) + HEAD_START_SECONDS.get(step.tool, 0),
            seconds=record.predicted_seconds,
            predict_bytes=lambda: self.costs.memory_bytes(self.source, step),
        )
        cwd = self.prepared.call.cwd if step.reads_project else self.scratch
        command = Command(argv, cwd, self.env(step))

        def tuned_command(place: Scheduler) -> Command:
            record.threads = self._threads(step, place)
            return tuned(step, command, record.threads)

        order = (step, ticket, self.scratch, tuned_command, record.attempts)
        result = await self.shared.executor.run(*order)
        if (
            step.tool == Tool.CICC
            and record.threads > 1
            and not result.status
            and self._uses_globals(step)
        ):
            result = await self.shared.executor.run(*order)
        self.shared.journal.finish(record, "failed" if result.status else "ran")
        if not result.status:
            seconds = record.attempts[-1].cpu_seconds
            self.costs.learn(self.source, step, seconds, ticket.peak_bytes, keys.brief(inputs))
        return result

    def _threads(self, step: Step, place: Scheduler) -> int:
        record, executor = self.records[step], self.shared.executor
        if step.tool not in self.spreadable or not can_spread(step) or len(record.attempts) > 1:
            return 1
        pending = self.shared.journal.pending()
        wanted = threads_for(record, pending, executor.placement.cores, place.spare_bytes)
        return min(wanted, place.cores)

    def _uses_globals(self, step: Step) -> bool:
        """If so, a spread step is run again, and a second try has one thread."""
        return any(uses_globals(self.scratch / n) for n in step.outputs if n.endswith(".ptx"))

    def _seconds(self, step: Step) -> float:
        input_bytes = sum(self.sizes.get(name, 0) for name in step.inputs)
        return self.costs.seconds(self.source, step, input_bytes)

    def _path_seconds(self, step: Step) -> float:
        """The longest chain of steps that begins with this one."""
        after = [later for later in self.records if later.follows(step)]
        return self._seconds(step) + max(map(self._path_seconds, after), default=0)

    def env(self, step: Step) -> dict[str, str]:
        return {**self.prepared.call.env, **step.env}
