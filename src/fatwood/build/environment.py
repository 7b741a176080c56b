"""The variables that a project's build system is given."""

import os
import re
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from fatwood.artifacts.files import read_text
from fatwood.build.plan import Plan
from fatwood.engine.shims import Shims
from fatwood.findings import Finding
from fatwood.machine.arch import Arch, format_torch_arch_list
from fatwood.toolchain.model import Toolchain

_FORCE_BUILD = re.compile(r"""["'](\w*FORCE_(?:RE)?BUILD)["'](.*)""")
# The lists of AMD targets that projects read. The second goes behind one `--offload-arch=`, and
# the last is hipcc's own default.
_GFX_SEPARATORS = {
    "PYTORCH_ROCM_ARCH": ";",
    "HIP_ARCHITECTURES": ",",
    "GPU_ARCHS": ";",
    "HCC_AMDGPU_TARGET": ",",
}


def project_environment(
    plan: Plan, toolchain: Toolchain, project: Path, include_folders: Sequence[Path]
) -> tuple[dict[str, str], list[Finding]]:
    """The same for two runs of one plan. The findings name the repairs."""
    env = {**plan.environ, **toolchain.env, "PYTHONHASHSEED": "0", "PYTHONDONTWRITEBYTECODE": "1"}
    env.setdefault("CMAKE_POLICY_VERSION_MINIMUM", "3.5")  # CMake 4 refuses older projects.
    findings = []
    for name, value in _force_build_variables(read_text(project / "setup.py")).items():
        env[name] = value
        summary = f"Set {name}, so that the project compiles and does not download a wheel"
        findings.append(Finding("prebuilt-download-prevented", "note", summary))
    env |= {**plan.resolved.env, **plan.settings.env}
    # Each of these sends some projects down a vendor's branch, whatever its value.
    for name in ("FORCE_CUDA", "TORCH_CUDA_ARCH_LIST", *_GFX_SEPARATORS):
        env.pop(name, None)
    env |= arch_variables(plan.archs)
    env |= {name: text for name, text in plan.settings.env.items() if name == "FORCE_CUDA"}
    # CPATH comes before the system's folders, and after the project's own.
    if folders := [*map(str, include_folders), *filter(None, [toolchain.env.get("CPATH")])]:
        env["CPATH"] = ":".join(filter(None, [*folders, plan.environ.get("CPATH")]))
    env["PATH"] = joined(*toolchain.path, plan.target.python.parent, env.get("PATH", os.defpath))
    return env, findings


def _force_build_variables(setup: str) -> dict[str, str]:
    """setup.py would download a prebuilt wheel unless each has exactly the value it looks for."""
    found: dict[str, str] = {}
    for name, rest in _FORCE_BUILD.findall(setup):
        compared = re.search(r"""[=!]= *["'](?!0|(?i:false|no|off)\b)(\w+)["']""", rest)
        if compared or name not in found:
            found[name] = compared[1] if compared else "1" if re.search(r"\b0\b", rest) else "TRUE"
    return found


def arch_variables(archs: Sequence[Arch]) -> dict[str, str]:
    if archs and archs[0].vendor == "rocm":
        return {name: between.join(map(str, archs)) for name, between in _GFX_SEPARATORS.items()}
    # torch knows no `f` suffix. The engine puts it back.
    known = [replace(arch, suffix=arch.suffix.strip("f")) for arch in archs]
    return (
        {"FORCE_CUDA": "1", "TORCH_CUDA_ARCH_LIST": format_torch_arch_list(known)} if archs else {}
    )


def with_shims(env: Mapping[str, str], shims: Shims, jobs: int) -> dict[str, str]:
    """The build system may start `jobs` calls at a time. The engine decides which run."""
    limits = dict.fromkeys(("MAX_JOBS", "CMAKE_BUILD_PARALLEL_LEVEL"), str(jobs))
    return {**env, **shims.env, **limits, "PATH": joined(*shims.path, env.get("PATH", os.defpath))}


def with_overlay(env: Mapping[str, str], overlay: Path, tools: Path) -> dict[str, str]:
    """Adds the build requirements, and ninja for a machine that has none."""
    if not shutil.which("ninja", path=env["PATH"]) and not (tools / "ninja").exists():
        import ninja

        tools.mkdir(exist_ok=True)
        (tools / "ninja").symlink_to(Path(ninja.BIN_DIR, "ninja"))
    return {
        **env,
        "PATH": joined(overlay / "bin", env["PATH"], tools),
        "PYTHONPATH": joined(overlay, env.get("PYTHONPATH", "")),
    }


def joined(*folders: Path | str) -> str:
    return os.pathsep.join(filter(None, map(str, folders)))
