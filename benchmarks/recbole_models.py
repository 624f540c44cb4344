"""Does each of RecBole's general recommenders run here? One epoch on ml-100k.

Fills the last table of docs/benchmarks.md.
"""

import inspect

from recbole.model import general_recommender

from recbole_sgde import compare

from .common import flags, publish, table

# These take many minutes for an epoch or a full ranking, so they get the one-star rows only.
SAMPLED = ["ConvNCF", "NAIS", "NNCF", "DMF"]


def main() -> None:
    options = flags(__doc__, ["others"])
    names = [name for name, _ in inspect.getmembers(general_recommender, inspect.isclass)]
    by_outcome: dict[str, list[str]] = {}
    for models, mode in (([n for n in names if n not in SAMPLED], "full"), (SAMPLED, "uni1")):
        settings = {"epochs": 1, "eval_step": 0, "eval_args": {"mode": mode}}
        if mode != "full":
            settings["val_interval"] = {"rating": "[1,1]"}
        folder = options.work / f"others-{mode}"
        outcomes = compare(models, "ml-100k", 1, output=folder, config_dict=settings).table
        for model, status in zip(outcomes["model"], outcomes["status"], strict=True):
            ran = "Runs" if mode == "full" else "Runs; tried on 6,110 rows, in sampled evaluation"
            by_outcome.setdefault(ran if status == "ok" else status, []).append(model)
    rows = [[", ".join(models), outcome] for outcome, models in by_outcome.items()]
    publish(options.docs / "benchmarks.md", "others", table(["Models", "Outcome"], rows))


if __name__ == "__main__":
    main()
