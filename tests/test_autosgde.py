"""AutoSGDE's core, without RecBole."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import torch

from recbole_sgde.autosgde import pooling
from recbole_sgde.autosgde.candidates import mix_of_items, shortlist, with_mix
from recbole_sgde.autosgde.features import available_groups, build_features
from recbole_sgde.autosgde.folds import time_matters, training_folds
from recbole_sgde.autosgde.histories import Histories
from recbole_sgde.autosgde.index import build_index
from recbole_sgde.autosgde.listwise import Examples, descend, sample_examples
from recbole_sgde.autosgde.neighbors import strongest
from recbole_sgde.autosgde.quantiles import fit_quantiles, read_quantiles
from recbole_sgde.autosgde.scorer import AutoScorer
from recbole_sgde.autosgde.settings import AutoSettings
from recbole_sgde.autosgde.training import fit
from recbole_sgde.autosgde.trends import HALF_LIVES
from recbole_sgde.data.interactions import Interactions, padded_ids
from recbole_sgde.data.splitting import last_items, latest_rows
from recbole_sgde.linalg.sparse import Csr

CPU = torch.device("cpu")
SETTINGS = AutoSettings(n_components=16, shortlist_size=30, n_training_lists=1500)
TASKS = ("random", "future", "next-item")


def table(users, items, times=None, shape=None):
    users, items = torch.as_tensor(users), torch.as_tensor(items)
    shape = shape or (int(users.max()) + 1, int(items.max()) + 1)
    ids = (padded_ids(map(str, range(1, size))) for size in shape)
    times = None if times is None else torch.as_tensor(times, dtype=torch.float64)
    return Interactions(users, items, *ids, times)


def planted(kind, n_users=500, n_items=200, length=12):
    """Rows that follow ten tastes, a trend, or a sequence."""
    rng = np.random.default_rng(0)
    users = np.arange(n_users).repeat(length)
    times = np.sort(rng.random((n_users, length))).ravel()
    items = rng.integers(n_items, size=len(users))
    if kind == "tastes":  # each taste moves on to later items
        items = ((items / n_items + times / 2) / 1.5 * n_items).astype(int)
        items = np.where(rng.random(len(users)) < 0.8, items // 10 * 10 + users % 10, items)
    elif kind == "trend":  # ten items are in fashion at a time, whoever the user is
        fashion = (times * 4).astype(int) * 10 + items % 10
        items = np.where(rng.random(len(users)) < 0.4, fashion, items)
    else:
        successor = rng.permutation(n_items)
        for row in np.flatnonzero(rng.random(len(users)) < 0.7):
            items[row] = successor[items[row - 1]]
    rows = table(users + 1, items + 1, times, (n_users + 3, n_items + 3))
    return rows.take(rows.distinct_mask("first"))


def fitted(rows, task, **options):
    return fit(rows, task, SETTINGS, 0, CPU, **options)


def recall(rows, hidden, task, k=10):
    scorer, test = fitted(rows.take(~hidden), task), rows.take(hidden)
    items = scorer.rank(test.users, k, scorer.graph[test.users])[1]
    return float((items == test.items[:, None]).any(1).float().mean())


def all_lists(scorer, k=10):
    return scorer.rank(torch.arange(scorer.graph.shape[0]), k)


@pytest.fixture(scope="module")
def log():
    return planted("tastes")


@pytest.fixture(scope="module", params=TASKS)
def task(request):
    return request.param


@pytest.fixture(scope="module")
def scorer(log, task):
    return fitted(log, task)


class Oracle:
    """Every feature in dense float64, on a graph so small that no list is cut short."""

    def __init__(self, rows, index):
        self.index = {name: array.double().numpy() for name, array in index.items()}
        users, items = index["user_codes"][rows.users], index["item_codes"][rows.items]
        self.times = np.full((int(users.max()) + 1, int(items.max()) + 1), np.nan)
        self.times[users, items] = (rows.times[:, None] >= rows.times).double().mean(1)
        graph = self.graph = np.isfinite(self.times) * 1.0
        self.activity, degrees = graph.sum(1), graph.sum(0)
        self.degrees, off_diagonal = degrees, 1 - np.eye(len(degrees))
        self.histories = [np.argsort(-t)[: np.isfinite(t).sum()] for t in self.times]
        damped = graph / np.sqrt(degrees + 5)
        self.normalised = graph / np.sqrt(np.outer(self.activity + 1, degrees + 1))
        self.tables = {"neighbors": damped.T * (self.activity + 1) ** -0.25 @ damped * off_diagonal}
        for name, reach, power in (("next", 2, 2), ("later", 20, 0.7)):
            counts = np.zeros_like(off_diagonal)
            for history in self.histories:
                for gap in range(1, reach + 1):
                    counts[history[gap:], history[:-gap]] += gap**-power
            self.tables[name] = counts / np.outer((degrees + 3) ** 0.6, (degrees + 3) ** 0.3)

    def features(self, user, items):
        """Return each group's values for a user's candidates, and the mix of every item."""
        index, history, log = self.index, self.histories[user], np.log
        times, places = self.times[user, history], np.arange(len(history))
        views = np.array(
            [np.maximum(decay**places, 1e-6) for decay in (1, 0, 0.7, 0.93)]
            + [0.5 ** np.minimum((times[0] - times) / half, 20) for half in (0.02, 0.0005)]
        )
        votes, sums = {}, {}
        for name, count in (("neighbors", 128), ("next", 4), ("later", 16)):
            votes[name], own = self.tables[name][history[:count]], views[:, :count]
            sums[name] = own @ votes[name] / np.maximum(own @ votes[name].max(1), 1e-6)[:, None]
        closeness = self.normalised[:, history] @ views[3]
        votes["peers"] = self.normalised * (closeness > 0)[:, None]
        closeness = np.minimum(closeness / np.sort(closeness)[-2], 1) ** np.array([[1], [3]])
        newest = [row[own[0]] if len(own) else 0 for row, own in self._users()]
        sums["peers"] = closeness @ votes["peers"] / (closeness @ newest)[:, None]
        prior = ((self.degrees + 1) / (self.degrees.max() + 1)) ** 0.2 * (self.degrees > 0)
        lacks, neighbors = 1 - self.graph[user], self.tables["neighbors"]
        first = 0.3 * sum(own.sum(0) for own in sums.values()) * prior * lacks
        sums["second_hop"] = (first @ neighbors / (first @ neighbors.max(1)))[None]
        groups = {name: log(own[:, items] + 1e-3) for name, own in sums.items()}
        for name in ("neighbors", "peers"):
            own = votes[name][:, items]
            groups[name] = [*groups[name], log(own.max(0) + 1e-3), log((own > 0).sum(0) + 1)]

        vectors = index["fine.vectors"]
        probes = views * index["fine.scales"][history] @ vectors[history]
        scores, norms = probes @ vectors[items].T, np.linalg.norm(vectors[items], axis=1)
        groups["fine"] = [
            *self._squashed(index["fine.octaves"] * probes[0] @ vectors[items].T, scores[0]),
            *self._squashed(scores, scores),
            *self._cosines(probes, vectors[items]),
            log(norms + 1e-4),
            log(np.linalg.norm(probes[0]) + 1e-6),
        ]
        vectors = index["coarse.vectors"]
        probes = views * index["coarse.scales"][history] @ vectors[history]
        smooth = np.maximum(vectors @ probes[0], 0)
        mix = (0.3 * (sum(s.sum(0) for s in sums.values()) + smooth / smooth.max()) + 0.01) * prior
        relative = mix * lacks / mix[items[0]]
        counts = (np.arange(len(items)) + 1, self.degrees[items] + 1, len(history) + 1)
        groups["shortlist"] = [log(value) for value in (relative[items] + 1e-3, *counts)]
        own = neighbors[items]
        direct, total, peak = own[:, history].sum(1), own.sum(1), own[:, history].max(1)
        values = (direct / total + 9e-3, own @ relative / total, direct, peak, total, own.max(1))
        groups["reverse"] = log(np.array(values) + 1e-3)
        probes, vectors = views @ index["sequence.sources"][history], index["sequence.vectors"]
        scores = probes @ vectors[items].T
        groups["sequence"] = [
            *self._squashed(scores, scores),
            *self._cosines(probes, vectors[items]),
        ]
        groups["audience"] = self._audience()[:, items]

        ages = max(times[0], index["now"]) - self.times[:, items]
        ages[ages < 0] = np.nan
        seen = np.isfinite(ages).sum(0)
        extremes = [np.nan_to_num(how.reduce(ages)) for how in (np.fmax, np.fmin)]
        groups["trend"] = [
            *(log(np.nansum(0.5 ** (ages / half), 0) + 0.1) for half in HALF_LIVES),
            log(seen + 0.5),
            *log(np.array(extremes) + 1e-3),
        ]
        groups["recency"] = [
            log(max(index["now"] - times[0], 0) + 1e-3),
            log(times[0] - times[-1] + 1e-3),
            *log(views[-2:].sum(1) + 0.1),
            (self.times[:, items] <= times[0]).sum(0) / (self.degrees[items] + 1),
        ]
        return groups, mix

    def _users(self):
        return zip(self.normalised, self.histories, strict=True)

    def _audience(self):
        means = self.graph.T / np.maximum(self.degrees, 1)[:, None]
        tastes = self.graph @ (self.index["fine.vectors"] * self.index["fine.scales"][:, None])
        tastes /= np.linalg.norm(tastes, axis=1, keepdims=True) + 1e-12
        mainstream = self.graph @ np.log1p(self.degrees) / np.maximum(self.activity, 1)
        shy = np.log(means @ (1 / (self.activity + 1)) + 1e-3)
        agreement = np.linalg.norm(means @ tastes, axis=1)
        return np.array([means @ np.log1p(self.activity), means @ mainstream, shy, agreement])

    @staticmethod
    def _squashed(scores, reference):
        relative = 28 * scores / np.linalg.norm(reference, axis=-1, keepdims=True)
        return np.sign(relative) * np.log1p(abs(relative))

    @staticmethod
    def _cosines(probes, vectors):
        return (
            probes @ vectors.T / np.outer(*(np.linalg.norm(a, axis=1) for a in (probes, vectors)))
        )


@pytest.fixture(scope="module")
def small():
    rng = np.random.default_rng(1)
    users, items = (rng.random((28, 24)) < np.linspace(0.15, 0.8, 28)[:, None]).nonzero()
    return table(users + 1, items + 1, rng.random(len(users)) ** 3 * 1e9)


@pytest.mark.parametrize("task", TASKS[1:])
def test_every_feature_and_the_mix_match_dense_algebra(small, task):
    index = with_mix(build_index(small, task, 12, 0, CPU), {})
    oracle = Oracle(small, index)
    [(users, batch)] = Histories.of(index).batches()
    lists = shortlist(index, batch, 30)
    features = build_features(index, lists, available_groups(index))
    mixes = mix_of_items(index, lists, torch.arange(25))
    for row, user in enumerate(users.tolist()[:-1]):
        items = lists.items[row][lists.items[row] > 0].numpy()
        assert sorted([*items, *oracle.histories[user]]) == list(range(1, 25))
        expected, mix = oracle.features(user, items)
        np.testing.assert_allclose(mixes[row], mix, rtol=2e-3)
        np.testing.assert_allclose(lists.scores[row, : len(items)], mix[items], rtol=2e-3)
        assert (np.diff(np.log(mix[items])) < 0.01).all()
        assert expected.keys() == features.keys()
        for name, values in features.items():
            for found, right in zip(values[:, row, : len(items)], expected[name], strict=True):
                np.testing.assert_allclose(found, right + 0 * items, atol=5e-3, err_msg=name)


def test_spectra_match_dense_svds(small):
    index = build_index(small, "future", 8, 0, CPU)
    oracle = Oracle(small, index)

    def truncated(matrix, k):
        u, s, vt = np.linalg.svd(matrix)
        return u[:, :k] * s[:k] @ vt[:k], vt[:k].T @ vt[:k]

    recent = np.nan_to_num(0.5 ** ((1 - oracle.times) / 0.15))
    spectra = (("fine", oracle.graph, 2, 8), ("coarse", recent, 20 * recent[recent > 0].mean(), 2))
    for name, graph, alpha, k in spectra:
        matrix = graph / np.sqrt(np.outer(graph.sum(1) + alpha, graph.sum(0) + alpha))
        vectors = index[f"{name}.vectors"]
        np.testing.assert_allclose(vectors @ vectors.T, truncated(matrix, k)[1], atol=1e-4)
        np.testing.assert_allclose(
            index[f"{name}.scales"][1:] ** -2, graph.sum(0)[1:] + alpha, 1e-4
        )
    assert index["fine.octaves"].sum(0).tolist() == [1] * 8
    smoothed = index["sequence.sources"] @ index["sequence.vectors"].T
    np.testing.assert_allclose(smoothed, truncated(oracle.tables["later"], 8)[0], atol=5e-3)


@pytest.mark.parametrize("n_ids", [50, 400_000])
def test_sums_and_look_ups_by_id(n_ids):
    generator = torch.Generator().manual_seed(0)
    ids = torch.randint(50, (5, 80), generator=generator) * (n_ids // 50)
    values = torch.rand(5, 80, generator=generator)
    dense = torch.zeros(5, n_ids).scatter_add_(1, ids, values).scatter_(1, ids[:, :3], 0)
    sums = pooling.sum_by_id(ids, values, ids[:, :3], n_ids)
    torch.testing.assert_close(torch.zeros(5, n_ids).scatter_add_(1, ids, sums), dense)
    assert sums.count_nonzero() == dense.count_nonzero()
    columns = pooling.top_columns(sums, 7)
    torch.testing.assert_close(sums.gather(1, columns), dense.topk(7).values, rtol=4e-3, atol=0)
    keys = ids.gather(1, columns)
    expected = torch.zeros(5, n_ids).scatter_(1, keys, values[:, :7]).gather(1, ids)
    assert torch.equal(pooling.look_up(keys, values[:, :7], ids, n_ids), expected)


def test_lists_keep_the_strongest_entries():
    dense = torch.rand(20, 30, generator=torch.Generator().manual_seed(0))
    dense *= dense > torch.linspace(0, 1, 20)[:, None]
    matrix = Csr.from_pairs(*dense.nonzero().T, dense.shape, dense[dense > 0])
    ids, weights = strongest(matrix, 6)
    torch.testing.assert_close(weights, dense.topk(6).values, rtol=3e-4, atol=0)
    torch.testing.assert_close(
        dense.gather(1, ids.long()) * (weights > 0), weights, rtol=3e-4, atol=0
    )


def test_a_sparse_product_matches_the_dense_one(device):
    generator = torch.Generator().manual_seed(0)
    left, right = ((torch.rand(n, generator=generator) - 0.7).relu() for n in ((9, 20), (20, 15)))
    first, second = (
        Csr.from_pairs(*m.nonzero().T.to(device), m.shape, m[m > 0].to(device))
        for m in (left, right)
    )
    product = first.times_sparse(second) @ torch.eye(15, device=device)
    torch.testing.assert_close(product.cpu(), left @ right)


def test_neighbours_are_counted_on_the_gpu_and_ranking_seldom_waits(log, simulated, monkeypatch):
    on_cpu = build_index(log, "future", 16, 0, CPU)
    monkeypatch.delattr(Csr, "to_scipy")
    scorer = fit(log, "future", SETTINGS, 0, torch.device("cuda", 0))
    for name in ("neighbors.weights", "next.weights", "later.weights"):
        torch.testing.assert_close(scorer.index[name].cpu(), on_cpu[name], rtol=1e-3, atol=0)
    users = torch.arange(1, 501, device="cuda")
    seen = scorer.graph[users]
    simulated.reset()
    scorer.rank(users, 10, seen)
    assert simulated.waits.total() <= 4


def test_the_clock_counts_rows():
    clock = fit_quantiles(torch.tensor([0, 100, 101, 101, 103, -torch.inf]).double())
    readings = read_quantiles(clock, torch.tensor([-torch.inf, 100, 102, 103, 104, 1e12]).double())
    assert readings.tolist() == pytest.approx([0, 0.4, 0.9, 1, 1, 1])


def test_sampled_lists_estimate_the_whole_softmax():
    values, targets = torch.linspace(3, 0, 100).expand(4000, -1), torch.zeros(4000, 100)
    targets[:, 70] = 1
    valid = torch.arange(100).expand(4000, -1) < 90
    found = sample_examples(values[None], valid, targets, 10, torch.Generator().manual_seed(0))
    sums = (found.features[:, :, 0] + found.offsets).exp().sum(1)
    assert float(sums.mean()) == pytest.approx(float(values[0, :90].exp().sum()), rel=0.02)
    assert found.targets.sum(1).tolist() == [1] * 4000


def test_descent_finds_the_likeliest_weight():
    """Three hits in four have the feature, so its weight is log 3."""
    targets = torch.tensor([[1.0, 0], [1, 0], [1, 0], [0, 1]])
    examples = Examples(torch.tensor([[1.0], [0]]).expand(4, 2, 1), 0 * targets, targets)
    weights, generator = [torch.zeros(1)], torch.Generator().manual_seed(0)
    descend(weights, lambda x, w: x @ w[0], examples, (200, 256), 0.05, 0, generator)
    assert float(weights[0]) == pytest.approx(np.log(3), abs=0.05)


@pytest.mark.parametrize("task", TASKS[1:])
def test_no_example_sees_a_row_after_its_cut(log, task):
    fold = next(training_folds(log, task, torch.Generator()))
    hidden = latest_rows(log) if task == "future" else last_items(log)
    assert torch.equal(fold.hidden.times, log.times[hidden])
    strangers = torch.where(hidden, 300 + log.items, log.items)
    changed = table(log.users, strangers, log.times + hidden, (503, 600))

    def features(fold):
        index = with_mix(build_index(fold.visible, task, 16, 0, CPU), {})
        histories, targets, _ = fold.questions(index)
        lists = shortlist(index, histories.padded(12), 30)
        return build_features(index, lists, available_groups(index)), targets.indices

    (before, wanted), (after, other) = map(
        features, (fold, next(training_folds(changed, task, torch.Generator())))
    )
    torch.testing.assert_close(before, after, rtol=0, atol=0)
    assert wanted.any() and not other.any()


def test_each_hidden_item_is_asked_for_from_the_items_before_it():
    rows = table([1] * 30 + [2] * 31, [*range(1, 31), *range(30, 0, -1), 31])
    fold = next(training_folds(rows, "next-item", torch.Generator()))
    index = build_index(fold.visible, "next-item", 4, 0, CPU)
    histories, targets, _ = fold.questions(index)
    assert index["items"][histories.padded(1).items[:3, 0]].tolist() == [29, 28, 27]
    assert histories.lengths[:3].tolist() == [29, 28, 27]
    third = targets[torch.tensor([2])]
    weights = dict(zip(index["items"][third.indices].tolist(), third.values.tolist(), strict=True))
    assert weights == pytest.approx({28: 1, 29: 0.3, 30: 0.09})


def test_a_planted_trend_is_found():
    rows = planted("trend")
    assert recall(rows, latest_rows(rows), "future") > 0.33  # fashion is 0.37 of the new pairs
    assert recall(rows, latest_rows(rows), "random") < 0.2


@pytest.mark.parametrize("timed", [True, False])
def test_a_planted_sequence_is_found(timed):
    rows = planted("sequence")
    rows = rows if timed else replace(rows, times=None)
    assert recall(rows, last_items(rows), "next-item", k=1) > 0.6  # of at most 0.7


def test_meaningless_times_give_the_time_blind_model(log):
    blind = all_lists(fitted(log, "random"))
    shuffled = log.times[torch.randperm(len(log), generator=torch.Generator().manual_seed(1))]
    for times in (None, 0 * log.times, shuffled):
        torch.testing.assert_close(all_lists(fitted(replace(log, times=times), "future")), blind)


@pytest.mark.parametrize("kind", ["trend", "sequence"])
def test_time_matters_until_it_is_shuffled_or_missing(kind):
    rows = planted(kind)
    assert time_matters(rows, 0) and time_matters(replace(rows, times=(rows.times * 30).floor()), 0)
    assert not time_matters(replace(rows, times=rows.times * torch.nan), 0)
    for seed in range(10):
        order = torch.randperm(len(rows), generator=torch.Generator().manual_seed(seed + 10))
        assert not time_matters(replace(rows, times=rows.times[order]), seed)


def test_few_returning_users_are_made_up_for():
    rows = planted("sequence")
    rows = replace(rows, times=rows.users + rows.times)  # each comes once
    assert "next" in fitted(rows, "future").groups


def test_codes_and_ids_without_rows_change_no_list(log, task, scorer):
    users, items = (size + 50 for size in log.shape)
    state = torch.get_rng_state()
    other = fitted(table(users - log.users, items - log.items, log.times, (users, items)), task)
    assert torch.equal(torch.get_rng_state(), state)
    known = log.users.unique()
    scores, found = other.rank(users - known, 10)
    torch.testing.assert_close((scores, items - found), scorer.rank(known, 10), rtol=0, atol=0)


def test_rank_follows_the_scores_under_any_filter(task, scorer):
    users = torch.arange(0, 503, 5)
    scores, owned = scorer.scores(users), scorer.graph[users]
    assert ("trend" in scorer.groups) == (task != "random") and scores.isfinite().all()
    assert (scores >= 0).sum(1).tolist() == [30] * len(users)
    torch.testing.assert_close(scores.clamp(min=0).sum(1), torch.ones(len(users)))
    has_rows = scorer.graph.column_sums() > 0
    assert (scores[:, has_rows].amin(1) > scores[:, ~has_rows].amax(1)).all()
    scores[:, 0] = scores[owned.rows, owned.indices] = -torch.inf
    for k, step in ((5, 1), (60, 1), (5, 9), (300, 2)):
        allowed = torch.arange(203) % step == 0
        best, items = scores.masked_fill(~allowed, -torch.inf).sort(descending=True, stable=True)
        items[best == -torch.inf] = -1
        found = scorer.rank(users, k, owned, allowed)
        assert found[0].shape == (len(users), k)
        torch.testing.assert_close([part[:, :203] for part in found], [best[:, :k], items[:, :k]])


def test_a_history_gets_its_users_list_alone_or_in_a_batch(log, scorer):
    lists = all_lists(scorer)
    torch.testing.assert_close(scorer.rank_histories(log, 10), lists)
    for user in range(1, 500, 50):
        own = log.take(log.users == user)
        found = scorer.rank_histories(table(own.users * 0, own.items, own.times, (1, 203)), 10)
        torch.testing.assert_close([part[0] for part in found], [part[user] for part in lists])


def test_sessions_without_times_or_after_the_fit_follow_their_taste(scorer):
    for times in (None, [5.0, 6, 7, 8], [torch.nan] * 4):
        session = table([1] * 4, [3, 13, 23, 202], times, (2, 203))
        assert (scorer.rank_histories(session, 5)[1][1] % 10 == 3).all()


def test_a_late_session_has_just_happened_and_an_untimed_one_is_as_good(log, scorer):
    own = log.take(log.users == 7)
    ending = own.times - own.times.max() + log.times.max()
    now, late = (scorer.rank_histories(replace(own, times=ending + t), 5) for t in (0, 1000))
    torch.testing.assert_close([part[7] for part in late], [part[7] for part in now])
    items = scorer.rank_histories(replace(log, times=None), 3)[1][1:501]
    assert ((items - 1) % 10 == torch.arange(500)[:, None] % 10).float().mean() > 0.95


def test_contributions_are_the_fall_without_each_item(log, scorer):
    own, item = log.take(log.users == 7), int(scorer.scores(torch.tensor([7])).argmax())
    only = torch.arange(203) == item

    def score(rows):
        alone = table(0 * rows.users, rows.items, rows.times, (1, 203))
        return scorer.rank_histories(alone, 1, alone.to_csr(), only)[0][0, 0]

    items, found = scorer.contributions(7, item)
    assert sorted(items.tolist()) == sorted(own.items.tolist())
    falls = [score(own) - score(own.take(own.items != left)) for left in items]
    torch.testing.assert_close(found, torch.stack(falls))


def test_arrays_rebuild_the_scorer(log, scorer):
    arrays = scorer.arrays()
    assert len({array.untyped_storage().data_ptr() for array in arrays.values()}) == len(arrays)
    rebuilt = AutoScorer.from_arrays({k: v.clone() for k, v in reversed(arrays.items())}, log)
    torch.testing.assert_close(all_lists(rebuilt, 50), all_lists(scorer, 50), rtol=0, atol=0)


def test_threads_give_the_answers_of_one(scorer):
    def answer(user):
        return scorer.rank(torch.tensor([user, user + 1]), 40)

    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(answer, range(48)))
    torch.testing.assert_close(answers, [answer(user) for user in range(48)], rtol=0, atol=0)


def test_a_refit_keeps_the_ranker(log, task, scorer):
    refit = fitted(log.take(slice(50, None)), task, reuse=scorer)
    assert torch.equal(refit.index["ranker.third"], scorer.index["ranker.third"])
    assert refit.index["degrees"].sum() == len(log) - 50


def test_groups_can_be_left_out_by_name(log):
    assert {"fine", "peers"} & set(fitted(log, "random", without=["fine"]).groups) == {"peers"}
    with pytest.raises(ValueError, match="no feature group is called fin:"):
        fitted(log, "random", without=["fin"])


@pytest.mark.parametrize(
    ("users", "items", "times"),
    [
        ([1], [1], [0]),
        ([1, 2], [1, 2], [0, 1]),
        ([1] * 12, range(1, 13), range(12)),
        ([1, 1, 1, 2], [1, 2, 3, 1], [0, 1, 2, 3]),
        ([1, 1, 1, 2, 2] * 4, [1, 1, 2, 2, 3] * 4, [torch.nan, *range(19)]),
        ([1, 2] * 6, range(1, 13), [0] * 11 + [1]),
    ],
)
def test_tiny_tables_give_whole_lists(users, items, times, task):
    rows = table(users, items, times)
    scorer = fitted(rows, task)
    scores, found = scorer.rank(torch.arange(rows.shape[0]), 15, scorer.graph)
    for user, own in enumerate(found.tolist()):
        lacks = set(items) - set(rows.items[rows.users == user].tolist())
        assert sorted(own) == [-1] * (15 - len(lacks)) + sorted(lacks)
    assert torch.equal(scores.isfinite(), found > 0)
    assert scorer.contributions(1, 1)[1].isfinite().all()
    assert scorer.rank(rows.users[:0], 3)[1].shape == (0, 3)
