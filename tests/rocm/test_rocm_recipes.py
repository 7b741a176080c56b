"""The real setup.py of xformers, under a torch that only says that it is for ROCm.

A dry run takes it as far as its hipcc commands. The Composable Kernel in the sdist of flash-attn
stands in for the commit that xformers pins, which only its forge has.
"""

import shlex
import shutil

import pytest
from cli_runner import fatwood
from recipes.projects import commit, git, write

from fatwood.recipes.git import clone
from fatwood.recipes.lookup import BUILTIN_FOLDER, read_recipe
from fatwood.recipes.sources import fetch_source, unpack_source

pytestmark = pytest.mark.slow

XFORMERS = BUILTIN_FOLDER / "xformers.toml"


@pytest.fixture(scope="module")
def python(python_with_torch, rocm):
    return python_with_torch(hip=str(rocm.version))


@pytest.fixture(scope="module")
def flash():
    return fetch_source("flash-attn==2.8.3", print)


@pytest.fixture
def dry_run(python, rocm, tmp_path):
    """It gives the result, and each compile that hipcc was asked about."""
    root, log = tmp_path / "rocm", tmp_path / "commands"
    script = f'#!/bin/sh\necho "$*" >> {log}\nROCM_PATH={rocm.root} exec {rocm.root}/bin/hipcc "$@"'
    write(root, {"bin/hipcc": script})
    (root / "bin/hipcc").chmod(0o755)
    for name in ("include", "lib"):
        (root / name).symlink_to(rocm.root / name)

    def run(*arguments):
        log.write_text("")
        ran = fatwood(
            "build --dry-run", f"--python={python}", *arguments, cwd=tmp_path, ROCM_PATH=root
        )
        lines = log.read_text().splitlines()
        return ran, [shlex.split(line) for line in lines if "-DUSE_ROCM" in line]

    return run


@pytest.fixture
def recipe(flash, tmp_path):
    """The recipe of xformers, with a local repository as its submodule."""
    library = tmp_path / "library"
    headers = "include/ck_tile"
    shutil.copytree(flash.project / "csrc/composable_kernel" / headers, library / headers)
    head = git(commit(library, {}), "rev-parse", "HEAD")
    (pinned,) = read_recipe(XFORMERS).submodules
    text = XFORMERS.read_text().replace(pinned.commit, head)
    write(tmp_path, {"recipe.toml": text.replace(f'"{pinned.git}"', f'"{library.as_uri()}"')})
    clone(library.as_uri(), head, print)
    return tmp_path / "recipe.toml"


def targets(command):
    return [word.partition("=")[2] for word in command if word.startswith("--offload-arch")]


def test_xformers_yields_the_right_commands(dry_run, recipe, tmp_path):
    project = unpack_source(fetch_source("xformers==0.0.35", print), tmp_path / "xformers")
    instances = sorted(project.glob("xformers/csrc/attention/hip_fmha/instances/*.cpp"))
    for index, file in enumerate(instances):
        if index % 208:  # 3 of the 624 stay.
            file.unlink()
    ran, commands = dry_run(project, "--recipe", recipe, "--arch=all", "--skip-arch=gfx908,gfx950")
    assert ran.status == 0, ran
    assert ran.result["plans"][0]["archs"] == ["gfx90a", "gfx942"]
    assert len(commands) == len([*project.glob("xformers/csrc/attention/hip_*/**/*.cpp")])
    for command in commands:
        assert targets(command) == ["gfx90a", "gfx942"]
        assert {word for word in command if word.startswith("-std=")} == {"-std=c++20"}
        assert {"-fno-offload-lto", "--offload-compress", "-O3"} <= set(command)
        assert "-Werror" not in command
        assert any(word.endswith("/composable_kernel_tiled/include") for word in command)
    sources = [command[command.index("-o") - 1] for command in commands]
    assert sum("/instances/" in name and name.endswith(".hip") for name in sources) == 3  # hipified


def test_the_cpu_build_of_xformers_needs_no_composable_kernel(dry_run):
    ran, commands = dry_run("xformers==0.0.35", "--cpu")
    assert (ran.status, ran.result["downloads"], commands) == (0, [], [])
    assert ran.result["estimate"]["steps"] == 5  # two files and a link


@pytest.mark.parametrize(
    ("arguments", "kind"),
    [
        ("xformers==0.0.35 --arch gfx1100", "gpu-arch-unsupported"),
        ("xformers==0.0.35 --arch gfx942;gfx1010", "gpu-arch-unsupported"),
        ("flash-attn==2.8.3 --arch gfx908", "gpu-arch-unsupported"),
        ("flash-attn==2.8.3 --arch gfx942 --without dropout", "feature-conflict"),
    ],
)
def test_what_composable_kernel_cannot_do_is_refused(dry_run, arguments, kind):
    ran, commands = dry_run(*arguments.split())
    assert (ran.status, ran.kinds[0], commands) == (3, kind, [])
