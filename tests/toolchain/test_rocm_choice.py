"""The choice and the checks of ROCm, on described machines."""

from dataclasses import replace
from pathlib import Path

import pytest
from packaging.version import Version
from recipes.projects import write

from fatwood.machine.arch import parse_arch_list
from fatwood.machine.gpus import Gpu
from fatwood.machine.target import Target, Torch
from fatwood.toolchain.choose import Installed, plan_toolchain
from fatwood.toolchain.compilers import Compiler, Program
from fatwood.toolchain.model import ToolchainRequest
from fatwood.toolchain.rocm import rocm_offers
from fatwood.toolchain.rocm_installs import Rocm, rocm_roots

NOWHERE = Path("/nowhere")
GCC = Program(NOWHERE / "g++", "gcc", Version("13.2"), Version("2.36"))


def archs(text):
    return parse_arch_list(text) if text else ()


def rocm(version="6.4.1", clang="90a 942 1100 1250 11-generic", bitcode="90a 940 942 1100", **more):
    known = (frozenset(archs(" ".join(f"gfx{n}" for n in t.split()))) for t in (clang, bitcode))
    found = Rocm(NOWHERE, "PATH", Version(version), NOWHERE, Version("19"), *known, {}, True)
    return replace(found, **more)


def target(hip="6.4.1", cuda=None, import_path=()):
    torch = Torch(Version("2.14.1"), NOWHERE, "", cuda, hip, True, 20)
    return Target(NOWHERE, Version("3.12"), "", NOWHERE, import_path, torch)


def plan(*installed, arch="gfx942", built="", **changes):
    request = ToolchainRequest(target(), arch and archs(arch), None, False, {}, None)
    request = replace(request, **changes)
    offers = rocm_offers(request, installed, frozenset(archs(built)))
    return plan_toolchain(request, Installed((Compiler(GCC, GCC, "PATH"),), offers))


def kinds(result, severity="error"):
    return [finding.kind for finding in result.findings if finding.severity == severity]


def test_all_is_what_both_clang_and_its_libraries_know():
    own_gpu = Gpu("", "", *archs("gfx906"), 0)
    assert plan(rocm(), arch=None, amd_gpus=(own_gpu,)).archs == archs("gfx90a gfx942 gfx1100")


def test_a_new_family_appears_by_itself_and_can_be_skipped():
    future = rocm(clang="942 1500 1501", bitcode="942 1500 1501")
    assert plan(future, arch=None, skip_archs=archs("gfx1501")).archs == archs("gfx942 gfx1500")


@pytest.mark.parametrize(
    ("installed", "changes", "kind"),
    [
        ((), {}, "no-rocm-toolkit"),
        ((rocm(),), {"rocm": Version("7.0")}, "no-rocm-toolkit"),
        ((rocm("7.0.2"),), {}, "rocm-toolkit-torch-mismatch"),
        ((rocm(),), {"arch": "gfx940"}, "rocm-gfx-unknown-to-compiler"),
        ((rocm(),), {"arch": "gfx1250"}, "rocm-device-libs-missing"),
        ((rocm(clang=""),), {"arch": None}, "rocm-gfx-unknown-to-compiler"),
        ((rocm(bitcode=""),), {"arch": None}, "rocm-device-libs-missing"),
        ((rocm(),), {"skip_archs": archs("gfx942")}, "no-gpu-empty-arch-list"),
        ((rocm(),), {"target": target(None, Version("13.0"))}, "gpu-vendor-mismatch"),
        (
            (rocm(finds_libstdcxx=False, clang_version=Version("15")),),
            {},
            "rocm-libstdcxx-headers-missing",
        ),
    ],
)
def test_what_cannot_work_is_refused(installed, changes, kind):
    result = plan(*installed, **changes)
    assert kinds(result) == [kind]
    assert result.findings[0].fix


@pytest.mark.parametrize(
    ("changes", "kind"),
    [({"target": target(None)}, "torch-without-rocm"), ({"built": "gfx90a"}, "no-kernel-image")],
)
def test_what_torch_lacks_is_a_warning(changes, kind):
    result = plan(rocm(), **changes)
    assert not kinds(result)
    assert kind in kinds(result, "warning")


def test_torchs_own_release_wins_unless_another_is_asked_for():
    installed = (rocm("7.0.2"), rocm("6.2.0"), rocm("6.4.3"))
    assert plan(*installed).gpu.version == Version("6.4.3")
    assert plan(*installed, rocm=Version("6.2")).gpu.version == Version("6.2.0")


def test_pips_sdk_comes_before_the_one_on_path(tmp_path):
    roots = [tmp_path / "site/_rocm_sdk_devel", tmp_path / "rocm-6.4"]
    for root in roots:
        write(root, {"bin/hipcc": "", "include/hip/hip_runtime.h": ""})
        (root / "bin/hipcc").chmod(0o755)
    write(tmp_path, {"site/_rocm_sdk_core/bin/hipcc": ""})  # It has no headers.
    found = rocm_roots(target(import_path=(tmp_path / "site",)), {"PATH": f"{roots[1]}/bin"})
    assert [root for root, _ in found][:2] == roots
