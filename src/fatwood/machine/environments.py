"""Environments: those kept for a torch, overlays of build requirements, and `--install`."""

import os
import re
import zipfile
from collections.abc import Callable, Mapping, Sequence
from importlib.metadata import PathDistribution
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from fatwood.errors import BuildError, FatwoodError, InputError, RefusedError
from fatwood.folders import home_folder
from fatwood.machine.installed import Installed, is_torch, probe_installed
from fatwood.machine.kept import add_alias, is_kept, kept_folder, short_key
from fatwood.machine.packages import Package, find_package, install_packages, resolve_packages
from fatwood.machine.target import Target, probe_target
from fatwood.processes import run

Say = Callable[[str], None]

_PYTORCH_INDEX = "https://download.pytorch.org/whl"
_CUDA_PIN = re.compile(r"(?:cuda-toolkit|nvidia-cuda-runtime)\S*? ?\(?==(\d+)\.(\d+)")


def find_kept_torch(
    version: str | None,
    *,
    python: Path,
    cuda: Version | None,
    cpu: bool,
    rocm: Version | None = None,
) -> Target | None:
    """What `kept_torch` would return, if that takes no download."""
    alias = _alias(*_parse_request(version, cuda, rocm, cpu), python)
    return probe_target(alias.resolve() / "bin/python") if is_kept(alias) else None


def kept_torch(
    version: str | None,
    *,
    python: Path,
    cuda: Version | None,
    cpu: bool,
    say: Say,
    rocm: Version | None = None,
) -> Target:
    """An environment with that torch and NumPy. `2.10` is the newest 2.10.x; None, the newest."""
    if target := find_kept_torch(version, python=python, cuda=cuda, cpu=cpu, rocm=rocm):
        return target
    public, label = _parse_request(version, cuda, rocm, cpu)
    say(
        f"Downloading {f'torch {public}' if public else 'the newest torch'} and its libraries "
        f"(several GiB for a GPU) into {home_folder() / 'environments'}, once"
    )
    torch, extra_index = _choose_torch(public, label, python, say)

    def fill(folder: Path) -> None:
        say(f"Installing torch {torch.version}")
        made = run([python, "-I", "-m", "venv", "--without-pip", folder])
        if made.returncode:
            fix = "Install Python's `venv` module, or choose another Python with `--python`."
            summary = f"{python} cannot make a virtual environment"
            raise BuildError.of("bad-python", summary, fix, *made.stderr.splitlines()[-2:])
        numpy = "numpy" if torch.version.release >= (2, 3) else "numpy<2"
        install_packages([torch.pin, numpy], python=folder / "bin/python", extra_index=extra_index)

    name = f"torch-{torch.version}-{_python_key(python)}"
    folder = kept_folder(home_folder() / "environments" / name, fill)
    for asked in (public, Version(torch.version.public)):
        add_alias(_alias(asked, label, python), folder)
    return probe_target(folder / "bin/python")


def torch_requirements(target: Target, requirements: Sequence[str]) -> list[Requirement]:
    """Those of `requirements` that `build_overlay` drops."""
    return list(filter(is_torch, Installed({}, target.python_version).applying(requirements)))


def build_overlay(target: Target, requirements: Sequence[str], say: Say) -> Path:
    """A folder with what the target lacks, never torch, to go first on PYTHONPATH."""
    overlays = home_folder() / "overlays"
    installed = probe_installed(target.import_path, target.python_version)
    wanted = [one for one in installed.applying(requirements) if not is_torch(one)]
    missing = sorted({one for one in wanted if not installed.meets(one)}, key=str)
    if not missing:
        return kept_folder(overlays / "empty", lambda folder: None)
    # An earlier overlay serves for as long as it completes the target, whatever else changed.
    # By folder, so that what `--fetch-only` got for `python` also serves `python3.12`.
    family = short_key(target.python.parent, target.python_abi, missing)
    for overlay in filter(is_kept, sorted(overlays.glob(f"{family}-*"))):
        together = probe_installed((overlay, *target.import_path), target.python_version)
        if all(map(together.meets, wanted)):
            return overlay

    def fill(folder: Path) -> None:
        say(f"Downloading build requirements: {', '.join(one.name for one in missing)}")
        pins = _pins_without_torch(wanted, target, _versions(installed, ["torch"]))
        install_packages(pins, python=target.python, into=folder, no_deps=True)

    state = short_key(wanted, sorted(_versions(installed, list(installed.packages)).items()))
    return kept_folder(overlays / f"{family}-{state}", fill)


