import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fatwood.errors import InputError
from fatwood.machine.arch import Arch, format_torch_arch_list, parse_arch, parse_arch_list

cubins = st.builds(Arch, st.integers(3, 15), st.integers(0, 9), st.sampled_from(["", "a", "f"]))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("9.0", "sm_90"),
        ("SM_90a", "sm_90a"),
        ("100", "sm_100"),
        ("12.0f", "sm_120f"),
        ("8.0;9.0+PTX", "sm_80 sm_90 compute_90"),
        ("'9.0 + ptx, 8.0 8.0'", "sm_80 sm_90 compute_90"),
        ("80-real;90-virtual", "sm_80 compute_90"),
        ("NVIDIA H100", "sm_90"),
        ("GeForce RTX 4090", "sm_89"),
        ("Hopper", "sm_90"),
        ("gfx1100;GFX90A,gfx908", "gfx908 gfx90a gfx1100"),
        ("gfx942:sramecc+:xnack- gfx942:xnack+", "gfx942"),
        ("gfx10-3-generic", "gfx10-3-generic"),
        ("AMD Instinct MI300X", "gfx942"),
        ("Radeon RX 7900 XTX, RX 9070 XT", "gfx1100 gfx1201"),
        ("Strix Halo", "gfx1151"),
        ("RDNA4", "gfx1200 gfx1201"),
    ],
)
def test_spellings(text, expected):
    assert " ".join(map(str, parse_arch_list(text))) == expected


@pytest.mark.parametrize(
    "text", ["", ";", "9", "9.0b", "+PTX", "H1000", "0.0", "9.0.1", "gfx94", "gfx942+PTX", "gfx000"]
)
def test_what_is_no_architecture(text):
    with pytest.raises(InputError, match="not a GPU architecture"):
        parse_arch_list(text)


@pytest.mark.parametrize(
    ("code", "gpu", "runs"),
    [
        ("sm_80", "8.6", True),
        ("sm_86", "8.0", False),
        ("sm_80", "9.0", False),
        ("sm_80", "8.7", False),
        ("sm_90a", "9.0", True),
        ("sm_100a", "10.3", False),
        ("sm_100f", "10.3", True),
        ("compute_80", "12.0", True),
        ("compute_90", "8.9", False),
        ("compute_90a", "10.0", False),
        ("compute_100f", "12.0", False),
        ("gfx90a", "gfx90a:xnack-", True),
        ("gfx908", "gfx90a", False),
        ("gfx1100", "gfx1101", False),
        ("gfx11-generic", "gfx1151", True),
        ("gfx9-generic", "gfx90a", False),
        ("gfx90a", "9.0", False),
        ("compute_80", "gfx90a", False),
    ],
)
def test_where_code_runs(code, gpu, runs):
    assert parse_arch(code).runs_on(parse_arch(gpu)) is runs


@given(st.sets(cubins, min_size=1))
def test_lists_survive_being_written_and_read(archs):
    newest = max(archs)
    archs = tuple(sorted({*archs, Arch(newest.major, newest.minor, newest.suffix, ptx=True)}))
    assert parse_arch_list(format_torch_arch_list(archs)) == archs
    assert parse_arch_list(",".join(map(str, archs))) == archs


@given(st.text() | st.text("0189.;:+ptxsm_afg "))
def test_any_text_is_read_or_refused(text):
    with contextlib.suppress(InputError):
        assert parse_arch_list(text)


def test_a_long_list_with_long_runs_of_spaces():
    text = "H100;" * 100_000 + " " * 10**6 + "8.0 \t+\n PTX"
    assert [*map(str, parse_arch_list(text))] == ["sm_80", "compute_80", "sm_90"]
