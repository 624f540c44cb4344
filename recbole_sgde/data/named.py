"""Public datasets by name: where they come from, how they are checked, how they are converted."""

import difflib
import tempfile
import zipfile
from dataclasses import dataclass
from logging import getLogger
from pathlib import Path

from .reader import ReadOptions, read_interactions, write_inter

_GROUPLENS = "https://files.grouplens.org/datasets/movielens/"
_GITHUB = "https://raw.githubusercontent.com/"
_SVD_GCN = _GITHUB + "tanatosuu/svd_gcn/bddc25029695f226dff92113fab47d5cf72fdedc/datasets/"
_GDE = _GITHUB + "tanatosuu/GDE/5857118a185e0ce7447832593d764cc55bf0bead/datasets/"
_LIGHTGCN = _GITHUB + "kuandeng/LightGCN/b067ec05f16a24e0e1efe63cd82385f0c469af20/Data/"


@dataclass(frozen=True)
class Source:
    """One address for a whole dataset, or two for a training and a test file."""

    urls: tuple[str, ...]
    options: ReadOptions
    shape: tuple[int, int] | None
    """Users and items: the check where no checksum is published."""
    n_rows: int | None = None
    checksum: str | None = None
    united: bool = False
    member: str | None = None
    """The file to read, where the download is an archive."""


def _authors(
    folder: str, shape: tuple[int, int] | None, n_rows: int | None, united: bool = False
) -> Source:
    urls = (folder + "/train_sparse.csv", folder + "/test_sparse.csv")
    return Source(urls, ReadOptions(), shape, n_rows, united=united)


def _lightgcn(name: str, shape: tuple[int, int] | None, n_rows: int | None) -> Source:
    urls = (f"{_LIGHTGCN}{name}/train.txt", f"{_LIGHTGCN}{name}/test.txt")
    return Source(urls, ReadOptions(adjacency=True), shape, n_rows)


SOURCES = {
    "ml-1m": Source(
        (_GROUPLENS + "ml-1m.zip",),
        ReadOptions(user_column=1, item_column=2, rating_column=3, time_column=4, header=False),
        (6040, 3706),
        1_000_209,
        "md5:c4d9eecfca2ab87c1945afe126590906",
        member="ml-1m/ratings.dat",
    ),
    "ml-latest-small": Source(
        (_GROUPLENS + "ml-latest-small.zip",),
        ReadOptions(),
        (610, 9724),
        100_836,
        member="ml-latest-small/ratings.csv",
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
        paths = [_fetch_file(source, url, folder, Path(scratch)) for url in source.urls]
        whole, summary = read_interactions(paths, source.options, keep="all")
        found = (summary.users, summary.items, summary.kept)
        expected = (*(source.shape or found[:2]), source.n_rows or found[2])
        if found != expected:
            raise ValueError(
                f"{name} has {found} users, items and rows where {expected} are expected: "
                f"put fresh copies of {' and '.join(source.urls)} in {folder}"
            )
        files = {"inter": whole}
        if len(paths) == 2 and not source.united:
            train, test = (read_interactions(path, source.options, "all")[0] for path in paths)
            files = {"test.inter": test, "train.inter": train}
        for suffix, rows in files.items():
            write_inter(rows, Path(scratch, f"{name}.{suffix}"))
        folder.mkdir(exist_ok=True)
        for suffix in files:
            Path(scratch, f"{name}.{suffix}").replace(folder / f"{name}.{suffix}")


def _fetch_file(source: Source, url: str, folder: Path, scratch: Path) -> Path:
    """Return the table behind an address: checked, and unpacked into `scratch` if need be."""
    import pooch

    path = by_hand = folder / url.rpartition("/")[2]
    try:
        if not by_hand.exists():
            path = scratch / by_hand.name
            getLogger().info(f"Downloading {url}")
            pooch.HTTPDownloader(timeout=30)(url, str(path), None)
        if source.checksum:
            pooch.hashes.hash_matches(str(path), source.checksum, strict=True)
        if source.member is None:
            return path
        with zipfile.ZipFile(path) as archive:
            return Path(archive.extract(source.member, scratch))
    except (OSError, ValueError, KeyError, zipfile.BadZipFile) as error:
        raise OSError(
            f"could not get {by_hand.name}: download {url} and put it at {by_hand} ({error})"
        ) from None
