"""The options that are settings, for the commands that share them."""

import os
from dataclasses import fields
from pathlib import Path
from typing import Annotated

from typer import Context, Option

lazy from fatwood.build.settings import Settings, load_settings

Many = list[str] | None

Pythons = Annotated[
    Many,
    Option(metavar="PY", help="Build for this interpreter's torch.  [default: the active one]"),
]
Torches = Annotated[
    Many, Option(metavar="V", help="Build for this torch, in an environment that fatwood keeps.")
]
Cuda = Annotated[str | None, Option(metavar="V", help="Use this CUDA toolkit version.")]
Rocm = Annotated[str | None, Option(metavar="V", help="Use this ROCm version.")]
Cpu = Annotated[bool, Option("--cpu", help="Build without GPU code.")]
Archs = Annotated[
    Many,
    Option(
        metavar="LIST",
        help='9.0, "8.0;9.0+PTX", sm_90a, H100, gfx942 or all.  [default: the GPUs here]',
    ),
]
SkipArchs = Annotated[Many, Option(metavar="LIST", help="Leave these architectures out.")]
SplitArch = Annotated[
    bool, Option("--split-arch", help="Make a base package, and one for each architecture.")
]
Source = Annotated[
    str | None, Option(metavar="PATH", help="PyTorch's source: a folder, an archive or a git URL.")
]
SystemLibs = Annotated[
    bool, Option("--system-libs", help="Use the system's libraries, not the bundled ones.")
]
With = Annotated[Many, Option("--with", metavar="F,G", help="Turn a recipe's features on.")]
Without = Annotated[Many, Option(metavar="F,G", help="Turn a recipe's features off.")]
Patches = Annotated[list[Path] | None, Option(metavar="FILE", help="Apply this diff first.")]
Recipes = Annotated[list[Path] | None, Option(metavar="FILE", help="Use a recipe of your own.")]
Variables = Annotated[Many, Option(metavar="K=V", help="Set a variable for the build.")]
Jobs = Annotated[
    str | None,
    Option("--jobs", "-j", metavar="N", help="At most N steps at once.  [default: the cores]"),
]
Memory = Annotated[
    str | None, Option(metavar="SIZE", help="At most this much in all.  [default: what is free]")
]
Exact = Annotated[bool, Option("--exact", help="No shortcuts: compile what the project wrote.")]
Manylinux = Annotated[bool, Option("--manylinux", help="Make a manylinux_2_28 wheel.")]
Format = Annotated[str | None, Option(metavar="wheel|tar|rpm|deb", help="The kind of package.")]
Prefix = Annotated[str | None, Option(metavar="DIR", help="Where the package installs.")]
Libdir = Annotated[str | None, Option(metavar="DIR", help="The library folder in the prefix.")]
Docker = Annotated[bool, Option("--docker", help="Build in a container, with docker or podman.")]
Native = Annotated[bool, Option("--native", help="Build on this machine, never in a container.")]
Image = Annotated[str | None, Option(metavar="NAME", help="The container's base image.")]
Cluster = Annotated[
    str | None, Option(metavar="ADDRESS", help="Also compile on this Dask cluster.")
]
SharedCache = Annotated[
    str | None, Option(metavar="URL", help="Read this cache too: a folder, S3 or HTTP.")
]
SharedCacheWrite = Annotated[
    bool, Option("--shared-cache-write", help="Also write to the shared cache.")
]
FetchOnly = Annotated[bool, Option("--fetch-only", help="Download what the build needs, and stop.")]
Offline = Annotated[bool, Option("--offline", help="Use only what was downloaded before.")]


def settings_from(context: Context) -> Settings:
    names = {field.name.removesuffix("_bytes") for field in fields(Settings)}
    flags = {name: value for name, value in context.params.items() if name in names}
    return load_settings(flags, os.environ, Path.cwd())
