"""conda-forge's podman, with a state of its own and no network."""

import io
import os
import resource
import shlex
import subprocess
import tarfile
from pathlib import Path

from fatwood.machine.kept import kept_folder
from fatwood.toolchain.conda import install_conda_packages
from fatwood.toolchain.store import toolchains_folder

IMAGE = "localhost/hollow"
# The image is empty, as no registry is at hand. It gets this machine's compilers as volumes.
OPTIONS = "--network=none --volume=/usr:/usr:ro --volume=/etc/alternatives:/etc/alternatives:ro"

_CONFIG = """
[containers]
default_ulimits = ["nofile={files}:{files}", "nproc=4096:4096"]
[engine]
cgroup_manager = "cgroupfs"
conmon_path = ["{prefix}/bin/conmon"]
events_logger = "none"
helper_binaries_dir = ["{prefix}/bin", "{prefix}/lib/podman", "{prefix}/libexec/podman"]
lock_type = "file"
runtime = "runc"
tmp_dir = "{state}/tmp"
[network]
network_config_dir = "{state}/networks"
"""
_STORAGE = """
[storage]
driver = "overlay"
graphroot = "{state}/store"
runroot = "{state}/run"
options.overlay.skip_mount_home = "true"
"""


def make_podman(state):
    """A program that runs it."""
    prefix = kept_folder(
        toolchains_folder() / "podman-5", lambda new: install_conda_packages(["podman 5.*"], new)
    )
    values = {"state": state, "prefix": prefix}
    files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    (state / ".config/containers").mkdir(parents=True)
    policy = '{"default": [{"type": "insecureAcceptAnything"}]}'
    (state / ".config/containers/policy.json").write_text(policy)
    (state / "containers.conf").write_text(_CONFIG.format(files=files, **values))
    (state / "storage.conf").write_text(_STORAGE.format(**values))
    variables = {
        "HOME": state,
        "PATH": f"{prefix}/bin:{os.environ['PATH']}",
        "CONTAINERS_CONF": state / "containers.conf",
        "CONTAINERS_STORAGE_CONF": state / "storage.conf",
    }
    argv = ["env", *(f"{name}={value}" for name, value in variables.items()), "podman"]
    program = state / "podman"
    program.write_text(f'#!/bin/sh\nexec {shlex.join(argv)} "$@"\n')
    program.chmod(0o755)
    return program


def import_hollow_image(podman):
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w") as archive:
        for path in map(Path, ("/bin", "/lib", "/lib64", "/sbin", "/tmp", "/etc/passwd")):
            if path.exists():
                archive.add(path, recursive=False)
    subprocess.run([podman, "import", "--quiet", "-", IMAGE], input=data.getvalue(), check=True)
