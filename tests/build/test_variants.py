"""`fatwood libtorch`, against a server on this machine."""

import hashlib
import os
import shutil
import subprocess

import pytest
from cli_runner import FATWOOD, finish, start
from hypothesis import given
from hypothesis import strategies as st
from in_process import fatwood
from libtorch_site import compile_library, make_libtorch, serving, zipped
from packaging.version import Version

from fatwood.artifacts.variants import find_store, parse_arch_file, write_arch_file
from fatwood.build import variant_download
from fatwood.build.prebuilt import choose_prebuilt
from fatwood.build.settings import load_settings
from fatwood.errors import BuildError, InputError, RefusedError
from fatwood.machine.arch import parse_arch_list
from fatwood.machine.gpus import Gpu
from fatwood.recipes import resumable

CPU = ("--cpu", "--torch", "2.10")


@pytest.fixture(scope="module")
def tree(tmp_path_factory):
    return make_libtorch(tmp_path_factory.mktemp("libtorch"))


@pytest.fixture(autouse=True)
def site(tree, tmp_path, monkeypatch):
    for name in list(os.environ):
        if name.startswith(("PIP_", "FDL_")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("FATWOOD_HOME", str(tmp_path / "home"))
    with serving() as site:
        monkeypatch.setenv("FATWOOD_LIBTORCH_MIRROR", site.url)
        site.publish("2.10.0+cpu", zipped(tree, "2.10.0+cpu"))
        yield site


@pytest.fixture
def store(tree, tmp_path):
    """As flodl leaves one."""
    folder = tmp_path / "it's a $root" / "libtorch"
    for name, arch in {
        "builds/sm61-sm120": "cuda=12.8\ntorch=2.10.0\narchs=6.1 12.0\nsource=compiled\n",
        "precompiled/rocm71": "cuda=none\ntorch=2.10.0\narchs=gfx942\nsource=precompiled\n",
    }.items():
        shutil.copytree(tree, folder / name)
        (folder / name / ".arch").write_text(arch)
    (folder / ".active").write_text("builds/sm61-sm120\n")
    return folder


@pytest.fixture
def libtorch(store, tmp_path):
    def run(command, *arguments, **env):
        return fatwood(
            f"libtorch {command}", "--root", store.parent, *arguments, cwd=tmp_path, **env
        )

    return run


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and "lock" not in path.name)
    return {path: path.read_bytes() for path in files}


def fetch(site, monkeypatch):
    monkeypatch.setattr(resumable, "_PAUSES_SECONDS", (0.001, 0.001))
    with resumable.downloaded(site.url + next(iter(site.files)), "a.zip", print) as path:
        return path.read_bytes()


def test_a_download_is_stored_as_flodl_reads_it_and_is_not_repeated(libtorch, store, site):
    ran = libtorch("download", *CPU)
    assert (ran.status, ran.kinds, ran.result["variant"]) == (0, [], "precompiled/cpu")
    assert (store / ".active").read_text() == "precompiled/cpu\n"
    lines = (store / "precompiled/cpu/.arch").read_text().splitlines()
    assert lines[:5] == [
        "cuda=none",
        "torch=2.10.0",
        "archs=cpu",
        "source=precompiled",
        "variant=cpu",
    ]
    assert "fatwood_format=1" in lines
    assert "User-Agent" in site.requests[0]
    assert libtorch("download", *CPU).status == 0
    assert len(site.requests) == 1


def test_versions_do_not_overwrite_each_other(libtorch, store, site, tree):
    runs = []
    for version in ("2.10.0", "2.11.0"):
        site.publish(f"{version}+cu126", zipped(tree, f"{version}+cu126"))
        options = ("--root", store.parent, "--torch", version, "--cuda", "12.6", "--no-activate")
        runs.append(start("libtorch download", *options, cwd=store))
    names = {finish(run).result["variant"] for run in runs}
    listed = [one for one in libtorch("list").result["variants"] if one["variant"] in names]
    assert {(one["torch"], one["cuda"]) for one in listed} == {
        ("2.10.0", "12.6"),
        ("2.11.0", "12.6"),
    }
    assert (store / ".active").read_text() == "builds/sm61-sm120\n"


def test_cut_connections_resume_and_no_byte_comes_twice(libtorch, site):
    site.cuts = [1, 30_000, 0, 70_000, 5, 5, 5]
    assert libtorch("download", *CPU).status == 0
    assert site.sent_bytes == len(*site.files.values())


