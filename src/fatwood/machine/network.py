"""`--offline`. It travels in a variable, as the package index does, so children heed it too."""

import os
from contextlib import AbstractContextManager

from fatwood.diagnose.redact import redact
from fatwood.errors import RefusedError
from fatwood.machine.environ import overriding

_VARIABLE = "_FATWOOD_NO_NETWORK"
# For a project whose own build starts pip or uv.
_VARIABLES = {_VARIABLE: "1", "PIP_NO_INDEX": "1", "UV_OFFLINE": "1"}


def network_use(*, offline: bool) -> AbstractContextManager[None]:
    return overriding(_VARIABLES if offline else {})


def is_offline() -> bool:
    return _VARIABLE in os.environ


def require_network(wanted: str) -> None:
    """Call it before anything that would download."""
    if is_offline():
        raise RefusedError.of(
            "not-fetched",
            f"The build needs {redact(wanted)[:300]}, and `--offline` forbids a download",
            "Where there is a network, run the same command with `--fetch-only` in place of "
            "`--offline`, and the same `FATWOOD_HOME`.",
        )
