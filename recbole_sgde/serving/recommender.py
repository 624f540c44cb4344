"""The fitted model that an engineer holds: their ids in, tables out."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Literal, Self, Unpack

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from ..data.feedback import hidden_rows, likes
from ..data.files import FilePath
from ..linalg.devices import chosen_device
from ..linalg.limits import Allowed, Limits
from ..linalg.sparse import Csr
from ..progress import Progress, stage
from ..scorers.base import Ranked
from ..scorers.factors import FactorScorer
from ..scorers.popularity import popular_where
from ..scorers.similarity import Similarity
from . import saved
from .caps import Lists
from .histories import read_histories, some_sessions
from .ids import Id, IdIndex, Ids
from .rules import ListOptions, Options, RuleReader

if TYPE_CHECKING:
    from ..data.reader import Source

Unknown = Literal["error", "skip", "popular"]
ROWS_AT_ONCE = 1 << 20


class Recommender:
    """Recommendations by your own ids, which come back as text. It is safe in threads.

    Attributes:
        quality: Metrics on held-out rows: the model's first, then the baselines'.
        protocol: Which rows were held out: "future", "next-item", or "none" for random ones.
        summary: How many rows were read, merged, left out and disliked.
        repeats: Whether a list may hold items that its user has, unless the call says.
        growth: What `update` has added since the fit, and whether a refit is due; or None.
        checksum: That of the file that it was loaded from, or None.

    >>> import pandas as pd
    >>> table = pd.DataFrame({"user": list("aabbbc"), "item": list("xyxyzx")})
    >>> Recommender.fit(table).recommend("a")["item"].tolist()
    ['z']
    """

    def __init__(self, fitted: saved.Fitted) -> None:
        self.quality, self.protocol, self.summary = fitted.quality, fitted.protocol, fitted.summary
        self._fitted, self._scorer = fitted, fitted.scorer
        self._device = fitted.scorer.graph.device
        self.repeats, self.growth, self.checksum = fitted.repeats, fitted.growth, fitted.checksum
        self._users = IdIndex("user", fitted.rows.user_ids)
        self._items = IdIndex("item", fitted.rows.item_ids)
        self._rules = RuleReader(self._items, fitted.rows.catalogue, self._device)
        covered_users, self._covered_items = (m.cpu().numpy() for m in self._scorer.coverage())
        self._uncovered_users = ~covered_users

    @classmethod
    def fit(
        cls, data: Source, model: str | type = "AutoSGDE", *, progress: bool = True, **options: Any
    ) -> Self:
        """Measure quality on held-out rows, then fit on all of them.

        Args:
            data: A path or a list of paths, a folder of Parquet parts, a pandas, Polars or Arrow
                table, a DuckDB relation, or a SciPy sparse matrix.
            model: One of this package's models, or a subclass of one.
            progress: Whether a long fit shows its stage on a terminal.
            **options: These; how to read the table, such as `user_column`; and the model's
                settings, such as `seed` or `use_gpu`.

                - `items`: A table of the items' attributes, those without a row too.
                - `items_options`: How to read that, such as `{"item_column": "code"}`.
                - `protocol`: "future" (the default where there are times), "next-item" or "none".
                - `repeats`: Whether items that a user has may come again.
                - `min_rating`: A rating below it is seen, but not liked.
                - `success_event`: The kind of event that lists should lead to.
        """
        from ..experiments.fitting import fit_table

        with Progress(progress):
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

    def update(self, data: Source | None = None, **options: Any) -> Self:
        """Return a model that also knows later rows and items, with no new SVD or learning.

        Args:
            data: A table, as for `fit`. A row that the model has, cell for cell, is skipped.
            **options: `items`, a table of new or changed items; and how to read either table,
                where that differs from the fit.

        Raises:
            ValueError: For a model that must be fitted again, such as GDE or GCNE.
        """
        from .updating import updated

        return type(self)(updated(self._fitted, data, options))

    def evaluate(self, data: Source, **options: Any) -> saved.Quality:
        """Return metrics in the form of `quality`, on rows that came after the fit.

        Args:
            data: A table, as for `fit`. Dislikes are left out, and so are pairs that the model has
                seen, unless it ranks repeats. An item that it does not know is a miss.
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

    @property
    def attributes(self) -> list[str]:
        """The names of the catalogue's columns, but for its vectors."""
        catalogue = self._fitted.rows.catalogue
        return list(catalogue.cells) if catalogue else []

    def recommend(
        self,
        users: Ids | None = None,
        k: int = 10,
        *,
        unknown: Unknown = "error",
        **rules: Unpack[ListOptions],
    ) -> pd.DataFrame:
        """Return up to k items for each user.

        Args:
            users: One id or several. None means all users.
            k: The length of each list.
            unknown: Whether an unknown user is an error, is skipped, or gets trending items.
            **rules: `allow`, `deny`, `where`, `max_per`, `repeats` and `attributes`: see
                `ListOptions`.

        Returns:
            Columns user, item, score and rank.
        """
        frames = list(self.recommend_in_chunks(users, k, unknown=unknown, **rules))
        return frames[0] if len(frames) == 1 else pd.concat(frames, ignore_index=True)

    def recommend_in_chunks(
        self,
        users: Ids | None = None,
        k: int = 10,
        *,
        unknown: Unknown = "error",
        **rules: Unpack[ListOptions],
    ) -> Iterator[pd.DataFrame]:
        """Yield the rows of `recommend`, which has the same arguments, a million at a time."""
        if unknown not in ("error", "skip", "popular"):
            raise ValueError(f"unknown is error, skip or popular, not {unknown!r}")
        names, codes = self._users.select(users, strict=unknown == "error")
        k, read = self._capped(k), self._rules.read(rules, names, self._users)
        if unknown == "skip":
            names, codes = names[codes > 0], codes[codes > 0]
        hidden = self._disliked if self._repeats(rules) else self._seen
        step, progress = max(1, ROWS_AT_ONCE // k), Progress(len(codes) > 1)
        for at in range(0, max(len(codes), 1), step):
            some, owners = codes[at : at + step], names[at : at + step]
            with progress:
                stage("Ranking", len(codes), at)
                lists = read.apply(partial(self._rank, some), owners, hidden[self._tensor(some)], k)
            yield self._frame(lists, read.attributes, user=owners)

    def recommend_for(self, history: Ids | Source, k: int = 10, **options: Any) -> pd.DataFrame:
        """Return up to k items for someone new, or for each of several sessions.

        Args:
            history: Item ids, oldest first. Or a table, or a `Path` to one, with a column for the
                session or user, the item, and any others that `fit` reads. Unknown items are
                ignored with a warning, and an empty history gets trending items.
            k: The length of each list.
            **options: The rules of `recommend`, and how to read a table.

        Returns:
            Columns item, score and rank; for a table of sessions, after a column user.
        """
        rules: Any = {key: options.pop(key) for key in ListOptions.__annotations__ & options.keys()}
        fitted, k = self._fitted, self._capped(k)
        histories, names = read_histories(
            history, fitted.rows, self._items, fitted.time_unit, options
        )
        read = self._rules.read(rules, histories.user_ids)
        hidden = hidden_rows(histories, self._repeats(rules)).to_csr(self._device)
        liked = likes(histories)
        placed = liked.users.numpy()[self._covered_items[liked.items.numpy()]]
        uncovered = np.bincount(placed, minlength=histories.shape[0]) == 0

        def rank(rows: np.ndarray, k: int, exclude: Csr, allowed: Allowed) -> Ranked:
            ranked = self._scorer.rank_histories(
                some_sessions(histories, rows), k, exclude, allowed
            )
            return self._trending_where(uncovered[rows], ranked, exclude, allowed)

        with Progress(len(uncovered) > 1):
            stage("Ranking", len(uncovered))
            lists = read.apply(rank, histories.user_ids, hidden, k)
        return self._frame(lists, read.attributes, **({} if names is None else {"user": names}))

    def similar_items(
        self, items: Ids | None = None, k: int = 10, **rules: Unpack[Options]
    ) -> pd.DataFrame:
        """Return up to k items like each of `items`: none for one that the model cannot place.

        Args:
            items: One id or several. None means all items.
            k: The length of each list.
            **rules: As for `recommend`, but for `repeats`.

        Returns:
            Columns query, item, score and rank. The score is a cosine, lowered for an item with
            fewer users than the square root of the query's.
        """
        if "repeats" in rules:
            raise TypeError("similar_items takes no argument repeats")
        names, codes = self._items.select(items, strict=True)
        read, queries = self._rules.read(rules, names, self._items), self._tensor(codes)
        rows = torch.arange(len(queries) + 1, device=self._device)
        themselves = Csr(rows, queries, rows[1:].float(), len(self._items.texts))

        def rank(rows: np.ndarray, k: int, exclude: Csr, allowed: Allowed) -> Ranked:
            return self._similarity.rank(self._tensor(codes[rows]), k, Limits(exclude, allowed))

        with Progress(len(codes) > 1):
            stage("Comparing items", len(codes))
            lists = read.apply(rank, names, themselves, self._capped(k))
        return self._frame(lists, read.attributes, query=names)

    def explain(self, user: Id, item: Id, k: int = 10) -> pd.DataFrame:
        """Return up to k of the items that `user` likes which most raise the score of `item`.

        Returns:
            Columns item, contribution and rank.
        """
        (row,), (target,) = self._users.require(user)[1].tolist(), self._items.require(item)[1]
        items, shares = self._scorer.contributions(row, int(target))
        length = min(self._capped(k), 0 if self._uncovered_users[row] else len(items))
        shares, places = shares.topk(length)
        frame = self._frame((shares[None].cpu().numpy(), items[places][None].cpu().numpy()), {})
        return frame.rename(columns={"score": "contribution"})

    def user_vectors(self) -> pd.DataFrame:
        """Return a row for each user, by id. Dot products with `item_vectors` are the scores."""
        return _vector_frame(self._factors().user_vectors, self._users)

    def item_vectors(self) -> pd.DataFrame:
        """Return a row for each item, by id."""
        return _vector_frame(self._factors().item_vectors, self._items)

    def __reduce__(self) -> tuple[type, tuple[saved.Fitted]]:
        return type(self), (self._fitted,)  # to another process, without the caches

    def __repr__(self) -> str:
        sizes = f"{len(self._users.texts) - 1:,} users, {len(self._items.texts) - 1:,} items"
        return f"<Recommender {self._fitted.model}: {sizes}; held-out quality {self.quality}>"

    def _rank(
        self, codes: np.ndarray, rows: np.ndarray, k: int, exclude: Csr, allowed: Allowed
    ) -> Ranked:
        ranked = self._scorer.rank(self._tensor(codes[rows]), k, exclude, allowed)
        return self._trending_where(self._uncovered_users[codes[rows]], ranked, exclude, allowed)

    def _trending_where(
        self, uncovered: np.ndarray, ranked: Ranked, exclude: Csr, allowed: Allowed
    ) -> Ranked:
        if not uncovered.any():
            return ranked
        return popular_where(
            self._tensor(uncovered), ranked, self._fitted.trending, exclude, allowed
        )

    def _frame(
        self, lists: Lists, attributes: Mapping[str, np.ndarray], **owners: np.ndarray
    ) -> pd.DataFrame:
        scores, codes = lists
        rows, places = np.nonzero(codes > 0)
        columns, items = {name: texts[rows] for name, texts in owners.items()}, codes[rows, places]
        columns |= {"item": self._items.texts[items], "score": scores[rows, places]}
        columns["rank"] = places + 1
        for name, cells in attributes.items():
            columns[f"item_{name}" if name in columns else name] = cells[items]
        return pd.DataFrame(columns, pd.RangeIndex(len(rows)), copy=False)

    def _repeats(self, rules: ListOptions) -> bool:
        repeats = rules.get("repeats")
        if repeats not in (None, True, False):
            raise ValueError(f"repeats is True or False, not {repeats!r}")
        return self.repeats if repeats is None else repeats

    def _capped(self, k: int) -> int:
        if not isinstance(k, int | np.integer) or k < 1:
            raise ValueError(f"k must be a positive integer, not {k!r}")
        return min(int(k), len(self._items.texts) - 1)

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self._device)

    @cached_property
    def _seen(self) -> Csr:
        seen, graph = self._fitted.seen, self._scorer.graph
        return graph if len(seen) == graph.nnz else seen.to_csr(self._device)

    @cached_property
    def _disliked(self) -> Csr:
        return hidden_rows(self._fitted.seen, repeats=True).to_csr(self._device)

    @cached_property
    def _similarity(self) -> Similarity:
        return Similarity.of(self._scorer)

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
