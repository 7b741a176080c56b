"""What a wheel says about itself: its local version label and its manifest."""

from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path

from fatwood.build.plan import Plan
from fatwood.diagnose.redact import redact
from fatwood.engine.store import digest_file, digest_of
from fatwood.recipes.submodules import lacking_submodules
from fatwood.toolchain.libraries import probe_library
from fatwood.toolchain.model import Toolchain

MANIFEST_FORMAT = 1
_MOST_ARCH_LETTERS = 100  # A file's name may have 255, and ROCm has over 40 targets.
# They change the bytes of any build.
RECORDED_VARIABLES = (
    *("SOURCE_DATE_EPOCH", "CPPFLAGS", "CFLAGS", "CXXFLAGS", "LDFLAGS"),
    *("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS", "HIPCC_COMPILE_FLAGS_APPEND"),
)


def local_label(plan: Plan) -> str:
    """As in `cu130.torch2.14.1.sm90`. Other features or patches add a short digest."""
    parts = [plan.toolchain.label if plan.archs else "cpu"]
    parts += [] if plan.cmake else [f"torch{plan.torch.version.base_version}"]
    parts += [] if plan.torch.cxx11_abi else ["oldabi"]
    archs = [arch.label for arch in plan.archs]
    is_long = len(".".join(archs)) > _MOST_ARCH_LETTERS
    parts += [f"{len(archs)}archs{digest_of(archs)[:6]}"] if is_long else archs
    features = plan.recipe.features if plan.recipe else {}  # The targets already show the vendor.
    chosen = sorted(n for n, on in plan.resolved.features.items() if on and not features[n].vendor)
    usual = sorted(plan.recipe.default_features if plan.recipe else ())
    chosen += ["system-libs"] if plan.libraries.unbundled else []
    if chosen != usual or plan.settings.patch:
        parts.append(f"x{digest_of(chosen, [*map(digest_file, plan.settings.patch)])[:6]}")
    return ".".join(parts)


def manifest(plan: Plan, toolchain: Toolchain, libraries: Mapping[str, Path]) -> dict[str, object]:
    """It holds no path of this machine, and of `--env` only the names, as values may be secret."""
    found = {name: probe_library(name, [folder]) for name, folder in libraries.items()}
    return manifest_of_plan(plan) | {
        "toolchain": dict(toolchain.manifest),
        "libraries": {name: one and str(one.version) for name, one in found.items()},
    }


def manifest_of_plan(plan: Plan) -> dict[str, object]:
    """The part that is known before anything is provisioned."""
    source, torch, variables = plan.source, plan.torch, _variable_names(plan)
    added = lacking_submodules(source.project, plan.resolved.submodules)
    return {
        "format": MANIFEST_FORMAT,
        "fatwood": version("fatwood"),
        "source": {"name": source.name, "origin": source.origin, "sha256": source.sha256},
        "patches": [{"name": path.name, "sha256": digest_file(path)} for path in plan.patches],
        "edits": [{"files": edit.files, "reason": edit.reason} for edit in plan.resolved.edits],
        **({"submodules": {one.path: one.commit for one in added}} if added else {}),
        "system_libs": plan.settings.system_libs,
        **({"library": source.library, **_package(plan)} if source.library else {}),
        "features": dict(plan.resolved.features),
        "variables": variables,
        "environment": {
            name: None if "/" in value or redact(value) != value else value
            for name in RECORDED_VARIABLES
            if (value := plan.environ.get(name))
            and (name not in variables or name == "SOURCE_DATE_EPOCH")
        },
        "archs": [str(arch) for arch in plan.archs],
        "python": {"version": str(plan.target.python_version), "abi": plan.target.python_abi},
        "torch": {
            "version": str(torch.version),
            "commit": torch.git_commit,
            "cuda": torch.cuda and str(torch.cuda),
            "hip": torch.hip,
            "cxx11_abi": torch.cxx11_abi,
        },
        "exact": plan.settings.exact,
        "manylinux": plan.settings.manylinux,
    }


def _package(plan: Plan) -> dict[str, object]:
    """A library is configured for its place. A wheel gets these keys only as it is repackaged."""
    values = {name: getattr(plan.settings, name) for name in ("format", "prefix", "libdir")}
    form = {name: str(value) for name, value in values.items() if value}
    return {"package": form} if form else {}


def _variable_names(plan: Plan) -> list[str]:
    """Those of `--env`. A repeat also passes that way what the first build found set."""
    first = plan.settings.repeats or {}
    inherited = first.get("environment", {}).keys() - {*first.get("variables", ())}
    return sorted(plan.settings.env.keys() - inherited)
