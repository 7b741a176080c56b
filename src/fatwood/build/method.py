"""Chooses between a native build and one in a container, and says why. It asks no question."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace

from fatwood.build.container import build_in_container, preview_in_container
from fatwood.build.pipeline import BuildResult, run_build
from fatwood.build.preview import Preview, preview_build
from fatwood.build.running import Watcher
from fatwood.build.settings import Settings
from fatwood.errors import FatwoodError, RefusedError
from fatwood.findings import Finding
from fatwood.toolchain.containers import Runtime, find_runtime

# What only the system can give, and the image has. Compilers and CUDA are downloaded instead.
_MENDED_BY_AN_IMAGE = frozenset({"python-headers-missing", "missing-tool", "no-rocm-toolkit"})


def build_by_best_method(specs: Sequence[str], settings: Settings, watcher: Watcher) -> BuildResult:
    return _by_best_method(specs, settings, watcher, run_build, build_in_container)


def preview_by_best_method(specs: Sequence[str], settings: Settings, watcher: Watcher) -> Preview:
    return _by_best_method(specs, settings, watcher, preview_build, preview_in_container)


def _by_best_method[T: (BuildResult, Preview)](
    specs: Sequence[str],
    settings: Settings,
    watcher: Watcher,
    natively: Callable[[Sequence[str], Settings, Watcher], T],
    contained: Callable[[Sequence[str], Settings, Watcher, Runtime], T],
) -> T:
    if settings.native:
        return natively(specs, settings, watcher)
    if settings.docker or settings.image:
        runtime, reason = find_runtime(os.environ), "you asked for one"
    else:
        watcher.say("Building natively; a container is needed only if this machine lacks a tool")
        try:
            return natively(specs, settings, watcher)
        except FatwoodError as refusal:
            runtime, reason = _runtime_to_mend(refusal), f"a native build cannot work: {refusal}"
    why = f"Building in a {runtime} container, as {reason}"
    watcher.say(why)
    outcome: T = contained(specs, settings, watcher, runtime)
    return replace(outcome, findings=(*outcome.findings, Finding("container", "note", why)))


def _runtime_to_mend(refusal: FatwoodError) -> Runtime:
    """Raises the refusal again unless a container would lift it."""
    kinds = {finding.kind for finding in refusal.findings if finding.severity == "error"}
    if not kinds <= _MENDED_BY_AN_IMAGE:
        raise refusal
    try:
        return find_runtime(os.environ)
    except RefusedError as absent:
        summary = "A container would do as well, but neither docker nor podman works here"
        note = replace(absent.findings[0], severity="note", summary=summary, fix="")
        raise type(refusal)([*refusal.findings, note]) from refusal
