"""A small but real libtorch, and a server for its archives that can misbehave."""

import contextlib
import hashlib
import io
import random
import re
import subprocess
import threading
import zipfile
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

_CONFIG = """
add_library(torch SHARED IMPORTED)
get_filename_component(root "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)
set_target_properties(torch PROPERTIES IMPORTED_LOCATION "${root}/lib/libtorch.so")
"""


def compile_library(path, source, *flags):
    path.parent.mkdir(parents=True, exist_ok=True)
    argv = ["gcc", "-shared", "-fPIC", "-x", "c", "-", "-o", path, f"-L{path.parent}", *flags]
    subprocess.run(argv, input=source, text=True, check=True)


def make_libtorch(folder):
    compile_library(folder / "lib/libtorch_cpu.so", "int half(void) { return 21; }")
    source = "int half(void); int answer(void) { return 2 * half(); }"
    compile_library(folder / "lib/libtorch.so", source, "-ltorch_cpu", "-Wl,-soname,libtorch.so")
    for name, content in {
        "include/torch/library.h": random.Random(0).randbytes(200_000),
        "share/cmake/Torch/TorchConfig.cmake": _CONFIG.encode(),
    }.items():
        (folder / name).parent.mkdir(parents=True)
        (folder / name).write_bytes(content)
    return folder


def zipped(folder, version, **changes):
    """`changes` replace a library, or with None leave it out."""
    files = {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}
    files["build-version"] = f"{version}\n".encode()
    files |= {f"lib/{name}.so": content for name, content in changes.items()}
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        for name, content in sorted(files.items()):
            if content is not None:
                archive.writestr(zipfile.ZipInfo(f"libtorch/{name}"), content)
    return data.getvalue()


@dataclass
class Site:
    url: str = ""
    files: dict = field(default_factory=dict)
    cuts: list = field(
        default_factory=list
    )  # how many bytes each of the next answers breaks off at
    ranges: bool = True
    requests: list = field(default_factory=list)
    sent_bytes: int = 0

    def publish(self, version, data):
        release, build = version.split("+")
        self.files[f"/{build}/libtorch-shared-with-deps-{release}%2B{build}.zip"] = data


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        site = self.server.site
        site.requests.append(self.headers)
        if (data := site.files.get(self.path)) is None:
            self.send_error(404)
            return
        tag = f'"{hashlib.md5(data).hexdigest()}"'
        asked = re.fullmatch(r"bytes=(\d+)-", self.headers.get("Range", ""))
        resumes = asked and site.ranges and self.headers.get("If-Range", tag) == tag
        start = int(asked[1]) if resumes else 0
        beyond = resumes and start >= len(data)
        self.send_response(416 if beyond else 206 if resumes else 200)
        if resumes:
            span = "*" if beyond else f"{start}-{len(data) - 1}"
            self.send_header("Content-Range", f"bytes {span}/{len(data)}")
        self.send_header("ETag", tag)
        self.send_header("Content-Length", str(len(data[start:])))
        self.end_headers()
        body = data[start:][: site.cuts.pop(0) if site.cuts else None]
        site.sent_bytes += len(body)
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def serving():
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.site = Site(f"http://127.0.0.1:{server.server_port}")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server.site
        server.shutdown()
