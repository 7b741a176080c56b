"""AMD GPUs, on described machines."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from recipes.projects import write

from fatwood.machine.amd_gpus import parse_amd_smi, parse_rocminfo, probe_amd_gpus, showing_only

NODES = "sys/class/kfd/kfd/topology/nodes"
ROCMINFO = """
*******
Agent 1
*******
  Name:                    AMD Ryzen 9 7950X 16-Core Processor
  Uuid:                    CPU-XX
*******
Agent 2
*******
  Name:                    gfx1100
  Uuid:                    GPU-85631fd855c9cea1
  Marketing Name:          Radeon RX 7900 XTX
  Pool Info:
    Pool 1
      Segment:                 GLOBAL; FLAGS: COARSE GRAINED
      Size:                    25149440(0x17fc000) KB
  ISA Info:
    ISA 1
      Name:                    amdgcn-amd-amdhsa--gfx1100
"""
AMD_SMI = """GPU: 0
    ASIC:
        MARKET_NAME: AMD Instinct MI300X
        TARGET_GRAPHICS_VERSION: gfx942

GPU: 1
    ASIC:
        TARGET_GRAPHICS_VERSION: N/A
"""


@pytest.fixture
def probe(tmp_path):
    def names(**variables):
        environ = {"PATH": str(tmp_path / "bin"), "ROCM_PATH": str(tmp_path), **variables}
        return " ".join(str(gpu.arch) for gpu in probe_amd_gpus(environ, tmp_path))

    return names


@pytest.fixture
def _topology(tmp_path):
    for node, version in ((0, 0), (2, 90010), (10, 120001)):
        text = f"gfx_target_version {version}\ndrm_render_minor {128 + node}\nunique_id {node}\n"
        write(tmp_path, {f"{NODES}/{node}/properties": text})


@pytest.mark.usefixtures("_topology")
@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({}, "gfx90a gfx1201"),
        ({"HIP_VISIBLE_DEVICES": "1", "CUDA_VISIBLE_DEVICES": "0"}, "gfx1201"),
        ({"CUDA_VISIBLE_DEVICES": "0"}, "gfx90a"),
        ({"ROCR_VISIBLE_DEVICES": "1,0", "HIP_VISIBLE_DEVICES": "0"}, "gfx1201"),
        ({"ROCR_VISIBLE_DEVICES": "GPU-000000000000000a"}, "gfx1201"),
        ({"HIP_VISIBLE_DEVICES": "-1"}, ""),
        ({"HSA_OVERRIDE_GFX_VERSION": "10.3.0"}, "gfx1030 gfx1030"),
    ],
)
def test_the_kernels_topology(probe, variables, expected):
    assert probe(**variables) == expected


@pytest.mark.usefixtures("_topology")
def test_a_container_has_only_the_devices_that_it_was_given(probe, tmp_path):
    write(tmp_path, {"dev/dri/renderD138": ""})
    assert probe() == "gfx1201"


@pytest.mark.usefixtures("_topology")
def test_one_gpu_can_be_singled_out(probe, tmp_path):
    second = probe_amd_gpus({}, tmp_path)[1]
    assert probe(**showing_only(second, {"HIP_VISIBLE_DEVICES": "1"})) == "gfx1201"


@pytest.mark.parametrize(
    ("tool", "output", "expected"),
    [("rocminfo", ROCMINFO, "gfx1100"), ("amd-smi", AMD_SMI, "gfx942"), ("rocminfo", "", "")],
)
def test_without_a_topology_the_tools_are_asked(probe, tmp_path, tool, output, expected):
    write(tmp_path, {f"bin/{tool}": f"#!/bin/sh\necho '{output}'\n"})
    (tmp_path / "bin" / tool).chmod(0o755)
    assert probe() == expected


def test_rocminfo_gives_the_name_and_the_memory():
    (gpu,) = parse_rocminfo(ROCMINFO)
    assert (gpu.name, gpu.uuid) == ("Radeon RX 7900 XTX", "GPU-85631fd855c9cea1")
    assert gpu.memory_bytes == 25149440 * 1024


@given(st.lists(st.sampled_from((ROCMINFO + AMD_SMI).splitlines()) | st.text()).map("\n".join))
def test_any_output_gives_only_amd_gpus(text):
    assert all(gpu.arch.gfx for gpu in (*parse_rocminfo(text), *parse_amd_smi(text)))
