"""Rewrites a wheel so that it says what it is for: its label, its torch and its manifest."""

import base64
import csv
import hashlib
import importlib.metadata
import io
import json
import os
import posixpath
import re
import tempfile
import time
import zipfile
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import IO

from packaging.version import InvalidVersion, Version

from fatwood.artifacts.binary import Binary
from fatwood.artifacts.sbom import SBOM_NAME, Bundled, sbom
from fatwood.artifacts.torch_abi import (
    is_stable,
    probe_stable_since,
    torch_requirement,
    torch_symbols,
)
from fatwood.artifacts.wheelfile import (
    CHUNK_BYTES,
    MANIFEST_NAME,
    dist_info_folder,
    extract_binary,
    is_torch_requirement,
    open_wheel,
    parse_requirement,
    read_dist_info,
    read_requirements,
)
from fatwood.artifacts.wheelfile import read_manifest as read_manifest
from fatwood.errors import BuildError
from fatwood.folders import appearing
from fatwood.machine.target import Torch
from fatwood.processes import run

_FILE_MODE = 0o100644
_ZIP_TIMES = (315532800, 4354819198)  # ZIP holds the years 1980 to 2107.
_REWRITTEN = ("METADATA", "RECORD", "RECORD.jws", "RECORD.p7s", MANIFEST_NAME, SBOM_NAME)
_UNORDERED_FIELDS = (b"classifier", b"dynamic", b"provides-extra", b"requires-dist")
_LARGE_MEMBER_BYTES = 8 * 2**20

Content = Path | bytes
_Row = tuple[str, str, int | str]


def label_wheel(
    raw: Path,
    out_dir: Path,
    *,
    local_label: str,
    torch: Torch | None,  # None for torch's own wheel
    manifest: Mapping[str, object],
    bundled: Sequence[Bundled] = (),
    epoch: int | None,
    strip_rpaths_under: Sequence[Path] = (),
) -> Path:
    """Write a labelled copy of `raw`, which was built against `torch`, and return its path."""
    project, version, tags = _labelled_name(raw.name, local_label)
    out_dir.mkdir(parents=True, exist_ok=True)
    wheel = out_dir / f"{project}-{version}-{tags}"
    with open_wheel(raw) as source, tempfile.TemporaryDirectory(".tmp", ".", out_dir) as work:
        old_stem = dist_info_folder(source).removesuffix(".dist-info")
        new_stem = f"{old_stem.rpartition('-')[0]}-{version}"
        members = _kept_members(source, old_stem, new_stem)
        with zipfile.ZipFile(Path(work, "wheel"), "w") as archive:
            writer = _Writer(archive, epoch)
            binaries = _copy_members(source, members, writer, Path(work), strip_rpaths_under)
            requirement = _requirement(source, binaries, torch) if torch else None
            metadata = read_dist_info(source, "METADATA") or b""
            folder = f"{new_stem}.dist-info"
            writer.add_bytes(f"{folder}/METADATA", relabel_metadata(metadata, version, requirement))
            writer.add_bytes(f"{folder}/{MANIFEST_NAME}", format_json(manifest))
            writer.add_bytes(
                f"{folder}/{SBOM_NAME}", sbom(project, version, bundled, writer.digests)
            )
            writer.add_record(f"{folder}/RECORD")
        Path(work, "wheel").replace(wheel)
    return wheel


def write_wheel(
    wheel: Path, files: Mapping[str, Content], dist_info: str, epoch: int | None
) -> None:
    """RECORD is made anew."""
    record = f"{dist_info}/RECORD"
    with appearing(wheel) as partial, zipfile.ZipFile(partial, "w") as archive:
        writer = _Writer(archive, epoch)
        for name in _in_order(files.keys() - {record}, dist_info):
            if isinstance(content := files[name], bytes):
                writer.add_bytes(name, content)
                continue
            status = content.stat()
            mode = _FILE_MODE | (0o111 if status.st_mode & 0o100 else 0)
            with content.open("rb") as source:
                writer.add(name, source, status.st_size, mode)
        writer.add_record(record)


