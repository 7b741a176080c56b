"""The twin of a whole libtorch build: c10 alone, from Debian's source of PyTorch 2.6."""

import re
import subprocess
from importlib.resources import files

import pytest
from cli_runner import fatwood

from fatwood.folders import home_folder
from fatwood.machine.kept import kept_folder
from fatwood.recipes.downloads import save_archive

SOURCE_FILES = {
    "+dfsg.orig.tar.xz": "099a9601bc40d67656e75735c44abedb0fbe92d08817852ab7472eebb7e6ddff",
    "+dfsg-7.debian.tar.xz": "3290d4e5168b6e44191882213f61ad41c134a912fe11a44364c2e74f81f68af0",
}
SMOKE_TEST = '''
folder = "c10"
smoke-test-cmake = """
find_library(C10 c10 REQUIRED)
find_path(C10_HEADERS c10/core/Device.h REQUIRED)
target_include_directories(smoke PRIVATE ${C10_HEADERS})
target_link_libraries(smoke ${C10})
"""
smoke-test = """
#include <c10/core/Device.h>
#include <iostream>
int main() { std::cout << "device " << int(c10::Device("cuda:3").index()) << std::endl; }
"""

[sets]'''


@pytest.fixture(scope="session")
def debian_source(_own_folders, tmp_path_factory):
    def fill(folder):
        listing = ["apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian"]
        mirror = subprocess.check_output(listing, text=True).split()[0]
        for (name, sha256), strip in zip(SOURCE_FILES.items(), (1, 0), strict=True):
            url = f"{mirror}pool/main/p/pytorch/pytorch_2.6.0{name}#sha256={sha256}"
            archive = save_archive(url, tmp_path_factory.mktemp("download"), print)
            subprocess.check_call(
                ["tar", "-xf", archive, f"--strip-components={strip}"], cwd=folder
            )
        subprocess.check_call(["dpkg-source", "--before-build", folder])

    return kept_folder(home_folder() / "pytorch-2.6.0-debian", fill)


def test_c10_is_built_and_used(debian_source, tmp_path):
    shipped = files("fatwood").joinpath("recipes/builtin/torch.toml").read_text()
    recipe = tmp_path / "c10.toml"
    recipe.write_text(re.sub(r"(?s)\nsmoke-test-cmake = .*?\n\[sets\]", SMOKE_TEST, shipped))
    ran = fatwood(
        "build libtorch --cpu --system-libs --with minimal",
        *("--source", debian_source, "--recipe", recipe),
        # To bring build.ninja up to date, ninja would first generate all of ATen.
        *("--env", "CMAKE_SUPPRESS_REGENERATION=ON"),
        cwd=tmp_path,
    )
    assert [path.name for path in (ran.wheel / "lib").iterdir()] == ["libc10.so"]
    assert ran.compiled > 2 * 85  # two steps for each file
    said = {finding["kind"]: finding["summary"] for finding in ran.result["findings"]}
    assert said["smoke-test-passed"].endswith("device 3")
    assert "call-not-split" not in said
