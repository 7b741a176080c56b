"""Fixed names for the folders that differ between builds, so that outputs do not."""

import re
from collections.abc import Mapping

SOURCE = "/fatwood/source"
TORCH = "/fatwood/torch"
PYTHON = "/fatwood/python"
ENVIRONMENT = "/fatwood/environment/include"
CUDA = "/fatwood/cuda"
TOOLCHAIN = "/fatwood/toolchain"  # and a number


class PathMap:
    def __init__(self, roots: Mapping[str, str]) -> None:
        """`roots` gives the fixed name of each real folder. The first to claim a name owns it."""
        self.roots = dict(roots)
        self._real = {fixed: real for real, fixed in reversed(self.roots.items())}
        self._real_pattern = _any_folder(self.roots)
        self._fixed_pattern = _any_folder(self._real)

    def fixed(self, text: str) -> str:
        return self._real_pattern.sub(lambda match: self.roots[match[0]], text)

    def real(self, text: str) -> str:
        return self._fixed_pattern.sub(lambda match: self._real[match[0]], text)

    def prefix_maps(self) -> list[str]:
        """Options that give `__FILE__` and debug information the fixed names. The last one wins."""
        return [f"-ffile-prefix-map={real}={self.roots[real]}" for real in sorted(self.roots)]

    @property
    def libraries(self) -> tuple[str | None, ...]:
        """Where torch and Python's headers really are."""
        return self._real.get(TORCH), self._real.get(PYTHON)


def _any_folder(folders: Mapping[str, str]) -> re.Pattern[str]:
    choices = "|".join(map(re.escape, sorted(folders, key=len, reverse=True)))
    return re.compile(rf"(?:{choices or '(?!)'})(?![\w.+-])")
