"""The fitted model that an engineer holds: their ids in, tables out."""

import warnings
from collections.abc import Iterable, Iterator
from dataclasses import fields
from functools import cache, cached_property
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from ..data.files import FilePath
from ..data.table import ReadOptions, Source, read_table
from ..data.values import id_text
from ..experiments import fitting
from ..linalg.ranking import ItemIndex
from ..linalg.sparse import Csr
from ..models import FactorRecommender

Id = str | int
Ids = Id | Iterable[Id]
Unknown = Literal["error", "skip", "popular"]
_ROWS_AT_ONCE = 1 << 20
_NOBODY = 0  # RecBole's padding row stands in for an unknown user


class Recommender:
    """Recommendations by your own ids, which come back as text.

    >>> import pandas as pd
    >>> table = pd.DataFrame({"user": list("aabbbc"), "item": list("xyxyzx")})
    >>> Recommender.fit(table).recommend("a")["item"].tolist()
    ['z']
    """

    def __init__(self, fitted: fitting.Fitted) -> None:
        self._fitted, self._seen = fitted, fitted.seen
        self.model = fitted.model
        self.quality = fitted.quality
        """Metrics on held-out rows, for the model and for popularity."""
        self.summary = fitted.summary
        """How many rows were read, merged and left out."""
        self._users = _Ids("user", fitted.rows.field2id_token[fitted.rows.uid_field])
        self._items = _Ids("item", fitted.rows.field2id_token[fitted.rows.iid_field])

    @classmethod
    def fit(
        cls, data: Source, model: str | type = "AutoSGDE", *, progress: bool = False, **options: Any
    ) -> Self:
        """Measure quality on held-out rows, then fit on all of them.

        `data` is a path, a DataFrame or a SciPy matrix. `options` are those of `ReadOptions`,
        such as `user_column`, and the model's settings, such as `seed` or `use_gpu`.
        """
        reading = {f.name: options.pop(f.name) for f in fields(ReadOptions) if f.name in options}
        table = read_table(data, ReadOptions(**reading))
        return cls(fitting.fit_table(table, model, options, progress))

    @classmethod
    def load(cls, path: FilePath, **settings: Any) -> Self:
        """Open a file from `save`. `use_gpu` and `gpu_id` choose the device."""
        return cls(fitting.load(path, settings))

    @classmethod
    def from_checkpoint(
        cls,
        path: FilePath,
        *,
        exclude_test_rows: bool = False,
        data_path: FilePath | None = None,
        **settings: Any,
    ) -> Self:
        """An experiment's model. A checkpoint is a pickle: open only those that you trust."""
        return cls(fitting.from_checkpoint(path, exclude_test_rows, data_path, settings))

    def save(self, path: FilePath) -> None:
        fitting.save(self._fitted, path)

    @property
    def users(self) -> list[str]:
        return self._users.texts[1:].tolist()

    @property
    def items(self) -> list[str]:
        return self._items.texts[1:].tolist()

    def recommend(
        self,
        users: Ids | None = None,
        k: int = 10,
        *,
        allow: Ids | None = None,
        deny: Ids | None = None,
        unknown: Unknown = "error",
    ) -> pd.DataFrame:
        """Columns user, item, score and rank: up to k items that each user does not have.

        No `users` means all. An unknown user is an error, is skipped, or gets popular items.
        """
        frames = list(self.recommend_in_chunks(users, k, allow=allow, deny=deny, unknown=unknown))
        return frames[0] if len(frames) == 1 else pd.concat(frames, ignore_index=True)

    def recommend_in_chunks(
        self,
        users: Ids | None = None,
        k: int = 10,
        *,
        allow: Ids | None = None,
        deny: Ids | None = None,
        unknown: Unknown = "error",
    ) -> Iterator[pd.DataFrame]:
        """The rows of `recommend`, about a million at a time."""
        k, allowed = self._capped(k), self._allowed(allow, deny)
        if users is None:
            names, codes = self._users.texts[1:], np.arange(1, len(self._users.texts))
        else:
            names, codes = self._users.look_up(users, unknown)
        step = max(1, _ROWS_AT_ONCE // k)
        for at in range(0, max(len(codes), 1), step):
            ranked = self._rank(codes[at : at + step], k, allowed)
            yield self._frame(*ranked, user=names[at : at + step])

    def recommend_for(
        self, history: Ids, k: int = 10, *, allow: Ids | None = None, deny: Ids | None = None
    ) -> pd.DataFrame:
        """Columns item, score and rank, for someone new. Unknown items are ignored with a warning,
        and an empty history gets popular items."""
        k, allowed = self._capped(k), self._allowed(allow, deny)
        names, codes = self._items.look_up(history, "popular")
        if len(codes) and not codes.any():
            raise ValueError(f"no item of the history is known: {names[:5].tolist()}")
        if not codes.all():
            warnings.warn(f"ignored unknown items: {names[codes == 0][:5].tolist()}", stacklevel=2)
        items = self._tensor(codes[codes > 0])
        row = Csr.from_pairs(torch.zeros_like(items), items, (1, self.model.n_items))
        if not row.nnz:
            return self._frame(*self._popular(k, row, allowed))
        return self._frame(*self.model.rank_histories(row, k, row, allowed))

    def similar_items(self, items: Ids, k: int = 10) -> pd.DataFrame:
        """Columns query, item, score and rank. The score is a cosine."""
        names, codes = self._items.look_up(items, "error")
        queries = self._tensor(codes)
        rows = torch.arange(len(queries), device=queries.device)
        themselves = Csr.from_pairs(rows, queries, (len(queries), self.model.n_items))
        directions, index = self._directions
        return self._frame(
            *index.search(directions[queries], self._capped(k), themselves), query=names
        )

    def explain(self, user: Id, item: Id, k: int = 10) -> pd.DataFrame:
        """Columns item, contribution and rank: the user's items that most raise `item`'s score."""
        (row,), (target,) = (
            self._users.look_up(user, "error")[1],
            self._items.look_up(item, "error")[1],
        )
        history = self.model.graph.row_range(int(row), int(row) + 1)
        shares, places = self.model.contributions(history, int(target)).topk(
            min(self._capped(k), history.nnz)
        )
        frame = self._frame(shares[None], history.indices[places][None])
        return frame.rename(columns={"score": "contribution"})

    def user_vectors(self) -> pd.DataFrame:
        """A row for each user, indexed by id. Dot products with `item_vectors` are the scores."""
        return self._vectors(0, self._users)

    def item_vectors(self) -> pd.DataFrame:
        """A row for each item, indexed by id."""
        return self._vectors(1, self._items)

    def __repr__(self) -> str:
        sizes = f"{self.model.n_users - 1:,} users, {self.model.n_items - 1:,} items"
        return (
            f"<Recommender {type(self.model).__name__}: {sizes}; held-out quality {self.quality}>"
        )

    def _rank(self, codes: np.ndarray, k: int, allowed: Tensor | None) -> tuple[Tensor, Tensor]:
        users, team = self._tensor(codes), self.model.team
        if team.size == 1 and len(codes) and codes.all():
            return self.model.rank(users, k, self._seen[users], allowed)
        # Each process fills in its own users, and a sum puts the lists together.
        scores = torch.zeros(len(users), k, device=users.device)
        items = torch.zeros_like(scores, dtype=torch.long)
        known, strangers = (
            team.owns(users) & (users != _NOBODY),
            team.owns(users) & (users == _NOBODY),
        )
        rows = team.local(users)
        if known.any():
            scores[known], items[known] = self.model.rank(
                users[known], k, self._seen[rows[known]], allowed
            )
        if not codes.all():  # in every process, because they count the items together
            scores[strangers], items[strangers] = self._popular(
                k, self._seen[rows[strangers]], allowed
            )
        return team.all_reduce(scores), team.all_reduce(items)

    def _popular(self, k: int, exclude: Csr, allowed: Tensor | None) -> tuple[Tensor, Tensor]:
        counts = self._item_counts
        return fitting.rank_by_popularity(
            counts, k, exclude, counts > 0 if allowed is None else allowed
        )

    def _frame(self, scores: Tensor, items: Tensor, **owners: np.ndarray) -> pd.DataFrame:
        codes = items.cpu().numpy()
        rows, places = np.nonzero(codes > 0)
        columns = {name: texts[rows] for name, texts in owners.items()}
        columns["item"] = self._items.texts[codes[rows, places]]
        columns["score"] = scores.cpu().numpy()[rows, places]
        columns["rank"] = places + 1
        # The public constructor's checks would take as long as ranking one user does.
        return pd.DataFrame._from_arrays(
            list(columns.values()),
            _header(*columns).view(),
            pd.RangeIndex(len(rows)),
            verify_integrity=False,
        )

    def _allowed(self, allow: Ids | None, deny: Ids | None) -> Tensor | None:
        if allow is None and deny is None:
            return None
        allowed = np.full(self.model.n_items, allow is None)
        for listed, verdict in ((allow, True), (deny, False)):
            if listed is not None:
                allowed[self._items.look_up(listed, "skip")[1]] = verdict
        allowed[0] = False
        return self._tensor(allowed)

    def _capped(self, k: int) -> int:
        if not isinstance(k, int | np.integer) or k < 1:
            raise ValueError(f"k must be a positive integer, not {k!r}")
        return min(int(k), self.model.n_items - 1)

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self.model.device)

    @cached_property
    def _item_counts(self) -> Tensor:
        return self.model.team.all_reduce(self._seen.indices.bincount(minlength=self.model.n_items))

    @cached_property
    def _directions(self) -> tuple[Tensor, ItemIndex]:
        directions = torch.nn.functional.normalize(self.model.similarity_vectors())
        return directions, ItemIndex(directions, self._allowed(None, []))

    def _vectors(self, side: int, ids: "_Ids") -> pd.DataFrame:
        if not isinstance(self.model, FactorRecommender):
            raise ValueError(
                f"the scores of {type(self.model).__name__} are not dot products: "
                'for vectors, fit with model="SGDE"'
            )
        vectors = self.model.vectors[side][1:].cpu().numpy()
        return pd.DataFrame(vectors, pd.Index(ids.texts[1:], name=ids.kind), copy=True)


