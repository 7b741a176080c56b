"""Stands in for docker where there is none: it notes each call, and runs the command unconfined."""

import json
import os
import sys

command, *arguments = sys.argv[1:]
with open(os.environ["RUNTIME_CALLS"], "a") as calls:
    print(json.dumps(sys.argv[1:]), file=calls)
if status := os.environ.get(f"RUNTIME_{command.upper()}_STATUS"):
    print(f"{command} failed at https://me:hunter2@registry.example", file=sys.stderr)
    sys.exit(int(status))
if command == "info":
    print(json.dumps({"SecurityOptions": os.environ.get("RUNTIME_SECURITY", "").split()}))
if command == "run":
    at = next(at for at, word in enumerate(arguments) if word.startswith("--entrypoint="))
    program = arguments[at].removeprefix("--entrypoint=")
    env = dict(word.split("=", 2)[1:] for word in arguments[:at] if word.startswith("--env="))
    os.chdir("/")
    path = os.environ.get("RUNTIME_PATH", os.environ["PATH"])
    os.execve(program, [program, *arguments[at + 2 :]], env | {"PATH": path})
