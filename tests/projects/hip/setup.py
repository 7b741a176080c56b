"""A HIP library that calls hipcc itself, so any torch will do. It has the usual bad habits."""

import os
import subprocess

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

HIPCC = os.path.join(os.environ.get("ROCM_PATH", "/opt/rocm"), "bin", "hipcc")
FLAGS = ["-O2", "-g3", "-Werror", "-Wall", "-fPIC", "-Iinclude", "--offload-arch=gfx906"]


class BuildWithHipcc(build_ext):
    def build_extension(self, extension):
        library = self.get_ext_fullpath(extension.name)
        os.makedirs(os.path.dirname(library), exist_ok=True)
        subprocess.run([HIPCC, *FLAGS, "-shared", *extension.sources, "-o", library], check=True)


setup(
    name="hip-scale",
    version="1.0",
    ext_modules=[Extension("hip_scale", ["kernels.hip", "plain.cpp"])],
    cmdclass={"build_ext": BuildWithHipcc},
)
