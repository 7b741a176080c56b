"""The recipe of PyTorch itself: its features, rules and options, and what it refuses."""

import tomllib
from itertools import product
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from packaging.version import Version

from fatwood.build.cmake_plan import with_user_options
from fatwood.machine.arch import parse_arch_list
from fatwood.recipes.conditions import Situation
from fatwood.recipes.releases import named_recipe
from fatwood.recipes.resolve import resolve_recipe
from fatwood.toolchain.libraries import known_library

RECIPE = named_recipe("torch", ())
UPSTREAM = tomllib.loads(Path(__file__).with_name("torch_options.toml").read_text())
EBUILD = (
    "cuda cusparselt distributed fbgemm flash gloo kineto memefficient mimalloc mkl mpi nccl "
    "nnpack numpy onednn openblas opencl openmp qnnpack rocm xnnpack"
)


def resolve(with_="", without="", arch="", version="2.13.0", **situation):
    resolved = resolve_recipe(
        RECIPE,
        version=Version(version),
        with_=with_.split(),
        without=without.split(),
        archs=parse_arch_list(arch) if arch else (),
        torch=None,
        situation=Situation(**{"machine": "x86_64", **situation}),
    )
    return with_user_options(resolved, RECIPE, {})


def features_on(resolved):
    return {name for name, on in resolved.features.items() if on}


def test_every_feature_of_the_ebuild_is_there_and_each_library_is_known():
    assert set(EBUILD.split()) <= RECIPE.features.keys()
    assert all(known_library(library.name) for library in RECIPE.libraries)


def test_what_is_off_is_passed_as_off():
    options = resolve("minimal").options
    assert {name for name, text in options.items() if text == "ON"} == {
        "BUILD_PYTHON",
        "USE_OPENMP",
    }
    assert all(name in options for one in RECIPE.features.values() for name in one.options)


@pytest.mark.parametrize("version", UPSTREAM["releases"])
def test_upstream_knows_every_option_that_is_passed(version):
    known = f"{UPSTREAM['every-release']} {UPSTREAM['in-wheels']} {UPSTREAM['releases'][version]}"
    passed = set()
    for with_, arch, system_libs, wheel, machine in product(
        RECIPE.sets, ("", "9.0", "gfx942"), (False, True), (False, True), ("x86_64", "aarch64")
    ):
        resolved = resolve(
            with_, "", arch, version, system_libs=system_libs, wheel=wheel, machine=machine
        )
        assert not resolved.findings
        passed |= {*resolved.options, *(one.include_option for one in resolved.libraries)}
    assert len(passed) > 45
    assert {name for name in passed - {None} if not name.startswith("CMAKE_")} <= {*known.split()}


@pytest.mark.parametrize(
    ("with_", "without", "arch", "reason", "fix"),
    [
        ("minimal mpi", "", "", "backend of torch.distributed", "pass `--with distributed`"),
        ("gloo", "distributed", "", "backend of torch.distributed", "remove `"),
        ("cuda rocm", "", "9.0", "one vendor", "remove `"),
        ("flash", "", "", "only on a GPU", "remove `flash`"),
        ("memefficient", "", "", "only on a GPU", "remove `memefficient`"),
        ("cusparselt", "", "", "only on a GPU", "remove `cusparselt`"),
        ("minimal memefficient", "", "gfx942", "AOTriton", "pass `--with flash`"),
        ("flash", "", "gfx906", "AOTriton", "remove `flash`"),
        ("flash", "", "6.1;7.5+PTX", "8.0 or later", "remove `flash`"),
        ("minimal nccl", "", "9.0", "`distributed`", "pass `--with distributed`"),
        ("rocm", "", "", "GPU target", "--arch gfx942"),
    ],
)
def test_a_broken_rule_gives_its_reason_and_a_fix(with_, without, arch, reason, fix):
    (finding,) = resolve(with_, without, arch).findings
    assert (finding.kind, reason in finding.summary) == ("feature-conflict", True)
    assert fix in finding.fix


def test_sets_give_way_to_the_gpu():
    assert {"flash", "nccl", "cudnn"} <= features_on(resolve(arch="7.5;9.0a"))
    assert "flash" in features_on(resolve(arch="12.0"))
    assert {"flash", "memefficient"} & features_on(resolve(arch="6.1")) == {"memefficient"}
    assert not {"flash", "memefficient", "cudnn"} & features_on(resolve("full", arch="gfx906"))
    assert resolve(arch="gfx942").options["USE_TENSORPIPE"] == "OFF"


@given(
    with_=st.sets(st.sampled_from(sorted(RECIPE.features.keys() - {"cuda", "rocm"})), max_size=4),
    arch=st.sampled_from(["", "6.1", "9.0", "gfx906", "gfx942"]),
)
def test_the_fix_for_any_choice_passes(with_, arch):
    for finding in resolve(" ".join(["minimal", *with_]), arch=arch).findings:
        added = {name for name in RECIPE.features if f"`--with {name}`" in finding.fix}
        removed = {name for name in with_ if f"remove `{name}`" in finding.fix}
        assert not resolve(" ".join(["minimal", *(with_ | added) - removed]), arch=arch).findings
