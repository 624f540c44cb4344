"""Reading RecBole's `.inter` files, quickly and with every id kept as it is written."""

import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from recbole.utils import FeatureType

from ..data.limits import check_file_size


def read_atomic_file(
    path: Path, separator: str, encoding: str | None
) -> tuple[pd.DataFrame, dict[str, FeatureType]]:
    """The rows, with tokens as categories and blanks as missing, and each column's type."""
    check_file_size(path)
    options = {
        "sep": separator,
        "encoding": encoding or "utf-8-sig",
        "engine": "c" if len(separator) == 1 else "python",
        "index_col": False,
    }
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error", pd.errors.ParserWarning)  # rows longer than the header
            types = _header_types(pd.read_csv(path, nrows=0, **options).columns)
            dtypes = {
                name: np.float64 if kind == FeatureType.FLOAT else "category"
                for name, kind in types.items()
            }
            blanks = {
                name: ["", "nan", "NaN", "NA", "null"] if kind == FeatureType.FLOAT else [""]
                for name, kind in types.items()
            }
            rows = pd.read_csv(
                path,
                header=0,
                names=list(types),
                dtype=dtypes,
                low_memory=len(separator) > 1,  # or the categories of every chunk are merged anew
                keep_default_na=False,
                na_values=blanks,
                **options,
            )
    except UnicodeError:
        raise ValueError(f"{path} is not {options['encoding']} text: set --encoding") from None
    except pd.errors.EmptyDataError:
        raise ValueError(f"{path} is empty") from None
    except (ValueError, LookupError, pd.errors.ParserWarning) as error:
        raise ValueError(f"{path} is malformed: {str(error).strip()}") from None
    if rows.empty:
        raise ValueError(f"{path} has a header but no rows")
    for name in rows.select_dtypes("category"):
        if any("\n" in text for text in rows[name].cat.categories):
            raise ValueError(
                f"{path} is malformed: a stray quote makes a {name} span several lines"
            )
    return rows, types


def _header_types(header: pd.Index) -> dict[str, FeatureType]:
    try:
        return {
            name: FeatureType(kind) for name, kind in (cell.strip().split(":") for cell in header)
        }
    except ValueError:
        raise ValueError(
            f"its header is {list(header)}, where each column should read like user_id:token "
            "(`recbole-sgde import` converts other tables)"
        ) from None
