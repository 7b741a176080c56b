"""Finds sdists on the user's index, and downloads archives. Results are `archive_folder`s."""

import contextlib
import hashlib
import logging
import os
import ssl
import tempfile
from collections.abc import Callable, Iterator, Sequence
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import cast

import httpx2
from packaging.requirements import Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version
from unearth import Link, PackageFinder
from unearth.auth import MultiDomainBasicAuth
from unearth.fetchers import Fetcher, PyPIClient

from fatwood.diagnose.redact import redact
from fatwood.errors import BuildError, FatwoodError, InputError
from fatwood.folders import home_folder
from fatwood.machine.index import Index, probe_index
from fatwood.machine.kept import add_alias, is_kept, short_key
from fatwood.machine.network import is_offline, require_network
from fatwood.recipes.archives import MAX_BYTES, archive_folder, keep_archive
from fatwood.recipes.git import without_password

Say = Callable[[str], None]
Release = tuple[Version, Link]


def fetch_sdist(
    requirement: Requirement, python_version: Version | None, say: Say
) -> tuple[Version, Path]:
    """The newest sdist that fits. One that was downloaded serves an exact pin, and an outage."""
    index, name = probe_index(os.environ), canonicalize_name(requirement.name)
    addresses = (index.url or "", *index.extra_urls, *index.find_links)
    aliases = (
        home_folder() / "downloads/asked" / short_key(*map(without_password, addresses)) / name
    )
    kept = {Version(alias.name): alias for alias in aliases.glob("[0-9]*") if is_kept(alias)}
    at_hand = max(requirement.specifier.filter(kept), default=None)
    if at_hand and (_is_exact(requirement) or is_offline()):
        return at_hand, kept[at_hand].resolve()
    try:
        with open_session(index, f"`{name}` from the package index") as session:
            releases = _list_releases(name, index, session)
            version, link = _choose(requirement, releases, python_version, say)
            folder = kept.get(version) or _download(link, session, say)
    except BuildError as error:
        if not at_hand or error.findings[0].kind != "download-failed":
            raise
        say(f"The package index does not answer; taking {name} {at_hand}, downloaded earlier")
        return at_hand, kept[at_hand].resolve()
    if not link.is_file:  # A local file may be replaced under the same name.
        add_alias(aliases / str(version), folder.resolve())
    return version, folder.resolve()


def fetch_archive(url: str, say: Say) -> Path:
    """What a URL holds may change, so only `--offline` takes the last download for it."""
    alias = home_folder() / "downloads/asked" / short_key("archive", without_password(url))
    if not (is_offline() and is_kept(alias)):
        add_alias(alias, _fetch_archive(url, say).resolve())
    return alias.resolve()


def _fetch_archive(url: str, say: Say) -> Path:
    with open_session(probe_index(os.environ), without_password(url).partition("?")[0]) as session:
        return _download(Link(url), session, say)


@contextlib.contextmanager
def open_session(index: Index, what: str) -> Iterator[PyPIClient]:
    require_network(what)
    try:
        verify = httpx2.create_ssl_context()
        if index.cert:
            verify.load_verify_locations(os.path.expanduser(index.cert))
        if index.client_cert:
            verify.load_cert_chain(os.path.expanduser(index.client_cert))
        proxy = index.proxy and (index.proxy if "://" in index.proxy else f"http://{index.proxy}")
        with PyPIClient(
            trusted_hosts=index.trusted_hosts,
            verify=verify,
            proxy=proxy or None,
            timeout=60,
            follow_redirects=True,
        ) as session:
            session.auth = MultiDomainBasicAuth(prompting=False, index_urls=_index_urls(index))
            yield session
    except (httpx2.HTTPError, httpx2.InvalidURL, ssl.SSLError) as error:
        raise _unreachable(what, str(error) or type(error).__name__) from error


def _index_urls(index: Index) -> list[str]:
    default = PackageFinder().sources[0]["url"]
    return [] if index.no_index else [index.url or default, *index.extra_urls]


def _list_releases(name: str, index: Index, session: PyPIClient) -> list[Release]:
    """Every file of the package, with those that pip would pass over."""
    finder = PackageFinder(cast(Fetcher, session), ignore_compatibility=True)
    finder.sources.clear()
    for url in _index_urls(index):
        finder.add_index_url(url if "://" in url else Path(url).absolute().as_uri())
    for place in map(os.path.expanduser, index.find_links):
        if "://" in place or os.path.exists(place):
            finder.add_find_links(place)
    # unearth only logs it when an index refuses to answer.
    log, logger = BufferingHandler(capacity=10_000), logging.getLogger("unearth")
    log.setLevel(logging.WARNING)
    logger.addHandler(log)
    try:
        found = list(finder.find_all_packages(name, allow_yanked=True))
    finally:
        logger.removeHandler(log)
    refusals = [text for record in log.buffer if "(404)" not in (text := record.getMessage())]
    if refusals and (not found or any("Server Error" in text for text in refusals)):
        raise _unreachable(f"`{name}` from the package index", *refusals)
    return [(Version(package.version), package.link) for package in found if package.version]


