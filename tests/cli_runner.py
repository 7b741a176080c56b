"""Runs the real command line, as a user would."""

import json
import os
import signal
import subprocess
import sys
import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import psutil

PROJECTS = Path(__file__).with_name("projects")
FATWOOD = (sys.executable, "-m", "fatwood")


@dataclass
class Ran:
    status: int
    result: dict
    stderr: str

    @property
    def kinds(self):
        return [finding["kind"] for finding in self.result["findings"]]

    @property
    def compiled(self):
        """How many steps did not come from the cache."""
        return self.result["steps"]["total"] - self.result["steps"]["cached"]

    @property
    def wheel(self):
        assert self.status == 0, self
        return Path(self.result["artifacts"][0])


def start(command, *arguments, cwd, under=(), **env):
    """`under` is a command that starts fatwood."""
    argv = [*under, *FATWOOD, *command.split(), "--json", *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    variables = {name: str(value) for name, value in env.items()}
    # A test run in the background would pass on that it ignores SIGINT.
    heeding = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    return subprocess.Popen(argv, cwd=cwd, env=os.environ | variables, preexec_fn=heeding, **pipes)


def finish(process):
    stdout, stderr = process.communicate(timeout=900)
    assert "Traceback" not in stderr, stderr
    return Ran(process.returncode, json.loads(stdout), stderr)


def fatwood(command, *arguments, cwd, **env):
    return finish(start(command, *arguments, cwd=cwd, **env))


def wait_for_child(process, name):
    """A descendant with that name, once there is one."""
    while process.poll() is None:
        for child in psutil.Process(process.pid).children(recursive=True):
            try:
                if child.name() == name and child.memory_info().rss > 60 * 2**20:
                    return child
            except psutil.NoSuchProcess:
                continue
        time.sleep(0.02)
    raise AssertionError(f"it ended without starting {name}: {process.communicate()}")
