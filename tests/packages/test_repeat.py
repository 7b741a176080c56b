"""`fatwood build MANIFEST`."""

import json
import shutil
import sysconfig
import tarfile
import zipfile
from pathlib import Path

import pytest
from cli_runner import PROJECTS, fatwood
from packages.tools import answer_of, needs_dpkg, output

EPOCH = 1_700_000_000


def contents(ran):
    assert ran.status == 0, ran
    return {path.name: path.read_bytes() for path in map(Path, ran.result["artifacts"])}


@pytest.fixture
def released(tiny, target, tmp_path):
    """Repeats what fatwood 0.1.0 wrote for `./tiny --cpu --patch two.patch --env MODE=fast`."""
    manifest = json.loads(Path(__file__).with_name("released-manifest.json").read_bytes())
    manifest["python"]["abi"] = sysconfig.get_config_var("SOABI")
    torch = target.torch  # The recorded one has no wheel for this Python.
    manifest["torch"] |= {"version": str(torch.version), "commit": torch.git_commit}
    manifest["torch"]["cuda"] = str(torch.cuda)

    def repeat(*arguments, encoding="utf-8", **changes):
        path = tmp_path / "fatwood.json"
        path.write_text(json.dumps(manifest | changes, indent=2), encoding, newline="\r\n")
        return fatwood("build", path, "--python", target.python, *arguments, cwd=tmp_path)

    return repeat


@pytest.mark.slow
def test_a_manifest_of_the_first_release_still_builds(released, tiny, tmp_path):
    ran = released("--source", tiny, "--env", "MODE=fast", encoding="utf-16")
    assert ran.wheel.name.startswith("tiny-1.0+cpu.torch2.16.0.x")
    shutil.unpack_archive(ran.wheel, tmp_path / "site", "zip")
    assert answer_of(next(tmp_path.glob("site/tiny*.so"))) == 2  # The patch beside it was applied.
    assert "not-reproducible" in ran.kinds


@pytest.mark.slow
def test_other_inputs_are_refused(released, tiny, tmp_path):
    ran = released("--source", tiny)
    assert (ran.status, "--env MODE=" in ran.result["findings"][0]["fix"]) == (2, True)
    (tiny / "tiny.c").write_text("int answer(void) { return 3; }\n")
    (tmp_path / "two.patch").unlink()
    edits = [{"files": "tiny.c", "reason": "An earlier recipe had it"}]
    ran = released("--source", tiny, "--env", "MODE=fast", fatwood="0.0.9", edits=edits)
    said = {
        one["summary"].split("`")[1]: one["severity"]
        for one in ran.result["findings"]
        if one["kind"] == "manifest-mismatch"
    }
    assert (ran.status, said) == (3, {"source": "error", "patches": "error", "edits": "warning"})


@pytest.mark.parametrize("text", ["", "[]", '{"format": 2}', "[" * 100_000])
def test_what_is_no_manifest_is_named(text, tmp_path):
    (tmp_path / "some.json").write_text(text)
    ran = fatwood("build", "some.json", cwd=tmp_path)
    assert (ran.status, ran.kinds) == (2, ["bad-file"])


@pytest.mark.slow
@needs_dpkg
def test_split_debs_repeat_to_the_byte_from_an_empty_cache(target, toolchain, tmp_path):
    first = fatwood(
        "build --split-arch --format deb --arch 8.0,9.0", PROJECTS / "plain", "--python",
        target.python, cwd=tmp_path, SOURCE_DATE_EPOCH=EPOCH, CFLAGS="-O1", CXXFLAGS="-O1",
    )  # fmt: skip
    made = contents(first)
    output("dpkg-deb", "--extract", first.result["artifacts"][-1], tmp_path / "part")
    manifest = next(tmp_path.glob("part/**/fatwood.json"))
    again = fatwood("build", manifest, cwd=tmp_path / "part", FATWOOD_CACHE=tmp_path / "empty")
    assert len(made) == 3 and contents(again) == made
    assert again.result["steps"]["cached"] == 0 and "not-reproducible" not in again.kinds


def test_libtorch_repeats_with_its_features_and_its_place(mini, tmp_path):
    form = ("--format", "tar", "--prefix", "/opt/torch", "--libdir", "lib64")
    first = fatwood(
        "build", *mini, *form, "--without", "openmp", cwd=tmp_path, SOURCE_DATE_EPOCH=EPOCH
    )
    made = contents(first)
    with tarfile.open(first.wheel) as tar:
        manifest = tar.extractfile("opt/torch/share/fatwood/manifest.json").read()
    (tmp_path / "m.json").write_bytes(manifest)
    again = fatwood("build m.json --out again", cwd=tmp_path, FATWOOD_CACHE=tmp_path / "empty")
    assert contents(again) == made


@pytest.mark.slow
def test_a_wheel_lists_what_it_bundles(tiny, target, tmp_path):
    (tiny / ".gitmodules").write_text(
        '[submodule "n"]\n\tpath = third_party/numbers\n\turl = https://example.org/numbers.git\n'
    )
    wheel = fatwood("build --cpu", tiny, "--python", target.python, cwd=tmp_path).wheel
    with zipfile.ZipFile(wheel) as archive:
        (name,) = (one for one in archive.namelist() if ".dist-info/sboms/" in one)
        document = json.loads(archive.read(name))
    assert document["metadata"]["component"]["version"] == "1.0+cpu.torch2.16.0"
    (bundled,) = document["components"]
    assert bundled["name"] == "numbers"
    assert bundled["externalReferences"][0]["url"] == "https://example.org/numbers.git"
