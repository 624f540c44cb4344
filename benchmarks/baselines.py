"""Tune our models and RecBole's, then compare them. Fills docs/benchmarks.md.

The winners are written to benchmarks/settings/. Ours are the ones in properties/dataset/.
"""

from pathlib import Path
from typing import Any

import yaml

from recbole_sgde import compare, tune
from recbole_sgde.data.files import write_text
from recbole_sgde.experiments.report import markdown
from recbole_sgde.plugin import properties

from .common import flags, publish, table

SETTINGS = Path(__file__).parent / "settings"
OURS = ["SGDE", "RSGDE", "CSGDE", "GDE", "GCNE", "AutoSGDE"]
USUAL = ["Pop", "ItemKNN", "BPR", "EASE", "LightGCN", "SGL"]

# For each dataset: the number of seeds, and each model's trials. 0 runs the starting settings.
PLANS = {
    "ml-100k": (2, dict(zip(OURS + USUAL, [20, 5, 5, 6, 6, 0, 0, 8, 6, 8, 6, 3], strict=True))),
    "ml-1m-paper": (
        1,
        dict(zip(OURS[:-1] + USUAL, [0, 0, 0, 0, 5, 0, 5, 5, 6, 5, 0], strict=True)),
    ),
    "ml-1m": (1, {"SGDE": 10, "RSGDE": 3, "CSGDE": 0, "Pop": 0, "EASE": 6}),
    "gowalla-paper": (1, {"SGDE": 0, "RSGDE": 0, "CSGDE": 0, "Pop": 0}),
    "gowalla": (0, {"SGDE": 6, "RSGDE": 2, "CSGDE": 0}),
}
# These start from their parent's winner, and search only the settings that they add.
PARENTS = {"RSGDE": "SGDE", "CSGDE": "RSGDE"}
# Large batches, because each step of a graph model propagates over the whole graph.
_GRAPH = {"train_batch_size": 16384, "learning_rate": 0.02, "stopping_step": 5, "epochs": 100}
STARTS = {
    "GCNE": _GRAPH,
    "LightGCN": _GRAPH,
    "SGL": _GRAPH | {"train_batch_size": 4096, "n_layers": 2, "stopping_step": 3, "epochs": 30},
    "BPR": {"train_batch_size": 8192, "learning_rate": 0.005, "stopping_step": 5},
    "GDE": {"eval_step": 3, "stopping_step": 4, "epochs": 60},
    "SGDE": {"stopping_step": 2, "epochs": 25},
}


def tuned_settings(dataset: str) -> dict[str, Any]:
    file = SETTINGS / f"{dataset}.yaml"
    return yaml.safe_load(file.read_text(encoding="utf-8")) if file.exists() else {}


def tune_model(options: Any, dataset: str, model: str, chosen: dict[str, Any]) -> dict[str, Any]:
    trials, spaces = PLANS[dataset][1][model], properties.read("search")
    start = STARTS.get(model, {}) if trials or model in USUAL else {}
    start = chosen.get(PARENTS.get(model), start)
    if not trials:
        return start
    # GCNE without ratings is LightGCN, as a test shows, and finds its settings much sooner.
    stand_in, extra = ("GCNE", {"use_ratings": False}) if model == "LightGCN" else (model, {})
    space = {k: v for k, v in spaces[model].items() if k not in spaces.get(PARENTS.get(model), ())}
    fixed = {key: value for key, value in start.items() if key not in space}
    tuning = tune(
        stand_in,
        dataset,
        trials,
        space=space,
        output=options.work / f"{dataset}-{model}.yaml",
        config_dict=shared_settings(options, dataset) | fixed | extra,
    )
    print(dataset, model, f"{tuning.best_score:.4f}", tuning.best_settings, flush=True)
    rounded = {
        k: float(f"{v:.3g}") if isinstance(v, float) else v
        for k, v in tuning.best_settings.items()
        if k in space
    }
    return start | rounded


def shared_settings(options: Any, dataset: str) -> dict[str, Any]:
    k = 20 if dataset.endswith("-paper") else 10
    scoring = {"metrics": ["NDCG", "Recall"], "topk": [k], "valid_metric": f"NDCG@{k}"}
    return {"data_path": options.data_path, "split_seed": 2020, **scoring}


def tune_all(options: Any, dataset: str) -> dict[str, Any]:
    """Models that the settings file already has are not tuned again."""
    chosen = tuned_settings(dataset)
    for model in PLANS[dataset][1]:
        if model not in chosen and (found := tune_model(options, dataset, model, chosen)):
            chosen[model] = dict(found)
            write_text(SETTINGS / f"{dataset}.yaml", yaml.safe_dump(chosen, sort_keys=False))
    return chosen


def main() -> None:
    options = flags(__doc__, PLANS)
    for dataset in options.only:
        seeds, budgets = PLANS[dataset]
        settings = shared_settings(options, dataset) | tune_all(options, dataset)
        if not seeds:  # tuned for its property file only
            continue
        comparison = compare(
            list(budgets), dataset, seeds, output=options.work / dataset, config_dict=settings
        )
        trials = table(["Model", *budgets], [["Trials", *budgets.values()]])
        publish(options.docs / "benchmarks.md", dataset, f"{markdown(comparison)}\n{trials}")


if __name__ == "__main__":
    main()
