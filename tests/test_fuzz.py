"""A short run of the fuzzer, and what its long runs have found."""

import fuzz
import pytest

from fatwood.engine import hip
from fatwood.engine.calls import NotUnderstoodError


def test_each_parser_accepts_its_sample_and_survives_damage(tmp_path):
    for target, good in fuzz.samples(tmp_path).items():
        assert target(good[0])
        fuzz.fuzz(target, good, 40)


def test_a_line_break_in_an_option_leaves_a_hip_call_whole():
    with pytest.raises(NotUnderstoodError, match="quotes in clang's listing"):
        hip.parse_listing(' "/rocm/clang" "-cc1" "-D" "TEXT=one\ntwo"\n', "clang", [], {})