def test_a_later_run_resumes_what_an_earlier_one_gave_up(site, monkeypatch):
    site.cuts = [50_000, 0, 0, 0]
    with pytest.raises(BuildError, match="Cannot get"):
        fetch(site, monkeypatch)
    assert [fetch(site, monkeypatch)] == [*site.files.values()]
    assert site.requests[-1]["Range"] == "bytes=50000-"


def test_a_file_that_changed_on_the_server_starts_over(site, monkeypatch):
    site.cuts = [50_000, 0, 0, 0]
    with pytest.raises(BuildError):
        fetch(site, monkeypatch)
    site.publish("2.10.0+cpu", b"other" * 20_000)
    assert fetch(site, monkeypatch) == b"other" * 20_000


def test_a_whole_file_outlasts_an_interrupted_unpacking(site, monkeypatch):
    url = site.url + next(iter(site.files))
    with pytest.raises(KeyboardInterrupt), resumable.downloaded(url, "a.zip", print):
        raise KeyboardInterrupt
    assert len(fetch(site, monkeypatch)) == site.sent_bytes


def test_a_server_without_ranges_works_and_cannot_hold_us_forever(site, monkeypatch):
    site.ranges, site.cuts = False, [50_000]
    assert [fetch(site, monkeypatch)] == [*site.files.values()]
    site.cuts = [50_000] * 100
    with pytest.raises(BuildError):
        fetch(site, monkeypatch)


DAMAGES = {
    "cut short": lambda tree: zipped(tree, "2.10.0+cpu")[:-5000],
    "flipped bit": lambda tree: (d := zipped(tree, "2.10.0+cpu"))[:9000] + b"\xff\0" + d[9002:],
    "a web page": lambda tree: b"<html>Please log in</html>",
    "another version": lambda tree: zipped(tree, "2.9.1+cpu"),
    "no libtorch.so": lambda tree: zipped(tree, "2.10.0+cpu", libtorch=None),
    "no libtorch_cpu.so": lambda tree: zipped(tree, "2.10.0+cpu", libtorch_cpu=None),
    "not a library": lambda tree: zipped(tree, "2.10.0+cpu", libtorch=b""),
}


@pytest.mark.parametrize("damage", DAMAGES)
def test_a_damaged_archive_changes_nothing_and_is_not_kept(libtorch, store, site, tree, damage):
    site.publish("2.10.0+cpu", DAMAGES[damage](tree))
    before = contents(store)
    ran = libtorch("download", *CPU)
    assert ran.status == 1
    assert "no usable libtorch 2.10.0+cpu" in ran.result["findings"][0]["summary"]
    assert contents(store) == before
    assert not contents(store.parents[1] / "home")


def test_a_missing_archive_and_a_wrong_hash_are_named_without_the_password(libtorch, site):
    mirror = site.url.replace("//", "//me:hunter2@")
    absent = libtorch("download", "--cuda", "12.8", "--mirror", mirror)
    wrong = libtorch("download", *CPU, "--sha256", "0" * 64, "--mirror", mirror)
    assert (absent.status, absent.kinds) == (2, ["download-failed"])
    assert (wrong.status, wrong.kinds) == (1, ["hash-mismatch"])
    assert "hunter2" not in f"{absent}{wrong}"
    assert "Authorization" in site.requests[-1]
    right = hashlib.sha256(*site.files.values()).hexdigest()
    assert libtorch("download", *CPU, "--sha256", right).status == 0


@pytest.mark.parametrize(
    "options",
    [
        ("--arch", "all"),
        ("--torch", "2.10.0+cu128", "--cpu"),
        ("--sha256", "abc"),
        *(
            ("--mirror", one)
            for one in ("mirror", "http://127.0.0.1:port", "http://a..b", "http://[")
        ),
    ],
)
def test_a_request_that_names_no_archive_is_bad_input(libtorch, site, options):
    assert (libtorch("download", *options, "--dry-run").status, site.requests) == (2, [])


