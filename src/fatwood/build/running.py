"""Starts and ends the engine for one command, and says who watches it."""

import contextlib
import math
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from fatwood.build.cache import cache_limit_bytes
from fatwood.build.history import save_history
from fatwood.build.plan import Say, probe_limits
from fatwood.build.settings import Settings
from fatwood.build.workspace import workspace
from fatwood.engine.engine import Engine
from fatwood.engine.journal import Progress
from fatwood.engine.repairs import Report
from fatwood.engine.stalls import DEFAULT_STALL_SECONDS
from fatwood.engine.store import Store
from fatwood.errors import InputError
from fatwood.findings import Finding
from fatwood.folders import cache_folder

if TYPE_CHECKING:
    from fatwood.engine.cluster.cluster import Cluster

_ADDRESS = re.compile(
    r"((?:(?:tcp|tls|wss?|ucx)://)?(?:[\w.-]+|\[[\da-f:.]+\]))(?::(\d{1,5}))?/?", re.IGNORECASE
)
_DASK_PORT = 8786


@dataclass(frozen=True)
class Watcher:
    say: Say = lambda _: None
    progress: Callable[[Progress], None] = lambda _: None


@contextlib.contextmanager
def running_engine(settings: Settings, title: str, say: Say = lambda _: None) -> Iterator[Engine]:
    """After the block, `engine.findings` tells how the caches and the cluster fared."""
    findings: list[Finding] = []

    def report(finding: Finding) -> None:
        if finding not in findings:
            findings.append(finding)
            if finding.severity == "warning":  # The end of the build may be hours away.
                say(finding.summary)

    store, limit_bytes = _store(settings, report), cache_limit_bytes()
    cluster = _cluster(settings.cluster, report) if settings.cluster else None
    with workspace() as folder:
        cores = probe_limits(settings).cores
        engine = Engine(store, folder, cores, settings.memory_bytes, cluster, _stall_seconds())
        try:
            with store.opened(), engine.running():
                if cluster and engine.all_cores > cores:
                    say(f"Cores: {cores} here, and {engine.all_cores - cores} on the cluster")
                yield engine
        finally:
            with contextlib.suppress(OSError):  # The build does not depend on either.
                save_history(engine, title)
                store.prune(limit_bytes)
    if error := store.write_error:
        summary = f"The cache could not be written, so the next build starts over: {error}"
        findings.append(Finding("cache-unwritable", "warning", summary))
    engine.findings = tuple(findings)


def _stall_seconds() -> float:
    text = os.environ.get("FATWOOD_STALL_SECONDS") or DEFAULT_STALL_SECONDS
    with contextlib.suppress(ValueError):
        if 0 < (seconds := float(text)) < math.inf:
            return seconds
    summary = f"`FATWOOD_STALL_SECONDS` is `{text}`, which is not a number above 0"
    raise InputError.of("bad-setting", summary, "Write it like `1800`, or unset it.")


def _store(settings: Settings, report: Report) -> Store:
    if not settings.shared_cache:
        if settings.shared_cache_write:
            summary = "`--shared-cache-write` has no cache to write to"
            raise InputError.of("bad-setting", summary, "Name one with `--shared-cache URL`.")
        return Store(cache_folder())
    with _needing_extra("shared-cache"):
        from fatwood.engine.shared_store import SharedStore
    url, writes = settings.shared_cache.strip(), settings.shared_cache_write
    return SharedStore(cache_folder(), url, report, writes=writes)


def _cluster(address: str, report: Report) -> Cluster:
    match = _ADDRESS.fullmatch(address.strip())
    if not match or not 0 < (port := int(match[2] or _DASK_PORT)) < 2**16:
        fix = "Give it as `dask scheduler` prints it, such as `tcp://head:8786`."
        raise InputError.of("bad-setting", "`--cluster` is not a scheduler's address", fix)
    with _needing_extra("cluster"):
        from fatwood.engine.cluster.cluster import Cluster
    return Cluster(f"{match[1].lower()}:{port}", report)


@contextlib.contextmanager
def _needing_extra(name: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        summary = f"`--{name}` needs the Python package `{error.name}`"
        fix = f"Run `pip install 'fatwood[{name}]'`."
        raise InputError.of("missing-extra", summary, fix) from error