def format_json(value: object, indent: int | None = 2) -> bytes:
    return (json.dumps(value, indent=indent, sort_keys=True, default=str) + "\n").encode()


def widen_run_path(path: Path, binary: Binary, new_name: str) -> None:
    """Let a library that moves within site-packages still find what it found by `$ORIGIN`."""
    old, new = (posixpath.dirname(f"/{name}") for name in (binary.name, new_name))
    way_back = posixpath.relpath(old, new)
    relative = (re.fullmatch(r"\$(?:ORIGIN|\{ORIGIN\})(/.*)?", entry) for entry in binary.run_path)
    if more := [f"$ORIGIN/{posixpath.normpath(way_back + (m[1] or ''))}" for m in relative if m]:
        _set_run_path(path, binary, [*binary.run_path, *more])


def metadata_fields(metadata: bytes) -> list[bytes]:
    """Each with its name and its further lines, as written: the email package would refold them."""
    head = metadata.replace(b"\r\n", b"\n").partition(b"\n\n")[0]
    return re.split(rb"\n(?![ \t])", head.rstrip(b"\n"))


def relabel_metadata(
    metadata: bytes, version: Version | str, requirement: str | None, more: Iterable[str] = ()
) -> bytes:
    body = metadata.replace(b"\r\n", b"\n").partition(b"\n\n")[2]
    ordered, unordered = [], {line.encode() for line in more}
    for line in metadata_fields(metadata):
        key, _, value = line.partition(b":")
        if key.lower() == b"version":
            ordered.append(f"Version: {version}".encode())
        elif key.lower() not in _UNORDERED_FIELDS:
            ordered.append(line)
        elif not (requirement and key.lower() == b"requires-dist" and _names_torch(value)):
            unordered.add(line)
    if requirement:
        unordered.add(f"Requires-Dist: {requirement}".encode())
    return b"\n".join([*ordered, *sorted(unordered), b"", body])


class _Writer:
    """Streams members into a wheel, and keeps their rows for RECORD."""

    def __init__(self, archive: zipfile.ZipFile, epoch: int | None) -> None:
        self._archive = archive
        self._seconds = time.time() if epoch is None else epoch
        self._rows: list[_Row] = []
        self.digests: dict[str, str] = {}

    def add(self, name: str, source: IO[bytes], size_bytes: int, mode: int) -> None:
        seconds = min(max(self._seconds, _ZIP_TIMES[0]), _ZIP_TIMES[1])
        member = zipfile.ZipInfo(name, time.gmtime(seconds)[:6])
        member.external_attr = mode << 16
        member.file_size = size_bytes  # zipfile chooses ZIP64 by this.
        member.compress_type = zipfile.ZIP_DEFLATED
        # The attribute is public from Python 3.13, which keeps this name too.
        member._compresslevel = 1 if size_bytes > _LARGE_MEMBER_BYTES else 6  # type: ignore[attr-defined]
        digest = hashlib.sha256()
        with self._archive.open(member, "w") as sink:
            while chunk := source.read(CHUNK_BYTES):
                digest.update(chunk)
                sink.write(chunk)
        self.digests[name] = digest.hexdigest()
        encoded = base64.urlsafe_b64encode(digest.digest()).decode().rstrip("=")
        self._rows.append((name, f"sha256={encoded}", size_bytes))

    def add_bytes(self, name: str, content: bytes) -> None:
        self.add(name, io.BytesIO(content), len(content), _FILE_MODE)

    def add_record(self, name: str) -> None:
        text = io.StringIO()
        csv.writer(text, lineterminator="\n").writerows([*self._rows, (name, "", "")])
        self.add_bytes(name, text.getvalue().encode())


