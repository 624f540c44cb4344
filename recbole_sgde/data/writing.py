"""Tables of results, written as CSV, Parquet or JSON Lines."""

import re
import tempfile
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd

from .files import FilePath, keeping_interrupts, replacing

_FORMATS = {
    ".csv": "FORMAT csv",
    ".tsv": "FORMAT csv, DELIMITER '\t'",
    ".parquet": "FORMAT parquet",
    ".jsonl": "FORMAT json",
    ".ndjson": "FORMAT json",
}
_FORMULA = re.compile(r"[\t\r\n]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")
_NEGATIVE_NUMBER = re.compile(r"-\d+(\.\d+)?")


def check_format(path: FilePath) -> str:
    """Return DuckDB's options for an output's suffix, or refuse one that it cannot write."""
    suffix = Path(path).suffix.lower()
    if suffix not in _FORMATS:
        raise ValueError(f"cannot write {path}: its name should end in {', '.join(_FORMATS)}")
    return _FORMATS[suffix]


def escape_csv_formulas(frame: pd.DataFrame) -> pd.DataFrame:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    safe = frame.copy(deep=False)
    for name in frame.select_dtypes(object):
        codes, texts = pd.factorize(frame[name])
        runs = [
            bool(_FORMULA.match(str(t))) and not _NEGATIVE_NUMBER.fullmatch(str(t)) for t in texts
        ]
        if any(runs):
            guarded = [f"'{text}" if run else text for text, run in zip(texts, runs, strict=True)]
            safe[name] = np.array([*guarded, None], dtype=object)[codes]
    return safe


def write_frames(frames: Iterable[pd.DataFrame], path: FilePath) -> int:
    """Write one or more frames with the same columns, in bounded memory. Returns the row count."""
    import duckdb

    options = check_format(path)
    try:
        with (
            keeping_interrupts(),
            tempfile.TemporaryDirectory() as scratch,
            duckdb.connect(config={"memory_limit": "1GB", "temp_directory": scratch}) as database,
        ):
            database.execute("SET enable_progress_bar = false")
            for number, frame in enumerate(frames):
                database.register(
                    "frame", escape_csv_formulas(frame) if "csv" in options else frame
                )
                typed = ", ".join(
                    f'"{name}"::VARCHAR AS "{name}"' if kind == "object" else f'"{name}"'
                    for name, kind in frame.dtypes.items()
                )
                verb = "INSERT INTO result" if number else "CREATE TABLE result AS"
                database.execute(f"{verb} SELECT {typed} FROM frame")
            with replacing(path) as draft:
                quoted = str(draft).replace("'", "''")  # DuckDB 1.3 takes no parameter here
                return database.execute(f"COPY result TO '{quoted}' ({options})").fetchall()[0][0]
    except duckdb.IOException as error:
        raise OSError(f"cannot write {path}: {' '.join(str(error).split())}") from None
