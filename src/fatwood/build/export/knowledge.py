"""Reads distributions.toml."""

import functools
from pathlib import Path

from fatwood.tomlfile import Record, read_record
from fatwood.toolchain.libraries import Packages


class Project(Record, frozen=True, kw_only=True):
    license: str
    requires: list[str]


class Knowledge(Record, frozen=True, kw_only=True):
    build_only: frozenset[str]
    toolkits: dict[str, Packages]
    gentoo_projects: dict[str, str]
    gentoo_licenses: dict[str, str]
    projects: dict[str, Project]


@functools.cache
def read_knowledge() -> Knowledge:
    return read_record(Path(__file__).with_name("distributions.toml"), Knowledge)
