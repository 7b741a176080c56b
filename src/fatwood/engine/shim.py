"""Stands in for a compiler: hands the call to the engine, and reports what comes back.

It starts thousands of times, so it imports nothing that is not built into Python.
Arguments: the engine's address, the compiler, and the compiler's arguments.
"""

import _signal  # type: ignore[import-not-found]
import _socket
import marshal
import posix
import sys


def main() -> None:
    if _signal.getsignal(_signal.SIGINT) is _signal.default_int_handler:
        _signal.signal(_signal.SIGINT, _signal.SIG_DFL)  # Or Ctrl-C prints a traceback a shim.
    address, compiler, *arguments = sys.argv[1:]
    address, _, token = address.partition(":")
    connection = _socket.socket(_socket.AF_UNIX, _socket.SOCK_STREAM)
    request = marshal.dumps((token, compiler, arguments, posix.getcwd(), posix.environ))
    reply = b""
    try:
        connection.connect(f"\0{address}")
        connection.sendall(len(request).to_bytes(8) + request)
        while block := connection.recv(1 << 20):
            reply += block
        status, output, command = marshal.loads(reply)
    except OSError, EOFError:
        sys.exit("fatwood: this compiler works only during the build that it was made for")
    if command:
        posix.execv(command[0], command)
    sys.stderr.buffer.write(output)
    sys.exit(status)


if __name__ == "__main__":
    main()
