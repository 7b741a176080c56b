"""`fatwood export`: from a request to the files of one native recipe."""

import os
from collections.abc import Iterator

from fatwood.artifacts.packages.about import UNKNOWN_LICENSE
from fatwood.artifacts.packages.assemble import Written
from fatwood.build.delivery import stamp_of
from fatwood.build.export.ebuild import write_overlay
from fatwood.build.export.spec import write_spec
from fatwood.build.export.subject import Subject, probe_subject
from fatwood.build.plan import Say
from fatwood.build.settings import Settings
from fatwood.build.workspace import workspace
from fatwood.findings import Finding
from fatwood.machine.arch import Arch
from fatwood.machine.network import network_use

# The native recipe decides these itself.
_FOR_DOCKERFILES = ("manylinux", "format", "prefix", "libdir", "image")


def export(kind: str, spec: str, settings: Settings, say: Say) -> Written:
    """`kind` is ebuild, spec or dockerfile."""
    with network_use(offline=settings.offline), workspace() as work:
        subject = probe_subject(spec, settings, work, say)
        if kind == "ebuild":
            archs = settings.arch if isinstance(settings.arch, tuple) else ()
            files = write_overlay(subject, archs, settings.out)
        else:
            files = write_spec(subject, _archs(subject), stamp_of(os.environ), settings.out)
    return Written(tuple(files), tuple(_check(subject)))


def _archs(subject: Subject) -> tuple[Arch, ...]:
    return subject.settings.arch if isinstance(subject.settings.arch, tuple) else ()


def _check(subject: Subject) -> Iterator[Finding]:
    if subject.about.license == UNKNOWN_LICENSE:
        summary = f"fatwood cannot tell the licence of {subject.about.name}"
        yield Finding("unknown-license", "warning", summary, fix="State it in the recipe.")
