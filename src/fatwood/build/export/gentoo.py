"""Gentoo's spellings of names, versions, licences, rules and dependencies."""

import re
import textwrap
from collections.abc import Iterable, Iterator, Sequence

from packaging.version import Version

from fatwood.build.export.knowledge import read_knowledge
from fatwood.build.export.needs import Need, Terms

_MACHINES = {"@x86_64": "amd64", "@aarch64": "arm64"}
_COLUMNS = 76
_PRE_RELEASES = {"a": "alpha", "b": "beta", "rc": "rc"}


def package_name(project: str) -> str:
    """It must not end in what could be a version."""
    known = read_knowledge().gentoo_projects.get(project, project).rpartition("/")[2]
    return re.sub(r"-(?=\d+[a-z]?(?:-r\d+)?$)", "_", known)


def gentoo_version(version: Version) -> str:
    text = ".".join(map(str, version.release))
    text += f"_{_PRE_RELEASES[version.pre[0]]}{version.pre[1]}" if version.pre else ""
    text += f"_p{version.post}" if version.post is not None else ""
    return text + (f"_pre{version.dev}" if version.dev is not None else "")


def license_names(expression: str) -> dict[str, str]:
    """The SPDX name of each, by Gentoo's. An exception only grants more, so it is left out."""
    names = re.findall(r"[\w.+-]+", re.sub(r"\b(?:AND|OR|WITH \S+)\b", "", expression))
    return {read_knowledge().gentoo_licenses.get(name, name): name for name in names}


def license_value(expression: str) -> str:
    """One that mixes AND and OR asks for all its licences, which errs on the safe side."""
    names = " ".join(license_names(expression))
    return f"|| ( {names} )" if " OR " in expression and " AND " not in expression else names


def constraint(terms: Terms, one_of: Sequence[str]) -> tuple[Terms, str]:
    """A rule for REQUIRED_USE: the conditions, and what they require."""
    if one_of:
        return terms, one_of[0] if len(one_of) == 1 else f"|| ( {' '.join(one_of)} )"
    *conditions, last = terms
    return tuple(conditions), last[1:] if last.startswith("!") else f"!{_MACHINES.get(last, last)}"


def atoms(need: Need, python: Version) -> str | None:
    """None for a library that Gentoo does not have."""
    target = f"python{python.major}_{python.minor}"
    if need.what == "torch":
        name, suffix = "sci-ml/pytorch", f":=[cuda?,rocm?,python_single_target_{target}(+)]"
    elif isinstance(need.what, str):
        name = read_knowledge().gentoo_projects.get(
            need.what, f"dev-python/{package_name(need.what)}"
        )
        suffix = f"[python_targets_{target}(-)]" * name.startswith("dev-python/")
    elif name := need.what.gentoo or "":
        suffix = ":=" * (need.stage == "both" and not name.startswith("virtual/"))
    else:
        return None
    ranged = [f"{operator}{name}-{gentoo_version(v)}{suffix}" for operator, v in need.bounds]
    return " ".join(ranged) or f"{name}{suffix}"


def nested(entries: Iterable[tuple[Terms, str]]) -> Iterator[str]:
    """The lines of a variable: what always holds, then one group for each first condition."""
    entries = list(dict.fromkeys(entries))
    for text in sorted((text for terms, text in entries if not terms), key=_sort_key):
        if text.startswith("|| (") and len(text) > _COLUMNS:
            yield from ("|| (", *(f"\t{line}" for line in wrapped(text.split()[2:-1])), ")")
        else:
            yield text
    for first in sorted({terms[0] for terms, _ in entries if terms}, key=_sort_key):
        inner = list(nested((terms[1:], text) for terms, text in entries if terms[:1] == (first,)))
        opening = f"{_MACHINES.get(first, first)}? ("
        if len(inner) == 1 and len(inner[0]) < _COLUMNS:
            yield f"{opening} {inner[0]} )"
        else:
            yield from (opening, *(f"\t{line}" for line in inner), ")")


def wrapped(words: Iterable[str]) -> list[str]:
    return textwrap.wrap(" ".join(words), _COLUMNS, break_on_hyphens=False, break_long_words=False)


def _sort_key(text: str) -> tuple[str, str]:
    return text.lstrip("<>=!").lower(), text
