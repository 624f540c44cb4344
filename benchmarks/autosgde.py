"""AutoSGDE's accuracy without times, and what each of its parts adds. Fills docs/autosgde.md."""

from recbole_sgde import AutoSGDE

from .common import SEEDS, Runs, fill_page, spread, table

DATASETS = {
    "ml-1m-paper": 20,
    "gowalla-paper": 20,
    "gowalla-lightgcn": 20,
    "yelp2018-lightgcn": 20,
    "ml-1m": 10,
    "ml-100k-paper": 20,
    "citeulike-paper": 20,
}
ABLATED = [
    ("citeulike-paper", "sgde-paper", "ndcg@20"),
    ("online-retail", "future", "ndcg@10"),
]
BLIND_TO_TIME = [
    (),
    ("neighbors", "second_hop", "reverse"),
    ("peers",),
    ("fine",),
    ("audience",),
]
BY_TIME = [("next", "later", "sequence"), ("trend", "recency")]


def accuracy(runs: Runs) -> str:
    rows = []
    for dataset in filter(runs.has, DATASETS):
        k = DATASETS[dataset]
        results = [runs.test("AutoSGDE", dataset, seed=seed) for seed in SEEDS[:3]]
        rows.append([f"`{dataset}`", k, *(spread(results, f"{m}@{k}") for m in ("ndcg", "recall"))])
    return table(["Dataset", "k", "NDCG@k", "Recall@k"], rows)


def ablation(runs: Runs) -> str:
    cases, rows = [case for case in ABLATED if runs.has(case[0])], []
    for groups in BLIND_TO_TIME + BY_TIME:
        model = type("_".join(["Without", *groups]), (AutoSGDE,), {"without": groups})
        cells = [
            ""
            if groups in BY_TIME and protocol == "sgde-paper"
            else spread([runs.test(model, dataset, protocol=protocol, eval_step=0)], metric)
            for dataset, protocol, metric in cases
        ]
        rows.append([", ".join(f"`{name}`" for name in groups) or "Nothing", *cells])
    return table(["Left out", *(f"`{d}`, {metric.upper()}" for d, _, metric in cases)], rows)


PARTS = {"accuracy": accuracy, "ablation": ablation}


if __name__ == "__main__":
    fill_page("autosgde.md", PARTS, __doc__)
