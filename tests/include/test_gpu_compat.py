"""fatwood/gpu_compat.h with real compilers."""

import os
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from cli_runner import fatwood
from include.hipified import hipified_flags, torch_folders
from rocm_sdk import provision_rocm

from fatwood.artifacts.binary import read_binary
from fatwood.folders import home_folder
from fatwood.toolchain.rocm_installs import probe_rocm

PROGRAM = Path(__file__).with_name("every_name.cu")


@pytest.fixture(scope="module")
def include(tmp_path_factory):
    return Path(fatwood("include", cwd=tmp_path_factory.getbasetemp()).result["include"])


@pytest.fixture(scope="module")
def old_torch(_own_folders, tmp_path_factory):
    """The headers and hipify of 2.10. Its arm64 wheel has them all, at a sixth of the size."""
    kept = home_folder() / "torch-2.10-headers"
    if not kept.exists():
        folder = tmp_path_factory.mktemp("old")
        wanted = ["--platform=manylinux_2_28_aarch64", "--python-version=3.12", "torch==2.10.0"]
        run(sys.executable, "-m", "pip", "download", "--no-deps", "--dest", folder, *wanted)
        with zipfile.ZipFile(next(folder.glob("*.whl"))) as wheel:
            parts = ("torch/include/", "torch/utils/hipify/")
            names = [name for name in wheel.namelist() if name.startswith(parts)]
            wheel.extractall(partial := kept.with_suffix(".partial"), names)
        (partial / "torch").rename(kept)
        partial.rmdir()
    return kept


@pytest.fixture(scope="module", params=["from 2.11", "before 2.11"])
def rocm_flags(request, target, tmp_path_factory):
    is_new = request.param == "from 2.11"
    torch = target.torch.root if is_new else request.getfixturevalue("old_torch")
    return hipified_flags(torch, tmp_path_factory.mktemp("rocm") / "include")


def run(*argv):
    ran = subprocess.run(argv, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stdout[-3000:] + ran.stderr[-3000:]


def test_the_program_uses_every_name(include):
    texts = (path.read_text() for path in include.glob("fatwood/detail/*_names.h"))
    code = re.sub(
        "//.*", "", "".join([*texts, (include / "fatwood/detail/masquerading.h").read_text()])
    )
    names = set(
        re.findall(r"\b(?:cuda[A-Z]\w+|C10_CUDA_\w+|(?!\w*Masq)\w*(?:CUDA|getStream)\w*)", code)
    )
    assert len(names) > 200
    assert names - set(re.findall(r"\w+", PROGRAM.read_text())) == set()


@pytest.mark.slow
def test_the_runtime_names_agree_with_hipify(include, target):
    """A wrong constant compiles as well as the right one."""
    table = (target.torch.root / "utils/hipify/cuda_to_hip_mappings.py").read_text()
    theirs = dict(re.findall(r'"(cuda\w+)",\s*\(?\s*"(hip\w+)"', table))
    header = (include / "fatwood/detail/runtime_names.h").read_text()
    ours = dict(re.findall(r"#define (\w+) (\w+)", header))
    assert len(ours.keys() & theirs.keys()) > 150
    deprecated = {"InitializationError", "InvalidResourceHandle", "MemoryAllocation"}
    unlike = {theirs[name] for name in ours.keys() & theirs.keys() if theirs[name] != ours[name]}
    assert unlike == {f"hipError{name}" for name in deprecated}


@pytest.mark.slow
def test_it_compiles_with_nvcc(include, target, toolchain, tmp_path):
    folders = [include, *torch_folders(target.torch.root), toolchain.cuda_home / "include"]
    compiler = [toolchain.nvcc, "-ccbin", toolchain.cxx, "-std=c++20", "-arch=sm_90", "-c"]
    run(*compiler, *(f"-I{one}" for one in folders), PROGRAM, "-o", tmp_path / "out.o")
    assert [
        code.target for code in read_binary(tmp_path / "out.o").code if "sm" in code.target
    ] == ["sm_90"]


@pytest.mark.slow
def test_it_compiles_with_hipcc(include, rocm_flags, tmp_path, monkeypatch):
    rocm = probe_rocm(provision_rocm(), "ROCM_PATH", os.environ)
    for name, value in rocm.env.items():
        monkeypatch.setenv(name, value)
    compiler = [rocm.root / "bin/hipcc", "-std=c++20", "-O0", "--offload-arch=gfx942", "-xhip"]
    run(*compiler, f"-I{include}", *rocm_flags, "-c", PROGRAM, "-o", tmp_path / "out.o")
    assert [code.target for code in read_binary(tmp_path / "out.o").code] == ["gfx942"]


def build_with_cmake(folder, include, torch_config, kind, source):
    """torch's own config needs a whole toolkit, and links with --no-as-needed, proving nothing."""
    target = "set(TORCH_LIBRARIES torch)\nadd_library(torch INTERFACE IMPORTED)\n"
    (folder / "TorchConfig.cmake").write_text(target + torch_config)
    (folder / "user.cpp").write_text(source)
    (folder / "CMakeLists.txt").write_text(
        f"""
        cmake_minimum_required(VERSION 3.18)
        project(user CXX)
        set(CMAKE_CXX_STANDARD 20)
        find_package(fatwood REQUIRED)
        add_{kind}(user user.cpp)
        target_link_libraries(user PRIVATE fatwood::gpu_compat)
        target_link_options(user PRIVATE -Wl,--as-needed -Wl,--gc-sections)
        """
    )
    run("cmake", "-S", folder, "-B", folder / "build", f"-DCMAKE_PREFIX_PATH={include};{folder}")
    run("cmake", "--build", folder / "build")
    return folder / "build"


@pytest.mark.slow
def test_the_linker_keeps_the_gpu_library(include, target, toolchain, tmp_path):
    root = target.torch.root
    config = f"""
        target_include_directories(torch INTERFACE "{root}/include" "{toolchain.cuda_home}/include")
        target_link_directories(torch INTERFACE "{root}/lib")
        target_link_libraries(torch INTERFACE torch_cuda torch_cpu c10_cuda c10)
    """
    source = "#include <fatwood/gpu_compat.h>\nint main() {}\n"
    built = build_with_cmake(tmp_path, include, config, "executable", source)
    assert "libtorch_cuda.so" in read_binary(built / "user").needed


@pytest.mark.slow
def test_cuda_source_compiles_for_rocm_with_a_host_compiler(include, rocm_flags, target, tmp_path):
    """With the HIP headers that triton ships. They lack one, of which nothing is used."""
    (tmp_path / "hip").mkdir()
    (tmp_path / "hip/hip_fp16.h").touch()
    hip_headers = target.torch.root.with_name("triton") / "backends/amd/include"
    config = f"""
        set(TORCH_INSTALL_PREFIX "{Path(rocm_flags[0].removeprefix("-isystem")).parent}")
        target_compile_options(torch INTERFACE {" ".join(rocm_flags)})
        target_include_directories(torch INTERFACE "{hip_headers}" "{tmp_path}")
    """
    source = f"""
        #include <c10/cuda/CUDAStream.h>
        #include <cuda_runtime.h>
        #include "{PROGRAM}"
    """
    built = build_with_cmake(tmp_path, include, config, "library", source)
    imports = read_binary(next(built.rglob("user.cpp.o"))).imports
    assert {"hipStreamSynchronize", "_ZN2at4cuda9warp_sizeEv"} <= imports
    assert not any(name.startswith("cuda") for name in imports)
