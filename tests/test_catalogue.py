"""Reading a table of items, and what AutoSGDE makes of it."""

from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from support import QUICK, configure, write_inter

from recbole_sgde import Recommender
from recbole_sgde.autosgde import content
from recbole_sgde.cli import main
from recbole_sgde.data.reader import ReadOptions, read_catalogue
from recbole_sgde.experiments.run import run_experiment

KINDS = np.array(["cookery", "poetry", "travel", "crime"])
NUMBERS = np.arange(140)  # the last twenty have no row
FILMS = pd.DataFrame(
    {
        "title": ["Heat, again", "Été", None],
        "item": ["007", "b", "c"],
        "genres": [["Crime", "Drama"], ["Drama"], []],
        "price": [2.5, 3.0, None],
        "embedding": [[0.5, 1.0], [-1.0, 2e-5], None],
    }
)


def attribute(kind):
    """One column, or run of columns, that tells the four communities of `rows` apart."""
    random, kinds = np.random.default_rng(0), NUMBERS % 4
    vectors = np.eye(4)[kinds] + 0.1 * random.normal(size=(140, 4))
    return {
        "category": {"shelf": KINDS[kinds]},
        "number as category": {"shelf_id": kinds},
        "tags": {"tags": [f"book|{KINDS[n % 4]}|t{n}" for n in NUMBERS]},
        "text": {"title": [f"Volume {n}: the {KINDS[n % 4]} book" for n in NUMBERS]},
        "number": {"price": 10.0**kinds * random.uniform(1, 2, 140)},
        "vector": {"embedding": list(vectors)},
        "numbered columns": {f"v{n}": vectors[:, n] for n in range(4)},
    }[kind]


def catalogue(kind):
    noise = np.random.default_rng(1).choice(list("abcdefgh"), 140)
    return pd.DataFrame({"item": [f"i{n}" for n in NUMBERS], "noise": noise, **attribute(kind)})


def kinds_of(ids):
    return ids.str[1:].astype(int) % 4


@pytest.mark.parametrize("form", ["frame", "polars", "csv", "german csv", "parquet", "jsonl"])
def test_every_form_of_a_table_gives_the_same_catalogue(form):
    writers = {
        "frame": lambda _: FILMS,
        "polars": lambda _: pl.from_pandas(FILMS),
        "csv": FILMS.to_csv,
        "german csv": lambda path: FILMS.to_csv(path, sep=";", decimal=",", index=False),
        "parquet": FILMS.to_parquet,
        "jsonl": lambda path: FILMS.to_json(path, orient="records", lines=True),
    }
    source = writers[form]("films")
    found = read_catalogue("films" if source is None else source)
    assert found.ids[1:].tolist() == ["007", "b", "c"]
    assert {name: cells[1:].tolist() for name, cells in found.cells.items()} == {
        "title": ["Heat, again", "Été", ""],
        "genres": ["Crime|Drama", "Drama", ""],
        "price": ["2.5", "3", ""],
    }
    np.testing.assert_allclose(found.vectors["embedding"][1:], [[0.5, 1], [-1, 2e-5], [0, 0]])


@pytest.mark.parametrize(
    ("text", "options", "names"),
    [
        ("7::Heat (1995)::Crime|Drama\n8::Up::Kids\n", {}, ["title", "genres"]),
        ("Our films,\n\nid,name\n7.0,Heat\n8.0,Up\nid,name\n7.0,Heat\n,\n", {}, ["name"]),
        ("id,movieId,name\n1,7,Heat\n2,8,Up\n", {}, ["id", "name"]),
        ("kind,code\nfilm,7\nfilm,8\n", {"item_column": "code"}, ["kind"]),
        ("7,Heat\n8,Up\n", {}, ["column 2"]),
    ],
)
def test_the_column_of_ids_is_found(text, options, names):
    Path("films.txt").write_text(text)
    found = read_catalogue("films.txt", ReadOptions(**options))
    assert (found.ids[1:].tolist(), list(found.cells)) == (["7", "8"], names)


