"""Gathers what a native recipe is written from. It needs no torch, and runs none of the source."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec
from packaging.metadata import RawMetadata
from packaging.requirements import Requirement
from packaging.version import Version

from fatwood.artifacts.packages.about import About, license_files, parse_about, read_licenses
from fatwood.build.delivery import about_recipe
from fatwood.build.export.archive import Archive, source_archive
from fatwood.build.export.knowledge import read_knowledge
from fatwood.build.export.pythons import Python
from fatwood.build.export.request import Exported
from fatwood.build.needs import undeclared_requirements
from fatwood.build.plan import Say
from fatwood.build.settings import Settings
from fatwood.diagnose.redact import redact
from fatwood.errors import InputError, RefusedError
from fatwood.findings import has_error
from fatwood.folders import home_folder
from fatwood.machine.arch import Arch
from fatwood.recipes.conditions import Situation, When, probe_files
from fatwood.recipes.lookup import read_recipe
from fatwood.recipes.project import read_build_requirements, read_metadata
from fatwood.recipes.resolve import resolve_recipe
from fatwood.recipes.schema import Recipe, Submodule
from fatwood.recipes.sources import Source
from fatwood.recipes.submodules import lacking_submodules

RECIPE_NAME = "fatwood-recipe.toml"


@dataclass(frozen=True)
class Subject:
    about: About
    recipe: Recipe
    settings: Settings
    situation: Situation
    python: Python
    archive: Archive
    project_dir: Path = Path()  # within the archive's folder
    build_requires: tuple[str, ...] = ()
    licenses: tuple[str, ...] = ()  # within the archive's folder, for those with plain paths
    uncarried: tuple[Submodule, ...] = ()  # needed only for another vendor's GPUs

    @property
    def is_pytorch(self) -> bool:
        """torch or libtorch, and not something that is built against them."""
        return self.recipe.cmake is not None

    @property
    def torch_requirements(self) -> list[str]:
        allowed = [self.recipe.torch.versions] if self.recipe.torch else []
        allowed += [f"=={Version(version).public}.*" for version in self.settings.torch[:1]]
        return [] if self.is_pytorch else [f"torch{','.join(allowed)}"]


def probe_subject(
    spec: str, exported: Exported, settings: Settings, archs: tuple[Arch, ...], work: Path, say: Say
) -> Subject:
    source = exported.source
    recipe = exported.recipe or Recipe(format=1, name=source.name)
    if source.pending and recipe.releases:  # Some are cloned, which rpm and Portage cannot do.
        url = recipe.releases.url.replace("{version}", str(source.version))
        source = replace(source, origin=url)
    about = _about(source, recipe)
    stem = f"{about.name}-{about.version.public.replace('!', '.')}"
    files = probe_files(recipe.conditions, source.project)
    licenses = (str(source.project_dir / path.name) for path in license_files(source.project))
    situation = Situation(
        source.version, system_libs=settings.system_libs, wheel=not source.library, files=files
    )
    wanted = (one for one in recipe.submodules if can_hold(one.when, situation))
    lacking = lacking_submodules(source.project, wanted)
    vendors = {None, *(arch.vendor for arch in archs)}
    carried = [
        one for one in lacking if all(recipe.features[n].vendor in vendors for n in one.when.with_)
    ]
    declared = read_build_requirements(source.project)
    return Subject(
        about=about,
        recipe=recipe,
        settings=settings,
        situation=situation,
        python=exported.pythons[0],
        archive=source_archive(source, settings.source or spec, stem, carried, work, say),
        uncarried=tuple(one for one in lacking if one not in carried),
        project_dir=source.project_dir,
        licenses=tuple(name for name in licenses if re.fullmatch(r"[\w./-]+", name, re.ASCII)),
        build_requires=()
        if source.library
        else (*declared, *sorted(undeclared_requirements(source.project))),
    )


def can_hold(when: When, situation: Situation) -> bool:
    """For this source, with some choice of features and of machine."""
    return msgspec.structs.replace(when, with_=(), without=(), machine=None).holds((), situation)


def default_features(subject: Subject, archs: tuple[Arch, ...]) -> Mapping[str, bool]:
    """Raises if a build with them would be refused."""
    resolved = resolve_recipe(
        subject.recipe,
        version=subject.situation.version,
        with_=subject.settings.with_,
        without=subject.settings.without,
        archs=archs,
        torch=None,
        situation=subject.situation,
    )
    if has_error(resolved.findings):
        raise RefusedError(resolved.findings)
    return resolved.features


def patch_files(subject: Subject) -> dict[str, Path]:
    """The user's patches, in order, under names that need no quoting."""
    stems = (re.sub(r"[^A-Za-z0-9]+", "-", p.stem)[:50].strip("-") for p in subject.settings.patch)
    names = (f"{number:04}-{stem or 'local'}.patch" for number, stem in enumerate(stems, 1))
    return dict(zip(names, subject.settings.patch, strict=True))


def recipe_files(subject: Subject) -> dict[str, Path]:
    """The user's own recipe and its patches. The source's and fatwood's are there anyway."""
    own = (*subject.settings.recipe, *sorted((home_folder() / "recipes").glob("[!.]*.toml")))
    if not (path := next((one for one in own if read_recipe(one) == subject.recipe), None)):
        return {}
    for patch in map(Path, subject.recipe.patches):
        if patch.parent != path.parent or not re.fullmatch(r"\w[\w.+-]*", patch.name, re.ASCII):
            raise InputError.of(
                "bad-file",
                f"A native recipe cannot carry the patch {patch}",
                f"Put it beside {path.name}, with only letters, digits, `.` and `-` in its name.",
            )
    return {RECIPE_NAME: path, **{Path(one).name: Path(one) for one in subject.recipe.patches}}


def fixed_options(settings: Settings) -> Iterator[tuple[str, ...]]:
    """Those of the export that go into the native recipe as they are."""
    yield from (("--env", f"{name}={value}") for name, value in settings.env.items())
    yield from ((f"--{n}", str(v)) for n in ("cuda", "rocm") if (v := getattr(settings, n)))
    yield from [("--system-libs",)] * settings.system_libs + [("--exact",)] * settings.exact


def require_exportable(settings: Settings) -> None:
    for name in ("python", "torch"):
        if len(getattr(settings, name)) > 1:
            summary = f"A spec or an ebuild is for one `--{name}`, and several were given"
            raise InputError.of("bad-setting", summary, "Export each into a folder of its own.")
    for name, value in settings.env.items():
        if redact(f"{name}={value}") != f"{name}={value}":
            summary = f"`--env {name}` seems to hold a secret, which the recipe would publish"
            raise InputError.of("bad-setting", summary, "Set it where the package is built.")
    for patch in settings.patch:
        if not patch.is_file():
            raise InputError.of("bad-patch", f"The patch {patch} is no file", "Check the path.")


def _about(source: Source, recipe: Recipe) -> About:
    if not source.version:
        raise InputError.of(
            "bad-version",
            f"{source.name} does not state its version in a form that can be read without a build",
            "Export its sdist, which `python -m build --sdist` makes.",
        )
    texts = read_licenses(license_files(source.project))
    if recipe.cmake:
        about = about_recipe(
            recipe, source.library or source.name, source.version.base_version, texts
        )
        if not (known := read_knowledge().projects.get(source.name)):
            return about
        needs = () if source.library else tuple(map(Requirement, known.requires))
        return replace(about, license=known.license, requires=needs)
    fields = read_metadata(source.project)
    fields |= RawMetadata(name=source.name, version=str(source.version))
    return parse_about(fields, texts)
