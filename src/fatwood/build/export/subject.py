"""Gathers what a native recipe is written from. It needs no torch, and runs none of the source."""

import re
import shutil
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.metadata import RawMetadata
from packaging.requirements import Requirement
from packaging.version import Version

from fatwood.artifacts.packages.about import About, license_files, parse_about, read_licenses
from fatwood.build.delivery import about_recipe
from fatwood.build.export.archive import Archive, source_archive
from fatwood.build.export.knowledge import read_knowledge
from fatwood.build.needs import undeclared_requirements
from fatwood.build.plan import Say
from fatwood.build.settings import Settings
from fatwood.diagnose.redact import redact
from fatwood.errors import InputError, RefusedError
from fatwood.findings import has_error
from fatwood.folders import appearing, home_folder
from fatwood.machine.arch import Arch
from fatwood.recipes.conditions import Situation, probe_files
from fatwood.recipes.lookup import find_recipe, read_recipe, require_recipes_used
from fatwood.recipes.project import read_build_requirements, read_metadata, read_text
from fatwood.recipes.releases import find_source
from fatwood.recipes.resolve import resolve_recipe
from fatwood.recipes.schema import Recipe
from fatwood.recipes.sources import Source

MARK = "Written by `fatwood export"
RECIPE_NAME = "fatwood-recipe.toml"

_MARK_CHARACTERS = 500


@dataclass(frozen=True)
class Subject:
    about: About
    recipe: Recipe
    settings: Settings
    situation: Situation
    python: Version
    archive: Archive
    project_dir: Path = Path()  # within the archive's folder
    build_requires: tuple[str, ...] = ()
    licenses: tuple[str, ...] = ()  # within the archive's folder, for those with plain paths

    @property
    def is_pytorch(self) -> bool:
        """torch or libtorch, and not something that is built against them."""
        return self.recipe.cmake is not None

    @property
    def torch_requirements(self) -> list[str]:
        allowed = [self.recipe.torch.versions] if self.recipe.torch else []
        allowed += [f"=={Version(version).public}.*" for version in self.settings.torch[:1]]
        return [] if self.is_pytorch else [f"torch{','.join(allowed)}"]


def probe_subject(spec: str, settings: Settings, python: Version, work: Path, say: Say) -> Subject:
    _require_exportable(settings)
    source = find_source(spec, settings.source, settings.recipe, say, python)
    require_recipes_used(settings.recipe, [source])
    recipe = find_recipe(source, settings.recipe) or Recipe(format=1, name=source.name)
    if source.pending and recipe.releases:  # Some are cloned, which rpm and Portage cannot do.
        url = recipe.releases.url.replace("{version}", str(source.version))
        source = replace(source, origin=url)
    about = _about(source, recipe)
    stem = f"{about.name}-{about.version.public.replace('!', '.')}"
    files = probe_files(recipe.conditions, source.project)
    licenses = (str(source.project_dir / path.name) for path in license_files(source.project))
    declared = read_build_requirements(source.project)
    return Subject(
        about=about,
        recipe=recipe,
        settings=settings,
        situation=Situation(
            source.version, system_libs=settings.system_libs, wheel=not source.library, files=files
        ),
        python=python,
        archive=source_archive(source, settings.source or spec, stem, work, say),
        project_dir=source.project_dir,
        licenses=tuple(name for name in licenses if re.fullmatch(r"[\w./-]+", name, re.ASCII)),
        build_requires=()
        if source.library
        else (*declared, *sorted(undeclared_requirements(source.project))),
    )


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


def write_files(contents: Mapping[Path, str | Path]) -> None:
    """A text that bears the mark goes last, and never over a file that a person wrote."""
    marked = [path for path, text in contents.items() if MARK in str(text)[:_MARK_CHARACTERS]]
    for path in filter(Path.exists, marked):
        if MARK not in read_text(path)[:_MARK_CHARACTERS]:
            summary = f"{path} exists, and fatwood did not write it"
            raise InputError.of("bad-setting", summary, "Give `--out` another folder.")
    for path in sorted(contents, key=marked.__contains__):
        with appearing(path) as partial:
            if isinstance(content := contents[path], str):
                partial.write_text(content, encoding="utf-8", errors="surrogateescape")
            else:
                shutil.copyfile(content, partial)


def _require_exportable(settings: Settings) -> None:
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
