import contextlib
import re
import tomllib
from itertools import combinations
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from packaging.version import Version
from recipes.projects import SETUP, write

from fatwood.errors import InputError, RefusedError
from fatwood.machine.arch import parse_arch_list
from fatwood.recipes.edits import apply_edits
from fatwood.recipes.lookup import find_recipe, read_recipe, require_recipes_used
from fatwood.recipes.resolve import resolve_recipe
from fatwood.recipes.schema import Edit, Recipe
from fatwood.recipes.sources import fetch_source
from fatwood.tomlfile import parse_record

MANUAL = (Path(__file__).parents[2] / "docs/recipes.md").read_text(encoding="utf-8")
EXAMPLE = tomllib.loads(re.search(r"```toml\n(format = 1\nname.*?)```", MANUAL, re.DOTALL)[1])
RECIPE = parse_record(EXAMPLE, Recipe, "the manual")
HEAD = "format = 1\nname = 'My.Ext'\n"


def resolve(recipe=RECIPE, with_=(), without=(), archs="9.0", version="2.1", torch="2.10.0a0+git"):
    return resolve_recipe(
        recipe,
        version=version and Version(version),
        with_=with_,
        without=without,
        archs=parse_arch_list(archs),
        torch=Version(torch),
    )


def test_defaults():
    resolved = resolve()
    assert resolved.features == {"fp16": True, "bf16": True, "backward": True, "dropout": True}
    assert resolved.env == {"MY_ATTN_FORCE_BUILD": "TRUE"}
    assert (resolved.defines, resolved.skip_files, resolved.findings) == ((), (), ())
    assert RECIPE.costs[0].memory_bytes == 5 * 2**30


def test_features_off():
    resolved = resolve(without=["backward", "dropout"])
    assert resolved.defines == ("NO_BACKWARD",)
    assert resolved.skip_files == ("csrc/**/*_bwd_*.cu",)
    assert resolved.env["MY_ATTN_DROPOUT"] == "0"
    assert not resolved.findings


@pytest.mark.parametrize(
    ("case", "applies"),
    [
        ({}, True),
        ({"version": None}, True),
        ({"version": "2.0"}, False),
        ({"archs": "8.0;9.0"}, False),
        ({"archs": "7.5+PTX"}, False),
    ],
)
def test_conditional_edits(case, applies):
    assert bool(resolve(**case).edits) is applies


@pytest.mark.parametrize(
    ("case", "kind", "fix"),
    [
        ({"without": ["backward"]}, "feature-conflict", "works, pass `--without dropout`."),
        ({"without": ["fp16", "bf16"]}, "feature-conflict", "remove `fp16` from `--without`."),
        ({"archs": "7.5"}, "gpu-arch-too-old-for-kernels", "8.0 or newer"),
        ({"archs": "8.7"}, "gpu-arch-unsupported", "Leave it out"),
        ({"torch": "2.9.1"}, "torch-version-unsupported", "--torch"),
    ],
)
def test_findings(case, kind, fix):
    [finding] = resolve(**case).findings
    assert (finding.kind, finding.severity) == (kind, "error")
    assert fix in finding.fix


def test_unknown_features():
    with pytest.raises(InputError) as caught:
        resolve(without=["dropuot"])
    assert "Did you mean `dropout`" in caught.value.findings[0].fix
    with pytest.raises(InputError, match="not a feature"):
        resolve(None, with_=["dropout"])
    assert resolve(None).features == {}


names = st.sampled_from("abcde")
rules = st.fixed_dictionaries(dict.fromkeys(("requires", "conflicts"), st.lists(names, max_size=2)))


