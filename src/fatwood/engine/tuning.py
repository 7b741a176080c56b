"""Settings that make the compilers faster and leave their machine code as it is."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from fatwood.engine.executor import Command
from fatwood.engine.journal import StepRecord
from fatwood.engine.steps import Step, Tool

_GLOBAL = re.compile(rb"\n(?:\.\w+ )?\.(?:global|const) [^\n=;\[]* ([\w$]+)")
_MOST_THREADS = 16
_MEMORY_SHARE_A_THREAD = 0.75  # of what the step takes with one


def can_spread(step: Step) -> bool:
    """Whether the step's kernels can go to several threads. Its bytes then depend on how many."""
    others = ("-split-compile", "--device-c", "--compile-only", "-g", "-olto", "-lto")
    unfit = any(word.partition("=")[0] in others for word in step.argv)
    return step.tool in (Tool.CICC, Tool.PTXAS) and not unfit


def uses_globals(ptx: Path) -> bool:
    """With threads, cicc lists global variables in another order; their slots reach the SASS."""
    text = ptx.read_bytes()
    return any(text.count(name) > 1 for name in _GLOBAL.findall(text))


def threads_for(
    record: StepRecord, pending: Sequence[StepRecord], cores: int, spare_bytes: float
) -> int:
    """Enough to keep the cores busy, should this step turn out to be the last one running."""
    rivals = sum(other.tool == record.tool for other in pending)
    seconds = sum(other.seconds_left for other in pending)
    share = max(2 / max(rivals, 1), record.predicted_seconds / max(seconds, 1e-3))
    affordable = 1 + int(spare_bytes / (record.predicted_bytes * _MEMORY_SHARE_A_THREAD))
    return max(1, min(math.ceil(cores * share), cores, affordable, _MOST_THREADS))


def tuned(step: Step, command: Command, threads: int) -> Command:
    program, *arguments = command.argv
    if threads > 1:
        words = ["-split-compile", str(threads)]
        arguments += words if step.tool == Tool.CICC else ["=".join(words)]
    # Huge pages spare most page faults. glibc before 2.35 ignores the setting.
    env = {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1", **command.env}
    return replace(command, argv=(program, *arguments), env=env, threads=threads)
