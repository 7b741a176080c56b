"""Reads strict TOML into typed records, with errors that name the file and the key."""

import re
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from fatwood.errors import InputError, did_you_mean

MAX_FILE_BYTES = 4 * 2**20


class Record(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, rename="kebab"):
    """Base of every TOML table. Subclasses repeat `frozen=True, kw_only=True`."""


def read_table(path: Path) -> dict[str, Any]:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_FILE_BYTES + 1)
        if len(text) > MAX_FILE_BYTES:
            raise ValueError(f"it is larger than {MAX_FILE_BYTES // 2**20} MiB")
        return tomllib.loads(text)
    except (OSError, ValueError, RecursionError) as error:
        raise InputError.of(
            "bad-file", f"Cannot read {path}: {error}", "Give a TOML file, saved as UTF-8."
        ) from error


def parse_record[R: Record](table: dict[str, Any], kind: type[R], origin: Path | str) -> R:
    try:
        return msgspec.convert(table, kind)
    except msgspec.ValidationError as error:
        unknown = re.search(r"unknown field `(.*?)`", str(error))
        hint = did_you_mean(unknown[1], _keys(msgspec.json.schema(kind))) if unknown else ""
        raise InputError.of(
            "bad-file", f"{origin}: {error}", f"{hint}Correct that entry."
        ) from error


def read_record[R: Record](path: Path, kind: type[R]) -> R:
    return parse_record(read_table(path), kind, path)


def _keys(schema: dict[str, Any]) -> Iterator[str]:
    for table in schema["$defs"].values():
        yield from table.get("properties", ())
