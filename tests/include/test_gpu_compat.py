"""fatwood/gpu_compat.h with real compilers. OLD_TORCH may name a torch folder before 2.11."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from cli_runner import fatwood
from include.hipified import hipified_flags

from fatwood.artifacts.binary import read_binary

PROGRAM = Path(__file__).with_name("every_name.cu")


@pytest.fixture(scope="module")
def include(tmp_path_factory):
    return Path(fatwood("include", cwd=tmp_path_factory.getbasetemp()).result["include"])


@pytest.fixture(params=["from 2.11", "before 2.11"])
def rocm_flags(request, tmp_path):
    if not shutil.which("hipcc"):
        pytest.skip("there is no hipcc")
    if request.param == "from 2.11":
        return hipified_flags(request.getfixturevalue("target").torch.root, tmp_path / "rocm")
    if "OLD_TORCH" not in os.environ:
        pytest.skip("OLD_TORCH is not set")
    return hipified_flags(Path(os.environ["OLD_TORCH"]), tmp_path / "rocm")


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
def test_it_compiles_for_cuda(include, target, toolchain, tmp_path):
    folders = [f"-I{include}", f"-I{target.torch.root}/include", f"-I{toolchain.cuda_home}/include"]
    compiler = [toolchain.nvcc, "-ccbin", toolchain.cxx, "-std=c++20", "-arch=sm_90"]
    run(*compiler, *folders, "--ptx", PROGRAM, "-o", tmp_path / "out.ptx")
    assert ".entry" in (tmp_path / "out.ptx").read_text()


@pytest.mark.slow
def test_it_compiles_for_rocm(include, rocm_flags):
    compiler = ["hipcc", "-std=c++20", "--offload-arch=gfx942", "-fsyntax-only", "-xhip"]
    run(*compiler, f"-I{include}", *rocm_flags, PROGRAM)


def build_with_cmake(folder, include, torch_config, kind, source):
    """torch's own config needs a whole toolkit, and links with --no-as-needed, proving nothing."""
    if not shutil.which("cmake"):
        pytest.skip("there is no cmake")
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
def test_cuda_includes_work_on_rocm_with_a_host_compiler(include, rocm_flags, tmp_path):
    (tmp_path / "include").symlink_to("rocm")
    config = f"""
        set(TORCH_INSTALL_PREFIX "{tmp_path}")
        target_compile_options(torch INTERFACE {" ".join(rocm_flags)})
    """
    source = """
        #include <c10/cuda/CUDAStream.h>
        #include <cuda_runtime.h>
        cudaError_t wait_here() { return cudaStreamSynchronize(at::cuda::getCurrentCUDAStream()); }
    """
    built = build_with_cmake(tmp_path, include, config, "library", source)
    imports = read_binary(next(built.rglob("user.cpp.o"))).imports
    assert {"hipStreamSynchronize", "_ZN2at4cuda9warp_sizeEv"} <= imports
