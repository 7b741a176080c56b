"""What a Python project says of itself, read without running any of it."""

import ast
import configparser
import re
import warnings
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from email.parser import HeaderParser
from pathlib import Path
from typing import Any, cast

from packaging.metadata import RawMetadata, parse_email
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from fatwood.artifacts.files import read_text
from fatwood.errors import InputError
from fatwood.tomlfile import read_table

_FORGE = re.compile(
    r"https?://((?:www\.)?(?:github|gitlab|codeberg|bitbucket)\.\w+/[\w.-]+/[\w.-]+)"
)
_PAGES = re.compile(r"https?://([\w-]+)\.github\.io/([\w.-]+)")


@dataclass(frozen=True)
class _Claim:
    """What one file states. A project's files may state anything, so these are not yet text."""

    name: object
    version: object
    urls: tuple[object, ...]


def is_project(folder: Path) -> bool:
    if (folder / "setup.py").is_file():
        return True
    return bool(_pyproject(folder).keys() & {"project", "build-system"})


def require_project(folder: Path, shown_as: str) -> None:
    if is_project(folder):
        return
    inner = sorted(str(file.parent.relative_to(folder)) for file in folder.glob("*/setup.py"))
    raise InputError.of(
        "not-a-project",
        f"{shown_as} has no setup.py, and no pyproject.toml that describes a project",
        f"Name the folder that has one, such as `{inner[0]}` in it (`#subdirectory=` in a URL)."
        if inner
        else "Name the source of a Python project: the folder or archive that has one of them.",
    )


def read_identity(project: Path, fallback_name: str) -> tuple[str, Version | None]:
    """The normalised name and the version, as far as the files spell them out."""
    claims = list(_claims(project))
    stated = next((c.name for c in claims if c.name and isinstance(c.name, str)), fallback_name)
    name = canonicalize_name(re.sub(r"[^A-Za-z0-9]+", "-", stated).strip("-") or "project")
    for text in (*(claim.version for claim in claims), *_version_texts(project, name)):
        with suppress(InvalidVersion):
            return name, Version(str(text))
    return name, None


def project_git_url(tree: Path) -> str | None:
    """The project's repository, as in `https://github.com/owner/name`."""
    urls = [str(url) for claim in _claims(tree) for url in claim.urls]
    if forge := next(filter(None, map(_FORGE.search, urls)), None):
        return f"https://{forge[1].removesuffix('.git')}"
    pages = next(filter(None, map(_PAGES.search, urls)), None)
    return f"https://github.com/{pages[1]}/{pages[2]}" if pages else None


def read_metadata(project: Path) -> RawMetadata:
    """Its summary, licence, addresses and requirements: from PKG-INFO, else its own files."""
    fields = parse_email(read_text(project / "PKG-INFO"))[0]
    table, setup = _pyproject(project).get("project"), _setup_keywords(project)
    table = table if isinstance(table, dict) else {}
    licence = table.get("license")
    stated = {
        "summary": table.get("description") or setup.get("description"),
        "license": (licence.get("text") if isinstance(licence, dict) else licence)
        or setup.get("license"),
        "home_page": setup.get("url") or project_git_url(project),
    }
    needs = _texts(table.get("dependencies") or setup.get("install_requires"))
    found = {key: text for key, text in stated.items() if isinstance(text, str)}
    return cast(RawMetadata, {**found, "requires_dist": needs, **fields})


def read_build_requirements(project: Path) -> list[str]:
    table = _pyproject(project).get("build-system")
    return _texts(table.get("requires") if isinstance(table, dict) else None)


def parse_setup_py(project: Path) -> ast.Module:
    """Empty where there is none, or this Python cannot parse it."""
    with (
        suppress(SyntaxError, ValueError, RecursionError),
        warnings.catch_warnings(action="ignore"),
    ):
        return ast.parse(read_text(project / "setup.py"))
    return ast.Module([], [])


def _texts(value: object) -> list[str]:
    return [one for one in value if isinstance(one, str)] if isinstance(value, list) else []


def _claims(project: Path) -> Iterator[_Claim]:
    """The most reliable first."""
    info = HeaderParser().parsestr(read_text(project / "PKG-INFO"))
    urls = (info["Home-page"], *info.get_all("Project-URL", ()), info["Download-URL"])
    yield _Claim(info["Name"], info["Version"], urls)
    if isinstance(table := _pyproject(project).get("project"), dict):
        yield _Claim(table.get("name"), table.get("version"), (table.get("urls"),))
    config = configparser.ConfigParser(interpolation=None)
    with suppress(configparser.Error):
        config.read_string(read_text(project / "setup.cfg"))
    for stated in (_setup_keywords(project), dict(config).get("metadata", {})):
        yield _Claim(stated.get("name"), stated.get("version"), (stated.get("url"),))


def _pyproject(project: Path) -> dict[str, Any]:
    return read_table(project / "pyproject.toml") if (project / "pyproject.toml").is_file() else {}


def _setup_keywords(project: Path) -> dict[str, object]:
    """The arguments of `setup()` that are literals, or names of literals."""
    module = parse_setup_py(project)
    constants = {
        ast.unparse(node.targets[0]): _literal(node.value)
        for node in module.body
        if isinstance(node, ast.Assign) and _literal(node.value) is not None
    }
    return {
        str(keyword.arg): _literal(keyword.value) or constants.get(ast.unparse(keyword.value))
        for node in ast.walk(module)
        if isinstance(node, ast.Call) and ast.unparse(node.func).split(".")[-1] == "setup"
        for keyword in node.keywords
    }


def _literal(node: ast.expr) -> object:
    if isinstance(node, ast.List | ast.Tuple):
        return [_literal(item) for item in node.elts]
    return node.value if isinstance(node, ast.Constant) else None


def _version_texts(project: Path, name: str) -> Iterator[str]:
    """The usual places from which a setup.py computes its version."""
    yield read_text(project / "version.txt")
    for file in ("__init__.py", "version.py"):
        text = read_text(project / name.replace("-", "_") / file)
        yield from re.findall(r"""(?m)^__version__ *= *['"](.+?)['"]""", text)
