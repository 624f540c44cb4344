"""The web service, in this process and on a loopback port."""

import asyncio
import os
import time
from pathlib import Path
from urllib.parse import quote

import httpx
import pandas as pd
import pytest
from support import QUICK, serving

from recbole_sgde import Recommender
from recbole_sgde.cli import main
from recbole_sgde.http import batching
from recbole_sgde.http.app import create_app

ODD = {"u1": "a/b c", "u2": "Zoë?#%", "i1": "x/y", "i2": "café crème"}


@pytest.fixture(scope="module", params=["SGDE", "AutoSGDE"])
def file(request, rows, tmp_path_factory):
    items = pd.DataFrame({"item": [f"i{n}" for n in range(120)], "shelf": list("abc") * 40})
    path = tmp_path_factory.mktemp("model") / "m.sgde"
    options = {"items": items.replace(ODD), **QUICK[request.param]}
    Recommender.fit(rows.replace(ODD), request.param, **options).save(path)
    return str(path)


def ask(app, *requests, **options):
    """Send (address, body) requests all at once. A body makes a POST."""

    async def gathered():
        client = httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://localhost")
        sent = (
            client.request("GET" if b is None else "POST", a, json=b, **options)
            for a, b in requests
        )
        return await asyncio.gather(*sent)

    return asyncio.run(gathered())


def test_the_servers_lists_are_the_librarys(file):
    rec = Recommender.load(file)
    rules = {"k": 4, "deny": ["i5", "i9"], "where": {"shelf": ["a", "b"]}, "max_per": {"shelf": 3}}
    rules["attributes"] = ["shelf"]
    query = "k=4&deny=i5&deny=i9&where=shelf=a|b&max_per=shelf=3&attributes=shelf"
    events = [
        {"item": "i3", "rating": 5, "time": 1.6e9},
        {"item": "i4", "rating": -1, "time": 1.7e9},
    ]
    cases = [
        (f"/recommend/{quote(u)}", None, rec.recommend(u)) for u in ("a/b c", "Zoë?#%", "u3", "u3")
    ]
    cases += [
        (f"/recommend/u5?{query}", None, rec.recommend("u5", **rules)),
        ("/recommend", {"user": "u9", **rules}, rec.recommend("u9", **rules)),
        ("/recommend/u5?repeats=true", None, rec.recommend("u5", repeats=True)),
        ("/recommend/nobody?unknown=popular", None, rec.recommend_for([])),
        ("/recommend", {"history": ["x/y", "gone", "i5"]}, rec.recommend_for(["x/y", "i5"])),
        ("/recommend", {"history": ["i4", "i8"]}, rec.recommend_for(["i4", "i8"])),
        ("/recommend", {"history": ["i7"], **rules}, rec.recommend_for(["i7"], **rules)),
        (
            "/recommend",
            {"history": [" i4", {"item": "i8", "event": 10**400}]},
            rec.recommend_for(["i4", "i8"]),
        ),
        ("/recommend", {"history": ["gone"], "unknown": "popular"}, rec.recommend_for([])),
        ("/recommend", {"history": []}, rec.recommend_for([])),
        ("/recommend", {"history": events}, rec.recommend_for(pd.DataFrame(events))),
        ("/recommend", {"user": "u9", "allow": []}, rec.recommend("u9", allow=[])),
        (f"/similar/{quote('café crème')}", None, rec.similar_items("café crème")),
        (f"/similar/x/y?{query}", None, rec.similar_items("x/y", **rules)),
        ("/similar", {"item": "i3", **rules}, rec.similar_items("i3", **rules)),
    ]
    answers = ask(create_app(file), *(case[:2] for case in cases))
    for (*request, frame), answer in zip(cases, answers, strict=True):
        expected = frame.drop(columns=["user", "query", "rank"], errors="ignore").to_dict("records")
        expected = [row | {"score": pytest.approx(row["score"], rel=1e-3)} for row in expected]
        assert answer.json() == {"items": expected}, request
        assert answer.headers["X-Model-Checksum"] == rec.checksum


