"""`--cluster` with a real Dask scheduler and real workers, on loopback."""

import contextlib
import json
import shutil
import signal
import subprocess
from pathlib import Path

import psutil
import pytest
from cli_runner import fatwood, finish, start, wait_for_child
from loopback import dask_scheduler, dask_worker, wait_until

import fatwood as package
from fatwood.engine.costs import Costs
from fatwood.engine.steps import Step, Tool
from fatwood.engine.store import Store
from fatwood.folders import home_folder

SLOW = '#include <regex>\nint main() { return 6 + std::regex_match("aa", std::regex("a+")); }\n'
QUICK = '#include <stdio.h>\n#include "value.h"\nint main() { puts(__FILE__); return VALUE; }\n'
# With no plain function to name the module after, nvcc takes the random seed.
TEMPLATES = """
template <int N> __global__ void scale(float* x) { x[threadIdx.x] *= N; }
template <int N> void launch(float* x) { scale<N><<<1, 1>>>(x); }
template void launch<2>(float*);
"""
ONE_THREAD = ("--nthreads", "1", "--no-nanny")


@pytest.fixture(scope="module")
def projects(tmp_path_factory):
    return tmp_path_factory.mktemp("projects")


@pytest.fixture
def project(projects, tmp_path, monkeypatch):
    monkeypatch.setenv("FATWOOD_CACHE", str(tmp_path / "cache"))
    (folder := projects / tmp_path.name).mkdir()
    texts = {"slow.cpp": SLOW, "a.c": QUICK, "b.cpp": QUICK, "value.h": "#define VALUE 3\n"}
    for name, text in texts.items():
        (folder / name).write_text(text)
    return folder


class Cluster:
    def __init__(self, stack, folder, **options):
        self._stack, self.folder = stack, folder
        self.address, self.scheduler = stack.enter_context(
            dask_scheduler(folder / "scheduler", **options)
        )

    def add(self, name, *options, hidden=(), **env):
        """Unless told otherwise, all workers keep their tools in one place, which saves time."""
        env.setdefault("FATWOOD_HOME", str(self.folder.parent / "workers"))
        home = self.folder / name
        worker = dask_worker(self.address, home, *ONE_THREAD, *options, hidden=hidden, env=env)
        return self._stack.enter_context(worker)

    def start(self, script, cwd, *options, **env):
        options = options if "--python" in options else ("--cpu", *options)
        arguments = ("--cluster", self.address, *options, "--", "sh", "-c", script)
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


@pytest.fixture(scope="module")
def blind(tmp_path_factory, projects):
    """A cluster of one worker, which sees no project, compiler or fatwood where it can be so."""
    system = map(Path, ("/usr/include", "/usr/lib/gcc", "/usr/local/cuda"))
    hidden = hideable(projects, Path(package.__file__).parent, home_folder(), *system)
    with contextlib.ExitStack() as stack:
        cluster = Cluster(stack, tmp_path_factory.mktemp("blind"))
        cluster.worker = cluster.add("w", hidden=hidden, FATWOOD_HOME="")
        yield cluster


def predict(project, cache, source, *steps, peak_bytes=2**28):
    """Each step is then taken to need five seconds."""
    costs = Costs(Store(cache), str(project), ())
    for tool, variant in steps:
        costs.learn(str(project / source), Step(tool, (), variant), 5, peak_bytes, {})
    costs.save()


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


def test_a_worker_needs_nothing_and_makes_the_same_objects(blind, project, tmp_path):
    script = "gcc -O2 -pipe -march=native -c a.c && g++ -O2 -c b.cpp && g++ b.o -o b"
    subprocess.run(script, shell=True, cwd=project, check=True)
    expected = {name: (project / name).read_bytes() for name in ("a.o", "b.o", "b")}
    ran = blind.run(script, project)
    assert (ran.result["steps"]["remote"], ran.kinds) == (2, [])
    assert {name: (project / name).read_bytes() for name in expected} == expected

    tools = sorted(blind.folder.glob("w/.local/share/fatwood/toolchains/received/*"))
    largest = max(tools, key=lambda tool: tool.stat().st_size)
    largest.write_bytes(b"damaged")
    stamps = {tool: tool.stat().st_mtime_ns for tool in tools if tool != largest}
    ran = blind.run(script, project, FATWOOD_CACHE=tmp_path / "second")
    assert (ran.result["steps"]["remote"], ran.kinds) == (2, [])
    assert largest.stat().st_size > 2**20
    assert {tool: tool.stat().st_mtime_ns for tool in stamps} == stamps


