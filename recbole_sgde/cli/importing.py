"""The import command."""

from argparse import Namespace
from dataclasses import replace
from pathlib import Path

from ..data.reader import ReadOptions, read_interactions, write_inter
from .arguments import Settings, read_options
from .guards import protect, require_one_process


def import_table(options: Namespace, settings: Settings) -> None:
    """Turn a table into a RecBole dataset."""
    require_one_process("import")
    name = options.dataset
    if Path(name).name != name or name in ("", ".."):
        raise ValueError(
            f"--dataset is a name, not a path like {name!r}; the folder is --data_path"
        )
    target = Path(options.data_path, name, f"{name}.inter").expanduser()
    if any(target.parent.glob("*.inter")) and not options.overwrite:
        raise FileExistsError(f"{target.parent} already holds a dataset; --overwrite replaces it")
    protect(target, *options.table, is_dataset=True)
    unused: Settings = {"quantity_column": "none", "event_column": "none"}
    reading = ReadOptions(**unused | read_options(options))
    rows, summary = read_interactions(options.table, reading, keep="all", in_seconds=False)
    # A pair at another time is another event, and which one counts is for a protocol to say.
    moments = rows.known_times().unique(return_inverse=True)[1]
    visits = (rows.users << 32 | moments).unique(return_inverse=True)[1]
    kept = replace(rows, users=visits).distinct_mask()
    write_inter(rows.take(kept), target)
    print(f"{replace(summary, merged=int((~kept).sum()))}\nWrote {target}")
