"""Feeds fatwood's own parsers with damaged copies of good input.

Usage: python tests/fuzz.py CPU_SECONDS_A_TARGET [TARGET...]

Each target returns, or refuses in the way that its callers expect. All else is a bug.
It uses Hypothesis, as atheris has no build for Python 3.15.
"""

import contextlib
import io
import itertools
import resource
import struct
import sys
import tempfile
import time
import tomllib
from pathlib import Path

from artifacts.builders import fatbin, gpu_library
from artifacts.test_binary import STRING, bundle, compressed
from hypothesis import given, note, seed, settings
from hypothesis import strategies as st

from fatwood.artifacts.binary import read_binary
from fatwood.artifacts.fatbin import parse_fatbins
from fatwood.artifacts.gpucode import merge_code
from fatwood.artifacts.offload import parse_bundles
from fatwood.diagnose.explain import explain_log
from fatwood.engine import hip, nvcc
from fatwood.engine.calls import NotUnderstoodError
from fatwood.engine.paths import PathMap
from fatwood.errors import InputError
from fatwood.machine.arch import format_torch_arch_list, parse_arch_list

_EXAMPLES_A_ROUND = 500
_MEMORY_BYTES = 2 * 2**30
_NVCC_PLAN = b"""\
#$ CICC_PATH=/cuda/nvvm/bin
#$ INCLUDES="-I/cuda/include"
#$ gcc -E -x c++ "-I/cuda/include" -include "cuda_runtime.h" "k.cu" -o "/s/k.cpp4.ii"
#$ cudafe++ --orig_src_path_name "/p/k.cu" --gen_c_file_name "/s/k.cpp" --stub_file_name \
"k.stub.c" --gen_module_id_file --module_id_file_name "/s/k.id" "/s/k.cpp4.ii"
#$ gcc -D__CUDA_ARCH__=900 -E -x c++ "k.cu" -o "/s/k.cpp1.ii"
#$ "$CICC_PATH/cicc" -arch compute_90 --module_id_file_name "/s/k.id" --stub_file_name \
"/s/k.stub.c" "/s/k.cpp1.ii" -o "/s/k.ptx"
#$ ptxas -arch=sm_90 "/s/k.ptx" -o "/s/k.cubin"
#$ fatbinary --create="/s/k.fatbin" "--image3=kind=elf,sm=90,file=/s/k.cubin" \
--embedded-fatbin="/s/k.fatbin.c"
#$ gcc -c -x c++ "-I/cuda/include" "/s/k.cpp" -o "/s/fatwood-output.o"
"""
_HIP_PLAN = b"""\
clang version 21
 "/rocm/clang" "-cc1" "-target-cpu" "gfx942" "-mlink-builtin-bitcode" "/rocm/ocml.bc"
 "/rocm/lld" "-flavor" "gnu" "-plugin-opt=mcpu=gfx942"
 "/rocm/clang-offload-bundler" "-targets=host-x86_64,hipv4-amdgcn-amd-amdhsa--gfx942" \
"-input=/dev/null" "-input=a.out" "-output=a.hipfb"
 "/rocm/clang" "-cc1" "-fcuda-include-gpubinary" "a.hipfb"
"""
_PIECES = (
    *(bytes([byte]) * size for byte in (0, 0x7F, 0xFF) for size in (1, 4, 8)),
    *(text.encode() for text in "\"'\\\n\r\t\v\x85 ;,+-={}٣²İ"),
    *(b'""', b"9" * 5000, b"@/s/x", b" -o ", b"+PTX", b"\x1b["),
)


def nvcc_plan(data):
    with contextlib.suppress(NotUnderstoodError):
        _assert_in_order(nvcc.parse_listing(_text(data), Path("/s"), PathMap({"/p": "/source"})))
        return True


def hip_plan(data):
    with contextlib.suppress(NotUnderstoodError):
        _assert_in_order(hip.parse_listing(_text(data), "clang", [], {}))
        return True


