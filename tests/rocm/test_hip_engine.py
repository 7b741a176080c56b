"""hipcc and clang on the engine, through `fatwood run`, with a real ROCm."""

import ctypes
import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from cli_runner import PROJECTS, fatwood
from hip_code import machine_code
from recipes.projects import write

pytestmark = pytest.mark.slow

COMPILE = "hipcc -O2 -fPIC -Iinclude -c kernels.hip"
# Without HIP's headers a pass takes a tenth of a second.
BARE = "-O2 -fPIC -nogpuinc -I."
TILES = """
#define __global__ __attribute__((global))
#define __device__ __attribute__((device))
struct dim3 { unsigned x, y, z; dim3(unsigned x) : x(x), y(1), z(1) {} };
extern "C" int __hipPushCallConfiguration(dim3, dim3, unsigned long = 0, void* = 0);
extern "C" int hipLaunchKernel(const void*, dim3, dim3, void**, unsigned long, void*);
template <class F> __global__ void entry(F f, int* data) { *data = f(*data); }
template <int N> void launch(int* data) { entry<<<1, 1>>>([](int x) { return x * N; }, data); }
inline void always(int* data) { launch<100>(data); }
"""


@pytest.fixture
def project(tmp_path):
    files = {
        f"i{n}.hip": f"#include <ck_tile/core.hpp>\nauto f{n} = launch<{n}>, g{n} = always;\n"
        for n in (2, 3)
    }
    shutil.copytree(PROJECTS / "hip", tmp_path / "hip")
    return write(tmp_path / "hip", {"ck_tile/core.hpp": TILES, **files})


@pytest.fixture
def run(project):
    def on_engine(archs, script, *options, **env):
        ran = fatwood(
            "run", "--arch", archs, *options, "--", "sh", "-c", script, cwd=project, **env
        )
        assert ran.status == 0, ran.stderr
        return ran

    return on_engine


@pytest.fixture
def plain_code(rocm, project):
    def compile_without_engine(command):
        env = {**os.environ, **rocm.env, "PATH": f"{rocm.root}/bin:{os.environ['PATH']}"}
        subprocess.run(f"{command} -o plain.o", shell=True, cwd=project, env=env, check=True)
        return machine_code(project / "plain.o")

    return compile_without_engine


def steps_run():
    """The tool and the target of each step of the last build that was not cached."""
    record = Path(os.environ["FATWOOD_CACHE"], "fatwood-logs/last-build.json")
    steps = json.loads(record.read_text())["steps"]
    return sorted(f"{s['tool']} {s['variant']}".strip() for s in steps if s["state"] != "cached")


def test_the_object_is_what_hipcc_makes(run, project, plain_code, llvm_archs):
    bad_habits = "-Wall -Werror -foffload-lto -g3 --offload-arch=gfx906"
    ran = run("gfx942;gfx1201", f"{COMPILE} {bad_habits} && hipcc -shared kernels.o -o k.so")
    mends = {"werror-new-compiler", "lto-turned-off", "debug-level-lowered"}
    assert set(ran.kinds) == {"architectures-replaced", *mends}
    assert llvm_archs(project / "k.so") == ["gfx1201", "gfx942"]
    theirs = plain_code(f"{COMPILE} -g1 --offload-arch=gfx942,gfx1201")
    assert machine_code(project / "kernels.o") == theirs
    assert len(theirs) == 2


def test_a_trimmed_file_has_the_same_kernels(run, project, plain_code, target):
    kernel = "__global__ void twice(c10::Half* x) { *x = *x * 2; }"
    write(project, {"half.hip": f"#include <c10/util/Half.h>\n{kernel}\n"})
    command = f"hipcc -O2 -std=c++20 -I{target.torch.root}/include -c half.hip"
    run("gfx942", command)
    assert {"device gfx942", "host"} <= set(steps_run())
    assert "device-as-written gfx942" not in steps_run()
    assert machine_code(project / "half.o") == plain_code(f"{command} --offload-arch=gfx942")


