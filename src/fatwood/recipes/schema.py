"""The recipe format. A recipe is data: fatwood runs only its commands and its smoke tests."""

import ast
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import PurePosixPath
from typing import Annotated, Literal

from msgspec import Meta, field
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from fatwood.errors import InputError, did_you_mean
from fatwood.machine.arch import Arch, VendorName, parse_arch_list
from fatwood.machine.resources import parse_size
from fatwood.recipes.conditions import Situation, When
from fatwood.tomlfile import Record

Text = Annotated[str, Meta(min_length=1)]
Variables = dict[Annotated[str, Meta(pattern=r"^[A-Za-z_]\w*$")], str]
Define = Annotated[str, Meta(pattern=r"^[A-Za-z_]\w*(=.*)?$")]
TargetName = Annotated[str, Meta(pattern=r"^[\w:.+-]+$")]
FeatureName = Annotated[str, Meta(pattern=r"^[a-z0-9][a-z0-9-]*$")]


class Edit(Record, frozen=True, kw_only=True):
    """Replaces every `old` with `new` in the files that match."""

    files: Text
    old: Text
    new: str
    reason: str = ""
    versions: str = ""
    unless_runs_on: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        _validate(_inner_path, self.files)
        _validate(SpecifierSet, self.versions)
        _validate(parse_arch_list, *self.unless_runs_on)


class Effects(Record, frozen=True, kw_only=True):
    env: Variables = field(default_factory=dict)
    defines: tuple[Define, ...] = ()
    edits: tuple[Edit, ...] = ()
    skip_files: tuple[Text, ...] = ()

    def __post_init__(self) -> None:
        _validate(_inner_path, *self.skip_files)


class Command(Record, frozen=True, kw_only=True):
    """Generates sources. The program `python` is the target's."""

    run: Annotated[tuple[Text, ...], Meta(min_length=1)]
    folder: str = ""

    def __post_init__(self) -> None:
        _validate(_inner_path, *filter(None, [self.folder]))


class Case(Effects, frozen=True, kw_only=True):
    """What a build gets where the condition holds. A later case wins over an earlier one."""

    when: When = field(default_factory=When)
    reason: Text
    options: Variables = field(default_factory=dict)  # for CMake
    commands: tuple[Command, ...] = ()
    drop_flags: tuple[Text, ...] = ()  # globs, for CFLAGS and its kin
    build_requires: tuple[str, ...] = ()
    # Extras of NVIDIA's `cuda-toolkit` package, each with a header that shows that it is there.
    cuda_parts: dict[FeatureName, Text] = field(default_factory=dict)

    def __post_init__(self) -> None:
        super().__post_init__()
        _validate(Requirement, *self.build_requires)


class Rule(Record, frozen=True, kw_only=True):
    """Where the condition holds, one of these features must be on. With none, it must not hold."""

    when: When
    needs_one_of: tuple[str, ...] = ()
    reason: Text

    def __str__(self) -> str:
        subject = " with ".join(f"`{name}`" for name in self.when.with_) or "this build"
        needed = " or ".join(f"`{name}`" for name in self.needs_one_of)
        return f"{subject} {f'needs {needed}' if needed else 'is not possible'}. {self.reason}"


class Feature(Record, frozen=True, kw_only=True):
    description: Text
    default: bool = True
    vendor: VendorName | None = None  # on exactly when the build is for this vendor's GPUs
    options: tuple[Text, ...] = ()  # for CMake, passed as ON or OFF
    requires: tuple[str, ...] = ()
    conflicts: tuple[str, ...] = ()
    on: Effects = field(default_factory=Effects)
    off: Effects = field(default_factory=Effects)


class VersionLimit(Record, frozen=True, kw_only=True):
    versions: Text
    reason: Text
    source: str = ""

    def __post_init__(self) -> None:
        _validate(SpecifierSet, self.versions)


class ArchLimit(Record, frozen=True, kw_only=True):
    """An entry speaks only for the GPUs of its own vendor."""

    min: str = ""
    only: tuple[str, ...] = ()
    excluded: tuple[str, ...] = ()
    reason: Text
    source: str = ""

    def __post_init__(self) -> None:
        _validate(parse_arch_list, *filter(None, [self.min]), *self.only, *self.excluded)

    def is_too_old(self, arch: Arch) -> bool:
        return arch.chip < min(_chips([self.min], arch), default=arch.chip)

    def allows(self, arch: Arch) -> bool:
        is_listed = arch.chip in (_chips(self.only, arch) or {arch.chip})
        return (
            is_listed and not self.is_too_old(arch) and arch.chip not in _chips(self.excluded, arch)
        )


