"""The default build and `--exact` must behave alike, on code that is written to fool the former."""

import json
import subprocess
import zipfile

import pytest
from cli_runner import PROJECTS, finish, start
from wheel_code import compare_wheels

from fatwood.machine.arch import Arch

pytestmark = pytest.mark.slow

EXPECTED = {
    "macro": "1",
    "operator": "torch::nn::ReLU()",
    "overload": "Half",
    "detected operator": "1",
    "detected member": "1",
    "specialisation": "11",
    "hash": "1",
    "math overload": "16",
    "pasted": "1.5",
    "factory": "1",
    "intrinsic": "4",
    "registered": "1",
    "has_include": "6",
    "twice": [2, 2],
    "sizes": [2],
    "device": True,
    "count": [0, 2],
    "gradient": [3, 3],
    "raised": "IndexError",
}


@pytest.fixture(scope="module")
def builds(target, tmp_path_factory):
    """Both at once, on one cache."""
    common = (PROJECTS / "tricks", "--python", target.python, "--arch", "9.0")
    running = [
        start("build", *common, *more, cwd=tmp_path_factory.mktemp("out"))
        for more in ([], ["--exact"])
    ]
    return [finish(process) for process in running]


@pytest.mark.parametrize("which", [0, 1], ids=["default", "exact"])
def test_behaviour(builds, which, target, tmp_path):
    zipfile.ZipFile(builds[which].wheel).extractall(tmp_path)
    check = (PROJECTS / "tricks/check.py").read_text()
    ran = subprocess.run([target.python, "-c", check], cwd=tmp_path, capture_output=True, text=True)
    assert json.loads(ran.stdout or "null") == EXPECTED, ran.stderr


def test_the_shortcut_was_really_taken(builds):
    assert "shortcut-undone" not in builds[0].kinds


def test_same_code(builds):
    difference = compare_wheels(builds[0].wheel, builds[1].wheel, [Arch(9, 0)])
    assert difference.kernels == 3
    assert difference.changed == difference.added == difference.missing == []
    assert difference.initialisers[0] == difference.initialisers[1]
    # Unoptimised, so that inlining plays no part. docs/benchmarks.md says what still differs.
    assert difference.host_functions > 1000
    assert len(difference.host_added + difference.host_resized) < difference.host_functions / 200
