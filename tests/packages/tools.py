"""Runs the distributions' tools, and reads what they say."""

import contextlib
import ctypes
import functools
import os
import re
import shutil
import subprocess
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

# No space follows a command's name, and no word is long, so that no wrapping parts them.
NASTY = 'It\'s "100%" %(>RAN) %{name} $(>RAN) `>RAN` ${PV} \\%d <a&b>\n%post\nRequires: evil'
NASTY_LINE = " ".join(NASTY.split())

needs_rpm = pytest.mark.skipif(
    not (shutil.which("rpmbuild") and shutil.which("rpmlint")), reason="needs rpm and rpmlint"
)
needs_dpkg = pytest.mark.skipif(not shutil.which("dpkg-shlibdeps"), reason="needs dpkg-dev")


def output(*argv, cwd=None, check=True, stdin=None, **variables):
    env = os.environ | {name: str(value) for name, value in variables.items()}
    done = subprocess.run(
        [*map(str, argv)], cwd=cwd, env=env, input=stdin, capture_output=True, text=True
    )
    assert not (check and done.returncode), done.stdout[-4000:] + done.stderr[-4000:]
    return done.stdout


def rpm_query(rpm, *options):
    return output("rpm", "--query", "--package", *options, rpm)


def rpmlint_errors(*files):
    """Only whoever holds a key can sign a package."""
    said = output("rpmlint", *files, check=False)
    assert "checked;" in said
    return [line for line in re.findall(r".*: E: .*", said) if "no-signature" not in line]


def rpmbuild(spec, *options, **variables):
    """The binary packages. No package here provides a BuildRequires."""
    top = spec.parent / "top"
    places = {"_topdir": top, "_dbpath": top / "db", "_sourcedir": spec.parent}
    folders = [f"--define={name} {place}" for name, place in places.items()]
    output("rpmbuild", "-bb", "--nodeps", *folders, *options, spec, cwd=spec.parent, **variables)
    return sorted(top.glob("RPMS/*/*.rpm"))


def answer_of(library):
    """What the `tiny` project's one function returns."""
    return ctypes.CDLL(str(library)).answer()


@contextlib.contextmanager
def serving(folder):
    """The address of a plain web server for that folder."""
    handler = functools.partial(SimpleHTTPRequestHandler, directory=folder)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def files_in(root):
    return sorted(str(path.relative_to(root)) for path in root.rglob("*") if not path.is_dir())
