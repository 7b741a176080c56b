"""The Pythons that an export is for. They need not be on this machine."""

import itertools
import os
import re
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from packaging.version import Version

from fatwood.artifacts.packages.assemble import python_series
from fatwood.build.settings import Settings
from fatwood.errors import InputError
from fatwood.findings import Finding
from fatwood.machine.target import Target, active_python, probe_target
from fatwood.machine.torch_pythons import check_python, newest_python


@dataclass(frozen=True)
class Python:
    series: str  # as in 3.12 or 3.13t
    target: Target  # for its torch; fatwood's own, with none, stands in for one that is not here

    @property
    def version(self) -> Version:
        return Version(self.series.removesuffix("t"))

    @property
    def full_version(self) -> Version:
        """With the patch level where that is known, as a project may require one."""
        is_here = python_series(self.target) == self.series
        return self.target.python_version if is_here else self.version


def probe_pythons(settings: Settings) -> tuple[Python, ...]:
    return tuple(map(_probe, settings.python or [str(active_python(os.environ))]))


def suited(python: Python, torches: Sequence[str]) -> Python:
    """One that nobody named may be just fatwood's own, and too new for an older torch."""
    newest = min(filter(None, map(newest_python, torches)), default=python.version)
    return replace(python, series=str(newest)) if newest < python.version else python


def check_pythons(pythons: Sequence[Python], torches: Sequence[str]) -> Iterator[Finding]:
    for python, torch in itertools.product(pythons, torches):
        yield from check_python(python.version, torch)


def _probe(name: str) -> Python:
    try:
        target = probe_target(name)
    except InputError as error:
        bare = re.fullmatch(r"(?:python)?(3\.[0-9]{1,2})(?:\.[0-9]+)?(t?)", name)
        if not bare or error.findings[0].kind != "bad-python":
            raise
        return Python(bare[1] + bare[2], replace(probe_target(sys.executable), torch=None))
    return Python(python_series(target), target)
