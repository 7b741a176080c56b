import os

import pytest

from fatwood.artifacts.cudnn import bundle_cudnn, find_cudnn
from fatwood.errors import RefusedError

PARTS = [
    "graph",
    "ops",
    "cnn",
    "adv",
    "heuristic",
    "engines_precompiled",
    "engines_runtime_compiled",
    "later",
]


@pytest.fixture
def system(tmp_path):
    """As NVIDIA's Debian packages lay it out, beside an older cuDNN."""
    lib, etc = tmp_path / "lib", tmp_path / "alternatives"
    lib.mkdir()
    etc.mkdir()
    for name in ("libcudnn", *(f"libcudnn_{part}" for part in PARTS)):
        (lib / f"{name}.so.9.5.1").write_text(name)
        (lib / f"{name}.so.9").symlink_to(f"{name}.so.9.5.1")
    (etc / "libcudnn_so").symlink_to(lib / "libcudnn.so.9")
    (lib / "libcudnn.so").symlink_to(etc / "libcudnn_so")
    (lib / "libcudnn_ops.so").symlink_to("libcudnn_ops.so.9")
    (lib / "libcudnn_static.a").touch()
    (lib / "libcudnn.so.8").touch()
    return lib


def test_sub_libraries_and_chains_of_links_are_bundled(system, tmp_path):
    into = tmp_path / "libtorch"
    into.mkdir()
    bundle_cudnn(find_cudnn([tmp_path / "absent", system]), into)
    system.rename(tmp_path / "gone")
    assert sum(not path.is_symlink() for path in into.iterdir()) == 1 + len(PARTS)
    assert (into / "libcudnn.so").read_text() == "libcudnn"
    assert os.readlink(into / "libcudnn_ops.so") == "libcudnn_ops.so.9"
    assert os.readlink(into / "libcudnn_ops.so.9") == "libcudnn_ops.so.9.5.1"
    assert (into / "libcudnn_later.so.9").is_file()
    assert not (into / "libcudnn.so.8").exists()


def test_a_missing_or_partial_cudnn_is_refused(system, tmp_path):
    with pytest.raises(RefusedError, match=r"no libcudnn\.so\.10"):
        find_cudnn([system], 10)
    (system / "libcudnn_graph.so.9.5.1").unlink()
    with pytest.raises(RefusedError, match=r"lacks libcudnn_graph\.so\.9"):
        find_cudnn([system])
