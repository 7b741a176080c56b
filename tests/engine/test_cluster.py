"""`--cluster` with a real Dask scheduler and real workers, on loopback."""

import contextlib
import json
import shutil
import signal
import subprocess
from functools import partial
from pathlib import Path

import psutil
import pytest
from cli_runner import PROJECTS, fatwood, finish, start, wait_for_child
from loopback import HOST, dask_scheduler, dask_worker, free_ports, wait_until

import fatwood as package
from fatwood.engine.costs import Costs
from fatwood.engine.steps import Step, Tool
from fatwood.engine.store import Store

SLOW = "#include <regex>\nbool f(const char* s) { return std::regex_match(s, std::regex(s)); }\n"
QUICK = '#include <stdio.h>\n#include "value.h"\nint main() { puts(__FILE__); return VALUE; }\n'
ONE_THREAD = ("--nthreads", "1", "--no-nanny")


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.setenv("FATWOOD_CACHE", str(tmp_path / "cache"))
    (folder := tmp_path / "project").mkdir()
    texts = {"slow.cpp": SLOW, "a.c": QUICK, "b.cpp": QUICK, "value.h": "#define VALUE 3\n"}
    for name, text in texts.items():
        (folder / name).write_text(text)
    return folder


class Cluster:
    def __init__(self, stack, folder, **options):
        self._stack, self._folder = stack, folder
        self.address, self.scheduler = stack.enter_context(
            dask_scheduler(folder / "scheduler", **options)
        )

    def add(self, name, *options, hidden=(), **env):
        """Unless told otherwise, all workers keep their tools in one place, which saves time."""
        env.setdefault("FATWOOD_HOME", str(self._folder.parent / "workers"))
        home = self._folder / name
        worker = dask_worker(self.address, home, *ONE_THREAD, *options, hidden=hidden, env=env)
        return self._stack.enter_context(worker)

    def start(self, script, cwd, *options, **env):
        arguments = ("--cpu", "--cluster", self.address, *options, "--", "sh", "-c", script)
        return start("run", *arguments, cwd=cwd, **env)

    def run(self, *arguments, **env):
        ran = finish(self.start(*arguments, **env))
        assert ran.status == 0, ran
        return ran


@pytest.fixture
def stack():
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def cluster(stack, tmp_path):
    return Cluster(stack, tmp_path)


def workers_of(tmp_path):
    """Where each try of the last compile ran."""
    history = json.loads((tmp_path / "cache/fatwood-logs/last-build.json").read_text())
    return [run["worker"] for run in history["steps"][-1]["runs"]]


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def hideable(*folders):
    hiding = ["unshare", "--user", "--map-root-user", "--mount", "true"]
    works = shutil.which("unshare") and not subprocess.run(hiding, check=False).returncode
    return [folder for folder in folders if works and folder.is_dir()]


def test_a_worker_needs_nothing_and_makes_the_same_objects(cluster, project, tmp_path):
    own = Path(package.__file__).parent
    hidden = hideable(project, own, Path("/usr/include"), Path("/usr/lib/gcc"))
    cluster.add("w", hidden=hidden, FATWOOD_HOME="")
    script = "gcc -O2 -pipe -march=native -c a.c && g++ -O2 -c b.cpp && g++ b.o -o b"
    subprocess.run(script, shell=True, cwd=project, check=True)
    expected = {name: (project / name).read_bytes() for name in ("a.o", "b.o", "b")}
    ran = cluster.run(script, project)
    assert (ran.result["steps"]["remote"], ran.kinds) == (2, [])
    assert {name: (project / name).read_bytes() for name in expected} == expected

    tools = sorted(tmp_path.glob("w/.local/share/fatwood/toolchains/received/*"))
    largest = max(tools, key=lambda tool: tool.stat().st_size)
    largest.write_bytes(b"damaged")
    stamps = {tool: tool.stat().st_mtime_ns for tool in tools if tool != largest}
    ran = cluster.run(script, project, FATWOOD_CACHE=tmp_path / "second")
    assert (ran.result["steps"]["remote"], ran.kinds) == (2, [])
    assert largest.stat().st_size > 2**20
    assert {tool: tool.stat().st_mtime_ns for tool in stamps} == stamps


def test_errors_are_those_of_this_machine_and_blame_no_worker(cluster, project):
    cluster.add("w")
    (project / "b.cpp").write_text("int main() { return absent; }\n")
    ran = finish(cluster.start("g++ -c b.cpp", project))
    assert (ran.status, ran.kinds) == (1, [])
    assert "return absent;" in ran.stderr


