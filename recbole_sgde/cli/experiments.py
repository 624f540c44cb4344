"""The run, compare and tune commands."""

import json
from argparse import Namespace
from pathlib import Path
from typing import Any

from recbole.utils import init_logger
from tabulate import tabulate

from ..data.files import write_text
from ..experiments.compare import compare as compare_models
from ..experiments.run import run_experiment
from ..experiments.tune import tune as tune_model
from ..plugin.config import RunConfig, given_settings, split_sections
from ..plugin.launch import is_main_process, joined_team, process_count

Settings = dict[str, Any]


def require_one_process(command: str) -> None:
    if process_count() > 1:
        raise ValueError(f"{command} runs in one process: start it without torchrun")


def protect(output: str, *inputs: str | None) -> None:
    """Refuse, before the work is done, an output that cannot or must not be written."""
    target = Path(output).resolve()
    if target.suffix == ".inter" or any(path and Path(path).resolve() == target for path in inputs):
        raise ValueError(f"writing {output} would overwrite the input or a dataset")
    if target.is_dir():
        raise IsADirectoryError(f"{output} is a folder, where a file should go")


def run(options: Namespace, settings: Settings) -> None:
    if settings.pop("nproc", 1) != 1:
        raise ValueError(
            "in place of --nproc=N, run `torchrun --nproc_per_node=N -m recbole_sgde run`"
        )
    if options.result_file:
        protect(options.result_file, *options.config_files)
    given, _ = split_sections(options.config_files, settings)
    model = options.model or given.get("model", "SGDE")
    dataset = options.dataset or given.get("dataset", "ml-100k")
    given = given_settings(model, options.config_files, settings)
    with joined_team(given | {"model": model, "dataset": dataset}) as team:
        config = RunConfig(model, dataset, options.config_files, settings | team)
        if is_main_process():
            init_logger(config)
        result, _ = run_experiment(config, saved=True, verbose=is_main_process())
    if is_main_process() and options.result_file:
        write_text(options.result_file, json.dumps(result, indent=1))

    valid, test = result["best_valid_result"] or {}, result["test_result"] or {}
    metrics = [(name, valid.get(name), test.get(name)) for name in {**valid, **test}]
    print(f"\n{model} on {dataset}, {result['epochs']} epochs, on {config['device']}\n")
    print(tabulate(metrics, ["Metric", "Validation", "Test"], floatfmt=".4f"), end="\n\n")
    print(tabulate(result["seconds"].items(), ["Stage", "Seconds"], floatfmt=".2f"))


def compare(options: Namespace, settings: Settings) -> int:
    require_one_process("compare")
    comparison = compare_models(
        options.models,
        options.dataset,
        options.seeds,
        output=options.output,
        config_files=options.config_files,
        config_dict=settings,
        time_limit=options.time_limit,
        memory_limit=options.memory_limit,
        progress=settings.get("show_progress", True),
    )
    print(f"{comparison}\nReports are in {options.output}")
    return 0 if comparison.finished else 1


def tune(options: Namespace, settings: Settings) -> None:
    require_one_process("tune")
    protect(options.output, options.space, *options.config_files)
    tuning = tune_model(
        options.model,
        options.dataset,
        options.trials,
        output=options.output,
        space=options.space,
        config_files=options.config_files,
        config_dict=settings,
        progress=settings.get("show_progress", True),
    )
    print(tabulate(tuning.best_settings.items(), ["Setting", "Best value"], disable_numparse=True))
    print(
        f"Validation {tuning.metric} {tuning.best_score:.4f}, the best of {len(tuning.trials)} "
        f"trials. Use it with --config_files={options.output}"
    )
