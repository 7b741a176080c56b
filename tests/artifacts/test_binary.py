import collections
import contextlib
import platform
import random
import re
import struct
import subprocess
import zlib
from compression.zstd import compress

import pytest
from artifacts.builders import KERNEL, calling, fatbin, gpu_library, library, section
from hypothesis import given
from hypothesis import strategies as st

from fatwood.artifacts.binary import newest_version, read_binary
from fatwood.artifacts.fatbin import parse_fatbins
from fatwood.artifacts.gpucode import machine_code_names, ptx_names
from fatwood.artifacts.offload import parse_bundles
from fatwood.errors import InputError

STRING = "#include <string>\nstd::string twice(const std::string& s) { return s + s; }"


def bundle(*targets, size=100):
    ids = [b"host-x86_64-unknown-linux--", *(b"hipv4-amdgcn-amd-amdhsa--" + t for t in targets)]
    table = b"".join(
        struct.pack("<QQQ", 1024 + size * n, size, len(name)) + name for n, name in enumerate(ids)
    )
    head = b"__CLANG_OFFLOAD_BUNDLE__" + struct.pack("<Q", len(ids)) + table
    return head.ljust(1024, b"\0") + random.Random(0).randbytes(size * len(ids))


def compressed(plain, version, zstd):
    body = compress(plain) if zstd else zlib.compress(plain)
    sizes = {
        1: struct.pack("<I", len(plain)),
        2: struct.pack("<II", len(body) + 24, len(plain)),
        3: struct.pack("<QQ", len(body) + 32, len(plain)),
    }
    return b"CCOB" + struct.pack("<HH", version, zstd) + sizes[version] + bytes(8) + body


def damaged(data, edits, cut):
    data = bytearray(data)
    for position, value in edits:
        data[position % len(data)] = value
    return bytes(data[: len(data) - cut])


EDITS = st.lists(st.tuples(st.integers(0, 2**20), st.integers(0, 255)), max_size=8)


def test_reads_what_a_library_needs(tmp_path):
    source = STRING + calling("elsewhere") + "[[gnu::weak]] void maybe(); void w() { maybe(); }"
    binary = read_binary(library(tmp_path / "a.so", source, "-Wl,-rpath,/opt/a:$ORIGIN"))
    assert (binary.kind, binary.machine) == ("library", platform.machine())
    assert "libstdc++.so.6" in binary.needed
    assert binary.run_path[-2:] == ("/opt/a", "$ORIGIN")
    assert str(newest_version(binary.versions, "GLIBCXX")).startswith("3.4")
    assert "elsewhere" in binary.imports and "_Z5maybev" not in binary.imports
    assert "_Z1wv" in binary.exports


@pytest.mark.parametrize("abi", [False, True])
def test_tells_the_string_abi(tmp_path, abi):
    path = library(tmp_path / "a.so", STRING, f"-D_GLIBCXX_USE_CXX11_ABI={abi:d}")
    assert read_binary(path).cxx11_abi is abi


def test_a_position_independent_program_is_no_library(tmp_path):
    command = ["g++", "-fPIE", "-pie", "-xc++", "-", "-o", tmp_path / "main"]
    subprocess.run(command, input=b"int main() {}", check=True)
    assert read_binary(tmp_path / "main").kind == "program"


def test_reads_joined_fat_binaries():
    data = fatbin((2, 90, 1 << 20), (1, 100, 1 << 21)) + bytes(8) + fatbin((2, 86, 0), (16, 86, 0))
    code = list(parse_fatbins(data, 0, len(data)))
    assert [piece.target for piece in code] == ["sm_90a", "compute_100f", "sm_86"]
    assert str(code[1].driver_cuda) == "12.8"


@pytest.mark.parametrize("version", [None, 1, 2, 3])
@pytest.mark.parametrize("zstd", [False, True])
def test_reads_joined_offload_bundles(version, zstd):
    plain = [bundle(b"gfx90a:xnack-", b"gfx942", size=2**17), bundle(b"gfx10-3-generic")]
    data = bytes(40).join(compressed(one, version, zstd) if version else one for one in plain)
    code = list(parse_bundles(data, 0, len(data)))
    assert [piece.target for piece in code] == ["gfx90a", "gfx942", "gfx10-3-generic"]
    assert 0 < sum(piece.size_bytes for piece in code) <= len(data)


def test_finds_amd_code_in_a_library(tmp_path):
    path = library(tmp_path / "a.so", section(".hip_fatbin", bundle(b"gfx1100", b"gfx90a")))
    assert machine_code_names(read_binary(path).code) == ("gfx90a", "gfx1100")


@given(EDITS, st.integers(0, 40))
def test_a_damaged_container_never_claims_more_than_it_has(edits, cut):
    for parse, whole in (
        (parse_fatbins, fatbin((2, 80, 0), (1, 80, 0)) * 2),
        (parse_bundles, bundle(b"gfx942")),
        (parse_bundles, compressed(bundle(b"gfx942"), 3, zstd=True)),
    ):
        data = damaged(whole, edits, cut)
        with contextlib.suppress(ValueError, struct.error):
            assert all(piece.size_bytes <= len(data) for piece in parse(data, 0, len(data)))


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    return gpu_library(tmp_path_factory.mktemp("sample") / "a.so", 90, extra=STRING)


@given(EDITS, st.integers(0, 40))
def test_a_damaged_library_is_read_or_refused(sample, edits, cut):
    # The tables that are parsed lie at both ends of the file.
    edits = [(position % 4096 - 2048, value) for position, value in edits]
    path = sample.with_name("damaged.so")
    path.write_bytes(damaged(sample.read_bytes(), edits, cut))
    try:
        read_binary(path)
    except InputError as error:
        assert error.findings[0].kind == "bad-binary"


def listed_by_cuobjdump(cuobjdump, path):
    listing = subprocess.check_output([cuobjdump, "-lelf", "-lptx", path], text=True)
    found = re.findall(r"sm_(\w+)\.(cubin|ptx)$", listing, re.MULTILINE)
    return collections.Counter(f"{'sm' if kind == 'cubin' else 'compute'}_{n}" for n, kind in found)


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["-c", "-dc"])
def test_agrees_with_cuobjdump_on_an_object(tmp_path, nvcc, cuobjdump, mode):
    (tmp_path / "k.cu").write_text(KERNEL)
    flags = [f"-gencode=arch=compute_{n},code=[sm_{n},compute_{n}]" for n in ("80", "90a", "100f")]
    subprocess.run([nvcc, mode, "k.cu", *flags], cwd=tmp_path, check=True)
    code = read_binary(tmp_path / "k.o").code
    assert "sm_100f" in [piece.target for piece in code]
    listed = listed_by_cuobjdump(cuobjdump, tmp_path / "k.o")
    assert {*machine_code_names(code), *ptx_names(code)} == set(listed)


@pytest.mark.slow
def test_agrees_with_cuobjdump_on_a_library_of_torch(target, cuobjdump):
    path = target.torch.root / "lib/libtorch_cuda_linalg.so"
    code = read_binary(path).code
    assert {c.target: c.images for c in code} == listed_by_cuobjdump(cuobjdump, path)
