"""Times a build on a Dask cluster and from an S3 cache, both on loopback, beside a local one.

Each stage leaves its files in FOLDER for the next, and prints its figures as a line of JSON.
It exits 1 if the kernels differ, a damaged entry is used, or a credential is written down.
"""

import argparse
import contextlib
import json
import os
import resource
import shutil
import subprocess
import sys
import time
import zipfile
from collections.abc import Iterator
from compression import zstd
from dataclasses import dataclass
from pathlib import Path

import psutil
from loopback import (
    BUCKET,
    S3_KEY,
    S3_SECRET,
    dask_scheduler,
    dask_worker,
    s3_files,
    s3_server,
    weed,
)
from wheel_code import compare_wheels

import fatwood
from fatwood.folders import home_folder
from fatwood.machine.arch import Arch

SHARED = f"--shared-cache=s3://{BUCKET}/fatwood"
SYSTEM_TOOLCHAIN = ("/usr/include", "/usr/lib/gcc", "/usr/local/cuda")


@dataclass(frozen=True)
class User:
    """Has a checkout, a cache and a `FATWOOD_HOME` that no other user has."""

    folder: Path
    python: Path

    def build(self, name: str, *options: str, cache: str = "", **env: str) -> dict:
        """`name` is for this build's results, and by default for its cache."""
        own = {"FATWOOD_HOME": self.folder / "home", "FATWOOD_CACHE": self.folder / (cache or name)}
        argv = [sys.executable, "-m", "fatwood", "build", "project", "--python", self.python]
        argv += ["--arch=9.0", "--native", "--json", f"--out=dist/{name}", *options]
        began, cpu_before = time.monotonic(), children_cpu_seconds()
        with (self.folder / f"{name}.log").open("w") as log:
            ran = subprocess.run(
                argv,
                cwd=self.folder,
                env={**os.environ, **own, "USER": self.folder.name, **env},
                stdout=subprocess.PIPE,
                stderr=log,
                check=False,
            )
        times = {"wall": time.monotonic() - began, "cpu": children_cpu_seconds() - cpu_before}
        if ran.returncode:
            sys.exit(f"The build failed: {ran.stdout.decode()}")
        result = json.loads(ran.stdout) | {f"{k}_seconds": round(v, 1) for k, v in times.items()}
        (self.folder / f"{name}.json").write_text(json.dumps(result))
        return self.result(name)

    def result(self, name: str) -> dict:
        result = json.loads((self.folder / f"{name}.json").read_text())
        kinds = [finding["kind"] for finding in result["findings"]]
        return {k: result[k] for k in ("wall_seconds", "cpu_seconds", "steps")} | {"kinds": kinds}

    def wheel(self, name: str) -> Path:
        return next(self.folder.glob(f"dist/{name}/*.whl"))


