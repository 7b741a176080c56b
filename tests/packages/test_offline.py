"""Builds without a network, and inside a package manager's own build."""

import json
import shlex
import shutil
from functools import partial

import pytest
from cli_runner import FATWOOD, fatwood
from packages.tools import answer_of, needs_rpm, output, rpmbuild, serving

from fatwood.build.sandbox import builders_jobs

MAKEFILE = """\
libtiny.so: tiny.o
\t$(CC) -shared $(LDFLAGS) -o $@ $^
install: libtiny.so
\tinstall -D libtiny.so $(DESTDIR)/opt/libtiny.so
"""
SPEC = """\
%global optflags -fPIC -DANSWER=7
%global build_ldflags -Wl,-soname,from-ldflags
Name: tiny
Version: 1
Release: 1
Summary: Tiny
License: MIT
%description
%install
%set_build_flags
export DESTDIR=%{buildroot}
cp %{_sourcedir}/Makefile %{_sourcedir}/tiny.c .
rm -f tiny.o
%{fatwood} run --json -- make install > %{_sourcedir}/result.json
%files
/opt/libtiny.so
"""


def snapshot(folder):
    return {path: path.lstat().st_mtime_ns for path in folder.rglob("*")}


@pytest.mark.slow
def test_what_was_fetched_builds_offline_from_a_home_that_is_only_read(tiny, target, tmp_path):
    (tiny / "pyproject.toml").write_text('[build-system]\nrequires = ["setuptools", "six"]\n')
    (tiny / "setup.py").write_text("import six\n" + (tiny / "setup.py").read_text())
    shutil.make_archive(tmp_path / "site/tiny", "gztar", tmp_path, "tiny")
    home, cache, temporary = (tmp_path / name for name in ("home", "cache", "temporary"))
    with serving(tmp_path / "site") as address:
        build = partial(
            fatwood, "build --cpu", f"{address}/tiny.tar.gz", "--python", target.python,
            cwd=tmp_path, FATWOOD_HOME=home, FATWOOD_CACHE=cache,
        )  # fmt: skip
        early = build("--offline")
        assert (early.status, early.kinds) == (3, ["not-fetched"])
        fetched = build("--fetch-only")
        assert (fetched.status, fetched.result["artifacts"]) == (0, [])
    temporary.mkdir()
    before = snapshot(home), snapshot(cache)
    sandbox = {"SANDBOX_ON": 1, "SANDBOX_WRITE": temporary, "TMPDIR": temporary}
    assert build("--offline", "--out", temporary, **sandbox).wheel.name.startswith("tiny-1.0+")
    assert (snapshot(home), snapshot(cache)) == before


def test_a_command_in_a_sandbox_writes_only_where_it_may(tiny, tmp_path):
    (temporary := tmp_path / "temporary").mkdir()
    cache = tmp_path / "cache"
    script = '$CC -c tiny.c && echo "$SANDBOX_PREDICT" > expected'
    ran = fatwood(
        "run", "--", "sh", "-c", script, cwd=tiny, FATWOOD_HOME=tmp_path / "home",
        FATWOOD_CACHE=cache, TMPDIR=temporary, SANDBOX_ON=1, SANDBOX_PREDICT="/own",
        SANDBOX_WRITE=f"{tiny}:{temporary}:{cache}",
    )  # fmt: skip
    assert ran.status == 0 and ran.compiled
    assert cache.exists() and not (tmp_path / "home").exists()
    assert (tiny / "expected").read_text().startswith("/own:/dev/nvidiactl:")


@needs_rpm
def test_a_spec_gets_its_flags_its_destdir_and_the_cache(tmp_path):
    (tmp_path / "Makefile").write_text(MAKEFILE)
    (tmp_path / "tiny.c").write_text("int answer(void) { return ANSWER; }\n")
    (tmp_path / "tiny.spec").write_text(SPEC)
    cached = []
    for _ in range(2):
        (rpm,) = rpmbuild(tmp_path / "tiny.spec", f"--define=fatwood {shlex.join(FATWOOD)}")
        cached.append(json.loads((tmp_path / "result.json").read_text())["steps"]["cached"])
    output("sh", "-c", 'rpm2cpio "$0" | cpio -id', rpm, cwd=tmp_path)
    assert answer_of(tmp_path / "opt/libtiny.so") == 7
    assert b"from-ldflags" in (tmp_path / "opt/libtiny.so").read_bytes()
    assert cached[0] == 0 < cached[1]


@pytest.mark.parametrize(
    ("variables", "jobs"),
    [
        ({"RPM_BUILD_NCPUS": "3"}, 3),
        ({"MAKEOPTS": "-j8 -l4 --jobs=2"}, 2),
        ({"DEB_BUILD_OPTIONS": "nocheck parallel=5"}, 5),
        ({"MAKEOPTS": "-j"}, None),
    ],
)
def test_the_builders_limit_on_jobs(variables, jobs):
    assert builders_jobs(variables) == jobs
