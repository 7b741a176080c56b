"""The shortcuts that a call takes, and how to back off after an error."""

from typing import NamedTuple

from fatwood.engine.steps import Step, Tool


class Shortcuts(NamedTuple):
    trims_host: bool
    trims_device: bool
    spreads: bool = False  # a file's kernels over idle cores
    hoists: bool = False  # shared headers to the front, where they can be precompiled
    finds_prelude: bool = False  # of a HIP file, which has its shared headers there already

    def trims(self, step: Step) -> bool:
        return self.trims_device if step.variant else self.trims_host

    def after_error(self, step: Step, output: str) -> Shortcuts | None:
        """None if trimming cannot be to blame. Device code, the costly part, is redone last."""
        if step.tool in (Tool.CUDAFE, Tool.HOST) and self.trims_host:
            return self._replace(trims_host=False, hoists=False, finds_prelude=False)
        parsers = (Tool.CUDAFE, Tool.CICC, Tool.DEVICE, Tool.HOST)
        parses = step.tool in parsers or "Unresolved extern" in output
        return (
            self._replace(trims_host=False, trims_device=False, finds_prelude=False)
            if parses and self.trims_device
            else None
        )


EXACT = Shortcuts(trims_host=False, trims_device=False)
