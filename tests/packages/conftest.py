"""The distributions' own tools. Those that would upgrade the system are kept in folders."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig

import pytest
from cli_runner import PROJECTS
from packages.tools import output

from fatwood.folders import home_folder
from fatwood.machine.kept import kept_folder
from fatwood.machine.packages import install_packages
from fatwood.toolchain.conda import install_conda_packages

# Later releases of pkgcore need bash 5.3.
PYTHON_TOOLS = ("pkgcore==0.12.30", "pkgcheck==0.10.37", "portage==3.0.83", "uv")


@pytest.fixture(scope="session")
def python_tools(_own_folders):
    """The `bin` folder of pkgcheck, pkgcore, Portage and uv."""

    def fill(folder):
        output(sys.executable, "-m", "venv", "--without-pip", folder)
        install_packages(PYTHON_TOOLS, python=folder / "bin/python")

    return kept_folder(home_folder() / "linters/python", fill) / "bin"


@pytest.fixture(scope="session")
def actionlint(_own_folders):
    def fill(folder):
        install_conda_packages(["actionlint>=1.7.8"], folder)

    return kept_folder(home_folder() / "linters/actionlint", fill) / "bin/actionlint"


@pytest.fixture(scope="session")
def lintian(_own_folders):
    """A command. To install it would upgrade Perl, so its packages are only unpacked."""
    if shutil.which("lintian"):
        return ["lintian"]
    if not shutil.which("apt-get"):
        pytest.skip("needs lintian")

    def fill(folder):
        plan = output("apt-get", "--simulate", "install", "--no-install-recommends", "lintian")
        output("apt-get", "download", *re.findall(r"(?m)^Inst (\S+) \(", plan), cwd=folder)
        for deb in list(folder.glob("*.deb")):
            subprocess.run(["dpkg-deb", "--extract", deb, folder], check=True)
            deb.unlink()

    root = kept_folder(home_folder() / "linters/lintian", fill)
    libraries = root / "usr/lib" / sysconfig.get_config_var("MULTIARCH")
    modules = [root / "usr/share/perl5", *libraries.glob("perl5/*")]
    return [
        "env",
        f"PERL5LIB={os.pathsep.join(map(str, modules))}",
        f"LD_LIBRARY_PATH={libraries}",
        f"PATH={root}/usr/bin:{os.defpath}",
        root / "usr/bin/lintian",
    ]


@pytest.fixture
def tiny(tmp_path):
    """A project that builds in a second. released-manifest.json holds the hash of these files."""
    project = tmp_path / "tiny"
    (project / "third_party/numbers").mkdir(parents=True)
    (project / "third_party/numbers/one.h").write_text("#define ONE 1\n")
    (project / "tiny.c").write_text(
        '#include "third_party/numbers/one.h"\nint answer(void) { return ONE; }\n'
    )
    (project / "setup.py").write_text(
        "from setuptools import Extension, setup\n"
        'setup(name="tiny", version="1.0", ext_modules=[Extension("tiny", ["tiny.c"])])\n'
    )
    (tmp_path / "two.patch").write_text(
        "--- a/third_party/numbers/one.h\n+++ b/third_party/numbers/one.h\n"
        "@@ -1 +1 @@\n-#define ONE 1\n+#define ONE 2\n"
    )
    return project


@pytest.fixture
def mini(tmp_path):
    """The arguments that build a library in the shape of libtorch, from a copy in `tmp_path`."""
    project = shutil.copytree(PROJECTS / "minitorch", tmp_path / "minitorch")
    shutil.copy(PROJECTS.parent.parent / "LICENSE", project)
    return ("libtorch", "--source", project, "--recipe", project / "recipe.toml", "--cpu")


@pytest.fixture
def fatwood_on_path(monkeypatch):
    monkeypatch.setenv("PATH", sysconfig.get_path("scripts"), prepend=os.pathsep)
