"""The one reader of tables, for users' files and frames and for RecBole's atomic files.

`sources` turns any input into a `Table` of the columns that `roles` picks, with DuckDB as the
parser. `rows` numbers its ids and counts its rows, and `values` and `times` read its cells.
"""

from ..summary import Summary
from .atomic import AtomicFile, read_atomic, write_inter
from .options import ReadOptions
from .rows import read_interactions, read_titles
from .sources import Source

__all__ = [
    "AtomicFile",
    "ReadOptions",
    "Source",
    "Summary",
    "read_atomic",
    "read_interactions",
    "read_titles",
    "write_inter",
]
