"""The last stage of a build: verified wheels go to `--out` in their format, and are installed."""

import shutil
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.metadata import RawMetadata

from fatwood.artifacts.packages.about import About, license_files, parse_about, read_licenses
from fatwood.artifacts.packages.assemble import (
    Written,
    choose_layout,
    package_library,
    package_wheels,
)
from fatwood.artifacts.packages.model import Stamp, parse_packager
from fatwood.artifacts.wheelhouse import write_index
from fatwood.build.manifest import local_label
from fatwood.build.plan import Plan, Say
from fatwood.build.settings import parse_epoch
from fatwood.errors import InputError
from fatwood.findings import Finding
from fatwood.folders import appearing
from fatwood.machine.environments import install_wheel
from fatwood.recipes.schema import Recipe


@dataclass(frozen=True)
class Built:
    wheels: tuple[Path, ...]
    findings: tuple[Finding, ...]
    reused_steps: int


def deliver(wheels: Sequence[Path], plan: Plan, scratch: Path, say: Say) -> Written:
    """`wheels` are a whole one, or a base and its parts."""
    settings = plan.settings
    if settings.format is None or settings.format == "wheel":
        files = copy_out(wheels, settings.out)
        delivered = Written(files, _index(settings.out, files))
    else:
        layout = choose_layout(settings.format, settings.prefix, settings.libdir)
        written = package_wheels(wheels, plan.target, layout, stamp_of(plan.environ), scratch)
        delivered = Written(copy_out(written.files, settings.out), written.findings)
    for wheel in wheels if settings.install else ():
        kept = settings.out / wheel.name  # pip records where it took the wheel from.
        install_wheel(kept if kept in delivered.files else wheel, plan.target, say)
    return delivered


def deliver_packaged_library(folder: Path, plan: Plan, scratch: Path) -> Written:
    """`folder` is the verified prefix of a C++ library, which is wanted as RPMs or debs."""
    settings, source = plan.settings, plan.source
    assert settings.format in ("rpm", "deb") and plan.recipe and source.library
    licenses = license_files(source.project)
    version = f"{plan.torch.version.public}+{local_label(plan)}"
    about = about_recipe(plan.recipe, source.library, version, read_licenses(licenses))
    layout = choose_layout(settings.format, settings.prefix, settings.libdir)
    written = package_library(folder, about, licenses, layout, stamp_of(plan.environ), scratch)
    return Written(copy_out(written.files, settings.out), written.findings)


def about_recipe(recipe: Recipe, name: str, version: str, licenses: Sequence[str]) -> About:
    """For PyTorch, whose source does not spell its metadata out."""
    fields = RawMetadata(
        name=name, version=version, summary=recipe.description or name, home_page=recipe.git or ""
    )
    return parse_about(fields, licenses)


def copy_out(files: Sequence[Path], out: Path) -> tuple[Path, ...]:
    for file in files:
        with appearing(out / file.name) as partial:
            shutil.copyfile(file, partial)
    return tuple(out / file.name for file in files)


def stamp_of(environ: Mapping[str, str]) -> Stamp:
    epoch = parse_epoch(environ)
    return Stamp(parse_packager(environ), int(time.time()) if epoch is None else epoch)


def _index(out: Path, wheels: Sequence[Path]) -> tuple[Finding, ...]:
    try:
        write_index(out, wheels)
    except InputError as error:
        return (Finding(error.findings[0].kind, "warning", str(error), fix=error.findings[0].fix),)
    return ()
