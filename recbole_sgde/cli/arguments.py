"""The commands' flags. Any other `--key=value` is a setting."""

import argparse
import ast
import csv
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NoReturn

import yaml

from .. import __version__
from . import experiments, tables

_ALWAYS_TEXT = ("_path", "_dir", "_FIELD", "_separator", "_num_interval", "encoding", "protocol")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ValueError(f"{message} (see {self.prog} --help)")


def parse(arguments: Sequence[str]) -> tuple[argparse.Namespace, dict[str, Any]]:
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
    return options, settings


def _literal(text: str) -> Any:
    """A Python or YAML literal, or else the text itself. Nothing is evaluated."""
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError):
        if not (text.startswith(("[", "{")) or text.lower() in ("true", "false", "null", "~")):
            return text
    try:
        return yaml.safe_load(text)
    except yaml.YAMLError:
        raise ValueError(f"cannot read the value {text}") from None


def _commas(text: str) -> list[str]:
    """Quoted as in CSV where a value has a comma in it."""
    return [value for value in next(csv.reader([text], skipinitialspace=True), []) if value]


def _seeds(text: str) -> int | list[int]:
    return [int(seed) for seed in _commas(text)] if "," in text else int(text)


def _parser() -> _Parser:
    parser = _Parser(prog="recbole-sgde", description="Spectral graph recommenders for RecBole.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(
        name: str, run: Callable[..., Any], summary: str, takes_settings: bool = True
    ) -> Any:
        epilog = (
            "Any other --key=value is a setting of RecBole or of the model."
            if takes_settings
            else None
        )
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
                default=[],
                help="YAML files of settings, separated by commas",
            )
        return sub.add_argument

    def reading_flags(flag: Any) -> None:
        flag("table", help="CSV, TSV, :: file, Parquet, JSON Lines or .inter, compressed or not")
        for role in ("user", "item", "rating", "time"):
            flag(
                f"--{role}_column",
                f"--{role}",
                help=f"the {role} column's name, or its position from 1",
            )
        flag("--header", type=_literal, choices=(True, False), help="whether there is one")
        flag("--separator", help="found by itself unless it is unusual")
        flag("--encoding", help="such as cp1252 or utf-16 (default: UTF-8)")
        flag("--date_format", help="such as %%d/%%m/%%Y")

    flag = command("run", experiments.run, "Train and evaluate one model.")
    flag("--model", "-m", help="one of ours or of RecBole's general recommenders (default: SGDE)")
    flag(
        "--dataset", "-d", help="a folder under --data_path, or a named dataset (default: ml-100k)"
    )
    flag("--result_file", help="write the result, settings, versions and times as JSON")

    flag = command("compare", experiments.compare, "Compare models on the same splits.")
    flag("--models", type=_commas, required=True, help="separated by commas")
    flag("--dataset", "-d", required=True)
    flag("--seeds", type=_seeds, default=3, help="how many, or a list such as 1,2,3 (default: 3)")
    flag(
        "--output",
        default="report",
        help="the folder for reports and for resuming (default: report)",
    )
    flag("--time_limit", type=float, help="seconds for each run")
    flag("--memory_limit", type=float, help="gigabytes for each run")

    flag = command("tune", experiments.tune, "Search a model's settings on validation rows.")
    flag("--model", "-m", required=True)
    flag("--dataset", "-d", required=True)
    flag("--trials", type=int, default=40, help="in all, counting resumed ones (default: 40)")
    flag("--space", help="a YAML search space in place of the default")
    flag("--output", default="best.yaml", help="a file for --config_files (default: best.yaml)")

    flag = command("import", tables.import_table, "Turn a table into a RecBole dataset.", False)
    reading_flags(flag)
    flag("--dataset", "-d", required=True, help="the dataset's name")
    flag("--data_path", default="dataset", help="the folder of datasets (default: dataset)")
    flag("--overwrite", action="store_true", help="replace a dataset of that name")

    flag = command("fit", tables.fit, "Fit a model to a table and save it.")
    reading_flags(flag)
    flag("--output", required=True, help="the model file to write")
    flag("--model", "-m", help="default: AutoSGDE")

    flag = command("recommend", tables.recommend, "List recommendations from a saved model.", False)
    flag("model_file", help="a file that fit wrote")
    flag("--users", type=_commas, help="ids separated by commas (default: all users)")
    flag("--history", type=_commas, help="the items of someone new, in place of --users")
    flag("--k", "-k", type=int, default=10, help="the length of each list (default: 10)")
    flag("--allow", type=_commas, help="recommend only these items")
    flag("--deny", type=_commas, help="never recommend these items")
    flag(
        "--unknown", choices=("error", "skip", "popular"), default="error", help="for unknown users"
    )
    flag("--output", help="a .csv, .tsv, .parquet or .jsonl file (default: print a table)")
    flag("--items", help="a table of items, to show their titles")
    flag("--item_column", help="the id column of --items")
    flag("--title_column", help="the title column of --items")
    flag("--encoding", help="the encoding of --items")
    flag("--use_gpu", type=_literal, default=True, help="False stays on the CPU")
    return parser
