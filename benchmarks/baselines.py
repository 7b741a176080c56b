"""Builds an extension with pip alone: as it comes, or with an expert's settings."""

import contextlib
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator, Mapping
from fnmatch import fnmatch
from pathlib import Path

from timing import Timing, timed

from fatwood.build.environment import project_environment
from fatwood.build.plan import Plan
from fatwood.machine.environments import build_overlay
from fatwood.machine.resources import probe_resources
from fatwood.recipes.edits import apply_edits
from fatwood.recipes.sources import unpack_source
from fatwood.toolchain.provision import provision_toolchain


def edited_setup(text: str, plan: Plan, expert: bool) -> str:
    """The least edit that compiles; for an expert also ninja, one nvcc thread and the targets."""
    text = text.replace("-std=c++17", f"-std=c++{plan.torch.cxx_standard}")
    skipped = plan.resolved.skip_files
    text = re.sub(
        r'"(\S+\.cu)",', lambda m: "" if any(fnmatch(m[1], s) for s in skipped) else m[0], text
    )
    if not expert:
        return text
    wanted = "|".join(arch.number for arch in plan.archs)
    other_arch = rf'\w+\.append\("-gencode"\)\s*\w+\.append\("arch=compute_(?!(?:{wanted}),).*"\)'
    text = re.sub(other_arch, "pass", text)
    return text.replace("use_ninja=False", "use_ninja=True").replace(
        '"--threads", "4"', '"--threads", "1"'
    )


def is_pruning(edit) -> bool:
    return edit.reason.startswith("Unreachable:")


@contextlib.contextmanager
def sccache_server(folder: Path) -> Iterator[dict[str, str]]:
    """The variables that lead to a server of our own, with an empty cache."""
    if not shutil.which("sccache"):
        sys.exit("The warm cases need sccache on PATH.")
    own = {"SCCACHE_DIR": str(folder / "sccache"), "SCCACHE_SERVER_UDS": str(folder / "socket")}
    env = {**os.environ, **own, "SCCACHE_IDLE_TIMEOUT": "0"}
    subprocess.run(["sccache", "--start-server"], env=env, check=True)
    try:
        yield own
    finally:
        subprocess.run(["sccache", "--stop-server"], env=env, check=True)


def build_baseline(
    plan: Plan, expert: bool, folder: Path, sccache: Mapping[str, str] | None = None
) -> tuple[Timing, Path]:
    """From a fresh copy of the source. sccache hits only if `folder` stays the same."""
    shutil.rmtree(folder, ignore_errors=True)
    toolchain = provision_toolchain(plan.toolchain, print)
    project = unpack_source(plan.source, folder / "source")
    apply_edits(project, [edit for edit in plan.resolved.edits if not is_pruning(edit)])
    setup = project / "setup.py"
    setup.write_text(edited_setup(setup.read_text(), plan, expert))
    needs = ["setuptools", "wheel", "packaging", "ninja", "psutil"]
    overlay = build_overlay(plan.target, needs, print)
    env, _ = project_environment(plan, toolchain, project, [])
    env |= {
        "CUDA_HOME": str(toolchain.cuda_home),
        "CC": str(toolchain.cc),
        "CXX": str(toolchain.cxx),
        "PATH": f"{overlay}/bin:{env['PATH']}",
        "PYTHONPATH": str(overlay),
        "TORCH_NO_COMPILER_WRAPPER": "1",
    }
    if expert:
        env |= {
            "MAX_JOBS": str(probe_resources().cores),
            "NVCC_THREADS": "1",
            "FLASH_ATTN_CUDA_ARCHS": ";".join(arch.number for arch in plan.archs),
        }
    if sccache:
        wrapper = folder / "g++"  # torch takes CXX for one word.
        wrapper.write_text(f'#!/bin/sh\nexec sccache "{toolchain.cxx}" "$@"\n')
        wrapper.chmod(0o755)
        env |= {**sccache, "CXX": str(wrapper), "PYTORCH_NVCC": f"sccache {toolchain.nvcc}"}
    pip = [sys.executable, "-m", "pip", "--python", plan.target.python, "wheel", "--no-deps"]
    timing = timed([*pip, "--no-build-isolation", "-w", folder, project], env, folder / "log")
    (wheel,) = folder.glob("*.whl")
    return timing, wheel
