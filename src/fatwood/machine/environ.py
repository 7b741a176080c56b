"""Changes this process's variables for a while, so that its children see them too."""

import contextlib
import os
from collections.abc import Iterator, Mapping


@contextlib.contextmanager
def overriding(variables: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            os.environ.pop(name, None)
        os.environ.update(before)
