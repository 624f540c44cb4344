"""Rerun both papers' tables and studies. Fills docs/reproduction.md, and resumes if stopped.

A dataset that is not in the data folder is left out.
"""

import itertools
import statistics
from typing import Any

import scipy.stats

from .common import SEEDS, Runs, fill_page, spread, table

TABLE_3 = {  # nDCG@20, and the "Recall@20" that is our CappedRecall
    "ml-1m-paper": {
        "SGDE": (0.5730, 0.5445),
        "RSGDE": (0.5771, 0.5468),
        "CSGDE": (0.5798, 0.5502),
        "GDE": (0.5681, 0.5376),
    },
    "gowalla-paper": {
        "SGDE": (0.1607, 0.1428),
        "RSGDE": (0.1690, 0.1485),
        "CSGDE": (0.1712, 0.1496),
        "GDE": (0.1632, 0.1449),
    },
    "yelp-paper": {
        "SGDE": (0.0877, 0.0880),
        "RSGDE": (0.0919, 0.0924),
        "CSGDE": (0.0938, 0.0939),
        "GDE": (0.0850, 0.0860),
    },
}
STUDIED = ("ml-1m-paper", "gowalla-paper")
RATED = ("ml-latest-small", "book-crossing-subset", "amazon-rated")
GCNE_GRID = [{"n_layers": layers, "reg_weight": l2} for layers in (2, 3) for l2 in (0.001, 0.1)]


def table_3(runs: Runs, models: tuple[str, ...]) -> str:
    rows = []
    for dataset, model in itertools.product(filter(runs.has, TABLE_3), models):
        # GDE's SVD of Gowalla takes minutes, so it gets one seed and a single fit of all epochs.
        brief = {"eval_step": 0} if (model, dataset) == ("GDE", "gowalla-paper") else {}
        results = [runs.test(model, dataset, seed=s, **brief) for s in SEEDS[: 1 if brief else 3]]
        ndcg, recall = TABLE_3[dataset][model]
        gap = statistics.mean(r["test_result"]["ndcg@20"] for r in results) / ndcg - 1
        rows.append(
            [
                f"`{dataset}`",
                model,
                f"{ndcg:.4f}",
                spread(results, "ndcg@20"),
                f"{gap:+.1%}",
                f"{recall:.4f}",
                spread(results, "cappedrecall@20"),
                len(results),
            ]
        )
    return table(
        [
            "Split",
            "Model",
            "nDCG@20, paper",
            "Ours",
            "Gap",
            "Recall@20, paper",
            "Our CappedRecall@20",
            "Seeds",
        ],
        rows,
    )


def study(runs: Runs, model: str, variants: list[dict[str, Any]]) -> str:
    """Test NDCG@20 as settings move away from the shipped ones, with one seed."""
    names = [", ".join(map(str, variant.values())) for variant in variants]
    rows = [
        [f"`{dataset}`", *(spread([runs.test(model, dataset, **v)], "ndcg@20") for v in variants)]
        for dataset in filter(runs.has, STUDIED)
    ]
    return table([", ".join(f"`{key}`" for key in variants[0]), *names], rows)


def one_setting(model: str, key: str, *values: Any) -> Any:
    return lambda runs: study(runs, model, [{key: value} for value in values])


def alpha_and_k(runs: Runs) -> str:
    sizes = (30, 90, 200)
    rows = [
        [
            f"`{dataset}`",
            alpha,
            *(
                spread([runs.test("SGDE", dataset, alpha=alpha, n_components=k)], "ndcg@20")
                for k in sizes
            ),
        ]
        for dataset, alpha in itertools.product(filter(runs.has, STUDIED), (0, 3, 10))
    ]
    return table(["Split", "`alpha`", *(f"K = {k}" for k in sizes)], rows)


def gcne_settings(runs: Runs, dataset: str, use_ratings: bool) -> dict[str, Any]:
    """The best of the same grid for both models, on validation rows."""
    fixed = {
        "protocol": "gcne-paper",
        "use_ratings": use_ratings,
        "train_batch_size": 16384,
        "learning_rate": 0.02,
        "eval_step": 3,
        "stopping_step": 4,
    }
    return max(
        (fixed | point for point in GCNE_GRID), key=lambda s: runs.validation("GCNE", dataset, **s)
    )


def gcne(runs: Runs) -> str:
    rows = []
    for dataset in filter(runs.has, RATED):
        scores = {}
        for name, use_ratings in (("LightGCN", False), ("GCNE", True)):
            settings = gcne_settings(runs, dataset, use_ratings)
            both = [runs.sampled_and_full("GCNE", dataset, seed=s, **settings) for s in SEEDS]
            sampled, full = zip(*both, strict=True)
            scores[name] = [result["test_result"]["ndcg@10"] for result in sampled]
            p_value = f"{scipy.stats.ttest_rel(*scores.values()).pvalue:.2f}" if use_ratings else ""
            chosen = f"{settings['n_layers']}, {settings['reg_weight']}"
            rows.append(
                [
                    f"`{dataset}`",
                    name,
                    chosen,
                    spread(sampled, "recall@10"),
                    spread(sampled, "ndcg@10"),
                    p_value,
                    spread(full, "recall@10"),
                    spread(full, "ndcg@10"),
                ]
            )
    return table(
        [
            "Dataset",
            "Model",
            "Layers, L2",
            "Recall@10",
            "NDCG@10",
            "p",
            "Recall@10, all items",
            "NDCG@10, all items",
        ],
        rows,
    )


def gcne_sizes(runs: Runs) -> str:
    sizes = (32, 50, 64, 128)
    rows = [["MovieLens, paper", 0.4601, 0.4633, 0.4649, 0.4699]]
    for dataset in filter(runs.has, RATED):
        settings = gcne_settings(runs, dataset, True)
        rows.append(
            [
                f"`{dataset}`",
                *(
                    spread([runs.test("GCNE", dataset, **settings, embedding_size=d)], "ndcg@10")
                    for d in sizes
                ),
            ]
        )
    return table(["`embedding_size`", *sizes], rows)


WEIGHTINGS = [("exp", 2), ("power", 0.5), ("polynomial", 3), ("log", 10), ("inverse", 0.9)]
CONTRASTS = [(0, 0), (0.1, 0), (0, 0.1), (0.1, 0.1), (0.5, 0.3)]
PARTS = {
    "sgde": lambda runs: table_3(runs, ("SGDE", "RSGDE", "CSGDE")),
    "gde": lambda runs: table_3(runs, ("GDE",)),
    "alpha": alpha_and_k,
    "beta": one_setting("SGDE", "beta", -2, 0, 1, 2, 4),
    "weighting": lambda runs: study(
        runs, "SGDE", [{"weighting": w, "beta": b} for w, b in WEIGHTINGS]
    ),
    "noise": one_setting("RSGDE", "noise_std", 0, 0.01, 0.02, 0.03, 0.06),
    "contrast": lambda runs: study(
        runs, "CSGDE", [{"user_cl_weight": u, "item_cl_weight": i} for u, i in CONTRASTS]
    ),
    "hops": one_setting("CSGDE", "n_hops", 1, 2, 3),
    "gcne": gcne,
    "sizes": gcne_sizes,
}


if __name__ == "__main__":
    fill_page("reproduction.md", PARTS, __doc__)