def test_errors_are_those_of_this_machine_and_blame_no_worker(blind, project):
    (project / "b.cpp").write_text("int main() { return absent; }\n")
    ran = finish(blind.start("g++ -c b.cpp", project))
    assert (ran.status, ran.kinds) == (1, [])
    assert "return absent;" in ran.stderr


def test_this_machine_compiles_while_the_workers_are_busy(blind, project):
    script = "g++ -c slow.cpp & while [ ! -e go ]; do sleep 0.05; done; gcc -c a.c && wait"
    build = blind.start(script, project)
    compiler = wait_for_child(blind.worker, "cc1plus")
    compiler.suspend()
    (project / "go").touch()
    wait_until((project / "a.o").exists, "the second object")
    compiler.resume()
    assert finish(build).result["steps"]["remote"] == 1


def test_a_killed_worker_and_then_a_killed_scheduler(cluster, project, tmp_path):
    first = cluster.add("first")
    build = cluster.start("g++ -c slow.cpp", project)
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
    assert subprocess.run("g++ slow.o && ./a.out", shell=True, cwd=project).returncode == 7
    wait_until(lambda: has_ended(compiler), "the second worker's compiler to end")


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_remote_work_ends_with_fatwood(blind, project, how):
    build = blind.start("g++ -c slow.cpp", project, HIDDEN_TOKEN="hunter2")
    compiler = wait_for_child(blind.worker, "cc1plus")
    compiler.suspend()  # So it cannot end by itself.
    assert "hunter2" not in f"{compiler.environ()}"
    assert not [one for one in psutil.Process(build.pid).net_connections() if not one.raddr]
    build.send_signal(how)
    _, stderr = build.communicate()
    assert build.returncode == (130 if how == signal.SIGINT else -how)
    assert "Traceback" not in stderr
    wait_until(lambda: has_ended(compiler), "the compiler to end")


def test_a_step_that_runs_out_of_memory_moves_to_a_larger_worker(cluster, project, tmp_path):
    predict(project, tmp_path / "cache", "slow.cpp", (Tool.AS_WRITTEN, ""), peak_bytes=2**20)
    small = cluster.add("small", "--memory-limit", "200MiB")
    build = cluster.start("g++ -c slow.cpp", project, "--memory", "250M")
    compiler = wait_for_child(small, "cc1plus")
    compiler.suspend()
    cluster.add("large", "--resources", "memory=2e9")
    compiler.resume()
    assert finish(build).status == 0
    assert workers_of(tmp_path)[0] == "small"
    assert workers_of(tmp_path)[-1] == "large"


def test_no_worker_and_then_one_that_cannot_keep_the_toolchain(cluster, project):
    assert cluster.run("gcc -O1 -c a.c", project).kinds == ["cluster-empty"]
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


@pytest.mark.parametrize("address", ["http://head:1", "head:99999", "tcp://me:hunter2@head:1"])
def test_bad_addresses(project, address):
    ran = fatwood("run", "--cpu", "--cluster", address, "--", "true", cwd=project)
    assert (ran.status, ran.kinds) == (2, ["bad-setting"])
    assert "hunter2" not in f"{ran}"


@pytest.mark.slow
def test_a_cuda_object_has_the_same_bytes(blind, project, target, toolchain, tmp_path):
    (project / "k.cu").write_text(TEMPLATES)
    predict(project, tmp_path / "cache", "k.cu", (Tool.CICC, "compute_90"), (Tool.PTXAS, "sm_90"))
    options, fixed = ("--python", target.python, "--arch=9.0"), {"SOURCE_DATE_EPOCH": 10**9}
    ran = blind.run("nvcc -O2 -c k.cu", project, *options, **fixed)
    assert ran.result["steps"]["remote"] == 4  # cudafe++, cicc, ptxas and the host compile
    remote = (project / "k.o").rename(project / "remote.o")
    here = ("--", "nvcc", "-O2", "-c", "k.cu")
    fatwood("run", *options, *here, cwd=project, FATWOOD_CACHE=tmp_path / "here", **fixed)
    assert remote.read_bytes() == (project / "k.o").read_bytes()
