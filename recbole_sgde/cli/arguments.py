"""The commands' flags. Any other `--key=value` is a setting."""

import argparse
import ast
import csv
import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

import yaml

from .. import __version__
from ..errors import UnknownName

Settings = dict[str, Any]
_ROLES = ("user", "item", "rating", "time", "quantity", "event")
_ALWAYS_TEXT = ("_path", "_dir", "_FIELD", "_separator", "_num_interval", "encoding", "protocol")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ValueError(f"{message} (see {self.prog} --help)")


def parse(arguments: Sequence[str]) -> tuple[argparse.Namespace, Settings]:
    """Return a command's flags, and the settings among its arguments."""
    options, rest = _parser().parse_known_args(arguments)
    settings = {}
    while rest:
        flag, equals, text = rest.pop(0).partition("=")
        if not flag.startswith("--"):
            raise ValueError(f"unexpected argument {flag}: settings are written --key=value")
        if not equals:
            if not rest or rest[0].startswith("--"):
                raise ValueError(f"{flag} needs a value")
            text = rest.pop(0)
        key = flag.removeprefix("--")
        settings[key] = text if key.endswith(_ALWAYS_TEXT) else _literal(text)
    if settings and "config_files" not in options:
        raise UnknownName("flag", next(iter(settings)), vars(options).keys() - {"command"})
    return options, settings


def _literal(text: str) -> Any:
    """Return a Python or YAML literal, or else the text itself. Nothing is evaluated."""
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError):
        if not (text.startswith(("[", "{")) or text.lower() in ("true", "false", "null", "~")):
            return text
    try:
        return yaml.safe_load(text)
    except yaml.YAMLError:
        raise ValueError(f"cannot read the value {text}") from None


_SWITCH = {"type": _literal, "nargs": "?", "const": True, "choices": (True, False)}


def read_options(options: argparse.Namespace) -> Settings:
    """Return the flags that were given about how to read a table."""
    names = ["header", "separator", "encoding", "date_format", "quoting", "adjacency"]
    names += [f"{role}_column" for role in _ROLES]
    return {name: value for name in names if (value := getattr(options, name)) is not None}


def split_ids(text: str) -> list[str]:
    """Return the values between commas and line ends, which may be quoted as in CSV."""
    try:
        rows = list(csv.reader(io.StringIO(text, newline=""), skipinitialspace=True, strict=True))
    except csv.Error as error:
        raise ValueError(f"cannot read the list {text[:40]!r}: {error}") from None
    return [value for row in rows for value in row if value.strip()]


def _seeds(text: str) -> int | list[int]:
    return [int(seed) for seed in split_ids(text)] if "," in text else int(text)


