"""The base image and the system layers of a container build, as Dockerfile text."""

import contextlib
import platform
import re
from collections.abc import Iterable
from dataclasses import dataclass

from packaging.version import Version

from fatwood.errors import InputError

_IMAGE_NAME = re.compile(r"[A-Za-z0-9][\w./:@-]{0,511}", re.ASCII)
_FALLBACK_IMAGE = "debian:12-slim"


@dataclass(frozen=True)
class Layer:
    """System packages, which are installed only where `test` fails."""

    title: str
    test: str
    apt: str
    dnf: str


COMPILERS = Layer("Compilers", "command -v g++ && command -v make", "g++ make", "gcc-c++ make")
GIT = Layer("git, for sources and patches", "command -v git", "ca-certificates git", "git")
PYTHON = Layer(
    "Python, with its headers",
    "command -v python3-config && python3 -c 'import ensurepip'",
    "python3-dev python3-venv",
    "python3-devel",
)
PACKAGERS = {
    "rpm": Layer("rpmbuild", "command -v rpmbuild", "rpm", "rpm-build"),
    "deb": Layer("dpkg-deb", "command -v dpkg-shlibdeps", "dpkg-dev", "dpkg-dev"),
}


def host_like_image() -> str:
    """This machine's distribution, so that its Python runs there and the result loads here."""
    release: dict[str, str] = {}
    with contextlib.suppress(OSError):
        release = platform.freedesktop_os_release()
    name, version = release.get("ID"), release.get("VERSION_ID", "")
    if codename := release.get("UBUNTU_CODENAME"):  # Mint and Pop!_OS state it too.
        return f"ubuntu:{codename}"
    if name == "debian" and version:
        return f"debian:{version}-slim"
    if name == "fedora" and version:
        return f"fedora:{version}"
    if version and (name == "rhel" or "rhel" in release.get("ID_LIKE", "").split()):
        return f"almalinux:{version.partition('.')[0]}"
    return _FALLBACK_IMAGE


def rocm_image(version: Version) -> str:
    """AMD's image with hipcc and the libraries. Its tags leave out a patch level of zero."""
    release = (version.major, version.minor, *filter(None, [version.micro]))
    return f"rocm/dev-ubuntu-24.04:{'.'.join(map(str, release))}-complete"


def system_stage(base: str, layers: Iterable[Layer]) -> str:
    """A stage named `tools`, with one layer for each group of packages."""
    if not _IMAGE_NAME.fullmatch(base):
        raise InputError.of(
            "bad-setting",
            "`--image` is not the name of an image",
            "Give one such as `debian:12`, or `REGISTRY/OWNER/NAME:TAG`.",
        )
    return "\n".join([f"FROM {base} AS tools\nUSER root\n", *map(_instruction, layers)])


def _instruction(layer: Layer) -> str:
    return f"""\
# {layer.title}
RUN if {layer.test}; then :; \\
    elif command -v apt-get; then \\
        apt-get update \\
        && DEBIAN_FRONTEND=noninteractive \\
            apt-get install -y --no-install-recommends {layer.apt} \\
        && rm -rf /var/lib/apt/lists/*; \\
    else dnf install -y {layer.dnf} && dnf clean all; fi
"""
