"""The fitted model that an engineer holds: their ids in, tables out."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from ..data.files import FilePath
from ..linalg.devices import chosen_device
from ..linalg.ranking import NO_ITEM, ItemIndex
from ..linalg.sparse import Csr
from ..scorers.base import Ranked
from ..scorers.factors import FactorScorer
from ..scorers.popularity import popular_where
from . import saved
from .histories import read_histories
from .ids import Id, IdIndex, Ids

if TYPE_CHECKING:
    from ..data.reader import Source

Unknown = Literal["error", "skip", "popular"]
ROWS_AT_ONCE = 1 << 20


class Recommender:
    """Recommendations by your own ids, which come back as text. It is safe in threads.

    Attributes:
        quality: Metrics on held-out rows: the model's first, then the baselines'.
        protocol: Which rows were held out: "future", "next-item", or "none" for random ones.
        summary: How many rows were read, merged and left out.

    >>> import pandas as pd
    >>> table = pd.DataFrame({"user": list("aabbbc"), "item": list("xyxyzx")})
    >>> Recommender.fit(table).recommend("a")["item"].tolist()
    ['z']
    """

    def __init__(self, fitted: saved.Fitted) -> None:
        self.quality, self.protocol, self.summary = fitted.quality, fitted.protocol, fitted.summary
        self._fitted, self._scorer = fitted, fitted.scorer
        self._device = fitted.scorer.graph.device
        is_same = fitted.seen is fitted.rows
        self._seen = self._scorer.graph if is_same else fitted.seen.to_csr(self._device)
        self._users = IdIndex("user", fitted.rows.user_ids)
        self._items = IdIndex("item", fitted.rows.item_ids)
        covered_users, self._covered_items = self._scorer.coverage()
        self._uncovered_users = ~covered_users.cpu().numpy()

    @classmethod
    def fit(
        cls, data: Source, model: str | type = "AutoSGDE", *, progress: bool = False, **options: Any
    ) -> Self:
        """Measure quality on held-out rows, then fit on all of them.

        Args:
            data: A path or a list of paths, a folder of Parquet parts, a pandas, Polars or Arrow
                table, a DuckDB relation, or a SciPy sparse matrix.
            model: One of this package's models, or a subclass of one.
            progress: Whether to show the epochs on a terminal.
            **options: `protocol` ("future", "next-item" or "none"; by default "future" where
                there are times), how to read the table, such as `user_column`, and the model's
                settings, such as `seed` or `use_gpu`.
        """
        from ..experiments.fitting import fit_table

        return cls(fit_table(data, model, options, progress))

    @classmethod
    def load(cls, path: FilePath, *, use_gpu: bool = True, gpu_id: int | str = 0) -> Self:
        """Open a file that `save` wrote, on the GPU `gpu_id` if there is one and `use_gpu`."""
        return cls(saved.load(path, chosen_device(use_gpu, gpu_id)))

    @classmethod
    def from_checkpoint(
        cls,
        path: FilePath,
        *,
        exclude_test_rows: bool = False,
        data_path: FilePath | None = None,
        use_gpu: bool | None = None,
        gpu_id: int | str | None = None,
    ) -> Self:
        """Open an experiment's model. A checkpoint is a pickle: open only those that you trust.

        Args:
            path: The checkpoint. Its dataset is read again.
            exclude_test_rows: Whether users' test items are hidden too, as for deployment.
            data_path: The folder of datasets, if it has moved.
            use_gpu, gpu_id: The device. By default, the experiment's settings choose it.
        """
        from ..experiments.fitting import from_checkpoint

        return cls(from_checkpoint(path, exclude_test_rows, data_path, use_gpu, gpu_id))

    def save(self, path: FilePath) -> None:
        """Write the model, with its ids and rows, as one file at `path`."""
        saved.save(self._fitted, path)

    def evaluate(self, data: Source, **options: Any) -> saved.Quality:
        """Return metrics in the form of `quality`, on rows that came after the fit.

        Args:
            data: A table, as for `fit`. Pairs that the model has seen are left out, and an item
                that it does not know is a miss.
            **options: How to read the table.
        """
        from ..experiments.fitting import evaluate_table

        return evaluate_table(self._fitted, data, options)

    @property
    def users(self) -> list[str]:
        """The ids of all users."""
        return self._users.texts[1:].tolist()

    @property
    def items(self) -> list[str]:
        """The ids of all items."""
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
        """Return up to k items that each user does not have.

        Args:
            users: One id or several. None means all users.
            k: The length of each list.
            allow: Recommend only these items.
            deny: Never recommend these items.
            unknown: Whether an unknown user is an error, is skipped, or gets trending items.

        Returns:
            Columns user, item, score and rank.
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
        """Yield the rows of `recommend`, which has the same arguments, a million at a time."""
        k, allowed = self._capped(k), self._allowed(allow, deny)
        if unknown not in ("error", "skip", "popular"):
            raise ValueError(f"unknown is error, skip or popular, not {unknown!r}")
        if users is None:
            names, codes = self._users.texts[1:], np.arange(1, len(self._users.texts))
        else:
            names, codes = (self._users.require if unknown == "error" else self._users.look_up)(
                users
            )
        if unknown == "skip":
            names, codes = names[codes > 0], codes[codes > 0]
        step = max(1, ROWS_AT_ONCE // k)
        for at in range(0, max(len(codes), 1), step):
            ranked = self._rank(codes[at : at + step], k, allowed)
            yield self._frame(ranked, user=names[at : at + step])

    def recommend_for(
        self,
        history: Ids | Source,
        k: int = 10,
        *,
        allow: Ids | None = None,
        deny: Ids | None = None,
        **options: Any,
    ) -> pd.DataFrame:
        """Return up to k items for someone new, or for each of several sessions.

        Args:
            history: Item ids, oldest first. Or a table, or a `Path` to one, with a column for the
                session or user, the item and optionally the time. Unknown items are ignored with
                a warning, and an empty history gets trending items.
            k, allow, deny: As for `recommend`.
            **options: How to read a table.

        Returns:
            Columns item, score and rank; for a table of sessions, after a column user.
        """
        k, allowed = self._capped(k), self._allowed(allow, deny)
        histories, names = read_histories(history, self._items, options)
        seen = histories.to_csr(self._device)
        uncovered = seen.where(self._covered_items[seen.indices]).lengths == 0
        ranked = self._scorer.rank_histories(histories, k, seen, allowed)
        ranked = popular_where(uncovered, ranked, self._fitted.trending, seen, allowed)
        return self._frame(ranked, **({} if names is None else {"user": names}))

    def similar_items(self, items: Ids, k: int = 10) -> pd.DataFrame:
        """Return up to k items like each of `items`: none for one that the model cannot place.

        Returns:
            Columns query, item, score and rank. The score is a cosine.
        """
        names, codes = self._items.require(items)
        queries = self._tensor(codes)
        rows = torch.arange(len(queries), device=self._device)
        themselves = Csr.from_pairs(rows, queries, (len(queries), self._seen.n_columns))
        directions, index = self._directions
        scores, found = index.search(directions[queries], self._capped(k), themselves)
        found = found.masked_fill(~self._covered_items[queries, None], NO_ITEM)
        return self._frame((scores, found), query=names)

    def explain(self, user: Id, item: Id, k: int = 10) -> pd.DataFrame:
        """Return up to k of `user`'s items that most raise the score of `item`.

        Returns:
            Columns item, contribution and rank.
        """
        (row,), (target,) = self._users.require(user)[1].tolist(), self._items.require(item)[1]
        history = self._scorer.graph.row_range(row, row + 1)
        length = 0 if self._uncovered_users[row] else min(self._capped(k), history.nnz)
        shares, places = self._scorer.contributions(row, int(target)).topk(length)
        frame = self._frame((shares[None], history.indices[places][None]))
        return frame.rename(columns={"score": "contribution"})

    def user_vectors(self) -> pd.DataFrame:
        """Return a row for each user, by id. Dot products with `item_vectors` are the scores."""
        return _vector_frame(self._factors().user_vectors, self._users)

    def item_vectors(self) -> pd.DataFrame:
        """Return a row for each item, by id."""
        return _vector_frame(self._factors().item_vectors, self._items)

    def __repr__(self) -> str:
        sizes = f"{len(self._users.texts) - 1:,} users, {len(self._items.texts) - 1:,} items"
        return f"<Recommender {self._fitted.model}: {sizes}; held-out quality {self.quality}>"

    def _rank(self, codes: np.ndarray, k: int, allowed: Tensor | None) -> Ranked:
        users, uncovered = self._tensor(codes), self._uncovered_users[codes]
        seen = self._seen[users]
        ranked = self._scorer.rank(users, k, seen, allowed)
        if not uncovered.any():
            return ranked
        return popular_where(self._tensor(uncovered), ranked, self._fitted.trending, seen, allowed)

    def _frame(self, ranked: Ranked, **owners: np.ndarray) -> pd.DataFrame:
        scores, codes = (part.cpu().numpy() for part in ranked)
        rows, places = np.nonzero(codes > 0)
        columns = {name: texts[rows] for name, texts in owners.items()}
        columns["item"] = self._items.texts[codes[rows, places]]
        columns["score"] = scores[rows, places]
        columns["rank"] = places + 1
        return pd.DataFrame(columns, copy=False)

    def _allowed(self, allow: Ids | None, deny: Ids | None) -> Tensor | None:
        if allow is None and deny is None:
            return None
        allowed = np.full(self._seen.n_columns, allow is None)
        for name, listed, verdict in (("allow", allow, True), ("deny", deny, False)):
            if listed is not None:
                allowed[self._items.require_any(listed, name)[1]] = verdict
        allowed[0] = False
        return self._tensor(allowed)

    def _capped(self, k: int) -> int:
        if not isinstance(k, int | np.integer) or k < 1:
            raise ValueError(f"k must be a positive integer, not {k!r}")
        return min(int(k), self._seen.n_columns - 1)

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self._device)

    @cached_property
    def _directions(self) -> tuple[Tensor, ItemIndex]:
        directions = torch.nn.functional.normalize(self._scorer.similarity_vectors())
        return directions, ItemIndex(directions, self._covered_items)

    def _factors(self) -> FactorScorer:
        if not isinstance(self._scorer, FactorScorer):
            raise ValueError(
                f"the scores of {self._fitted.model} are not dot products: "
                'for vectors, fit with model="SGDE"'
            )
        return self._scorer


def _vector_frame(vectors: Tensor, ids: IdIndex) -> pd.DataFrame:
    return pd.DataFrame(
        vectors[1:].cpu().numpy(), pd.Index(ids.texts[1:], name=ids.kind), copy=True
    )
