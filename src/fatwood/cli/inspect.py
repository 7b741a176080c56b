"""`fatwood inspect`."""

import json
import sys
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from fatwood.cli.output import JsonFlag, print_findings, print_json, print_rows, reporting_errors
from fatwood.findings import has_error
lazy from fatwood.artifacts.inspect import Inspection, inspect_file
lazy from fatwood.machine.resources import format_size

_STRING_ABIS = {True: "C++11", False: "pre-C++11", None: ""}


def inspect(
    file: Annotated[
        Path, typer.Argument(help="A wheel, a library or object file, or a libtorch folder.")
    ],
    python: Annotated[
        str | None,
        typer.Option(
            metavar="PY",
            envvar="FATWOOD_PYTHON",
            help="Check against this interpreter's torch (default: the active environment).",
        ),
    ] = None,
    arch: Annotated[
        str | None,
        typer.Option(
            metavar="LIST",
            envvar="FATWOOD_ARCH",
            help="Check against these GPUs, as in 8.6 or H100 (default: the GPUs present).",
        ),
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Show what a wheel, library or libtorch holds, and whether it runs here."""
    with reporting_errors(as_json, {"archs": [], "ptx": []}):
        inspection = inspect_file(file, python=python, archs=arch)
    if as_json:
        print_json(inspection.findings, asdict(inspection))
    else:
        print_rows(_rows(inspection))
        print_findings(inspection.findings, sys.stdout)
    raise typer.Exit(int(has_error(inspection.findings)))


def _rows(seen: Inspection) -> Iterator[tuple[str, str]]:
    yield seen.kind.capitalize(), str(seen.path)
    yield "Tags", ", ".join(seen.tags)
    yield "GPU code", "" if seen.code else "none"
    for code in seen.code:
        driver = f", for drivers from CUDA {code.driver_cuda}" if code.driver_cuda else ""
        images = f"{code.images} {'image' if code.images == 1 else 'images'}"
        yield "GPU code", f"{code.target:<16}{format_size(code.size_bytes):>10}  {images}{driver}"
    for binary in seen.binaries:
        yield "Binaries", f"{binary.name} ({binary.machine}, {format_size(binary.size_bytes)})"
    yield "String ABI", _STRING_ABIS[seen.cxx11_abi]
    versions = {"GLIBC": seen.glibc, "GLIBCXX": seen.glibcxx, "CXXABI": seen.cxxabi}
    yield "Needs", ", ".join(f"{name}_{need}" for name, need in versions.items() if need)
    yield "Needs", ", ".join(f"CUDA runtime {major}" for major in seen.cuda_runtime_majors)
    yield "Needs", seen.torch_requirement or ""
    yield "Torch ABI", {"stable": "stable C", "c++": "C++"}.get(seen.torch_abi or "", "")
    for key, value in (seen.manifest or {}).items():
        yield "Manifest", f"{key}: {value if isinstance(value, str) else json.dumps(value)}"
    against = [str(seen.python or ""), f"torch {seen.torch}" if seen.torch else "", *seen.gpus]
    yield "Checked for", ", ".join(filter(None, against))
