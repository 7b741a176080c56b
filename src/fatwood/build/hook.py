"""Runs a build backend in the target's Python, with the repairs that only work from inside it.

It shows the project the target GPUs, and tells fatwood what the project reads and builds, as
lines of JSON. It needs only the standard library, of any Python that torch supports.
Arguments: a JSON order, then the script to run and its arguments.
"""

from __future__ import annotations

import atexit
import fnmatch
import functools
import glob
import importlib.util
import json
import os
import re
import runpy
import site
import sys
import sysconfig
import types
from collections.abc import Callable, Iterator
from typing import Any

ORDER: dict[str, Any] = {}


def tell(**event: object) -> None:
    with open(ORDER["events"], "a", encoding="utf-8") as events:
        events.write(json.dumps(event) + "\n")


def is_called_by_project() -> bool:
    """Whether the nearest caller outside the standard library is the project's own code."""
    frame: types.FrameType | None = sys._getframe(2)
    standard = os.path.dirname(os.__file__)
    while frame:
        name = frame.f_code.co_filename
        if name.startswith("<frozen importlib"):
            return False
        if "-packages" in name or not name.startswith((standard, "<frozen", __file__)):
            return not os.path.isabs(name) or name.startswith(ORDER["tree"])
        frame = frame.f_back
    return False


class AfterImport:
    """An import hook that changes a module as soon as it has been imported."""

    def __init__(self, name: str, change: Callable[[Any], None]) -> None:
        self.name, self.change = name, change

    def find_spec(self, name: str, *_: object) -> Any:
        if name != self.name:
            return None
        sys.meta_path.remove(self)
        spec: Any = importlib.util.find_spec(name)
        if spec:
            execute = spec.loader.exec_module

            def execute_and_change(module: types.ModuleType) -> None:
                execute(module)
                self.change(module)

            spec.loader.exec_module = execute_and_change
        return spec


def show_gpus(torch: Any) -> None:
    gpus = ORDER["gpus"]

    class Properties:
        """The target's capability. For anything more, a GPU like it must be present."""

        def __init__(self, gpu: dict[str, Any]) -> None:
            self.major, self.minor, self.index = gpu["major"], gpu["minor"], gpu["index"]
            if gpu["name"].startswith("gfx"):
                self.gcnArchName = gpu["name"]
            if self.index is None:
                self.name = gpu["name"]

        def __getattr__(self, name: str) -> object:
            if self.index is None:
                raise AttributeError(f"setup.py asks for the GPU's {name}: build beside that GPU")
            tell(programs=["the GPU"])
            return getattr(real_properties(self.index), name)

    real_properties = torch.cuda.get_device_properties

    def properties(device: object = None) -> Any:
        index = getattr(device, "index", device)
        return Properties(gpus[index if isinstance(index, int) else 0])

    answers: dict[str, Callable[..., object]] = {"is_available": lambda: bool(gpus)}
    if gpus:
        answers.update(
            device_count=lambda: len(gpus),
            current_device=lambda: 0,
            get_device_properties=properties,
            get_device_name=lambda device=None: properties(device).name,
            get_device_capability=lambda device=None: (
                properties(device).major,
                properties(device).minor,
            ),
        )

    def telling(name: str) -> Callable[..., object]:
        def answer(*arguments: object, **keywords: object) -> object:
            if is_called_by_project():
                tell(asked=f"torch.cuda.{name}()")
            return answers[name](*arguments, **keywords)

        return answer

    for name in answers:
        setattr(torch.cuda, name, telling(name))


def require_rocm_torch(module: Any) -> None:
    """With any other torch, `CUDAExtension` would go to nvcc, or complain about CUDA_HOME."""
    describe = module.CUDAExtension

    @functools.wraps(describe)
    def describe_for_amd(*arguments: object, **keywords: object) -> object:
        if not module.IS_HIP_EXTENSION:
            tell(needs_rocm_torch=True)
            sys.exit("error: CUDAExtension compiles for AMD GPUs only with a ROCm build of torch")
        return describe(*arguments, **keywords)

    if any(gpu["name"].startswith("gfx") for gpu in ORDER["gpus"]):
        module.CUDAExtension = describe_for_amd


def watch_extensions(module: Any) -> None:
    """Before anything is compiled, report the extensions, and stop if their sources are missing."""
    run = module.build_ext.run

    def report_and_run(command: Any) -> None:
        extensions = command.extensions or []
        for extension in extensions:
            extension.sources = [path for path in extension.sources if not is_skipped(path)]
        # A project's own build_ext may be about to generate them.
        kinds = (kind for kind in type(command).__mro__ if is_projects(kind))
        generates = any({"build_extension", "build_extensions"} & {*vars(k)} for k in kinds)
        sources = [str(path) for extension in extensions for path in extension.sources]
        missing = [] if generates else [path for path in sources if not os.path.exists(path)]
        shows_all = len(extensions) == 1 and getattr(command, "use_ninja", False)
        tell(missing=missing, is_serial=len(sources) > 1 and not shows_all)
        if missing:
            sys.exit(f"error: the source lacks {missing[0]}")
        run(command)

    module.build_ext.run = report_and_run


