"""The one reader of tables, for users' files and frames and for RecBole's atomic files.

`sources` turns any input into a `Table` of the columns that `roles` picks, with DuckDB as the
parser. `rows` numbers its ids and counts its rows, and `values` and `times` read its cells.
`catalogue` does the same for a table of items.
"""

from ..summary import Summary
from .atomic import AtomicFile, read_atomic, write_inter
from .catalogue import catalogue_of, read_catalogue
from .options import ReadOptions
from .rows import read_interactions, read_titles
from .sources import Source

__all__ = [
    "AtomicFile",
    "ReadOptions",
    "Source",
    "Summary",
    "catalogue_of",
    "read_atomic",
    "read_catalogue",
    "read_interactions",
    "read_titles",
    "write_inter",
]
