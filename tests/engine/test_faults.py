"""A troubled build ends in the right library or the true cause, and the next one succeeds."""

import os
import shlex
import signal
import time

import pytest
from cli_runner import FATWOOD, finish
from faults import ANSWER, SmallDisk, Tiny
from in_process import fatwood as fatwood_in_process

needs_mounts = pytest.mark.skipif(not SmallDisk.is_possible(), reason="needs user namespaces")
ODD = "a \"b' é$x\\ 日"


@pytest.fixture
def tiny(tmp_path):
    return Tiny(tmp_path / "project", tmp_path / "cache").write()


def assert_fails_once(tiny, ran, kind, **env):
    assert (ran.status, ran.kinds[0]) == (1, kind), ran
    assert tiny.answer(tiny.build(**env)) == ANSWER


@needs_mounts
def test_a_disk_that_fills_up(tiny):
    with SmallDisk(tiny.cache, "1g") as disk:
        inside = disk.entered(tiny.folder)
        ran = tiny.build(under=inside, TROUBLE=disk.filling(but_kib=12))
        assert "fatwood cache clear" in ran.stderr
        disk.remount("size=1g")
        assert_fails_once(tiny, ran, "disk-full", under=inside)


@needs_mounts
def test_what_a_tool_cut_short_on_a_full_disk_is_not_cached(tiny):
    """As ptxas does, this compiler leaves an empty file and exits 0. The store still has room."""
    with SmallDisk(tiny.cache / "fatwood-work", "1g") as disk:
        cut_short = f'{disk.filling()}; for last; do :; done; : > "$last"; exit 0'
        env = tiny.compiler(f'case "$FULL $*" in 1*fatwood-output.o) {cut_short};; esac')
        env["under"] = disk.entered(tiny.folder)
        ran = tiny.build(**env, FULL="1")
        disk.remount("size=1g")
        assert_fails_once(tiny, ran, "disk-full", **env)


@needs_mounts
def test_a_read_only_cache(tiny, tmp_path):
    with SmallDisk(tiny.cache, "1g") as disk:
        disk.remount("ro")
        ran = tiny.build(under=disk.entered(tiny.folder), TMPDIR=tmp_path)
    assert tiny.answer(ran) == ANSWER
    assert "cannot be written" in ran.stderr


def test_a_cache_that_vanishes(tiny):
    assert_fails_once(tiny, tiny.build(TROUBLE='rm -r "$FATWOOD_CACHE"'), "cache-vanished")


def test_clearing_the_cache_during_a_build(tiny):
    ran = tiny.build(TROUBLE=shlex.join([*FATWOOD, "cache", "clear"]))
    assert tiny.answer(ran) == ANSWER


@pytest.mark.parametrize("when", ["*-shared*", "*-###*"], ids=["in a step", "in a question"])
def test_a_compiler_that_hangs(tiny, when):
    env = tiny.compiler(f'case "$*" in {when}) [ "$HANGS" ] && sleep 1000;; esac')
    ran = tiny.build(**env, HANGS="1", FATWOOD_STALL_SECONDS="2")
    assert_fails_once(tiny, ran, "compiler-hung", **env)


def test_a_compiler_that_hangs_once_is_retried_and_a_slow_one_is_not(tiny):
    slowly = "for n in $(seq 30); do sleep 0.1; done"
    env = tiny.compiler(f'case "$*" in *-shared*) mkdir tried && kill -STOP $$; {slowly};; esac')
    ran = tiny.build(**env, FATWOOD_STALL_SECONDS="2")
    assert (tiny.answer(ran), ran.result["steps"]["retried"]) == (ANSWER, 1)


def test_a_compiler_that_hangs_in_a_question_does_not_hold_up_a_signal(tiny):
    asked = tiny.folder / "asked"
    env = tiny.compiler(f'case "$*" in *-###*) touch {asked}; sleep 1000;; esac')
    process = tiny.start(**env, FATWOOD_STALL_SECONDS="1e6")
    while process.poll() is None and not asked.exists():
        time.sleep(0.02)
    process.send_signal(signal.SIGTERM)
    assert (finish(process).status, tiny.strays()) == (130, [])


def test_ctrl_c_in_a_terminal_reaches_the_shims_quietly(tiny):
    env = tiny.compiler('case "$*" in *-shared*) kill -INT 0; sleep 1000;; esac')
    assert tiny.build(**env, under=["setsid"]).status == 130


@pytest.mark.parametrize("text", ["0", "-1", "nan", "10 min"])
def test_a_bad_time_for_a_hang(tmp_path, text):
    ran = fatwood_in_process("run", "--cpu", "--", "true", cwd=tmp_path, FATWOOD_STALL_SECONDS=text)
    assert (ran.status, ran.kinds) == (2, ["bad-setting"])


def test_four_builds_at_once_share_a_cache(tmp_path):
    projects = [Tiny(tmp_path / str(n), tmp_path / "cache").write() for n in range(4)]
    for number, one in enumerate(projects):
        (one.folder / "value.h").write_text(f"#define VALUE {number % 2}\n")
    processes = [one.start() for one in projects]
    answers = [one.answer(finish(p)) for one, p in zip(projects, processes, strict=True)]
    assert answers == [2, 4, 2, 4]


def test_a_header_whose_name_is_not_utf8(tiny):
    (tiny.folder / "value.h").rename(tiny.folder / os.fsdecode(b"caf\xe9.h"))
    (tiny.folder / "value.h").write_bytes(b'#include "caf\xe9.h"\n')
    assert tiny.answer(tiny.build()) == ANSWER


@pytest.mark.parametrize("name", [ODD, os.fsdecode(b"caf\xe9")], ids=["odd", "not UTF-8"])
def test_odd_paths_build_and_show_an_edit(tmp_path, name):
    tiny = Tiny(tmp_path / name, tmp_path / f"cache {name}").write()
    assert tiny.answer(tiny.build(TMPDIR=tmp_path)) == ANSWER
    (tiny.folder / "value.h").write_text("#define VALUE 30\n")
    assert tiny.answer(tiny.build(TMPDIR=tmp_path)) == 62
