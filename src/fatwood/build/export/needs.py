"""A recipe's rules and dependencies, with all decided but what a packager can still switch."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from fnmatch import fnmatch
from typing import Literal

from packaging.specifiers import SpecifierSet

from fatwood.artifacts.packages.versions import Bound, bounds, by_name
from fatwood.build.export.knowledge import read_knowledge
from fatwood.build.export.subject import Subject, can_hold
from fatwood.machine.installed import Installed
from fatwood.recipes.conditions import When
from fatwood.toolchain.libraries import Packages, known_library

Terms = tuple[str, ...]  # all must hold: a feature, `!feature`, or a machine such as `@aarch64`


@dataclass(frozen=True)
class Need:
    terms: Terms
    what: Packages | str  # a library's packages, or a Python project
    bounds: tuple[Bound, ...]
    stage: Literal["build", "run", "both"]


def open_terms(when: When, subject: Subject) -> Terms | None:
    """None if the condition cannot hold for this source, whatever the features."""
    if not can_hold(when, subject.situation):
        return None
    features = subject.recipe.features
    on = sorted(when.with_, key=lambda name: not features[name].vendor)
    machine = [f"@{when.machine}"] if when.machine else []
    return (*machine, *on, *(f"!{name}" for name in when.without))


def list_rules(
    subject: Subject, arch_flags: Mapping[str, str]
) -> Iterator[tuple[Terms, tuple[str, ...]]]:
    """Where the terms hold, one of the features must be on. With none, they must not hold.

    `arch_flags` names the feature that stands for each architecture.
    """
    recipe = subject.recipe
    yield from (((), group) for group in recipe.at_least_one_of)
    for name, feature in recipe.features.items():
        yield from (((name,), (other,)) for other in feature.requires)
        yield from (((name, other), ()) for other in feature.conflicts)
    for rule in recipe.rules:
        if (terms := open_terms(rule.when, subject)) is not None:
            globs = rule.when.no_arch_of
            if globs and "cuda" in rule.when.with_:
                continue  # CUDA's architectures have no flags, so the build itself checks them.
            flags = [f for arch, f in arch_flags.items() if any(fnmatch(arch, g) for g in globs)]
            yield terms, (*rule.needs_one_of, *flags)


def list_needs(subject: Subject) -> list[Need]:
    return list(dict.fromkeys([*_toolkits(subject), *_libraries(subject), *_projects(subject)]))


def _toolkits(subject: Subject) -> Iterator[Need]:
    for vendor, packages in read_knowledge().toolkits.items():
        asked = getattr(subject.settings, vendor)
        limits = [
            limit.versions
            for limit in subject.recipe.toolkits
            if open_terms(limit.when, subject) == (vendor,)
        ]
        wanted = SpecifierSet(f"=={asked}.*" if asked else ",".join(limits))
        yield Need((vendor,), packages, tuple(bounds(wanted)), "both")


def _libraries(subject: Subject) -> Iterator[Need]:
    for one in subject.recipe.libraries:
        is_vendored = one.path or (one.bundled and not subject.situation.system_libs)
        if not is_vendored and (terms := open_terms(one.when, subject)) is not None:
            library, wanted = known_library(one.name), tuple(bounds(SpecifierSet(one.versions)))
            is_build_only = library.name in read_knowledge().build_only
            yield Need(terms, library.packages, wanted, "build" if is_build_only else "both")


def _projects(subject: Subject) -> Iterator[Need]:
    applying = Installed({}, subject.python.full_version).applying
    recipe, torch = subject.recipe, subject.torch_requirements
    groups: list[tuple[Terms | None, list[str], Literal["build", "run", "both"]]] = [
        # The check of a new torch imports it.
        ((), [*map(str, subject.about.requires), *torch], "both" if subject.is_pytorch else "run"),
        ((), [*subject.build_requires, *recipe.build_requires], "build"),
        *(
            (open_terms(case.when, subject), [*case.build_requires], "build")
            for case in recipe.cases
        ),
    ]
    for terms, texts, stage in groups:
        for name, wanted in by_name(applying(texts)).items():
            # fatwood builds against the torch that is there, whichever the project asks for.
            if terms is not None and (name != "torch" or stage == "run"):
                yield Need(terms, name, tuple(wanted), "both" if name == "torch" else stage)