def install_wheel(wheel: Path, target: Target, say: Say) -> None:
    """Install it, over any version, with the dependencies that are missing. torch stays."""
    with zipfile.ZipFile(wheel) as archive:
        info = next(p for p in zipfile.Path(archive).iterdir() if p.name.endswith(".dist-info"))
        metadata = PathDistribution(info).metadata
    if canonicalize_name(metadata["Name"]) == "torch" and target.torch:
        raise RefusedError.of(
            "would-replace-torch",
            f"Installing {wheel.name} would replace the torch of {target.python}",
            "Install it into an environment without torch.",
        )
    installed = probe_installed(target.import_path, target.python_version)
    needs = installed.applying(metadata.get_all("Requires-Dist") or ())
    wanted = [one for one in needs if not is_torch(one)]
    if missing := [one.name for one in wanted if not installed.meets(one)]:
        say(f"Installing dependencies: {', '.join(missing)}")
        held = _versions(installed, ["torch", *_pinned_by_torch(installed)])
        pins = _pins_without_torch(wanted, target, held)
        install_packages(pins, python=target.python, no_deps=True)
    say(f"Installing {wheel.name}")
    install_packages([str(wheel.resolve())], python=target.python, no_deps=True, reinstall=True)


def _pins_without_torch(
    wanted: Sequence[Requirement], target: Target, held: Mapping[str, str]
) -> list[str]:
    texts = [str(one) for one in wanted]
    if target.torch:  # A torch that was built in place has no metadata.
        held = {"torch": str(target.torch.version), **held}
    chosen = resolve_packages(texts, python=target.python, held=held)
    # pip's report leaves out the password of a URL.
    urls = {canonicalize_name(one.name): str(one) for one in wanted if one.url}
    return [urls.get(canonicalize_name(one.name), one.pin) for one in chosen if one.name != "torch"]


def _versions(installed: Installed, names: Sequence[str]) -> dict[str, str]:
    return {name: installed.packages[name].version for name in names if name in installed.packages}


def _pinned_by_torch(installed: Installed) -> list[str]:
    """triton and the CUDA libraries: torch breaks if they change."""
    torch = installed.packages.get("torch")
    needs = installed.applying(torch.requires or ()) if torch else []
    return [
        *(canonicalize_name(one.name) for one in needs if re.search("[=~]=", str(one.specifier))),
        *(
            name
            for name in installed.packages
            if re.match("nvidia-(cu(?!tlass|dnn-fr)|nvjit)", name)
        ),
    ]


def _parse_request(
    version: str | None, cuda: Version | None, rocm: Version | None, cpu: bool
) -> tuple[Version | None, str]:
    """The public version, and the build: `cpu`, `cu128`, `cu12`, `rocm6.4` or the default."""
    label = "cpu" if cpu else f"cu{''.join(map(str, cuda.release[:2]))}" if cuda else ""
    label = f"rocm{rocm}" if rocm else label
    if version is None:
        return None, label
    try:
        parsed = Version(version)
    except InvalidVersion as error:
        fix = "Write it like `2.10`, `2.14.1` or `2.10.0+cu128`."
        raise InputError.of("bad-setting", f"`{version}` is not a torch version", fix) from error
    return Version(parsed.public), parsed.local or label


def _choose_torch(
    public: Version | None, label: str, python: Path, say: Say
) -> tuple[Package, str | None]:
    """The torch to install, and the further index that it comes from, if any."""
    series = ".*" if public and len(public.release) < 3 and not public.is_prerelease else ""
    usual = find_package(f"torch=={public}{series}" if public else "torch", python=python)
    if usual.version.local == "cpu" and label != "cpu":
        # A local version sorts above the same release without one, so pip prefers a stray `+cpu`.
        try:
            usual = find_package(f"torch==={usual.version.public}", python=python)
        except InputError:
            say(f"The index has torch {usual.version.public} only as a CPU build")
    has = _build_label(usual)
    if has.startswith(label):
        return usual, None
    index = f"{os.environ.get('FATWOOD_TORCH_INDEX', _PYTORCH_INDEX).rstrip('/')}/{label}"
    wanted = f"torch=={usual.version.public}+{label}"
    try:
        return find_package(wanted, python=python, extra_index=index), index
    except FatwoodError as error:
        # Any torch serves a CPU build, and toolkits of one major version are compatible.
        if label == "cpu" or (label.startswith("cu") and has[:4] == label[:4]):
            say(f"{wanted} is not to be had; taking the {has} build")
            return usual, None
        vendor, name = ("rocm", "ROCm") if label.startswith("rocm") else ("cuda", "CUDA")
        raise InputError.of(
            f"{vendor}-toolkit-torch-mismatch",
            f"Cannot get {wanted}; your index has the {has} build",
            f"Change `--{vendor}`, or name a torch released for that {name} with `--torch`.",
            str(error),
        ) from error


def _build_label(torch: Package) -> str:
    """A build without a local version shows its CUDA in the libraries that it pins."""
    pin = next(filter(None, map(_CUDA_PIN.match, torch.requires)), None)
    return torch.version.local or (f"cu{pin[1]}{pin[2]}" if pin else "cpu")


def _alias(public: Version | None, label: str, python: Path) -> Path:
    name = f"{public or 'newest'}-{label or 'default'}-{_python_key(python)}"
    return home_folder() / "environments/asked" / name


def _python_key(python: Path) -> str:
    """The same for all virtual environments of one interpreter."""
    return f"{python.resolve().name}-{short_key(python.resolve())}"
