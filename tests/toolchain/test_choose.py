"""The choice is pure, so these describe machines that we do not have."""

from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from packaging.version import Version

from fatwood.machine.arch import Arch, parse_arch_list
from fatwood.machine.gpus import Driver, Gpu
from fatwood.machine.target import Target, Torch
from fatwood.toolchain.choose import Installed, check, plan_toolchain
from fatwood.toolchain.compilers import Compiler, Program
from fatwood.toolchain.cuda import cuda_offers
from fatwood.toolchain.cuda_toolkits import Files, listed_toolkit, listed_toolkits, parse_archs
from fatwood.toolchain.cuda_torch import TorchCuda
from fatwood.toolchain.limits import read_limits
from fatwood.toolchain.model import ToolchainRequest

NOWHERE = Path("/nowhere")
ACCEPTED = parse_archs("6.1 7.0 7.5 8.0 8.6 8.9 9.0 9.0a 10.0 10.7 12.0 12.1")


def gcc(version, glibc="2.36", origin="PATH", family="gcc"):
    program = Program(NOWHERE / "g++", family, Version(version), Version(glibc))
    return Compiler(program, program, origin)


def cuda(version, origin="PATH", **changes):
    files = Files(NOWHERE, {}, NOWHERE, NOWHERE, shared=False)
    return replace(listed_toolkit(Version(version)), origin=origin, files=files, **changes)


def torch(version="2.14.1", cuda="13.0", **changes):
    facts = Torch(Version(version), NOWHERE, "", cuda and Version(cuda), None, True, 17)
    built = parse_archs("7.5 8.0 8.6 9.0 10.0 12.0")
    return replace(TorchCuda(facts, ACCEPTED, built, {}, (), {}), **changes)


def plan(compilers=None, toolkits=(), known=None, archs="9.0", pin=None, **changes):
    known = known or torch()
    target = Target(NOWHERE, Version("3.12"), "", NOWHERE, (), known.torch)
    parsed = None if archs == "all" else parse_arch_list(archs) if archs else ()
    request = ToolchainRequest(target, parsed, pin and Version(pin), False, {}, None)
    compilers = (gcc("12.2.0"),) if compilers is None else tuple(compilers)
    request = replace(request, **changes)
    offers = cuda_offers(request, toolkits, known) if archs else None
    return plan_toolchain(request, Installed(compilers, offers))


def kinds(result, severity):
    return [finding.kind for finding in result.findings if finding.severity == severity]


def chosen(result):
    assert not kinds(result, "error")
    toolkit = result.gpu.toolkit
    return f"{toolkit.version} {toolkit.origin}", f"{result.compiler.cxx} {result.compiler.origin}"


def driver(cuda):
    return Driver(Version("580"), Version(cuda), (Gpu("H100", "GPU-0", Arch(9, 0), 0),))


def test_a_machine_that_fits_is_used_as_it_is():
    result = plan(toolkits=[cuda("13.0")])
    assert chosen(result) == ("13.0 PATH", "gcc 12.2.0 PATH")
    assert not result.findings


def test_among_installed_toolkits_torchs_own_release_wins():
    result = plan(toolkits=[cuda("12.8"), cuda("13.2"), cuda("13.0", "the system")])
    assert chosen(result)[0] == "13.0 the system"
    assert kinds(result, "note") == ["cuda-toolkit-torch-mismatch"]


@pytest.mark.parametrize(
    ("release", "expected"), [("13.2", "13.2 PyPI"), ("12.8", "12.8 conda-forge")]
)
def test_with_no_toolkit_torchs_release_is_downloaded(release, expected):
    result = plan(known=torch(cuda=release))
    assert chosen(result)[0] == expected
    assert kinds(result, "note") == ["no-cuda-toolkit"]


@pytest.mark.parametrize(
    ("release", "archs", "expected"), [("13.0", "10.7", "13.4"), ("12.6", "12.1", "12.9")]
)
def test_a_new_architecture_takes_the_nearest_release_that_has_it(release, archs, expected):
    result = plan(toolkits=[cuda(release)], known=torch(cuda=release), archs=archs)
    assert result.gpu.toolkit.version == Version(expected)
    assert kinds(result, "note") == ["gpu-arch-too-new-for-toolkit"]


def test_a_dropped_architecture_is_refused_with_the_last_release_that_had_it():
    result = plan(archs="6.1", pin="13.0")
    assert kinds(result, "error") == ["gpu-arch-dropped-by-toolkit"]
    assert "12.9 was the last" in result.findings[0].summary
    assert kinds(result, "warning") == ["no-kernel-image"]
    assert not result.downloads


@pytest.mark.parametrize(
    ("compilers", "expected", "mend"),
    [
        ([gcc("16.1.0"), gcc("14.2.0")], "gcc 14.2.0 PATH", "host-gcc-too-new"),
        ([gcc("16.1.0")], "gcc 13 conda-forge", "host-gcc-too-new"),
        ([gcc("11.2.0")], "gcc 13 conda-forge", "host-gcc-too-old"),
        ([gcc("14.2.0", glibc="2.42")], "gcc 13 conda-forge", "glibc-cuda-header-conflict"),
        ([], "gcc 13 conda-forge", "no-host-compiler"),
    ],
)
def test_an_unfit_compiler_is_replaced(compilers, expected, mend):
    result = plan(compilers, [cuda("13.0")])
    assert chosen(result) == ("13.0 PATH", expected)
    assert kinds(result, "note") == [mend]


