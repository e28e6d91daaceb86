"""The `cdfsql` command."""

import signal
import sys

from cdfsql import _native


def main() -> int:
    # The command handles Ctrl-C itself. Python's handler would raise it again once the command had returned.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    return _native.run_command(["cdfsql", *sys.argv[1:]])


if __name__ == "__main__":
    sys.exit(main())
