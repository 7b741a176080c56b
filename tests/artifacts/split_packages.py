"""Makes split wheels from small real libraries, and runs them beside pretended GPUs."""

import json
import os
import re
import struct
import subprocess
import sys
import sysconfig

from artifacts.builders import fatbin, library, section, wheel

from fatwood.artifacts.sbom import SBOM_NAME, Bundled, sbom
from fatwood.artifacts.split import split_wheels
from fatwood.artifacts.wheelfile import open_wheel, unpack_wheel
from fatwood.machine.arch import parse_arch_list

SUFFIX = sysconfig.get_config_var("EXT_SUFFIX")
BUNDLED = Bundled("cutlass", "4.2", "csrc/cutlass", "https://example.org/cutlass")
# Just enough of Python's stable ABI for a module, so that no headers are needed.
_MODULE = """
extern "C" {
void* PyModule_Create2(void*, int);
int PyModule_AddStringConstant(void*, const char*, const char*);
const char* arch() { return ARCH; }
void* INIT() {
  static const void* definition[16] = {(void*)1, 0, 0, 0, 0, NAME, 0, (void*)-1};
  void* module = PyModule_Create2(definition, 3);
  PyModule_AddStringConstant(module, "arch", ARCH);
  return module;
}}
"""
_NVML = """
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
static const char* gpus() { return getenv("PRETENDED_GPUS"); }  // Four letters each: "8.0 9.0 ".
extern "C" {
int nvmlInit_v2() { return !*gpus(); }
int nvmlShutdown() { return 0; }
int nvmlDeviceGetCount_v2(unsigned* count) { *count = strlen(gpus()) / 4; return 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, long* gpu) { *gpu = index + 1; return 0; }
int nvmlDeviceGetCudaComputeCapability(long gpu, int* major, int* minor) {
  return sscanf(gpus() + 4 * (gpu - 1), "%d.%d", major, minor) != 2;
}
int nvmlDeviceGetUUID(long gpu, char* text, unsigned) { return !sprintf(text, "GPU-a%ld", gpu); }
}
"""


def gpu_code(archs):
    if not archs:
        return ""
    if archs[0].gfx:
        name = f"hipv4-amdgcn-amd-amdhsa--{archs[0]}".encode()
        header = b"__CLANG_OFFLOAD_BUNDLE__" + struct.pack("<4Q", 1, 56 + len(name), 8, len(name))
        return section(".hip_fatbin", header + name + bytes(8))
    images = [(1 if arch.ptx else 2, int(arch.number), 0) for arch in archs]
    return section(".nv_fatbin", fatbin(*images))


def module(folder, name, archs, *flags):
    """An extension module that tells which architecture it was built for."""
    macros = [
        f'-DARCH="{archs[0] if archs else "cpu"}"',
        f'-DNAME="{name}"',
        f"-DINIT=PyInit_{name}",
    ]
    return library(folder / name, _MODULE + gpu_code(archs), *macros, *flags)


def split(folder, targets, files_for, *, cpu=False, metadata="", source="one"):
    """`files_for(folder, archs)` gives the files of one whole wheel."""

    def whole(archs):
        labels = ".".join(arch.label for arch in archs) or "cpu"
        version = f"1.0+torch2.14.1.{labels}"
        manifest = {"format": 1, "archs": [*map(str, archs)], "source": source, "edits": labels}
        files = files_for(folder / labels, archs)
        files[f"demo-{version}.dist-info/fatwood.json"] = json.dumps(manifest).encode()
        files[f"demo-{version}.dist-info/{SBOM_NAME}"] = sbom("demo", version, [BUNDLED], {})
        files = {re.sub(r"^(?=\.data/)", f"demo-{version}", n): one for n, one in files.items()}
        return wheel(folder / labels, files, version=version, metadata=metadata)

    wholes = {archs: whole(archs) for archs in map(parse_arch_list, targets)}
    return split_wheels(wholes, whole(()) if cpu else None, folder / "out", epoch=0)


def install(site, *wheels):
    for one in wheels:
        with open_wheel(one) as archive:
            unpack_wheel(archive, site)
    return site


def driver(folder):
    """A folder with an NVML that reports the GPUs in PRETENDED_GPUS, and a CUDA that is broken."""
    library(folder / "libnvidia-ml.so.1", _NVML)
    library(folder / "libcuda.so.1")
    return folder


def run_python(site, source, driver, gpus="", **variables):
    """What it prints, or its last line if it fails. It cannot import fatwood."""
    env = {
        "PATH": os.defpath,
        "PYTHONPATH": str(site),
        "LD_LIBRARY_PATH": str(driver),
        "PRETENDED_GPUS": "".join(f"{gpu} " for gpu in gpus.split()),
        **variables,
    }
    ran = subprocess.run(
        [sys.executable, "-S", "-c", source], env=env, capture_output=True, text=True
    )
    return ran.stderr.splitlines()[-1] if ran.returncode else ran.stdout.strip()
