"""The bill of materials that a wheel carries (PEP 770), in CycloneDX's JSON."""

import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import PurePosixPath
from urllib.parse import quote

from packaging.utils import canonicalize_name
from packaging.version import Version

SBOM_NAME = "sboms/fatwood.cdx.json"

# auditwheel puts a digest in the name. A Python module has its ABI there, and is no such library.
_SHARED_LIBRARY = re.compile(r"(lib[\w+-]+?)(?:-[0-9a-f]{8})?(?:-[\d.]+)?\.so(?:\.([\d.]+))?")


@dataclass(frozen=True)
class Bundled:
    """Another project's code that was compiled into the wheel."""

    name: str
    version: str = ""
    path: str = ""  # where the source holds it
    repository: str = ""


def sbom(
    project: str, version: Version, bundled: Iterable[Bundled], digests: Mapping[str, str]
) -> bytes:
    """`digests` gives each file's SHA-256. It holds no time, so builds can agree."""
    name = canonicalize_name(project)
    purl = f"pkg:pypi/{name}@{quote(str(version))}"
    files = (_from_file(path, digest) for path, digest in sorted(digests.items()))
    components = [*map(_from_source, bundled), *filter(None, files)]
    wheel = {
        "type": "library",
        "bom-ref": purl,
        "name": name,
        "version": str(version),
        "purl": purl,
    }
    document = {
        "bomFormat": "CycloneDX",
        "specVersion": "1.6",
        "version": 1,
        "metadata": {
            "component": wheel,
            "tools": {"components": [{"type": "application", "name": "fatwood"}]},
        },
        "components": components,
        "dependencies": [{"ref": purl, "dependsOn": [one["bom-ref"] for one in components]}],
    }
    return json.dumps(document, indent=2).encode() + b"\n"


def _from_source(one: Bundled) -> dict[str, object]:
    component = _component(f"source:{one.path or one.name}", one.name, one.version, one.path)
    if one.repository:
        component["externalReferences"] = [{"type": "vcs", "url": one.repository}]
    return component


def _from_file(path: str, sha256: str) -> dict[str, object] | None:
    if not (named := _SHARED_LIBRARY.fullmatch(PurePosixPath(path).name)):
        return None
    component = _component(f"file:{path}", named[1], named[2] or "", path)
    return component | {"hashes": [{"alg": "SHA-256", "content": sha256}]}


def _component(reference: str, name: str, version: str, path: str) -> dict[str, object]:
    evidence = path and {"occurrences": [{"location": path}]}
    fields = {"bom-ref": reference, "name": name, "version": version, "evidence": evidence}
    return {"type": "library"} | {key: value for key, value in fields.items() if value}
