"""Random tables, written by Python's csv module in random dialects, come back exactly."""

import csv
import gzip
import io
import random
from datetime import UTC, datetime

import pytest
from table_support import listed, saved

from recbole_sgde.data.reader import ReadOptions, read_interactions

PIECES = ["a", "B", "7", "0", "é", "語", "NA", " ", "-", ".", "#", "'", "::", "long-piece"]
AWKWARD = [",", ";", "|", "\t", '"', "\\", "\n"]
LAYOUTS = ["%Y-%m-%d %H:%M:%S", "%Y-%m-%dT%H:%M:%SZ", "%d %b %Y %I:%M:%S %p", None]


def random_case(seed):
    """Return a file's bytes, its name, its encoding, its rows, and whether it is hard to read."""
    rng = random.Random(seed)
    separator, ending = rng.choice(",;|\t"), rng.choice(["\n", "\r\n", "\r"])
    pieces = PIECES + rng.sample(AWKWARD, rng.choice([0, 0, 1, 2, 7]))

    def text():
        return "".join(rng.choices(pieces, k=rng.randint(0, 4))).strip() + rng.choice("xyz")

    def ids():
        numeric = rng.random() < 0.4
        return [str(rng.randrange(10**12)) if numeric else text() for _ in range(6)] + [""]

    users, items, layout = ids(), ids(), rng.choice(LAYOUTS)
    rows = [(users[0], items[0], 1.0, 10**9)] + [
        (rng.choice(users), rng.choice(items), rng.randint(1, 10) / 2, 10**9 + rng.randrange(10**8))
        for _ in range(rng.choice([1, 5, 40]))
    ]
    order = rng.sample(range(5), 5)
    escaped = rng.random() < 0.2
    dialect = {"doublequote": False, "escapechar": "\\"} if escaped else {}
    quoting = csv.QUOTE_ALL if escaped else rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
    lines = [["user_id", "Item", "rating", "timestamp", "note"]]
    for user, item, rating, time in rows:
        written = datetime.fromtimestamp(time, UTC).strftime(layout) if layout else time
        comma = separator == ";" and seed % 2
        lines.append(
            [user, item, str(rating).replace(".", ",") if comma else rating, written, text()]
        )
    if escaped:
        lines[-1][-1] = 'say "a"'  # without an escaped quote the file would be standard CSV too
    file = io.StringIO(newline="")
    file.write(rng.choice(["", "", f"An export{ending}{ending}"]))
    for line in lines:
        row = io.StringIO(newline="")
        csv.writer(row, delimiter=separator, quoting=quoting, **dialect).writerow(
            line[at] for at in order
        )
        file.write(row.getvalue().removesuffix("\r\n") + ending * rng.choice([1, 1, 1, 2]))
    encoding = rng.choice(["utf-8", "utf-8", "utf-8-sig", "utf-16"])
    content, name = file.getvalue().encode(encoding), "table.csv"
    if rng.random() < 0.1:
        content, name = gzip.compress(content), "table.csv.gz"
    return content, name, encoding, rows, escaped or "\n" in pieces


@pytest.mark.parametrize("seed", range(120))
def test_a_random_table_comes_back_exactly_or_is_refused(seed):
    content, name, encoding, rows, hard = random_case(seed)
    try:
        found, summary = read_interactions(
            saved(content, name), ReadOptions(encoding=encoding), "all"
        )
    except ValueError as error:
        assert hard
        assert "--quoting" in str(error)
    else:
        assert listed(found) == [row for row in rows if row[0] and row[1]]
        assert summary.read == len(rows)


@pytest.mark.parametrize("seed", range(50))
def test_stray_quotes_never_swallow_a_row_unnoticed(seed):
    rng = random.Random(seed)
    separator, ending = rng.choice(",;\t"), rng.choice(["\n", "\r\n"])
    lines = [[f"u{n}", f"i{n}", "note"] for n in range(rng.choice([3, 3000]))]
    opens, closes = sorted(rng.sample(range(len(lines)), 2))
    lines[opens][at := rng.randrange(3)] = '"open'
    if rng.random() < 0.6:
        lines[closes][rng.choice([at, rng.randrange(3)])] += '"'
    short = [["a short row"]] * (seed % 2)
    text = ending.join(map(separator.join, [["user", "item", "note"], *short, *lines]))
    try:
        found, _ = read_interactions(saved(text + rng.choice(["", ending])))
    except ValueError as error:
        assert "--quoting" in str(error)
    else:
        assert listed(found) == [tuple(line[:2]) for line in lines]
