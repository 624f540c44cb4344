"""Requests that arrive together and share their rules are answered by one call."""

import asyncio
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import pandas as pd

from ..serving.ids import sample
from .model_file import Model, ModelFile
from .schemas import MOST_WAITING, Event, Rules

Entries = list[dict[str, Any]]
Subject = str | tuple[str, ...] | tuple[Event, ...]
"""The id of a user or of an item, or a history."""


class Refusal(Exception):
    """A request that cannot be answered, with its HTTP status."""

    def __init__(self, status: int, detail: str) -> None:
        super().__init__(detail)
        self.status = status


@dataclass(frozen=True, eq=False)
class Call:
    """What several requests can have in common: a method of `Recommender`, and its options."""

    method: str
    rules: Rules

    @cached_property
    def options(self) -> dict[str, Any]:
        return self.rules.model_dump(exclude={"user", "history", "item"}, exclude_defaults=True)

    @cached_property
    def key(self) -> str:
        return f"{self.method} {self.options}"


class Waiting(NamedTuple):
    call: Call
    subject: Any
    answer: "asyncio.Future[tuple[Entries, str]]"


class Batcher:
    """Ranks in the event loop itself. Meanwhile the next batch gathers in the sockets.

    A thread would give no more time, and would wait for the interpreter after each operation.
    """

    def __init__(self, file: ModelFile) -> None:
        self._file = file
        self._queue: list[Waiting] = []

    def ask(self, call: Call, subject: Subject) -> "asyncio.Future[tuple[Entries, str]]":
        """Return the list for a subject, and the checksum of the model that made it."""
        if len(self._queue) >= MOST_WAITING:
            raise Refusal(429, f"{MOST_WAITING} requests are waiting already: try again")
        loop = asyncio.get_running_loop()
        if not self._queue:  # two turns of the loop, so that all who have arrived can join
            loop.call_soon(loop.call_soon, self._answer_all)
        self._queue.append(Waiting(call, subject, loop.create_future()))
        return self._queue[-1].answer

    def _answer_all(self) -> None:
        queue, self._queue, model = self._queue, [], self._file.model
        batches: dict[Hashable, list[Waiting]] = defaultdict(list)
        for waiting in queue:
            is_table = isinstance(waiting.subject, tuple) and Event in map(type, waiting.subject)
            batches[id(waiting) if is_table or not waiting.subject else waiting.call.key].append(
                waiting
            )
        for batch in batches.values():
            self._answer(model, batch)

    def _answer(self, model: Model, batch: list[Waiting]) -> None:
        usable = []
        for waiting in (waiting for waiting in batch if not waiting.answer.cancelled()):
            try:
                usable.append(
                    waiting._replace(subject=_known(model, waiting.call, waiting.subject))
                )
            except Refusal as refusal:
                waiting.answer.set_exception(refusal)
        if not usable:
            return
        try:
            lists = _lists(model, usable[0].call, [waiting.subject for waiting in usable])
        except Exception as error:  # the rules are at fault, and all of the batch share them
            for waiting in usable:
                waiting.answer.set_exception(error)
        else:
            for waiting, entries in zip(usable, lists, strict=True):
                waiting.answer.set_result((entries, str(model.rec.checksum)))


def _known(model: Model, call: Call, subject: Any) -> Any:
    """Return a subject without the items that the model lacks, or refuse one that it lacks."""
    if isinstance(subject, str):
        kind, ids = ("user", model.users) if call.method == "recommend" else ("item", model.items)
        if subject not in ids and subject.strip() not in ids and "unknown" not in call.options:
            raise Refusal(404, f"unknown {kind}: {sample([subject])}")
        return subject
    texts = [str(row.item) if isinstance(row, Event) else row for row in subject]
    kept = [row for row, text in zip(subject, texts, strict=True) if text in model.items]
    if subject and not kept:
        raise Refusal(422, f"no item of the history is known: {sample(texts)}")
    return kept


def _lists(model: Model, call: Call, subjects: Sequence[Any]) -> list[Entries]:
    asked: Any = list(dict.fromkeys(subjects)) if call.method != "recommend_for" else []
    owners = subjects
    if call.method == "recommend_for":
        owners = [str(number) for number in range(len(subjects))]
        rows = [
            {"user": owner}
            | (row.model_dump(exclude_none=True) if isinstance(row, Event) else {"item": row})
            for owner, history in zip(owners, subjects, strict=True)
            for row in history
        ]
        asked = (
            pd.DataFrame(rows)
            if len(subjects) > 1 or Event in map(type, subjects[0])
            else subjects[0]
        )
    frame = getattr(model.rec, call.method)(asked, **call.options)
    columns = {name: values.tolist() for name, values in frame.items()}
    del columns["rank"]
    has_owners = frame.columns[0] != "item"
    whose = columns.pop(frame.columns[0]) if has_owners else [owners[0]] * len(frame)
    lists: dict[str, Entries] = defaultdict(list)
    for owner, *values in zip(whose, *columns.values(), strict=True):
        lists[owner].append(dict(zip(columns, values, strict=False)))
    return [lists[owner] for owner in owners]
