"""Resolves and installs packages from the user's index, with the pip that fatwood depends on."""

import json
import os
import re
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name
from packaging.version import Version

from fatwood.diagnose.redact import redact
from fatwood.errors import BuildError, FatwoodError, InputError
from fatwood.machine.index import PIP, probe_index
from fatwood.machine.network import require_network
from fatwood.processes import run

# A user's settings that would send the files elsewhere, or refuse a Python outside a venv.
_OVERRIDES = {"PIP_USER": "0", "PIP_REQUIRE_VIRTUALENV": "0", "PIP_UPGRADE": "0"}
_DROPPED = ("PIP_TARGET", "PIP_PREFIX", "PIP_ROOT", "PIP_PYTHON")


@dataclass(frozen=True)
class Package:
    """One that pip would install."""

    name: str
    version: Version
    pin: str  # the requirement that installs exactly this
    requires: tuple[str, ...]


def install_packages(
    requirements: Sequence[str],
    *,
    python: Path,
    into: Path | None = None,
    no_deps: bool = False,
    reinstall: bool = False,
    extra_index: str | None = None,
) -> None:
    """Install into the folder `into`, else into the environment of `python`, which needs no pip."""
    options = [
        *(("--target", str(into)) if into else ()),
        *(("--no-deps",) if no_deps else ()),
        *(("--force-reinstall",) if reinstall else ()),
    ]
    if requirements:
        _pip_install(requirements, options, python, extra_index)


def resolve_packages(
    requirements: Sequence[str], *, python: Path, held: Mapping[str, str]
) -> list[Package]:
    """What pip would add to, or change in, the environment of `python`. Nothing is installed.

    `held` gives the versions of packages that must stay. pip sees stand-ins for them that need
    nothing, or torch's own need of a new setuptools would veto a project's pin of an old one.
    """
    with tempfile.TemporaryDirectory() as scratch:
        for name, version in held.items():
            info = Path(scratch, f"{name.replace('-', '_')}-{version}.dist-info")
            info.mkdir()
            (info / "METADATA").write_text(
                f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
            )
        constraints = Path(scratch, "constraints.txt")
        constraints.write_text("".join(f"{name}==={version}\n" for name, version in held.items()))
        path = os.pathsep.join(filter(None, (scratch, os.environ.get("PYTHONPATH"))))
        return _dry_run(requirements, [f"--constraint={constraints}"], python, python_path=path)


def find_package(requirement: str, *, python: Path, extra_index: str | None = None) -> Package:
    """The wheel that pip would choose for `python`, whatever is installed."""
    options = ["--no-deps", "--ignore-installed", "--only-binary=:all:"]
    return _dry_run([requirement], options, python, extra_index)[0]


def _dry_run(
    requirements: Sequence[str],
    options: Sequence[str],
    python: Path,
    extra_index: str | None = None,
    python_path: str = "",
) -> list[Package]:
    with tempfile.TemporaryDirectory() as scratch:
        report = Path(scratch, "report.json")
        _pip_install(
            requirements,
            [*options, "--dry-run", f"--report={report}"],
            python,
            extra_index,
            python_path,
        )
        return [_parse_package(item) for item in json.loads(report.read_bytes())["install"]]


def _parse_package(item: dict[str, Any]) -> Package:
    metadata, download = item["metadata"], item["download_info"]
    name = canonicalize_name(metadata["name"])
    pin = f"{name}==={metadata['version']}"  # `==` would also match a local version.
    if item["is_direct"]:
        vcs = download.get("vcs_info")
        url = f"{vcs['vcs']}+{download['url']}@{vcs['commit_id']}" if vcs else download["url"]
        inner = f"#subdirectory={download['subdirectory']}" if "subdirectory" in download else ""
        pin = f"{name} @ {url}{inner}"
    return Package(name, Version(metadata["version"]), pin, (*metadata.get("requires_dist", ()),))


def _pip_install(
    requirements: Sequence[str],
    options: Sequence[str],
    python: Path,
    extra_index: str | None = None,
    python_path: str = "",
) -> None:
    if not all(map(os.path.isfile, requirements)):
        require_network(", ".join(requirements))
    index = probe_index(os.environ)
    if extra_index:
        index = replace(index, extra_urls=(*index.extra_urls, extra_index))
    env = {name: value for name, value in os.environ.items() if name not in _DROPPED}
    quiet = ("--no-input", "--disable-pip-version-check", "--no-warn-conflicts")
    done = run(
        [*PIP, "--python", python, "install", *quiet, *options, "--", *requirements],
        env=env | _OVERRIDES | index.pip_variables() | {"PYTHONPATH": python_path},
    )
    if done.returncode:
        raise _failure(redact(", ".join(requirements)), redact(done.stdout + done.stderr))


def _failure(wanted: str, output: str) -> FatwoodError:
    lines = [line.strip()[:300] for line in output.splitlines() if line.strip()]
    errors = [line for line in lines if line.lower().startswith("error")][:4] or lines[-4:]
    if "No space left on device" in output:
        fix = "Free some space, or set `FATWOOD_HOME` and `TMPDIR` to a larger disk."
        return BuildError.of("disk-full", f"The disk filled up installing {wanted}", fix, *errors)
    if unreachable := [line for line in lines if re.search("Retrying|Could not fetch URL", line)]:
        return BuildError.of(
            "download-failed",
            f"Cannot reach the package index to install {wanted}",
            "Check the network, and the index and proxy that `pip config list` shows.",
            unreachable[-1],
        )
    if "ResolutionImpossible" in output:
        causes = [line for line in lines if re.search(" depends on |user requested", line)]
        return BuildError.of(
            "dependency-conflict",
            f"No versions of {wanted} suit each other and the target's torch",
            "Loosen the requirement, or build for another torch with `--torch`.",
            *causes[-6:],
        )
    if "externally-managed-environment" in output:
        return InputError.of(
            "install-failed",
            "That Python belongs to the system's package manager",
            "Activate a virtual environment, or name one with `--python`.",
        )
    if missing := re.search(r"No matching distribution found for (.+)", output):
        return InputError.of(
            "unknown-package",
            f"The package index has no `{missing[1]}` for this Python and platform",
            "Check the name and version, and the index that `pip config list` shows. "
            "An older release may need an older Python, as in `--python 3.12`.",
            *errors,
        )
    return BuildError.of(
        "install-failed", f"pip could not install {wanted}", "Mend what pip reports.", *errors
    )
