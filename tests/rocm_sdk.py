"""A real ROCm for the tests, made without root and without changing the system.

The compiler is Debian testing's, unpacked, with its programs bound to their own C library.
The runtime is conda-forge's, as it must load into this machine's Python.
"""

import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from fatwood.folders import home_folder
from fatwood.machine.kept import kept_folder
from fatwood.toolchain.conda import install_conda_packages

SUITE = "forky"
_WANTED = re.compile(
    r"hipcc|libamdhip64-dev|rocm-device-libs-\d+|(clang|clang-tools|lld|llvm)-\d+|libllvm\d+"
    r"|libclang-(cpp\d+|(common|rt)-\d+-dev)|zlib1g|libc6|libstdc\+\+6|libgcc-s1"
    r"|libroc(thrust|prim)-dev"
    r"|lib(bsd|edit|ffi|md|tinfo|xml2-|z3-|zstd)\d+"
)
_PROGRAMS = ("clang", "lld", "clang-offload-bundler", "llvm-objcopy", "llvm-objdump")


def provision_rocm():
    """The root of the ROCm on PATH, else of one that is downloaded once."""
    if hipcc := shutil.which("hipcc"):
        return Path(hipcc).resolve().parent.parent
    return kept_folder(home_folder() / f"toolchains/test-rocm-{SUITE}", _fill) / "rocm"


def _fill(folder):
    root, usr = folder / "rocm", folder / "debian/usr"
    install_conda_packages(["hip-runtime-amd 6.*"], folder / "runtime")
    _unpack(folder / "debian")
    (llvm,) = usr.glob("lib/llvm-*")
    (libraries,) = usr.glob("lib/*-linux-gnu")
    (loader,) = libraries.glob("ld-linux*")
    # RPATH, unlike RUNPATH, also serves the libraries' own needs.
    binding = ["--set-interpreter", loader, "--force-rpath", "--set-rpath", libraries]
    for program in (usr / "bin/hipcc", *(llvm / "bin" / name for name in _PROGRAMS)):
        subprocess.run(["patchelf", *binding, program], check=True)
    for library in (*libraries.glob("libLLVM.so.*"), *libraries.glob("libclang-cpp.so.*")):
        subprocess.run(["patchelf", "--remove-rpath", library], check=True)
    for name in ("bin", "lib"):
        (root / name).mkdir(parents=True)
    shutil.copy(usr / "bin/hipcc", root / "bin")
    (root / "lib" / llvm.name).symlink_to(llvm)
    for name in ("include", "share"):
        (root / name).symlink_to(usr / name)
    for library in (folder / "runtime/lib").glob("*.so*"):
        (root / "lib" / library.name).symlink_to(library)


def _unpack(folder):
    """apt runs on a state of its own, with the mirror and the settings of this machine."""
    targets = _output("apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI)")
    mirror = next(uri for uri in targets.split() if uri.endswith("/debian/"))
    with tempfile.TemporaryDirectory() as name:
        state = Path(name)
        (state / "lists/partial").mkdir(parents=True)
        (state / "status").touch()
        keyring = "/usr/share/keyrings/debian-archive-keyring.gpg"
        (state / "sources.list").write_text(f"deb [signed-by={keyring}] {mirror} {SUITE} main\n")
        settings = {
            "Dir::State::lists": state / "lists",
            "Dir::State::status": state / "status",
            "Dir::Cache": state,
            "Dir::Etc::sourcelist": state / "sources.list",
            "Dir::Etc::sourceparts": os.devnull,
            "Acquire::Languages": "none",
        }
        apt = ["apt-get", "-q", *(f"-o{key}={value}" for key, value in settings.items())]
        _output(*apt, "update")
        asked = ("hipcc", "librocthrust-dev")
        plan = _output(*apt, "--simulate", "--no-install-recommends", "install", *asked)
        packages = filter(_WANTED.fullmatch, re.findall(r"(?m)^Inst (\S+)", plan))
        _output(*apt, "download", *packages, cwd=state)
        for package in state.glob("*.deb"):
            _output("dpkg-deb", "--extract", package, folder)


def _output(*argv, cwd=None):
    return subprocess.run(argv, cwd=cwd, stdout=subprocess.PIPE, text=True, check=True).stdout