def test_a_dry_run_and_a_path_leave_the_store_alone(libtorch, store, site, tmp_path):
    before = contents(store)
    planned = libtorch("download", "--rocm", "7.0", "--dry-run").result
    assert (planned["variant"], site.requests) == ("precompiled/rocm70", [])
    assert planned["url"] == f"{site.url}/rocm7.0/libtorch-shared-with-deps-2.10.0%2Brocm7.0.zip"
    assert libtorch("download", *CPU, "--path", "here").status == 0
    assert (tmp_path / "here/lib/libtorch.so").is_file()
    assert libtorch("download", *CPU, "--path", "here").status == 2
    assert contents(store) == before


def test_flodls_store_is_found_from_inside_its_project_and_read(store):
    (store / ".active").write_bytes(b"\xef\xbb\xbfbuilds/sm61-sm120\r\n")
    listed = subprocess.check_output([*FATWOOD, "libtorch", "list"], cwd=store, text=True)
    assert listed == "  builds/sm61-sm120 (active)\n  precompiled/rocm71\n"
    info = fatwood("libtorch info", cwd=store / "builds").result
    assert (info["torch"], info["cuda"], info["archs"]) == ("2.10.0", "12.8", ["6.1", "12.0"])


@pytest.mark.parametrize("name", ["../x", "builds/../../x", "builds", ".", "", "builds/sm99", None])
def test_only_a_listed_variant_can_be_removed(libtorch, store, name):
    outside = store.parent / "x"
    shutil.copytree(store / "builds/sm61-sm120", outside)
    before = contents(store.parent)
    ran = libtorch("remove", outside if name is None else name)
    assert (ran.status, ran.kinds) == (2, ["unknown-variant"])
    assert contents(store.parent) == before


def test_removing_empties_every_pointer_to_it(libtorch, store):
    assert libtorch("activate", "sm61-sm120", FDL_LIBTORCH_CASE="a").status == 0
    assert libtorch("activate", "precompiled/rocm71/", FDL_LIBTORCH_CASE="b").status == 0
    assert libtorch("remove", "builds/sm61-sm120").status == 0
    pointers = [(store / f".active{case}").read_text() for case in ("", ".a", ".b")]
    assert pointers == ["", "", "precompiled/rocm71\n"]
    assert not any((store / "builds").iterdir())
    assert (libtorch("info").status, libtorch("env", FDL_LIBTORCH_CASE="c").status) == (1, 1)


def test_removing_a_link_keeps_what_it_points_to(libtorch, store, tree):
    (store / "builds/linked").symlink_to(tree)
    assert libtorch("remove", "linked").status == 0
    assert (tree / "lib/libtorch.so").exists()
    assert not (store / "builds/linked").is_symlink()


def test_activation_follows_verification(libtorch, store):
    lib = store / "precompiled/rocm71/lib"
    compile_library(lib / "libtorch_cpu.so", "int other;")
    # The active variant's library, which would do, must not be the one that is loaded.
    ran = libtorch("activate", "rocm71", LD_LIBRARY_PATH=store / "builds/sm61-sm120/lib")
    assert ran.status == 1
    assert "undefined symbol: half" in str(ran.result)
    assert libtorch("activate", "rocm72").status == 2
    assert (store / ".active").read_text() == "builds/sm61-sm120\n"


def test_env_refuses_a_variant_that_is_gone(libtorch, store):
    shutil.rmtree(store / "builds/sm61-sm120/lib")
    assert (libtorch("env").kinds, libtorch("env", "sm99").kinds) == (
        ["bad-variant"],
        ["unknown-variant"],
    )


def test_a_library_that_only_this_machine_lacks_is_a_warning(libtorch, store):
    lib = store / "precompiled/rocm71/lib"
    compile_library(lib / "libvendor.so", "int half(void) { return 1; }")
    compile_library(lib / "libtorch_cpu.so", "", "-Wl,--no-as-needed", "-lvendor")
    (lib / "libvendor.so").unlink()
    ran = libtorch("activate", "rocm71")
    assert (ran.status, ran.kinds, ran.result["active"]) == (0, ["missing-library"], True)


def test_env_lets_cmake_find_it_and_a_program_run(store, tmp_path):
    # Make cannot take the other name's `$`.
    root = store.parent.rename(tmp_path / "a root")
    (tmp_path / "main.c").write_text("int answer(void); int main(void) { return answer(); }")
    (tmp_path / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.18)\nproject(p C)\nfind_package(Torch REQUIRED)\n"
        "set(CMAKE_SKIP_RPATH ON)\nadd_executable(p main.c)\ntarget_link_libraries(p torch)\n"
    )
    script = 'eval "$("$@")" && cmake -B b && cmake --build b && b/p'
    argv = ["sh", "-c", script, "sh", *FATWOOD, "libtorch", "--root", root, "env"]
    assert subprocess.run(argv, cwd=tmp_path).returncode == 42


