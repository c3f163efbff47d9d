"""`python -m boxcull`, and the `boxcull` command."""

import atexit
import gc
import sys

from boxcull._extras import advice


def main() -> None:
    # Loading Numba and Polars makes objects that never die. Looking them over, again and again and
    # then at exit, would take a fifth of a short command's time.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    try:
        from boxcull._cli.app import app
    except ModuleNotFoundError as error:
        sys.exit(advice("boxcull: the command", error))
    app(prog_name="boxcull")


if __name__ == "__main__":
    main()
