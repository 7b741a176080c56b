"""Loads libraries for real in the target's Python, and explains those that fail."""

import io
import json
import re
import signal
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from fatwood.artifacts.torch_abi import is_torch_symbol
from fatwood.diagnose.redact import redact
from fatwood.errors import BuildError
from fatwood.findings import Evidence, Finding, facts
from fatwood.machine.target import Target
from fatwood.processes import run
lazy from fatwood.diagnose.explain import explain_log

LOAD_SECONDS = 120
IMPORT_SECONDS = 600

_NO_CAUSE = re.compile(r"unknown|(?:compile|link|configure|import|setup)-error")
_DRIVER_LIBRARIES = ("libcuda.so.1", "libnvidia-ml.so.1")


@dataclass(frozen=True)
class Load:
    loaded: bool
    signal: int
    output: str

    @property
    def absent_library(self) -> str | None:
        match = re.search(r"ImportError: (\S+): cannot open shared object file", self.output)
        return match[1] if match and not self.loaded else None

    @property
    def lacks_driver(self) -> bool:
        return self.absent_library in _DRIVER_LIBRARIES


def run_loads(target: Target, packages: Sequence[Sequence[Path]]) -> dict[Path, Load]:
    """Load each package's libraries, each alone. Raises BuildError if torch will not import."""
    libraries = [
        (str(path), {other.name: str(other) for other in package})
        for package in packages
        for path in package
    ]
    request = {"torch": bool(target.torch), "seconds": LOAD_SECONDS, "libraries": libraries}
    result = run_python(
        target,
        Path(__file__).with_name("load_probe.py").read_text(encoding="utf-8"),
        stdin=json.dumps(request),
        seconds=IMPORT_SECONDS + LOAD_SECONDS * len(libraries),
    )
    if result.returncode:
        summary = f"`import torch` fails in {target.python}"
        fix = "Reinstall torch in that environment."
        raise BuildError([explain_failure("bad-torch", summary, result.stderr, fix)])
    loads = json.loads(result.stdout.splitlines()[-1])
    return {Path(path): Load(**load) for (path, _), load in zip(libraries, loads, strict=True)}


def run_python(
    target: Target,
    source: str,
    *,
    stdin: str,
    seconds: int,
    env: Mapping[str, str] | None = None,
) -> subprocess.CompletedProcess[str]:
    """Run it in an empty folder, so that no file of the user's is imported or written."""
    argv: list[str | Path] = [target.python, "-B", "-c", source]
    with tempfile.TemporaryDirectory(prefix="fatwood-") as empty:
        try:
            return run(argv, cwd=Path(empty), env=env, stdin=stdin, timeout_seconds=seconds)
        except subprocess.TimeoutExpired:
            return subprocess.CompletedProcess(argv, 1, "", f"It did not end within {seconds} s")


def check_load(name: str, load: Load, fix: str) -> list[Finding]:
    """`fix` serves where the log rules do not know the cause."""
    if load.lacks_driver:
        return [skipped(f"Did not load {name}: there is no driver here ({load.absent_library})")]
    if load.signal == signal.SIGALRM:
        summary = f"{name} did not finish loading within {LOAD_SECONDS} s"
        return [Finding("load-failed", "error", summary, fix=fix)]
    own = None if load.loaded else re.search(r"(?m)undefined symbol: (_Z\w+)$", load.output)
    if own and not is_torch_symbol(own[1]):
        # The log rules would blame torch for the package's own `f(at::Tensor)`.
        summary = f"{name} does not load: it uses a C++ function that no library defines"
        return [Finding("load-failed", "error", summary, _last_lines(load.output), fix)]
    if not load.loaded:
        how = f"crashes on loading ({signal.strsignal(load.signal)})" if load.signal else ""
        return [
            explain_failure("load-failed", f"{name} {how or 'does not load'}", load.output, fix)
        ]
    if first := re.findall(r"(?m)^preloaded: (.+)", load.output):
        summary = f"{name} loads only after {', '.join(first)}, which its run path does not reach"
        advice = "Unless the package loads that first, link with `-Wl,-rpath,$ORIGIN`."
        return [Finding("library-load-order", "warning", summary, fix=advice)]
    return []


def explain_failure(kind: str, summary: str, output: str, fix: str) -> Finding:
    """An error with the cause that the log rules find in `output`, else with this kind and fix."""
    evidence = _last_lines(output)
    for cause in explain_log(io.BytesIO(output.encode())):
        if not _NO_CAUSE.fullmatch(cause.kind):
            return replace(cause, summary=f"{summary}. {cause.summary}", evidence=evidence)
    return Finding(kind, "error", summary, evidence, fix)


def skipped(summary: str, fix: str = "") -> Finding:
    return Finding("check-skipped", "note", summary, fix=fix)


def _last_lines(output: str) -> tuple[Evidence, ...]:
    return facts(*(redact(line)[:500] for line in output.strip().splitlines()[-5:]))
