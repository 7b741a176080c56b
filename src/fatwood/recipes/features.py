"""Which of a recipe's features are on, and how to mend a choice that breaks its rules."""

from collections import deque
from collections.abc import Collection, Iterator

from fatwood.errors import InputError, did_you_mean
from fatwood.findings import Finding, facts
from fatwood.recipes.conditions import Situation
from fatwood.recipes.schema import Recipe

_MAX_CHOICES_TRIED = 20_000
_TARGET_EXAMPLES = {
    "cuda": "an NVIDIA target, as in `--arch 9.0`",
    "rocm": "a gfx target, as in `--arch gfx942`",
}


def choose_features(
    recipe: Recipe,
    with_: Collection[str],
    without: Collection[str],
    now: Situation,
) -> frozenset[str]:
    """A set replaces the defaults. Its members give way to the rules; named features never do."""
    _require_known(recipe, [*with_, *without])
    off = {member for name in without for member in recipe.sets.get(name, [name])}
    named = {name for name in with_ if name in recipe.features}
    named |= {name for name, one in recipe.features.items() if one.vendor in now.vendors} - off
    sets = [name for name in with_ if name in recipe.sets] or ["default"]
    if sets[0] not in recipe.sets:
        return (recipe.default_features - off) | named
    members = {member for name in sets for member in recipe.sets[name]}
    return recipe.settled(members - off, named, now)


def check_features(
    recipe: Recipe,
    with_: Collection[str],
    without: Collection[str],
    now: Situation,
) -> Iterator[Finding]:
    on = choose_features(recipe, with_, without, now)
    if not (broken := [text for text, _ in recipe.broken_rules(on, now)]):
        yield from _check_vendors(recipe, on, now.vendors)
        return
    asked = {*with_, *without}
    working = _nearest_working(recipe, on, asked, now)
    usual = choose_features(recipe, asked.intersection(with_, recipe.sets), (), now)
    steps = [
        f"remove `{name}` from `--{'with' if name in on else 'without'}`"
        if name in asked and (name in working) == (name in usual)
        else f"pass `--{'with' if name in working else 'without'} {name}`"
        for name in sorted(working ^ on)
    ]
    fix = f"To get a choice that works, {' and '.join(steps)}."
    summary = f"These features of {recipe.name} cannot be built: {broken[0]}"
    yield Finding("feature-conflict", "error", summary, facts(*broken[1:]), fix)


def _check_vendors(
    recipe: Recipe, on: Collection[str], vendors: Collection[str]
) -> Iterator[Finding]:
    for name, feature in recipe.features.items():
        if not feature.vendor or (name in on) == (feature.vendor in vendors):
            continue
        if name in on:
            summary = f"`{name}` needs a GPU target of its own kind, and the build has none"
            fix = f"Name {_TARGET_EXAMPLES[feature.vendor]}, or remove `{name}` from `--with`."
        else:
            summary = f"The build is for GPUs that need `{name}`, which is off"
            fix = f"Remove `{name}` from `--without`, or build with `--cpu`."
        yield Finding("feature-conflict", "error", summary, fix=fix)


def _require_known(recipe: Recipe, names: Collection[str]) -> None:
    known = [*recipe.features, *recipe.sets]
    for name in names:
        if name not in known:
            raise InputError.of(
                "unknown-feature",
                f"`{name}` is not a feature of {recipe.name}",
                f"{did_you_mean(name, known)}It has: {', '.join(known)}."
                if known
                else "It has no features. Set its variables with `--env`, or give a `--recipe`.",
            )


def _nearest_working(
    recipe: Recipe, on: frozenset[str], asked: set[str], now: Situation
) -> frozenset[str]:
    """A breadth-first search that tries first what leaves the user's own choices alone."""
    # The GPUs decide these, so `--with` cannot mend anything through them.
    given = {name for name, one in recipe.features.items() if one.vendor} - asked
    waiting, seen = deque([on]), {on}
    while waiting and len(seen) < _MAX_CHOICES_TRIED:
        choice = waiting.popleft()
        broken = next(recipe.broken_rules(choice, now), None)
        if not broken:
            return choice
        for name in sorted(broken[1], key=asked.__contains__):
            if name not in given and (changed := choice ^ {name}) not in seen:
                seen.add(changed)
                waiting.append(changed)
    return recipe.default_features
