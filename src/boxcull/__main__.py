"""`python -m boxcull`, and the `boxcull` command."""

import sys


def main() -> None:
    try:
        from boxcull._cli.app import app
    except ModuleNotFoundError as error:
        sys.exit(f"boxcull: the command needs {error.name}; install boxcull's 'cli' extra")
    app(prog_name="boxcull")


if __name__ == "__main__":
    main()
