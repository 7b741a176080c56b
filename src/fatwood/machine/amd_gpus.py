"""The AMD GPUs of this machine: from the kernel's topology, else from rocminfo or amd-smi."""

import contextlib
import os
import re
import shutil
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from fatwood.machine.arch import Arch, parse_arch
from fatwood.machine.gpus import Gpu, listed_gpus
from fatwood.processes import run

_SELECTORS = ("ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES")


def probe_amd_gpus(environ: Mapping[str, str], root: Path = Path("/")) -> tuple[Gpu, ...]:
    """Those that HIP would show. One that has no UUID gets its index instead."""
    found = (
        _read_topology(root)
        or parse_rocminfo(_ask(["rocminfo"], environ))  # WSL has no topology.
        or parse_amd_smi(_ask(["amd-smi", "static", "--asic"], environ))
    )
    gpus: Sequence[Gpu] = [replace(gpu, uuid=gpu.uuid or str(i)) for i, gpu in enumerate(found)]
    # With this, the runtime takes every GPU for another, and asks for that one's code.
    shown = re.fullmatch(r"(\d\d?)\.(\d)\.(\d\d?)", environ.get("HSA_OVERRIDE_GFX_VERSION", ""))
    if shown and (arch := _arch(*map(int, shown.groups()))):
        gpus = [replace(gpu, arch=arch) for gpu in gpus]
    driver, hip, cuda = map(environ.get, _SELECTORS)
    for entries in (driver, cuda if hip is None else hip):
        gpus = gpus if entries is None else listed_gpus(gpus, entries)
    return tuple(gpus)


def showing_only(gpu: Gpu, environ: Mapping[str, str]) -> dict[str, str]:
    """The environment in which HIP sees this GPU and no other."""
    return _showing_all(environ) | {_SELECTORS[0]: gpu.uuid}


def parse_rocminfo(text: str) -> list[Gpu]:
    gpus = []
    for agent in re.split(r"(?m)^Agent \d+", text):
        fields = dict(reversed(re.findall(r"(?m)^ *([A-Z][\w ]*): +(\S.*)", agent)))
        fields = {name: value.strip() for name, value in fields.items()}
        if (arch := parse_arch(fields.get("Name", ""))) and arch.gfx:
            uuid = re.fullmatch(r"GPU-[0-9a-f]+", fields.get("Uuid", ""))
            pool = re.search(r"GLOBAL.*\n *Size: +(\d{1,15})\(", agent)
            name = fields.get("Marketing Name", str(arch))
            gpus.append(Gpu(name, uuid[0] if uuid else "", arch, int(pool[1]) << 10 if pool else 0))
    return gpus


def parse_amd_smi(text: str) -> list[Gpu]:
    gpus = []
    for block in re.split(r"(?m)^GPU: ", text):
        fields = {name: value.strip() for name, value in re.findall(r"(?m)^ +(\w+): (.+)", block)}
        if (arch := parse_arch(fields.get("TARGET_GRAPHICS_VERSION", ""))) and arch.gfx:
            gpus.append(Gpu(fields.get("MARKET_NAME", str(arch)), "", arch, 0))
    return gpus


def _read_topology(root: Path) -> list[Gpu]:
    nodes = root.glob("sys/class/kfd/kfd/topology/nodes/[0-9]*")
    found = [one for node in sorted(nodes, key=lambda it: int(it.name)) for one in _node(node)]
    # A container sees the host's whole topology, but has only some of its devices.
    given = [gpu for device, gpu in found if (root / "dev/dri" / device).exists()]
    return given or [gpu for _, gpu in found]


def _node(node: Path) -> Iterator[tuple[str, Gpu]]:
    facts = _numbers(node / "properties")
    version = facts.get("gfx_target_version", 0)  # 90010 is gfx90a, and 0 a CPU.
    if arch := _arch(version // 10000, version // 100 % 100, version % 100):
        device = f"renderD{facts.get('drm_render_minor')}"
        name = _read(node.parents[4] / "drm" / device / "device/product_name").strip()
        uuid = f"GPU-{facts['unique_id']:016x}" if facts.get("unique_id") else ""
        memory_bytes = _numbers(node / "mem_banks/0/properties").get("size_in_bytes", 0)
        yield device, Gpu(name or f"AMD {arch}", uuid, arch, memory_bytes)


def _arch(major: int, minor: int, stepping: int) -> Arch | None:
    return parse_arch(f"gfx{major}{minor:x}{stepping:x}")


def _numbers(path: Path) -> dict[str, int]:
    return {name: int(number) for name, number in re.findall(r"(\w+) (\d+)", _read(path))}


def _read(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8", errors="replace")
    except OSError:  # A cgroup that hides a GPU also forbids reading about it.
        return ""


def _ask(argv: Sequence[str], environ: Mapping[str, str]) -> str:
    folders = [*os.get_exec_path(environ), f"{environ.get('ROCM_PATH') or '/opt/rocm'}/bin"]
    if program := shutil.which(argv[0], path=os.pathsep.join(folders)):
        with contextlib.suppress(OSError, subprocess.TimeoutExpired):
            return run([program, *argv[1:]], env=_showing_all(environ), timeout_seconds=20).stdout
    return ""


def _showing_all(environ: Mapping[str, str]) -> dict[str, str]:
    return {name: text for name, text in environ.items() if name not in _SELECTORS}
