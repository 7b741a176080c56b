"""`fatwood build --split-arch` from end to end."""

import shutil
import zipfile
from functools import partial
from pathlib import Path

import pytest
from cli_runner import PROJECTS, fatwood

from fatwood import api
from fatwood.build.history import load_history
from fatwood.build.split import group_archs, offers_cpu_build
from fatwood.machine.arch import parse_arch_list


def test_ptx_stays_with_its_machine_code():
    groups = group_archs(parse_arch_list("8.0;9.0+PTX;9.0a;compute_120"))
    assert [" ".join(map(str, group)) for group in groups] == [
        "sm_80",
        "sm_90 compute_90",
        "sm_90a",
        "compute_120",
    ]


@pytest.mark.parametrize(
    ("setup", "expected"),
    [
        ("kind = CppExtension\nif gpu: kind = CUDAExtension", True),
        ("(CUDAExtension if gpu else ext.CppExtension)('_C', [])", True),
        ("e = CUDAExtension('_C', []) if gpu else CppExtension(name='_C', sources=[])", True),
        ("modules = [CppExtension('host', []), CUDAExtension('gpu', [])]", False),
        ("from torch.utils.cpp_extension import CppExtension, CUDAExtension", False),
        ("print 'CppExtension'", False),
    ],
)
def test_which_projects_offer_a_cpu_build(setup, expected):
    assert offers_cpu_build(setup) == expected


@pytest.mark.slow
def test_one_failure_loses_one_architecture(target, toolchain, tmp_path, monkeypatch):
    monkeypatch.setenv("FATWOOD_CACHE", str(tmp_path / "cache"))
    project = shutil.copytree(PROJECTS / "plain", tmp_path / "plain")
    with (project / "kernel.cu").open("a") as kernel:
        kernel.write("#if __CUDA_ARCH__ == 750\n#error too old\n#endif\n")
    setup = project / "setup.py"
    for_cpu = "else:\n    extensions.append(CppExtension('plain_gpu', ['stub.cpp']))\n"
    setup.write_text(setup.read_text().replace("\nif os.environ", f"\n{for_cpu}if os.environ"))
    (project / "stub.cpp").write_text('extern "C" int launch() { return 0; }\n')
    build = partial(fatwood, "build --split-arch", project, "--python", target.python, cwd=tmp_path)
    ran = build("--arch", "7.5;8.0;9.0")
    assert ran.status == 1
    assert "too old" in str(ran.result["findings"][0])
    (lost,) = (one for one in ran.result["findings"] if one["kind"] == "arch-failed")
    assert "sm_75" in lost["summary"]
    wheels = [Path(one) for one in ran.result["artifacts"]]
    assert sorted(wheels) == sorted((tmp_path / "dist").glob("*.whl"))
    assert {one.name.split("-")[0]: api.inspect(one).archs for one in wheels} == {
        "plain": (),
        "plain_sm80": ("sm_80",),
        "plain_sm90": ("sm_90",),
    }
    with zipfile.ZipFile(wheels[0]) as base:
        libraries = {name.partition(".cpython")[0] for name in base.namelist() if ".so" in name}
    assert libraries == {"plain_host", "plain.cpu/plain_gpu"}
    work = [(Path(one.source).name, one.tool) for one in load_history().steps if one.runs]
    assert work.count(("host.cpp", "as-written")) == work.count(("kernel.cu", "cudafe++")) == 1
    again = build("--arch", "8.0;9.0")
    assert (again.status, again.compiled) == (0, 0)
