"""`fatwood build` from end to end, with the real torch and nvcc, on a quick project."""

import ctypes
import shutil
import subprocess
import zipfile
from functools import partial
from pathlib import Path

import pytest
from cli_runner import PROJECTS, fatwood

from fatwood import api
from fatwood.artifacts.wheel import read_manifest
from fatwood.errors import InputError

pytestmark = pytest.mark.slow


@pytest.fixture
def project(tmp_path):
    return shutil.copytree(PROJECTS / "plain", tmp_path / "my project")


@pytest.fixture
def build(target, toolchain, tmp_path):
    return partial(fatwood, "build", "--python", target.python, "--arch", "H100", cwd=tmp_path)


def call(wheel, library, function, folder):
    """Each library gets a new path, as a process loads a path only once."""
    with zipfile.ZipFile(wheel) as archive:
        member = next(name for name in archive.namelist() if name.startswith(library))
        path = archive.extract(member, folder / f"unpacked-{len([*folder.glob('unpacked-*')])}")
    return getattr(ctypes.CDLL(path), function)()


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def test_repairs_labels_and_reuse(build, project, tmp_path):
    before = sorted(project.rglob("*"))
    first = build(project, FATWOOD_CACHE=tmp_path / "cache")
    assert first.wheel.name.startswith("plain-1.0+cu132.torch2.16.0.sm90-")
    assert sorted(project.rglob("*")) == before
    repairs = {"prebuilt-download-prevented", "target-gpus-shown", "architectures-replaced"}
    assert repairs | {"cxx-standard-too-low", "check-skipped"} <= set(first.kinds)
    assert api.inspect(first.wheel).archs == ("sm_90",)
    manifest = read_manifest(first.wheel)
    assert manifest["archs"] == ["sm_90"]
    assert str(tmp_path) not in str(manifest)
    assert first.result["peak_memory_bytes"] > 0
    assert first.result["steps"]["cached"] == 0
    moved = project.rename(tmp_path / "moved")
    again = build(moved, FATWOOD_CACHE=tmp_path / "cache", UNRELATED="1")
    assert again.compiled == 0
    assert again.result["steps"]["total"] == first.result["steps"]["total"]


def test_no_stale_wheel(build, project, tmp_path):
    outside = tmp_path / "outside"
    outside.mkdir()
    edit(project / "setup.py", "folders = [", f"folders = [{str(outside)!r}, ")

    def answer(**env):
        return call(build(project, **env).wheel, "plain_host", "answer", tmp_path)

    assert answer() == 40
    assert answer(PLAIN_OFFSET="2") == 42
    (outside / "base.h").write_text("#define BASE 50\n")  # It shadows the project's own.
    assert answer(PLAIN_OFFSET="2") == 52


def test_a_file_that_setup_only_looks_for(build, project, tmp_path):
    flag = tmp_path / "flag"
    edit(
        project / "setup.py",
        'os.environ.get("PLAIN_OFFSET", "0")',
        f"str(+os.path.exists({str(flag)!r}))",
    )
    for expected in (40, 41):
        assert call(build(project).wheel, "plain_host", "answer", tmp_path) == expected
        flag.mkdir(exist_ok=True)


def test_same_bytes_from_two_folders(build, project, tmp_path):
    other = shutil.copytree(project, tmp_path / "elsewhere/deeper")
    wheels = [
        build(source, "--out", out, FATWOOD_CACHE=out / "cache", SOURCE_DATE_EPOCH=1700000000).wheel
        for source, out in ((project, tmp_path / "a"), (other, tmp_path / "second one"))
    ]
    assert wheels[0].read_bytes() == wheels[1].read_bytes()


def test_a_compile_error_names_its_file_and_the_log(build, project):
    edit(project / "kernel.cu", "*out = 7;", "*out = sevn;")
    edit(project / "setup.py", "macros = ", 'print("using", os.environ["MY_API_TOKEN"])\nmacros = ')
    ran = build(project, MY_API_TOKEN="hunter2-hunter2")
    assert ran.status == 1
    assert ran.result["artifacts"] == []
    assert (
        'kernel.cu(2): error: identifier "sevn"' in ran.result["findings"][0]["evidence"][0]["text"]
    )
    log = Path(ran.result["findings"][ran.kinds.index("build-log")]["summary"].split()[-1])
    assert "using ****" in log.read_text()


