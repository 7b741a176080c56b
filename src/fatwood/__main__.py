"""Starts the command line, so that a signal ends it quietly from the first moment."""

import signal
import sys

lazy from fatwood.cli.main import run_command_line

_INTERRUPTED = 130


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        run_command_line()
    except KeyboardInterrupt:
        sys.exit(_INTERRUPTED)


if __name__ == "__main__":
    main()