def _labelled_name(file_name: str, local_label: str) -> tuple[str, Version, str]:
    project, _, rest = file_name.partition("-")
    version, _, tags = rest.partition("-")
    try:
        return project, Version(f"{version}{'.' if '+' in version else '+'}{local_label}"), tags
    except InvalidVersion as error:
        raise BuildError.of(
            "bad-version",
            f"Cannot add the label `{local_label}` to {file_name}: {error}",
            "The project's version must follow PEP 440.",
        ) from error


def _kept_members(
    source: zipfile.ZipFile, old_stem: str, new_stem: str
) -> dict[str, zipfile.ZipInfo]:
    """By new name."""
    dropped = {f"{old_stem}.dist-info/{name}" for name in _REWRITTEN}
    stem = re.compile(rf"^{re.escape(old_stem)}(?=\.(?:dist-info|data)/)")
    members = {
        stem.sub(lambda _: new_stem, member.filename): member
        for member in source.infolist()
        if not member.is_dir() and member.filename not in dropped
    }
    return {name: members[name] for name in _in_order(members, f"{new_stem}.dist-info")}


def _in_order(names: Iterable[str], dist_info: str) -> list[str]:
    """Sorted, with the .dist-info folder last as the wheel format advises."""
    return sorted(names, key=lambda name: (name.startswith(f"{dist_info}/"), name))


def _copy_members(
    source: zipfile.ZipFile,
    members: Mapping[str, zipfile.ZipInfo],
    writer: _Writer,
    work: Path,
    build_folders: Sequence[Path],
) -> list[Binary]:
    binaries, copy = [], work / "member"
    for name, member in members.items():
        mode = member.external_attr >> 16 or _FILE_MODE
        if binary := extract_binary(source, member, copy):
            binaries.append(binary)
            strip_run_path(copy, binary, build_folders)
        with copy.open("rb") if binary else source.open(member) as content:
            writer.add(name, content, copy.stat().st_size if binary else member.file_size, mode)
    return binaries


def strip_run_path(path: Path, binary: Binary, folders: Sequence[Path]) -> None:
    kept = [entry for entry in binary.run_path if not _is_under(entry, folders)]
    if len(kept) != len(binary.run_path):
        _set_run_path(path, binary, kept)


def _set_run_path(path: Path, binary: Binary, entries: Sequence[str]) -> None:
    # --set-rpath blots out the old text, which --remove-rpath alone would leave in the file.
    keep_kind = ["--force-rpath"] if binary.inherited_run_path else []
    _run_patchelf(path, binary.name, *keep_kind, "--set-rpath", ":".join(entries))
    if not entries:
        _run_patchelf(path, binary.name, "--remove-rpath")


def _is_under(entry: str, folders: Sequence[Path]) -> bool:
    if not os.path.isabs(entry):
        return False
    written, real = Path(os.path.normpath(entry)), Path(entry).resolve()
    return any(written.is_relative_to(f) or real.is_relative_to(f.resolve()) for f in folders)


def _run_patchelf(path: Path, name: str, *options: str) -> None:
    # Its folder is not on PATH when fatwood is installed as a tool.
    files = importlib.metadata.files("patchelf") or ()
    program = next(Path(file.locate()) for file in files if file.name == "patchelf")
    result = run([program, *options, path])
    if result.returncode:
        raise BuildError.of(
            "patchelf-failed",
            f"Cannot change the run path of {name}",
            "Link it without `-rpath` for the build's folders.",
            result.stderr.strip(),
        )


def _requirement(source: zipfile.ZipFile, binaries: Collection[Binary], torch: Torch) -> str | None:
    symbols = torch_symbols(binaries)
    declared = list(filter(is_torch_requirement, read_requirements(source)))
    since = probe_stable_since(torch) if symbols and is_stable(symbols) else {}
    return torch_requirement(symbols, declared, torch.version, since)


def _names_torch(value: bytes) -> bool:
    requirement = parse_requirement(value.decode(errors="replace").strip())
    return requirement is not None and is_torch_requirement(requirement)
