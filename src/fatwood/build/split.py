"""`--split-arch`: one plan for each architecture, and one family of wheels from their results."""

import ast
import itertools
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from fatwood.artifacts.files import read_text
from fatwood.artifacts.split import split_wheels
from fatwood.artifacts.verify import verify_wheel
from fatwood.build.delivery import Built, deliver
from fatwood.build.plan import Plan, Say
from fatwood.build.settings import parse_epoch
from fatwood.errors import BuildError, FatwoodError
from fatwood.findings import Finding, facts, has_error
from fatwood.machine.arch import Arch
from fatwood.recipes.resolve import resolve_recipe

Outcome = Built | FatwoodError


def split_plans(plans: Sequence[Plan]) -> list[Plan]:
    """They run side by side on one engine, whose cache does the steps that they share once."""
    parts = (_parts(plan) if plan.settings.split_arch else [plan] for plan in plans)
    return list(itertools.chain.from_iterable(parts))


def join_outcomes(
    plans: Sequence[Plan], outcomes: Sequence[Outcome], scratch: Path, say: Say
) -> list[Outcome]:
    """Deliver what was built of each source. The architectures that failed stay as errors."""
    joined: list[Outcome] = []
    pairs = zip(plans, outcomes, strict=True)
    for _, group in itertools.groupby(pairs, lambda pair: (pair[0].source, pair[0].target)):
        parts = list(group)
        built = [(plan, one) for plan, one in parts if isinstance(one, Built)]
        failed = [(plan, one) for plan, one in parts if isinstance(one, FatwoodError)]
        joined += [_lost(plan, error) for plan, error in failed if plan.archs]
        if not any(plan.archs for plan, _ in built):
            continue
        notes = [_no_cpu_build(plan, error) for plan, error in failed if not plan.archs]
        try:
            joined.append(_join(built, notes, Path(tempfile.mkdtemp(dir=scratch)), say))
        except FatwoodError as error:
            joined.append(error)
    return joined


def group_archs(archs: Sequence[Arch]) -> list[tuple[Arch, ...]]:
    """PTX stays with the machine code that it was asked for with, as in `9.0+PTX`."""
    groups = itertools.groupby(sorted(archs), lambda arch: replace(arch, ptx=False))
    return [tuple(group) for _, group in groups]


def offers_cpu_build(setup: str) -> bool:
    """Whether setup.py chooses between CppExtension and CUDAExtension for one library."""
    try:
        nodes = list(ast.walk(ast.parse(setup)))
    except SyntaxError, ValueError:
        return False
    calls = [node for node in nodes if isinstance(node, ast.Call)]
    cpu, gpu = (
        {name for call in calls if _names(call.func, kind) for name in _library_name(call)}
        for kind in ("CppExtension", "CUDAExtension")
    )
    values = [node.value for node in nodes if isinstance(node, ast.Assign)]
    values += [v for n in nodes if isinstance(n, ast.IfExp) for v in (n.body, n.orelse)]
    return bool(cpu & gpu) or any(_names(value, "CppExtension") for value in values)


def _names(node: ast.expr, name: str) -> bool:
    return getattr(node, "id", getattr(node, "attr", None)) == name


def _library_name(call: ast.Call) -> Iterator[str]:
    named = (keyword.value for keyword in call.keywords if keyword.arg == "name")
    return map(ast.dump, [*call.args[:1], *named])


def _parts(plan: Plan) -> Iterator[Plan]:
    has_cpu_build = offers_cpu_build(read_text(plan.source.project / "setup.py"))
    for archs in [*group_archs(plan.archs), *([()] if has_cpu_build else [])]:
        resolved = resolve_recipe(
            plan.recipe,
            version=plan.source.version,
            with_=plan.settings.with_,
            without=plan.settings.without,
            archs=archs,
            torch=plan.torch.version,
            situation=plan.situation,
        )
        yield replace(plan, archs=archs, resolved=resolved)


def _lost(plan: Plan, error: FatwoodError) -> FatwoodError:
    summary = f"There is no {plan.archs[0]} wheel of {plan.source.name}, as its build failed"
    fix = f"Mend the cause and run the same command, or pass `--skip-arch {plan.archs[0]}`."
    lost = Finding("arch-failed", "error", summary, facts(str(error)), fix)
    return type(error)([*error.findings, lost])


def _no_cpu_build(plan: Plan, error: FatwoodError) -> Finding:
    summary = f"The base wheel of {plan.source.name} has no CPU build, as that failed"
    logs = (finding.summary for finding in error.findings if finding.kind == "build-log")
    return Finding("no-cpu-build", "warning", summary, facts(str(error), *logs))


def _join(
    built: Sequence[tuple[Plan, Built]], notes: Sequence[Finding], folder: Path, say: Say
) -> Built:
    plan, wholes = built[0][0], {plan.archs: one.wheels[0] for plan, one in built}
    cpu = wholes.pop((), None)
    split = split_wheels(wholes, cpu, folder, epoch=parse_epoch(plan.environ))
    # Each whole wheel has passed. This proves the parts, as they are installed, with the loader.
    checked = verify_wheel(
        split.base,
        plan.target,
        [arch for archs in wholes for arch in archs],
        gpus=plan.gpus,
        smoke_test=plan.recipe.smoke_test if plan.recipe else None,
        scratch=folder,
        beside=split.parts,
    )
    if has_error(checked):
        summary = f"{plan.source.name} works whole, but not when it is split"
        fix = "Build it without `--split-arch`."
        raise BuildError([*checked, Finding("cannot-split", "error", summary, fix=fix)])
    findings = [finding for plan, one in built if plan.archs for finding in one.findings]
    delivered = deliver((split.base, *split.parts), plan, folder, say)
    return Built(
        wheels=delivered.files,
        findings=(*findings, *notes, *split.findings, *checked, *delivered.findings),
        reused_steps=sum(one.reused_steps for _, one in built),
    )
