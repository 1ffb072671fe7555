"""The `shardfeed` command."""

import signal
import sys

from shardfeed import _native


def main() -> None:
    # Python's handler would only set a flag that nothing reads until the command has ended.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    sys.exit(_native.run(["shardfeed", *sys.argv[1:]]))


if __name__ == "__main__":
    main()
