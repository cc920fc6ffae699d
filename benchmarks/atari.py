"""The same as `jaxrl suite`, with the five games of Atari-5 by default."""

import sys

from jaxrl import cli


def main(arguments: list[str] | None = None) -> int:
    words = sys.argv[1:] if arguments is None else arguments
    try:
        cli.main(["suite", "--games", "atari5", *words])
    except SystemExit as end:
        if end.code not in (0, 1):
            raise
        return int(end.code)
    return 0


if __name__ == "__main__":
    sys.exit(main())
