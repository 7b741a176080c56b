"""What a package says of itself, made safe for the files of other package managers."""

import re
import textwrap
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from packaging.licenses import InvalidLicenseExpression, canonicalize_license_expression
from packaging.metadata import RawMetadata
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from fatwood.artifacts.wheelfile import parse_requirement
from fatwood.diagnose.redact import redact
from fatwood.machine.arch import Arch, gpu_names

UNKNOWN_LICENSE = "LicenseRef-Unknown"
SUMMARY_COLUMNS = 79  # rpmlint's and lintian's limit

_MAX_TEXT_CHARACTERS = 2000
_LICENSE_FILE = re.compile(r"(?ai)(?:licen[cs]e|copying|notice)(?![\w.-]*\.py$)[\w.-]*")
_PLAIN_URL = re.compile(r"https?://[\w.-]+(?::\d+)?(?:/[\w./~+=&?#%-]*)?", re.ASCII)
# The first that matches a `License` field, a classifier or a licence's text names it.
_LICENSE_WORDINGS = {
    "Apache-2.0": r"^apache\b|Apache Software License|Apache License,? Version 2\.0",
    "MIT": r"^mit\b|MIT License|Permission is hereby granted, free of charge",
    "BSD-3-Clause": r"\b3.clause|\bBSD.?3|Redistribution and use.*Neither the name",
    "BSD-2-Clause": r"\b2.clause|\bBSD.?2|Redistribution and use in source and binary",
    "MPL-2.0": r"Mozilla Public License.{0,12}2\.0",
}


@dataclass(frozen=True)
class About:
    name: str  # normalised
    version: Version
    summary: str  # one line, of any characters that can be printed
    license: str  # an SPDX expression
    homepage: str  # a plain URL, or empty
    requires: tuple[Requirement, ...] = ()


def parse_about(fields: RawMetadata, license_texts: Iterable[str] = ()) -> About:
    """`fields` must hold a name and a valid version."""
    name = canonicalize_name(re.sub(r"[^A-Za-z0-9]+", "-", fields["name"]).strip("-") or "project")
    summary = one_line(fields.get("summary", ""))
    urls = (fields.get("home_page", ""), *fields.get("project_urls", {}).values())
    return About(
        name=name,
        version=Version(fields["version"]),
        summary=summary if summary not in ("", "UNKNOWN") else "Extension for PyTorch",
        license=_license(fields, license_texts),
        homepage=next((u for u in urls if _PLAIN_URL.fullmatch(u) and redact(u) == u), ""),
        requires=tuple(filter(None, map(parse_requirement, fields.get("requires_dist", ())))),
    )


def license_files(folder: Path) -> list[Path]:
    """Those at the top of a source tree or of a .dist-info, and all in the latter's licenses/."""
    named = (path for path in folder.glob("*") if _LICENSE_FILE.fullmatch(path.name))
    listed = folder.glob("licenses/**/*") if folder.suffix == ".dist-info" else ()
    return sorted(path for path in (*named, *listed) if path.is_file())


def read_licenses(files: Iterable[Path]) -> list[str]:
    return [file.read_text(encoding="utf-8-sig", errors="replace") for file in files]


def one_line(text: str) -> str:
    printable = (c if c.isprintable() else " " for c in text[:_MAX_TEXT_CHARACTERS])
    return " ".join("".join(printable).split())


def headline(summary: str) -> str:
    """The summary as the linters want it: short, and with no full stop."""
    text = summary.rstrip(". ") or "Package"
    cut = textwrap.wrap(text, SUMMARY_COLUMNS, break_on_hyphens=False)[0]
    return cut.rstrip(".,;: ") or "Package"


def arch_summary(name: str, arch: Arch) -> str:
    """As in `Kernels of gsplat for sm_90: H100, H200`, with as many GPUs as fit."""
    gpus = gpu_names(arch)
    lead = f"Kernels of {name} for {arch}"
    if gpus and len(f"{lead}: {gpus[0]}") > SUMMARY_COLUMNS:
        lead = f"Kernels for {arch}"
    return f"{lead}: {', '.join(gpus)}" if gpus else lead


def _license(fields: RawMetadata, texts: Iterable[str]) -> str:
    stated = [fields.get("license_expression", ""), fields.get("license", "")]
    for text in stated:
        with suppress(InvalidLicenseExpression):
            return canonicalize_license_expression(text)
    classifiers = [one for one in fields.get("classifiers", ()) if one.startswith("License ::")]
    for text in (*stated, *classifiers, *texts):
        flat = " ".join(text[:20_000].split())
        for name, wording in _LICENSE_WORDINGS.items():
            if re.search(wording, flat, re.IGNORECASE):
                return name
    return UNKNOWN_LICENSE
