"""Measures what fatwood itself costs: one shim, and 10,000 steps through the real executor."""

import asyncio
import os
import random
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
from replay import GIB, Task, exact_ticket, simulate

from fatwood.engine.executor import Command, Executor
from fatwood.engine.scheduler import Scheduler, Ticket
from fatwood.engine.steps import Step, Tool
from fatwood.processes import process_tree, started

STEPS = 10_000
_TOOLS = (Tool.PREPROCESS, Tool.CUDAFE, Tool.CICC, Tool.PTXAS, Tool.HOST)
_CALLS = 100
_WAITING = 16
_SLOW = "#include <regex>\nbool f(const char* s) { return std::regex_match(s, std::regex(s)); }\n"


def many_steps(count: int = STEPS) -> list[Task]:
    """Chains of five steps of all sizes."""
    draw, tasks = random.Random(0).uniform, []
    for number in range(count):
        step, after = Step(_TOOLS[number % 5], ()), tasks[-1:] if number % 5 else []
        tasks.append(Task(f"{number // 5}.cu", step, draw(1, 30), int(draw(0, 4) * GIB), 1, after))
    return tasks


def time_calls(compiler: str) -> float:
    """The median wall time of a question that the engine hands back to the real compiler."""
    times = []
    for _ in range(_CALLS):
        began = time.perf_counter()
        subprocess.run([compiler, "-dumpversion"], check=True, stdout=subprocess.DEVNULL)
        times.append(time.perf_counter() - began)
    return statistics.median(times)


def measure_shim(real: str) -> None:
    """This runs under `fatwood run`, where `g++` is a shim."""
    print(f"A shim adds {(time_calls('g++') - time_calls(real)) * 1000:.1f} ms to a call")
    Path("slow.cpp").write_text(_SLOW)
    script = f"for n in $(seq {_WAITING}); do g++ -c slow.cpp -o $n.o & done; wait"
    with started(["sh", "-c", script]) as shell:

        def waiting() -> list[psutil.Process]:
            return [one for one in process_tree(shell.pid) if one.net_connections("unix")]

        while len(shims := waiting()) < _WAITING:
            time.sleep(0.1)
        sizes = [one.memory_full_info() for one in shims]
    own, mapped = (statistics.mean(getattr(s, kind) for s in sizes) for kind in ("uss", "rss"))
    print(f"A waiting shim holds {own / 2**20:.1f} MiB of its own, {mapped / 2**20:.1f} resident")


async def execute(folder: Path) -> None:
    """All wait from the start, and each runs `true`."""
    executor, draw = Executor(64, 128 * GIB, folder), random.Random(0).uniform
    command = Command([shutil.which("true")], folder, {})
    watching = asyncio.create_task(executor.watch())

    async def run(tool: Tool) -> None:
        ticket = Ticket(tool, draw(1, 30), 1, lambda: 2**20)
        await executor.run(Step(tool, ()), ticket, folder, lambda _: command, [])

    await asyncio.gather(*(run(_TOOLS[number % 5]) for number in range(STEPS)))
    watching.cancel()


def main() -> None:
    if sys.argv[1:]:
        return measure_shim(sys.argv[1])
    with tempfile.TemporaryDirectory() as folder:
        inner = [sys.executable, Path(__file__).resolve(), shutil.which("g++")]
        argv = [sys.executable, "-m", "fatwood", "run", "--cpu", "--jobs=1", "--", *inner]
        subprocess.run(argv, cwd=folder, env=os.environ | {"FATWOOD_CACHE": folder}, check=True)
        began = time.process_time()
        asyncio.run(execute(Path(folder)))
    each = (time.process_time() - began) / STEPS * 1000
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"The executor ran {STEPS:,} steps: {each:.2f} ms of CPU each, {peak:.0f} MiB in all")
    tasks, began = many_steps(), time.process_time()
    outcome = simulate(tasks, Scheduler(64, 64 * GIB), exact_ticket)
    seconds = time.process_time() - began
    print(f"Short of memory, deciding took {seconds:.1f} s in a build of {outcome.seconds:.0f} s")
    return None


if __name__ == "__main__":
    main()
