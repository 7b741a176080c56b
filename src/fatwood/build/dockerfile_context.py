"""The folder beside an exported Dockerfile: fatwood itself, and the build's local inputs."""

import contextlib
import importlib.metadata
import shutil
import zipfile
from collections.abc import Iterator
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from fatwood.artifacts.files import replacing
from fatwood.build.container_python import PACKAGE
from fatwood.errors import InputError
from fatwood.processes import run
from fatwood.recipes.git import Checkout, run_git
from fatwood.recipes.lookup import read_recipe
from fatwood.recipes.sources import Source
from fatwood.recipes.trees import copy_tree

NAME = "fatwood-inputs"
MARK = "# Written by `fatwood export dockerfile`."


@contextlib.contextmanager
def writing(context: Path) -> Iterator[Path]:
    """A folder for the inputs, which replaces `context` only when the block has ended well."""
    with replacing(context) as folder:
        yield folder
        lines = "".join(f"{line}\n" for line in (MARK, *_pins()))
        (folder / "requirements.txt").write_text(lines, encoding="utf-8")
        _write_own_wheel(folder / wheel_name())


def add_source(source: Source, named: Path, context: Path) -> Path:
    """This and the other `add_` functions return the copy's path in the container."""
    if named.is_file() and named.name == source.origin and not source.project_dir.parts:
        return add_file(named, context)
    tree = source.tree
    copy = _new_place(context) / tree.root.name
    copy_tree(tree, copy)
    for checkout in tree.checkouts:
        _cut_loose(checkout, copy / checkout.root.relative_to(tree.root))
    return "/" / copy.relative_to(context) / source.project_dir


def add_file(path: Path, context: Path) -> Path:
    if not path.is_file():
        raise InputError.of("bad-file", f"There is no file {path}", "Check the path.")
    return "/" / shutil.copyfile(path, _new_place(context) / path.name).relative_to(context)


def add_recipe(recipe: Path, context: Path) -> Path:
    inside = add_file(recipe, context)
    _copy_patches(recipe, context / inside.parent.relative_to("/"))
    return inside


def _new_place(context: Path) -> Path:
    """Each input has its own folder, so that it can keep its name."""
    place = context / "src" / str(len(list(context.glob("src/*"))) + 1)
    place.mkdir(parents=True)
    return place


def _cut_loose(checkout: Checkout, copy: Path) -> None:
    """Keep what `git describe` and `git status` read, but no other branch and no older file."""
    git = copy / ".git"
    refs = []
    if checkout.head:
        asked = run_git(
            "for-each-ref", "--merged=HEAD", "--format=%(refname)", "refs/tags", cwd=copy
        )
        names = {*asked.stdout.split(), checkout.branch}
        refs = [line for line in checkout.refs if line.split()[1] in names]
    (git / "packed-refs").write_text("".join(f"{line}\n" for line in refs), encoding="utf-8")
    if checkout.head:
        listings = (("--filter=tree:0", "--tags"), ("--no-walk",))
        objects = "".join(
            run_git("rev-list", "--objects", "--no-object-names", *options, "HEAD", cwd=copy).stdout
            for options in listings
        )
        (git / "objects/pack").mkdir(exist_ok=True)
        argv = ["git", f"--git-dir={git}", "pack-objects", "-q", str(git / "objects/pack/pack")]
        if (done := run(argv, stdin=objects)).returncode:
            summary = f"The history of {checkout.root} cannot be copied"
            raise InputError.of("git-failed", summary, "Run `git fsck` there.", done.stderr.strip())
    (git / "objects/info/alternates").unlink()


def _copy_patches(recipe: Path, into: Path) -> None:
    for patch in map(Path, read_recipe(recipe).patches):
        if not patch.is_relative_to(recipe.parent) or ".." in patch.parts[len(recipe.parts) - 1 :]:
            summary = f"{recipe} names a patch outside its own folder: {patch}"
            raise InputError.of("bad-file", summary, "Put the patch beside the recipe.")
        copy = into / patch.relative_to(recipe.parent)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(patch, copy)


def _pins() -> Iterator[Requirement]:
    """fatwood's dependencies, in the versions that it runs with here."""
    for need in map(Requirement, importlib.metadata.requires("fatwood") or ()):
        if not need.marker or need.marker.evaluate():
            need.specifier = SpecifierSet(f"=={importlib.metadata.version(need.name)}")
            need.marker = None
            yield need


def wheel_name() -> str:
    return f"fatwood-{importlib.metadata.version('fatwood')}-py3-none-any.whl"


def _write_own_wheel(path: Path) -> None:
    """This very fatwood, which need not be on any index. Equal files keep the layer cached."""
    installed = importlib.metadata.distribution("fatwood")
    info = f"fatwood-{installed.version}.dist-info"
    files = (
        file for file in sorted(PACKAGE.rglob("*")) if file.is_file() and file.suffix != ".pyc"
    )
    members = {str(file.relative_to(PACKAGE.parent)): file.read_bytes() for file in files}
    for name in ("METADATA", "WHEEL", "entry_points.txt"):
        members[f"{info}/{name}"] = (installed.read_text(name) or "").encode()
    record = "".join(f"{name},,\n" for name in (*members, f"{info}/RECORD"))
    with zipfile.ZipFile(path, "w") as wheel:
        for name, content in (members | {f"{info}/RECORD": record.encode()}).items():
            wheel.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
