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

# For each dataset: the number of seeds, and each model's trials. 0 runs the shipped settings.
PLANS = {
    "ml-100k": (3, dict(zip(OURS + USUAL, [20, 20, 20, 6, 6, 0, 0, 8, 6, 8, 6, 3], strict=True))),
    "ml-1m-paper": (1, dict(zip(OURS + USUAL, [0, 0, 0, 0, 6, 0, 0, 6, 6, 6, 6, 0], strict=True))),
    "ml-1m": (3, {"SGDE": 12, "RSGDE": 0, "CSGDE": 0, "AutoSGDE": 0, "Pop": 0, "EASE": 6}),
    "gowalla-paper": (3, {"SGDE": 0, "RSGDE": 0, "CSGDE": 0, "AutoSGDE": 0, "Pop": 0}),
}
# Large batches, because each step of a graph model propagates over the whole graph.
_GRAPH = {"train_batch_size": 16384, "learning_rate": 0.02, "stopping_step": 5, "epochs": 100}
STARTS = {
    "GCNE": _GRAPH,
    "LightGCN": _GRAPH,
    "SGL": _GRAPH | {"train_batch_size": 4096, "n_layers": 2, "stopping_step": 3, "epochs": 30},
    "BPR": {"train_batch_size": 8192, "learning_rate": 0.005, "stopping_step": 5},
    "GDE": {"eval_step": 3, "stopping_step": 4, "epochs": 90},
}


def tuned_settings(dataset: str) -> dict[str, Any]:
    file = SETTINGS / f"{dataset}.yaml"
    return yaml.safe_load(file.read_text(encoding="utf-8")) if file.exists() else {}


def tune_model(options: Any, dataset: str, model: str, trials: int, shared: dict[str, Any]) -> dict[str, Any]:
    start = STARTS.get(model, {}) if trials or model in USUAL else {}
    if not trials:
        return start
    # GCNE without ratings is LightGCN, as a test shows, and finds its settings much sooner.
    stand_in, extra = ("GCNE", {"use_ratings": False}) if model == "LightGCN" else (model, {})
    tuning = tune(
        stand_in,
        dataset,
        trials,
        space=properties.read("search")[model],
        output=options.work / f"{dataset}-{model}.yaml",
        config_dict=shared | start | extra,
    )
    print(dataset, model, f"{tuning.best_score:.4f}", tuning.best_settings, flush=True)
    rounded = {k: float(f"{v:.3g}") if isinstance(v, float) else v for k, v in tuning.best_settings.items()}
    return start | rounded


def main() -> None:
    options = flags(__doc__, PLANS)
    for dataset in options.only:
        seeds, budgets = PLANS[dataset]
        k = 20 if dataset.endswith("-paper") else 10
        shared = {"data_path": options.data_path, "metrics": ["NDCG", "Recall"], "topk": [k], "valid_metric": f"NDCG@{k}"}
        chosen = tuned_settings(dataset)  # delete a model's section to tune it again
        for model, trials in budgets.items():
            if model not in chosen and (found := tune_model(options, dataset, model, trials, shared)):
                chosen[model] = found
                write_text(SETTINGS / f"{dataset}.yaml", yaml.safe_dump(chosen, sort_keys=False))
        comparison = compare(list(budgets), dataset, seeds, output=options.work / dataset, config_dict=shared | chosen)
        trials = table(["Model", *budgets], [["Trials", *budgets.values()]])
        publish(options.docs / "benchmarks.md", dataset, f"{markdown(comparison)}\n{trials}")


if __name__ == "__main__":
    main()
