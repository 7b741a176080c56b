import pytest
from packaging.version import Version

from fatwood.recipes.checks import check_hip_clang
from fatwood.recipes.lookup import BUILTIN_FOLDER, read_recipe


@pytest.mark.parametrize("name", ["xformers", "flash-attn"])
@pytest.mark.parametrize(
    ("clang", "is_patched", "expected"),
    [("22.1.5", False, []), ("23.0.0", False, ["error"]), ("23.1.3", True, ["warning"])],
)
def test_composable_kernel_needs_a_clang_before_23(name, clang, is_patched, expected):
    recipe = read_recipe(BUILTIN_FOLDER / f"{name}.toml")
    findings = check_hip_clang(recipe, Version(clang), is_patched=is_patched)
    assert [finding.severity for finding in findings] == expected
