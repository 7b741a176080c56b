"""Finds, before compiling, the submodules that a source lacks, and a clang that it cannot use."""

import ast
import re
from collections.abc import Iterator
from pathlib import Path

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from fatwood.artifacts.files import read_text
from fatwood.findings import Finding, facts
from fatwood.recipes.project import parse_setup_py, project_git_url
from fatwood.recipes.schema import Recipe
from fatwood.recipes.trees import NATIVE_SUFFIXES

_MAY_NOT_RUN = (ast.If, ast.IfExp, ast.Try, ast.Match, ast.BoolOp, ast.FunctionDef, ast.Lambda)
_SYSTEM_HEADERS = (Path("/usr/include"), Path("/usr/local/include"))


def check_source(tree: Path) -> list[Finding]:
    """An empty submodule is an error only if it is certainly needed; many serve one vendor."""
    paths = re.findall(r"(?m)^\s*path\s*=\s*\"?(.*?)\"?\s*$", read_text(tree / ".gitmodules"))
    build_files = ("setup.py", "CMakeLists.txt", "pyproject.toml", "meson.build")
    build_text = "".join(read_text(tree / name) for name in build_files)
    return [
        _finding(tree, path, build_text)
        for path in paths
        if Path(path).name in build_text and not any((tree / path).glob("[!.]*"))
    ]


def check_hip_clang(recipe: Recipe, clang: Version, *, is_patched: bool) -> Iterator[Finding]:
    """The user's patch may be the mend, so with one this only warns."""
    if (limit := recipe.hip_clang) and clang not in SpecifierSet(limit.versions):
        yield Finding(
            "rocm-clang-unsupported",
            "warning" if is_patched else "error",
            f"{recipe.name} needs clang {limit.versions} for AMD GPUs, and this ROCm has {clang}",
            facts(*filter(None, (limit.reason, limit.source))),
            "Set `ROCM_PATH` to a ROCm with such a clang, or mend the source with `--patch`.",
        )


def _finding(tree: Path, path: str, build_text: str) -> Finding:
    if (tree / ".git").exists():
        fix = "Run `git submodule update --init --recursive` in the project."
    else:
        url = project_git_url(tree) or "URL"
        fix = f"Build from git, which brings the submodules: `fatwood build git+{url}`."
    name = Path(path).name
    fetches_it = re.search(r"submodule\W+update", build_text)
    always_named = any(name in text for text in _unconditional_strings(parse_setup_py(tree)))
    if always_named and not fetches_it and (include := _unmet_include(tree, name)):
        summary = f"The submodule `{path}` is empty, and the build needs it"
        return Finding("missing-submodule", "error", summary, facts(include), fix)
    summary = f"The submodule `{path}` is empty; the build may need it"
    return Finding("missing-submodule", "warning", summary, (), fix)


def _unconditional_strings(node: ast.AST) -> Iterator[str]:
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        yield node.value
    elif not isinstance(node, _MAY_NOT_RUN):
        for child in ast.iter_child_nodes(node):
            yield from _unconditional_strings(child)


def _unmet_include(tree: Path, name: str) -> str | None:
    """An `#include` of the submodule's headers, outside any `#if`, that nothing else provides."""
    in_torch = name in ("pybind11", "fmt")
    if in_torch or any((folder / name).is_dir() for folder in _SYSTEM_HEADERS):
        return None
    include = re.compile(rf"""\s*#\s*include\s*[<"]({re.escape(name)}/[^>"]+)""")
    files = sorted(path for path in tree.rglob("*") if path.name.endswith(NATIVE_SUFFIXES))
    present = {str(path).rpartition(f"/{name}/")[2] for path in files}
    for file in files:
        depth = 0
        for line in read_text(file).splitlines():
            # An include guard is no condition.
            opens = re.match(r"\s*#\s*if(?!ndef\s+\w+_(H|HPP|CUH|INCLUDED)_*\b)", line)
            depth = max(depth + bool(opens) - bool(re.match(r"\s*#\s*endif", line)), 0)
            found = include.match(line)
            if found and not depth and found[1].removeprefix(f"{name}/") not in present:
                return f"{file.relative_to(tree)}: {line.strip()}"
    return None
