"""A tiny project that costs under a second to compile, and the means to trouble its build."""

import ctypes
import secrets
import shlex
import shutil
import subprocess
import time
import zipfile
from dataclasses import dataclass, field
from pathlib import Path

import psutil
from cli_runner import finish, start

_FILES = {
    "value.h": "#define VALUE 20\n",
    "a.c": '#include "value.h"\nint a(void) { return VALUE; }\n',
    "b.cpp": '#include "value.h"\nextern "C" int b() { return VALUE + 1; }\n',
    "c.c": "int a(void), b(void);\nint answer(void) { return a() + b() + 1; }\n",
    "setup.py": (
        "import os, setuptools\n"
        "os.system(os.environ.get('TROUBLE', ''))\n"
        "tiny = setuptools.Extension('tiny', ['a.c', 'b.cpp', 'c.c'])\n"
        "setuptools.setup(name='tiny', version='1.0', ext_modules=[tiny])\n"
    ),
    "build.sh": (
        'set -e\n"$CC" -fPIC -c "$PWD/a.c"\neval "$TROUBLE"\n'
        '"$CXX" -fPIC -I"$PWD" -c "$PWD/b.cpp"\n"$CC" -fPIC -c c.c\n'
        '"$CC" -shared a.o b.o c.o -o tiny.so\n'
    ),
}
ANSWER = 42


@dataclass
class Tiny:
    """Built by `fatwood build` for `python` if that is given, else by `fatwood run`.

    The variable TROUBLE holds a shell command that runs in the middle of the build.
    """

    folder: Path
    cache: Path
    python: Path | None = None
    mark: str = field(default_factory=lambda: secrets.token_hex(8))

    def write(self):
        self.folder.mkdir(parents=True, exist_ok=True)
        for name, text in _FILES.items():
            (self.folder / name).write_text(text)
        return self

    def start(self, *options, **env):
        env = {"FATWOOD_CACHE": self.cache, "TINY_MARK": self.mark, "PWD": self.folder, **env}
        if self.python:
            arguments = ("build", ".", "--cpu", "--python", self.python, *options)
        else:
            arguments = ("run", "--cpu", *options, "--", "sh", "build.sh")
        return start(*arguments, cwd=self.folder, **env)

    def build(self, *options, **env):
        ran = finish(self.start(*options, **env))
        assert self.strays() == []
        return ran

    def answer(self, ran):
        """What the library that was built computes."""
        assert ran.status == 0, ran
        copy = self.folder.with_name(f"{secrets.token_hex(8)}.so")  # A path is loaded only once.
        if self.python:
            with zipfile.ZipFile(ran.wheel) as wheel:
                copy.write_bytes(wheel.read(next(n for n in wheel.namelist() if n.endswith(".so"))))
        else:
            shutil.copy(self.folder / "tiny.so", copy)
        return ctypes.CDLL(str(copy)).answer()

    def strays(self):
        """The processes of its builds that do not end by themselves."""
        for _ in range(200):
            found = psutil.process_iter(["environ", "cmdline"])
            left = [p for p in found if (p.info["environ"] or {}).get("TINY_MARK") == self.mark]
            if not left:
                break
            time.sleep(0.05)
        return [process.info["cmdline"] for process in left]

    def compiler(self, script):
        """The variables that name a gcc which runs a piece of shell first."""
        program = self.folder.with_name("troubled-gcc")
        program.write_text(f'#!/bin/sh\n{script}\nexec {shutil.which("gcc")} "$@"\n')
        program.chmod(0o755)
        return {"CC": program, "CXX": shutil.which("g++")}


class SmallDisk:
    """A tmpfs in a private mount namespace, which ends with the block."""

    def __init__(self, folder, size):
        self._folder, self._size = folder, size

    @staticmethod
    def is_possible():
        trial = ["unshare", "-Urm", "mount", "-t", "tmpfs", "none", "/tmp"]
        return shutil.which("unshare") and not subprocess.run(trial, check=False).returncode

    def __enter__(self):
        self._folder.mkdir(parents=True, exist_ok=True)
        mount = shlex.join(["mount", "-t", "tmpfs", "-o", f"size={self._size}", "none"])
        script = f'{mount} "$0" && echo && exec cat'
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self._holder = subprocess.Popen(
            ["unshare", "-Urm", "sh", "-c", script, self._folder], **pipes
        )
        assert self._holder.stdout.readline()
        return self

    def __exit__(self, *_):
        self._holder.communicate()

    def entered(self, cwd):
        """The words before a command that is to see the disk."""
        enter = ("nsenter", f"--target={self._holder.pid}", "--user", "--mount")
        return (*enter, "--preserve-credentials", "env", f"--chdir={cwd}")

    def filling(self, but_kib=0):
        """A shell command that shrinks the disk to what is on it."""
        used = f"$(df -k --output=used {self._folder} | tail -1)"
        return f"mount -o remount,size=$(({used} + {but_kib}))k {self._folder}"

    def remount(self, options):
        command = [*self.entered("/"), "mount", "-o", f"remount,{options}", self._folder]
        subprocess.run(command, check=True)