def test_what_a_newer_toolchain_breaks_is_mended(build, project, tmp_path):
    with (project / "host.cpp").open("a") as file:
        file.write("std::uint32_t without_its_header;\n")
    (project / "other.cu").write_text(
        "template <int N> __global__ void far();\nvoid launch_far() { far<1><<<1, 1>>>(); }\n"
    )
    with (project / "kernel.cu").open("a") as file:
        file.write(
            "template <int N> __global__ void far() {}\ntemplate __global__ void far<1>();\n"
        )
    edit(project / "setup.py", '["kernel.cu"]', '["kernel.cu", "other.cu"]')
    ran = build(project)
    assert call(ran.wheel, "plain_host", "answer", tmp_path) == 40
    assert {"missing-transitive-include", "cuda13-template-stub-linkage"} <= set(ran.kinds)


def test_a_wheel_without_gpu_code_fails(build, project, tmp_path):
    edit(project / "setup.py", "torch.cuda.is_available()", "False")
    ran = build(project)
    assert (ran.status, ran.kinds[0]) == (1, "no-gpu-code")
    assert not [*tmp_path.glob("dist/*")]


def test_a_library_that_cannot_load_fails(build, project):
    with (project / "host.cpp").open("a") as file:
        file.write("int absent();\nint caller() { return absent(); }\n")
    ran = build(project)
    assert ran.status == 1
    assert "absent" in str(ran.result["findings"][0])


def test_missing_sources_are_refused_before_compiling(build, project):
    (project / "kernel.cu").unlink()
    ran = build(project)
    assert (ran.status, ran.kinds[0], ran.result["steps"]["total"]) == (3, "missing-sources", 0)


def test_a_dry_run_counts_and_compiles_nothing(build, project, tmp_path):
    ran = build(project, "--dry-run", FATWOOD_CACHE=tmp_path / "cache")
    assert (ran.status, ran.result["artifacts"], ran.result["steps"]["total"]) == (0, [], 11)
    assert ran.result["plans"][0]["archs"] == ["sm_90"]
    assert not [*tmp_path.glob("cache/fatwood-store-*/*/*")]


def test_cpu_build_with_a_patch_is_installed_through_the_api(
    target, project, tmp_path, monkeypatch
):
    subprocess.run([target.python, "-m", "venv", "--without-pip", tmp_path / "venv"], check=True)
    (site,) = tmp_path.glob("venv/lib/*/site-packages")
    (site / "torch.pth").write_text(str(target.torch.root.parent))
    patch = tmp_path / "base.patch"
    patch.write_text(
        "--- a/include/base.h\n+++ b/include/base.h\n"
        "@@ -1 +1 @@\n-#define BASE 40\n+#define BASE 9\n"
    )
    monkeypatch.chdir(tmp_path)
    result = api.build(project, python=tmp_path / "venv", cpu=True, patch=patch, install=True)
    assert "+cpu.torch2.16.0.x" in result.artifacts[0].name
    (library,) = site.glob("plain_*.so")
    assert ctypes.CDLL(str(library)).answer() == 9
    with pytest.raises(InputError, match="No source"):
        api.build(cpu=True)


def test_a_library_outside_the_recipes_range_is_refused(build, project, tmp_path):
    header = project / "cutlass/include/cutlass"
    header.mkdir(parents=True)
    (header / "cutlass.h").touch()
    numbers = zip(("MAJOR", "MINOR", "PATCH"), "351", strict=True)
    (header / "version.h").write_text("".join(f"#define CUTLASS_{n} {v}\n" for n, v in numbers))
    (project / "fatwood-recipe.toml").write_text(
        'format = 1\nname = "plain"\n[[libraries]]\nname = "cutlass"\nversions = "==3.4.1"\n'
        'reason = "3.5 changed a template"\nsource = "its changelog"\npath = "cutlass"\n'
    )
    ran = build(project)
    assert (ran.status, ran.kinds[0]) == (3, "cutlass-version-mismatch")


@pytest.mark.parametrize(
    ("arguments", "status", "kind"),
    [
        (["--arch", "9.x"], 2, "unknown-architecture"),
        (["--arch", "9.0", "--with", "speed"], 2, "unknown-feature"),
        (["--arch", "9.0", "--patch", "absent.patch"], 2, "bad-patch"),
        (["--arch", "9.0", "--jobs", "0"], 2, "bad-setting"),
        (["--arch", "6.1", "--cuda", "13.0"], 3, "gpu-arch-dropped-by-toolkit"),
        (["--speed"], 2, "bad-usage"),
        ([], 2, "no-gpu-empty-arch-list"),
    ],
)
def test_bad_requests(target, project, tmp_path, arguments, status, kind):
    ran = fatwood(
        "build",
        project,
        "--python",
        target.python,
        *arguments,
        cwd=tmp_path,
        CUDA_VISIBLE_DEVICES="",
    )
    assert (ran.status, ran.kinds[0], ran.result.get("artifacts", [])) == (status, kind, [])
