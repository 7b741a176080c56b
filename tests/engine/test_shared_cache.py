"""`--shared-cache` with a folder, a web server and a real S3 server, on loopback."""

import contextlib
import functools
import http.server
import shutil
import socket
import subprocess
import threading
from pathlib import Path

import pytest
from cli_runner import PROJECTS, fatwood, finish, start
from loopback import BUCKET, HOST, S3_KEY, S3_SECRET, free_ports, s3_server

SCRIPT = "g++ -c a.cpp && g++ -c b.cpp && g++ a.o b.o -o main"
STEPS = 4  # that can be cached


@pytest.fixture(autouse=True)
def _no_metadata_service(monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")


@pytest.fixture
def run(tmp_path):
    """Builds as the named user, who has a cache of their own. Gives what was compiled."""
    (tmp_path / "a.cpp").write_text("int b(); int main() { return b(); }\n")
    (tmp_path / "b.cpp").write_text("int b() { return 7; }\n")

    def run(user, *options, expected=7, **env):
        arguments = ("--cpu", *options, "--", "sh", "-c", SCRIPT)
        ran = fatwood("run", *arguments, cwd=tmp_path, FATWOOD_CACHE=tmp_path / user, **env)
        assert ran.status == 0, ran
        assert subprocess.run(tmp_path / "main", check=False).returncode == expected
        return ran

    return run


def compiled(ran):
    return ran.compiled - 1


def files_in(folder):
    return sorted(path for path in folder.rglob("*") if path.is_file())


@contextlib.contextmanager
def web_server(handler):
    with http.server.ThreadingHTTPServer((HOST, 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"{HOST}:{server.server_port}"
        server.shutdown()


def test_a_folder_is_written_only_when_asked_and_serves_others_over_http_too(run, tmp_path):
    shared = ("--shared-cache", tmp_path / "shared folder")
    assert run("ann", *shared).kinds == ["shared-cache-missed"]
    assert not shared[1].exists()
    assert compiled(run("ann", *shared, "--shared-cache-write")) == 0  # from her own cache
    files = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with web_server(files) as place:
        ran = run("bob", "--shared-cache", f"http://me:hunter2@{place}/shared%20folder/")
    assert (compiled(ran), ran.kinds) == (0, [])
    assert compiled(run("bob")) == 0
    before = files_in(shared[1])
    (tmp_path / "b.cpp").write_text("int b() { return 8; }\n")
    assert compiled(run("cat", *shared, expected=8)) == STEPS / 2
    assert files_in(shared[1]) == before


@pytest.mark.parametrize("damages_headers", [False, True])
def test_damaged_entries_are_rebuilt_and_replaced(run, tmp_path, damages_headers):
    shared = ("--shared-cache", tmp_path / "shared")
    run("ann", *shared, "--shared-cache-write")
    for path in files_in(shared[1]):
        if (path.suffix == ".head") == damages_headers:
            data = bytearray(path.read_bytes())
            data[-20] ^= 0xFF
            path.write_bytes(data)
    ran = run("bob", *shared, "--shared-cache-write")
    assert compiled(ran) > 0
    assert ran.kinds == ["shared-cache-damaged"]
    assert compiled(run("cat", *shared)) == 0


class Failing(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_error(500)


def test_a_store_that_does_not_work_costs_only_a_warning(tmp_path):
    (tmp_path / "a.c").write_text("int a;\n")

    def build(name, url, **env):
        arguments = ("--cpu", "--shared-cache", url, "--", "gcc", "-c", "a.c", "-o", f"{name}.o")
        return start("run", *arguments, cwd=tmp_path, FATWOOD_CACHE=tmp_path / name, **env)

    with socket.create_server((HOST, 0)) as server, web_server(Failing) as failing:
        refusing, silent = f"{HOST}:{free_ports(1)[0]}", f"{HOST}:{server.getsockname()[1]}"
        places = {"refuses": refusing, "hangs": silent, "fails": failing}
        builds = [build(name, f"http://me:hunter2@{at}/cache") for name, at in places.items()]
        keys = {"AWS_ACCESS_KEY_ID": S3_KEY, "AWS_SECRET_ACCESS_KEY": "hunter2"}
        builds.append(build("s3", "s3://bucket/a", AWS_ENDPOINT_URL=f"http://{refusing}", **keys))
        results = [*map(finish, builds)]
    for ran in results:
        assert (ran.status, ran.compiled, ran.kinds) == (0, 2, ["shared-cache-unavailable"])
        assert "hunter2" not in f"{ran}"


def test_a_folder_that_cannot_be_written(run, tmp_path):
    (tmp_path / "shared").mkdir()
    (tmp_path / "shared/fatwood-store-1").symlink_to("absent")
    ran = run("ann", "--shared-cache", "shared", "--shared-cache-write")
    assert ran.kinds == ["shared-cache-unwritable"]


@pytest.mark.parametrize(
    "options",
    [
        ["--shared-cache-write"],
        ["--shared-cache", "nowhere://cache"],
        ["--shared-cache", "s3://me:hunter2@bucket/cache"],
        ["--shared-cache", f"http://{HOST}:1/cache?token=hunter2"],
        ["--shared-cache", f"http://me:hunter2@{HOST}:1/cache", "--shared-cache-write"],
    ],
)
def test_bad_requests(tmp_path, options):
    ran = fatwood("run", "--cpu", *options, "--", "true", cwd=tmp_path)
    assert ran.status == 2
    assert "hunter2" not in f"{ran}"


@pytest.mark.slow
def test_s3(run, tmp_path):
    shared = ("--shared-cache", f"s3://{BUCKET}/fatwood")
    with s3_server(tmp_path / "s3") as env:
        first = run("ann", *shared, "--shared-cache-write", **env)
        second = run("bob", *shared, **env)
        refused = run("cat", *shared, **env | {"AWS_SECRET_ACCESS_KEY": f"{S3_SECRET}-wrong"})
    assert (first.kinds, second.kinds) == ([], []), (first, second)
    assert [compiled(ran) for ran in (first, second, refused)] == [STEPS, 0, STEPS]
    assert refused.kinds == ["shared-cache-unavailable"]
    assert not any(one in f"{first}{second}{refused}" for one in (S3_KEY, S3_SECRET))


@pytest.mark.slow
def test_a_wheel_serves_a_user_with_other_folders(target, toolchain, tmp_path):
    def build(user, *options, edit=lambda project: None):
        home = tmp_path / user
        edit(project := shutil.copytree(PROJECTS / "plain", home / "project"))
        subprocess.run([target.python, "-m", "venv", "--without-pip", home / "venv"], check=True)
        (site,) = home.glob("venv/lib/*/site-packages")
        for package in target.torch.root.parent.iterdir():
            (site / package.name).symlink_to(package)
        options += ("--python", "venv", "--arch", "9.0", "--shared-cache", tmp_path / "shared")
        own = {"FATWOOD_CACHE": home / "cache", "TMPDIR": home, "USER": user}
        return fatwood("build", project, *options, cwd=home, **own)

    def raise_base(project: Path):
        (project / "include/base.h").write_text("#define BASE 41\n")

    first, second = build("ann", "--shared-cache-write"), build("bob")
    assert "unchanged since it was last built" in second.stderr
    assert second.wheel.read_bytes() == first.wheel.read_bytes()
    edited = build("cat", edit=raise_base)
    assert edited.compiled == 2 + 2  # host.cpp's steps, and the links