def test_the_logs_ids_choose_the_column_and_its_spelling():
    table = pd.DataFrame({"sku": [8, 9], "id": ["007", "8"]}).set_index("id")
    found = read_catalogue(table, None, "item", ["7", "08"])
    assert (found.ids[1:].tolist(), found.cells["sku"][1:].tolist()) == (["7", "08"], ["8", "9"])


def test_cells_as_r_and_pandas_write_them():
    Path("items.csv").write_text(
        "item,stock,region,added,size,sizes,v\n"
        '1,TRUE,NA,2024-01-05 00:00:00,1e-05,"[7.5, 8.0]","[np.float64(0.5), nan]"\n'
        '2,NA,EU,NA,NA,[9.5],"[0.0, 1.0]"\n'
    )
    found = read_catalogue("items.csv")
    assert [cells[1:].tolist() for cells in found.cells.values()] == [
        ["TRUE", ""],
        ["NA", "EU"],
        ["2024-01-05", ""],
        ["1e-05", ""],
        ["7.5|8", "9.5"],
    ]
    assert found.numbers("added")[1] == 1704412800 and found.numbers("region") is None
    assert found.vectors["v"][1:].tolist() == [[0.5, 0], [0, 1]]


@pytest.mark.parametrize(
    ("items", "message"),
    [
        ({"item": ["i1", "i1"], "tag": ["a", "b"]}, "'i1' has several rows, which differ in 'tag'"),
        ({"item": ["i1"]}, "no row with an item and an attribute"),
        ({"item": ["1"], "tag": "a"}, "such as '1', are none of the log's"),
        ({"code": ["i1"], "tag": "a"}, "items_options: cannot tell which of the columns"),
        ({"item": ["i1", "i2"], "v": [[0.5] * 8, [0.5] * 9]}, "not all of one length"),
        ({"item": ["i1"], "v": "[0.5 0.1 ... 0.2]"}, "'v' were cut short"),
    ],
)
def test_a_catalogue_that_cannot_be_used_is_refused(rows, items, message):
    with pytest.raises(ValueError, match=message):
        Recommender.fit(rows, items=pd.DataFrame(items))


@pytest.mark.parametrize(
    "kind",
    ["category", "number as category", "tags", "text", "number", "vector", "numbered columns"],
)
def test_items_without_a_row_are_placed_by_any_kind_of_attribute(rows, kind):
    items = catalogue(kind)
    Recommender.fit(rows, items=items, eval_step=0, **QUICK["AutoSGDE"]).save("m.sgde")
    rec = Recommender.load("m.sgde")
    assert rec.summary.catalogue == {"items": 140, "new": 20, "missing": 0}
    lists = rec.recommend(k=3, allow=items["item"][120:])
    assert len(lists) == 600 and (kinds_of(lists["item"]) == kinds_of(lists["user"])).mean() > 0.9
    similar = rec.similar_items(items["item"][120:], 3)
    assert (kinds_of(similar["item"]) == kinds_of(similar["query"])).mean() > 0.8
    assert (kinds_of(rec.recommend_for(["i121", "i125"], 5)["item"]) == 1).mean() > 0.7


def test_new_items_reach_plain_lists_and_count_as_hits(rows, device):
    rec = Recommender.fit(rows, items=catalogue("category"), **QUICK["AutoSGDE"])
    lists = rec.recommend(k=18)  # a user lacks about 12 old items of their kind, and 5 new ones
    new = lists[lists["item"].str[1:].astype(int) >= 120]
    assert len(new) > 600 and (kinds_of(new["item"]) == kinds_of(new["user"])).mean() > 0.9
    best = new[new["rank"] <= 10][["user", "item"]]
    assert rec.evaluate(best)["AutoSGDE"]["recall@10"] == 1


