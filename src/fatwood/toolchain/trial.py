"""Proves with a small compile and link that a toolchain works, and remembers that it did."""

import re
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from fatwood.diagnose.redact import redact
from fatwood.errors import RefusedError
from fatwood.machine.kept import kept_folder
from fatwood.processes import Argv, run
from fatwood.toolchain.model import Toolchain, ToolchainRequest
from fatwood.toolchain.store import digest, stamp, toolchains_folder

_HOST = """
#include <Python.h>
#include <string>
std::string trial(int number) { return std::to_string(number); }
"""
# The library headers that every torch extension includes, and the standard ones that have
# tripped nvcc's front end.
_DEVICE = """
#include <cmath>
#include <functional>
#include <cublas_v2.h>
#include <cublasLt.h>
#include <cusolverDn.h>
#include <cusparse.h>
__global__ void kernel(float* data) { *data = rsqrtf(*data); }
void launch(float* data) { std::function<void()>([=] { kernel<<<1, 1>>>(data); })(); }
"""
_HIP = """
#include <cmath>
#include <functional>
#include <hip/hip_runtime.h>
__global__ void kernel(float* data) { *data = rsqrtf(*data); }
void launch(float* data) { std::function<void()>([=] { kernel<<<1, 1>>>(data); })(); }
"""
_SOURCES = {"host.cpp": _HOST, "device.cu": _DEVICE, "device.hip": _HIP}
_READ_BY_COMPILERS = re.compile(
    r"(?:NVCC|HIP|HIPCC)_\w+|CPATH|\w+_INCLUDE_PATH|LIBRARY_PATH|GCC_EXEC_PREFIX"
)
_HUNG_SECONDS = 600
_CAUSES = {
    "exception specification is incompatible": "glibc-cuda-header-conflict",
    "unsupported (GNU|clang) version": "host-gcc-too-new",
    r"(Python|pyconfig)\.h.*(No such file|not found)": "python-headers-missing",
    r"unrecognized command.line option .-std|invalid value 'c\+\+": "host-gcc-too-old",
    r"Value 'c\+\+\d+' is not defined": "cxx-standard-too-low",
    r"(cublas|cusparse|cusolver)\w*\.h\S* error": "cuda-toolkit-torch-mismatch",
    r"/c\+\+/\S+ error": "nvcc-host-compiler-bug",
    "cannot find ROCm device library": "rocm-device-libs-missing",
    r"hip/\S+' file not found": "rocm-headers-missing",
    "No space left on device": "disk-full",
}


def prove_toolchain(
    toolchain: Toolchain, request: ToolchainRequest, say: Callable[[str], None]
) -> None:
    env = {**request.environ, **toolchain.env, "LC_ALL": "C"}
    env["PATH"] = ":".join([*map(str, toolchain.path), env.get("PATH", "")])
    commands = list(_commands(toolchain, request))
    clang = toolchain.hip.clang if toolchain.hip else None
    tools = filter(None, (toolchain.cc, toolchain.cxx, toolchain.nvcc, clang))
    variables = sorted(item for item in env.items() if _READ_BY_COMPILERS.fullmatch(item[0]))
    key = digest(commands, [*map(stamp, tools)], variables, toolchain.manifest, _SOURCES)

    def fill(_: Path) -> None:
        say("Trying the toolchain")
        with tempfile.TemporaryDirectory(prefix="fatwood-trial-") as folder:
            for name, text in _SOURCES.items():
                Path(folder, name).write_text(text, encoding="utf-8")
            for argv in commands:
                _run(argv, Path(folder), env)

    kept_folder(toolchains_folder() / "proven" / key, fill)


def _commands(toolchain: Toolchain, request: ToolchainRequest) -> Iterator[Argv]:
    target = request.target
    standard = f"-std=c++{target.torch.cxx_standard if target.torch else 17}"
    yield [toolchain.cxx, standard, "-fPIC", f"-I{target.python_include}", "-c", "host.cpp"]
    linked = ["host.o"]
    if toolchain.nvcc:
        # For the oldest target that nvcc has: the others were checked against its own list.
        host = ["-ccbin", str(toolchain.cc), "-Xcompiler", "-fPIC"]
        yield [toolchain.nvcc, standard, *host, "-c", "device.cu"]
        linked += ["device.o", "-lcudart"]
    if toolchain.hip:
        arch = f"--offload-arch={toolchain.archs[-1]}"
        yield [toolchain.hip.hipcc, standard, arch, "-fPIC", "-c", "device.hip"]
        linked += ["device.o"]
    yield [toolchain.cxx, "-shared", *linked, *toolchain.link_flags, "-o", "trial.so"]


def _run(argv: Argv, folder: Path, env: Mapping[str, str]) -> None:
    try:
        done = run(argv, cwd=folder, env=env, timeout_seconds=_HUNG_SECONDS)
    except subprocess.TimeoutExpired:
        done = subprocess.CompletedProcess(argv, 1, "", f"It did not end in {_HUNG_SECONDS} s")
    if not done.returncode:
        return
    output = redact(done.stdout + done.stderr)
    lines = [line[:300] for line in output.splitlines() if line.strip()]
    errors = [line for line in lines if re.search("error|fatal|cannot", line)] or lines
    raise RefusedError.of(
        next(
            (kind for text, kind in _CAUSES.items() if re.search(text, output)), "toolchain-broken"
        ),
        f"The toolchain fails on a small trial program, in `{Path(argv[0]).name}`",
        "Choose another compiler with `CC` and `CXX`, or toolkit with `--cuda` or `ROCM_PATH`.",
        " ".join(map(str, argv)),
        *errors[:5],
    )
