"""`fatwood doctor`."""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Annotated, Any

import typer

from fatwood.cli.output import JsonFlag, print_findings, print_json, print_rows, reporting_errors
from fatwood.findings import has_error
lazy from fatwood.build.doctor import Checkup, ExtensionHealth, run_doctor
lazy from fatwood.machine.resources import format_size
lazy from fatwood.machine.target import Torch

_LOADS = {True: "loads", False: "does not load", None: "not tried"}


def doctor(
    python: Annotated[
        str | None,
        typer.Option(
            metavar="PY",
            envvar="FATWOOD_PYTHON",
            help="Examine this interpreter's packages (default: the active environment).",
        ),
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Check this machine, its toolchains and its installed extensions."""
    with reporting_errors(as_json):
        checkup = run_doctor(python)
    if as_json:
        print_json(checkup.findings, _fields(checkup))
    else:
        print_rows(_rows(checkup))
        print_findings(checkup.findings, sys.stdout)
    raise typer.Exit(int(has_error(checkup.findings)))


def _fields(checkup: Checkup) -> dict[str, Any]:
    driver, target = checkup.driver, checkup.target
    return {
        "gpus": [asdict(gpu) | {"arch": str(gpu.arch)} for gpu in checkup.gpus],
        "driver": driver and {"version": driver.version, "cuda": driver.cuda},
        **asdict(checkup.resources),
        "python": {"path": target.python, "version": target.python_version},
        "torch": target.torch and asdict(target.torch),
        "toolkits": checkup.toolkits,
        "compilers": checkup.compilers,
        "build_uses": checkup.build_uses,
        "extensions": [asdict(extension) for extension in checkup.extensions],
    }


def _rows(checkup: Checkup) -> Iterator[tuple[str, str]]:
    driver, target, resources = checkup.driver, checkup.target, checkup.resources
    yield from _listed(
        "GPUs", [f"{g.name} ({g.arch}, {format_size(g.memory_bytes)})" for g in checkup.gpus]
    )
    other = "amdgpu" if checkup.gpus else "none"
    yield "Driver", f"{driver.version} (up to CUDA {driver.cuda})" if driver else other
    yield "Machine", f"{resources.cores} cores, {format_size(resources.memory_bytes)} free"
    yield "Python", f"{target.python_version} ({target.python})"
    yield "torch", _describe_torch(target.torch) if target.torch else "none"
    yield from _listed("Toolkits", checkup.toolkits)
    yield from _listed("Compilers", checkup.compilers)
    yield from (("Build uses", choice) for choice in checkup.build_uses)
    yield from _listed("Extensions", list(map(_describe_extension, checkup.extensions)))


def _listed(label: str, values: Sequence[str]) -> list[tuple[str, str]]:
    return [(label, value) for value in values or ["none"]]


def _describe_torch(torch: Torch) -> str:
    vendor = f"CUDA {torch.cuda}" if torch.cuda else f"HIP {torch.hip}" if torch.hip else "CPU"
    return f"{torch.version} ({vendor}, {'' if torch.cxx11_abi else 'pre-'}C++11 string ABI)"


def _describe_extension(extension: ExtensionHealth) -> str:
    code = " ".join([*extension.archs, *extension.ptx]) or "no GPU code"
    return f"{extension.name} {extension.version}: {_LOADS[extension.loads]}; {code}"
