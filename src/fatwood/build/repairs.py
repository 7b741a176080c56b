"""How the engine is to change a build's compiler calls, before any has failed."""

from collections.abc import Mapping

from packaging.specifiers import SpecifierSet

from fatwood.build.plan import Plan
from fatwood.engine.nvcc import FLAG_VARIABLES
from fatwood.engine.repairs import Repairs
from fatwood.recipes.schema import SamePtx
from fatwood.toolchain.model import Toolchain


def first_repairs(plan: Plan, toolchain: Toolchain, env: Mapping[str, str]) -> Repairs:
    same_ptx = tuple((fact.files, fact.chips) for fact in _proved_facts(plan, toolchain, env))
    return Repairs(plan.archs, plan.resolved.defines, toolchain.link_flags, same_ptx=same_ptx)


def _proved_facts(plan: Plan, toolchain: Toolchain, env: Mapping[str, str]) -> list[SamePtx]:
    """A proof holds for one source, its own options and some releases of nvcc."""
    settings, nvcc = plan.settings, toolchain.cuda_version
    is_changed = settings.patch or settings.env or any(map(env.get, FLAG_VARIABLES))
    if not plan.recipe or not nvcc or settings.exact or is_changed:
        return []
    return [
        fact
        for fact in plan.recipe.same_ptx
        if plan.source.sha256 in fact.sources and nvcc in SpecifierSet(fact.nvcc)
    ]
