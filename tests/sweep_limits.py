"""Gives fatwood input at and past its size limits, under a cap on memory and CPU time.

Usage: python tests/sweep_limits.py [CASE...]
"""

import contextlib
import json
import os
import resource
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from compression import zstd
from pathlib import Path

from artifacts.builders import fatbin, library, wheel
from cli_runner import FATWOOD

from fatwood.artifacts.wheelfile import MAX_METADATA_BYTES, MAX_UNPACKED_BYTES
from fatwood.diagnose.logs import MAX_LOG_BYTES
from fatwood.recipes.archives import MAX_BYTES, MAX_FILES
from fatwood.tomlfile import MAX_FILE_BYTES

_CAPS = {resource.RLIMIT_DATA: 2**30, resource.RLIMIT_CPU: 120}
_RUN = ["run", "--", "true"]
_BUILD = ["build", "--cpu", "--dry-run"]


def settings_at_the_limit():
    Path("fatwood.toml").write_text("cpu = true\n#".ljust(MAX_FILE_BYTES, "x"))
    return _RUN, None


def settings_past_the_limit():
    Path("fatwood.toml").write_text("#" * (MAX_FILE_BYTES + 1))
    return _RUN, "bad-file"


def settings_nested_deeply():
    Path("fatwood.toml").write_text("arch = " + "[" * 10**6)
    return _RUN, "bad-file"


def architecture_list_at_the_limit():
    words = "H100;" * (MAX_FILE_BYTES // 11) + " " * (MAX_FILE_BYTES // 2)
    Path("fatwood.toml").write_text(f'arch = "{words}Z9"')
    return _RUN, "unknown-architecture"


def log_past_the_limit():
    _sparse("build.log", MAX_LOG_BYTES + 1)
    return ["explain", "build.log"], "bad-file"


def log_that_unpacks_past_the_limit():
    Path("log.zst").write_bytes(zstd.compress(bytes(2**24)) * (MAX_LOG_BYTES // 2**24 + 1))
    return ["explain", "log.zst"], "bad-file"


def folder_past_the_limit():
    _sparse("project/setup.py", 0)
    _sparse("project/data", MAX_BYTES + 1)
    return [*_BUILD, "./project"], "source-too-large"


def archive_past_the_limit():
    member = tarfile.TarInfo("data")
    member.size = MAX_BYTES + 1
    Path("source.tar").write_bytes(member.tobuf() + bytes(2**16))
    return [*_BUILD, "source.tar"], "bad-archive"


def archive_of_too_many_files():
    member = tarfile.TarInfo("folder")
    member.type = tarfile.DIRTYPE
    Path("source.tar.zst").write_bytes(
        zstd.compress(member.tobuf() * 1000) * (MAX_FILES // 1000 + 1)
    )
    return [*_BUILD, "source.tar.zst"], "bad-archive"


def wheel_past_the_limit():
    with zipfile.ZipFile(path := wheel(Path()), "a") as archive:
        archive.writestr("data", b"")
        archive.getinfo("data").file_size = MAX_UNPACKED_BYTES + 1
    return ["inspect", path], "bad-archive"


def metadata_past_the_limit():
    with zipfile.ZipFile(path := wheel(Path()), "a") as archive:
        archive.getinfo("demo-1.0.dist-info/METADATA").file_size = MAX_METADATA_BYTES + 1
        archive.writestr("data", b"")
    return ["inspect", path], "bad-archive"


def library_of_8_gib_with_100_000_images():
    Path("images").write_bytes(fatbin((2, 90, 0)) * 100_000)
    library(Path("a.so"), r'asm(".section .nv_fatbin,\"a\"\n.incbin \"images\"\n.text");')
    os.truncate("a.so", 8 * 2**30)
    return ["inspect", "a.so"], None


CASES = (
    *(settings_at_the_limit, settings_past_the_limit, settings_nested_deeply),
    *(architecture_list_at_the_limit, log_past_the_limit, log_that_unpacks_past_the_limit),
    *(folder_past_the_limit, archive_past_the_limit, archive_of_too_many_files),
    *(wheel_past_the_limit, metadata_past_the_limit, library_of_8_gib_with_100_000_images),
)


def _sparse(name, size_bytes):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).touch()
    os.truncate(name, size_bytes)


def _cap():
    for limit, value in _CAPS.items():
        resource.setrlimit(limit, (value, value))


def _passes(case):
    (command, *arguments), expected = case()
    argv = [*FATWOOD, command, "--json", *arguments]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, preexec_fn=_cap) as process:
        findings = json.loads(process.stdout.read() or '{"findings": null}')["findings"]
        usage = os.wait4(process.pid, 0)[2]
    errors = [one["kind"] for one in findings or () if one["severity"] == "error"]
    is_right = findings is not None and errors == ([expected] if expected else [])
    cost = f"{usage.ru_utime + usage.ru_stime:5.1f} s {usage.ru_maxrss >> 10:4} MiB"
    print(f"{'ok' if is_right else 'WRONG':5} {cost} {case.__name__} {errors}", flush=True)
    return is_right


def main():
    results = []
    for case in CASES:
        if case.__name__ in sys.argv[1:] or not sys.argv[1:]:
            with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
                results.append(_passes(case))
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
