"""Times a seeded sample of libtorch's files, cold, under fatwood and under CMake and ninja alone.

    python benchmarks/libtorch_sample.py SOURCE [--files 60] [--python PY]

Both sides run one configured build.ninja on the same cores, one of them without the launcher.
Configuring and generating code are the same work for both, and are not timed.

In a whole build nearly every file finds its precompiled header made, so here each gets one at
once, and the time of making them is replaced by the sample's share. A header that several sampled
files use is charged at the sample's share of all files. One that a single file uses may be rare,
and is charged as if it served the fewest files for which the engine would make it.
"""

import argparse
import json
import os
import random
import re
import statistics
import sys
import tempfile
import time
from fnmatch import fnmatch
from pathlib import Path
from unittest import mock

from wheel_code import host_code

from fatwood.build.cmake import CMakeBackend
from fatwood.build.compilation import Compilation
from fatwood.build.pipeline import checked_findings, for_each_plan
from fatwood.build.plan import make_plans
from fatwood.build.running import Watcher, running_engine
from fatwood.build.settings import load_settings
from fatwood.engine.engine import Engine
from fatwood.engine.precompiled import Precompiled
from fatwood.engine.steps import Tool
from fatwood.errors import FatwoodError


def say(line: str) -> None:
    print(line, file=sys.stderr, flush=True)


def all_objects(build: Path) -> list[str]:
    commands = json.loads((build / "compile_commands.json").read_text())
    return sorted(re.search(r" -o (\S+)", entry["command"])[1] for entry in commands)


def timed_ninja(backend: CMakeBackend, env, *arguments: str) -> float:
    began = time.monotonic()
    backend.run(["ninja", *arguments], env, backend.build_folder)
    return time.monotonic() - began


def measure(backend: CMakeBackend, env, engine: Engine, options: argparse.Namespace) -> dict:
    build = backend.build_folder
    objects = all_objects(build)
    chosen = [one for one in objects if any(fnmatch(one, f"*/{g}.o") for g in options.only)]
    sample = random.Random(options.seed).sample(chosen, min(options.files, len(chosen)))
    targets = {re.search(r"CMakeFiles/(\w+)\.dir", one)[1] for one in sample}
    timed_ninja(backend, env, *(f"cmake_object_order_depends_target_{one}" for one in targets))
    row = {"files": len(sample), "of": len(objects), "cores": engine.cores, "seed": options.seed}
    if not options.no_baseline:
        say(f"Compiling {len(sample)} files with ninja alone")
        plain = re.sub(r"(?m)^  LAUNCHER = .*\n", "", (build / "build.ninja").read_text())
        (build / "plain.ninja").write_text(plain)
        alone = {**env, "PATH": backend.plan.environ["PATH"]}
        jobs = f"-j{engine.cores}"
        row["ninja_seconds"] = timed_ninja(backend, alone, "-f", "plain.ninja", jobs, *sample)
        theirs = [host_code(build / name) for name in sample]
        for name in sample:
            (build / name).unlink()
    say(f"Compiling {len(sample)} files on the engine")
    row["fatwood_seconds"] = timed_ninja(backend, env, f"-j{engine.open_calls}", *sample)
    if not options.no_baseline:
        row |= compare_code([host_code(build / name) for name in sample], theirs)
    return row


def compare_code(ours: list[tuple[dict, int]], theirs: list[tuple[dict, int]]) -> dict:
    mine, other = ({k: v for some, _ in side for k, v in some.items()} for side in (ours, theirs))
    return {
        "functions": len(other),
        "resized": sum(mine[name] != other[name] for name in mine.keys() & other.keys()),
        "on_one_side": sorted(mine.keys() ^ other.keys()),
        "same_initialisers": [count for _, count in ours] == [count for _, count in theirs],
    }


def charge_headers(row: dict, engine: Engine) -> dict:
    """Take the time of the sample's precompiled headers out, and put their share back in."""
    steps = [step for step in engine.shared.journal.finished() if step.tool == Tool.PRECOMPILE]
    own = sum(attempt.cpu_seconds for step in steps for attempt in step.attempts)
    users = sorted(engine.shared.precompiled._demand.values())
    shares = [row["files"] / row["of"] if n > 1 else 1 / Precompiled.worth_at for n in users]
    share = own * statistics.fmean(shares or [0])
    charged = row["fatwood_seconds"] - (own - share) / row["cores"]
    row = row | {"header_users": users, "header_cpu_seconds": own, "header_share_seconds": share}
    if baseline := row.get("ninja_seconds"):
        row |= {"speedup_as_run": baseline / row["fatwood_seconds"], "speedup": baseline / charged}
    return row


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("source", help="PyTorch's source, built with the system's libraries")
    parser.add_argument("--files", type=int, default=60)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--only", nargs="+", default=["*"], metavar="GLOB", help="file names")
    parser.add_argument("--no-baseline", action="store_true")
    parser.add_argument("--python")
    parser.add_argument("--arch", help="default: the CPU")
    parser.add_argument("--memory")
    return parser.parse_args()


def main() -> None:
    options, row = parse_options(), {}
    flags = {name: getattr(options, name) for name in ("source", "python", "arch", "memory")}
    flags |= {"cpu": not options.arch, "system_libs": True, "with": "minimal"}
    settings = load_settings({k: v for k, v in flags.items() if v}, os.environ, Path.cwd())
    with tempfile.TemporaryDirectory(prefix="fatwood-benchmark-") as cache:
        os.environ["FATWOOD_CACHE"] = cache
        plans = make_plans(["libtorch"], settings, say, dry_run=False)
        checked_findings(plans)
        with running_engine(settings, "") as engine:
            engine.shared.precompiled.worth_at = 1

            def sample_instead(backend: CMakeBackend, env) -> None:
                row.update(measure(backend, env, engine, options))

            with mock.patch.object(CMakeBackend, "_install", sample_instead):
                (outcome,) = for_each_plan(plans, engine, Watcher(say), Compilation.run)
        if isinstance(outcome, FatwoodError):
            log = next(Path(cache).glob("fatwood-logs/*.log")).read_text()
            sys.exit(f"{log[-6000:]}\n{outcome}")
    row |= {"steps": engine.shared.journal.steps().total}
    row |= {"notes": [finding.summary for finding in outcome.findings]}
    print(json.dumps(charge_headers(row, engine)))


if __name__ == "__main__":
    main()
