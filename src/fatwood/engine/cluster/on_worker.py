"""What runs on a Dask worker: it keeps the tools that it is sent, and runs steps with them.

This file travels as text with each task, so a worker needs neither fatwood nor our version of
Python. It may import only what `distributed` itself needs.
"""

import contextlib
import errno
import gzip
import hashlib
import io
import os
import platform
import shutil
import subprocess
import tempfile
import time
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypedDict

import psutil

HERE = "/fatwood/worker"  # stands for the step's folder, in commands and variables
MAX_OUTPUT_BYTES = 8 * 2**20
_LEAST_FREE_BYTES = 64 * 2**20
_BLOCK_BYTES = 2**20
_POLL_SECONDS = 0.05


class Order(TypedDict):
    commands: list[list[str]]
    env: dict[str, str]
    tools: dict[str, str]  # the SHA-256 of each, by its path in the step's folder
    inputs: dict[str, bytes]  # compressed, as are the outputs
    outputs: list[str]
    memory_bytes: int  # for the worker and all its steps
    niceness: int


class Receipt(TypedDict):
    status: int
    output: str
    outputs: dict[str, bytes]
    cpu_seconds: float
    peak_bytes: int
    stopped: bool  # to make room
    was_alone: bool


def serve(name: str, *arguments: object) -> object:
    try:
        return globals()[name](*arguments)
    except OSError as error:  # The client takes an OSError for a broken connection.
        raise RuntimeError(str(error)) from None


def lacking(system: str, digests: list[str]) -> list[str]:
    """The tools that are not here, or not intact."""
    if this_system() != system:
        raise RuntimeError(f"it runs {this_system()}, and the toolchain is for {system}")
    folder = _tools_folder()
    return [one for one in digests if not (folder / one).exists() or _digest(folder / one) != one]


def receive(tools: dict[str, bytes]) -> None:
    folder = _tools_folder()
    for digest, packed in tools.items():
        partial = folder / f".{uuid.uuid4().hex}.partial"
        try:
            unpack(packed, partial)
            if _digest(partial) != digest:
                raise RuntimeError("a tool arrived with another hash than it was sent under")
            partial.chmod(0o755)
            partial.replace(folder / digest)
        finally:
            partial.unlink(missing_ok=True)


def run_step(order: Order) -> Receipt:
    receipt = Receipt(
        status=0, output="", outputs={}, cpu_seconds=0, peak_bytes=0, stopped=False, was_alone=True
    )
    with (
        tempfile.TemporaryDirectory(dir=_worker().local_directory) as name,
        tempfile.TemporaryFile(dir=name) as output,
    ):
        folder = Path(name).resolve()
        _lay_out(order, folder)
        env = {variable: text.replace(HERE, str(folder)) for variable, text in order["env"].items()}
        for command in order["commands"]:
            argv = [word.replace(HERE, str(folder)) for word in command]
            streams: Any = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
            with subprocess.Popen(argv, cwd=folder, env=env, **streams) as process:
                own = os.getpriority(os.PRIO_PROCESS, 0)
                os.setpriority(os.PRIO_PROCESS, process.pid, own + order["niceness"])
                _watch(process, order["memory_bytes"], receipt)
            if receipt["status"]:
                break
        output.seek(0)
        receipt["output"] = output.read(MAX_OUTPUT_BYTES).decode(errors="replace")
        if not receipt["status"]:
            require_room(folder)
            receipt["outputs"] = {one: pack(folder / one) for one in order["outputs"]}
    return receipt


def require_room(folder: Path) -> None:
    """On a full disk, CUDA 13's cudafe++, cicc, ptxas and fatbinary cut files short and exit 0."""
    disk = shutil.disk_usage(folder)
    if disk.total and disk.free < _LEAST_FREE_BYTES:  # Some file systems give no figures.
        reason = f"No space left on device (under {_LEAST_FREE_BYTES // 2**20} MiB)"
        raise OSError(errno.ENOSPC, reason, str(folder))
    with tempfile.TemporaryFile(dir=folder) as file:  # Only a write shows a user's quota.
        file.write(bytes(2**16))


def this_system() -> str:
    return f"{platform.system()} on {platform.machine()}"


def pack(path: Path) -> bytes:
    packed = io.BytesIO()
    with path.open("rb") as source, gzip.open(packed, "wb", compresslevel=1) as stream:
        shutil.copyfileobj(source, stream, _BLOCK_BYTES)
    return packed.getvalue()


def unpack(packed: bytes, path: Path) -> None:
    with gzip.open(io.BytesIO(packed)) as stream, path.open("wb") as file:
        shutil.copyfileobj(stream, file, _BLOCK_BYTES)


def _lay_out(order: Order, folder: Path) -> None:
    tools = _tools_folder()
    for name, digest in order["tools"].items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).symlink_to(tools / digest)
    for name, packed in order["inputs"].items():
        unpack(packed, folder / name)


def _watch(process: subprocess.Popen[bytes], memory_bytes: int, receipt: Receipt) -> None:
    """Dask neither counts the memory of a task's children, nor stops a task that it cancels."""
    worker, own, child = _worker(), psutil.Process(), psutil.Process(process.pid)
    task = worker.state.tasks.get(worker.get_current_task())
    with _tied_to_worker(process) as sizes:
        while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
            sizes[process.pid] = child.memory_info().rss
            now = sizes.copy()
            receipt["was_alone"] = len(now) == 1
            is_youngest = process.pid == [*now][-1]
            if is_youngest and own.memory_info().rss + sum(now.values()) > memory_bytes:
                receipt["stopped"] = True
            is_wanted = task and task.state != "cancelled" and "clos" not in worker.status.name
            if receipt["stopped"] or not is_wanted:
                child.kill()
            time.sleep(_POLL_SECONDS)
        receipt["status"] = process.returncode = os.waitstatus_to_exitcode(ended[1])
    receipt["cpu_seconds"] += ended[2].ru_utime + ended[2].ru_stime
    receipt["peak_bytes"] = max(receipt["peak_bytes"], ended[2].ru_maxrss * 1024)


@contextlib.contextmanager
def _tied_to_worker(process: subprocess.Popen[bytes]) -> Iterator[dict[int, int]]:
    """The process dies with the worker, even after `kill -9`. Gives the sizes of all such."""
    sizes: dict[int, int] = vars(_worker()).setdefault("fatwood_step_sizes", {})
    script = f"read _ || kill -9 {process.pid}"
    with subprocess.Popen(["/bin/sh", "-c", script], stdin=subprocess.PIPE) as guard:
        try:
            yield sizes
        finally:
            sizes.pop(process.pid, None)
            process.kill()
            guard.kill()


def _tools_folder() -> Path:
    user = os.path.expanduser("~")
    data = os.environ.get("XDG_DATA_HOME") or f"{user}/.local/share"
    # Containers often run with a home that cannot be written.
    usual = f"{data}/fatwood" if os.access(user, os.W_OK) else _worker().local_directory
    folder = Path(os.environ.get("FATWOOD_HOME") or usual, "toolchains/received").resolve()
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def _digest(path: Path) -> str:
    hasher = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(_BLOCK_BYTES):
            hasher.update(block)
    return hasher.hexdigest()


def _worker() -> Any:
    from distributed import get_worker

    return get_worker()
