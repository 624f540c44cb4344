"""The `recbole-sgde` command."""

import contextlib
import logging
import os
import signal
import sys
import warnings
from collections.abc import Sequence

from ..linalg.dense import ran_out_of_memory
from ..plugin.launch import is_main_process
from .arguments import parse

_USER_ERRORS = (ValueError, OSError, ImportError, NotImplementedError, ArithmeticError)


def main(arguments: Sequence[str] | None = None) -> int:
    # As an exception, a request to stop still removes half-written files.
    previous = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        options, settings = parse(sys.argv[1:] if arguments is None else arguments)
        if not is_main_process():
            logging.disable()
            warnings.simplefilter("ignore")
        with contextlib.redirect_stdout(sys.stdout if is_main_process() else None):
            return options.command(options, settings) or 0
    except BrokenPipeError:  # the reader, such as head, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except Exception as error:
        if not (isinstance(error, _USER_ERRORS) or ran_out_of_memory(error)):
            raise
        print(f"error: {' '.join(str(error).split())}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    finally:
        signal.signal(signal.SIGTERM, previous)