def fat_binary(data, parse=parse_fatbins):
    with contextlib.suppress(ValueError, struct.error):
        assert all(one.size_bytes <= len(data) for one in merge_code(parse(data, 0, len(data))))
        return True


def offload_bundle(data):
    return fat_binary(data, parse_bundles)


def library(data):
    with tempfile.NamedTemporaryFile(buffering=0) as file, contextlib.suppress(InputError):
        file.write(data)
        return bool(read_binary(Path(file.name)))


def arch_list(data):
    with contextlib.suppress(InputError):
        archs = parse_arch_list(_text(data))
        assert parse_arch_list(" ".join(map(str, archs))) == archs
        return bool(format_torch_arch_list(archs))


def log(data):
    with contextlib.suppress(InputError):
        findings = explain_log(io.BytesIO(data))
        lines = data.count(b"\n") + 1
        assert all(seen.line <= lines for one in findings for seen in one.evidence)
        return bool(findings)


def samples(folder):
    """Good input for each target, which says whether it accepted what it was given."""
    plain = bundle(b"gfx942", b"gfx90a:xnack-")
    excerpts = tomllib.loads(
        Path(__file__).with_name("diagnose").joinpath("excerpts.toml").read_text()
    )
    return {
        nvcc_plan: [_NVCC_PLAN],
        hip_plan: [_HIP_PLAN],
        fat_binary: [fatbin((2, 90, 1 << 20), (1, 100, 0)) * 2],
        offload_bundle: [plain, *(compressed(plain, v, z) for v in (1, 2, 3) for z in (0, 1))],
        library: [
            gpu_library(
                folder / "a.so", 90, "-s", "-Wl,-z,noseparate-code", extra=STRING
            ).read_bytes()
        ],
        arch_list: [b"8.0;9.0+PTX sm_90a,100f-virtual", b"NVIDIA H100", b"gfx90a:xnack-;MI300X"],
        log: [text.encode() for kind in excerpts.values() for text in kind["logs"]],
    }


def fuzz(target, good, examples, seed_number=0):
    place = st.sampled_from(range(max(map(len, good)) + 1))
    moved = st.builds(lambda at, size: good[0][at : at + size], place, st.integers(0, 80))
    piece = st.sampled_from(_PIECES) | st.binary(max_size=2) | moved
    edit = st.tuples(place, piece, st.none() | st.integers(0, 80))

    @seed(seed_number)
    @settings(max_examples=examples, database=None, deadline=None)
    @given(st.sampled_from(range(len(good))), st.lists(edit, min_size=1, max_size=4))
    def attempt(sample, edits):
        data = bytearray(good[sample])
        for at, new, dropped in edits:  # None keeps the length, and so a binary's offsets.
            at %= len(data) + 1
            data[at : at + (len(new) if dropped is None else dropped)] = new
        note(f"{target.__name__}({bytes(data[:2000])!r})")
        target(bytes(data))

    attempt()


def _text(data):
    return data.decode(errors="replace")


def _assert_in_order(steps):
    for index, step in enumerate(steps):
        assert set(step.inputs) <= {name for earlier in steps[:index] for name in earlier.outputs}


def main():
    resource.setrlimit(resource.RLIMIT_AS, (_MEMORY_BYTES, _MEMORY_BYTES))
    with tempfile.TemporaryDirectory() as folder:
        targets = samples(Path(folder))
    seconds, *names = sys.argv[1:]
    for target, good in targets.items():
        if names and target.__name__ not in names:
            continue
        end = time.process_time() + float(seconds)
        for rounds in itertools.count(1):
            fuzz(target, good, _EXAMPLES_A_ROUND, rounds)
            if time.process_time() > end:
                break
        print(f"{target.__name__}: {rounds * _EXAMPLES_A_ROUND} inputs, no failure")


if __name__ == "__main__":
    main()