class Library(Record, frozen=True, kw_only=True):
    name: Text
    versions: str = ""
    reason: Text
    source: str = ""
    when: When = field(default_factory=When)
    path: str | None = None  # where the project vendors it
    bundled: str | None = None  # a copy that serves unchecked, until `--system-libs` removes it
    # The CMake targets of that copy, each with the system's libraries that stand in for it.
    targets: dict[TargetName, tuple[TargetName, ...]] = field(default_factory=dict)
    include_option: str | None = None  # the CMake option that is told where its headers are
    root_variable: str | None = None  # the environment variable that is told its prefix

    def __post_init__(self) -> None:
        _validate(SpecifierSet, self.versions)
        _validate(_inner_path, *filter(None, [self.path, self.bundled]))


class Submodule(Record, frozen=True, kw_only=True):
    """A repository that the build needs at `path`, and that the project's sdist leaves out."""

    path: Text
    git: Text
    commit: Annotated[str, Meta(pattern="^[0-9a-f]{40}$")]
    reason: Text
    when: When = field(default_factory=When)

    def __post_init__(self) -> None:
        _validate(_inner_path, self.path)


class ToolkitLimit(Record, frozen=True, kw_only=True):
    """The releases of CUDA or ROCm that can build the project."""

    when: When
    versions: Text
    prefer: tuple[str, ...] = ()  # to download, if this machine's does not suit
    reason: Text
    source: Text

    def __post_init__(self) -> None:
        _validate(SpecifierSet, self.versions)
        _validate(Version, *self.prefer)


class Releases(Record, frozen=True, kw_only=True):
    """Where the source is, for a package whose index has only wheels."""

    url: Text  # with {version}
    sha256: dict[str, Annotated[str, Meta(pattern="^([0-9a-f]{64})?$")]]  # empty if unknown
    git_since: str | None = None  # from this release on, the tag is cloned instead

    def __post_init__(self) -> None:
        _validate(Version, *self.sha256, *filter(None, [self.git_since]))


class CMake(Record, frozen=True, kw_only=True):
    """A project that CMake builds, as a C++ library and as the core of its wheel."""

    library: Text  # the name under which the library alone is built
    marker: Text  # a file by which its source is known
    version_variable: str | None = None  # tells the build its version
    prefix: Text  # where its Python build has CMake install, in the source
    installs: tuple[Text, ...]  # globs of what belongs to the library there
    folder: str = ""  # build and install only this folder's targets
    smoke_test: str | None = None  # a C++ program
    smoke_test_cmake: str = ""  # how it links the target `smoke` to the library

    def __post_init__(self) -> None:
        _validate(
            _inner_path, self.marker, self.prefix, *self.installs, *filter(None, [self.folder])
        )


class Cost(Record, frozen=True, kw_only=True):
    """What one compile of a matching file is likely to take, for one architecture."""

    files: Text
    memory: str | None = None
    seconds: Annotated[float, Meta(gt=0, le=1e6)] | None = None
    when: When = field(default_factory=When)

    def __post_init__(self) -> None:
        _validate(parse_size, *filter(None, [self.memory]))

    @property
    def memory_bytes(self) -> int | None:
        return parse_size(self.memory) if self.memory else None


class SamePtx(Record, frozen=True, kw_only=True):
    """These files compile to one PTX for all these architectures, so cicc need run only once."""

    files: Text
    archs: tuple[Text, ...]
    sources: tuple[Annotated[str, Meta(pattern="^[0-9a-f]{64}$")], ...]  # that it was proved for
    nvcc: Text  # likewise
    reason: Text

    def __post_init__(self) -> None:
        _validate(_inner_path, self.files)
        _validate(parse_arch_list, *self.archs)
        _validate(SpecifierSet, self.nvcc)

    @property
    def chips(self) -> frozenset[Arch]:
        return frozenset(arch.chip for text in self.archs for arch in parse_arch_list(text))


