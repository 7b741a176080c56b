"""Makes the GPU headers of a ROCm torch from those of another torch, with that torch's own hipify.

Usage: python hipified.py TORCH_FOLDER NEW_FOLDER
"""

import shutil
import subprocess
import sys
from pathlib import Path

_HIPIFY = """
import sys
sys.path.append(sys.argv[1])
from hipify.hipify_python import hipify
folder = sys.argv[2]
hipify(folder, output_directory=folder, includes=[folder + "/*/cuda/*"], show_progress=False)
"""
# torch's headers name only these types of the maths libraries, which few distributions package.
_MATHS = {
    "hipblas": ("hipblasHandle_t", "hipblasStatus_t"),
    "hipblaslt": ("hipblasLtHandle_t",),
    "hipsolver": ("hipsolverDnHandle_t", "hipsolverStatus_t"),
    "hipsparse": ("hipsparseHandle_t", "hipsparseStatus_t"),
}


def torch_folders(torch):
    return [torch / "include", torch / "include/torch/csrc/api/include"]


def hipified_flags(torch, folder):
    """The compiler flags that put the new headers before those of `torch`."""
    for package, place in (("c10", "c10"), ("ATen", "aten/src/ATen")):
        shutil.copytree(torch / "include" / package / "cuda", folder / place / "cuda")
    hipify = [sys.executable, "-B", "-c", _HIPIFY, torch / "utils", folder]
    subprocess.run(hipify, check=True, stdout=subprocess.DEVNULL)
    (folder / "c10/hip/impl/hip_cmake_macros.h").write_text("#define C10_HIP_BUILD_SHARED_LIBS\n")
    config = folder / "aten/src/ATen/hip/HIPConfig.h"
    if not config.exists():  # A torch for the CPU has none to start from.
        config.write_text("#define AT_CUDNN_ENABLED() 0\n#define AT_ROCM_ENABLED() 1\n")
    for library, types in _MATHS.items():
        (folder / "maths" / library).mkdir(parents=True)
        text = "".join(f"using {name} = struct {name}_*;\n" for name in types)
        (folder / "maths" / library / f"{library}.h").write_text(text)
    own = [f"-isystem{one}" for one in (folder, folder / "aten/src", *torch_folders(torch))]
    return [*own, f"-idirafter{folder}/maths"]  # Last, so that the real ones serve if installed.


if __name__ == "__main__":
    print(*hipified_flags(*(Path(one).absolute() for one in sys.argv[1:])))
