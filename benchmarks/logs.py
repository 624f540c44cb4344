"""Real logs as tables, their splits, and an NDCG that shares no code with the package's."""

from pathlib import Path

import numpy as np
import pandas as pd
import recbole

ML_100K = Path(recbole.__file__).parent / "dataset_example" / "ml-100k" / "ml-100k.inter"


def read_log(folder: str, name: str, part: str = "") -> tuple[pd.DataFrame, pd.DataFrame | None]:
    """Return a log with the columns user, item and perhaps time, and its catalogue."""
    files = ML_100K.parent if name == "ml-100k" else Path(folder, name)
    if name in ("ml-100k", "ml-1m") or part:
        rows = pd.read_csv(files / f"{name}{part}.inter", sep="\t")
        return rows.set_axis(["user", "item", "rating", "time"][: rows.shape[1]], axis=1), None
    if name == "online-retail":
        rows = pd.read_csv(files / "events.csv", parse_dates=["InvoiceDate"]).dropna()
        rows["quantity"] = rows["Quantity"]
        rows = rows.rename(
            columns={"CustomerID": "user", "StockCode": "item", "InvoiceDate": "time"}
        )
        items = rows.drop_duplicates("item")[["item", "Description", "UnitPrice"]]
        return rows[["user", "item", "time", "quantity"]].astype({"user": int}), items
    if name == "complete-journey":
        names = {"household_id": "user", "product_id": "item", "transaction_timestamp": "time"}
        rows = pd.read_parquet(files / "transactions.parquet", columns=[*names, "quantity"])
        items = pd.read_parquet(files / "products.parquet")
        return rows.rename(columns=names), items.rename(columns=names)
    if name == "movietweetings":
        options = {"sep": "::", "engine": "python", "dtype": {"item": str}}
        rows = pd.read_csv(
            files / "ratings.dat", names=["user", "item", "rating", "time"], **options
        )
        items = pd.read_csv(files / "movies.dat", names=["item", "title", "genres"], **options)
        return rows, items.drop_duplicates("item")
    rows = pd.read_csv(files / "events.csv").rename(
        columns={"timestamp": "time", "position": "time"}
    )
    return rows, pd.read_csv(files / "items.csv") if (files / "items.csv").exists() else None


def split(rows: pd.DataFrame, protocol: str, repeats: bool = False) -> list[pd.DataFrame]:
    """Return training and test rows. Under "none", a fifth of the pairs test."""
    if protocol == "none":
        pairs = rows.groupby(["user", "item"]).ngroup()
        is_test = np.random.default_rng(0).random(pairs.max() + 1)[pairs] < 0.2
        return [rows[~is_test], rows[is_test]]
    ordered = rows.sort_values("time", kind="stable")
    counted = ordered if repeats else ordered.drop_duplicates(["user", "item"])
    if protocol == "next-item":
        test = counted.groupby("user").tail(1)
        return [rows.drop(test.index), test]
    cut = counted["time"].iloc[int(np.ceil(0.9 * len(counted))) - 1]
    return [rows[rows["time"] <= cut], counted[counted["time"] > cut]]


def ndcg(lists: pd.DataFrame, hits: pd.DataFrame) -> float:
    """Return the mean NDCG@10 over the users of `hits`."""
    hits = hits[["user", "item"]].drop_duplicates().astype(str)
    found = lists.astype({"user": str, "item": str}).merge(hits).query("rank <= 10")
    gains = (1 / np.log2(found["rank"] + 1)).groupby(found["user"]).sum()
    best = np.cumsum(1 / np.log2(np.arange(2, 12)))
    counts = hits["user"].value_counts().clip(upper=10)
    return float((gains.reindex(counts.index, fill_value=0) / best[counts - 1]).mean())


def decayed_counts(rows: pd.DataFrame, half_life: float) -> pd.DataFrame:
    """Return each user's own ten commonest items. A row halves over a share of the rows' span."""
    ages = (rows["time"].max() - rows["time"]) / (rows["time"].max() - rows["time"].min())
    counts = (0.5 ** (ages / half_life)).groupby([rows["user"], rows["item"]]).sum()
    lists = counts.sort_values(ascending=False, kind="stable").reset_index()
    return lists.assign(rank=lists.groupby("user").cumcount() + 1).query("rank <= 10")