def _parser() -> _Parser:
    parser = _Parser(prog="recbole-sgde", description="Spectral graph recommenders for RecBole.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, run: str, summary: str, takes_settings: bool = True) -> Any:
        epilog = "--debug shows the traceback of an error."
        if takes_settings:
            epilog += " Any other --key=value is a setting of RecBole or of the model."
        sub = commands.add_parser(
            name, help=summary, description=summary, epilog=epilog, allow_abbrev=False
        )
        sub.set_defaults(command=run)
        if takes_settings:
            sub.add_argument(
                "--config_files",
                type=lambda text: (
                    text.replace(",", " ").split() if not Path(text).is_file() else [text]
                ),
                action="extend",
                default=[],
                help="YAML files of settings, separated by commas",
            )
        return sub

    def table_flags(flag: Any) -> None:
        flag(
            "table",
            nargs="+",
            help="CSV, TSV, :: file, Parquet, JSON Lines or .inter, compressed or not; or a folder",
        )
        reading_flags(flag)

    def reading_flags(flag: Any) -> None:
        for role in _ROLES:
            flag(
                f"--{role}_column",
                f"--{role}",
                help=f"the {role} column's name, or its position from 1",
            )
        flag("--header", type=_literal, choices=(True, False), help="whether there is one")
        flag("--separator", help="found by itself unless it is unusual")
        flag("--encoding", help="such as cp1252 or utf-16 (default: UTF-8)")
        flag("--date_format", help="such as %%d/%%m/%%Y; for numbers s, ms, us, ns or excel")
        flag("--quoting", choices=("double", "backslash", "none"), help="of a quote in a cell")
        flag("--adjacency", **_SWITCH, help="each line is a user and then their items")

    flag = command("run", "experiments.run", "Train and evaluate one model.").add_argument
    flag("--model", "-m", help="one of ours or of RecBole's general recommenders (default: SGDE)")
    flag(
        "--dataset", "-d", help="a folder under --data_path, or a named dataset (default: ml-100k)"
    )
    flag("--result_file", help="write the result, settings, versions and times as JSON")

    flag = command(
        "compare", "experiments.compare", "Compare models on the same splits."
    ).add_argument
    flag("--models", type=split_ids, action="extend", required=True, help="separated by commas")
    flag("--dataset", "-d", required=True)
    flag("--seeds", type=_seeds, default=3, help="how many, or a list such as 1,2,3 (default: 3)")
    flag(
        "--output",
        default="report",
        help="the folder for reports and for resuming (default: report)",
    )
    flag("--time_limit", type=float, help="seconds for each run")
    flag("--memory_limit", type=float, help="gigabytes for each run")

    flag = command(
        "tune", "experiments.tune", "Search a model's settings on validation rows."
    ).add_argument
    flag("--model", "-m", required=True)
    flag("--dataset", "-d", required=True)
    flag("--trials", type=int, default=40, help="in all, counting resumed ones (default: 40)")
    flag("--space", help="a YAML search space in place of the default")
    flag("--output", default="best.yaml", help="a file for --config_files (default: best.yaml)")

    flag = command(
        "import", "importing.import_table", "Turn a table into a RecBole dataset.", False
    ).add_argument
    table_flags(flag)
    flag("--dataset", "-d", required=True, help="the dataset's name")
    flag("--data_path", default="dataset", help="the folder of datasets (default: dataset)")
    flag("--overwrite", action="store_true", help="replace a dataset of that name")

    flag = command("fit", "fit.fit", "Fit a model to a table and save it.").add_argument
    table_flags(flag)
    flag("--output", required=True, help="the model file to write")
    flag("--model", "-m", help="default: AutoSGDE")
    flag("--protocol", help="future, next-item or none (default: future, where there are times)")
    flag("--items", help="a table of the items' attributes, those without a row too")
    flag("--items_options", type=_literal, help="how to read it, such as '{item_column: code}'")
    flag("--min_rating", type=float, help="a lower rating is seen, but not liked (default: 0)")
    flag("--success_event", help="the kind of event that lists should lead to (default: any)")
    flag("--repeats", **_SWITCH, help="items that a user has may come again")
    flag("--result_file", help="write the quality and the summary as JSON")

    ids = {"type": split_ids, "action": "extend", "metavar": "ID,ID|@FILE"}

    def list_flags(sub: Any, owner: str) -> None:
        flag = sub.add_argument
        flag("model_file", help="a file that fit wrote")
        flag("--k", "-k", type=int, default=10, help="the length of each list (default: 10)")
        for name, verb in (("allow", "list only"), ("deny", "never list")):
            either = sub.add_mutually_exclusive_group().add_argument
            either(f"--{name}", **ids, help=f"{verb} these items")
            either(
                f"--{name}_table", help=f"the same for each {owner}: a table of {owner} and item"
            )
        several = {"action": "append", "default": []}
        flag("--where", **several, help="such as genres=Comedy, 'genres=A|B' or 'price<=10'")
        flag("--max_per", **several, help="such as brand=2: at most so many items of one value")
        flag("--attributes", type=split_ids, action="extend", help="to show (default: the title)")
        flag("--output", help="a .csv, .tsv, .parquet or .jsonl file (default: print a table)")
        flag("--items", help="a table of items, to show their titles")
        flag("--title_column", help="the title column of --items")
        reading_flags(sub.add_argument_group("how to read tables").add_argument)
        flag("--use_gpu", type=_literal, default=True, help="False stays on the CPU")

    sub = command("recommend", "recommend.recommend", "List items from a saved model.", False)
    flag, whom = sub.add_argument, sub.add_mutually_exclusive_group().add_argument
    whom("--users", **ids, help="default: all users")
    whom("--history", **ids, help="the items of someone new, oldest first")
    whom("--sessions", help="a table of new people's items, with times if there are any")
    flag(
        "--unknown", choices=("error", "skip", "popular"), default="error", help="for unknown users"
    )
    flag("--repeats", **_SWITCH, help="whether a user's own items may come (default: as fitted)")
    list_flags(sub, "user")

    sub = command("similar", "recommend.similar", "List the items most like each item.", False)
    sub.add_argument("--queries", **ids, help="the items to start from (default: all)")
    list_flags(sub, "query")

    flag = command(
        "update", "service.update", "Add later rows to a saved model.", False
    ).add_argument
    flag("model_file", help="a file that fit wrote")
    flag("table", nargs="*", help="the new rows. They are read as the fit's were, unless flags say")
    flag("--items", help="a table of new or changed items")
    flag("--items_options", type=_literal, help="how to read it, such as '{item_column: code}'")
    flag("--output", required=True, help="the model file to write, which may be the same one")
    flag("--use_gpu", type=_literal, default=True, help="False stays on the CPU")
    reading_flags(flag)

    flag = command(
        "serve", "service.serve", "Answer web requests from a saved model.", False
    ).add_argument
    flag("model_file", help="a file that fit wrote. When it is replaced, the new one is served")
    flag("--host", default="127.0.0.1", help="any but a loopback address needs a token")
    flag("--port", type=int, default=8000, help="default: 8000")
    flag("--token", help="for requests to send. RECBOLE_SGDE_TOKEN keeps it out of process lists")
    flag("--use_gpu", type=_literal, default=True, help="False stays on the CPU")

    flag = command(
        "vectors", "service.vectors", "Write a saved model's vectors.", False
    ).add_argument
    flag("model_file", help="a file that fit wrote, of any model but AutoSGDE")
    flag("--of", choices=("items", "users"), default="items", help="default: items")
    flag("--changed_since", help="an earlier file of the same fit: write only what differs")
    flag("--output", required=True, help="a .csv, .tsv, .parquet or .jsonl file")
    return parser
