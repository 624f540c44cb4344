"""Train and evaluate one model: the same as `recbole-sgde run`."""

import sys

from recbole_sgde.cli import main

if __name__ == "__main__":
    sys.exit(main(["run", *sys.argv[1:]]))
