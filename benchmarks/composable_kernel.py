"""Times Composable Kernel's attention kernels for two AMD targets, built in three ways.

    python benchmarks/composable_kernel.py [--memory 1600M] [--instances GLOB]

It needs hipcc and ninja, and no torch. The kernels are those that flash-attn's setup.py generates.
It exits 1 unless fatwood kept within its memory, and made the same machine code as plain ninja.
"""

import argparse
import json
import os
import shlex
import subprocess
import sys
import tempfile
from dataclasses import asdict
from pathlib import Path

from hip_code import machine_code
from timing import Timing, timed

from fatwood.machine.resources import parse_size
from fatwood.recipes.sources import fetch_source

ARCHS = ("gfx90a", "gfx942")
# Six small kernels of the backward pass. A large one, or one that pads heads, takes minutes.
INSTANCES = "fmha_bwd_*_d64_*_batch_o2_npad*"
FLAGS = (  # Those of flash-attn's setup.py for HIP 6.4, with torch 2.14's C++ standard.
    "-O3 -std=c++20 -fPIC -fno-gpu-rdc -fgpu-flush-denormals-to-zero -fno-offload-uniform-block "
    "-DCK_TILE_FMHA_FWD_FAST_EXP2=1 -DCK_TILE_FLOAT_TO_BFLOAT16_DEFAULT=3 -DCK_USE_XDL "
    "-mllvm --lsr-drop-solution=1 -mllvm -enable-post-misched=0 "
    "-mllvm -amdgpu-early-inline-all=true -mllvm -amdgpu-function-calls=false"
)


def generate(example: Path, folder: Path, instances: str) -> list[Path]:
    for direction in ("fwd", "bwd"):
        options = ["-d", direction, "--output_dir", folder, "--receipt", "2", "--optdim", "64"]
        subprocess.run([sys.executable, "-B", example / "generate.py", *options], check=True)
    return [file.rename(file.with_suffix(".hip")) for file in sorted(folder.glob(instances))]


def write_ninja(
    folder: Path, sources: list[Path], flags: list[str], archs: tuple[str, ...]
) -> None:
    flags = [*flags, *(f"--offload-arch={arch}" for arch in archs)]
    lines = [
        f"rule compile\n  command = hipcc {shlex.join(flags)} -c $in -o $out",
        "rule link\n  command = c++ -shared $in -o $out",
        *(f"build {source.stem}.o: compile {source}" for source in sources),
        f"build kernels.so: link {' '.join(f'{source.stem}.o' for source in sources)}\n",
    ]
    folder.mkdir()
    (folder / "build.ninja").write_text("\n".join(lines))


def measure(options: argparse.Namespace, folder: Path) -> dict:
    library = fetch_source("flash-attn==2.8.3", print).project / "csrc/composable_kernel"
    example = library / "example/ck_tile/01_fmha"
    sources = generate(example, folder / "generated", options.instances)
    flags = [*FLAGS.split(), f"-I{library}/include", f"-I{example}"]

    def build(name: str, archs: tuple[str, ...], *command: str) -> Timing:
        write_ninja(folder / name, sources, flags, archs)
        env = {**os.environ, "FATWOOD_CACHE": str(folder / "cache")}
        timing = timed([*command, "-C", folder / name], env, folder / f"{name}.log")
        print(name, timing, file=sys.stderr)
        return timing

    fatwood = [sys.executable, "-m", "fatwood", "run", "--jobs=8", f"--memory={options.memory}"]
    ours = build("fatwood", ARCHS, *fatwood, "--", "ninja", "-j8")
    plain = build("ninja", ARCHS, "ninja", "-j8")
    serial = [build(arch, (arch,), "ninja", "-j1") for arch in ARCHS]
    serial_seconds = sum(one.wall_seconds for one in serial)
    our_code, their_code = (
        {source.stem: machine_code(folder / name / f"{source.stem}.o") for source in sources}
        for name in ("fatwood", "ninja")
    )
    return {
        "files": [source.name for source in sources],
        "fatwood": asdict(ours),
        "ninja -j8": asdict(plain),
        "one job, one build for each target": [*map(asdict, serial)],
        "speedup over one job": serial_seconds / ours.wall_seconds,
        "speedup over ninja -j8": plain.wall_seconds / ours.wall_seconds,
        "within memory": ours.peak_pss_bytes <= parse_size(options.memory),
        "same code": our_code == their_code and all(map(all, our_code.values())),
    }


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--memory", default="1600M", help="less than `ninja -j8` takes")
    parser.add_argument("--instances", default=INSTANCES, help="of those for head size 64")
    with tempfile.TemporaryDirectory(prefix="fatwood-benchmark-") as folder:
        row = measure(parser.parse_args(), Path(folder))
    print(json.dumps(row, indent=1))
    sys.exit(not (row["within memory"] and row["same code"]))


if __name__ == "__main__":
    main()
