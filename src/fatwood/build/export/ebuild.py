"""`fatwood export ebuild`: an overlay that needs no other repository in order to be read."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from fatwood.artifacts.files import file_digest, read_text
from fatwood.artifacts.packages.text import render
from fatwood.build.export import gentoo
from fatwood.build.export.needs import list_needs, list_rules
from fatwood.build.export.output import write_files
from fatwood.build.export.subject import (
    RECIPE_NAME,
    Subject,
    default_features,
    fixed_options,
    patch_files,
    recipe_files,
)
from fatwood.machine.arch import Arch, format_torch_arch_list, gpu_names, known_archs

_TEMPLATES = Path(__file__).with_name("templates")
_CATEGORY = "sci-ml"
_MACHINES = ("amd64", "arm64")
_VENDORS = {"cuda": "Build kernels for NVIDIA GPUs", "rocm": "Build kernels for AMD GPUs"}


def write_overlay(subject: Subject, archs: tuple[Arch, ...], out: Path) -> list[Path]:
    """`archs` decide which flags are on by default. Other packages in `out` stay."""
    # Gentoo does not bundle libraries.
    system_libs = any(library.bundled for library in subject.recipe.libraries)
    subject = replace(
        subject,
        settings=replace(subject.settings, system_libs=system_libs),
        situation=replace(subject.situation, system_libs=system_libs),
    )
    about, archive = subject.about, subject.archive
    name, version = gentoo.package_name(about.name), gentoo.gentoo_version(about.version)
    folder, targets = out / _CATEGORY / name, _amd_targets(subject, archs)
    ebuild = folder / f"{name}-{version}.ebuild"
    flags = _VENDORS | {n: feature.description for n, feature in subject.recipe.features.items()}
    files = {**patch_files(subject), **recipe_files(subject)}
    contents: dict[Path, str | Path] = {
        ebuild: _ebuild(subject, archs, targets),
        folder / "metadata.xml": render(
            _TEMPLATES / "metadata.xml", flags=flags, ids=_ids(subject)
        ),
        **{folder / "files" / version / file: path for file, path in files.items()},
    }
    if archive.file and not archive.url:  # Any other folder would be taken for a category.
        contents[out / "metadata/distfiles" / archive.name] = archive.file
    skeleton, manifest = dict(_skeleton(subject, targets, out)), folder / "Manifest"
    write_files(out, contents | skeleton, amended=skeleton)
    write_files(out, {manifest: _manifest(folder, subject)}, amended=[manifest])
    return [*contents, manifest]


def _ids(subject: Subject) -> dict[str, str]:
    urls = f"{subject.archive.url} {subject.about.homepage}"
    forge = re.search(r"https://(github|gitlab)\.com/([\w.-]+/[\w.-]+)", urls)
    return {forge[1]: forge[2].removesuffix(".git")} if forge else {}


def _amd_targets(subject: Subject, archs: Sequence[Arch]) -> list[Arch]:
    limits, skipped = subject.recipe.arch_limits, subject.settings.skip_arch
    known = sorted({arch for arch in (*known_archs(), *archs) if arch.gfx})
    return [a for a in known if a not in skipped and all(limit.allows(a) for limit in limits)]


def _ebuild(subject: Subject, archs: tuple[Arch, ...], targets: Sequence[Arch]) -> str:
    recipe, python = subject.recipe, subject.python.version
    on = dict.fromkeys(_VENDORS, False) | dict(default_features(subject, archs))
    on |= {arch.vendor: True for arch in archs}
    amd = {f"amdgpu_targets_{arch}": arch in archs for arch in targets}
    needs = [(need, text) for need in list_needs(subject) if (text := gentoo.atoms(need, python))]
    nvidia = [arch for arch in archs if not arch.gfx]

    def dependencies(*stages: str, projects: bool | None = None) -> list[str]:
        return list(
            gentoo.nested(
                (need.terms, text)
                for need, text in needs
                if need.stage in stages and projects in (None, isinstance(need.what, str))
            )
        )

    return render(
        _TEMPLATES / "package.ebuild",
        subject=subject,
        about=subject.about,
        archive=subject.archive.versioned(gentoo.gentoo_version(subject.about.version), "${PV}"),
        python=f"{python.major}.{python.minor}",
        license=gentoo.license_value(subject.about.license),
        iuse=[*_iuse(dict(sorted(on.items()))), *_iuse(amd)],
        required_use=_required_use(subject, targets),
        run_needs=dependencies("run", "both"),
        library_needs=dependencies("build", projects=False),
        tool_needs=dependencies("build", projects=True),
        features=gentoo.wrapped(name for name, one in recipe.features.items() if not one.vendor),
        cuda_archs=format_torch_arch_list(nvidia) or "all",
        options=list(fixed_options(subject.settings)),
        patches=patch_files(subject),
        recipe_name=RECIPE_NAME if recipe_files(subject) else None,
    )


def _iuse(flags: Mapping[str, bool]) -> list[str]:
    return gentoo.wrapped(f"{'+' * on}{flag}" for flag, on in flags.items())


def _required_use(subject: Subject, targets: Sequence[Arch]) -> list[str]:
    flags = {str(arch): f"amdgpu_targets_{arch}" for arch in targets}
    rules = [*list_rules(subject, flags), (("rocm",), tuple(flags.values()))]
    own = [gentoo.constraint(terms, one_of) for terms, one_of in rules if {*terms} != {*_VENDORS}]
    return list(gentoo.nested([((), "?? ( cuda rocm )"), *own]))


def _skeleton(subject: Subject, targets: Sequence[Arch], out: Path) -> Iterator[tuple[Path, str]]:
    """A file that is there stays as it is, and a list gains what it lacks."""
    names = {arch: ", ".join(gpu_names(arch)) or arch for arch in targets}
    lists = {
        "profiles/categories": [_CATEGORY],
        "profiles/arch.list": list(_MACHINES),
        "profiles/profiles.desc": [f"{machine} lint/{machine} exp" for machine in _MACHINES],
        "profiles/desc/amdgpu_targets.desc": [f"{a} - Build for {n}" for a, n in names.items()],
    }
    for file, lines in lists.items():
        held = read_text(out / file).splitlines()
        keys = {line.partition(" ")[0] for line in held}
        new = [line for line in lines if line.partition(" ")[0] not in keys]
        yield out / file, "".join(f"{line}\n" for line in (*held, *new))
    files = {
        "metadata/layout.conf": render(_TEMPLATES / "layout.conf"),
        "profiles/repo_name": "fatwood\n",
        "profiles/eapi": "8\n",
        **{f"profiles/lint/{machine}/eapi": "8\n" for machine in _MACHINES},
        **{
            f"profiles/lint/{machine}/make.defaults": render(
                _TEMPLATES / "make.defaults", machine=machine, machines=_MACHINES
            )
            for machine in _MACHINES
        },
        **{
            f"licenses/{name}": f"The licence that SPDX calls {spdx}. See the package's source.\n"
            for name, spdx in gentoo.license_names(subject.about.license).items()
        },
    }
    yield from ((out / file, text) for file, text in files.items() if not (out / file).exists())


def _manifest(folder: Path, subject: Subject) -> str:
    archive = subject.archive
    lines = [
        line
        for line in read_text(folder / "Manifest").splitlines()
        if line.startswith("DIST ") and not (archive.file and line.split()[1] == archive.name)
    ]
    if archive.file:
        lines.append(_entry("DIST", archive.name, archive.file))
    files = (path for path in (folder / "files").rglob("*") if path.is_file())
    lines += [_entry("AUX", str(path.relative_to(folder / "files")), path) for path in files]
    lines += [_entry("EBUILD", path.name, path) for path in folder.glob("*.ebuild")]
    lines.append(_entry("MISC", "metadata.xml", folder / "metadata.xml"))
    return "".join(f"{line}\n" for line in sorted(lines))


def _entry(kind: str, name: str, path: Path) -> str:
    digests = (f"{one.upper()} {file_digest(path, one)}" for one in ("blake2b", "sha512"))
    return " ".join([kind, name, str(path.stat().st_size), *digests])
