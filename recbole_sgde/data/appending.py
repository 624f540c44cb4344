"""A log or a catalogue with later rows."""

from dataclasses import replace

import numpy as np
import pandas as pd
import torch

from .catalogue import Catalogue
from .interactions import Interactions, padded_ids

_BLANKS = {"values": torch.nan, "quantities": torch.nan, "events": 0}


def appended(log: Interactions, later: Interactions) -> Interactions:
    """Return a log and then those of the later rows that it lacks. Its codes stay as they are."""
    if log.times is None:
        later = replace(later, times=None)
    elif later.times is None:
        raise ValueError("the model knows times, so new rows need them too: see --time_column")
    later = later.recoded(log.user_ids, log.item_ids).with_event_names(log.event_names)
    log = replace(
        log, user_ids=later.user_ids, item_ids=later.item_ids, event_names=later.event_names
    )
    shared = sorted(log.columns.keys() & later.columns.keys())
    old, new = (
        pd.DataFrame({name: rows.columns[name].numpy() for name in shared})
        for rows in (log.take(log.has_pair_in(later)), later)
    )
    origins = new.merge(old.drop_duplicates(), how="left", indicator=True)["_merge"]
    later = later.take(torch.tensor((origins == "left_only").to_numpy()))
    return _with_columns_of(log, later).append(_with_columns_of(later, log))


def _with_columns_of(rows: Interactions, other: Interactions) -> Interactions:
    missing = other.columns.keys() - rows.columns.keys()
    return rows.with_columns(
        {n: other.columns[n].new_full((len(rows),), _BLANKS[n]) for n in missing}
    )


def revised(catalogue: Catalogue | None, later: Catalogue) -> Catalogue:
    """Return a catalogue with new items and new cells. A column that `later` lacks is kept."""
    if catalogue is None:
        return later
    ids = padded_ids(pd.unique(np.append(catalogue.ids[1:], later.ids[1:])))
    old, new, is_listed = catalogue.aligned(ids), later.aligned(ids), later.rows_of(ids) > 0
    cells, vectors = dict(old.cells), dict(old.vectors)
    for name, column in new.cells.items():
        cells[name] = np.where(is_listed, column, cells.get(name, column))
    for name, column in new.vectors.items():
        if column.shape != vectors.setdefault(name, column).shape:
            raise ValueError(f"the vectors in the column {name!r} have another length than before")
        vectors[name] = np.where(is_listed[:, None], column, vectors[name])
    return Catalogue(ids, cells, vectors)
