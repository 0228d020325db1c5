"""Histories, popularity and batches, against loops written from their definitions."""

import dataclasses

import chex
import jax
import numpy as np
import pytest

from gloie_jax.plus import examples
from gloie_jax.plus.cooccurrence import cooccurrence
from gloie_jax.plus.crowd import crowd_of
from gloie_jax.plus.examples import Epochs
from gloie_jax.plus.ledger import BASKET_RATES, DAY_RATES, Ledger
from gloie_jax.plus.model import GloiePlus, PlusConfig
from gloie_jax.plus.popularity import popularity
from reco_core.data import ragged
from reco_core.data.orders import Orders
from reco_core.data.periods import DAY
from reco_core.data.vocabulary import Vocabulary
from reco_core.errors import UserError


def log_of(users, items, days=None, clock="time"):
    """From each user's list of baskets, each a list of item rows."""
    baskets = [sorted(basket) for user in users for basket in user]
    user = np.repeat(np.arange(len(users), dtype=np.int32), [len(user) for user in users])
    return Orders(
        users=Vocabulary.of(map(str, range(len(users)))),
        stores=Vocabulary.of(),
        items=Vocabulary.of(map(str, range(items))),
        user=user,
        store=np.full(len(user), -1, dtype=np.int32),
        time=np.int64((ragged.places(user) if days is None else np.array(days)) * DAY),
        starts=ragged.starts_of([len(basket) for basket in baskets]),
        item=np.concatenate(baskets).astype(np.int32),
        clock=clock,
    )


def random_log(seed, lengths=(1, 2, 9, 14, 5), items=7, clock="time"):
    rng = np.random.default_rng(seed)
    users = [
        [rng.choice(items, rng.integers(1, 4), replace=False) for _ in range(n)] for n in lengths
    ]
    days = np.concatenate([np.sort(rng.uniform(0, 60, n)) for n in lengths])
    return log_of(users, items, days if clock == "time" else None, clock)


def basket(log, order):
    return log.item[log.starts[order] : log.starts[order + 1]].tolist()


def epochs_of(log, **settings):
    one_fold = {"neighbours": 0, "leads": 0, "cycles": False}
    config = GloiePlus.resolve(PlusConfig(**one_fold | settings), log)
    return Epochs(Ledger(log, window=config.window, timed=log.clock == "time"), config)


def batches_of(log, seed=0, **settings):
    return [batch.arrays for batch in epochs_of(log, **settings)(np.random.default_rng(seed))]


@pytest.mark.parametrize("seed", range(3))
def test_every_prefix_matches_a_loop_over_its_baskets(seed):
    log = random_log(seed)
    ledger, last, day = Ledger(log, window=99, timed=True), np.arange(len(log)), log.time / DAY
    pasts = ledger.pasts(last, day + 2, ledger.slots(last), (len(log), 256))
    for order in last:
        earlier = range(log.user_starts[log.user[order]], order + 1)
        slots = np.flatnonzero(pasts.row == order)
        assert sorted(pasts.item[slots]) == sorted({i for o in earlier for i in basket(log, o)})
        assert len(slots) == ledger.most_slots(last)[order]
        for slot in slots:
            bought = [o for o in earlier if pasts.item[slot] in basket(log, o)]
            first, before, latest = bought[0], bought[-2:][0], bought[-1]
            totals = sum(
                np.array([1, 1, 1, *[1 / len(basket(log, o))] * 2, 1, 1])
                * np.exp(-(latest - o) * BASKET_RATES - (day[latest] - day[o]) * DAY_RATES)
                for o in bought
            )
            habit = [len(bought), latest - first, latest - before]
            habit += [day[latest] - day[first], day[latest] - day[before], len(basket(log, latest))]
            ago = [order - latest, day[order] + 2 - day[latest]]
            got = pasts.totals[slot], pasts.habit[slot], pasts.ago[slot]
            np.testing.assert_allclose(np.concatenate(got), [*totals, *habit, *ago], rtol=1e-5)
            turns = 2 * np.pi * (day[bought] - day[order] - 2)
            phase = [wave(turns / days).sum() for days in (1, 7) for wave in (np.cos, np.sin)]
            np.testing.assert_allclose(pasts.phase[slot] * (len(bought) + 1), phase, atol=1e-5)


def test_the_window_drops_old_items_but_keeps_old_counts():
    log = log_of([[[0], [1], [1], [2], [1]]], items=3)
    ledger, last = Ledger(log, window=2, timed=False), np.array([4])
    pasts = ledger.pasts(last, np.zeros(1), ledger.slots(last), (1, 4))
    assert pasts.row.tolist() == [0, 0, 1, 1]
    assert pasts.item[:2].tolist() == [2, 1]
    assert pasts.habit[:2, 0].tolist() == [1, 3]


def test_popularity_counts_only_what_came_strictly_before():
    log = log_of([[[0], [0], [1], [2]]], items=3)
    got = popularity(log, np.array([0, 3 * DAY]), None)
    chex.assert_shape(got, (3, 3, 2))
    np.testing.assert_allclose(got[:, 0, 0], got[0, 0, 0])
    # Before day 3 the counts are 2, 1 and 0, and each gains a half.
    np.testing.assert_allclose(np.exp(got[:, 0, 1] - got[2, 0, 1]), [5, 3, 1], rtol=1e-5)


