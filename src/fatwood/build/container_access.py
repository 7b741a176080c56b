"""What a container build sees of this machine: some folders, and some variables."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from urllib.parse import unquote, urlsplit

from fatwood.artifacts.packages.model import PACKAGER_VARIABLES
from fatwood.build.manifest import RECORDED_VARIABLES
from fatwood.build.settings import Settings
from fatwood.folders import cache_folder, home_folder
from fatwood.machine.index import probe_index
from fatwood.machine.target import Target
from fatwood.recipes.lookup import read_recipe
from fatwood.recipes.project import is_project
from fatwood.recipes.trees import list_folder
from fatwood.toolchain.containers import Mount
from fatwood.toolchain.cuda_toolkits import probe_pinned_toolkit, probe_toolkits

_CERTIFICATES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO")
# Not PATH, CC, CXX or ROCM_PATH: they name this machine's tools, and the image has its own.
_PASSED_ON = re.compile(
    r"(?:FATWOOD|AWS|DASK)_\w+|(?i:(?:https?|all|no)_proxy)|DESTDIR|PIP_(?:RETRIES|TIMEOUT)|"
    + "|".join((*RECORDED_VARIABLES, *PACKAGER_VARIABLES, *_CERTIFICATES))
)
# fatwood looks for toolkits in /opt/cuda*, after those of the image.
_LENT_TOOLKIT = Path("/opt/cuda-of-the-host")


def passed_variables(environ: Mapping[str, str]) -> dict[str, str]:
    """They may hold secrets, as the address of a package index does."""
    index = probe_index(environ)
    pip = {
        **index.pip_variables(),
        "PIP_NO_INDEX": "1" if index.no_index else None,
        "PIP_PROXY": index.proxy,
        "PIP_CERT": index.cert and os.path.expanduser(index.cert),
        "PIP_CLIENT_CERT": index.client_cert and os.path.expanduser(index.client_cert),
    }
    own = {"FATWOOD_HOME": str(home_folder()), "FATWOOD_CACHE": str(cache_folder())}
    kept = {name: value for name, value in environ.items() if _PASSED_ON.fullmatch(name)}
    return absolute_variables(kept) | {name: value for name, value in pip.items() if value} | own


def local_path(spec: str) -> Path | None:
    """The file or folder on this machine that a source or an address names, if any."""
    if url := re.search(r"file://\S+", spec):
        spec = unquote(urlsplit(url[0]).path)
        spec = spec.rpartition("@")[0] if "@" in spec and not os.path.exists(spec) else spec
    path = Path(os.path.abspath(os.path.expanduser(spec)))
    return path if spec and os.path.exists(path) else None


def absolute_place(place: str | None) -> str | None:
    """The container does not share the working folder. A URL stays as it is."""
    return str(local_path(place) or place) if place and "://" not in place else place


def absolute_spec(spec: str) -> str:
    """As for a native build, a bare name is a folder only if that holds a project."""
    is_name = re.fullmatch(r"\w[\w-]*", spec) and not is_project(Path(spec))
    return spec if is_name else absolute_place(spec) or spec


def input_paths(specs: Iterable[str], settings: Settings, env: Mapping[str, str]) -> Iterator[Path]:
    for path in filter(None, map(local_path, (*specs, settings.source or ""))):
        folder = path.parent if path.name in ("setup.py", "pyproject.toml") else path
        yield folder
        # The project may use its neighbours in a checkout, and setup.py may ask git.
        for checkout in list_folder(folder.resolve()).checkouts if is_project(folder) else ():
            yield from (checkout.root, checkout.git_dir, checkout.common_dir)
    yield from (*settings.patch, *settings.recipe)
    yield from (Path(patch) for path in settings.recipe for patch in read_recipe(path).patches)
    names = (*_CERTIFICATES, "PIP_CERT", "PIP_CLIENT_CERT")
    lists = ("PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL", "PIP_FIND_LINKS")
    places = [env.get(name, "") for name in names]
    places += [word for name in lists for word in env.get(name, "").split()]
    yield from filter(None, map(local_path, [*places, settings.shared_cache or ""]))


def state_folders(settings: Settings) -> Iterator[Path]:
    yield from (home_folder(), cache_folder())
    shared = settings.shared_cache or ""
    if settings.shared_cache_write and (folder := local_path(shared)):
        yield folder
    elif settings.shared_cache_write and shared and "://" not in shared:
        yield Path(shared).expanduser()


def output_folders(settings: Settings) -> list[Path]:
    destdir = {**os.environ, **settings.env}.get("DESTDIR")
    return [settings.out, *([Path(destdir)] if destdir else [])]


def absolute_variables(env: Mapping[str, str]) -> dict[str, str]:
    return {k: os.path.abspath(v) if k == "DESTDIR" and v else v for k, v in env.items()}


def mounts_in_place(paths: Iterable[Path], *, writable: bool = False) -> list[Mount]:
    """Paths stay the same inside, so results, logs and the cache mean the same on both sides."""
    return [
        Mount(path.resolve(), Path(os.path.abspath(path)), writable)
        for path in paths
        if path.exists()
    ]


def lend_toolkit(
    target: Target, environ: Mapping[str, str]
) -> tuple[Sequence[Mount], dict[str, str]]:
    """This machine's CUDA toolkit, if it has a folder of its own. That saves a download."""
    pinned = probe_pinned_toolkit(environ)
    for toolkit in [pinned] if pinned else probe_toolkits(target, environ):
        if toolkit.files and not toolkit.files.shared:
            variables = {"CUDA_HOME": str(_LENT_TOOLKIT)} if pinned else {}
            return [Mount(toolkit.files.root, _LENT_TOOLKIT)], variables
    return [], {}
