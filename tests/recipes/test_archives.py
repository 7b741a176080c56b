import contextlib
import hashlib
import tarfile
import tempfile
import zipfile
from compression import zstd
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from recipes.projects import SETUP, files_in, write_tar

from fatwood.errors import InputError
from fatwood.recipes import archives
from fatwood.recipes.sources import fetch_source, unpack_source

MEMBERS = {
    "e-1/setup.py": SETUP,
    "e-1/build/run.sh": "",
    "e-1/soft": (tarfile.SYMTYPE, "setup.py"),
    "e-1/hard": (tarfile.LNKTYPE, "e-1/setup.py"),
}


@pytest.mark.parametrize("kind", ["", "gz", "bz2", "xz"])
def test_tar(tmp_path, kind):
    archive = write_tar(tmp_path / "download", MEMBERS, f"w:{kind}")
    source = fetch_source(str(archive), print)
    assert (source.name, source.sha256) == (
        "my-ext",
        hashlib.sha256(archive.read_bytes()).hexdigest(),
    )
    copy = unpack_source(source, tmp_path / "copy")
    assert (copy / "soft").read_text() == (copy / "hard").read_text() == SETUP
    assert (copy / "build/run.sh").stat().st_mode & 0o700 == 0o700


def test_zstd(tmp_path):
    archive = write_tar(tmp_path / "e.tar.zst", MEMBERS, "w")
    archive.write_bytes(zstd.compress(archive.read_bytes()))
    assert fetch_source(str(archive), print).name == "my-ext"


@pytest.mark.parametrize(
    "names",
    [
        ["setup.py", "csrc/a.cu"],
        ["e/setup.py", "e/csrc/a.cu", "__MACOSX/e/._setup.py"],
        ["e\\setup.py", "e\\csrc\\a.cu"],
    ],
)
def test_zip_as_each_system_makes_it(tmp_path, names):
    with zipfile.ZipFile(tmp_path / "e.zip", "w") as archive:
        for name in names:
            archive.writestr(name, SETUP)
    copy = unpack_source(fetch_source(str(tmp_path / "e.zip"), print), tmp_path / "copy")
    assert files_in(copy) == {"setup.py", "csrc/a.cu"}


@pytest.mark.parametrize(
    "members",
    [
        {"../escaped": "x"},
        {"$TMP/escaped": "x"},
        {"up": (tarfile.SYMTYPE, ".."), "up/escaped": "x"},
        {"up": (tarfile.SYMTYPE, ".."), "up/escaped": (tarfile.SYMTYPE, "x")},
        {"a/here": (tarfile.SYMTYPE, ".."), "up": (tarfile.SYMTYPE, "a/here/..")},
        {"hard": (tarfile.LNKTYPE, "../e.tgz")},
    ],
)
def test_nothing_leaves_the_folder(tmp_path, members):
    members = {name.replace("$TMP", str(tmp_path)): member for name, member in members.items()}
    with pytest.raises(InputError, match="Cannot unpack"):
        archives.extract(write_tar(tmp_path / "e.tgz", members), tmp_path / "out")
    assert {path.name for path in tmp_path.iterdir()} == {"e.tgz", "out"}


@pytest.mark.parametrize(("limit", "value"), [("MAX_FILES", 2), ("MAX_BYTES", 50)])
def test_limits(tmp_path, monkeypatch, limit, value):
    monkeypatch.setattr(archives, limit, value)
    with pytest.raises(InputError, match="holds over"):
        archives.extract(write_tar(tmp_path / "e.tgz", MEMBERS), tmp_path / "out")


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: b"<html>",
        lambda data: data[:-20],
        lambda data: data[:-8] + bytes(8),
    ],
    ids=["empty", "page", "cut", "checksum"],
)
def test_a_damaged_archive_gets_one_error(tmp_path, damage):
    archive = write_tar(tmp_path / "e.tar.gz", MEMBERS)
    archive.write_bytes(damage(archive.read_bytes()))
    with pytest.raises(InputError) as caught:
        fetch_source(str(archive), print)
    assert [finding.kind for finding in caught.value.findings] == ["bad-archive"]


@given(
    kind=st.sampled_from(["gz", "bz2", "xz", "zip"]),
    at=st.integers(0, 400),
    junk=st.binary(max_size=4),
)
def test_any_damage_is_refused_or_harmless(kind, at, junk):
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "archive")
        if kind == "zip":
            with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
                archive.writestr("e-1/setup.py", SETUP)
        else:
            write_tar(path, MEMBERS, f"w:{kind}")
        data = path.read_bytes()
        at %= len(data)
        path.write_bytes(data[:at] + junk + data[at + 2 :])
        with contextlib.suppress(InputError):
            archives.extract(path, Path(scratch, "out"))
            assert all(file.read_text() == SETUP for file in Path(scratch).rglob("setup.py"))
