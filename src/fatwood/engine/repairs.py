"""Mends the options of a compiler call: the C++ standard, the architectures, costly flags."""

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from fatwood.engine.calls import Option, values_of
from fatwood.engine.gcc import sources_of
from fatwood.engine.hip import ARCH_OPTIONS
from fatwood.findings import Finding
from fatwood.machine.arch import Arch, parse_arch

Gencode = tuple[Arch, Arch]  # the virtual architecture, and the code made from it
Report = Callable[[Finding], None]

_YEARS = {"98": 0, "03": 3, "0x": 11, "1y": 14, "1z": 17, "2a": 20, "2b": 23, "2c": 26}
_ARCH_OPTIONS = ("-gencode", "-arch", "-code")
_NOT_FOR_HIP = (
    (r"-Werror", "werror-new-compiler", "as each new clang warns of more"),
    (r"-f(?:offload-)?lto(?:=.*)?", "lto-turned-off", "which multiplies the memory of a compile"),
    (r"-parallel-jobs=.*", "serial-build-spread", "as the engine compiles each target on its own"),
)


@dataclass(frozen=True)
class Repairs:
    archs: tuple[Arch, ...] = ()  # with none, each call keeps its own
    defines: tuple[str, ...] = ()
    link_flags: tuple[str, ...] = ()
    cxx_flags: tuple[str, ...] = ()
    nvcc_flags: tuple[str, ...] = ()
    same_ptx: tuple[tuple[str, frozenset[Arch]], ...] = ()  # a glob of files, and for which chips


def raise_standard(options: Sequence[Option], least: int, report: Report) -> list[Option]:
    """Also reaches a `-std` that nvcc is told to pass on."""

    def raised(match: re.Match[str]) -> str:
        if int(_YEARS.get(match[2], match[2])) >= least:
            return match[0]
        summary = f"Raised {match[0]} to C++{least}, which this torch's headers need"
        report(Finding("cxx-standard-too-low", "note", summary))
        return f"{match[1]}{least}"

    def mended(option: Option) -> Option:
        if option.name not in ("-std", "--std", "-Xcompiler"):
            return option
        standard = re.compile(r"\b((?:c|gnu)\+\+)(\d\d|0x|1[yz]|2[abc])\b")
        return option._replace(words=tuple(standard.sub(raised, word) for word in option.words))

    return [mended(option) for option in options]


def retarget(options: Sequence[Option], targets: Sequence[Arch], report: Report) -> list[Option]:
    """Give an nvcc call code for the targets and for nothing else."""
    written = _gencodes(options)
    makes_one_image = values_of(options, "-ptx", "-cubin")
    if not targets or targets[0].gfx or written is None or makes_one_image:
        return list(options)
    chosen = choose_gencodes(written, targets)
    if set(chosen) != set(written):
        report(_replaced({str(code) for _, code in written}, {str(code) for _, code in chosen}))
    return _with_gencodes(options, chosen)


def share_ptx(options: Sequence[Option], chips: Collection[Arch], report: Report) -> list[Option]:
    """Make the machine code for all these chips from the PTX of the oldest that is asked for."""
    written = _gencodes(options) or []
    alike = [(v, code) for v, code in written if code in chips and v.chip in chips and not v.suffix]
    if len(virtuals := {virtual for virtual, _ in alike}) < 2:
        return list(options)
    codes = " ".join(sorted(str(code) for _, code in alike))
    report(Finding("ptx-shared", "note", f"Made {codes} from one PTX, as the recipe allows"))
    oldest = min(virtuals)
    return _with_gencodes(options, [(oldest, e[1]) if e in alike else e for e in written])


def _with_gencodes(options: Sequence[Option], chosen: Sequence[Gencode]) -> list[Option]:
    words = (f"-gencode=arch=compute_{virtual.number},code={code}" for virtual, code in chosen)
    return [
        *(option for option in options if option.name not in _ARCH_OPTIONS),
        *(Option("-gencode", word.partition("=")[2], (word,)) for word in words),
    ]