def test_a_new_target_or_header_redoes_only_its_steps(run, project):
    script = f"hipcc {BARE} -c i2.hip"
    run("gfx942", script, "--exact")
    assert run("gfx942", script, "--exact").compiled == 0
    run("gfx942;gfx1100", script, "--exact")
    assert steps_run() == ["device-as-written gfx1100", "embed", "fatbinary", "preprocess gfx1100"]
    before = machine_code(project / "i2.o")
    write(project, {"ck_tile/core.hpp": TILES.replace("x * N", "x + N")})
    run("gfx942;gfx1100", script, "--exact")
    assert set(before).isdisjoint(machine_code(project / "i2.o"))


def test_instances_share_a_precompiled_prelude(run, project, plain_code):
    ran = run("gfx90a;gfx942", f"hipcc {BARE} -c i2.hip && hipcc {BARE} -c i3.hip")
    assert "shortcut-undone" not in ran.kinds
    made = [step for step in steps_run() if step.startswith("precompile")]
    assert made == ["precompile", "precompile gfx90a", "precompile gfx942"]
    theirs = plain_code(f"hipcc {BARE} --offload-arch=gfx90a,gfx942 -c i3.hip")
    assert machine_code(project / "i3.o") == theirs != machine_code(project / "i2.o")
    # Each file has its own kernel and that of the prelude, for both targets.
    runtime = Path(__file__).with_name("runtime.c")
    subprocess.run(["gcc", runtime, "i2.o", "i3.o", "-o", "both"], cwd=project, check=True)
    assert subprocess.check_output(project / "both").split() == [b"2"] * 4


@pytest.mark.parametrize(
    ("more", "env"),
    [("int hipMemcpyToSymbol(void*);", {}), ("", {"SOURCE_DATE_EPOCH": 1})],
    ids=["device variables", "reproducible"],
)
def test_when_no_prelude_is_precompiled(run, project, more, env):
    write(project, {"ck_tile/core.hpp": TILES + more})
    run("gfx942", f"hipcc {BARE} -c i2.hip", **env)
    assert {"as-written", "device-as-written gfx942"} <= set(steps_run())


def test_an_error_is_that_of_the_real_text(project):
    write(project, {"ck_tile/core.hpp": f"{TILES}\n#ifdef __gfx942__\nint x = lacking;\n#endif\n"})
    ran = fatwood(
        "run --arch gfx90a;gfx942", "--", "sh", "-c", f"hipcc {BARE} -c i2.hip", cwd=project
    )
    assert ran.status == 1
    assert "In file included from i2.hip:1" in ran.stderr
    assert "undeclared identifier 'lacking'" in ran.stderr
    assert not (project / "i2.o").exists()


def test_clang_itself_with_a_compressed_bundle(run, project, rocm, llvm_archs):
    run("gfx942", f"$HIPCXX {BARE} --offload-compress -x hip -c i2.hip -MD")
    assert "device gfx942" in steps_run()
    assert b"CCOB" in (project / "i2.o").read_bytes()
    assert llvm_archs(project / "i2.o") == ["gfx942"]
    assert "ck_tile/core.hpp" in (project / "i2.d").read_text()


def test_relocatable_device_code_runs_whole(run, project):
    assert "call-not-split" in run("gfx942", f"hipcc {BARE} -fgpu-rdc -c i2.hip").kinds
    assert b"amdhsa--gfx942" in (project / "i2.o").read_bytes()


def test_a_link_too_long_for_hipcc(run, project):
    folder = Path(*["f" * 200] * 10)
    write(project / folder, {"weak.c": "__attribute__((weak)) int answer() { return 42; }"})
    objects = " ".join(["$F/weak.o"] * 100)
    link = f"gcc -shared {objects} -o g.so && hipcc -shared -no-hip-rt {objects} -o h.so"
    run("gfx942", f"cc -fPIC -c $F/weak.c -o $F/weak.o && {link}", F=folder)
    assert b"answer" in (project / "h.so").read_bytes()
    assert ctypes.CDLL(project / "g.so").answer() == 42