class Benchmark:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options, self.folder = options, options.folder.resolve()
        self.first = User(self.folder / "first", options.python.absolute())
        self.second = User(self.folder / "second", options.second_python.absolute())

    def fetch(self) -> dict:
        """Downloads are not timed."""
        for user in (self.first, self.second):
            shutil.copytree(self.options.project, user.folder / "project")
            user.build("fetch", "--fetch-only")
        weed()
        return {}

    def local(self) -> dict:
        self.first.build("local")
        shutil.copy(self.first.folder / "local/fatwood-logs/last-build.json", self.folder)
        return self.first.result("local")

    def cluster(self) -> dict:
        """Two workers with Dask's defaults, which see no source, torch, toolchain or fatwood."""
        hidden = [self.first.folder, self.second.folder, self.options.project.resolve()]
        hidden += [user.python.parent.parent for user in (self.first, self.second)]
        hidden += [home_folder(), Path(fatwood.__file__).parent, *map(Path, SYSTEM_TOOLCHAIN)]
        hidden = [folder for folder in hidden if folder.is_dir()]
        with contextlib.ExitStack() as stack:
            address, scheduler = stack.enter_context(dask_scheduler(self.folder / "scheduler"))
            workers = [
                stack.enter_context(dask_worker(address, self.folder / name, hidden=hidden))
                for name in ("worker1", "worker2")
            ]
            before = own_cpu_seconds(scheduler), own_cpu_seconds(*workers)
            result = self.first.build("cluster", f"--cluster={address}")
            result["scheduler_cpu_seconds"] = own_cpu_seconds(scheduler) - before[0]
            result["dask_workers_cpu_seconds"] = own_cpu_seconds(*workers) - before[1]
        longer = result["wall_seconds"] / self.first.result("local")["wall_seconds"] - 1
        return result | {"longer_than_local": f"{longer:.1%}"}

    def shared(self) -> dict:
        """The first user fills the store from their own cache, and the second reads it."""
        with self._s3() as env:
            filled = self.first.build("fill", SHARED, "--shared-cache-write", cache="local", **env)
            served = self.second.build("served", SHARED, **env)
            size = s3_files(env).du(BUCKET)
        gain = self.first.result("local")["wall_seconds"] / served["wall_seconds"]
        return {"fill": filled, "store_bytes": size, "second": served, "gain": round(gain, 1)}

    def kernels(self) -> dict:
        wheels = self.first.wheel("cluster"), self.first.wheel("local")
        if libraries(wheels[0]) == libraries(wheels[1]):
            return {"libraries": "byte for byte the same"}
        code = compare_wheels(*wheels, [Arch(9, 0)])
        if code.changed or code.added or code.missing:
            sys.exit(f"The kernels differ: {code}")
        return {"kernels_with_the_same_sass": code.kernels}

    def edited(self) -> dict:
        """With an empty cache each time: one file is edited, and then its object is damaged."""
        with (self.second.folder / "project" / self.options.edit).open("a") as file:
            file.write("\nint added_by_the_benchmark() { return 1; }\n")
        with self._s3() as env:
            edited = self.second.build("edited", SHARED, "--shared-cache-write", **env)
            files = s3_files(env)
            entries = files.find(BUCKET, detail=True).values()
            by_age = sorted(entries, key=lambda entry: entry["LastModified"])
            newest = [e["name"] for e in by_age if not e["name"].endswith(".head")]
            for name in newest[-self._compiled(edited) :]:
                data = bytearray(files.cat_file(name))
                data[len(data) // 2] ^= 0xFF
                files.pipe_file(name, bytes(data))
            damaged = self.second.build("damaged", SHARED, **env)
            stored = files.cat([entry["name"] for entry in entries]).values()
        if "shared-cache-damaged" not in damaged["kinds"] or libraries(
            self.second.wheel("damaged")
        ) != libraries(self.second.wheel("edited")):
            sys.exit(f"The damage was not mended: {damaged}")
        texts = [*map(unpacked, stored), *self._written()]
        if any(secret.encode() in text for text in texts for secret in (S3_KEY, S3_SECRET)):
            sys.exit("A credential was written down")
        return {"edited": edited, "damaged": damaged, "files_without_credentials": len(texts)}

    def _compiled(self, result: dict) -> int:
        return result["steps"]["total"] - result["steps"]["cached"]

    def _written(self) -> Iterator[bytes]:
        """Each user's logs, results and wheels, with their manifests."""
        for user in (self.first, self.second):
            for pattern in ("*.log", "*.json", "*/fatwood-logs/*"):
                yield from map(Path.read_bytes, user.folder.glob(pattern))
            for wheel in user.folder.glob("dist/*/*.whl"):
                with zipfile.ZipFile(wheel) as archive:
                    yield from map(archive.read, archive.namelist())

    def _s3(self) -> contextlib.AbstractContextManager[dict[str, str]]:
        return s3_server(self.folder / "s3")


STAGES = ("fetch", "local", "cluster", "shared", "kernels", "edited")


def children_cpu_seconds() -> float:
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def own_cpu_seconds(*servers: subprocess.Popen) -> int:
    """Without that of the compilers, which have ended."""
    roots = [psutil.Process(server.pid) for server in servers]
    alive = [one for root in roots for one in (root, *root.children(recursive=True))]
    return round(sum(sum(one.cpu_times()[:2]) for one in alive))


def libraries(wheel: Path) -> dict[str, bytes]:
    with zipfile.ZipFile(wheel) as archive:
        return {name: archive.read(name) for name in archive.namelist() if name.endswith(".so")}


def unpacked(entry: bytes) -> bytes:
    with contextlib.suppress(zstd.ZstdError):
        return zstd.ZstdDecompressor().decompress(entry)
    return entry


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("project", type=Path, help="a folder, such as causal-conv1d's source")
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument("--python", type=Path, required=True, help="a venv's, with a CUDA torch")
    parser.add_argument("--second-python", type=Path, required=True, help="another such venv's")
    parser.add_argument("--edit", required=True, help="a source file in the project")
    parser.add_argument("--stages", nargs="+", choices=STAGES, default=STAGES)
    options = parser.parse_args()
    benchmark = Benchmark(options)
    for stage in options.stages:
        print(json.dumps({stage: getattr(benchmark, stage)()}), flush=True)


if __name__ == "__main__":
    main()