def test_env_quotes_its_paths_and_puts_the_systems_rocm_first(store):
    script = 'eval "$("$@")" && printf "%s\\n" "$LIBTORCH" "$LIBTORCH_PATH" "$LD_LIBRARY_PATH"'
    argv = ["sh", "-c", script, "sh", *FATWOOD, "libtorch", "env", "rocm71"]
    env = os.environ | {"ROCM_PATH": "/my/rocm", "LD_LIBRARY_PATH": "/before"}
    folder = store / "precompiled/rocm71"
    lines = subprocess.check_output(argv, cwd=store, env=env, text=True).splitlines()
    assert lines == [str(folder), str(folder), f"/my/rocm/lib:{folder}/lib:/before"]


def test_the_store_defaults_to_fatwoods_home_and_refuses_a_bad_case(tmp_path):
    assert find_store(None, {}, tmp_path).folder == tmp_path / "home/libtorch"
    (tmp_path / "Cargo.toml").write_text('[dependencies]\nflodl = "0.5"\n')
    assert find_store(None, {}, tmp_path / "src").folder == tmp_path / "libtorch"
    with pytest.raises(InputError):
        find_store(None, {"FDL_LIBTORCH_CASE": "x/../../y"}, tmp_path)


@given(st.dictionaries(st.sampled_from(["cuda", "torch", "archs"]), st.text(min_size=1)))
def test_no_value_adds_a_line_to_the_arch_file(tmp_path_factory, facts):
    folder = tmp_path_factory.getbasetemp()
    write_arch_file(folder, facts)
    read = parse_arch_file((folder / ".arch").read_text(encoding="utf-8"))
    assert read == {k: " ".join(v.split()) for k, v in facts.items()} | {"fatwood_format": "1"}


@pytest.mark.parametrize(
    ("flags", "gpus", "driver", "expected"),
    [
        ({}, "", None, "2.14.1+cpu"),
        ({}, "9.0", "13.0", "2.14.1+cu130"),
        ({}, "6.1", "13.0", "2.14.1+cu126"),
        ({}, "12.0", "12.8", "2.11.0+cu128"),
        ({}, "8.6 gfx1100", "12.2", "2.14.1+cu126"),
        ({"torch": "2.10"}, "gfx942", None, "2.10.0+rocm7.1"),
        ({"torch": "2.7"}, "", None, "2.7.1+cpu"),
        ({"torch": "2.16"}, "9.0", "13.2", "2.16.0+cu132"),
        ({"torch": "2.10.0+cu128"}, "", None, "2.10.0+cu128"),
        ({"torch": "2.6", "rocm": "6.2"}, "", None, "2.6.0+rocm6.2.4"),
        ({"cuda": "12.8"}, "", None, "2.11.0+cu128"),
        ({"cuda": "13.4"}, "", None, "2.14.1+cu134"),
    ],
)
def test_the_newest_archive_that_runs_is_chosen(tmp_path, flags, gpus, driver, expected):
    settings, archs = load_settings(flags, {}, tmp_path), parse_arch_list(gpus) if gpus else ()
    assert str(choose_prebuilt(settings, archs, driver and Version(driver))[0]) == expected


def test_an_amd_machine_gets_a_rocm_archive(tmp_path, monkeypatch):
    gpu = Gpu("MI300X", "GPU-1", *parse_arch_list("gfx942"), 2**37)
    monkeypatch.setattr(variant_download, "probe_driver", lambda _: None)
    monkeypatch.setattr(variant_download, "probe_amd_gpus", lambda _: (gpu,))
    settings = load_settings({"torch": "2.10"}, {}, tmp_path)
    assert str(variant_download.plan_download(settings, None, None).prebuilt) == "2.10.0+rocm7.1"


def test_gpus_that_no_archive_serves_are_sent_to_a_build(tmp_path):
    with pytest.raises(RefusedError) as refusal:
        choose_prebuilt(load_settings({}, {}, tmp_path), parse_arch_list("6.1 12.0"), None)
    assert "libtorch build" in refusal.value.findings[0].fix