def test_a_catalogue_leaves_other_models_as_they_are(rows):
    plain, described = (
        Recommender.fit(rows, "SGDE", items=items, **QUICK["SGDE"])
        for items in (None, catalogue("text")[5:])
    )
    pd.testing.assert_frame_equal(described.recommend(), plain.recommend())
    assert described.summary.catalogue == {"items": 135, "new": 20, "missing": 5}
    titles = described.recommend("u1", 99, attributes="title").set_index("item")["title"]
    assert described.recommend(
        "u1", deny="i139", where={"title": "Volume 138: the travel book"}
    ).empty
    assert (titles["i2"], titles["i6"]) == ("", "Volume 6: the travel book")


@pytest.mark.parametrize(("window", "least"), [(4096, 1), (600, 0.9)])
def test_each_items_most_similar_match_dense_products(window, least, monkeypatch):
    monkeypatch.setattr(content, "_WINDOW", window)
    monkeypatch.setattr(content, "_QUERIES", 64)
    monkeypatch.setattr(content, "_CLUSTER_SIZE", 150)
    generator = torch.Generator().manual_seed(0)
    vectors = torch.eye(20).repeat(75, 1) + 0.05 * torch.rand(1500, 20, generator=generator)
    found = content.content_arrays(vectors, 0)
    products = (vectors @ vectors.T).fill_diagonal_(0)
    given = products.gather(1, found["similar.ids"].long())
    torch.testing.assert_close(found["similar.weights"], given, atol=1e-4, rtol=0)
    assert (given - products.topk(64).values > -1e-4).float().mean() >= least


def test_lists_from_the_command_carry_titles(rows, capsys):
    rows.to_csv("log.csv", index=False)
    items = catalogue("text").rename(columns={"item": "code"}).assign(score="=1+1")
    items.to_csv("items.csv", index=False)
    flags = ["--items=items.csv", "--items_options={item_column: code}", "--model=SGDE"]
    assert main(["fit", "log.csv", "--output=items.csv", *flags]) == 1
    assert main(["fit", "log.csv", "--output=m.sgde", *flags]) == 0
    Path("items.csv").unlink()
    assert main(["recommend", "m.sgde", "--users=u1", "--k=1"]) == 0
    assert "the poetry book" in capsys.readouterr().out
    assert main(["similar", "m.sgde", "--attributes=score", "--output=top.csv"]) == 0
    assert pd.read_csv("top.csv")["item_score"].tolist() == ["'=1+1"] * 1200


def test_an_experiment_reads_a_loaded_item_file(rows):
    """Every test row but one is on an item that only the `.item` file knows."""
    late = pd.DataFrame({"user": [f"u{n}" for n in range(200)] * 2, "timestamp": 2e9})
    late["item"] = [f"i{120 + (n + 4 * (n // 200)) % 20}" for n in range(400)]
    late.loc[0, "item"] = min(
        {f"i{n}" for n in range(120)} - set(rows[rows["user"] == "u0"]["item"])
    )
    write_inter(pd.concat([rows[:3600], late]), "shop")
    lines = [f"i{n}\t{KINDS[n % 4]} book\t{n}\n" for n in NUMBERS]
    header = "item_id:token\ttags:token_seq\tprice:float\n"
    Path("dataset/shop/shop.item").write_text(header + "".join(lines))
    columns = {"inter": ["user_id", "item_id"], "item": ["item_id", "tags", "price"]}
    settings = {"protocol": "future", "topk": [20], "valid_metric": "NDCG@20"}
    result, _ = run_experiment(configure("AutoSGDE", "shop", load_col=columns, **settings), True)
    assert result["test_result"]["recall@20"] > 0.6
    rec = Recommender.from_checkpoint(result["checkpoint"])
    assert set(kinds_of(rec.recommend("u1", where={"tags": "crime"})["item"])) == {3}
    assert (
        run_experiment(configure("AutoSGDE", "shop", **settings))[0]["test_result"]["hit@20"] < 0.01
    )
