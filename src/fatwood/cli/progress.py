"""Shows a build's progress on stderr: a live bar on a terminal, else a plain line now and then."""

import contextlib
import sys
import time
from collections.abc import Iterator

lazy from rich.console import Console
lazy from rich.progress import BarColumn, SpinnerColumn, TextColumn
lazy from rich.progress import Progress as Bar

from fatwood.build.running import Watcher
from fatwood.engine.journal import Progress, Steps
from fatwood.machine.resources import format_size

_SECONDS_BETWEEN_LINES = 15


def say(text: str) -> None:
    print(text, file=sys.stderr)


def format_duration(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return (
        f"{hours} h {minutes} min" if hours else f"{minutes} min {seconds} s".removeprefix("0 min ")
    )


def summary_line(steps: Steps, seconds: float, peak_memory_bytes: int) -> str:
    remote = f", {steps.remote} on the cluster" if steps.remote else ""
    retried = f", {steps.retried} retried" if steps.retried else ""
    return (
        f"Done in {format_duration(seconds)}: {steps.total} steps, {steps.cached} from the cache"
        f"{remote}{retried}; at most {format_size(peak_memory_bytes)} of memory"
    )


@contextlib.contextmanager
def watching() -> Iterator[Watcher]:
    if not sys.stderr.isatty():
        yield _plain_lines()
        return

    console = Console(stderr=True, highlight=False, markup=False)
    columns = SpinnerColumn(), BarColumn(bar_width=24), TextColumn("{task.description}")
    with Bar(*columns, console=console, transient=True, refresh_per_second=4) as bar:
        task = bar.add_task("", total=None)

        def show(now: Progress) -> None:
            if now.total:
                bar.update(task, completed=now.done, total=now.total, description=_describe(now))

        yield Watcher(console.print, show)


def _plain_lines() -> Watcher:
    last = time.monotonic()

    def show(now: Progress) -> None:
        nonlocal last
        if now.total and time.monotonic() - last >= _SECONDS_BETWEEN_LINES:
            last = time.monotonic()
            say(_describe(now))

    return Watcher(say, show)


def _describe(now: Progress) -> str:
    left = format_duration(now.seconds_left)
    return (
        f"{now.done}/{now.total} steps, {format_size(now.memory_bytes)} in use, about {left} left"
    )
