"""The architectures of the visible GPUs. No GPU runtime is started here: that would break fork."""

from __future__ import annotations

import ctypes
import glob
import os
import re
import subprocess
import sys
from collections.abc import Mapping, Sequence
from typing import NamedTuple

KFD_NODES = "/sys/class/kfd/kfd/topology/nodes"

_ASK_SECONDS = 60
_ASK_CUDA = """
import ctypes
cuda = ctypes.CDLL("libcuda.so.1")
count, major, minor = (ctypes.c_int() for _ in range(3))
if cuda.cuInit(0) == 0 == cuda.cuDeviceGetCount(ctypes.byref(count)):
    for device in range(count.value):
        cuda.cuDeviceComputeCapability(ctypes.byref(major), ctypes.byref(minor), device)
        print("sm_%d%d" % (major.value, minor.value))
"""


class Gpu(NamedTuple):
    arch: str
    uuid: str


def probe_gpus(vendor: str, environ: Mapping[str, str]) -> set[str]:
    gpus = _probe_amd(environ) if vendor == "rocm" else _probe_nvidia(environ)
    return {gpu.arch for gpu in gpus}


def _probe_nvidia(environ: Mapping[str, str]) -> Sequence[Gpu]:
    gpus, listed = _ask_nvml(), environ.get("CUDA_VISIBLE_DEVICES")
    # Only CUDA knows how it numbers unlike GPUs, and some systems have it without NVML.
    if _can_start_python() and (gpus is None or (listed and len({gpu.arch for gpu in gpus}) > 1)):
        answer = _ask([sys.executable, "-I", "-S", "-c", _ASK_CUDA], environ)
        if answer is not None:
            return [Gpu(arch, "") for arch in answer.split()]
    return _visible(gpus or [], None if listed and "MIG-" in listed else listed)


def _can_start_python() -> bool:
    """In a frozen or an embedding program, `sys.executable` would start that program again."""
    return os.path.basename(sys.executable or "").startswith(("python", "pypy"))


def _ask_nvml() -> list[Gpu] | None:
    try:
        nvml = ctypes.CDLL("libnvidia-ml.so.1")
    except OSError:
        return None
    if nvml.nvmlInit_v2():
        return None
    gpus, count, handle = [], ctypes.c_uint(), ctypes.c_void_p()
    major, minor, uuid = ctypes.c_int(), ctypes.c_int(), ctypes.create_string_buffer(96)
    failed = nvml.nvmlDeviceGetCount_v2(ctypes.byref(count))
    for index in range(count.value):
        failed = (
            failed
            or nvml.nvmlDeviceGetHandleByIndex_v2(index, ctypes.byref(handle))
            or nvml.nvmlDeviceGetCudaComputeCapability(handle, *map(ctypes.byref, (major, minor)))
            or nvml.nvmlDeviceGetUUID(handle, uuid, len(uuid))
        )
        gpus.append(Gpu(f"sm_{major.value}{minor.value}", uuid.value.decode()))
    nvml.nvmlShutdown()
    return None if failed else gpus


def _probe_amd(environ: Mapping[str, str]) -> Sequence[Gpu]:
    if os.path.isdir(KFD_NODES):
        gpus = _visible(_read_kfd(), environ.get("ROCR_VISIBLE_DEVICES"))
    else:  # Under WSL. rocminfo applies ROCR_VISIBLE_DEVICES itself.
        rocm = os.path.join(environ.get("ROCM_PATH", "/opt/rocm"), "bin")
        path = os.pathsep.join([environ.get("PATH", os.defpath), rocm])
        listing = _ask(["rocminfo"], {**environ, "PATH": path}) or ""
        agents = re.findall(r"(?m)^\s*Name:\s*(gfx\w+).*(?:\n\s*Uuid:\s*(\S+))?", listing)
        gpus = [Gpu(*agent) for agent in agents]
    # This makes the runtime take every GPU for another, and ask for that one's code.
    shown = re.fullmatch(r"(\d+)\.(\d+)\.(\d+)", environ.get("HSA_OVERRIDE_GFX_VERSION", ""))
    if shown:
        gpus = [Gpu(_gfx(*map(int, shown.groups())), gpu.uuid) for gpu in gpus]
    return _visible(gpus, environ.get("HIP_VISIBLE_DEVICES", environ.get("CUDA_VISIBLE_DEVICES")))


def _read_kfd() -> list[Gpu]:
    gpus, opened = [], []
    for path in sorted(glob.glob(f"{KFD_NODES}/*/properties"), key=lambda path: (len(path), path)):
        try:
            with open(path, encoding="ascii") as file:
                node = {name: int(text) for name, text in re.findall(r"(\w+) (\d+)", file.read())}
        except OSError:  # A cgroup hides this GPU.
            continue
        version = node.get("gfx_target_version", 0)  # 90010 is gfx90a, and 0 a CPU.
        if version:
            arch = _gfx(version // 10000, version // 100 % 100, version % 100)
            gpus.append(Gpu(arch, f"GPU-{node.get('unique_id', 0):016x}"))
            if os.access(f"/dev/dri/renderD{node.get('drm_render_minor')}", os.W_OK):
                opened.append(gpus[-1])
    return opened or gpus  # A container may list more GPUs than it was given.


def _gfx(major: int, minor: int, step: int) -> str:
    return f"gfx{major}{minor:x}{step:x}"


def _visible(gpus: Sequence[Gpu], listed: str | None) -> Sequence[Gpu]:
    """The runtimes read such a list up to its first entry that names no GPU."""
    if listed is None:
        return gpus
    visible: list[Gpu] = []
    for entry in map(str.strip, listed.split(",")):
        named = [
            gpu
            for index, gpu in enumerate(gpus)
            if entry == str(index) or (entry.startswith("GPU-") and gpu.uuid.startswith(entry))
        ]
        if not named:
            break
        visible += named
    return visible


def _ask(argv: Sequence[str], environ: Mapping[str, str]) -> str | None:
    try:
        return subprocess.run(
            argv,
            env=environ,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            check=True,
            timeout=_ASK_SECONDS,
        ).stdout
    except (OSError, subprocess.SubprocessError):
        return None
