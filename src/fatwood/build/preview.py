"""A dry run: the plans, their findings, and from a rehearsal the number of steps and their cost."""

from collections.abc import Sequence
from dataclasses import dataclass

from fatwood.build.compilation import Compilation
from fatwood.build.manifest import local_label
from fatwood.build.pipeline import checked_findings, for_each_plan
from fatwood.build.plan import (
    Limits,
    Plan,
    TorchMissingError,
    make_plans,
    probe_limits,
    require_linux,
)
from fatwood.build.request import takes_request
from fatwood.build.running import Watcher, running_engine
from fatwood.build.settings import Settings
from fatwood.build.split import split_plans
from fatwood.errors import FatwoodError
from fatwood.findings import Finding, worst_first


@dataclass(frozen=True)
class Estimate:
    """For a build with nothing cached."""

    steps: int
    cpu_seconds: float
    seconds: float
    largest_step_bytes: int


@dataclass(frozen=True)
class Preview:
    plans: tuple[dict[str, object], ...]
    limits: Limits
    downloads: tuple[str, ...]
    estimate: Estimate | None  # None until the downloads are there
    findings: tuple[Finding, ...]


@takes_request
def preview_build(specs: Sequence[str], settings: Settings, watcher: Watcher) -> Preview:
    """Fetches sources and build requirements, but neither torch nor a toolchain."""
    require_linux()
    limits = probe_limits(settings)
    try:
        plans = split_plans(make_plans(specs, settings, watcher.say, dry_run=True))
    except TorchMissingError as missing:
        summary = "The checks need torch, which a dry run does not download"
        skipped = Finding("check-skipped", "note", summary)
        return Preview((), limits, (f"{missing} and its libraries",), None, (skipped,))
    findings = checked_findings(plans)
    described = tuple(map(_describe, plans))
    downloads = tuple(dict.fromkeys(line for plan in plans for line in plan.downloads))
    if downloads or any(plan.cmake for plan in plans):  # To count CMake's steps takes minutes.
        return Preview(described, limits, downloads, None, findings)
    with running_engine(settings, "") as engine:
        for outcome in for_each_plan(plans, engine, Watcher(watcher.say), Compilation.foresee):
            if isinstance(outcome, FatwoodError):
                raise outcome
            findings += outcome
        steps, seconds = engine.shared.journal.pending(), engine.progress().seconds_left
    cpu_seconds = sum(step.predicted_seconds for step in steps)
    largest = max((step.predicted_bytes for step in steps), default=0)
    estimate = Estimate(len(steps), round(cpu_seconds), round(seconds), largest)
    return Preview(described, limits, (), estimate, worst_first(findings))


def _describe(plan: Plan) -> dict[str, object]:
    return {
        "source": plan.source.origin,
        "python": f"{plan.target.python_version} ({plan.target.python})",
        "torch": str(plan.torch.version),
        "archs": [str(arch) for arch in plan.archs],
        **dict(line.split(": ", 1) for line in plan.toolchain.summary),
        "recipe": plan.recipe.name if plan.recipe else None,
        "features": [name for name, on in plan.resolved.features.items() if on],
        "options": [f"-D{name}={text}" for name, text in sorted(plan.resolved.options.items())],
        "patches": [str(path) for path in plan.patches],
        "label": local_label(plan),
    }
