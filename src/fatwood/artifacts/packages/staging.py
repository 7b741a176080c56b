"""Lays the files of a package out in a folder that stands for the root of a system."""

import filecmp
import os
import shutil
import stat
from collections import defaultdict
from collections.abc import Collection
from pathlib import Path, PurePosixPath

import installer
from installer.destinations import SchemeDictionaryDestination
from installer.exceptions import InstallerError
from installer.sources import WheelFile

from fatwood.artifacts.binary import Binary
from fatwood.artifacts.packages.model import Layout
from fatwood.artifacts.wheelfile import dist_info_folder, open_wheel
from fatwood.errors import BuildError
from fatwood.processes import Argv, run


def stage_wheel(wheel: Path, root: Path, layout: Layout, python: str) -> Path:
    """Install it as pip would, and return its .dist-info folder."""
    site, prefix = layout.site_folder(python), layout.prefix
    with open_wheel(wheel) as archive:
        source = WheelFile(archive)
        folders = {
            "purelib": site,
            "platlib": site,
            "scripts": prefix / "bin",
            "headers": prefix / f"include/python{python}" / source.distribution,
            "data": prefix,
        }
        destination = SchemeDictionaryDestination(
            {name: str(folder) for name, folder in folders.items()},
            interpreter=f"/usr/bin/python{3 if layout.format == 'deb' else python}",
            script_kind="posix",
            destdir=str(root),
        )
        try:
            installer.install(source, destination, {"INSTALLER": f"{layout.format}\n".encode()})
        except (InstallerError, ValueError) as error:
            summary = f"{wheel.name} cannot be installed: {error}"
            raise BuildError.of("bad-archive", summary, "Correct the project's build.") from error
        info = staged(root, site) / dist_info_folder(archive)
    (info / "RECORD").unlink()  # Without it, pip leaves the files to their owner (PEP 627).
    return info


def staged(root: Path, path: PurePosixPath) -> Path:
    return root / path.relative_to("/")


def list_tree(root: Path) -> list[Path]:
    """Sorted, with each folder before what it holds."""
    return sorted(root.rglob("*"))


def remove_empty_folders(root: Path) -> None:
    for path in reversed(list_tree(root)):
        if path.is_dir() and not path.is_symlink() and not any(path.iterdir()):
            path.rmdir()


def strip_binaries(root: Path, binaries: Collection[Binary]) -> None:
    """As the distributions' own tools do. GPU code lies in sections that stay."""
    for binary in binaries:
        if binary.kind != "object":
            options = ("--strip-unneeded", "--remove-section=.comment")
            run_tool(["strip", *options, root / binary.name], f"strip {binary.name}")


def compile_modules(root: Path, site: PurePosixPath, python: Path) -> None:
    """Checked by hash, so no file time matters. A file that does not compile is passed over."""
    options = ("-qq", "-o0", "-o1", "--invalidation-mode=checked-hash", "-d", str(site))
    env = {"PYTHONHASHSEED": "0", "LC_ALL": "C.UTF-8"}
    run([python, "-S", "-s", "-m", "compileall", *options, staged(root, site)], cwd=root, env=env)


def link_duplicates(root: Path) -> None:
    alike = defaultdict(list)
    for path in list_tree(root):
        status = path.lstat()
        if stat.S_ISREG(status.st_mode) and status.st_size:
            alike[path.parent, status.st_size, status.st_mode].append(path)
    for first, *others in alike.values():
        for path in (one for one in others if filecmp.cmp(first, one, shallow=False)):
            path.unlink()
            path.hardlink_to(first)


def settle(root: Path, binaries: Collection[Binary], *, library_mode: int, epoch: int) -> None:
    """Give every file a mode and a time that depend on neither the umask nor the clock."""
    modes = {root / b.name: library_mode if b.kind == "library" else 0o755 for b in binaries}
    for path in (root, *list_tree(root)):
        if not path.is_symlink():
            path.chmod(modes.get(path) or (0o755 if _can_run(path) else 0o644))
        os.utime(path, (epoch, epoch), follow_symlinks=False)


def copy_files(files: Collection[Path], folder: Path) -> None:
    """Under their own names; one whose name is taken gets a number."""
    for number, file in enumerate(files):
        folder.mkdir(parents=True, exist_ok=True)
        taken = (folder / file.name).exists()
        shutil.copyfile(file, folder / (f"{file.name}.{number}" if taken else file.name))


def run_tool(argv: Argv, doing: str, cwd: Path | None = None, **variables: str) -> str:
    done = run(argv, cwd=cwd, env={**os.environ, "LC_ALL": "C.UTF-8", **variables})
    if done.returncode:
        raise BuildError.of(
            "packaging-failed",
            f"`{argv[0]}` could not {doing}",
            "Mend what it reports. Nothing will be compiled again.",
            *done.stderr.strip().splitlines()[-8:],
        )
    return done.stdout


def _can_run(path: Path) -> bool:
    if path.is_dir():
        return True
    with path.open("rb") as file:
        return bool(path.stat().st_mode & stat.S_IXUSR) and file.read(2) == b"#!"
