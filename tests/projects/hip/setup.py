"""A HIP extension that calls hipcc itself, so a CPU torch will do. It has the usual bad habits."""

import importlib.util
import os
import subprocess

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

HIPCC = os.path.join(os.environ.get("ROCM_PATH", "/opt/rocm"), "bin", "hipcc")
TORCH = os.path.dirname(importlib.util.find_spec("torch").origin)
FLAGS = ["-O2", "-g3", "-Werror", "-Wall", "-std=c++17", "-fPIC", "--offload-arch=gfx906"]
FLAGS += ["-Iinclude", f"-I{TORCH}/include", f"-L{TORCH}/lib", "-ltorch_cpu", "-lc10"]


class BuildWithHipcc(build_ext):
    def build_extension(self, extension):
        library = self.get_ext_fullpath(extension.name)
        os.makedirs(os.path.dirname(library), exist_ok=True)
        subprocess.run([HIPCC, "-shared", *extension.sources, *FLAGS, "-o", library], check=True)


setup(
    name="hip-scale",
    version="1.0",
    packages=["hip_scale"],
    ext_modules=[Extension("hip_scale._C", ["ops.hip", "plain.cpp"])],
    cmdclass={"build_ext": BuildWithHipcc},
)
