"""`fatwood export`: from a request to the files of one native recipe."""

import os
from collections.abc import Iterator

from fatwood.artifacts.packages.about import UNKNOWN_LICENSE
from fatwood.artifacts.packages.assemble import Written
from fatwood.build.delivery import stamp_of
from fatwood.build.dockerfile import export_dockerfile
from fatwood.build.export.ebuild import write_overlay
from fatwood.build.export.request import probe_exported
from fatwood.build.export.spec import write_spec
from fatwood.build.export.subject import Subject, probe_subject, require_exportable
from fatwood.build.plan import Say, TorchMissingError, make_plans
from fatwood.build.settings import Settings
from fatwood.build.targets import probe_request, with_targets
from fatwood.build.workspace import workspace
from fatwood.errors import InputError
from fatwood.findings import Finding, facts, worst_first
from fatwood.machine.arch import Arch
from fatwood.machine.network import network_use
from fatwood.machine.target import Target

# A native recipe decides these itself.
_FOR_DOCKERFILES = ("manylinux", "format", "prefix", "libdir", "image")


def export(kind: str, spec: str, settings: Settings, say: Say) -> Written:
    """`kind` is ebuild, spec or dockerfile."""
    if kind == "dockerfile":
        return export_dockerfile([spec], settings, say)
    require_exportable(settings)
    stamp = stamp_of({**os.environ, **settings.env})
    with network_use(offline=settings.offline), workspace() as work:
        exported = probe_exported(spec, settings, say)
        # An ebuild leaves the GPUs to its USE flags, so this machine's do not count.
        is_open = kind == "ebuild" and settings.arch == "native"
        archs = () if is_open else _archs(spec, settings, exported.pythons[0].target, say)
        subject = probe_subject(spec, exported, settings, archs, work, say)
        if kind == "ebuild":
            files = write_overlay(subject, archs, settings.out)
        else:
            files = write_spec(subject, archs, stamp, settings.out)
    return Written(tuple(files), worst_first([*exported.findings, *_check(subject, kind)]))


def _archs(spec: str, settings: Settings, target: Target, say: Say) -> tuple[Arch, ...]:
    request = with_targets(probe_request(settings, target, os.environ), settings)
    if request.archs is None:  # What `all` means depends on torch, the toolkit and the recipe.
        try:
            return make_plans([spec], settings, say, dry_run=True)[0].archs
        except TorchMissingError as missing:
            summary = f"What `--arch all` means depends on {missing}, which is not here"
            fix = "Name the architectures, or an environment that has torch with `--python`."
            raise InputError.of("bad-setting", summary, fix) from missing
    if not (archs := request.chosen(())) and request.archs:
        raise InputError.of("bad-setting", "`--skip-arch` leaves no architecture", "Skip fewer.")
    return archs


def _check(subject: Subject, kind: str) -> Iterator[Finding]:
    archive = subject.archive
    if subject.about.license == UNKNOWN_LICENSE:
        summary = f"fatwood cannot tell the licence of {subject.about.name}"
        yield Finding("unknown-license", "warning", summary, fix=f"State it in the {kind}.")
    if not archive.file:
        lack = (
            "the Manifest has no digest of it" if kind == "ebuild" else "it is not beside the spec"
        )
        fix = "Run `ebuild FILE manifest`." if kind == "ebuild" else f"Get it from {archive.url}."
        summary = f"{archive.name} could not be downloaded, so {lack}"
        yield Finding("source-not-fetched", "warning", summary, fix=fix)
    for one in subject.uncarried if kind == "ebuild" else ():  # The GPUs of a spec are fixed.
        summary = f'USE="{" ".join(one.when.with_)}" needs {one.path}, which {archive.name} lacks'
        fix = "Export with an `--arch` of that vendor, and the archive will hold it."
        yield Finding("missing-submodule", "warning", summary, facts(one.reason), fix)
    for name in _FOR_DOCKERFILES:
        if getattr(subject.settings, name):
            yield Finding("setting-ignored", "note", f"`--{name}` has no effect on the {kind}")
