"""Repositories that a recipe pins, as an sdist leaves them out."""

import shutil

import pytest
from recipes.projects import commit, files_in, git, write

from fatwood.errors import RefusedError
from fatwood.recipes.git import is_cloned
from fatwood.recipes.schema import Submodule
from fatwood.recipes.submodules import add_submodules


@pytest.fixture
def pinned(tmp_path):
    library = commit(tmp_path / "library", {"include/l.h": "pinned"})
    head = git(library, "rev-parse", "HEAD")
    commit(library, {"include/l.h": "later"})
    return Submodule(path="third_party/l", git=library.as_uri(), commit=head, reason="Left out")


def test_the_pinned_commit_is_fetched_once(pinned, tmp_path):
    assert not is_cloned(pinned.git, pinned.commit)
    add_submodules(tmp_path / "first", [pinned], print)
    assert is_cloned(pinned.git, pinned.commit)
    shutil.rmtree(tmp_path / "library")
    (tmp_path / "second/third_party/l").mkdir(parents=True)
    add_submodules(tmp_path / "second", [pinned], pytest.fail)
    assert (tmp_path / "second/third_party/l/include/l.h").read_text() == "pinned"
    assert not (tmp_path / "second/third_party/l/.git").exists()


def test_a_source_keeps_its_own_copy(pinned, tmp_path):
    project = write(tmp_path / "project", {"third_party/l/own.h": ""})
    add_submodules(project, [pinned], pytest.fail)
    assert files_in(project) == {"third_party/l/own.h"}


def test_nothing_is_written_through_a_link(pinned, tmp_path):
    for name in ("project", "outside"):
        (tmp_path / name).mkdir()
    (tmp_path / "project/third_party").symlink_to(tmp_path / "outside")
    with pytest.raises(RefusedError, match="leads it out"):
        add_submodules(tmp_path / "project", [pinned], pytest.fail)
    assert not any((tmp_path / "outside").iterdir())