def test_a_killed_worker_and_then_a_killed_scheduler(cluster, project, tmp_path):
    first = cluster.add("first")
    build = cluster.start("g++ -O2 -c slow.cpp", project)
    compiler = wait_for_child(first, "cc1plus")
    compiler.suspend()
    second = cluster.add("second")
    first.kill()
    wait_until(lambda: has_ended(compiler), "the first worker's compiler to end")
    compiler = wait_for_child(second, "cc1plus")
    compiler.suspend()
    cluster.scheduler.kill()
    ran = finish(build)
    assert ran.status == 0
    assert {"worker-lost", "cluster-lost"} <= set(ran.kinds)
    assert workers_of(tmp_path) == ["first", "second", ""]
    assert (project / "slow.o").stat().st_size > 10_000
    wait_until(lambda: has_ended(compiler), "the second worker's compiler to end")


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_remote_work_ends_with_fatwood(cluster, project, how):
    worker = cluster.add("w")
    build = cluster.start("g++ -O2 -c slow.cpp", project)
    compiler = wait_for_child(worker, "cc1plus")
    compiler.suspend()  # So it cannot end by itself.
    assert not [one for one in psutil.Process(build.pid).net_connections() if not one.raddr]
    build.send_signal(how)
    _, stderr = build.communicate()
    assert build.returncode == (130 if how == signal.SIGINT else -how)
    assert "Traceback" not in stderr
    wait_until(lambda: has_ended(compiler), "the compiler to end")


def test_a_step_that_runs_out_of_memory_moves_to_a_larger_worker(cluster, project, tmp_path):
    costs = Costs(Store(tmp_path / "cache"), str(project), ())
    costs.learn(str(project / "slow.cpp"), Step(Tool.AS_WRITTEN, ()), 5, 2**20, {})
    costs.save()  # So it is taken to be small.
    small = cluster.add("small", "--memory-limit", "200MiB")
    build = cluster.start("g++ -O2 -c slow.cpp", project, "--memory", "250M")
    compiler = wait_for_child(small, "cc1plus")
    compiler.suspend()
    cluster.add("large", "--resources", "memory=2e9")
    compiler.resume()
    assert finish(build).status == 0
    assert workers_of(tmp_path)[0] == "small"
    assert workers_of(tmp_path)[-1] == "large"


def test_a_worker_that_cannot_keep_the_toolchain_is_left_out(cluster, project):
    cluster.add("broken", FATWOOD_HOME=str(project / "value.h"))
    ran = cluster.run("gcc -c a.c && g++ -c b.cpp", project)
    assert (ran.kinds, ran.result["steps"]["remote"]) == (["worker-left-out"], 0)
    assert "broken" in ran.result["findings"][0]["summary"]
    assert ran.result["steps"]["retried"] == 0


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl")
def test_tls(stack, project, tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    making = ["openssl", "req", "-x509", "-newkey", "ed25519", "-nodes", "-subj", "/CN=test"]
    subprocess.run([*making, "-keyout", key, "-out", certificate], check=True, capture_output=True)
    tls = {"DASK_DISTRIBUTED__COMM__TLS__CA_FILE": str(certificate)}
    for role in ("SCHEDULER", "WORKER", "CLIENT"):
        tls[f"DASK_DISTRIBUTED__COMM__TLS__{role}__CERT"] = str(certificate)
        tls[f"DASK_DISTRIBUTED__COMM__TLS__{role}__KEY"] = str(key)
    cluster = Cluster(stack, tmp_path, protocol="tls", env=tls)
    cluster.add("w", **tls)
    assert cluster.run("gcc -c a.c", project, **tls).result["steps"]["remote"] == 1
    assert cluster.run("g++ -c b.cpp", project).kinds == ["cluster-unreachable"]


def test_no_scheduler_or_no_worker(cluster, project):
    assert cluster.run("gcc -c a.c", project).kinds == ["cluster-empty"]
    cluster.address = f"{HOST}:{free_ports(1)[0]}"
    assert cluster.run("g++ -c b.cpp", project).kinds == ["cluster-unreachable"]


@pytest.mark.parametrize("address", ["http://head:1", "head:99999", "tcp://me:hunter2@head:1"])
def test_bad_addresses(project, address):
    ran = fatwood("run", "--cpu", "--cluster", address, "--", "true", cwd=project)
    assert (ran.status, ran.kinds) == (2, ["bad-setting"])
    assert "hunter2" not in f"{ran}"


@pytest.mark.slow
def test_a_cuda_wheel_has_the_same_bytes(cluster, target, toolchain, tmp_path):
    hidden = hideable(PROJECTS, target.torch.root, *toolchain.folders)
    cluster.add("w", "--nthreads", "4", hidden=hidden)
    build = partial(fatwood, "build", PROJECTS / "plain", "--python", target.python, cwd=tmp_path)
    remote, local = (
        build("--arch=9.0", f"--out={name}", *more, FATWOOD_CACHE=name, SOURCE_DATE_EPOCH=10**9)
        for name, *more in (("a", "--cluster", cluster.address), ("b",))
    )
    assert remote.wheel.read_bytes() == local.wheel.read_bytes()
    assert remote.result["steps"]["remote"] >= 4
    assert not {"worker-left-out", "step-not-sent"} & set(remote.kinds)
