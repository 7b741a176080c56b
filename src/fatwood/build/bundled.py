"""Finds the other projects whose source a build compiles in, for the wheel's bill of materials."""

import configparser
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from fatwood.artifacts.files import read_text
from fatwood.artifacts.sbom import Bundled
from fatwood.build.plan import Plan
from fatwood.diagnose.redact import redact
from fatwood.recipes.git import without_password
from fatwood.recipes.submodules import lacking_submodules
from fatwood.toolchain.libraries import known_libraries, probe_library

_VENDORED = re.compile(
    r"(?i)(?:.*?/)?(?:(?:third[_-]?party|3rd[_-]?party|externals?|extern|vendor)/[^/.][^/]*"
    r"|cutlass|composable_kernel)(?=/)"
)


def find_bundled(plan: Plan, downloaded: Mapping[str, Path]) -> list[Bundled]:
    """Submodules, folders such as third_party/NAME, and the libraries that fatwood supplied."""
    source = plan.source
    unbundled = [Path(one.bundled or "") for one in plan.libraries.unbundled]
    repositories = dict(_submodules(source.project))
    inner = f"{source.project_dir}/".removeprefix("./")
    names = (e.name.removeprefix(inner) for e in source.tree.entries if e.name.startswith(inner))
    paths = {found[0] for name in names if (found := _VENDORED.match(name))}
    paths |= {path for path in repositories if any((source.project / path).glob("*"))}
    paths -= {path for path in paths if any(one.is_relative_to(path) for one in unbundled)}
    outermost = [p for p in sorted(paths) if paths.isdisjoint(map(str, Path(p).parents))]
    return [
        *(
            _describe(source.project / p, Path(p).name, p, repositories.get(p, ""))
            for p in outermost
        ),
        *(
            Bundled(Path(one.path).name, one.commit, one.path, without_password(one.git))
            for one in lacking_submodules(source.project, plan.resolved.submodules)
        ),
        *(_describe(folder, name, "", "") for name, folder in sorted(downloaded.items())),
    ]


def _describe(folder: Path, name: str, path: str, repository: str) -> Bundled:
    for library in known_libraries():
        if found := probe_library(library, [folder]):
            return Bundled(library, str(found.version or ""), path, repository)
    return Bundled(name, "", path, repository)


def _submodules(project: Path) -> Iterator[tuple[str, str]]:
    modules = configparser.ConfigParser(interpolation=None, strict=False)
    with suppress(configparser.Error):
        modules.read_string(re.sub(r"(?m)^[ \t]+", "", read_text(project / ".gitmodules")))
    for module in modules.values():
        path, url = module.get("path", ""), module.get("url", "")
        if path and not path.startswith("/") and ".." not in Path(path).parts:
            yield path, url if url.startswith("https://") and redact(url) == url else ""