def test_popularity_sees_a_trend_and_not_the_size_of_the_log():
    def present(users, items):
        log = log_of([[[0]] * 20 + [[1]] * 10] * users, items)
        return popularity(log, np.array([log.end + 1]), 2.0)[:2, :, 0]

    small = present(300, 2)
    assert (small[1, 1:] > 0).all() and (small[0, 1:] < 0).all()
    np.testing.assert_allclose(present(3000, 500), small, atol=0.06)


@pytest.mark.parametrize("settings", [{}, {"window": 3}, {"neighbours": 2}, {"leads": 2}])
def test_an_epoch_foretells_each_basket_but_the_first_once(settings):
    log, seen = random_log(0), []
    for batch in batches_of(log, batch_size=4, **settings):
        for row in np.flatnonzero(batch.size):
            own = batch.pasts.item[(batch.pasts.row == row) & batch.repeated]
            new = batch.discovered.item[batch.discovered.row == row]
            assert not set(new) & set(batch.pasts.item[batch.pasts.row == row])
            seen.append((round(np.exp(batch.pasts.user[row, 0])), sorted([*own, *new])))
    place = ragged.places(log.user)
    assert sorted(seen) == sorted((place[o], basket(log, o)) for o in np.flatnonzero(place))


@pytest.mark.parametrize("clock", ["time", "position"])
def test_an_example_is_shown_nothing_of_its_target(clock):
    def shown(target):
        log = log_of([[[0, 1], [1], target], [[0]], [[1, 2]]], 4, [0, 1, 5, 2, 3], clock)
        epochs = epochs_of(log, every_prefix=False)
        (batch,) = [batch.arrays for batch in epochs(np.random.default_rng(0))]
        trends = epochs.popularity[batch.pasts.item, :, batch.snapshot[0]]
        share = (trends[:, 0] - batch.foresight)[:2]
        return batch.pasts.user, [a[:2] for a in batch.pasts[1:]], share - share[0], trends[:2, 1:]

    chex.assert_trees_all_close(shown([0]), shown([3]), atol=1e-6)


def test_one_long_history_sets_nobody_elses_padding():
    log = random_log(0, lengths=[5000] + [6] * 2000, items=300)
    batches = batches_of(log, batch_size=256) + batches_of(log, seed=1, batch_size=256)
    assert len({str(jax.tree.map(np.shape, batch)) for batch in batches}) == 1
    assert np.mean([(batch.pasts.row < 256).mean() for batch in batches]) > 0.9


def test_a_costly_epoch_takes_a_sample(monkeypatch):
    log = random_log(0, lengths=[50] * 20)
    monkeypatch.setattr(examples, "EPOCH_SLOTS", 5000)
    batches = batches_of(log, batch_size=16)
    cost = sum((b.pasts.row < 16).sum() + examples.ROW_SLOTS * (b.size > 0).sum() for b in batches)
    assert cost == pytest.approx(5000, rel=0.05)
    assert len(batches) == epochs_of(log, batch_size=16).steps


def test_the_sample_of_items_is_unbiased():
    log = random_log(0, lengths=[30] * 10, items=40)
    log = dataclasses.replace(
        log, item=np.where(np.diff(log.starts)[log.line_order] > 1, log.item, 0)
    )
    batches = [
        b for seed in range(8) for b in batches_of(log, seed, batch_size=2, sampled_items=16)
    ]
    assert all(len(set(b.sample[:16])) == 16 and not b.sample_weight[16:].any() for b in batches)
    weights = np.mean([np.bincount(b.sample, b.sample_weight, 41) for b in batches], axis=0)
    np.testing.assert_allclose(weights[:40], 1, atol=0.2)
    assert weights[0] == 1  # The commonest item is always drawn.


def test_the_graph_joins_the_chosen_users_items():
    log = log_of([[[0], [1]], [[0, 1], [2]], [[0, 3]]], items=4)
    ledger = Ledger(log, window=99, timed=False)
    graph = cooccurrence(ledger, np.array([True, True, False]), 2).toarray()
    # Item 0 meets item 1 (two buyers) twice and item 2 (one buyer) once.
    weights = np.array([0, 2 / np.sqrt(2 + 5), 1 / np.sqrt(1 + 5), 0])
    np.testing.assert_allclose(graph[0], weights / weights.sum(), rtol=1e-6)
    assert not graph[3].any()


def test_the_crowd_holds_the_chosen_users_cycles_and_leads():
    users = [[[0], [1], [0]], [[0], [1]], [[2], [3, 4]], [[0], [4], [0]]]
    log = log_of(users, items=5, days=[0, 3, 9, 0, 1, 0, 1, 0, 1, 2])
    crowd = crowd_of(Ledger(log, window=99, timed=True), np.array([True, True, True, False]), 1)
    # Item 0 came back once, after two baskets and nine days.
    np.testing.assert_allclose(crowd.cycle[0, [0, 1, 4]], [np.log(3), np.log(10), 1 / 3], rtol=1e-6)
    assert crowd.lead.tolist() == [[1, -1], [0, -1], [crowd.lead[2, 0], -1], [-1, 4], [-1, 3]]
    assert crowd.lead[2, 0] in (3, 4)
    # Both lines after item 0 are item 1, which is two in five of all lines that follow a basket.
    expected = [(2 - 0.8) / (2 + 3), 2, 2 / 0.8]
    np.testing.assert_allclose(np.exp(crowd.evidence[0, :, 0]), expected, rtol=1e-5)


def test_a_log_of_first_baskets_is_refused():
    with pytest.raises(UserError, match="no user has two baskets"):
        GloiePlus.resolve(PlusConfig(), log_of([[[0]], [[1]]], items=2))
