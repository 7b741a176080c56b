"""What a build and a dry run both do to a request before they plan it."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace

from fatwood.artifacts.packages.assemble import check_tools, choose_layout
from fatwood.build.repeat import repeated_request
from fatwood.build.running import Watcher
from fatwood.build.sandbox import within_sandbox
from fatwood.build.settings import Settings
from fatwood.errors import InputError, RefusedError
from fatwood.machine.network import network_use

type Entry[T] = Callable[[Sequence[str], Settings, Watcher], T]


def takes_request[T](entry: Entry[T]) -> Entry[T]:
    """Heed `--offline` and a sandbox, read a manifest, and refuse a format that cannot be made."""

    @functools.wraps(entry)
    def prepared(specs: Sequence[str], settings: Settings, watcher: Watcher) -> T:
        with network_use(offline=settings.offline), within_sandbox(watcher.say):
            specs, settings = repeated_request(specs, settings)
            return entry(specs, _with_format(settings), watcher)

    return prepared


def _with_format(settings: Settings) -> Settings:
    """libtorch is configured for its prefix, so the format's own must be known beforehand."""
    if settings.format != "rpm" and settings.format != "deb":
        return settings
    if settings.install:
        summary = f"`--install` cannot install what `--format {settings.format}` makes"
        raise InputError.of("bad-setting", summary, "Install it with the package manager.")
    if not settings.fetch_only and (missing := list(check_tools(settings.format))):
        raise RefusedError(missing)
    layout = choose_layout(settings.format, settings.prefix, settings.libdir)
    if not f"{layout.prefix}{layout.libdir}".isprintable():
        summary = f"A package manager cannot own {str(layout.prefix / layout.libdir)!r}"
        fix = "Give `--prefix` and `--libdir` no control character, or use `--format tar`."
        raise InputError.of("bad-setting", summary, fix)
    return replace(settings, prefix=layout.prefix, libdir=layout.libdir)
