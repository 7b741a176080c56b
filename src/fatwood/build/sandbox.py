"""What a package manager's build allows: where to write, and how many jobs to run."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from fatwood.build.workspace import private_temporary_folder
from fatwood.findings import Finding
from fatwood.folders import cache_folder, home_folder


def is_sandboxed(environ: Mapping[str, str]) -> bool:
    """Portage's sandbox fails a build that so much as tries to write elsewhere, or to a GPU."""
    return environ.get("SANDBOX_ON") == "1"


def builders_jobs(environ: Mapping[str, str]) -> int | None:
    """The limit that rpmbuild, Portage or dpkg-buildpackage was given."""
    stated = {
        "RPM_BUILD_NCPUS": r"^(\d+)$",
        "MAKEOPTS": r"(?:^|\s)(?:-j\s*|--jobs[= ])(\d+)",
        "DEB_BUILD_OPTIONS": r"\bparallel=(\d+)",
    }
    for name, pattern in stated.items():
        if numbers := re.findall(pattern, environ.get(name, "")[:1000]):
            return int(numbers[-1]) or None
    return None


def use_writable_folders() -> list[Finding]:
    """Point FATWOOD_HOME and FATWOOD_CACHE, if they cannot be written, at temporary folders."""
    findings = []
    for name, folder in (("FATWOOD_HOME", home_folder()), ("FATWOOD_CACHE", cache_folder())):
        if _is_writable(folder, os.environ):
            continue
        os.environ[name] = str(private_temporary_folder(folder))
        findings.append(
            Finding(
                "cache-unwritable",
                "warning",
                f"{folder} cannot be written here, so {os.environ[name]} stands in for it",
                fix=f"Set {name} to a folder that the build may write; in Portage, add it to "
                "SANDBOX_WRITE too.",
            )
        )
    return findings


def _is_writable(folder: Path, environ: Mapping[str, str]) -> bool:
    allowed = filter(None, environ.get("SANDBOX_WRITE", "").split(":"))
    if is_sandboxed(environ) and not any(folder.is_relative_to(Path(p).resolve()) for p in allowed):
        return False
    nearest = next(filter(os.path.exists, (folder, *folder.parents)))
    return os.access(nearest, os.W_OK)
