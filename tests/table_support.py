"""Small helpers for the tests of the table reader."""

from pathlib import Path

from recbole_sgde.data.reader import ReadOptions, read_interactions


def saved(content, name="table.csv"):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return name


def listed(rows):
    """Tuples of user and item, and then of rating and time where the rows have them."""
    columns = [rows.user_ids[rows.users.numpy()], rows.item_ids[rows.items.numpy()]]
    columns += [column for column in (rows.values, rows.times) if column is not None]
    cells = zip(*(column.tolist() for column in columns), strict=True)
    return [tuple(cell if cell == cell else None for cell in row) for row in cells]


def rows_of(source, keep="last", **options):
    return listed(read_interactions(source, ReadOptions(**options), keep)[0])


def summary_of(source, **options):
    return read_interactions(source, ReadOptions(**options))[1]
