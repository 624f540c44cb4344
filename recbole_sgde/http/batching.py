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
        others = {"user", "history", "item", *["unknown"] * (self.method == "recommend_for")}
        return self.rules.model_dump(exclude=others, exclude_defaults=True)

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
        for call, subject, answer in (waiting for waiting in queue if not waiting.answer.done()):
            try:
                subject = _known(model, call, subject)
            except Refusal as refusal:
                answer.set_exception(refusal)
            else:
                key = answer if _is_alone(subject) else call.key
                batches[key].append(Waiting(call, subject, answer))
        for batch in batches.values():
            try:
                lists = _lists(model, batch[0].call, [waiting.subject for waiting in batch])
            except Exception as error:  # the rules are at fault, and all of the batch share them
                for waiting in batch:
                    waiting.answer.set_exception(error)
            else:
                for waiting, entries in zip(batch, lists, strict=True):
                    waiting.answer.set_result((entries, str(model.rec.checksum)))


def _known(model: Model, call: Call, subject: Any) -> Any:
    """Return a subject without the items that the model lacks, or refuse one that it lacks.

    The library would refuse a whole batch for one such subject.
    """
    ids = model.users if call.method == "recommend" else model.items
    entries = [subject] if isinstance(subject, str) else subject
    texts = [str(row.item) if isinstance(row, Event) else row for row in entries]
    kept = [row for row, t in zip(entries, texts, strict=True) if t in ids or t.strip() in ids]
    if entries and not kept and getattr(call.rules, "unknown", "error") == "error":
        if isinstance(subject, str):
            kind = "user" if call.method == "recommend" else "item"
            raise Refusal(404, f"unknown {kind}: {sample(texts)}")
        raise Refusal(422, f"no item of the history is known: {sample(texts)}")
    return subject if isinstance(subject, str) else tuple(kept)


def _is_alone(subject: Subject) -> bool:
    """Return whether a history is empty, or has columns that others may lack."""
    return isinstance(subject, tuple) and (not subject or isinstance(subject[0], Event))


def _table(histories: Sequence[Any]) -> pd.DataFrame:
    """Return histories as sessions that are numbered from 0."""
    return pd.DataFrame(
        {
            "user": number,
            **(row.model_dump(exclude_none=True) if isinstance(row, Event) else {"item": row}),
        }
        for number, history in enumerate(histories)
        for row in history
    )


def _lists(model: Model, call: Call, subjects: Sequence[Any]) -> list[Entries]:
    method, owners = getattr(model.rec, call.method), subjects
    if call.method != "recommend_for":
        frame = method(list(dict.fromkeys(subjects)), **call.options)
    elif len(subjects) > 1 or Event in map(type, subjects[0]):
        frame = method(_table(subjects), **call.options)
        owners = list(map(str, range(len(subjects))))
    else:
        frame = method(subjects[0], **call.options)
    columns = {name: values.tolist() for name, values in frame.items() if name != "rank"}
    has_owners = frame.columns[0] != "item"
    whose = columns.pop(frame.columns[0]) if has_owners else [owners[0]] * len(frame)
    lists: dict[str, Entries] = defaultdict(list)
    for owner, *values in zip(whose, *columns.values(), strict=True):
        lists[owner].append(dict(zip(columns, values, strict=False)))
    return [lists[owner] for owner in owners]
