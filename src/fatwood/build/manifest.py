"""What a wheel says about itself: its local version label and its manifest."""

from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path

from fatwood.build.plan import Plan
from fatwood.engine.store import digest_file, digest_of
from fatwood.toolchain.libraries import probe_library
from fatwood.toolchain.model import Toolchain

MANIFEST_FORMAT = 1


def local_label(plan: Plan) -> str:
    """As in `cu130.torch2.14.1.sm90`. Other features or patches add a short digest."""
    parts = [plan.toolchain.label if plan.archs else "cpu"]
    parts += [] if plan.cmake else [f"torch{plan.torch.version.base_version}"]
    parts += [] if plan.torch.cxx11_abi else ["oldabi"]
    parts += [arch.label for arch in plan.archs]
    chosen = sorted(name for name, on in plan.resolved.features.items() if on)
    usual = sorted(plan.recipe.default_features if plan.recipe else ())
    chosen += ["system-libs"] if plan.libraries.unbundled else []
    if chosen != usual or plan.settings.patch:
        parts.append(f"x{digest_of(chosen, [*map(digest_file, plan.settings.patch)])[:6]}")
    return ".".join(parts)


def manifest(plan: Plan, toolchain: Toolchain, libraries: Mapping[str, Path]) -> dict[str, object]:
    """It holds no path of this machine, and of `--env` only the names, as values may be secret."""
    source, torch = plan.source, plan.torch
    found = {name: probe_library(name, [folder]) for name, folder in libraries.items()}
    return {
        "format": MANIFEST_FORMAT,
        "fatwood": version("fatwood"),
        "source": {"name": source.name, "origin": source.origin, "sha256": source.sha256},
        "patches": [{"name": path.name, "sha256": digest_file(path)} for path in plan.patches],
        "edits": [{"files": edit.files, "reason": edit.reason} for edit in plan.resolved.edits],
        **({"system_libs": plan.settings.system_libs} if plan.cmake else {}),
        "features": dict(plan.resolved.features),
        "variables": sorted(plan.settings.env),
        "archs": [str(arch) for arch in plan.archs],
        "python": {"version": str(plan.target.python_version), "abi": plan.target.python_abi},
        "torch": {
            "version": str(torch.version),
            "commit": torch.git_commit,
            "cuda": torch.cuda and str(torch.cuda),
            "hip": torch.hip,
            "cxx11_abi": torch.cxx11_abi,
        },
        "toolchain": dict(toolchain.manifest),
        "libraries": {name: one and str(one.version) for name, one in found.items()},
        "exact": plan.settings.exact,
    }