def for_rocm(
    options: Sequence[Option], targets: Sequence[Arch], report: Report, *, is_hip: bool
) -> list[Option]:
    """For any call of a ROCm build."""
    # With ROCm in /usr, torch passes this, and it breaks the standard library's #include_next.
    kept = [o for o in options if (o.name, o.value) != ("-isystem", "/usr/include")]
    kept = _lower_debug_level(kept, report)
    if not is_hip:
        return kept
    # A link names targets only where it links device code.
    has_targets = sources_of(kept) or values_of(kept, *ARCH_OPTIONS)
    return _lighten(_retarget_hip(kept, targets, report), report) if has_targets else kept


def _retarget_hip(
    options: Sequence[Option], targets: Sequence[Arch], report: Report
) -> list[Option]:
    """Give a HIP call code for the targets. Where it names one with features, those stay."""
    if not targets or not targets[0].gfx:
        return list(options)
    lists = values_of(options, *ARCH_OPTIONS[:-1])
    written = {name for text in lists for name in re.findall(r"[^\s,;]+", text)}
    chosen = {name for name in written if parse_arch(name) in targets}
    chosen |= {str(arch) for arch in set(targets).difference(map(parse_arch, chosen))}
    if chosen != written:
        report(_replaced(written, chosen))
    return [
        *(Option(ARCH_OPTIONS[0], n, (f"{ARCH_OPTIONS[0]}={n}",)) for n in sorted(chosen)),
        *(option for option in options if option.name not in ARCH_OPTIONS),
    ]


def _lighten(options: Sequence[Option], report: Report) -> list[Option]:
    """Leave out what makes a HIP compile fail for no good reason, or take many times the memory."""
    kept = list(options)
    for pattern, kind, why in _NOT_FOR_HIP:
        for option in [one for one in kept if re.fullmatch(pattern, one.words[0])]:
            report(Finding(kind, "note", f"Compiled HIP files without {option.words[0]}, {why}"))
            kept.remove(option)
    # Some clangs turn it on by default.
    return [*kept, Option("-fno-offload-lto", "", ("-fno-offload-lto",))]


def _lower_debug_level(options: Sequence[Option], report: Report) -> list[Option]:
    """Distributions pass `-g3` to everything. On kernel templates it costs gigabytes a file."""
    lowered = [Option("-g1", "", ("-g1",)) if o.name in ("-g3", "-ggdb3") else o for o in options]
    if lowered != list(options):
        summary = "Lowered -g3 to -g1, which keeps line numbers in a fraction of the memory"
        report(Finding("debug-level-lowered", "note", summary))
    return lowered


def _replaced(written: Collection[str], chosen: Collection[str]) -> Finding:
    before, after = (" ".join(sorted(names)) for names in (written, chosen))
    summary = f"Compiled for {after}, where the project asks for {before or 'no architecture'}"
    return Finding("architectures-replaced", "note", summary)


def choose_gencodes(written: Sequence[Gencode], targets: Sequence[Arch]) -> list[Gencode]:
    """For each target the entry that suits it best, else a new one."""
    is_limited = bool(written) and all(code.suffix for _, code in written)
    chosen: set[Gencode] = set()
    for target in targets:
        if suited := [entry for entry in written if _suits(entry[1], target)]:
            chosen.add(max(suited, key=lambda entry: (entry[1], entry[0])))
        elif not is_limited:  # Code for `90a` alone uses instructions that other GPUs lack.
            chosen.add((Arch(target.major, target.minor, target.suffix, ptx=True), target))
    return sorted(chosen) or list(written)


def _suits(code: Arch, target: Arch) -> bool:
    if target.ptx or target.suffix:
        return code == target
    return not code.ptx and code.runs_on(target)


def _gencodes(options: Sequence[Option]) -> list[Gencode] | None:
    """None where the call asks for something else than machine code and PTX, such as LTO."""
    if any("lto" in word for o in options if o.name in _ARCH_OPTIONS for word in o.words):
        return None
    lists = [re.findall(r"(?:sm|compute)_\w+", value) for value in values_of(options, "-gencode")]
    for name in values_of(options, "-arch")[-1:]:
        codes = re.findall(r"\w+", " ".join(values_of(options, "-code")))
        lists.append([name, *(codes or [name, name.replace("sm_", "compute_")])])
    parsed = [[arch for arch in map(parse_arch, names) if arch] for names in lists]
    return [
        (Arch(archs[0].major, archs[0].minor, archs[0].suffix, ptx=True), code)
        for archs in parsed
        for code in archs[1:]
    ]
