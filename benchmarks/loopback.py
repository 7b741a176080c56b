"""Real servers that listen on loopback only: Dask, and seaweedfs for S3. The tests use them too."""

import contextlib
import functools
import json
import os
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

import fsspec

from fatwood.folders import home_folder
from fatwood.machine.kept import kept_folder
from fatwood.processes import started
from fatwood.toolchain.conda import install_conda_packages

HOST = "127.0.0.1"
S3_KEY, S3_SECRET = "dummy-access-key", "dummy-secret-for-loopback"
BUCKET = "builds"
_QUIET = ("--host", HOST, "--no-dashboard", "--dashboard-address", f"{HOST}:0")
_HIDING = 'while [ "$1" != -- ]; do mount -t tmpfs none "$1" || exit; shift; done; shift; exec "$@"'


def free_ports(count: int) -> list[int]:
    with contextlib.ExitStack() as stack:
        servers = [stack.enter_context(socket.create_server((HOST, 0))) for _ in range(count)]
        return [server.getsockname()[1] for server in servers]


def wait_until(is_so: Callable[[], object], what: str, seconds: float = 120) -> None:
    deadline = time.monotonic() + seconds
    while not is_so():
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited in vain for {what}")
        time.sleep(0.05)


@contextlib.contextmanager
def dask_scheduler(
    folder: Path, protocol: str = "tcp", env: Mapping[str, str] | None = None
) -> Iterator[tuple[str, subprocess.Popen]]:
    (port,) = free_ports(1)
    argv = [sys.executable, "-m", "distributed.cli.dask_scheduler", *_QUIET, "--port", str(port)]
    with _serving([*argv, "--protocol", protocol], folder, env, "Scheduler at") as process:
        yield f"{protocol}://{HOST}:{port}", process


@contextlib.contextmanager
def dask_worker(
    address: str,
    home: Path,
    *options: str,
    hidden: Sequence[Path] = (),
    env: Mapping[str, str] | None = None,
) -> Iterator[subprocess.Popen]:
    """It has a home of its own, and finds the `hidden` folders empty."""
    hiding = ["unshare", "--user", "--map-root-user", "--mount", "sh", "-c", _HIDING, "sh"]
    argv = [*hiding, *hidden, "--"] if hidden else []
    argv += [sys.executable, "-m", "distributed.cli.dask_worker", address, *_QUIET]
    argv += ["--name", home.name, "--local-directory", home, *options]
    with _serving(argv, home, env, "Registered to") as process:
        yield process


def weed() -> Path:
    """seaweedfs's program, which is downloaded once."""
    fill = functools.partial(install_conda_packages, ["seaweedfs=4.18"])
    return kept_folder(home_folder() / "seaweedfs", fill) / "bin/weed"


@contextlib.contextmanager
def s3_server(folder: Path) -> Iterator[dict[str, str]]:
    """Gives the variables with which a client reaches it. It has one bucket, `BUCKET`."""
    folder.mkdir(parents=True, exist_ok=True)
    credentials = [{"accessKey": S3_KEY, "secretKey": S3_SECRET}]
    identity = {"name": "builder", "credentials": credentials, "actions": ["Admin"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    parts = ("master", "volume", "filer", "s3")
    names = [f"{part}.port{kind}" for part in parts for kind in ("", ".grpc")]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    argv = [weed(), "server", "-s3", f"-ip={HOST}", f"-ip.bind={HOST}", "-master.telemetry=false"]
    argv += ["-dir=.", "-s3.config=s3.json", "-s3.port.iceberg=0", "-master.volumeSizeLimitMB=256"]
    argv += ["-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock", "-volume.max=32"]
    argv += [f"-{name}={port}" for name, port in ports.items()]
    env = {
        "AWS_ACCESS_KEY_ID": S3_KEY,
        "AWS_SECRET_ACCESS_KEY": S3_SECRET,
        "AWS_ENDPOINT_URL": f"http://{HOST}:{ports['s3.port']}",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    try:
        with _serving(argv, folder, None, "Start Seaweed S3 API Server"):
            s3_files(env).makedirs(BUCKET, exist_ok=True)
            # One of its first writes takes 15 s, which is longer than a build waits.
            for number in range(8):
                s3_files(env).put_file(str(folder / "s3.json"), f"{BUCKET}/ready/{number}")
            yield env
    finally:
        for part in parts:  # No option moves these.
            Path(f"/tmp/seaweedfs-{part}-grpc-{ports[f'{part}.port.grpc']}.sock").unlink(True)


def s3_files(env: Mapping[str, str]) -> fsspec.AbstractFileSystem:
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    place = {"endpoint_url": env["AWS_ENDPOINT_URL"], "use_listings_cache": False}
    return fsspec.filesystem("s3", key=S3_KEY, secret=S3_SECRET, **place)


@contextlib.contextmanager
def _serving(
    argv: Sequence[str | Path], home: Path, env: Mapping[str, str] | None, ready: str
) -> Iterator[subprocess.Popen]:
    home.mkdir(parents=True, exist_ok=True)
    own = {"HOME": str(home), "TMPDIR": str(home), "PATH": os.defpath, **(env or {})}
    log = home / "server.log"
    with (
        log.open("w") as file,
        started(argv, env=own, cwd=home, stdout=file, stderr=file) as process,
    ):
        wait_until(lambda: ready in log.read_text() or process.poll() is not None, ready)
        if process.poll() is not None:
            raise RuntimeError(log.read_text())
        yield process