def test_requests_that_arrive_together_share_a_call_and_not_their_errors(file, monkeypatch):
    app, sizes, recommend = create_app(file), [], Recommender.recommend

    def counting(self, users, **options):
        sizes.append(len(users))
        return recommend(self, users, **options)

    monkeypatch.setattr(Recommender, "recommend", counting)
    answers = ask(app, *((f"/recommend/u{n}", None) for n in range(190, 202)))
    assert [answer.status_code for answer in answers] == [200] * 10 + [404] * 2 and sizes == [10]
    monkeypatch.setattr(batching, "MOST_WAITING", 3)
    assert [a.status_code for a in ask(app, *[("/recommend/u5", None)] * 5)] == [200] * 3 + [
        429
    ] * 2


def test_bad_requests_name_their_cause(file):
    cases = [
        ("/recommend/nobody", None, 404, "unknown user: 'nobody'"),
        ("/similar/nothing", None, 404, "unknown item: 'nothing'"),
        ("/recommend/u5?k=1001", None, 422, "k: Input should be less than or equal to 1000"),
        ("/recommend/u5?k=many", None, 422, "k: Input should be a valid integer"),
        ("/recommend/u5?dney=i5", None, 422, "no parameter 'dney'"),
        ("/recommend/u5?where=shelf=z", None, 422, "no value of shelf named z"),
        ("/recommend/u5?where=shelf", None, 422, "where reads like"),
        ("/similar/i5?repeats=true", None, 422, "repeats: Extra inputs"),
        ("/recommend", {"history": ["i5"] * 1001}, 422, "at most 1000"),
        ("/recommend", {"history": ["gone"]}, 422, "no item of the history is known"),
        ("/recommend", {"history": [{"item": "i5", "time": "soon"}]}, 422, "soon"),
        ("/recommend", {"history": [{"item": "i5", "time": 9}, "i6"]}, 422, "every entry"),
        ("/recommend", {"user": "u5", "history": []}, 422, "either a user or a history"),
        ("/recommend", {"user": "u5", "deny": ["i5"] * 300_000}, 413, "over 1,048,576 bytes"),
    ]
    answers = ask(create_app(file), *(case[:2] for case in cases))
    for (_, _, status, cause), answer in zip(cases, answers, strict=True):
        assert (answer.status_code, cause in answer.json()["detail"]) == (status, True), answer.text


def test_a_token_guards_everything_but_health(file, capsys):
    app, paths = create_app(file, "s3cret"), ["/health", "/recommend/u5", "/openapi.json", "/docs"]
    for given, status in (
        ("", 401),
        ("Bearer wrong", 401),
        ("s3cret", 401),
        ("Bearer s3cret", 200),
    ):
        answers = ask(app, *((path, None) for path in paths), headers={"Authorization": given})
        assert [answer.status_code for answer in answers] == [200, *[status] * 3]
    assert "/recommend/{user}" in answers[2].json()["paths"]
    (answer,) = ask(create_app(file), ("/recommend/u5", None), headers={"Host": "shop.example"})
    assert answer.status_code == 403
    for host in ("0.0.0.0", "", "::"):
        assert main(["serve", "absent.sgde", f"--host={host}"]) == 1
        assert "set a token" in capsys.readouterr().err


def test_the_server_follows_its_file_and_keeps_a_good_model(rows):
    old = Recommender.fit(rows, "SGDE", eval_step=0)
    old.save("m.sgde")
    with serving("m.sgde") as client:

        def health_once(condition):
            deadline = time.monotonic() + 60
            while not condition(health := client.get("/health").json()):
                assert (
                    client.get("/recommend/u1").status_code == 200 and time.monotonic() < deadline
                )
            return health

        first = client.get("/health").json()["checksum"]
        assert first == Recommender.load("m.sgde").checksum
        os.truncate("m.sgde", 1000)
        health = health_once(lambda health: health["rejected"])
        assert health["checksum"] == first and "m.sgde is cut short" in health["rejected"]
        Path("m.sgde").unlink()
        health_once(lambda health: "No such file" in health["rejected"])
        assert client.get("/recommend/new").status_code == 404
        old.update(rows[:3].assign(user="new")).save("m.sgde")
        assert health_once(lambda health: health["checksum"] != first)["rejected"] is None
        assert len(client.get("/recommend/new").json()["items"]) == 10
