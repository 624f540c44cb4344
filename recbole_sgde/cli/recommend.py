"""The recommend and similar commands. They load no RecBole."""

from argparse import Namespace
from collections import deque
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from ..distributed.group import current_group
from ..distributed.launch import is_main_process, join_processes, process_count
from ..serving import saved
from ..serving.recommender import ROWS_AT_ONCE, Recommender
from .arguments import Settings, read_options
from .guards import require_one_process
from .lists import check_output, deliver, ids_of, rules_of


def recommend(options: Namespace, settings: Settings) -> None:
    """Print or write people's lists from a saved model."""
    check_output(options, options.sessions, ids=(options.users, options.history))
    frames = _lists(options)
    try:
        if is_main_process():
            deliver(frames, options)
    except BrokenPipeError:
        if process_count() == 1:
            raise
    deque(frames, maxlen=0)  # ranking needs every process, whether or not it uses the lists


def similar(options: Namespace, settings: Settings) -> None:
    """Print or write the items that are most like some, or each, of a saved model's."""
    require_one_process("similar")
    check_output(options, ids=[options.queries])
    rec = Recommender.load(options.model_file, use_gpu=options.use_gpu)
    queries = rec.items if options.queries is None else ids_of(options, "queries", set(rec.items))
    chunks, rules = _chunks(queries, options.k, rec), rules_of(options, rec)
    deliver((rec.similar_items(chunk, options.k, **rules) for chunk in chunks), options)


def _lists(options: Namespace) -> Iterator[pd.DataFrame]:
    # The processes part after the last chunk, so none waits while the file is written.
    with join_processes(vars(options)) as own:
        group, header = current_group(), saved.read_file(options.model_file, header_only=True)[0]
        group.require_same({"their model file": header.get("sha256")})
        rec = Recommender.load(options.model_file, use_gpu=options.use_gpu, **own)
        rules = rules_of(options, rec) | {"repeats": options.repeats}
        if options.sessions:
            yield rec.recommend_for(
                Path(options.sessions), options.k, **rules | read_options(options)
            )
            return
        if options.history is not None:
            yield rec.recommend_for(ids_of(options, "history", set(rec.items)), options.k, **rules)
            return
        known = dict.fromkeys(rec.users)
        users = list(known) if options.users is None else ids_of(options, "users", known)
        if options.unknown == "error" and (strangers := [u for u in users if u not in known]):
            rec.recommend(strangers)  # so that every process raises, before any list is written
        if group.size == 1:
            yield from rec.recommend_in_chunks(users, options.k, unknown=options.unknown, **rules)
            return
        for chunk in _chunks(users, options.k, rec):
            part = np.array_split(chunk, group.size)[group.rank]
            frame = rec.recommend(part, options.k, unknown=options.unknown, **rules)
            yield pd.concat(group.all_gather_object(frame), ignore_index=True)


def _chunks(ids: list[str], k: int, rec: Recommender) -> list[np.ndarray]:
    n_rows = len(ids) * max(1, min(k, len(rec.items)))
    return np.array_split(np.array(ids, dtype=object), 1 + n_rows // ROWS_AT_ONCE)
