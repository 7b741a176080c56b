"""Drives a CMake project, for its C++ library alone or as the core of its wheel.

Both are configured by the same options in the same place, so they share their compiled steps.
"""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatch
from pathlib import Path

from packaging.requirements import Requirement

from fatwood.artifacts.files import read_text
from fatwood.build.backend import Backend
from fatwood.build.cmake_plan import FORWARDED
from fatwood.build.libraries import prefix_of
from fatwood.engine.shims import LAUNCHER_VARIABLES
from fatwood.errors import RefusedError
from fatwood.recipes.schema import CMake
from fatwood.recipes.unbundling import unbundle
from fatwood.toolchain.libraries import known_library
from fatwood.toolchain.model import Toolchain

_FLAG_VARIABLES = ("CFLAGS", "CXXFLAGS", "CPPFLAGS", "LDFLAGS", "CUDAFLAGS", "HIPFLAGS")
_FALSE = re.compile(r"(?i)|0|off|no|n|false|ignore|.*notfound")
_SCIKIT_BUILD = re.compile(r"build-backend\s*=\s*.scikit_build_core")


@dataclass
class CMakeBackend(Backend):
    cmake: CMake
    toolchain: Toolchain
    libraries: Mapping[str, Path]
    announce: Callable[[int], None]  # how many compiles are to come
    _has_features: bool = field(default=False, init=False)

    @property
    def build_folder(self) -> Path:
        return self.project / "build"  # where both of PyTorch's backends look

    def declared_requirements(self) -> set[str]:
        """Not CMake or ninja: another CMake for the wheel could mean other flags."""
        declared = () if self.plan.source.library else super().declared_requirements()
        return {text for text in declared if Requirement(text).name not in ("cmake", "ninja")}

    def further_requirements(self, env: Mapping[str, str], overlay: Path) -> set[str]:
        return set()  # To ask setup.py would start the build.

    def build(
        self, env: Mapping[str, str], overlay: Path, meanwhile: Callable[[], None] = lambda: None
    ) -> Path:
        """The wheel, or the folder that the library was installed in."""
        options, own = self._options(env), self.environment(env)
        self._prepare_source(own)
        if self.plan.source.library:
            self._configure(options, own)
            return self._install(own)
        if not _SCIKIT_BUILD.search(read_text(self.project / "pyproject.toml")):
            self._configure(options, own)  # setup.py takes a configured folder as it is.
            return self.build_wheel(own, overlay)
        settings = {f"cmake.define.{name}": text for name, text in options.items()}
        settings |= {"build-dir": "build", "cmake.build-type": options["CMAKE_BUILD_TYPE"]}
        try:  # It configures and compiles in one go, so look in between.
            return self.build_wheel(own, overlay, self._require_features, settings)
        finally:
            self._require_features()

    def environment(self, env: Mapping[str, str]) -> dict[str, str]:
        """With the real compilers, whose paths end up in generated headers."""
        plan, resolved = self.plan, self.plan.resolved
        unwanted = {"DESTDIR", *LAUNCHER_VARIABLES, *resolved.options}
        own = {k: v for k, v in env.items() if k not in unwanted and not FORWARDED.fullmatch(k)}
        own |= {name: text for name, text in resolved.env.items() if name not in own}
        own |= {"CC": str(self.toolchain.cc), "CXX": str(self.toolchain.cxx)}
        if home := self.toolchain.cuda_home:
            own |= dict.fromkeys(("CUDA_HOME", "CUDA_PATH"), str(home))
            own |= {"CUDACXX": str(self.toolchain.nvcc), "CUDAHOSTCXX": own["CXX"]}
            own["PATH"] = f"{home}/bin:{own['PATH']}"
        if hip := self.toolchain.hip:
            own |= dict.fromkeys(("ROCM_HOME", "ROCM_PATH"), str(hip.root))
            own |= {"HIPCXX": str(hip.clang), "HIP_CLANG_PATH": str(hip.clang.parent)}
        for name in own.keys() & _FLAG_VARIABLES:
            own[name] = _without(own[name], resolved.drop_flags)
        for library in resolved.libraries:
            if library.root_variable and library.name in self._includes:
                own[library.root_variable] = str(prefix_of(self._includes[library.name]))
        if self.cmake.version_variable and plan.source.version:
            own[self.cmake.version_variable] = plan.source.version.public
        return own

    @property
    def _includes(self) -> dict[str, Path]:
        return {**self.plan.libraries.found, **self.libraries}

    def _options(self, env: Mapping[str, str]) -> dict[str, str]:
        launcher = env[LAUNCHER_VARIABLES[0]]
        options = {
            "CMAKE_BUILD_TYPE": "Release",
            "CMAKE_EXPORT_COMPILE_COMMANDS": "ON",
            "Python_EXECUTABLE": str(self.plan.target.python),
            **self.plan.resolved.options,
            # As options and not as variables, they leave CMake's own trial compiles alone.
            **dict.fromkeys(LAUNCHER_VARIABLES, launcher),
            **dict.fromkeys(("CMAKE_C_LINKER_LAUNCHER", "CMAKE_CXX_LINKER_LAUNCHER"), launcher),
        }
        if self.toolchain.cuda_home:
            options["CUDA_TOOLKIT_ROOT_DIR"] = str(self.toolchain.cuda_home)
        if self.toolchain.hip:  # Before 2.13, FindHIP.cmake compiles, and it knows no launcher.
            options["HIP_HIPCC_EXECUTABLE"] = env["PYTORCH_NVCC"]
        for library in self.plan.resolved.libraries:
            if library.include_option and library.name in self._includes:
                options[library.include_option] = str(self._includes[library.name])
        return options

    def _prepare_source(self, env: Mapping[str, str]) -> None:
        for library in self.plan.libraries.unbundled:
            include, header = self._includes[library.name], known_library(library.name).header
            alone = include / header if header and "/" not in header else None
            unbundle(self.project, library, alone, prefix_of(include))
        for command in self.plan.resolved.commands:
            program, *arguments = command.run
            program = str(self.plan.target.python) if program == "python" else program
            self.run([program, *arguments], env, self.project / command.folder)

    def _configure(self, options: Mapping[str, str], env: Mapping[str, str]) -> None:
        placed = {**options, "CMAKE_INSTALL_PREFIX": str(self.project / self.cmake.prefix)}
        defines = [f"-D{name}={text}" for name, text in placed.items()]
        self.run(["cmake", "-GNinja", "-Wno-dev", "-S.", "-Bbuild", *defines], env, self.project)
        commands = json.loads((self.build_folder / "compile_commands.json").read_bytes())
        part = self.project / self.cmake.folder
        self.announce(sum(Path(one["file"]).is_relative_to(part) for one in commands))
        self._require_features()

    def _install(self, env: Mapping[str, str]) -> Path:
        part = self.cmake.folder
        target = f"{part}/all" if part else "all"
        self.run(["cmake", "--build", ".", "--target", target], env, self.build_folder)
        self.run(["cmake", "--install", part or "."], env, self.build_folder)
        return self.project / self.cmake.prefix

    def _require_features(self) -> None:
        """PyTorch turns off what it cannot find, with no more than a warning."""
        if self._has_features or not (self.build_folder / "build.ninja").exists():
            return
        entries = re.findall(
            r"(?m)^(\w+):(\w+)=(.*)$", read_text(self.build_folder / "CMakeCache.txt")
        )
        if lost := dict.fromkeys(self._lost(entries)):
            raise RefusedError.of(
                "feature-unavailable",
                f"CMake turned off {', '.join(f'`{name}`' for name in lost)}",
                "Install what its warning in the log asks for, or build without that feature.",
                f"The full log is {self.log}",
            )
        self._has_features = True

    def _lost(self, entries: Iterable[tuple[str, str, str]]) -> Iterator[str]:
        """The features, and other options, that were asked for and are not on."""
        assert self.plan.recipe
        features = self.plan.recipe.features.items()
        owners = {option: name for name, feature in features for option in feature.options}
        for option, kind, text in entries:
            # A dependent option that is forced off keeps its value, and becomes internal.
            is_ignored = option in owners and kind in ("INTERNAL", "UNINITIALIZED")
            is_asked = self.plan.resolved.options.get(option) == "ON"
            if is_asked and (is_ignored or _FALSE.fullmatch(text)):
                yield owners.get(option, option)


def _without(flags: str, globs: tuple[str, ...]) -> str:
    words = re.findall(r"""(?:[^\s"']|"[^"]*"|'[^']*')+""", flags)
    return " ".join(word for word in words if not any(fnmatch(word, glob) for glob in globs))
