import pytest
import scipy.sparse as sp
import scipy.stats
import torch
from support import dense, random_graph

from recbole_sgde.linalg.sampling import TripleSampler, UnseenItems, hold_out, walk, walk_among_some
from recbole_sgde.linalg.sparse import Csr


def seeded(seed=0):
    return torch.Generator().manual_seed(seed)


def assert_drawn_from(counts, chances):
    assert not counts[chances == 0].any()
    expected = chances[chances > 0] / chances.sum() * counts.sum()
    assert scipy.stats.chisquare(counts[chances > 0], expected).pvalue > 1e-3


@pytest.mark.parametrize("seed", range(4))
def test_sparse_operations_match_dense_ones(seed):
    graph = random_graph(30, 20, 0.2, seed)
    graph = graph.with_values(torch.rand(graph.nnz, generator=seeded(seed)) + 1)
    full, block = dense(graph), torch.rand(20, 3, dtype=torch.float64)
    rows = torch.tensor([7, 7, 29, 0])
    torch.testing.assert_close(graph @ block, full @ block)
    assert torch.equal(dense(graph.T), full.T)
    assert torch.equal(dense(graph[rows]), full[rows])
    assert torch.equal(dense(graph.row_range(25, 40)), full[25:])
    assert torch.equal(graph.contains(torch.arange(30)[:, None], torch.arange(20)), full > 0)


def test_triples_are_uniform_over_users_their_items_and_the_rest():
    graph = random_graph(12, 9, 0.4, seed=1)
    has = dense(graph)
    lacks = (1 - has) * (has.sum(1, keepdim=True) > 0)
    lacks[:, 0] = 0
    users, liked, other = TripleSampler(graph, seeded()).by_user(50_000)
    for items, pool in ((liked, has), (other, lacks)):
        counts = (users * 9 + items).bincount(minlength=12 * 9).view(12, 9)
        assert_drawn_from(counts, (pool / pool.sum(1, keepdim=True)).nan_to_num())


def test_a_user_with_every_item_is_never_drawn():
    sampler = TripleSampler(Csr.from_scipy(sp.csr_matrix([[0, 1, 1, 1], [0, 1, 0, 1]])), seeded())
    for users, _, other in (sampler.by_user(50), sampler.by_edge()):
        assert set(users.tolist()) == {1}
        assert set(other.tolist()) == {2}


@pytest.mark.parametrize("n_hops", [1, 3])
def test_walks_end_where_the_transition_matrix_says(n_hops):
    graph = random_graph(15, 12, 0.25, seed=2)
    full, start = dense(graph), int(graph.lengths.argmax())
    hop = (full / full.sum(1, keepdim=True)).nan_to_num() @ (full / full.sum(0)).nan_to_num().T
    chances = sum(hop.matrix_power(n)[start] for n in range(1, n_hops + 1))
    ends = walk(graph, graph.T, torch.full((30_000,), start), n_hops, seeded())
    assert_drawn_from(ends.bincount(minlength=15), chances)


@pytest.mark.parametrize("one_in", [1, 2, 8])
def test_walks_among_some_users_come_home_about_as_often_as_among_all(one_in):
    graph = random_graph(1600, 800, 0.02, seed=4)
    full, users = dense(graph), torch.arange(0, 1600, one_in)
    chances = (full / full.sum(0)).nansum(1) / full.sum(1)
    starts = torch.arange(len(users)).repeat(20 * one_in)
    ends = walk_among_some(graph[users], starts, 1, seeded(), one_in)
    assert float((ends == starts).double().mean() / chances.mean()) == pytest.approx(1, abs=0.3)


def test_distinct_draws_are_unseen_and_take_all_when_few_remain():
    graph = random_graph(60, 25, 0.5, seed=3)
    drawn = UnseenItems(graph).draw_distinct(torch.arange(60), 12, seeded())
    for has, items in zip(dense(graph), drawn, strict=True):
        real = items[items > 0]
        assert len(real.unique()) == len(real) == min(12, 24 - has.sum())
        assert not has[real].any()


def test_holding_out_empties_no_user():
    users = torch.arange(400).repeat_interleave(torch.arange(400) % 4 + 1)
    held = hold_out(users, 0.3, seeded())
    assert held.sum() == 300
    assert len(users[~held].unique()) == 400
