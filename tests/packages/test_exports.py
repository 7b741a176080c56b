"""What all kinds of export share: what they publish, what they replace, and for which Python."""

import sys
import tarfile
from pathlib import Path

import pytest
from in_process import fatwood
from packages.tools import files_in, needs_rpm, output
from recipes.projects import commit, git

KINDS = ["spec", "ebuild", "dockerfile"]
TINY = {"setup.py", "tiny.c", "third_party/numbers/one.h"}


@pytest.fixture
def export(tiny, tmp_path):
    def run(kind, *arguments, source=tiny):
        gpus = () if {"--arch", "--rocm"} & {*arguments} else ("--cpu",)
        return fatwood(
            f"export {kind}",
            source,
            *gpus,
            *arguments,
            cwd=tmp_path,
            VIRTUAL_ENV="",
            CONDA_PREFIX="",
        )

    return run


def published(ran):
    paths = [*map(Path, ran.result["artifacts"])]
    if paths[0].name == "Dockerfile":
        return {name for name in files_in(paths[1] / "src/1/tiny") if not name.startswith(".git/")}
    with tarfile.open(next(path for path in paths if path.suffix == ".gz")) as tar:
        return {name.partition("/")[2] for name in tar.getnames()}


def text_of(ran):
    return Path(ran.result["artifacts"][0]).read_text()


@pytest.mark.parametrize("name", ["tiny-1.0.tar.gz", "0001-two.patch"])
def test_a_file_of_the_users_is_kept_and_nothing_is_written(export, tmp_path, name):
    (tmp_path / "dist").mkdir()
    (tmp_path / "dist" / name).write_text("mine")
    assert export("spec", "--patch", "two.patch").status == 2
    assert files_in(tmp_path / "dist") == [name]
    assert (tmp_path / "dist" / name).read_text() == "mine"


@pytest.mark.parametrize("kind", ["spec", "ebuild"])
def test_an_exported_file_is_replaced_until_someone_changes_it(export, tiny, tmp_path, kind):
    export(kind, "--patch", "two.patch")
    (tiny / "new.c").touch()
    assert "new.c" in published(export(kind, "--patch", "two.patch"))
    next((tmp_path / "dist").rglob("*.patch")).write_text("mine")
    assert export(kind, "--patch", "two.patch").status == 2


def test_an_input_that_lies_in_the_output_folder_stays_the_users(export, tmp_path):
    patch = (tmp_path / "two.patch").rename(tmp_path / "0001-two.patch")
    (tmp_path / "two.patch").write_bytes(patch.read_bytes())
    assert export("spec", "--patch", "two.patch", "--out", ".").status == 0
    (tmp_path / "two.patch").write_text("another")
    assert export("spec", "--patch", "two.patch", "--out", ".").status == 2


@pytest.mark.parametrize("is_checkout", [True, False])
@pytest.mark.parametrize("kind", KINDS)
def test_ignored_files_and_credentials_are_not_published(export, tiny, kind, is_checkout):
    (tiny / ".gitignore").write_text("local*\n")
    if is_checkout:
        commit(tiny, {})
        (tiny / "local.h").touch()
        git(tiny, "add", "-f", "local.h")
    commit(tiny / "local-clone", {"token": "hunter2"})
    for name in (".env", "local_settings.py", "new.c"):
        (tiny / name).touch()
    ran = export(kind)
    assert published(ran) == {*TINY, ".gitignore", "new.c", *["local.h"] * is_checkout}
    (found,) = (one for one in ran.result["findings"] if one["kind"] == "files-left-out")
    assert (found["severity"], found["evidence"][0]["text"]) == ("warning", "local_settings.py")


def test_earlier_exports_inside_the_project_are_not_published(export, tiny):
    for out in ("pkg/deep", "dist", "."):
        for kind in KINDS:
            ran = export(kind, "--out", tiny / out)
            assert published(ran) == TINY and "files-left-out" not in ran.kinds


def test_the_default_python_is_one_that_the_torch_was_released_for(export):
    assert "FROM python:3.13-bookworm" in text_of(export("dockerfile", "--torch", "2.5.1"))
    assert "python3_14" in text_of(export("ebuild", "--torch", "2.10"))
    assert "python3_13" in text_of(export("ebuild", "--offline", source="torch==2.6.0"))
    assert "python-too-new" in export("ebuild", "--torch", "2.10", "--python", "3.15").kinds


def test_a_dockerfile_builds_for_each_python_that_is_named(export):
    text = text_of(export("dockerfile", "--python", "3.40", "--python", "3.41t"))
    assert "FROM python:3.40-bookworm" in text and "--python 3.41t /opt/python3.41t\n" in text
    assert '"--python", "python3"' in text and '"--python", "/opt/python3.41t"' in text
    for base in (("--image", "debian:12"), ("--rocm", "6.4", "--arch", "gfx942")):
        text = text_of(export("dockerfile", "--python", "3.40", *base))
        assert '"--python", "/opt/python3.40"' in text and '"python3"' not in text
    assert '"--python", "python3"' in text_of(export("dockerfile", "--image", "debian:12"))
    assert export("spec", "--python", "3.40", "--python", sys.executable).status == 2


@needs_rpm
def test_a_spec_needs_the_packages_of_the_python_that_builds_it(export, tiny):
    def needs(*arguments):
        spec = export("spec", *arguments).result["artifacts"][0]
        return set(output("rpmspec", "--query", "--buildrequires", spec).splitlines())

    (tiny / "pyproject.toml").write_text(
        "[build-system]\nrequires = ['tomli; python_version < \"3.11\"']\n"
    )
    assert {"python3-devel", "(python3dist(tomli) if python3 < 3.11)"} <= needs()
    wanted = {"python3.10-devel", "python3.10dist(torch)", "python3.10dist(tomli)"}
    assert wanted <= needs("--python", "3.10")
    assert "tomli" not in str(needs("--python", "3.11"))


@pytest.mark.parametrize("kind", ["spec", "ebuild"])
def test_the_archive_holds_the_submodules_that_the_gpus_need(export, tiny, tmp_path, kind):
    kernels = commit(tmp_path / "kernels", {"k.h": ""})
    (tiny / "fatwood-recipe.toml").write_text(
        "format = 1\nname = 'tiny'\n"
        "[features.rocm]\ndescription = 'AMD'\nvendor = 'rocm'\ndefault = false\n"
        f"[[submodules]]\nwhen.with = ['rocm']\npath = 'ck'\ngit = '{kernels.as_uri()}'\n"
        f"commit = '{git(kernels, 'rev-parse', 'HEAD')}'\nreason = 'The sdist lacks it.'\n"
    )
    assert "ck/k.h" in published(export(kind, "--arch", "gfx942"))
    without = export(kind)
    assert "ck/k.h" not in published(without)
    assert ("missing-submodule" in without.kinds) == (kind == "ebuild")
