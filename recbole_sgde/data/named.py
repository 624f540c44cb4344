"""Public datasets by name: where they come from, how they are checked, how they are converted."""

import difflib
import tempfile
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from logging import getLogger
from pathlib import Path

import pandas as pd

_GROUPLENS = "https://files.grouplens.org/datasets/movielens/"
_GITHUB = "https://raw.githubusercontent.com/"
_SVD_GCN = _GITHUB + "tanatosuu/svd_gcn/bddc25029695f226dff92113fab47d5cf72fdedc/datasets/"
_GDE = _GITHUB + "tanatosuu/GDE/5857118a185e0ce7447832593d764cc55bf0bead/datasets/"
_LIGHTGCN = _GITHUB + "kuandeng/LightGCN/b067ec05f16a24e0e1efe63cd82385f0c469af20/Data/"
_HEADER = ["user_id:token", "item_id:token", "rating:float", "timestamp:float"]


@dataclass(frozen=True)
class Source:
    """One address for a whole dataset, or two for a training and a test file."""

    urls: tuple[str, ...]
    read: Callable[[Path], pd.DataFrame]
    shape: tuple[int, int] | None
    """Users and items: the check where no checksum is published."""
    n_rows: int | None = None
    checksum: str | None = None
    united: bool = False


def _read_movielens(archive: Path, member: str, separator: str, header: int | None) -> pd.DataFrame:
    with zipfile.ZipFile(archive) as files, files.open(member) as ratings:
        # With ":" for "::", every other column is empty.
        return pd.read_csv(ratings, sep=separator, header=header).dropna(axis=1, how="all")


def _read_pairs(path: Path) -> pd.DataFrame:
    return pd.read_csv(path, dtype="int64")[["user", "item"]]


def _read_lists(path: Path) -> pd.DataFrame:
    lines = (line.split() for line in path.read_text(encoding="ascii").splitlines())
    return pd.DataFrame([(int(line[0]), int(item)) for line in lines for item in line[1:]])


def _authors(
    folder: str, shape: tuple[int, int] | None, n_rows: int | None, united: bool = False
) -> Source:
    urls = (folder + "/train_sparse.csv", folder + "/test_sparse.csv")
    return Source(urls, _read_pairs, shape, n_rows, united=united)


def _lightgcn(name: str, shape: tuple[int, int] | None, n_rows: int | None) -> Source:
    return Source(
        (f"{_LIGHTGCN}{name}/train.txt", f"{_LIGHTGCN}{name}/test.txt"), _read_lists, shape, n_rows
    )


SOURCES = {
    "ml-1m": Source(
        (_GROUPLENS + "ml-1m.zip",),
        partial(_read_movielens, member="ml-1m/ratings.dat", separator=":", header=None),
        (6040, 3706),
        1_000_209,
        "md5:c4d9eecfca2ab87c1945afe126590906",
    ),
    "ml-latest-small": Source(
        (_GROUPLENS + "ml-latest-small.zip",),
        partial(_read_movielens, member="ml-latest-small/ratings.csv", separator=",", header=0),
        (610, 9724),
        100_836,
    ),
    "gowalla": _authors(_SVD_GCN + "gowalla", (29858, 40981), 1_027_370, united=True),
    "yelp": _authors(_SVD_GCN + "yelp", (25677, 25815), None, united=True),
    "ml-1m-paper": _authors(_SVD_GCN + "movielens", (6040, 3706), 1_000_209),
    "gowalla-paper": _authors(_SVD_GCN + "gowalla", (29858, 40981), 1_027_370),
    "yelp-paper": _authors(_SVD_GCN + "yelp", (25677, 25815), None),
    "ml-100k-paper": _authors(_GDE + "ml_100k", (943, 1682), 100_000),
    "citeulike-paper": _authors(_GDE + "citeulike", (5551, 16980), 210_537),
    "pinterest-paper": _authors(_GDE + "pinterest", None, None),
    "gowalla-lightgcn": _lightgcn("gowalla", (29858, 40981), 1_027_370),
    "yelp2018-lightgcn": _lightgcn("yelp2018", (31668, 38048), 1_561_406),
    "amazon-book-lightgcn": _lightgcn("amazon-book", None, None),
}


def fetch_dataset(name: str, folder: Path) -> None:
    """Fill `folder` with RecBole's files. Source files already in it are used, and kept."""
    if name not in SOURCES:
        beside = [path.parent.name for path in folder.parent.glob("*/*.inter")]
        nearest = difflib.get_close_matches(name, [*beside, *SOURCES, "ml-100k"], n=1)
        hint = f"; did you mean {nearest[0]}?" if nearest else ""
        raise FileNotFoundError(
            f"{folder / name}.inter is missing, and no download has that name{hint}"
        )
    source = SOURCES[name]
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".download-") as scratch:
        tables = [_fetch_table(source, url, folder, Path(scratch)) for url in source.urls]
        whole = pd.concat(tables)
        found = (*whole.iloc[:, :2].nunique(), len(whole))
        expected = (*(source.shape or found[:2]), source.n_rows or found[2])
        if found != expected:
            raise ValueError(
                f"{name} has {found} users, items and rows where {expected} are expected: "
                f"put fresh copies of {' and '.join(source.urls)} in {folder}"
            )
        split = len(tables) == 2 and not source.united
        files = (
            dict(zip(("test.inter", "train.inter"), tables[::-1], strict=True))
            if split
            else {"inter": whole}
        )
        for suffix, table in files.items():
            table.to_csv(Path(scratch, f"{name}.{suffix}"), sep="\t", index=False)
        folder.mkdir(exist_ok=True)
        for suffix in files:
            Path(scratch, f"{name}.{suffix}").replace(folder / f"{name}.{suffix}")


def _fetch_table(source: Source, url: str, folder: Path, scratch: Path) -> pd.DataFrame:
    import pooch

    path = by_hand = folder / url.rpartition("/")[2]
    try:
        if not by_hand.exists():
            path = scratch / by_hand.name
            getLogger().info(f"Downloading {url}")
            pooch.HTTPDownloader(timeout=30)(url, str(path), None)
        if source.checksum:
            pooch.hashes.hash_matches(str(path), source.checksum, strict=True)
        table = source.read(path)
        return table.set_axis(_HEADER[: table.shape[1]], axis=1)
    except (OSError, ValueError, KeyError, zipfile.BadZipFile) as error:
        raise OSError(
            f"could not get {by_hand.name}: download {url} and put it at {by_hand} ({error})"
        ) from None
