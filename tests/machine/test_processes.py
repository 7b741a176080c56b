import contextlib
import subprocess
import sys
import time

import psutil
import pytest

from fatwood.processes import run, started

# Prints the id of a grandchild in a session of its own, as ninja's commands have.
SPAWNER = (
    "import subprocess; p = subprocess.Popen(['sleep', '120'], start_new_session=True);"
    "print(p.pid, flush=True); p.wait()"
)


def ends(process):
    """An orphan stays a zombie where nothing reaps it, as in many containers."""
    with contextlib.suppress(psutil.NoSuchProcess):
        for _ in range(3000):
            if process.status() == psutil.STATUS_ZOMBIE:
                return True
            time.sleep(0.01)
        return False
    return True


def test_run_passes_text_and_decodes_any_bytes(tmp_path):
    script = r'cat; printf "$1 $NAME $PWD\377" >&2; exit 3'
    done = run(["/bin/sh", "-c", script, "-", "a;b"], cwd=tmp_path, env={"NAME": "x"}, stdin="é")
    assert (done.returncode, done.stdout, done.stderr) == (3, "é", f"a;b x {tmp_path}\ufffd")


def test_a_timeout_ends_the_command():
    with pytest.raises(subprocess.TimeoutExpired):
        run(["sleep", "120"], timeout_seconds=0.05)


def test_leaving_the_block_kills_the_whole_tree():
    with started([sys.executable, "-c", SPAWNER], stdout=subprocess.PIPE) as child:
        grandchild = psutil.Process(int(child.stdout.readline()))
    assert ends(grandchild)


def test_no_child_survives_kill_9():
    script = (
        "import sys; from fatwood.processes import started\n"
        f"with started([sys.executable, '-c', {SPAWNER!r}]) as child: child.wait()"
    )
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as parent:
        grandchild = psutil.Process(int(parent.stdout.readline()))
        parent.kill()
    assert ends(grandchild)


def test_a_slow_reader_gets_all_its_input():
    assert run(["sh", "-c", "sleep 0.3; wc -c"], stdin="x" * 10**6).stdout.strip() == "1000000"
