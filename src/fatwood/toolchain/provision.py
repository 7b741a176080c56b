"""Carries out a toolchain plan: downloads what it lacks, lays it out and proves that it works."""

import shlex
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from fatwood.errors import RefusedError
from fatwood.findings import has_error
from fatwood.machine.kept import kept_folder
from fatwood.toolchain.choose import ToolchainPlan
from fatwood.toolchain.compilers import Compiler
from fatwood.toolchain.conda import conda_versions
from fatwood.toolchain.gcc import provision_gcc
from fatwood.toolchain.model import Toolchain
from fatwood.toolchain.store import digest, toolchains_folder
from fatwood.toolchain.trial import prove_toolchain


def provision_toolchain(plan: ToolchainPlan, say: Callable[[str], None]) -> Toolchain:
    """`say` hears of each download. Raises RefusedError for a plan with an error."""
    if has_error(plan.findings):
        raise RefusedError(plan.findings)
    if plan.compiler.installed:
        toolchain = _host_toolchain(plan.compiler, plan)
    else:
        toolchain = _downloaded_toolchain(plan, say)
    if plan.gpu:
        toolchain = plan.gpu.provision(toolchain, plan.compiler, say)
    prove_toolchain(toolchain, plan.request, say)
    return toolchain


def _host_toolchain(compiler: Compiler, plan: ToolchainPlan) -> Toolchain:
    assert compiler.c.path and compiler.cxx.path
    # Options in CC and CXX, as in "gcc -pthread", go where build systems expect options.
    env = {
        variable: f"{shlex.join(flags)} {plan.request.environ.get(variable, '')}".strip()
        for variable, flags in (("CFLAGS", compiler.c.flags), ("CXXFLAGS", compiler.cxx.flags))
        if flags
    }
    described = {
        "name": compiler.cxx.family,
        "version": str(compiler.cxx.version),
        "glibc": str(compiler.cxx.glibc or ""),
        "origin": "installed" if plan.compiler.installed else compiler.origin,
    }
    return Toolchain(
        cc=compiler.c.path,
        cxx=compiler.cxx.path,
        cuda_home=None,
        nvcc=None,
        cuda_version=None,
        archs=plan.archs,
        env=env,
        path=(),
        link_flags=(),
        folders=(),
        manifest={"compiler": described},
    )


def _downloaded_toolchain(plan: ToolchainPlan, say: Callable[[str], None]) -> Toolchain:
    gcc = provision_gcc(plan.compiler, say)
    toolchain = _host_toolchain(gcc.compiler, plan)
    env = {}
    if extra := _provision_python_config(plan.request.target.python_include):
        env["CPATH"] = ":".join(filter(None, (plan.request.environ.get("CPATH"), str(extra))))
    return replace(
        toolchain,
        env=env,
        path=(gcc.bin,),
        link_flags=gcc.link_flags,
        folders=tuple(filter(None, (gcc.prefix, extra))),
        manifest={**toolchain.manifest, "compiler-packages": conda_versions(gcc.prefix)},
    )


def _provision_python_config(include: Path) -> Path | None:
    """Debian's pyconfig.h includes one from /usr/include, where a downloaded gcc does not look."""
    configs = sorted(include.parent.glob(f"*-linux-gnu*/{include.name}/pyconfig.h"))

    def fill(folder: Path) -> None:
        for config in configs:
            link = folder / config.relative_to(include.parent)
            link.parent.mkdir(parents=True)
            link.symlink_to(config)

    folder = toolchains_folder() / "python-config" / digest(configs)
    return kept_folder(folder, fill) if configs else None
