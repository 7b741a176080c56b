"""What the command line says of a release of PyTorch before it downloads it."""

import pytest
from cli_runner import fatwood

from fatwood.toolchain.libraries import provision_library


@pytest.mark.parametrize(
    ("version", "origin"),
    [
        ("2.5.1", "pytorch-v2.5.1.tar.gz"),
        ("2.13.0", "pytorch-v2.13.0.tar.gz"),
        ("2.17", "@v2.17.0"),
    ],
)
def test_a_release_is_planned_before_it_is_downloaded(version, origin, tmp_path):
    ran = fatwood("build --cpu --dry-run", f"torch=={version}", cwd=tmp_path)
    assert ran.status == 0
    assert ran.result["downloads"][0].endswith(origin)
    assert ("python-too-new" in ran.kinds) == (version != "2.17")


def test_gentoo_bug_943981_is_refused_before_any_download(tmp_path):
    (tmp_path / "include").mkdir()
    (tmp_path / "include/pocketfft_hdronly.h").touch()  # Debian has no package of it.

    def build(cutlass, *more):
        include = provision_library("cutlass", f"=={cutlass}.*", print)
        return fatwood(
            "build torch==2.5.1 --arch 9.0 --system-libs --with minimal",
            *more,
            cwd=tmp_path,
            CMAKE_PREFIX_PATH=f"{include.parent}:{tmp_path}",
            FATWOOD_HOME=tmp_path / "home",
        )

    refused = build("3.5.1")
    assert (refused.status, refused.kinds[0]) == (3, "cutlass-version-mismatch")
    assert "Row broadcast" in str(refused.result["findings"][0]["evidence"])
    assert not any(tmp_path.glob("home/downloads/*/*")) and "Downloading" not in refused.stderr
    assert build("3.4.1", "--dry-run").status == 0
