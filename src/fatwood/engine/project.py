"""How the engine is to treat the compiler calls of one build, and what it learns about them."""

from dataclasses import dataclass, field
from pathlib import Path

from fatwood.engine.costs import Hint
from fatwood.engine.paths import PathMap
from fatwood.engine.repairs import Repairs
from fatwood.engine.witness import Witness
from fatwood.findings import Finding
from fatwood.toolchain.model import Hip


@dataclass(frozen=True)
class Compilers:
    cc: Path
    cxx: Path
    cuda_home: Path | None
    folders: tuple[Path, ...]  # other places that their headers come from
    search_path: str  # where a build finds the compilers that it calls by name
    hip: Hip | None = None


@dataclass(frozen=True)
class Project:
    name: str  # under which the costs of its steps are remembered
    compilers: Compilers
    tree: Path | None = None  # a throwaway copy of the source, whose path must not reach outputs
    repairs: Repairs = field(default_factory=Repairs)
    hints: tuple[Hint, ...] = ()
    exact: bool = False
    keeps_witnesses: bool = False  # of all its compiles, which takes up to megabytes each


@dataclass
class Observations:
    findings: dict[Finding, None] = field(default_factory=dict)  # in order, without repeats
    witnesses: list[tuple[Witness, PathMap]] = field(default_factory=list)
    linked: set[str] = field(default_factory=set)  # files whose code a link may have copied
    all_inputs_known: bool = True  # whether the witnesses cover all that the compilers read
    calls: int = 0
    steps: int = 0

    def report(self, finding: Finding) -> None:
        self.findings[finding] = None