def is_projects(kind: type) -> bool:
    file = getattr(sys.modules.get(kind.__module__), "__file__", None) or ""
    return kind.__module__ == "__main__" or os.path.abspath(file or "/").startswith(ORDER["tree"])


def is_skipped(path: str) -> bool:
    relative = os.path.relpath(path)
    return any(fnmatch.fnmatch(relative, pattern) for pattern in ORDER["skip_files"])


def watch_inputs() -> None:
    """Note the variables and files that the build reads, and the programs that it starts."""
    variables: set[str] = set()
    own_variables: set[str] = set()  # those that the project reads itself
    files: set[str] = set()
    programs: set[str] = set()
    environ: Any = type(os.environ)
    get, names = environ.__getitem__, environ.__iter__

    class Listed(str):
        """A name that a library met in going through them all, which is not reading one."""

    def noting_get(self: object, name: str) -> object:
        if not isinstance(name, Listed):
            variables.add(os.fsdecode(name))
            if is_called_by_project():
                own_variables.add(os.fsdecode(name))
        return get(self, name)

    def noting_names(self: object) -> Iterator[str]:
        if is_called_by_project():
            variables.add("*")
        return (Listed(name) if isinstance(name, str) else name for name in names(self))

    def audit(event: str, details: tuple[Any, ...]) -> None:
        if event == "open" and not isinstance(details[0], int):
            files.add(os.path.abspath(os.fsdecode(details[0])))
        elif event in ("subprocess.Popen", "os.system", "os.exec", "os.posix_spawn"):
            fetches = re.search(r"\b(?:clone|fetch|pull)\b", str(details[1:2]))
            programs.add("the network" if fetches else os.fsdecode(details[0]))
        elif event == "socket.connect":
            programs.add("the network")
        elif event in ("os.listdir", "os.scandir") and not isinstance(details[0], int):
            is_outside = not os.path.abspath(os.fsdecode(details[0] or ".")).startswith(
                ORDER["tree"]
            )
            if is_outside and is_called_by_project():
                programs.add("a folder's listing")

    def noting_stat(path: Any, **options: Any) -> os.stat_result:
        if not isinstance(path, int) and is_called_by_project():
            files.add(os.path.abspath(os.fsdecode(path)))
        return stat(path, **options)

    def report() -> None:
        # An import opens only the bytecode, and merely looks at the source.
        modules = (getattr(module, "__dict__", {}) for module in [*sys.modules.values()])
        sources = [one["__file__"] for one in modules if isinstance(one.get("__file__"), str)]
        tell(variables=[*variables], files=[*files, *sources], programs=[*programs])
        tell(own_variables=[*own_variables])

    # Before Python 3.11, pathlib would bind a plain function as a method.
    stat, os.stat = os.stat, functools.partial(noting_stat)
    os.supports_dir_fd.add(os.stat)  # shutil asks these sets what it may use.
    os.supports_follow_symlinks.add(os.stat)
    environ.__getitem__, environ.__iter__ = noting_get, noting_names
    sys.addaudithook(audit)
    atexit.register(report)


def drop_debug_flag() -> None:
    """Python passes the `-g` that it was built with on to every extension."""
    settings = sysconfig.get_config_vars()
    for name in ("CFLAGS", "OPT"):
        settings[name] = " ".join(w for w in (settings.get(name) or "").split() if w != "-g")


def main() -> None:
    ORDER.update(json.loads(sys.argv[1]))
    sys.argv[:] = sys.argv[2:]
    if sys.path[0] == os.path.dirname(__file__):
        del sys.path[0]
    site.addsitedir(ORDER["overlay"])  # PYTHONPATH alone would skip its .pth files.
    sys.meta_path[:0] = [
        AfterImport("torch", show_gpus),
        AfterImport("torch.utils.cpp_extension", require_rocm_torch),
        AfterImport("setuptools.command.build_ext", watch_extensions),
    ]
    if not ORDER["exact"]:
        drop_debug_flag()
    # The order of a folder's files depends on the disk, and would reach the order of the link.
    unsorted = glob.glob
    setattr(glob, "glob", lambda *a, **k: sorted(unsorted(*a, **k)))  # noqa: B010
    watch_inputs()
    runpy.run_path(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    main()
