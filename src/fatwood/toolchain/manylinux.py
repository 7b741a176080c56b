"""Checks a wheel against manylinux_2_28 with auditwheel, and gives it that tag."""

import calendar
import os
import platform
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

lazy from auditwheel.error import NonPlatformWheelError
lazy from auditwheel.wheel_abi import analyze_wheel_abi

from fatwood.artifacts.wheelfile import open_wheel
from fatwood.errors import BuildError
from fatwood.findings import Finding, facts
from fatwood.processes import run

_POLICY = "manylinux_2_28"
# torch brings these, or the driver does. A second copy in the process would break both.
_PROVIDED = (
    *("libtorch*", "libc10*", "libcaffe2_nvrtc*", "libshm.so", "libgomp*"),
    *("libcuda.so*", "libcudart*", "libcublas*", "libcudnn*", "libcufft*", "libcufile*"),
    *("libcupti*", "libcurand*", "libcusolver*", "libcusparse*", "libnccl*", "libnvJitLink*"),
    *("libnvrtc*", "libnvshmem*", "libnvToolsExt*", "libnvidia-ml*"),
    *("libamdhip64*", "libhip*", "libroc*", "librccl*", "libMIOpen*", "libhsa-runtime64*"),
)
_VERSION_KINDS = {
    "GLIBC": "glibc-too-old",
    "GLIBCXX": "libstdcxx-too-old",
    "CXXABI": "libstdcxx-too-old",
}


def tag_manylinux(wheel: Path, out_dir: Path) -> Path:
    """Write the wheel to `out_dir` under the manylinux tag. Nothing is bundled into it."""
    tag = f"{_POLICY}_{platform.machine()}"
    with open_wheel(wheel) as archive:
        newest = max(member.date_time for member in archive.infolist())
    if findings := list(_check(wheel, tag)):
        raise BuildError(findings)
    out_dir.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=out_dir, prefix=".fatwood-") as folder:
        copy = shutil.copyfile(wheel, Path(folder, wheel.name))
        # `wheel` dates its new RECORD by this variable, else by the clock.
        env = {**os.environ, "SOURCE_DATE_EPOCH": str(calendar.timegm(newest))}
        done = run(
            [sys.executable, "-P", "-m", "wheel", "tags", "--platform-tag", tag, copy], env=env
        )
        if done.returncode:
            summary, lines = f"Cannot tag {wheel.name}", done.stderr.splitlines()[-3:]
            raise BuildError.of("bad-archive", summary, "Build it again.", *lines)
        name = done.stdout.strip()
        return Path(folder, name).replace(out_dir / name)


def _check(wheel: Path, tag: str) -> Iterator[Finding]:
    # `auditwheel repair` would bundle what we refuse, and `show` cannot exclude torch.

    def problem(kind: str, text: str, fix: str, *evidence: str) -> Finding:
        summary = f"{wheel.name} does not meet {_POLICY}: {text}"
        return Finding(kind, "error", summary, facts(*evidence), fix)

    try:
        report = analyze_wheel_abi(
            None, None, wheel, frozenset(_PROVIDED), disable_isa_ext_check=False, allow_graft=False
        )
    except NonPlatformWheelError:
        yield problem("not-manylinux", "it holds no native code", "Build it without that option.")
        return
    policy = report.policies.get_policy_by_name(tag)
    problems = [
        problem(
            _VERSION_KINDS.get(family, "not-manylinux"),
            f"it needs a newer {library}",
            "Unset `CC` and `CXX`, and link no library that was built for a newer system.",
            version,
        )
        for library, versions in sorted(report.versioned_symbols.items())
        for version in sorted(versions)
        for family, _, number in [version.partition("_")]
        if number not in policy.symbol_versions.get(family, (number,))
    ]
    if libraries := sorted(report.external_refs[tag].libs):
        fix = "Link them statically, or build without the features that need them."
        problems.append(problem("not-manylinux", "it needs other libraries", fix, *libraries))
    if not problems and policy > report.overall_policy:
        fix = "`auditwheel show` says why. Drop options such as `-march=native`."
        problems.append(problem("not-manylinux", f"it is {report.overall_policy.name}", fix))
    yield from problems
