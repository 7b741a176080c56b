"""What the engine does to HIP's options and text, with no compiler."""

import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fatwood.engine.calls import NotUnderstoodError, words_of
from fatwood.engine.gcc import parse_gcc
from fatwood.engine.hip import parse_listing
from fatwood.engine.hip_prelude import parted
from fatwood.engine.linking import with_response_files
from fatwood.engine.repairs import for_rocm
from fatwood.machine.arch import parse_arch_list

TILE = "/source/ck_tile/core.hpp"


@pytest.mark.parametrize(
    ("written", "is_hip", "expected"),
    [
        ("a.hip", True, "--offload-arch=gfx90a a.hip -fno-offload-lto"),
        (
            "--offload-arch=gfx90a:xnack+,gfx906 --amdgpu-target=native -parallel-jobs=4 a.hip",
            True,
            "--offload-arch=gfx90a:xnack+ a.hip -fno-offload-lto",
        ),
        ("-Werror -flto -g3 -isystem /usr/include a.cpp", False, "-Werror -flto -g1 a.cpp"),
        ("-shared a.o", True, "-shared a.o"),
    ],
)
def test_repairs(written, is_hip, expected):
    options = parse_gcc(written.split(), Path())
    mended = for_rocm(options, parse_arch_list("gfx90a"), print, is_hip=is_hip)
    assert " ".join(words_of(mended)) == expected


@given(
    st.lists(st.sampled_from(["-o", "-lm"]) | st.text("a '\"\\$é", min_size=1).map("{}.o".format))
)
def test_response_files_keep_every_word_in_order(words):
    words = [*words, *[f"{'long' * 250}.o"] * 70]
    with tempfile.TemporaryDirectory() as folder:
        short = with_response_files(words, Path(folder))
        assert len(" ".join(short)) < 2**14
        assert [*words_of(parse_gcc(short, Path()))] == words


@given(st.lists(st.tuples(st.sampled_from(["a.hip", TILE]), st.sampled_from(["", "int x;\n"]))))
def test_a_prelude_is_all_that_precedes_the_files_own_code(stretches):
    stretches = [("a.hip", ""), *stretches, ("a.hip", "int x;\n")]
    text = "".join(f'# 1 "{file}"\n{code}' for file, code in stretches)
    prelude, rest = parted(text, [TILE])
    own = stretches.index(("a.hip", "int x;\n"))
    assert "a.hip" not in prelude
    assert prelude.count("int x;") == sum(bool(code) for _, code in stretches[:own])
    assert rest == "".join(f'# 1 "{file}"\n{code}' for file, code in stretches[own:])


@pytest.mark.parametrize("listing", ["", ' "clang" "-cc1"\n "llvm-spirv" "a.bc"\n'])
def test_an_unknown_listing_is_not_split(listing):
    with pytest.raises(NotUnderstoodError):
        parse_listing(listing, "clang", [], {})
