"""Time one way from a table to lists, and print the result as JSON.

    python default_job.py TABLE LISTS [ALS_SETTINGS]

It uses only what every release has, since the path decides which release is imported.
"""

import json
import resource
import statistics
import sys
import time

import numpy as np
import pandas as pd


def als_lists(table: pd.DataFrame, settings: dict, users: slice = slice(None)) -> pd.DataFrame:
    """Return the top 20 of implicit's ALS, which wants BLAS on one thread."""
    import scipy.sparse
    from implicit.cpu.als import AlternatingLeastSquares
    from threadpoolctl import threadpool_limits

    (rows, user_ids), (columns, item_ids) = map(pd.factorize, (table["user"], table["item"]))
    matrix = scipy.sparse.csr_matrix((np.ones(len(rows), np.float32), (rows, columns))).sign()
    asked = np.arange(len(user_ids))[users]
    with threadpool_limits(1, "blas"):
        model = AlternatingLeastSquares(**settings, random_state=0)
        model.fit(matrix, show_progress=False)
        items = model.recommend(asked, matrix[asked], 20)[0]
    lists = {"user": user_ids[asked.repeat(20)], "item": item_ids[items.ravel()]}
    return pd.DataFrame(lists | {"rank": np.tile(np.arange(1, 21), len(asked))})


def median_seconds(job, cases) -> float:
    times = []
    for case in cases:
        start = time.perf_counter()
        job(case)
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def main(table: str, lists_file: str, als: str | None = None) -> dict[str, float]:
    warm_up = pd.DataFrame({"user": list("aabbbc") + ["d"] * 30, "item": [*"xyxyzx", *range(30)]})
    if als:
        als_lists(warm_up, json.loads(als))
        start = time.perf_counter()
        lists = als_lists(pd.read_csv(table), json.loads(als))
        result = {"total": time.perf_counter() - start}
    else:
        from recbole_sgde import Recommender

        Recommender.fit(warm_up.astype(str))
        start = time.perf_counter()
        rec = Recommender.fit(table)
        fitted = time.perf_counter()
        for chunk in rec.recommend_in_chunks(k=20):
            lists = chunk  # a large job writes each chunk away
        result = {"total": (end := time.perf_counter()) - start, "ranking": end - fitted}
        users, items = rec.users[:: len(rec.users) // 200], rec.items[:2000]
        sessions = [items[at::200] for at in range(200)]
        result["user"] = median_seconds(rec.recommend, users)
        result["session"] = median_seconds(rec.recommend_for, sessions)
    lists.to_pickle(lists_file)
    return result | {"gigabytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20}


if __name__ == "__main__":
    print(json.dumps(main(*sys.argv[1:])))
