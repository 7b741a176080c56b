"""Troubles real builds many times over, which takes too long for the test suite.

Usage: python tests/sweep.py signals|crowd|memory [--python PY] [--rounds N] [--seed N]
With --python, an interpreter that has torch, it sweeps `fatwood build` and not `fatwood run`.
"""

import argparse
import collections
import contextlib
import json
import os
import random
import re
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import real_podman
from cli_runner import FATWOOD
from engine.test_run import SLOW_FILE
from faults import ANSWER, Tiny

import fatwood
from fatwood.engine.store import Store


def signals(new, rounds, draw):
    """Each build is cold, and gets one signal: alone, or with its group as from a terminal."""
    for _ in range(2):  # The first may have to set a toolchain up.
        began = time.monotonic()
        new().build()
        seconds = time.monotonic() - began
    for number in range(rounds):
        tiny, how = new(), (signal.SIGINT, signal.SIGTERM, signal.SIGKILL)[number % 3]
        moment, send = draw.uniform(0, seconds), draw.choice((os.kill, os.killpg))
        process = tiny.start(under=["setsid"])
        time.sleep(moment)
        with contextlib.suppress(ProcessLookupError):
            send(process.pid, how)
        _, stderr = process.communicate(timeout=60)
        case = f"{how.name} by {send.__name__} after {moment:.2f} s: {process.returncode}\n{stderr}"
        assert process.returncode in (0, 130, -how, -signal.SIGINT), case
        assert tiny.strays() == [], case
        assert tiny.answer(tiny.build()) == ANSWER, case
        assert not [*tiny.cache.glob("fatwood-work/run-*")], case
        if "Traceback" in stderr:
            print(case.splitlines()[0], *re.findall(r'fatwood/(\S+)", line', stderr))
        yield f"{how.name}, status {process.returncode}{', traceback' * ('Traceback' in stderr)}"


def crowd(new, rounds, draw):
    """Four builds at once on one cache, which is emptied again and again."""
    for _ in range(rounds):
        cache = new().cache
        builds = [new(cache) for _ in range(4)]
        with ThreadPoolExecutor(4) as pool:
            results = [pool.submit(tiny.build) for tiny in builds]
            while not all(result.done() for result in results):
                Store(cache).prune(0)
                time.sleep(draw.uniform(0, 0.1))
        for tiny, result in zip(builds, results, strict=True):
            assert tiny.answer(result.result()) == ANSWER
            yield "right"


def memory(new, rounds, draw):
    """Three compiles, in a container whose cgroup holds one at a time, and then not even one."""
    state = new().folder
    podman = real_podman.make_podman(state)
    real_podman.import_hollow_image(podman)
    source = Path(fatwood.__file__).parents[1]
    lent = {sys.prefix, sys.base_prefix, source} - {"/usr"}
    compiles = "for n in 1 2 3; do g++ -Df=f$n -c slow.cpp -o $n.o & done; wait; ls 1.o 2.o 3.o >&2"
    build = shlex.join([*FATWOOD, "run", "--cpu", "--json", "--", "sh", "-c", compiles])
    for cap, fits in (("420m", True), ("200m", False)):
        done = subprocess.run(
            [
                *(podman, "run", "--rm", "-i", *real_podman.OPTIONS.split()),
                *(f"--memory={cap}", f"--memory-swap={cap}", f"--env=PYTHONPATH={source}"),
                *(f"--volume={folder}:{folder}:ro" for folder in lent),
                *(real_podman.IMAGE, "sh", "-c", f"cd /tmp && cat > slow.cpp && {build}"),
            ],
            input=SLOW_FILE,
            text=True,
            capture_output=True,
        )
        assert done.stdout, done.stderr
        result = json.loads(done.stdout)
        kinds = {finding["kind"] for finding in result["findings"]}
        assert (not done.returncode, "out-of-memory" not in kinds) == (fits, fits), done
        peak_mib = result["peak_memory_bytes"] >> 20
        yield f"{cap}: {kinds or 'built'}, at most {peak_mib} MiB, {result['steps']}"


def main():
    sweeps = {sweep.__name__: sweep for sweep in (signals, crowd, memory)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sweep", choices=sweeps)
    parser.add_argument("--python", type=Path)
    parser.add_argument("--rounds", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    asked = parser.parse_args()
    with tempfile.TemporaryDirectory() as root:

        def new(cache=None):
            folder = Path(tempfile.mkdtemp(dir=root))
            return Tiny(folder / "project", cache or folder / "cache", asked.python).write()

        outcomes = sweeps[asked.sweep](new, asked.rounds, random.Random(asked.seed))
        for outcome, count in sorted(collections.Counter(outcomes).items()):
            print(f"{count:4} {outcome}")


if __name__ == "__main__":
    main()
