"""`fatwood export ebuild`, read by pkgcheck and pkgcore, and built by Portage."""

import json
import os
import random
import re
import shutil
import sys
from xml.etree import ElementTree

import pytest
from cli_runner import fatwood
from packages.tools import NASTY, NASTY_LINE, answer_of, output
from packaging.version import Version

from fatwood.machine.arch import parse_arch
from fatwood.recipes.conditions import Situation
from fatwood.recipes.features import check_features
from fatwood.recipes.lookup import BUILTIN_FOLDER, read_recipe

pytestmark = pytest.mark.slow

# Both come of reading the overlay without Gentoo's own repository.
WITHOUT_GENTOO = {"NonexistentDeps", "MissingPythonEclass"}
READER = """
import json, sys
from pkgcore.ebuild.repository import UnconfiguredTree
(package,) = UnconfiguredTree(sys.argv[1])
def allows(use):
    return all(rule.match(use) for rule in package.required_use.evaluate_depset(use))
answers = [allows(frozenset(use)) for use in json.load(sys.stdin)]
print(json.dumps({"allows": answers, "description": package.description}))
"""


def read(python_tools, overlay, choices=()):
    said = output(
        python_tools / "python", "-c", READER, overlay, stdin=json.dumps(choices), cwd=overlay
    )
    return json.loads(said)


def pkgcheck(python_tools, overlay):
    options = ("-j1", "--cache-dir", overlay.with_name("pkgcheck"), "--exit", "error")
    said = output(python_tools / "pkgcheck", "scan", *options, "-R", "JsonStream", "-r", overlay)
    return {json.loads(line)["__class__"] for line in said.splitlines()}


@pytest.fixture(scope="module")
def torch_overlay(tmp_path_factory):
    """The real recipe, for an archive that holds just enough to be taken for PyTorch."""
    folder = tmp_path_factory.mktemp("torch")
    source = folder / "pytorch-v2.13.0"
    marker = source / read_recipe(BUILTIN_FOLDER / "torch.toml").cmake.marker
    marker.parent.mkdir(parents=True)
    for file in (marker, source / "CMakeLists.txt", source / "setup.py"):
        file.touch()
    (source / "version.txt").write_text("2.13.0")
    archive = shutil.make_archive(source, "gztar", folder, source.name)
    ran = fatwood("export ebuild torch --offline", "--source", archive, cwd=folder)
    assert ran.wheel.name == "pytorch-2.13.0.ebuild"
    return folder / "dist"


def test_the_torch_ebuild_passes_pkgcheck(torch_overlay, python_tools):
    assert pkgcheck(python_tools, torch_overlay) <= WITHOUT_GENTOO
    ebuild = next(torch_overlay.rglob("*.ebuild")).read_text()
    assert re.search(r"rocm\? \(\n\s+>=dev-util/hip-6\.3:= <dev-util/hip-7\.3:=", ebuild)


def test_required_use_agrees_with_fatwoods_own_check(torch_overlay, python_tools):
    recipe, rng = read_recipe(BUILTIN_FOLDER / "torch.toml"), random.Random(7)
    ebuild = next(torch_overlay.rglob("*.ebuild")).read_text()
    targets = sorted(set(re.findall(r"amdgpu_targets_(\w+)", ebuild)))
    choices, ours = [], []
    for _ in range(1000):
        share = rng.random()
        on = [name for name in recipe.features if rng.random() < share]
        gfx, keyword = rng.sample(targets, rng.randrange(4)), rng.choice(["amd64", "arm64"])
        # As src_compile calls fatwood.
        archs = ["sm_90"] if "cuda" in on else gfx if "rocm" in on else []
        machine = "x86_64" if keyword == "amd64" else "aarch64"
        now = Situation(Version("2.13.0"), [*map(parse_arch, archs)], True, machine=machine)
        ours.append(not list(check_features(recipe, on, recipe.features.keys() - {*on}, now)))
        choices.append([*on, keyword, *(f"amdgpu_targets_{one}" for one in gfx)])
    assert 150 < sum(ours) < 850
    assert read(python_tools, torch_overlay, choices)["allows"] == ours


def test_odd_text_stays_text_in_an_overlay(tiny, python_tools, tmp_path):
    project = tiny.rename(tmp_path / NASTY)
    (project / "setup.py").write_text(f"setup(name={NASTY!r}, version='1', description={NASTY!r})")
    (project / "fatwood-recipe.toml").write_text(
        f"format = 1\nname = 'any'\n[features.odd]\ndescription = {json.dumps(NASTY)}\n"
    )
    ebuild = fatwood("export ebuild", project, cwd=tmp_path).wheel
    description = read(python_tools, tmp_path / "dist")["description"]
    assert len(description) > 70 and NASTY_LINE.startswith(description)
    flag = ElementTree.parse(ebuild.with_name("metadata.xml")).find("use/flag[@name='odd']")
    assert flag.text == NASTY_LINE and not list(tmp_path.rglob("RAN"))


@pytest.mark.usefixtures("fatwood_on_path")
def test_portage_builds_an_extension(tiny, target, python_tools, tmp_path):
    with (tiny / "setup.py").open("a") as setup:
        setup.write(f"import os\nassert os.environ['ODD'] == {NASTY!r}\n")
    options = ("--cpu", "--env", f"ODD={NASTY}", "--patch", tmp_path / "two.patch")
    assert fatwood("build --fetch-only", tiny, *options, "--torch=2.16.0", cwd=tmp_path).status == 0
    ebuild = fatwood("export ebuild", tiny, *options, cwd=tmp_path).wheel
    overlay, config = tmp_path / "dist", tmp_path / "etc/portage"
    config.mkdir(parents=True)
    (config.parent / "gtar").symlink_to(shutil.which("tar"))  # Gentoo's name for it
    (config / "make.profile").symlink_to(overlay / "profiles/lint/amd64")
    (config / "repos.conf").write_text(
        f"[DEFAULT]\nmain-repo = fatwood\n[fatwood]\nlocation = {overlay}\n"
    )
    output(
        python_tools / "ebuild", ebuild, "install", cwd=tmp_path, PORTAGE_CONFIGROOT=tmp_path,
        PORTAGE_TMPDIR=tmp_path, DISTDIR=overlay / "metadata/distfiles",
        PATH=f"{target.python.parent}:{config.parent}:{os.environ['PATH']}", GENTOO_MIRRORS="",
    )  # fmt: skip
    site = f"image/**/usr/lib/python3.{sys.version_info.minor}/site-packages"
    assert answer_of(next(tmp_path.glob(f"portage/sci-ml/tiny-1.0/{site}/tiny*.so"))) == 2
    assert not list(tmp_path.rglob("RAN"))
