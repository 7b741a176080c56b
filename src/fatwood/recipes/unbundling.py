"""Takes the bundled libraries out of a private copy of a project, for `--system-libs`."""

import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from fatwood.errors import RefusedError
from fatwood.recipes.schema import Library


def unbundle(project: Path, library: Library, header: Path | None, prefix: Path) -> None:
    """Leave in the library's folder only what the project's CMake files expect to find there.

    That is a link to the system's `header`, and targets of the usual names that pass on the
    system's libraries. Unlike an edit, this does not depend on the text of those files.
    """
    assert library.bundled
    folder = project / library.bundled
    if not folder.parent.resolve().is_relative_to(project.resolve()):
        summary = f"{library.bundled} lies behind a link that leaves the source"
        raise RefusedError.of("bad-source", summary, "Put a folder in the place of that link.")
    if folder.is_symlink():
        folder.unlink()
    elif folder.exists():
        shutil.rmtree(folder)
    folder.mkdir(parents=True)
    if header:
        (folder / header.name).symlink_to(header)
    if library.targets:
        (folder / "empty.c").write_text("typedef int empty;\n", encoding="utf-8")
        (folder / "CMakeLists.txt").write_text(_stand_ins(library.targets, prefix), "utf-8")


def _stand_ins(targets: Mapping[str, Sequence[str]], prefix: Path) -> str:
    lines = []
    for target, libraries in targets.items():
        # Compiled, because the project sets properties that an interface target cannot have.
        real = target.replace("::", "_")
        lines.append(f"add_library({real} STATIC empty.c)")
        lines.append(f"set_target_properties({real} PROPERTIES OUTPUT_NAME stand-in-{real})")
        for name in libraries:
            lines.append(f"find_library(SYSTEM_{name} {name} HINTS [=[{prefix}/lib]=] REQUIRED)")
            lines.append(f"target_link_libraries({real} PUBLIC ${{SYSTEM_{name}}})")
        if real != target:
            lines.append(f"add_library({target} ALIAS {real})")
    return "\n".join([*lines, ""])
