"""The fit command."""

import json
from argparse import Namespace
from dataclasses import asdict

from tabulate import tabulate

from ..data.files import write_text
from ..distributed.launch import is_main_process, join_processes
from ..experiments.fitting import fit_config
from ..plugin.checks import require_shareable
from ..plugin.config import given_settings, split_sections
from ..serving.recommender import Recommender
from .arguments import Settings, read_options
from .guards import protect

_FLAGS = ("protocol", "items", "items_options", "min_rating", "success_event", "repeats")
_HELD_OUT = {
    "future": "the latest tenth of the rows",
    "next-item": "each user's last item",
    "none": "a random twentieth of the rows",
}


def fit(options: Namespace, settings: Settings) -> None:
    """Fit a model to a table, save it, and say how good it is."""
    inputs = (*options.table, options.items, *options.config_files)
    protect(options.output, *inputs)
    if options.result_file:
        protect(options.result_file, options.output, *inputs)
    common, _ = split_sections(options.config_files, settings)
    model = options.model or common.get("model", "AutoSGDE")
    given = given_settings(model, options.config_files, settings)
    given.pop("model", None)
    given |= {name: value for name in _FLAGS if (value := getattr(options, name)) is not None}
    with join_processes(given | read_options(options) | {"model": model}) as own:
        config = fit_config(model, given | own)
        if own:
            require_shareable(config)
        progress = config["show_progress"] and is_main_process()
        recommender = Recommender.fit(
            options.table, model, progress=progress, **read_options(options) | given | own
        )
    if not is_main_process():
        return
    recommender.save(options.output)
    if options.result_file:
        summary = recommender.summary and asdict(recommender.summary)
        result = {"model": model, "protocol": recommender.protocol, "summary": summary}
        write_text(
            options.result_file, json.dumps(result | {"quality": recommender.quality}, indent=1)
        )
    print(f"{recommender.summary}\n\n{_quality_report(recommender)}\n")
    print(f"Fitted {model} on all rows, and saved it as {options.output}")


def _quality_report(recommender: Recommender) -> str:
    if not recommender.quality:
        return "No rows were held out to measure quality."
    own = next(iter(recommender.quality.values()))
    metrics = [key for key in own if not key.startswith(("new_", "users")) and "_" not in key]
    bounded = [key for key in metrics if f"{key}_low" in own]
    lines = [
        [name, *(row[key] for key in metrics)]
        + [f"{row[f'{key}_low']:.4f} to {row[f'{key}_high']:.4f}" for key in bounded]
        for name, row in recommender.quality.items()
    ]
    header = ["", *metrics, *(f"95% interval of {key}" for key in bounded)]
    report = (
        f"Validated on {_HELD_OUT[recommender.protocol]} (protocol {recommender.protocol}), "
        f"over {own['users']:,} users:\n{tabulate(lines, header, floatfmt='.4f')}"
    )
    if "new_users" in own:
        report += (
            f"\n{own['new_users']:,} more users had no earlier row, and get trending items: "
            f"{metrics[0]} {own[f'new_{metrics[0]}']:.4f}."
        )
    return report
