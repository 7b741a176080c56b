"""A step: one run of one tool, with the files that it reads and writes."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum

OBJECT = "fatwood-output.o"


class Tool(StrEnum):
    PREPROCESS = "preprocess"
    CUDAFE = "cudafe++"
    CICC = "cicc"
    PTXAS = "ptxas"
    FATBINARY = "fatbinary"
    HOST = "host"  # compiles preprocessed text
    PRECOMPILE = "precompile"  # the text that many host compiles begin with
    AS_WRITTEN = "as-written"  # the host compiler on the project's own files
    DEVICE = "device"  # clang for one AMD target, on preprocessed text
    DEVICE_AS_WRITTEN = "device-as-written"
    EMBED = "embed"  # puts AMD code into the host object
    WHOLE = "whole"  # a compile that was not understood
    LINK = "link"


@dataclass(frozen=True, eq=False)
class Step:
    """`inputs` and `outputs` are names in the scratch folder of the step's call.

    A step runs there, unless it reads the project's files.
    """

    tool: Tool
    argv: tuple[str, ...]
    variant: str = ""  # the architecture, where a call has several such steps
    inputs: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    loads: tuple[str, ...] = ()  # further programs and libraries that decide its result

    @property
    def is_as_written(self) -> bool:
        return self.tool in (Tool.AS_WRITTEN, Tool.DEVICE_AS_WRITTEN)

    @property
    def reads_project(self) -> bool:
        return self.is_as_written or self.tool in (Tool.PREPROCESS, Tool.WHOLE, Tool.LINK)

    def follows(self, earlier: Step) -> bool:
        return not set(self.inputs).isdisjoint(earlier.outputs)
