"""`python -m boxcull`, and the `boxcull` command."""

import sys

from boxcull._extras import advice


def main() -> None:
    try:
        from boxcull._cli.app import app
    except ModuleNotFoundError as error:
        sys.exit(advice("boxcull: the command", error))
    app(prog_name="boxcull")


if __name__ == "__main__":
    main()
