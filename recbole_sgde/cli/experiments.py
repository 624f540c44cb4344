"""The run, compare and tune commands."""

import json
from argparse import Namespace

from tabulate import tabulate

from ..data.files import write_text
from ..distributed.launch import is_main_process, join_processes, process_count
from ..experiments.compare import compare as compare_models
from ..experiments.run import run_experiment
from ..experiments.tune import tune as tune_model
from ..plugin.checks import require_shareable
from ..plugin.config import RunConfig, given_settings, setting_sources, split_sections
from .arguments import Settings
from .guards import protect, require_one_process


def run(options: Namespace, settings: Settings) -> None:
    """Train and evaluate one model."""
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
    is_main = is_main_process()
    with join_processes(given | {"model": model, "dataset": dataset}) as own:
        quiet = {} if is_main else {"log_wandb": False}
        config = RunConfig(model, dataset, options.config_files, settings | own | quiet)
        if own:
            require_shareable(config)
        sources = setting_sources(config, options.config_files, settings)
        lines = [(key, source, str(config[key])) for key, source in sources.items()]
        print(
            tabulate(lines, ["Setting", "From", "Value"], "plain", disable_numparse=True),
            flush=True,
        )
        result, _ = run_experiment(config, saved=is_main, verbose=is_main)
    if is_main and options.result_file:
        write_text(
            options.result_file, json.dumps(result | {"processes": process_count()}, indent=1)
        )

    valid, test = result["best_valid_result"] or {}, result["test_result"] or {}
    metrics = [(name, valid.get(name), test.get(name)) for name in {**valid, **test}]
    print(f"\n{model} on {dataset}, {result['epochs']} epochs, on {config['device']}\n")
    print(tabulate(metrics, ["Metric", "Validation", "Test"], floatfmt=".4f"), end="\n\n")
    if "test_users" in result:
        apart = ", ".join(f"{name} {value}" for name, value in result["new_users"].items())
        print(f"Tested on {result['test_users']:,} users with a history.")
        print(f"Those without one, given trending items: {apart or 'there are none'}.", end="\n\n")
    print(tabulate(result["seconds"].items(), ["Stage", "Seconds"], floatfmt=".2f"))


def compare(options: Namespace, settings: Settings) -> int:
    """Compare models, and return 1 if none finished."""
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
    """Search a model's settings."""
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
