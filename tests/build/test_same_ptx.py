"""One cicc run serves several architectures, but only where the recipe's proof holds."""

import json

import pytest
from cli_runner import PROJECTS, fatwood
from wheel_code import compare_wheels

from fatwood.machine.arch import Arch
from fatwood.recipes.sources import fetch_source

pytestmark = pytest.mark.slow


@pytest.fixture
def build(target, tmp_path, monkeypatch):
    monkeypatch.setenv("FATWOOD_CACHE", str(tmp_path / "cache"))
    source = fetch_source(str(PROJECTS / "plain"), print)

    def built(*options, sha256=source.sha256, nvcc=">=12", **env):
        (tmp_path / "recipe.toml").write_text(
            'format = 1\nname = "plain"\n[[same-ptx]]\nfiles = "kernel.cu"\n'
            f'archs = ["8.0", "9.0"]\nsources = ["{sha256}"]\nnvcc = "{nvcc}"\nreason = "tried"\n'
        )
        common = ("--python", target.python, "--arch", "8.0;9.0", "--recipe", "recipe.toml")
        ran = fatwood("build", PROJECTS / "plain", *common, *options, cwd=tmp_path, **env)
        assert ran.status == 0, ran.stderr
        return ran

    return built


def test_one_cicc_run_gives_the_same_kernels(build, tmp_path):
    def cicc_runs():
        record = json.loads((tmp_path / "cache/fatwood-logs/last-build.json").read_text())
        return sum(step["tool"] == "cicc" for step in record["steps"])

    shared = build()
    assert ("ptx-shared" in shared.kinds, cicc_runs()) == (True, 1)
    exact = build("--exact", "--out", "exact")
    assert cicc_runs() == 2
    difference = compare_wheels(shared.wheel, exact.wheel, [Arch(8, 0), Arch(9, 0)])
    assert difference.kernels == 2
    assert difference.changed == difference.added == difference.missing == []


@pytest.mark.parametrize(
    "change", [{"sha256": "0" * 64}, {"nvcc": "<12"}, {"NVCC_APPEND_FLAGS": "-DOTHER"}], ids=str
)
def test_not_beyond_the_proof(build, change):
    kinds = build("--dry-run", **change).kinds
    assert "architectures-replaced" in kinds
    assert "ptx-shared" not in kinds
