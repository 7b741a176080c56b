"""Times a command: wall time, CPU time, and the peak memory of its process tree."""

import os
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import psutil

from fatwood.processes import process_tree, started


@dataclass(frozen=True)
class Timing:
    wall_seconds: float
    cpu_seconds: float
    peak_pss_bytes: int


def timed(argv, env, log: Path) -> Timing:
    began, peak = time.monotonic(), 0
    with log.open("w") as file, started(argv, env=env, stdout=file, stderr=file) as process:
        while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
            peak = max(peak, sum(map(pss_bytes, process_tree(process.pid))))
            time.sleep(0.5)
    if ended[1]:
        sys.exit(f"{log.read_text(errors='replace')[-3000:]}\nThe build failed: {argv}")
    return Timing(time.monotonic() - began, ended[2].ru_utime + ended[2].ru_stime, peak)


def pss_bytes(process: psutil.Process) -> int:
    try:
        return process.memory_full_info().pss
    except psutil.Error:
        return 0
