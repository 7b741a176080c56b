"""What a step's result depends on, by name. One list gives the key, and explains a miss."""

import functools
import os
from collections.abc import Mapping, Sequence

from fatwood.engine import gcc
from fatwood.engine.prepare import Prepared
from fatwood.engine.preprocess import program_digest
from fatwood.engine.shortcuts import Shortcuts
from fatwood.engine.steps import Step, Tool
from fatwood.engine.store import digest_file, digest_of
from fatwood.engine.tools import COMPILER_VARIABLES
from fatwood.engine.tuning import can_spread

_BRIEF = 12


def key_inputs(
    step: Step,
    prepared: Prepared,
    *,
    identity: str,
    files: Mapping[str, str],
    shortcuts: Shortcuts,
) -> dict[str, str]:
    """The headers that a preprocessing step reads are not in its key, but in its witness."""
    call, paths = prepared.call, prepared.paths
    words = step.argv[1:]
    if step.is_as_written:  # The preprocessed text stands for the other options.
        options = gcc.parse_gcc(words, call.cwd)
        words = (gcc.language_of(call.compiler, options), *gcc.code_flags(options, keep_maps=True))
    # A path in a macro reaches the output as it is.
    fixed = [
        word if "-D" in (previous, word[:2]) else paths.fixed(word)
        for previous, word in zip(("", *words), words, strict=False)
    ]
    inputs = {"compiler": identity, "options": digest_of(step.tool, fixed, step.outputs), **files}
    if step.reads_project:
        variables = [paths.fixed(call.env.get(name, "")) for name in COMPILER_VARIABLES]
        inputs["environment"] = digest_of(paths.fixed(str(call.cwd)), variables)
    if shortcuts.spreads and can_spread(step):
        inputs["shortcuts"] = "spread"
    if step.tool == Tool.PREPROCESS:
        preludes = (shortcuts.hoists, shortcuts.finds_prelude)
        inputs["shortcuts"] = digest_of(shortcuts.trims(step), preludes, program_digest())
        inputs["torch or Python"] = _releases(*paths.libraries)
    return inputs


@functools.cache
def _releases(torch: str | None, python: str | None) -> str:
    """It keeps their entries apart, and is the same for one release in another user's folder."""
    files = (f"{torch}/version.py", f"{python}/patchlevel.h")
    return digest_of([os.path.isfile(file) and digest_file(file) for file in files])


def brief(inputs: Mapping[str, str]) -> dict[str, str]:
    return {name: digest[:_BRIEF] for name, digest in inputs.items()}


def explain_miss(inputs: Mapping[str, str], earlier: Mapping[str, str] | None) -> str:
    if earlier is None:
        return "never built"
    changed: Sequence[str] = [n for n, digest in brief(inputs).items() if earlier.get(n) != digest]
    return f"changed: {', '.join(changed)}" if changed else "no longer in the cache"
