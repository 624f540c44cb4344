import dataclasses
import functools
import hashlib
import http.server
import shutil
import threading
import zipfile
from pathlib import Path

import pytest
from recbole.data import create_dataset
from support import configure, pairs, split

from recbole_sgde.data import named


@pytest.fixture
def serve(tmp_path, monkeypatch):
    """Point a named dataset at files on a loopback server."""
    folder = tmp_path / "served"
    folder.mkdir()
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    server = http.server.HTTPServer(("127.0.0.1", 0), handler)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    def redirect(name, **checks):
        source = named.SOURCES[name]
        urls = tuple(
            f"http://127.0.0.1:{server.server_port}/{Path(url).name}" for url in source.urls
        )
        monkeypatch.setitem(
            named.SOURCES,
            name,
            dataclasses.replace(source, urls=urls, **{"shape": (2, 2), "n_rows": 3, **checks}),
        )

    yield redirect
    server.shutdown()
    server.server_close()


def archive(name, member, text):
    with zipfile.ZipFile(f"served/{name}.zip", "w") as files:
        files.writestr(f"{name}/{member}", text)
    return "md5:" + hashlib.md5(Path(f"served/{name}.zip").read_bytes()).hexdigest()


@pytest.mark.parametrize(
    ("name", "member", "text"),
    [
        ("ml-1m", "ratings.dat", "1::10::5::978300760\n1::20::3::978300761\n2::10::4::9\n"),
        (
            "ml-latest-small",
            "ratings.csv",
            "userId,movieId,rating,timestamp\r\n1,10,5.0,978300760\r\n1,20,3.0,978300761\r\n2,10,4.0,9\r\n",
        ),
    ],
)
def test_movielens_is_downloaded_checked_and_converted(serve, name, member, text):
    serve(name, checksum=archive(name, member, text))
    dataset = create_dataset(configure("GCNE", name))
    assert dataset.viewed.values.tolist() == [5, 3, 4]
    assert dataset.viewed.times.tolist() == [978300760, 978300761, 9]
    assert [path.name for path in Path("dataset").rglob("*")] == [name, f"{name}.inter"]


def test_published_splits_and_their_union(serve):
    for name, text in {
        "train_sparse.csv": "user,item\n0,0\n1,1\n",
        "test_sparse.csv": "user,item\n0,1\n",
        "train.txt": "0 0\n1 1\n",
        "test.txt": "0 1 \n1\n",
    }.items():
        Path("served", name).write_text(text)
    for name in ("gowalla-paper", "gowalla-lightgcn"):
        serve(name)
        assert pairs(split(dataset=name)[3]) == [("0", "1")]
    serve("gowalla")
    assert len(create_dataset(configure("SGDE", "gowalla"))) == 3


@pytest.mark.parametrize("fault", ["missing", "checksum", "counts"])
def test_a_failed_download_leaves_nothing_and_says_what_to_do(serve, fault):
    checksum = archive("ml-1m", "ratings.dat", "1::10::5::1\n")
    if fault == "missing":
        Path("served/ml-1m.zip").unlink()
    serve("ml-1m", checksum="md5:" + "0" * 32 if fault == "checksum" else checksum)
    with pytest.raises((OSError, ValueError), match=r"ml-1m.zip.* dataset/ml-1m"):
        split(dataset="ml-1m")
    assert not list(Path("dataset").iterdir())


def test_an_archive_placed_by_hand_is_used(serve):
    serve("ml-1m", checksum=archive("ml-1m", "ratings.dat", "1::1::5::1\n1::2::5::1\n2::1::5::1\n"))
    Path("dataset/ml-1m").mkdir(parents=True)
    shutil.move("served/ml-1m.zip", "dataset/ml-1m")
    assert len(create_dataset(configure("SGDE", "ml-1m"))) == 3


def test_an_unknown_name_is_not_downloaded(toy):
    with pytest.raises(FileNotFoundError, match="did you mean toy"):
        split(dataset="tooy")
