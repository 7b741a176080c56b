"""The newest Python that each release of torch was made for."""

from collections.abc import Iterator
from pathlib import Path

from packaging.version import Version

from fatwood.findings import Finding
from fatwood.tomlfile import read_table


def newest_python(torch: str) -> Version | None:
    rows = read_table(Path(__file__).with_suffix(".toml")).items()
    release = Version(torch).release
    return min((Version(it) for end, it in rows if release < Version(end).release), default=None)


def check_python(python: Version, torch: str) -> Iterator[Finding]:
    """No error, as a distribution may have ported it."""
    newest = newest_python(torch)
    if newest and python.release[:2] > newest.release:
        summary = f"torch {torch} was not released for Python {python.major}.{python.minor}"
        fix = f"Give `--python {newest}`, or a later torch."
        yield Finding("python-too-new", "warning", summary, fix=fix)