def test_a_pinned_compiler_stays_and_the_toolkit_moves():
    result = plan([gcc("16.1.0", origin="CXX")], [cuda("13.0")])
    assert chosen(result) == ("13.4 PyPI", "gcc 16.1.0 CXX")
    assert kinds(result, "note") == ["host-gcc-too-new"]


def test_pins_are_refused_with_every_problem_at_once():
    pinned = gcc("16.1.0", glibc="2.42", origin="CC")
    result = plan([pinned], [cuda("13.0", "CUDA_HOME")], torch(cuda="12.8"), "6.1;10.0f")
    assert kinds(result, "error") == [
        "cuda-toolkit-torch-mismatch",
        "gpu-arch-dropped-by-toolkit",
        "host-gcc-too-new",
        "glibc-cuda-header-conflict",
        "gpu-arch-unknown-to-torch",
    ]
    assert not kinds(result, "note")


def test_the_c_compiler_is_checked_too_as_torch_hands_it_to_nvcc():
    mixed = replace(gcc("12.2.0", origin="CXX"), c=gcc("16.1.0").c)
    assert kinds(plan([mixed], [cuda("13.0", "CUDA_HOME")]), "error") == ["host-gcc-too-new"]


def test_nvccs_own_switch_lifts_its_compiler_limit():
    environ = {"NVCC_APPEND_FLAGS": "-allow-unsupported-compiler"}
    result = plan([gcc("16.1.0", origin="CC")], [cuda("13.0", "CUDA_HOME")], environ=environ)
    assert (kinds(result, "error"), kinds(result, "warning")) == ([], ["host-gcc-too-new"])


@pytest.mark.parametrize(
    ("pin", "errors", "warnings"),
    [
        ("13", [], []),
        ("13.2.1", [], []),
        ("13.99", [], ["unknown-version"]),
        ("12.8", ["cuda-toolkit-torch-mismatch"], []),
        ("12.7", ["no-cuda-toolkit", "cuda-toolkit-torch-mismatch"], []),
    ],
)
def test_the_cuda_option_is_never_overridden(pin, errors, warnings):
    result = plan(toolkits=[cuda("13.0")], pin=pin)
    assert str(result.gpu.toolkit.version).startswith(".".join(pin.split(".")[:2]))
    assert (kinds(result, "error"), kinds(result, "warning")) == (errors, warnings)


def test_the_cuda_option_and_cuda_home_must_agree():
    result = plan(toolkits=[cuda("13.0", "CUDA_HOME")], pin="13.2")
    assert kinds(result, "error") == ["cuda-toolkit-torch-mismatch"]


def test_a_cpu_torch_takes_only_a_cpu_build():
    assert kinds(plan(known=torch(cuda=None)), "error") == ["cuda-toolkit-torch-mismatch"]
    result = plan(known=torch(cuda=None), archs="")
    assert (result.gpu, result.archs, result.findings) == (None, (), ())


def test_all_is_what_both_torch_and_nvcc_have():
    result = plan(toolkits=[cuda("12.6")], known=torch(cuda="12.6"), archs="all")
    assert result.archs == parse_arch_list("7.5 8.0 8.6 9.0")


def test_ptx_that_the_driver_cannot_compile_takes_an_older_toolkit():
    result = plan(toolkits=[cuda("13.2")], archs="8.0+PTX", driver=driver("13.0"))
    assert chosen(result)[0] == "13.0 PyPI"
    assert kinds(result, "note") == ["ptx-too-new-for-driver"]
    assert not plan(toolkits=[cuda("13.2")], archs="9.0+PTX", driver=driver("13.0")).findings


def test_an_old_driver_only_warns_as_the_wheel_may_be_for_another_machine():
    result = plan(toolkits=[cuda("13.0")], driver=driver("12.4"))
    assert (kinds(result, "error"), kinds(result, "warning")) == ([], ["driver-too-old"])


def test_a_toolkit_too_old_for_torchs_cublas_is_passed_over():
    cublas = tuple(part for part in read_limits().parts.required if part.name == "cublas")
    known = torch(library_types_used={"cublas": frozenset({"cudaEmulationStrategy"})})
    result = plan(toolkits=[cuda("13.0", lacking=cublas)], known=known)
    assert chosen(result)[0] == "13.0 PyPI"
    assert kinds(result, "note") == ["missing-cuda-library-headers"]


def test_torchs_stricter_table_is_noted():
    known = torch(cuda="12.8", refused_compilers={("clang", Version("12.8")): Version("19.0")})
    result = plan([gcc("19.1.7", family="clang")], [cuda("12.8")], known)
    assert kinds(result, "note") == ["torch-gcc-bounds-wrong"]


def test_manylinux_never_uses_the_machines_compiler():
    assert not plan([gcc("12.2.0", glibc="2.28")], manylinux=True).compiler.installed
    assert kinds(plan([gcc("12.2.0", origin="CC")], manylinux=True), "error") == ["glibc-too-old"]


RELEASES = st.sampled_from([str(it.version) for it in listed_toolkits() if it.version.major > 11])


@given(RELEASES, RELEASES, st.integers(4, 20), st.integers(17, 45))
def test_with_nothing_pinned_every_machine_is_mended(installed, needed, major, glibc):
    known = torch(cuda=needed)
    result = plan([gcc(f"{major}.1.0", f"2.{glibc}")], [cuda(installed)], known)
    assert not check(result.gpu, result.compiler, result.request)
