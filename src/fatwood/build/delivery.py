"""The last stage of a build: a verified wheel goes to `--out`, and is installed if asked."""

import shutil
from dataclasses import dataclass
from pathlib import Path

from fatwood.build.plan import Plan, Say
from fatwood.findings import Finding
from fatwood.folders import appearing
from fatwood.machine.environments import install_wheel


@dataclass(frozen=True)
class Built:
    wheels: tuple[Path, ...]
    findings: tuple[Finding, ...]
    reused_steps: int


def deliver(wheel: Path, plan: Plan, say: Say) -> Path:
    delivered = plan.settings.out / wheel.name
    with appearing(delivered) as partial:
        shutil.copyfile(wheel, partial)
    if plan.settings.install:
        install_wheel(delivered, plan.target, say)
    return delivered
