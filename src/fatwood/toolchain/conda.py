"""Installs packages from conda-forge into a folder, with no conda and no root."""

import asyncio
import json
import platform
from collections.abc import Sequence
from pathlib import Path

lazy import rattler
lazy from rattler.exceptions import SolverError

from fatwood.diagnose.redact import redact
from fatwood.errors import BuildError
from fatwood.folders import home_folder
from fatwood.machine.network import require_network


def conda_platform() -> str:
    return "linux-64" if platform.machine() == "x86_64" else f"linux-{platform.machine()}"


def install_conda_packages(
    specs: Sequence[str], prefix: Path, if_offered: Sequence[str] = ()
) -> None:
    """rattler checks each archive against the SHA-256 in the channel's index."""
    require_network(", ".join(specs))

    cache = home_folder() / "downloads/conda"

    async def solve(wanted: Sequence[str]) -> list[rattler.RepoDataRecord]:
        return await rattler.solve(
            ["conda-forge"],
            wanted,
            gateway=rattler.Gateway(cache_dir=cache / "index"),
            virtual_packages=rattler.VirtualPackage.detect(),
        )

    async def solve_and_install() -> None:
        try:
            records = await solve([*specs, *if_offered])
        except SolverError:
            records = await solve(specs)
        await rattler.install(records, prefix, cache_dir=cache / "packages", show_progress=False)

    try:
        asyncio.run(solve_and_install())
    except Exception as error:  # rattler's errors share no base class.
        lines = [line.strip()[:300] for line in redact(str(error)).splitlines() if line.strip()]
        if "No space left on device" in str(error):
            kind, fix = "disk-full", "Free some space, or set `FATWOOD_HOME` to a larger disk."
        else:
            kind = "download-failed"
            fix = "Check the network and proxy, or install that tool yourself and put it on PATH."
        summary = f"Cannot install {', '.join(specs)} from conda-forge"
        raise BuildError.of(kind, summary, fix, *lines[:5]) from error


def conda_versions(prefix: Path) -> dict[str, str]:
    """The version and build of each package in a prefix."""
    records = (json.loads(path.read_bytes()) for path in sorted(prefix.glob("conda-meta/*.json")))
    return {record["name"]: f"{record['version']} {record['build']}" for record in records}
