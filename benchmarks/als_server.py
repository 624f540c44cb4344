"""The peer of `serve`: implicit's ALS behind a plain FastAPI route. TABLE names its CSV file."""

import os

import numpy as np
import pandas as pd
import scipy.sparse
from fastapi import FastAPI
from implicit.cpu.als import AlternatingLeastSquares

table = pd.read_csv(os.environ["TABLE"], dtype=str)
(rows, users), (columns, items) = map(pd.factorize, (table["user"], table["item"]))
matrix = scipy.sparse.csr_matrix((np.ones(len(rows), np.float32), (rows, columns)))
model = AlternatingLeastSquares(64, 100, 60, iterations=2, num_threads=1)
model.fit(matrix, show_progress=False)
codes, items, app = dict(zip(users, range(len(users)), strict=True)), items.to_numpy(), FastAPI()


@app.get("/health")
def health() -> dict:
    return {}


@app.get("/recommend/{user}")
def recommend(user: str, k: int = 10) -> dict:
    found, scores = model.recommend(codes[user], matrix[codes[user]], k)
    pairs = zip(items[found].tolist(), scores.tolist(), strict=True)
    return {"items": [{"item": item, "score": score} for item, score in pairs]}


@app.get("/inline/{user}")
async def inline(user: str, k: int = 10) -> dict:
    """The same, without FastAPI's pool of threads."""
    return recommend(user, k)