class Recipe(Record, frozen=True, kw_only=True):
    format: Literal[1]
    name: Text
    versions: str = ""
    description: str = ""
    git: str | None = None
    env: Variables = field(default_factory=dict)
    build_requires: tuple[str, ...] = ()
    torch: VersionLimit | None = None
    hip_clang: VersionLimit | None = None  # for the clang behind hipcc
    archs: ArchLimit | tuple[ArchLimit, ...] = ()
    libraries: tuple[Library, ...] = ()
    submodules: tuple[Submodule, ...] = ()
    patches: tuple[Text, ...] = ()
    edits: tuple[Edit, ...] = ()
    features: dict[FeatureName, Feature] = field(default_factory=dict)
    at_least_one_of: tuple[Annotated[tuple[str, ...], Meta(min_length=1)], ...] = ()
    smoke_test: str | None = None
    costs: tuple[Cost, ...] = ()
    same_ptx: tuple[SamePtx, ...] = ()
    releases: Releases | None = None
    cmake: CMake | None = None
    sets: dict[FeatureName, tuple[str, ...]] = field(default_factory=dict)
    rules: tuple[Rule, ...] = ()
    cases: tuple[Case, ...] = ()
    toolkits: tuple[ToolkitLimit, ...] = ()

    def __post_init__(self) -> None:
        _validate(SpecifierSet, self.versions)
        _validate(Requirement, *self.build_requires)
        _validate(ast.parse, self.smoke_test or "")
        related = [(*one.requires, *one.conflicts) for one in self.features.values()]
        related += [(*when.with_, *when.without) for when in self.conditions]
        related += [*self.sets.values(), *(rule.needs_one_of for rule in self.rules)]
        for name in self.sets.keys() & self.features.keys():
            raise ValueError(f"`{name}` is both a set and a feature")
        for name in (name for group in (*related, *self.at_least_one_of) for name in group):
            if name not in self.features:
                hint = did_you_mean(name, self.features)
                raise ValueError(f"A rule names `{name}`, which is no feature. {hint}".strip())
        for text, _ in self.broken_rules(self.default_features):
            raise ValueError(f"The default features break a rule: {text}")

    @property
    def arch_limits(self) -> tuple[ArchLimit, ...]:
        return self.archs if isinstance(self.archs, tuple) else (self.archs,)

    @property
    def conditions(self) -> list[When]:
        parts: list[Rule | Case | Library | ToolkitLimit | Submodule | Cost]
        parts = [*self.rules, *self.cases, *self.libraries, *self.toolkits]
        parts += [*self.submodules, *self.costs]
        return [part.when for part in parts]

    @property
    def default_features(self) -> frozenset[str]:
        """For a CPU build of the newest release."""
        if "default" in self.sets:
            return self.settled(self.sets["default"], (), Situation())
        return frozenset(name for name, one in self.features.items() if one.default)

    def settled(
        self, optional: Collection[str], fixed: Collection[str], now: Situation
    ) -> frozenset[str]:
        """All of `fixed`, and as many of `optional` as the rules allow."""
        on = {*optional, *fixed}
        while culprits := [
            name
            for _, names in self.broken_rules(on, now)
            for name in reversed(names)
            if name in on and name not in fixed
        ]:
            on.remove(culprits[0])
        return frozenset(on)

    def broken_rules(
        self, on: Collection[str], now: Situation | None = None
    ) -> Iterator[tuple[str, tuple[str, ...]]]:
        """Each rule that these features break, with the features of which one must change."""
        for rule in self.rules:
            when = rule.when
            if when.holds(on, now or Situation()) and set(rule.needs_one_of).isdisjoint(on):
                yield str(rule), (*rule.needs_one_of, *when.without, *when.with_)
        chosen: Mapping[str, Feature] = {n: f for n, f in self.features.items() if n in on}
        for name, feature in chosen.items():
            for other in feature.requires:
                if other not in on:
                    yield f"`{name}` requires `{other}`", (other, name)
            for other in feature.conflicts:
                if other in on:
                    yield f"`{name}` conflicts with `{other}`", (other, name)
        for group in self.at_least_one_of:
            if not any(name in on for name in group):
                yield f"at least one of {', '.join(f'`{n}`' for n in group)} is needed", group


def _chips(texts: Collection[str], like: Arch) -> set[Arch]:
    named = (arch for text in texts if text for arch in parse_arch_list(text))
    return {arch.chip for arch in named if arch.vendor == like.vendor}


def _validate(parse: Callable[[str], object], *texts: str) -> None:
    """msgspec adds the place in the file to a ValueError."""
    for text in texts:
        try:
            parse(text)
        except (InputError, SyntaxError) as error:
            raise ValueError(str(error)) from error


def _inner_path(text: str) -> None:
    path = PurePosixPath(text)
    if path.is_absolute() or ".." in path.parts or not path.parts:
        raise ValueError(f"`{text}` is not a path inside the project")
    if any(re.search(r".\*\*|\*\*.", part) for part in path.parts):
        raise ValueError(f"In `{text}`, `**` must stand alone between slashes")
