"""`fatwood export spec` and `export dockerfile`."""

import shutil
import sys
from pathlib import Path

import pytest
from cli_runner import PROJECTS, fatwood
from packages.tools import (
    NASTY,
    NASTY_LINE,
    needs_rpm,
    output,
    rpm_query,
    rpmbuild,
    rpmlint_errors,
)

pytestmark = pytest.mark.usefixtures("fatwood_on_path")


@pytest.mark.slow
@needs_rpm
def test_a_spec_builds_subpackages_and_keeps_odd_text(target, toolchain, tmp_path):
    project = shutil.copytree(PROJECTS / "plain", tmp_path / NASTY)
    shutil.copy(Path(__file__).parents[2] / "LICENSE", project)
    setup = (project / "setup.py").read_text()
    setup = setup.replace('version="1.0"', f'version="1.0", description={NASTY_LINE!r}')
    (project / "setup.py").write_text(f"{setup}assert os.environ['ODD'] == {NASTY!r}\n")
    (patch := tmp_path / f"{NASTY}.patch").write_text(
        "--- /dev/null\n+++ b/include/new.h\n@@ -0,0 +1 @@\n+// new\n"
    )
    with (project / "host.cpp").open("a") as source:
        source.write('#include "new.h"\n')
    options = ("--python", target.python, "--arch", "8.0;9.0", "--env", f"ODD={NASTY}")
    assert fatwood("build --fetch-only", project, *options, cwd=tmp_path).status == 0
    spec = fatwood("export spec", project, *options, "--patch", patch, cwd=tmp_path).wheel
    base, sm80, sm90 = rpmbuild(spec)
    assert base.name.startswith("python3-plain-1.0-1.")
    assert NASTY_LINE in " ".join(rpm_query(base, "--queryformat", "%{DESCRIPTION}").split())
    assert "A100" in rpm_query(sm80, "--queryformat", "%{SUMMARY}")
    assert ") = 1.0-1\n" in rpm_query(sm90, "--requires")
    assert "/plain.sm90/plain_gpu." in rpm_query(sm90, "--list")
    assert rpmlint_errors(spec) == [] and not list(tmp_path.rglob("RAN"))


@needs_rpm
def test_features_are_switches_of_the_spec(mini, tmp_path):
    spec = fatwood("export spec", *mini, "--python", sys.executable, cwd=tmp_path).wheel
    runtime, headers = rpmbuild(spec, "--without", "openmp")
    assert "/usr/include/torch/torch.h" in rpm_query(headers, "--list")
    output("sh", "-c", 'rpm2cpio "$0" | cpio -id', runtime, cwd=tmp_path)
    assert '"openmp": false' in (tmp_path / "usr/share/fatwood/manifest.json").read_text()
    assert list(tmp_path.glob("usr/lib*/libtorch.so")) and not (tmp_path / "usr/include").exists()


@needs_rpm
def test_an_odd_name_and_summary_do_not_reach_rpm(tiny, tmp_path):
    (tiny / "setup.py").write_text(f"setup(name={NASTY!r}, version='1', description={NASTY!r})")
    spec = fatwood("export spec --cpu", tiny, cwd=tmp_path).wheel
    query = ("rpmspec", "--query", "--srpm", spec, "--queryformat")
    assert output(*query, "%{NAME}", cwd=tmp_path).startswith("python-it-s-100-ran-name-ran-")
    assert " ".join(output(*query, "%{DESCRIPTION}", cwd=tmp_path).split()) == NASTY_LINE
    assert not list(tmp_path.rglob("RAN"))


@needs_rpm
def test_the_spec_of_torch_passes_rpmlint(tmp_path):
    ran = fatwood("export spec torch==2.13.0 --offline --arch gfx942", cwd=tmp_path)
    assert ran.kinds == ["source-not-fetched"]
    needs = output("rpmspec", "--query", "--buildrequires", "--without=numpy", ran.wheel)
    assert "rocm-hip-devel >= 6.3" in needs and "sympy" in needs and "numpy" not in needs
    assert rpmlint_errors(ran.wheel) == []


def test_a_spec_is_never_for_the_cpu_unasked(tiny, tmp_path):
    ran = fatwood("export spec", tiny, cwd=tmp_path, CUDA_VISIBLE_DEVICES="")
    assert (ran.status, ran.kinds) == (2, ["no-gpu-empty-arch-list"])
    spec = fatwood("export spec --arch 8.0,9.0 --skip-arch 8.0", tiny, cwd=tmp_path).wheel
    assert "sm90" in spec.read_text() and "sm80" not in spec.read_text()


@pytest.mark.parametrize(
    ("kind", "name"), [("spec", "python-tiny.spec"), ("ebuild", "sci-ml/tiny/metadata.xml")]
)
def test_a_file_that_a_person_wrote_is_never_replaced(kind, name, tiny, tmp_path):
    (tmp_path / "dist" / name).parent.mkdir(parents=True)
    (tmp_path / "dist" / name).write_text("mine")
    assert fatwood(f"export {kind} --cpu", tiny, cwd=tmp_path).status == 2
    assert (tmp_path / "dist" / name).read_text() == "mine"


def test_a_secret_is_not_exported(tiny, tmp_path):
    ran = fatwood("export spec --cpu --env HF_TOKEN=hunter2hunter2", tiny, cwd=tmp_path)
    assert ran.status == 2 and "hunter2" not in str(ran.result)


def test_export_dockerfile_writes_the_container_build(tiny, tmp_path):
    dockerfile = fatwood("export dockerfile --arch 9.0 --torch 2.16.0", tiny, cwd=tmp_path).wheel
    assert dockerfile == tmp_path / "dist/Dockerfile"
    assert '"--arch", "sm_90"' in dockerfile.read_text()