@given(st.fixed_dictionaries(dict.fromkeys("abcde", rules)), st.sets(names))
def test_the_suggested_change_passes_and_none_is_smaller(features, on):
    table = {n: {"description": n, "default": False, **rule} for n, rule in features.items()}
    recipe = parse_record({"format": 1, "name": "e", "features": table}, Recipe, "")
    fixes = "".join(finding.fix for finding in resolve(recipe, with_=on).findings)
    changed = set(re.findall(r"\b([a-e])`", fixes))
    assert not resolve(recipe, with_=on ^ changed).findings
    for fewer in (
        set(some) for size in range(len(changed)) for some in combinations("abcde", size)
    ):
        assert any(recipe.broken_rules(on ^ fewer))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("name = 'e'", "format = 1"),
        (HEAD + "smoke_test = ''", "Did you mean `smoke-test`"),
        (HEAD + "smoke-test = 'import'", "after 'import'"),
        (HEAD + "versions = '2.1'", "specifier"),
        (HEAD + "patches = ['absent.patch']", "missing patch"),
        (HEAD + "archs = { min = 'old', reason = 'r' }", "$.archs"),
        (HEAD + "torch = { versions = '>=2' }", "`reason`"),
        (HEAD + "costs = [{ files = '*', memory = 'lots' }]", "$.costs[0]"),
        (HEAD + "edits = [{ files = '../x', old = 'a', new = '' }]", "inside the project"),
        (HEAD + "edits = [{ files = '**.cu', old = 'a', new = '' }]", "stand alone"),
        (HEAD + "features.fast = { description = 'd', requires = ['fats'] }", "mean `fast`"),
        (HEAD + "features.a = { description = 'd', conflicts = ['a'] }", "default features"),
    ],
)
def test_bad_recipes(tmp_path, text, expected):
    with pytest.raises(InputError, match=r"r\.toml") as caught:
        read_recipe(write(tmp_path, {"r.toml": text}) / "r.toml")
    assert expected in repr(caught.value.findings)


values = st.recursive(
    st.text() | st.integers() | st.booleans(),
    lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from(["min", "reason"]), inner),
    max_leaves=4,
)


@given(st.sampled_from(sorted(EXAMPLE)), values)
def test_any_value_is_read_or_refused(key, value):
    with contextlib.suppress(InputError):
        assert resolve(parse_record(EXAMPLE | {key: value}, Recipe, "")).features is not None


def test_the_order_of_lookup(tmp_path, index):
    source = fetch_source(str(write(tmp_path / "p", {"setup.py": SETUP})), print)
    mine, named = index.parent / "home/recipes", [tmp_path / "r.toml"]
    write(mine, {"a.toml": HEAD + "versions = '>=2'", "b.toml": "name = 'another'\noops = 1"})
    assert find_recipe(source, []) is None
    write(mine, {"c.toml": HEAD + "description = 'home'"})
    assert find_recipe(source, []).description == "home"
    write(source.project, {"fatwood-recipe.toml": HEAD + "description = 'project'"})
    assert find_recipe(source, []).description == "project"
    write(tmp_path, {"r.toml": HEAD + "patches = ['x.patch']", "x.patch": ""})
    assert resolve(find_recipe(source, named)).patches == (tmp_path / "x.patch",)
    require_recipes_used(named, [source])
    with pytest.raises(InputError, match="not being built"):
        require_recipes_used([mine / "a.toml"], [source])


def test_edits_replace_all_and_keep_line_ends(tmp_path):
    write(tmp_path, {"a/x.h": "a\nb a\nb", "a/b/y.h": "a\r\nb\r\n", "z.h": "none"})
    apply_edits(tmp_path, [Edit(files="**/*.h", old="a\nb", new="c\nd")])
    assert (tmp_path / "a/x.h").read_bytes() == b"c\nd c\nd"
    assert (tmp_path / "a/b/y.h").read_bytes() == b"c\r\nd\r\n"


@pytest.mark.parametrize("files", ["own.h", "absent.h", "linked.h"])
def test_an_edit_that_finds_nothing_in_the_copy_fails(tmp_path, files):
    write(tmp_path, {"copy/own.h": "other", "users.h": "old"})
    (tmp_path / "copy/linked.h").symlink_to(tmp_path / "users.h")
    with pytest.raises(RefusedError, match="does not match"):
        apply_edits(tmp_path / "copy", [Edit(files=files, old="old", new="new")])
    assert (tmp_path / "users.h").read_text() == "old"