def _choose(
    requirement: Requirement, releases: Sequence[Release], python: Version | None, say: Say
) -> Release:
    name, exact = requirement.name, _is_exact(requirement)
    if not releases:
        fix = "Check the name, and the index that `pip config list` shows. A folder starts `./`."
        raise InputError.of("unknown-package", f"The package index has no `{name}`", fix)
    live = [(version, link) for version, link in releases if exact or not link.is_yanked]
    versions = set(requirement.specifier.filter(version for version, _ in live))
    if not versions:
        newest = ", ".join(map(str, sorted({version for version, _ in releases})[-8:]))
        summary = f"No release matches `{requirement}`, or all that do were yanked"
        raise InputError.of("unknown-package", summary, f"Name one with `==`: {newest}.")
    sdists = [
        (version, link) for version, link in live if version in versions and not link.is_wheel
    ]
    if not sdists:
        fix = f"Give its repository: `fatwood build git+https://HOST/OWNER/{name}@TAG`."
        raise InputError.of("no-sdist", f"`{requirement}` is published only as wheels", fix)
    usable = [(version, link) for version, link in sdists if _allows(link, python)]
    if not usable:
        summary = f"`{requirement}` needs Python {sdists[0][1].requires_python}, not {python}"
        raise InputError.of("python-unsupported", summary, "Choose another with `--python`.")
    version, link = max(usable, key=lambda release: (not release[1].is_yanked, release[0]))
    if link.is_yanked:
        say(f"{name} {version} was yanked: {link.yank_reason or 'no reason given'}")
    if version != max(versions):
        say(f"{name} {max(versions)} has no sdist for this Python; taking {version}")
    return version, link


def _is_exact(requirement: Requirement) -> bool:
    pins = (one for one in requirement.specifier if one.operator in ("==", "==="))
    return any(not pin.version.endswith("*") for pin in pins)


def _allows(link: Link, python: Version | None) -> bool:
    try:
        return not python or SpecifierSet(link.requires_python or "").contains(python)
    except InvalidSpecifier:
        return True  # as pip does


def _download(link: Link, session: PyPIClient, say: Say) -> Path:
    hashes = _hashes(link)
    if hashes.get("sha256", "").isalnum() and is_kept(archive_folder(hashes["sha256"])):
        return archive_folder(hashes["sha256"])
    with tempfile.TemporaryDirectory() as scratch:
        return keep_archive(_checked_file(link, session, Path(scratch), say))


def save_sdist(requirement: Requirement, folder: Path, say: Say) -> tuple[str, Path]:
    """The address of the newest sdist that fits, and the file itself."""
    index, name = probe_index(os.environ), canonicalize_name(requirement.name)
    with open_session(index, f"`{name}` from the package index") as session:
        _, link = _choose(requirement, _list_releases(name, index, session), None, say)
        return link.url, _checked_file(link, session, folder, say)


def save_archive(url: str, folder: Path, say: Say) -> Path:
    with open_session(probe_index(os.environ), without_password(url).partition("?")[0]) as session:
        return _checked_file(Link(url), session, folder, say)


def _hashes(link: Link) -> dict[str, str]:
    return {name: values[0].lower() for name, values in (link.hash_option or {}).items()}


def _checked_file(link: Link, session: PyPIClient, folder: Path, say: Say) -> Path:
    hashes = _hashes(link)
    archive = link.file_path if link.is_file else folder / (link.filename or "archive")
    if not link.is_file:
        say(f"Downloading {archive.name}")
        _save(link, session, archive)
    for name in hashes.keys() & hashlib.algorithms_guaranteed:
        with archive.open("rb") as file:
            actual = hashlib.file_digest(file, name).hexdigest()
        if actual != hashes[name]:
            raise BuildError.of(
                "hash-mismatch",
                f"{archive.name} does not match its published {name} hash",
                "Try again. If it persists, do not trust that file: tell its publisher.",
                f"expected {hashes[name]}",
                f"got      {actual}",
            )
    return archive


def _save(link: Link, session: PyPIClient, path: Path) -> None:
    # Raw bytes, as some servers call a .tar.gz a tar file with a gzip encoding.
    plain = {"Accept-Encoding": "identity"}
    with session.get_stream(link.url_without_fragment, headers=plain) as response:
        if response.is_error:
            summary = f"The server answers {response.status_code} for {path.name}"
            kind = BuildError if response.is_server_error else InputError
            raise kind.of("download-failed", summary, "Check the URL, and your access to it.")
        with path.open("wb") as file:
            for chunk in response.iter_raw():
                file.write(chunk)
                if file.tell() > MAX_BYTES:
                    summary = f"{path.name} is larger than {MAX_BYTES // 2**30} GiB"
                    raise InputError.of("bad-archive", summary, "Check the URL.")


def _unreachable(what: str, *evidence: str) -> FatwoodError:
    fix = "Check the network, and the index, proxy and certificate that `pip config list` shows."
    return BuildError.of("download-failed", f"Cannot get {what}", fix, *map(redact, evidence))
