"""The runs of a comparison, and what they add up to."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from .statistics import holm, paired_p_value

_ACTIVITY_GROUPS = 4


@dataclass(frozen=True, repr=False)
class Comparison:
    """The runs of `compare`. `table` has a row for each model."""

    dataset: str
    protocol: dict[str, Any]
    seeds: list[int]
    baselines: list[str]
    runs: list[dict[str, Any]]
    """One for each model and seed: a `status`, and then a `reason` or the run's result."""
    spectrum: dict[int, list[float]]
    """The training graph's largest singular values at several alphas."""
    versions: dict[str, str]
    split_seed: int | None = None
    """The seed of every run's rows. None where each run's own seed chose them."""

    @property
    def metric(self) -> str:
        return self.protocol["valid_metric"].lower()

    @cached_property
    def finished(self) -> dict[str, list[dict[str, Any]]]:
        """The runs of each model that finished with every seed, so that all means compare."""
        by_model: dict[str, list[dict[str, Any]]] = {}
        for run in self.runs:
            by_model.setdefault(run["model"], []).append(run)
        return {
            name: runs for name, runs in by_model.items() if all(r["status"] == "ok" for r in runs)
        }

    @property
    def metrics(self) -> list[str]:
        return next((list(runs[0]["test_result"]) for runs in self.finished.values()), [])

    @cached_property
    def reference(self) -> str | None:
        """The best baseline, or the best model where there is no baseline."""
        names = [name for name in self.finished if name in self.baselines] or list(self.finished)
        signed = {
            name: (1 if runs[0]["valid_score_bigger"] else -1)
            * sum(r["test_result"][self.metric] for r in runs)
            for name, runs in self.finished.items()
        }
        return max(names, key=signed.__getitem__, default=None)

    @cached_property
    def per_user(self) -> dict[str, pd.DataFrame]:
        """Each user's score and number of training rows, averaged over the seeds."""
        return {
            name: pd.concat(pd.DataFrame(run["per_user"]) for run in runs).groupby("user").mean()
            for name, runs in self.finished.items()
            if all("per_user" in run for run in runs)
        }

    @cached_property
    def cold_user_share(self) -> float | None:
        """The share of test users without a training row, averaged over the seeds."""
        by_seed = {
            run["seed"]: np.mean(np.equal(run["per_user"]["activity"], 0))
            for run in self.runs
            if "per_user" in run
        }
        return float(np.mean([*by_seed.values()])) if by_seed else None

    @cached_property
    def p_values(self) -> dict[str, float]:
        """Each model against the reference, corrected for the number of models."""
        if self.reference not in self.per_user:
            return {}
        reference = self.per_user[str(self.reference)]["score"].to_numpy()
        others = {name: users for name, users in self.per_user.items() if name != self.reference}
        return holm(
            {name: paired_p_value(u["score"].to_numpy(), reference) for name, u in others.items()}
        )

    @cached_property
    def by_activity(self) -> pd.DataFrame:
        """The mean score in each quarter of the users, by their number of training rows."""
        columns = {}
        for name, users in self.per_user.items():
            activity = users["activity"].round().astype(int)
            edges = activity.quantile(np.arange(1, _ACTIVITY_GROUPS) / _ACTIVITY_GROUPS)
            groups = users.assign(activity=activity).groupby(np.searchsorted(edges, activity))
            labels = [f"{rows.min()} to {rows.max()}" for _, rows in groups["activity"]]
            columns[name] = groups["score"].mean().set_axis(labels)
        return pd.DataFrame(columns)

    @cached_property
    def table(self) -> pd.DataFrame:
        """A row for each model: means and deviations over seeds, p-value, coverage, seconds."""
        rows = []
        for name in dict.fromkeys(run["model"] for run in self.runs):
            row: dict[str, Any] = {"model": name, "status": "ok"}
            if runs := self.finished.get(name):
                results = pd.DataFrame(run["test_result"] for run in runs)
                for metric, values in results.items():
                    row |= {str(metric): values.mean(), f"{metric} std": values.std()}
                row["p"] = self.p_values.get(name, np.nan)
                row["coverage"] = np.mean([run.get("coverage", np.nan) for run in runs])
                row["seconds"] = np.mean(
                    [r["seconds"]["total"] - r["seconds"]["load"] for r in runs]
                )
            else:
                failure = next(r for r in self.runs if r["model"] == name and r["status"] != "ok")
                row["status"] = f"{failure['status']}: {failure['reason']}"
            rows.append(row)
        return pd.DataFrame(rows)

    @cached_property
    def cells(self) -> list[list[str]]:
        """The table as text, header first."""

        def shown(value: float, layout: str) -> str:
            return "" if np.isnan(value) else format(value, layout)

        lines = [["Model", *self.metrics, "p", "Coverage", "Seconds", "Note"]]
        for row in self.table.to_dict("records"):
            if row["status"] != "ok":
                lines.append([row["model"], *[""] * (len(lines[0]) - 2), row["status"]])
                continue
            means = [
                " ± ".join(filter(None, (shown(row[c], ".4f") for c in (m, f"{m} std"))))
                for m in self.metrics
            ]
            p_value = "<0.001" if row["p"] < 0.001 else shown(row["p"], ".3f")
            note = "reference" if row["model"] == self.reference else ""
            lines.append(
                [
                    row["model"],
                    *means,
                    p_value,
                    shown(row["coverage"], ".3f"),
                    f"{row['seconds']:.1f}",
                    note,
                ]
            )
        return lines

    @property
    def method(self) -> str:
        tested = (
            f" p: paired t-test over users on {self.metric} against {self.reference}, "
            "Holm-corrected."
            if self.p_values
            else ""
        )
        split = (
            f" Every run has the rows of split_seed {self.split_seed}: seeds vary only the models."
            if self.split_seed is not None
            else ""
        )
        cold = (
            f" {self.cold_user_share:.1%} of test users have no training row, and get the same "
            "list from every model."
            if self.cold_user_share
            else ""
        )
        over = "mean ± deviation over seeds" if len(self.seeds) > 1 else "seed"
        return (
            f"{self.dataset}, protocol {self.protocol['protocol'] or 'none'}. Test rows, {over} "
            f"{', '.join(map(str, self.seeds))}.{split}{cold}{tested}"
        )

    def __repr__(self) -> str:
        from tabulate import tabulate

        return f"{tabulate(self.cells, 'firstrow', disable_numparse=True)}\n{self.method}"
