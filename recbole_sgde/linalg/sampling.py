"""Seeded draws from a graph, many at once and on its device."""

import torch
from torch import Tensor

from .sorting import stable_order
from .sparse import Csr, offsets

FIRST_ITEM = 1  # column 0 is padding


def below(limits: Tensor, generator: torch.Generator) -> Tensor:
    """A uniform integer in [0, limit) for each limit."""
    fractions = torch.rand(
        limits.shape, generator=generator, device=limits.device, dtype=torch.float64
    )
    return fractions.mul_(limits).long()


def pick(pool: Tensor, count: int, generator: torch.Generator) -> Tensor:
    """Uniform draws from a pool, with replacement. An empty pool allows a count of 0."""
    return pool[torch.randint(len(pool) or 1, (count,), generator=generator, device=pool.device)]


def neighbours(graph: Csr, rows: Tensor, generator: torch.Generator) -> Tensor:
    """One column of each row, which must not be empty."""
    return graph.indices[below(graph.lengths[rows], generator).add_(graph.indptr[rows])]


def walk(out: Csr, back: Csr, starts: Tensor, n_hops: int, generator: torch.Generator) -> Tensor:
    """Where random walks of 1 to `n_hops` hops end. A hop goes out and comes back."""
    ends = neighbours(back, neighbours(out, starts, generator), generator)
    if n_hops > 1:
        lengths = below(torch.full_like(starts, n_hops), generator)
        for hop in range(1, n_hops):
            further = neighbours(back, neighbours(out, ends, generator), generator)
            ends = torch.where(lengths >= hop, further, ends)
    return ends


def walk_among_some(
    graph: Csr, starts: Tensor, n_hops: int, generator: torch.Generator, one_in: int
) -> Tensor:
    """`walk` from rows to rows, in a graph that has only one in so many of them.

    There a walk comes home that many times too often, so most that do are drawn again.
    """
    ends = walk(graph, graph.T, starts, n_hops, generator)
    again = torch.arange(len(starts), device=starts.device)
    for _ in range(2 * (one_in - 1)):
        again = again[ends[again] == starts[again]]
        again = again[below(torch.full_like(again, one_in), generator) > 0]
        ends[again] = walk(graph, graph.T, starts[again], n_hops, generator)
    return ends


class UnseenItems:
    """Numbers the items that each user lacks, so that drawing one needs no rejection loop."""

    def __init__(self, graph: Csr) -> None:
        rows = graph.rows
        self.graph = graph
        self.counts = graph.n_columns - FIRST_ITEM - graph.lengths
        earlier = torch.arange(graph.nnz, device=graph.device) - graph.indptr[rows]
        self.gaps_before = rows * graph.n_columns + graph.indices - FIRST_ITEM - earlier

    def nth(self, users: Tensor, n: Tensor) -> Tensor:
        passed = torch.searchsorted(self.gaps_before, users * self.graph.n_columns + n, right=True)
        return passed.sub_(self.graph.indptr[users]).add_(n).add_(FIRST_ITEM)

    def draw(self, users: Tensor, generator: torch.Generator) -> Tensor:
        return self.nth(users, below(self.counts[users], generator))

    def draw_distinct(self, users: Tensor, count: int, generator: torch.Generator) -> Tensor:
        """(users, count) different unseen items; padding where a user has too few."""
        available = self.counts[users]
        chosen = users.new_full((len(users), count), -1)
        for column in range(count):  # Floyd's algorithm, for all users at once
            top = available - count + column
            drawn = below(top.clamp(min=0) + 1, generator)
            taken = (chosen[:, :column] == drawn[:, None]).any(1)
            chosen[:, column] = torch.where(taken | (top < 0), top, drawn)
        return torch.where(chosen < 0, 0, self.nth(users[:, None], chosen.clamp(min=0)))


class TripleSampler:
    """Draws (user, their item, an item they lack). A user who has every item is never drawn."""

    def __init__(self, graph: Csr, generator: torch.Generator) -> None:
        self.graph, self.generator = graph, generator
        self.unseen = UnseenItems(graph)
        self.users = ((graph.lengths > 0) & (self.unseen.counts > 0)).nonzero().squeeze(1)

    def by_user(self, count: int) -> Tensor:
        """(3, count) triples in which every user is equally likely."""
        draws = pick(self.users, count, self.generator).bincount()
        users = torch.repeat_interleave(draws, output_size=count)
        return self._shuffled(users, neighbours(self.graph, users, self.generator))

    def by_edge(self) -> Tensor:
        """One triple for each edge."""
        edges = self.graph[self.users]
        return self._shuffled(self.users[edges.rows], edges.indices)

    def _shuffled(self, users: Tensor, liked: Tensor) -> Tensor:
        # Users come in order, which keeps the look-ups in cache, and are shuffled last.
        triples = torch.stack([users, liked, self.unseen.draw(users, self.generator)], dim=1)
        order = torch.randperm(len(users), generator=self.generator, device=users.device)
        return triples.index_select(0, order).T


def rank_in_group(groups: Tensor) -> tuple[Tensor, Tensor]:
    """For each element, how many of its group come before it, and how large that group is."""
    sizes = groups.bincount()
    places = torch.empty_like(groups)
    places[stable_order(groups)] = torch.arange(len(groups), device=groups.device)
    return places.sub_(offsets(sizes)[groups]), sizes[groups]


def hold_out(users: Tensor, share: float, generator: torch.Generator) -> Tensor:
    """A mask over rows that holds out a random share of them and empties no user."""
    order = torch.randperm(len(users), generator=generator, device=users.device)
    ranks, sizes = rank_in_group(users[order])
    held = torch.zeros_like(users, dtype=torch.bool)
    held[order[ranks < sizes - 1][: max(1, round(share * len(users)))]] = True
    return held
