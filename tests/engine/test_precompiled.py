"""Shared headers are moved to the front and precompiled, on a tree shaped like PyTorch's."""

import json
import subprocess

import pytest
from cli_runner import fatwood
from hypothesis import given
from hypothesis import strategies as st

from fatwood.engine.hoist import remainder

SHARED = """#pragma once
#include <string>
#ifndef SCALE
#define SCALE 1
#endif
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wsign-compare"
template <class A, class B> bool less(A a, B b) { return a < b; }
#pragma GCC diagnostic pop
inline int pick(long) { return SCALE; }
struct Padded { char c; int i; };
"""
INCLUDE = "#include <c10/core/TensorImpl.h>\n"
# What comes before the shared header, an expression, and its value.
FILES = {
    "a": ('#include "other.h"\n', "pick(0L) + other()", 8),
    "b": ("#include <vector>\n", "less(1, 2u)", 1),
    "c": ("", 'std::string("abc").size()', 3),
    "d": ("", "sizeof(Padded)", 8),
    "e": ("", "__LINE__", 2),
    "macro": ("#define SCALE 5\n", "pick(0L)", 5),
    "earlier": ("int pick(char) { return 9; }\nint early = pick(0L);\n", "early", 9),
    "packed": ("#include <string>\n#pragma pack(1)\n", "sizeof(Padded)", 5),
}


@pytest.fixture
def build(tmp_path, monkeypatch):
    monkeypatch.setenv("FATWOOD_CACHE", str(tmp_path / "cache"))
    (tmp_path / "c10/core").mkdir(parents=True)
    (tmp_path / "c10/core/TensorImpl.h").write_text(SHARED)
    (tmp_path / "other.h").write_text("inline int other() { return 7; }\n")
    for name, (before, value, _) in FILES.items():
        (tmp_path / f"{name}.cpp").write_text(
            f'{before}{INCLUDE}extern "C" int printf(const char*, ...); '
            f'int main() {{ printf("%d", int({value})); }}\n'
        )

    def built(*options, **env):
        compiles = "; ".join(
            f"$CXX -Wall -DCAFFE2_BUILD_MAIN_LIB -I$PWD -c {name}.cpp && $CXX {name}.o -o {name}"
            for name in FILES
        )
        ran = fatwood("run", "--cpu", *options, "--", "sh", "-ec", compiles, cwd=tmp_path, **env)
        assert ran.status == 0, ran.stderr
        assert "warning" not in ran.stderr
        assert "compiled again" not in ran.stderr
        values = {name: int(subprocess.check_output(tmp_path / name)) for name in FILES}
        assert values == {name: value for name, (_, _, value) in FILES.items()}
        record = json.loads((tmp_path / "cache/fatwood-logs/last-build.json").read_text())
        return [step["tool"] for step in record["steps"] if step["state"] == "ran"]

    return built


def test_files_share_one_header_unless_it_could_mean_something_else(build):
    tools = build()
    assert (tools.count("precompile"), tools.count("as-written")) == (1, 3)
    assert set(build()) == {"link"}


def test_a_reproducible_build_has_none(build):
    assert "precompile" not in build(SOURCE_DATE_EPOCH="1")


def header(number, lines):
    return f'# 1 "{number}.h" 1\n' + "".join(f"int v{number}_{n};\n" for n in range(lines))


@given(st.permutations(range(6)), st.permutations(range(6)), st.integers(0, 6))
def test_no_line_is_lost_or_doubled(own_order, shared_order, shared):
    text = "".join(header(n, n + 1) for n in own_order)
    prelude = "".join(header(n, n + 1) for n in shared_order[:shared])
    moved = prelude + remainder(text, prelude)
    assert sorted(line for line in moved.splitlines() if line[0] != "#") == sorted(
        line for line in text.splitlines() if line[0] != "#"
    )


@pytest.mark.parametrize(
    ("before", "may_move"),
    [
        ("namespace n {", False),
        ("#pragma pack(push, 1)", False),
        ("#pragma GCC visibility push(hidden)", False),
        ('#pragma GCC target("avx2")', False),
        ('#pragma GCC push_options\n#pragma GCC target("popcnt")\n#pragma GCC pop_options', True),
        ("namespace n {}", True),
    ],
)
def test_a_header_stays_inside_what_was_opened_before_it(before, may_move):
    rest = remainder(f'# 1 "own.h"\n{before}\n{header(0, 1)}', header(0, 1))
    assert (rest is not None) == may_move
