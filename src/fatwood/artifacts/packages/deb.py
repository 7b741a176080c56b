"""Wraps a staged package with dpkg-deb."""

import gzip
import os
import re
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from email.utils import format_datetime
from pathlib import Path

from fatwood.artifacts.binary import Binary
from fatwood.artifacts.files import file_digest
from fatwood.artifacts.packages.about import read_licenses
from fatwood.artifacts.packages.model import Layout, Package, Stamp
from fatwood.artifacts.packages.staging import list_tree, run_tool, settle, staged
from fatwood.artifacts.packages.text import render
from fatwood.artifacts.packages.versions import by_name, native_version
from fatwood.processes import run

_TEMPLATES = Path(__file__).with_name("templates")
_OPERATORS = {">=": ">=", ">": ">>", "<": "<<"}
# Debian names a package after its module, where that differs from the project.
_MODULES = {"pillow": "pil", "pyyaml": "yaml", "scikit-learn": "sklearn", "opencv-python": "opencv"}
# Policy 12.5: these are referred to, not repeated.
_APACHE_TEXT = re.compile(
    r"(?s)Apache License\s+Version 2\.0, January 2004.{0,200}?TERMS AND CONDITIONS FOR USE"
    r".{0,12000}?END OF TERMS AND CONDITIONS"
)
_COMMON_LICENSES = {
    "Apache-2.0": r"Apache License",
    "GPL": r"GNU General Public License",
    "LGPL": r"GNU (?:Lesser|Library) General Public License",
}


def write_deb(
    package: Package, binaries: Sequence[Binary], layout: Layout, stamp: Stamp, work: Path
) -> Path:
    """`work` is an empty folder."""
    root, about = package.root, package.about
    architecture = run_tool(["dpkg", "--print-architecture"], "name this machine").strip()
    revised = f"{native_version(about.version)}-1+{package.label}"
    values = {
        "package": package,
        "about": about,
        "version": f"{about.version.epoch}:{revised}" if about.version.epoch else revised,
        "packager": stamp.packager,
        "date": format_datetime(datetime.fromtimestamp(stamp.epoch, UTC)),
    }
    _add_documents(package, render(_TEMPLATES / "changelog", **values))
    files = [path for path in list_tree(root) if path.is_file() and not path.is_symlink()]
    control = {
        "control": render(
            _TEMPLATES / "control",
            architecture=architecture,
            size_kib=sum(path.stat().st_size // 1024 + 1 for path in files),
            depends=[
                *_needs(package, str(values["version"])),
                *_library_needs(package, binaries, work),
            ],
            **values,
        ),
        "md5sums": "".join(_md5_line(path, root) for path in files),
    }
    if any(path.suffix == ".py" for path in files):
        control |= {name: render(_TEMPLATES / name) for name in ("postinst", "prerm")}
    if any((root / b.name).parent == staged(root, layout.prefix / layout.libdir) for b in binaries):
        control["triggers"] = "activate-noawait ldconfig\n"
    (root / "DEBIAN").mkdir()
    for name, text in control.items():
        (root / "DEBIAN" / name).write_text(text, encoding="utf-8", errors="surrogateescape")
        (root / "DEBIAN" / name).chmod(0o755)  # `settle` keeps this for scripts alone.
    settle(root, binaries, library_mode=0o644, epoch=stamp.epoch)
    deb = work / f"{package.name}_{revised}_{architecture}.deb"
    argv = ["dpkg-deb", "--root-owner-group", "-Zxz", "-z1", "--build", str(root), str(deb)]
    run_tool(argv, f"make {package.name}", SOURCE_DATE_EPOCH=str(stamp.epoch))
    return deb


def _add_documents(package: Package, changelog: str) -> None:
    folder = package.root / "usr/share/doc" / package.name
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "changelog.Debian.gz").write_bytes(gzip.compress(changelog.encode(), 9, mtime=0))
    texts = read_licenses(package.licenses)
    stated = "\n".join([package.about.license.replace("Apache-2.0", "Apache License"), *texts])
    copyright_text = render(
        _TEMPLATES / "copyright",
        about=package.about,
        texts=[_APACHE_TEXT.sub("Apache License, Version 2.0", text).strip() for text in texts],
        common=[name for name, said in _COMMON_LICENSES.items() if re.search(said, stated, re.I)],
    )
    (folder / "copyright").write_text(copyright_text, encoding="utf-8")


def _needs(package: Package, version: str) -> Iterator[str]:
    if package.base:
        yield f"{package.base} (= {version})"
    if python := package.python:
        yield f"python3 (>= {python.major}.{python.minor}~)"
        yield f"python3 (<< {python.major}.{python.minor + 1})"
    for project, bounds in by_name(package.about.requires).items():
        for limit in [f" ({_OPERATORS[o]} {native_version(v)})" for o, v in bounds] or [""]:
            yield " | ".join(f"{name}{limit}" for name in _providers(project, package))


def _providers(project: str, package: Package) -> list[str]:
    """Debian's builds of torch conflict with each other, and none provides `python3-torch`."""
    name = f"python3-{_MODULES.get(project, project.removeprefix('python-'))}"
    if project != "torch":
        return [name]
    suffixes = [f"-{package.archs[0].vendor}"] if package.archs else ["", "-cuda", "-rocm"]
    return [f"{name}{suffix}" for suffix in suffixes]


def unowned_libraries(root: Path, binaries: Sequence[Binary]) -> list[str]:
    """Those that are needed, and that neither this tree nor any installed deb holds."""
    held = {path.name for path in list_tree(root)}
    needed = sorted({name for binary in binaries for name in binary.needed} - held)
    listed = run(["dpkg-query", "--search", "--", *(f"*/{name}" for name in needed)]).stdout
    owned = {line.rpartition("/")[2] for line in listed.splitlines()}
    return [name for name in needed if name not in owned]


def _library_needs(package: Package, binaries: Sequence[Binary], work: Path) -> Sequence[str]:
    """Asks dpkg-shlibdeps, which stops at a library that it cannot find, so those get stand-ins."""
    files = [package.root / binary.name for binary in binaries if binary.needed]
    if not files:
        return ()
    (work / "debian").mkdir()
    (work / "debian/control").touch()
    (stand_ins := work / "stand-ins").mkdir()
    held = (path.name for path in package.root.rglob("*.so*"))
    for name in {*unowned_libraries(package.root, binaries), *held}:
        (stand_ins / Path(name).name).symlink_to(files[0])
    options = ("-O", "--ignore-missing-info", "--warnings=0", f"-l{stand_ins}")
    argv = ["dpkg-shlibdeps", *options, *map(str, files)]
    answer = run_tool(argv, f"find what {package.name} needs", work, LD_LIBRARY_PATH="")
    return [one for one in answer.strip().partition("=")[2].split(", ") if one]


def _md5_line(path: Path, root: Path) -> str:
    return f"{file_digest(path, 'md5')}  {os.path.relpath(path, root)}\n"
