"""`fatwood export spec`: a spec file that builds offline, with its sources beside it."""

import os
import shlex
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from pathlib import Path

from packaging.version import Version

from fatwood.artifacts.packages.about import arch_summary
from fatwood.artifacts.packages.model import Stamp
from fatwood.artifacts.packages.rpm import TORCH_LIBRARIES, changelog_date, rpm_dependency
from fatwood.artifacts.packages.text import render, rpm_text
from fatwood.artifacts.packages.versions import Bound, native_version
from fatwood.build.export.needs import Need, Terms, list_needs
from fatwood.build.export.output import write_files
from fatwood.build.export.subject import (
    RECIPE_NAME,
    Subject,
    default_features,
    fixed_options,
    patch_files,
    recipe_files,
)
from fatwood.build.split import group_archs
from fatwood.machine.arch import Arch

_TEMPLATE = Path(__file__).with_name("templates") / "source.spec"
# Those that `%{python3}` may be. The first and the last also stand for all beyond them.
_MINORS = range(9, sys.version_info.minor + 2)


def write_spec(subject: Subject, archs: tuple[Arch, ...], stamp: Stamp, out: Path) -> list[Path]:
    about, recipe, archive = subject.about, subject.recipe, subject.archive
    switches = {
        name: on
        for name, on in default_features(subject, archs).items()
        if not recipe.features[name].vendor
    }
    patches, own_recipe = patch_files(subject), recipe_files(subject)
    parts = [] if subject.is_pytorch else [group[0] for group in group_archs(archs)]
    is_python = subject.situation.wheel
    path = out / f"{'python-' * is_python}{about.name}.spec"
    text = render(
        _TEMPLATE,
        subject=subject,
        about=about,
        archive=archive.versioned(native_version(about.version), "%{version}"),
        name=path.stem,
        main=f"python3-{about.name}" if is_python else about.name,
        version=native_version(about.version),
        python=_python_package(subject),
        switches={_macro(n): (recipe.features[n].description, on) for n, on in switches.items()},
        patches=patches,
        recipe_files=own_recipe,
        build_needs=_needs(subject, archs, "run"),
        run_needs=_needs(subject, archs, "build"),
        parts={arch.label: arch_summary(about.name, arch) for arch in parts},
        foreign=TORCH_LIBRARIES,
        command=[*_command(subject, archs, switches), *_inputs(patches, own_recipe)],
        packager=stamp.packager,
        date=changelog_date(stamp.epoch),
    )
    sources = {**patches, **own_recipe, **({archive.name: archive.file} if archive.file else {})}
    contents: dict[Path, str | Path] = {path: text, **{out / n: f for n, f in sources.items()}}
    write_files(out, contents)
    return list(contents)


def shell_word(text: object) -> str:
    """One word of a script in a spec. No line may start with what rpm would take for its own."""
    return rpm_text(shlex.quote(str(text)).replace("\n", "\n''"))


def _macro(feature: str) -> str:
    return feature.replace("-", "_")


def _command(
    subject: Subject, archs: Sequence[Arch], switches: Mapping[str, bool]
) -> Iterator[str]:
    settings, about = subject.settings, subject.about
    if subject.is_pytorch:
        yield f"fatwood build {about.name}=={about.version.public} --source . --offline --native"
    else:
        project = f"./{subject.project_dir}".removesuffix("/.")
        yield f"fatwood build {shell_word(project)} --offline --native"
    named = (os.path.abspath(one) if "/" in one else one for one in settings.python)
    yield f"--python {next(map(shell_word, named), '%{python3}')}"
    yield from (f"--torch {version}" for version in settings.torch[:1])
    listed = shell_word(",".join(map(str, archs)))
    yield f"--arch {listed}{' --split-arch' * (not subject.is_pytorch)}" if archs else "--cpu"
    yield from (f"--with%{{!?with_{_macro(name)}:out}} {name}" for name in switches)
    yield from (" ".join(map(shell_word, option)) for option in fixed_options(settings))
    yield "--format tar --prefix %{_prefix} --libdir %{_lib} --out fatwood-dist"


def _inputs(patches: Mapping[str, Path], own_recipe: Mapping[str, Path]) -> Iterator[str]:
    yield from ["--recipe %{SOURCE1}"] * (RECIPE_NAME in own_recipe)
    yield from (f"--patch %{{PATCH{number}}}" for number in range(len(patches)))


def _needs(subject: Subject, archs: Sequence[Arch], but: str) -> dict[str, list[str]]:
    """By the condition of their `%if`. rpm finds linked libraries, and fatwood a `--torch`."""
    grouped: dict[str, dict[str, None]] = {"": {}}
    for need, pythons in _needs_by_python(subject):
        condition = _condition(need.terms, {arch.vendor for arch in archs})
        is_linked = but == "build" and not isinstance(need.what, str)
        is_kept = but == "run" and need.what == "torch" and subject.settings.torch
        if need.stage == but or condition is None or is_linked or is_kept:
            continue
        if name := _name(need, subject):
            line = rpm_dependency(name, need.bounds)
            line = f"({line} if {rpm_dependency('python3', pythons)})" if pythons else line
            grouped.setdefault(condition, {})[line] = None
    return {condition: sorted(lines, key=_plain_name) for condition, lines in grouped.items()}


def _needs_by_python(subject: Subject) -> Iterator[tuple[Need, list[Bound]]]:
    """Each with the Pythons whose markers ask for it, as only the builder knows `%{python3}`."""
    if subject.settings.python:
        yield from ((need, []) for need in list_needs(subject))
        return
    needs = {
        minor: list_needs(replace(subject, python=replace(subject.python, series=f"3.{minor}")))
        for minor in _MINORS
    }
    for need in dict.fromkeys(need for some in needs.values() for need in some):
        having = {minor for minor in _MINORS if need in needs[minor]}
        for run in (list(run) for has, run in groupby(_MINORS, having.__contains__) if has):
            lower = [(">=", Version(f"3.{run[0]}"))] * (run[0] != _MINORS[0])
            yield need, lower + [("<", Version(f"3.{run[-1] + 1}"))] * (run[-1] != _MINORS[-1])


def _python_package(subject: Subject) -> str:
    return f"python{subject.python.version if subject.settings.python else 3}"


def _name(need: Need, subject: Subject) -> str | None:
    if isinstance(need.what, str):
        return f"{_python_package(subject)}dist({need.what})"
    return need.what.rpm


def _plain_name(line: str) -> str:
    return line.lstrip("(").lower()


def _condition(terms: Terms, vendors: set[str]) -> str | None:
    """None if it never holds: the GPUs of a spec are fixed."""
    tests = []
    for term in terms:
        name, is_wanted = term.removeprefix("!"), not term.startswith("!")
        if name in ("cuda", "rocm"):
            if (name in vendors) != is_wanted:
                return None
        elif name.startswith("@"):
            tests.append(f'"%{{_target_cpu}}" == "{name[1:]}"')
        else:
            tests.append(f"%{{{'with' if is_wanted else 'without'} {_macro(name)}}}")
    return " && ".join(tests)
