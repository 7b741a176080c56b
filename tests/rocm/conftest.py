import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from rocm_sdk import provision_rocm

from fatwood.toolchain.rocm_installs import probe_rocm


@pytest.fixture(scope="session")
def rocm(_own_folders):
    return probe_rocm(provision_rocm(), "ROCM_PATH", os.environ)


@pytest.fixture(autouse=True)
def _on_rocm(rocm, monkeypatch, tmp_path):
    monkeypatch.setenv("ROCM_PATH", str(rocm.root))
    monkeypatch.setenv("FATWOOD_CACHE", str(tmp_path / "cache"))


@pytest.fixture(scope="session")
def llvm_archs(rocm):
    def read(path):
        """The targets in a file, by LLVM's account. It also writes each one's code beside it."""
        objdump = rocm.clang.with_name("llvm-objdump")
        listing = subprocess.check_output([objdump, "--offloading", path], text=True)
        return sorted(set(re.findall(r"amdhsa--(gfx\w+)", listing)))

    return read


@pytest.fixture(scope="session")
def python_with_torch(target, tmp_path_factory):
    def make(hip):
        """The CUDA torch under another `version.py`, as PyPI has no ROCm or CPU build of it."""
        folder = tmp_path_factory.mktemp("environment")
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
        (site,) = folder.glob("lib/*/site-packages")
        real = target.torch.root
        (site / "others.pth").write_text(str(real.parent))
        (site / "torch").mkdir()
        for path in real.iterdir():
            if path.name not in ("version.py", "__pycache__"):
                (site / "torch" / path.name).symlink_to(path)
        text = re.sub(r"(?m)^(cuda.*= ).*|\+cu\d+", r"\1", (real / "version.py").read_text())
        text = re.sub(r"(?m)^(cuda.*= )$", r"\1None", text)
        (site / "torch/version.py").write_text(re.sub(r"(?m)^(hip.*= ).*", rf"\1{hip!r}", text))
        return Path(folder, "bin/python")

    return make
