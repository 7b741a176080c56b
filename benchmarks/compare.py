"""Times builds by fatwood beside baselines, and checks that both hold the same code.

    python benchmarks/compare.py --python PY [--arch 9.0] [--case expert] [SOURCE...]

With no SOURCE it runs the whole suite. It prints a line of JSON for each source and case, and exits
with 1 unless the kernels and their SASS are the same.
"""

import argparse
import json
import os
import shutil
import statistics
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

from baselines import build_baseline, is_pruning, sccache_server
from timing import Timing, timed
from wheel_code import compare_wheels

from fatwood.build.plan import Plan, make_plans
from fatwood.build.settings import load_settings
from fatwood.machine.environments import build_overlay
from fatwood.recipes.sources import unpack_source
from fatwood.toolchain.provision import provision_toolchain

SUITE = (
    "torch-scatter==2.1.2",
    "torch-cluster==1.6.3",
    "causal-conv1d==1.7.0",
    "gsplat==1.5.3",
    "flash-attn==2.8.3.post2",
)
# flash-attn has six kinds of file for each dtype and head size, so 12 files stand for all 72.
FLASH_SLICE_LEAVES_OUT = "fp16,hdim32,hdim96,hdim192,hdim256"
COLD_CASES, WARM_CASES = ("expert", "stock"), ("second-python", "edit")
ADDED_KERNEL = "\n__global__ void added_by_an_edit(int* out) { *out = 1; }\n"

Built = tuple[Timing, Path]


@dataclass
class Bench:
    """One source, and one cache for all of fatwood's builds of it."""

    source: str
    options: argparse.Namespace
    folder: Path

    def rows(self) -> Iterator[dict]:
        cases = self.options.case
        plan, cold = self._fatwood("cold", self.source, self.options.python)
        for case in (case for case in COLD_CASES if case in cases):
            theirs = build_baseline(plan, case == "expert", self.folder / case)
            yield self._row(case, plan, cold, theirs)
        if warm := [case for case in WARM_CASES if case in cases]:
            with sccache_server(self.folder) as sccache:
                build_baseline(plan, True, self.folder / "warm", sccache)
                for case in warm:
                    changed, ours = self._fatwood(case, *self._change(case, plan))
                    theirs = build_baseline(changed, True, self.folder / "warm", sccache)
                    yield self._row(case, changed, ours, theirs)

    def _change(self, case: str, plan: Plan) -> tuple[str, str]:
        """The source and the interpreter of a warm case."""
        if case == "second-python":
            return self.source, self.options.second_python
        project = unpack_source(plan.source, self.folder / "edited")
        with min(project.glob(self.options.edit)).open("a") as file:
            file.write(ADDED_KERNEL)
        return str(project), self.options.python

    def _fatwood(self, name: str, source: str, python: str) -> tuple[Plan, Built]:
        out, cache = self.folder / f"fatwood-{name}", self.folder / "cache"
        flags = {"python": python, "arch": self.options.arch, "out": str(out)}
        if self.source.startswith("flash-attn"):
            flags["without"] = self.options.flash_without
        settings = load_settings(flags, os.environ, self.folder)
        (plan,) = make_plans([source], settings, print, dry_run=False)
        provision_toolchain(plan.toolchain, print)  # Downloads are not timed.
        build_overlay(plan.target, ["setuptools", "wheel", "packaging"], print)
        command = [sys.executable, "-m", "fatwood", "build", source]
        command += [f"--{flag}={value}" for flag, value in flags.items()]
        timing = timed(command, {**os.environ, "FATWOOD_CACHE": str(cache)}, self.folder / "log")
        (wheel,) = out.glob("*.whl")
        self._keep(cache / "fatwood-logs/last-build.json", f"{name}-{plan.source.name}.json")
        self._keep(wheel, f"{name}-{wheel.name}")
        return plan, (timing, wheel)

    def _row(self, case: str, plan: Plan, ours: Built, theirs: Built) -> dict:
        self._keep(theirs[1], f"baseline-{case}-{theirs[1].name}")
        code = compare_wheels(ours[1], theirs[1], plan.archs)
        may_lack = any(map(is_pruning, plan.resolved.edits))
        return {
            "source": self.source,
            "case": case,
            "arch": self.options.arch,
            "torch": str(plan.torch.version),
            "fatwood": asdict(ours[0]),
            "baseline": asdict(theirs[0]),
            "speedup": theirs[0].wall_seconds / ours[0].wall_seconds,
            "same": not (code.changed or code.added or (code.missing and not may_lack)),
            "kernels": code.kernels,
            "changed": code.changed + code.added,
            "left_out": len(code.missing),
        }

    def _keep(self, file: Path, name: str) -> None:
        if self.options.keep:
            self.options.keep.mkdir(parents=True, exist_ok=True)
            shutil.copy(file, self.options.keep / name)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("sources", nargs="*", default=SUITE, metavar="SOURCE")
    parser.add_argument("--python", required=True, help="an interpreter with a CUDA torch")
    parser.add_argument("--arch", default="9.0")
    parser.add_argument("--case", action="append", choices=COLD_CASES + WARM_CASES)
    parser.add_argument("--second-python", help="another version, with the same torch")
    parser.add_argument("--edit", default="**/*.cu", help="the first such file gets a new kernel")
    parser.add_argument("--flash-without", default=FLASH_SLICE_LEAVES_OUT, metavar="FEATURES")
    parser.add_argument("--keep", type=Path, help="a folder for the wheels and step records")
    options = parser.parse_args()
    options.case = options.case or ["expert"]
    if "second-python" in options.case and not options.second_python:
        parser.error("the case second-python needs --second-python")
    return options


def main() -> None:
    options, rows = parse_options(), []
    for source in options.sources:
        with tempfile.TemporaryDirectory(prefix="fatwood-benchmark-") as folder:
            for row in Bench(source, options, Path(folder)).rows():
                rows.append(row)
                print(json.dumps(row), flush=True)
    for case in options.case:
        mean = statistics.geometric_mean(row["speedup"] for row in rows if row["case"] == case)
        print(f"geometric mean, {case}: {mean:.2f}x")
    if not all(row["same"] for row in rows):
        sys.exit("The kernels differ from those of the baseline")


if __name__ == "__main__":
    main()
