"""The `recbole-sgde` command."""

import contextlib
import os
import signal
import sys
from argparse import Namespace
from collections.abc import Sequence
from importlib import import_module
from types import FrameType
from typing import NoReturn

from ..errors import UnknownName, ran_out_of_memory
from .arguments import Settings, parse

_USER_ERRORS = (ValueError, OSError, ImportError, NotImplementedError, ArithmeticError)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, by default that of `sys.argv`, and return its exit status."""
    arguments = sys.argv[1:] if arguments is None else arguments
    previous = signal.signal(signal.SIGTERM, _interrupt)
    try:
        return _run(*parse([argument for argument in arguments if argument != "--debug"]))
    except BrokenPipeError:  # the reader, such as head, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except (Exception, KeyboardInterrupt) as error:
        if "--debug" in arguments:
            raise
        if isinstance(error, KeyboardInterrupt):
            print("error: interrupted", file=sys.stderr)
            return 128 + (error.args[0] if error.args else signal.SIGINT)
        if not (isinstance(error, _USER_ERRORS) or ran_out_of_memory(error)):
            raise
        print(f"error: {' '.join(str(error).split())}", file=sys.stderr)
        return 1
    finally:
        signal.signal(signal.SIGTERM, previous)


def _run(options: Namespace, settings: Settings) -> int:
    """Import only what the command needs, and call it."""
    from ..distributed.launch import is_main_process

    module, name = options.command.split(".")
    command = getattr(import_module(f"{__name__}.{module}"), name)
    try:
        with contextlib.redirect_stdout(sys.stdout if is_main_process() else None):
            return command(options, settings) or 0
    except UnknownName as error:
        flags = [flag for flag in vars(options) if error.kind == "setting" and flag != "command"]
        raise UnknownName(error.kind, error.name, [*error.known, *flags]) from error


def _interrupt(number: int, frame: FrameType | None) -> NoReturn:
    """Stop by an exception, so that half-written files are removed."""
    raise KeyboardInterrupt(number)
