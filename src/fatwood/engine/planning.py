"""Splits a prepared call into steps."""

import asyncio
from pathlib import Path

from fatwood.engine import gcc, hip, nvcc
from fatwood.engine.calls import NotUnderstoodError, Option, values_of
from fatwood.engine.prepare import Prepared
from fatwood.engine.steps import Step
from fatwood.engine.store import digest_of
from fatwood.engine.tools import Tools


async def plan_steps(prepared: Prepared, scratch: Path, tools: Tools) -> list[Step]:
    """A host compile ends in two steps, of which one will run: see `gcc.split_compile`."""
    call, options = prepared.call, [*prepared.options]
    if hip.is_hip(call, options):
        unit = digest_of(_seed(prepared), Path(prepared.output).name)[:16]
        return await asyncio.to_thread(hip.split_compile, call, options, unit, tools)
    if not call.is_nvcc:
        return [*gcc.split_compile(call.compiler, options)]
    if not values_of(options, "-frandom-seed") and await tools.has_option(
        call.compiler, "--frandom-seed"
    ):
        # Without it, the names in an anonymous namespace may differ from run to run.
        seed = _seed(prepared)[:8]  # With 16 digits, nvcc 13.0's module ids are still random.
        options.append(Option("-frandom-seed", seed, (f"--frandom-seed=0x{seed}",)))
    argv = (call.compiler, *nvcc.listing_arguments(options, scratch))
    listing = await asyncio.to_thread(tools.run, argv, call.cwd, call.env)
    if listing.returncode:
        raise NotUnderstoodError("options that nvcc rejects")
    return nvcc.parse_listing(listing.stderr, scratch, prepared.paths)


def _seed(prepared: Prepared) -> str:
    """It must differ between the objects of one library, and one source may be compiled twice."""
    macros = values_of(prepared.options, "-D", "-U")
    return digest_of(prepared.subject, [*map(prepared.paths.fixed, macros)])[:16]
