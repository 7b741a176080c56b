"""The NVIDIA GPUs and driver of this machine, read through NVML, which makes no GPU context."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pynvml
from packaging.version import Version

from fatwood.machine.arch import Arch


@dataclass(frozen=True)
class Gpu:
    name: str
    uuid: str
    arch: Arch
    memory_bytes: int


@dataclass(frozen=True)
class Driver:
    version: Version  # as in 580.65.6
    cuda: Version  # the newest CUDA whose PTX it can compile
    gpus: tuple[Gpu, ...]  # those that CUDA_VISIBLE_DEVICES leaves visible


def probe_driver(environ: Mapping[str, str]) -> Driver | None:
    """None where no NVIDIA driver answers."""
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError:
        return None
    try:
        cuda = pynvml.nvmlSystemGetCudaDriverVersion()
        gpus = [_probe_gpu(index) for index in range(pynvml.nvmlDeviceGetCount())]
        return Driver(
            version=Version(pynvml.nvmlSystemGetDriverVersion()),
            cuda=Version(f"{cuda // 1000}.{cuda % 1000 // 10}"),
            gpus=visible_gpus(gpus, environ),
        )
    except pynvml.NVMLError:
        return None
    finally:
        pynvml.nvmlShutdown()


def visible_gpus(gpus: Sequence[Gpu], environ: Mapping[str, str]) -> tuple[Gpu, ...]:
    """Apply CUDA_VISIBLE_DEVICES as CUDA does."""
    if "CUDA_VISIBLE_DEVICES" not in environ:
        return tuple(gpus)
    # NVML counts by bus. By default CUDA counts the fastest first, which we take as the newest.
    if environ.get("CUDA_DEVICE_ORDER") != "PCI_BUS_ID":
        gpus = sorted(gpus, key=lambda gpu: gpu.arch, reverse=True)
    return listed_gpus(gpus, environ["CUDA_VISIBLE_DEVICES"])


def listed_gpus(gpus: Sequence[Gpu], entries: str) -> tuple[Gpu, ...]:
    """Those that a list of indices and UUIDs names, up to its first invalid entry."""
    visible: list[Gpu] = []
    for entry in map(str.strip, entries.split(",")):
        if entry.startswith("MIG-"):
            return tuple(gpus)  # A slice's name does not say which GPU it belongs to.
        if entry.isdecimal():
            matches = list(gpus[int(entry) : int(entry) + 1])
        else:
            matches = [
                gpu for gpu in gpus if entry.startswith("GPU-") and gpu.uuid.startswith(entry)
            ]
        if len(matches) != 1:
            break
        visible += matches
    return tuple(visible)


def _probe_gpu(index: int) -> Gpu:
    handle = pynvml.nvmlDeviceGetHandleByIndex(index)
    try:
        memory_bytes = pynvml.nvmlDeviceGetMemoryInfo(handle).total
    except pynvml.NVMLError:  # GPUs that share the host's memory report none.
        memory_bytes = 0
    return Gpu(
        name=pynvml.nvmlDeviceGetName(handle),
        uuid=pynvml.nvmlDeviceGetUUID(handle),
        arch=Arch(*pynvml.nvmlDeviceGetCudaComputeCapability(handle)),
        memory_bytes=memory_bytes,
    )
