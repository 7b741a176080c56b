"""`fatwood include`."""

from pathlib import Path

from fatwood.cli.output import JsonFlag, print_json


def include(as_json: JsonFlag = False) -> None:
    """Print the folder that holds fatwood/gpu_compat.h and its CMake config."""
    folder = Path(__file__).absolute().parent.with_name("include")
    if as_json:
        print_json((), {"include": folder})
    else:
        print(folder)
