import contextlib
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from packaging.version import Version

from fatwood.build.settings import Settings, load_settings, parse_epoch
from fatwood.errors import InputError
from fatwood.machine.arch import Arch

KEYS = "python torch cuda cpu arch with without patch recipe env jobs memory exact manylinux out"


@pytest.fixture
def load(tmp_path):
    def load(flags=None, environ=None, file=None, name="fatwood.toml"):
        if file is not None:
            (tmp_path / name).write_bytes(file.encode())
        return load_settings(flags or {}, environ or {}, tmp_path)

    return load


def test_flags_that_were_not_given(load, tmp_path):
    flags = {"jobs": None, "with_": [], "exact": False}
    assert load(flags, {"FATWOOD_JOBS": ""}) == Settings(out=tmp_path / "dist")


def test_a_whole_file_saved_on_windows(load, tmp_path):
    text = """\ufeffformat = 1
        python = ["3.11", "3.12"]
        torch = "2.10"
        cuda = 12.8
        arch = [8.0, "H100"]
        with = "Head_64, alibi"
        without = ["dropout"]
        patch = "my fix.patch"
        recipe = ["/r.toml"]
        env = { A = "x=y", B = 1, C = "", D = 0 }
        jobs = 3
        memory = "6G"
        exact = true
        manylinux = true
        out = "wheels"
        install = true
    """
    assert load(file=text.replace("\n", "\r\n")) == Settings(
        python=("3.11", "3.12"),
        torch=("2.10",),
        cuda=Version("12.8"),
        arch=(Arch(8, 0), Arch(9, 0)),
        with_=("head-64", "alibi"),
        without=("dropout",),
        patch=(tmp_path / "my fix.patch",),
        recipe=(Path("/r.toml"),),
        env={"A": "x=y", "B": "1", "C": "", "D": "0"},
        jobs=3,
        memory_bytes=6 * 2**30,
        exact=True,
        manylinux=True,
        out=tmp_path / "wheels",
        install=True,
    )


def test_precedence(load):
    assert load(file="[tool.fatwood]\njobs = 1", name="pyproject.toml").jobs == 1
    assert load(file="jobs = 2").jobs == 2
    assert load(environ={"MAX_JOBS": "3"}).jobs == 3
    assert load({"env": ["MAX_JOBS=6"]}, {"MAX_JOBS": "3"}).jobs == 6
    assert load(environ={"MAX_JOBS": "3", "FATWOOD_JOBS": "4"}).jobs == 4
    assert load({"jobs": 5}, {"FATWOOD_JOBS": "4"}).jobs == 5


def test_variables(load):
    environ = {"FATWOOD_PYTHON": "/a b/python:3.12", "FATWOOD_ENV": "A='x y' B=1"}
    settings = load({"env": ["B=2"]}, environ | {"FATWOOD_EXACT": "0"}, "exact = true")
    assert settings.python == ("/a b/python", "3.12")
    assert (settings.env, settings.exact) == ({"A": "x y", "B": "2"}, False)


def test_torch_variables_count_only_where_torch_would_use_them(load):
    assert load(environ={"TORCH_CUDA_ARCH_LIST": "8.6"}, file="arch='all'").arch == (Arch(8, 6),)
    assert load({"arch": "ALL"}, {"TORCH_CUDA_ARCH_LIST": "junk"}).arch == "all"
    assert load({"cpu": True}, {"TORCH_CUDA_ARCH_LIST": "junk"}).arch == "native"
    assert load(environ={"MAX_JOBS": "auto"}).jobs is None


def test_a_flag_overrides_what_it_contradicts(load):
    assert load({"cpu": True}, file="cuda = '13'").cuda is None
    assert not load({"arch": "9.0"}, file="cpu = true").cpu
    assert load({"with": ["a"]}, file="without = ['a', 'b']").without == ("b",)


def test_a_broken_pyproject_that_is_not_ours_is_left_alone(load):
    assert load(file="[oops", name="pyproject.toml").jobs is None


@pytest.mark.parametrize(
    ("case", "expected"),
    [
        ({"flags": {"jobs": 0}}, "`--jobs` has a bad value"),
        ({"flags": {"memory": "6"}}, "with its unit"),
        ({"flags": {"cpu": True, "arch": "9.0"}}, "`--cpu` contradicts `--arch`"),
        ({"flags": {"cpu": True, "cuda": "13"}}, "`--cpu` contradicts `--cuda`"),
        ({"flags": {"with": ["a"], "without": ["a"]}}, "in both"),
        ({"flags": {"env": ["hunter2"]}}, "NAME=VALUE"),
        ({"environ": {"TORCH_CUDA_ARCH_LIST": "junk"}}, "from TORCH_CUDA_ARCH_LIST"),
        ({"environ": {"FATWOOD_EXACT": "maybe"}}, "FATWOOD_EXACT"),
        ({"environ": {"FATWOOD_ENV": "A='hunter2"}}, "FATWOOD_ENV"),
        ({"file": "torch = 2.10"}, "quoted"),
        ({"file": "jobs = true"}, "whole number"),
        ({"file": "env = { A = false }"}, "with text"),
        ({"file": "job = 1"}, "Did you mean `jobs`"),
        ({"file": "format = 2"}, "newer fatwood"),
    ],
)
def test_errors(load, case, expected):
    with pytest.raises(InputError) as caught:
        load(**case)
    assert expected in repr(caught.value.findings)
    assert "hunter2" not in repr(caught.value.findings)


def test_a_prefix_has_one_root(load):
    assert str(load({"prefix": "//usr//local/"}).prefix) == "/usr/local"


def test_the_epoch_is_one_that_every_format_can_hold():
    assert [parse_epoch({"SOURCE_DATE_EPOCH": text}) for text in ("", "0", "17")] == [None, 0, 17]
    for text in ("9" * 19, str(2**32), "-1", "today"):
        with pytest.raises(InputError):
            parse_epoch({"SOURCE_DATE_EPOCH": text})


scalars = st.text() | st.integers() | st.floats() | st.booleans()


@given(
    flags=st.dictionaries(
        st.sampled_from(KEYS.split()),
        scalars | st.lists(scalars) | st.dictionaries(st.text(), scalars),
        max_size=2,
    ),
    environ=st.dictionaries(
        st.sampled_from([f"FATWOOD_{key}" for key in KEYS.upper().split()]), st.text(), max_size=1
    ),
)
def test_any_values_are_read_or_refused(tmp_path_factory, flags, environ):
    with contextlib.suppress(InputError):
        assert load_settings(flags, environ, tmp_path_factory.getbasetemp()).out.is_absolute()