@cache
def _header(*names: str) -> pd.Index:
    return pd.Index(names)


class _Ids:
    """The texts of users or items by code, and their codes by text. Code 0 is padding."""

    def __init__(self, kind: str, texts: np.ndarray) -> None:
        self.kind, self.texts = kind, np.asarray(texts, dtype=object)
        self.codes = {text: code for code, text in enumerate(self.texts.tolist()) if code}

    def look_up(self, ids: Ids, unknown: Unknown) -> tuple[np.ndarray, np.ndarray]:
        """Texts and codes. Under "popular", an unknown id stays, with code 0."""
        if unknown not in ("error", "skip", "popular"):
            raise ValueError(f"unknown is error, skip or popular, not {unknown!r}")
        if getattr(ids, "ndim", 1) > 1:
            raise ValueError(f"give {self.kind}s as a list or a single column, not as a table")
        listed: Any = ids.tolist() if isinstance(ids, Tensor) else ids
        several = isinstance(listed, Iterable) and not isinstance(listed, str)
        texts = [id_text(value) for value in (listed if several else [listed])]
        missing = [text for text in texts if text not in self.codes]
        if missing and unknown == "error":
            raise ValueError(f"unknown {self.kind}: {', '.join(map(repr, missing[:5]))}")
        if unknown == "skip":
            texts = [text for text in texts if text in self.codes]
        codes = [self.codes.get(text, 0) for text in texts]
        return np.array(texts, dtype=object), np.array(codes, dtype=np.int64)
