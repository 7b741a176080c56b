"""Set-up shared by all tests. torch and the CUDA tools are downloaded once, and then kept."""

import os
import sys
from pathlib import Path

import platformdirs
import pytest
from hypothesis import settings

from fatwood.machine.arch import Arch
from fatwood.machine.environments import kept_torch
from fatwood.toolchain.choose import choose_toolchain
from fatwood.toolchain.model import ToolchainRequest
from fatwood.toolchain.provision import provision_toolchain

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

TORCH = "2.16.0"
_USERS_SETTINGS = ("TORCH_CUDA_ARCH_LIST", "MAX_JOBS", "SOURCE_DATE_EPOCH", "CC", "CXX")


@pytest.fixture(scope="session", autouse=True)
def _own_folders(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for name in [*_USERS_SETTINGS, *(n for n in os.environ if n.startswith("FATWOOD_"))]:
            patch.delenv(name, raising=False)
        patch.setenv("FATWOOD_HOME", platformdirs.user_cache_dir("fatwood-tests"))
        patch.setenv("FATWOOD_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("FATWOOD_NATIVE", "1")  # No test turns to this machine's docker unasked.
        yield


@pytest.fixture(scope="session")
def target(_own_folders):
    return kept_torch(TORCH, python=Path(sys.executable), cuda=None, cpu=False, say=print)


@pytest.fixture(scope="session")
def toolchain(target):
    request = ToolchainRequest(target, (Arch(9, 0),), None, False, dict(os.environ), None)
    return provision_toolchain(choose_toolchain(request), print)


@pytest.fixture(scope="session")
def nvcc(toolchain):
    return toolchain.nvcc


@pytest.fixture(scope="session")
def cuobjdump(_own_folders):
    import wheel_code

    return wheel_code.cuobjdump()
