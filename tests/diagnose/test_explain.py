import bz2
import gzip
import io
import json
import lzma
import subprocess
import sys
import tracemalloc
from compression import zstd

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fatwood.diagnose import logs
from fatwood.diagnose.explain import explain_log
from fatwood.errors import InputError
from fatwood.findings import Evidence

CAUSE = "nvcc fatal   : Unsupported gpu architecture 'compute_35'"
KIND = "gpu-arch-dropped-by-toolkit"
PROGRESS = "[7/90] c++ -Werror=format -c error_handler.cpp -o error_handler.o\n"
WARNINGS = """\
No CUDA runtime is found, using CUDA_HOME='/usr/local/cuda'
fatal: not a git repository (or any of the parent directories): .git
UserWarning: The detected CUDA version (12.4) has a minor version mismatch
-- Could NOT find CUDNN (missing: CUDNN_LIBRARY_PATH)
-- Performing Test HAS_WERROR_CAST - Failed
[1/2] nvcc -Werror cross-execution-space-call -c op.cu
nvcc warning : Support for architectures prior to '<compute/sm/lto>_75' will be removed
cutlass/half.h(9): warning #177-D: variable "error" was declared but never referenced
op.cpp:9:3: warning: 'at::DeprecatedTypeProperties& at::Tensor::type() const' is deprecated
    9 |   printf("error: %s", cudaGetErrorString(error));
UserWarning: Failed to initialize NumPy: _ARRAY_API not found
[2/2] c++ op.o -shared -lcudart -o op.so
"""


def explain(log):
    return explain_log(io.BytesIO(log if isinstance(log, bytes) else log.encode()))


def run_cli(*arguments, stdin=b""):
    command = [sys.executable, "-m", "fatwood", "explain", *map(str, arguments)]
    return subprocess.run(command, input=stdin, capture_output=True, check=False)


@pytest.mark.parametrize("log", ["", WARNINGS, WARNINGS + "Successfully built op\n"])
def test_successful_log_gives_no_finding(log):
    assert explain(log) == ()


def test_error_counts_only_if_no_success_follows():
    assert explain(f"{CAUSE}\nSuccessfully built op\n") == ()
    assert explain(f"Successfully built six\n{PROGRESS * 20_000}{CAUSE}")[0].kind == KIND
    assert explain(f"{CAUSE}\nFailed to build op\nSuccessfully installed six\n")[0].kind == KIND


def test_unknown_error_is_the_first_real_one():
    log = (
        f"  error: subprocess-exited-with-error\n{WARNINGS}FAILED: b.o\n"
        'src/b.cu(12): error: expected a ";"\nsrc/a.cpp:3:1: error: expected declaration\n'
        "RuntimeError: Error compiling objects for extension\n"
    )
    (finding,) = explain(log)
    assert finding.summary == "A file failed to compile at b.cu(12); the cause is not known"
    assert finding.evidence == (Evidence(15, 'src/b.cu(12): error: expected a ";"'),)


def test_interleaved_jobs_each_get_their_cause_with_the_root_first():
    log = f"a.cpp:1:1: error: expected ';'\n{CAUSE}\n{PROGRESS}as: No space left on device\n"
    assert [finding.kind for finding in explain(log)] == ["disk-full", KIND, "compile-error"]


@pytest.mark.parametrize("shift", range(-70, 10, 11))
@pytest.mark.parametrize("border", [logs.BLOCK_BYTES - logs.MARGIN_BYTES, logs.BLOCK_BYTES])
def test_message_across_a_block_border_is_found_once(border, shift):
    coloured = CAUSE.replace("gpu", "\x1b[01;31mgpu\x1b[0m")
    (finding,) = explain("\n" * (border + shift) + coloured + "\n" * 50_000)
    assert finding.evidence == (Evidence(border + shift + 1, CAUSE),)


@pytest.mark.parametrize(
    "ending", ["", f"FAILED: op.o\n{PROGRESS * 40_000}"], ids=["end", "middle"]
)
def test_symptom_is_found_in_a_long_log(ending):
    assert explain(f"{PROGRESS * 40_000}Killed\n{ending}")[0].kind == "out-of-memory"


def test_huge_line_is_read_in_bounded_memory():
    log = io.BytesIO(b"error_code " * 2_000_000 + CAUSE.encode() + b" x" * 2_000_000)
    tracemalloc.start()
    (finding,) = explain_log(log)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 12 * 2**20
    assert CAUSE in finding.evidence[0].text
    assert len(finding.evidence[0].text) < 800


@pytest.mark.parametrize(
    "save",
    [
        gzip.compress,
        bz2.compress,
        lzma.compress,
        zstd.compress,
        lambda log: gzip.compress(log)[:-8],
        lambda log: b"\xef\xbb\xbf" + log.replace(b"\n", b"\r\n"),
        lambda log: log.decode().encode("utf-16"),
        lambda log: b"caf\xe9 10%\r100%\r" + log,
    ],
)
def test_log_as_people_save_it(save):
    assert explain(save(f"{PROGRESS}{CAUSE}\n".encode()))[0].evidence == (Evidence(2, CAUSE),)


def test_terminal_wrap_in_mid_word():
    line = "x" * 55 + " " + CAUSE
    (finding,) = explain(f"make\n{line[:80]}\n{line[80:]}\n")
    assert (finding.kind, finding.evidence) == (KIND, (Evidence(2, line),))


def test_template_noise_is_folded():
    noise = "Tile<" + "Shape<int, long>, " * 200 + "int>"
    (finding,) = explain(f"a.cpp:1:1: error: no match for {noise} here [with T = {noise}]")
    assert finding.evidence[0].text == "a.cpp:1:1: error: no match for Tile<...> here ..."


@pytest.mark.parametrize("distance", range(250, 330, 16))
def test_no_part_of_a_secret_is_quoted(distance):
    (finding,) = explain(f"https://me:{'Z' * 60}@index.example {'x' * distance} {CAUSE}")
    assert "Z" not in repr(finding)


@settings(max_examples=60)
@given(st.binary(), st.binary())
def test_cause_is_found_among_any_bytes(before, after):
    log = b"log " + before + b"\n" + CAUSE.encode() + b"\n" + after
    assert explain(log)[0].evidence[0].line == before.count(b"\n") + 2


def test_stream_is_left_open():
    stream = io.BytesIO(b"fine")
    explain_log(stream)
    assert not stream.closed


@pytest.mark.parametrize("log", [b"\x1f\x8b" + b"broken" * 9, b"PK\x03\x04", b"x" * 2000])
def test_unreadable_or_oversized_log_is_refused(log, monkeypatch):
    monkeypatch.setattr(logs, "MAX_LOG_BYTES", 1000)
    with pytest.raises(InputError, match="Cannot read the log"):
        explain(log)


def test_command_reads_stdin_and_prints_json():
    done = run_cli("-", "--json", stdin=gzip.compress(CAUSE.encode()))
    (finding,) = json.loads(done.stdout)["findings"]
    assert (done.returncode, finding["kind"]) == (0, KIND)
    assert finding["evidence"] == [{"line": 1, "text": CAUSE}]


def test_command_exit_status(tmp_path):
    (tmp_path / "ok.log").write_text(WARNINGS)
    done = run_cli(tmp_path / "ok.log")
    assert (done.returncode, done.stdout.strip()) == (0, b"No failure found in this log.")
    done = run_cli(tmp_path / "absent.log", "--json")
    assert (done.returncode, json.loads(done.stdout)["findings"][0]["kind"]) == (2, "bad-file")
