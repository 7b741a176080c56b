"""Renders templates. Their filters keep users' text from being read as a macro or a command."""

import functools
import re
import textwrap
from pathlib import Path

import jinja2

from fatwood.artifacts.packages.about import SUMMARY_COLUMNS, headline, one_line

_JOINER = "\0"


def render(template: Path, **values: object) -> str:
    return _environment(template.parent).get_template(template.name).render(values)


def rpm_text(text: object) -> str:
    """For a tag or a description. A backslash would join lines, or hide a `%` from its pair."""
    return re.sub(r"\\(?=[%\\]|$)", r"\\%{nil}", str(text).replace("%", "%%"), flags=re.MULTILINE)


def bash_text(text: object) -> str:
    """For the inside of double quotes."""
    return re.sub(r'([\\"$`])', r"\\\1", str(text))


def paragraph(text: str) -> str:
    """Wrapped. rpm reads a line that starts with `%` or `#` as its own, and dpkg one with `.`."""
    lines = textwrap.wrap(
        re.sub(r" (?=[%#.])", _JOINER, one_line(text)), SUMMARY_COLUMNS - 4, break_on_hyphens=False
    )
    return re.sub(r"(?m)^(?=[%#.\0])", "> ", "\n".join(lines)).replace(_JOINER, " ")


@functools.cache
def _environment(folder: Path) -> jinja2.Environment:
    # The usual delimiters begin with a brace, which bash and rpm use all the time.
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(folder),
        variable_start_string="<<",
        variable_end_string=">>",
        block_start_string="<%",
        block_end_string="%>",
        comment_start_string="<#",
        comment_end_string="#>",
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters |= {
        "rpm": rpm_text,
        "bash": bash_text,
        "line": one_line,
        "headline": headline,
        "paragraph": paragraph,
    }
    return environment
