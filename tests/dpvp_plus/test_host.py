"""What dpvp_plus derives from a log on the host, against plain Python and dense NumPy."""

import dataclasses

import jax
import numpy as np
import pytest

from dpvp_jax.plus import atlas, examples
from dpvp_jax.plus.config import PlusConfig
from dpvp_jax.plus.history import summarise
from reco_core.data import periods
from reco_core.data.orders import Column, Orders
from reco_core.data.periods import DAY
from reco_core.data.simulator import simulate

MONDAY = 4 * DAY


def log_of(*lines):
    """From (user, store, days since a Monday's midnight, dish)."""
    user, store, day, dish = zip(*lines, strict=True)
    user, store, dish = (Column(np.arange(len(lines)), ids) for ids in (user, store, dish))
    time = (MONDAY + np.array(day) * DAY).astype(np.int64)
    return Orders.from_lines(user=user, store=store, item=dish, time=time)


def whole(log, **options):
    return summarise(log, log.user_starts[:-1], log.user_starts[1:], **options)


@pytest.fixture(scope="module")
def city():
    return simulate(users=600, stores=120, foods=60, orders=6000, neighbourhood_stores=30)


def test_a_history_worked_by_hand():
    log = log_of(("u", "a", 1.5, "tea"), ("u", "b", 3.25, "bun"), ("u", "a", 5.5, "pho"))
    got = whole(log, dishes=4, slots=3)
    assert got.store.tolist() == [[*log.stores.rows(["a", "b"]), -1]]
    assert got.last.tolist() == [9.5 * 1440]
    np.testing.assert_allclose(got.ages[0], [[0, 4], [2.25, 2.25], [0, 0]])
    # Store a: noon on Tuesday and on Saturday, 4 days and 2 orders apart. Store b: Thursday, 06:00.
    assert np.argwhere(got.cells[0]).tolist() == [[0, 12], [0, 24 + 12], [1, 6]]
    assert np.argwhere(got.weekdays[0]).tolist() == [[0, 1], [0, 5], [1, 3]]
    halvings = np.array([4 / 2, 4 / 10, 4 / 60, 2 / 2, 2 / 16])
    np.testing.assert_allclose(got.decayed[0, 0], 1 + 0.5**halvings, rtol=1e-6)
    assert got.dish.tolist() == [[*log.items.rows(["pho", "bun", "tea"]), -1]]
    assert got.dish_period[0, :3].tolist() == [1, 0, 1]


@pytest.mark.parametrize("slots", [None, 100])
def test_slots_hold_every_store_latest_first_with_all_its_orders(city, slots):
    log = city.dataset.orders
    got = whole(log, dishes=0, slots=slots)
    for user in range(len(log.users)):
        stores = log.store[log.user == user].tolist()
        kept = list(dict.fromkeys(stores[::-1]))
        padding = got.store.shape[1] - len(kept)
        assert got.store[user].tolist() == kept + [-1] * padding
        assert got.cells[user].sum(-1).tolist() == [*map(stores.count, kept)] + [0] * padding


@pytest.mark.parametrize("rank", [4, 20], ids=["lanczos", "dense"])
def test_places_are_those_of_the_dense_graph(city, rank):
    log = city.dataset.orders
    visits = (log.counts("user", "store").toarray() > 0).astype(float)
    graph = sum(np.outer(row, row) / np.sqrt(row.sum() - 1) for row in visits if row.sum() > 1)
    np.fill_diagonal(graph, 0)
    scale = (graph.sum(1) + graph.sum(1).mean() / 10) ** -0.5
    values, vectors = np.linalg.eigh(graph * np.outer(scale, scale))
    kernel = vectors * np.maximum(values - values[-rank - 1], 0) @ vectors.T
    cosines = kernel / np.sqrt(np.outer(kernel.diagonal(), kernel.diagonal()))
    place = atlas.atlas_of(log, rank=rank, areas=0).place
    np.testing.assert_allclose(place @ place.T, cosines, atol=0.02)


def test_places_and_areas_find_the_planted_neighbourhoods(city):
    got = atlas.atlas_of(city.dataset.orders, rank=16, areas=16)
    hood = city.truth.store_neighbourhood
    for table in (got.place, got.area_lift * np.sqrt(got.area_share)):
        likeness = table @ table.T - 1e9 * np.eye(len(hood))
        assert (hood[likeness.argmax(1)] == hood).mean() > 0.9  # Chance is a quarter.
    np.testing.assert_allclose(got.area_lift @ got.area_share, 1, rtol=1e-4)


def test_clock_lift_worked_by_hand():
    weekday = [(f"u{i}", "canteen", 0.5, "rice") for i in range(6)]
    log = log_of(*weekday, *[(f"v{i}", "bar", 5.9, "beer") for i in range(6)])
    lift = atlas.atlas_of(log, rank=2, areas=2).clock_lift[log.stores.rows(["canteen"])[0]]
    # Half of all orders are on working days, and all 6 of the canteen's; 3 more are imagined.
    np.testing.assert_allclose(np.exp(lift[32:]), [(6 / 0.5 + 3) / 9, 3 / 9], rtol=1e-5)
    assert lift[12] > 0 > lift[21]


@pytest.mark.parametrize("orders", [0, 1, 40], ids=["no orders", "one", "no shared customers"])
def test_an_atlas_of_next_to_nothing_is_finite(city, orders):
    log = city.dataset.orders
    got = atlas.atlas_of(log.select(log.user_starts[:orders]), rank=4, areas=4)
    assert all(np.isfinite(table).all() for table in got)
    assert not got.place.any()


def test_activity_counts_only_what_came_before():
    log = log_of(("u", "a", 0, "x"), ("u", "a", 14, "x"), ("v", "b", 14, "x"), ("w", "b", 28, "x"))
    got = atlas.activity_at(log, np.array([MONDAY + 28 * DAY]))[0, log.stores.rows(["a", "b"])]
    # Orders, new customers, and both halved every 14 days.
    counts = np.array([[2, 1, 0.25 + 0.5, 0.25], [1, 1, 0.5, 0.5]])
    np.testing.assert_allclose(np.exp(got[:, :4]), (counts + 0.5) / (counts.mean(0) + 0.5), 1e-6)


def test_a_menu_is_the_best_sellers_at_unit_length():
    sales = [(f"u{dish}-{i}", "a", 0, f"d{dish}") for dish in range(1, 21) for i in range(dish)]
    log = log_of(*sales)
    menu = atlas.menus_of(log).toarray()[0, log.items.rows(f"d{dish}" for dish in range(1, 21))]
    sold = np.arange(1, 21) * (np.arange(1, 21) > 4)
    np.testing.assert_allclose(menu, np.sqrt(sold / sold.sum()), rtol=1e-6)


@pytest.mark.parametrize("draws", [2, 30, 119])
def test_draw_chances_fill_the_sample_and_leave_no_store_out(city, draws):
    chance = examples.draw_chances(city.dataset.orders, draws)
    assert chance.sum() == pytest.approx(draws)
    assert 0 < chance.min() <= chance.max() <= 1


def what_an_example_sees(config, log, order):
    stage = examples.training_stage(config, log)
    minute, fold = periods.minutes(log.time)[order], log.user[order] % config.folds
    for batch, _ in stage.batches(np.random.default_rng(0)):
        rows = np.flatnonzero((batch.when == minute) & (batch.store == log.store[order]))
        if batch.fold == fold and len(rows):
            menus, co_orders = stage.graph.menus, stage.graph.links[1]
            edges = jax.tree.map(lambda stack: stack[fold], menus).to_graphs_tuple()
            return jax.tree.leaves(
                [
                    jax.tree.map(lambda table: table[fold], (stage.graph.atlas, co_orders)),
                    np.sort(edges.edges * (edges.senders + 1000 * edges.receivers)),
                    stage.graph.activity[batch.snapshot[rows[0]]],
                    jax.tree.map(lambda table, row=rows[0]: table[row], batch.history),
                ]
            )
    raise AssertionError("the order is no target")


@pytest.mark.parametrize(("folds", "leaks"), [(3, False), (1, True)])
def test_an_example_sees_neither_its_target_nor_its_users_future(city, folds, leaks):
    log = city.dataset.orders
    user = np.diff(log.user_starts).argmax()
    target, end = log.user_starts[user] + 5, log.user_starts[user + 1]
    store, item = log.store.copy(), log.item.copy()
    store[target:end] = (store[target:end] + 1) % len(log.stores)
    lines = slice(log.starts[target], log.starts[end])
    item[lines] = (item[lines] + 1) % len(log.items)
    config = PlusConfig(folds=folds, hops=1, slots=128).sized(log)
    before = what_an_example_sees(config, log, target)
    after = what_an_example_sees(config, dataclasses.replace(log, store=store, item=item), target)
    assert all(map(np.array_equal, before, after)) != leaks


def test_an_epoch_has_each_later_order_once_in_one_shape(city):
    log = city.dataset.orders
    stage = examples.training_stage(PlusConfig(slots=128).sized(log), log)
    batches = [batch.arrays for batch in stage.batches(np.random.default_rng(0))]
    assert len(batches) == stage.steps
    assert len({tuple(np.shape(leaf) for leaf in jax.tree.leaves(one)) for one in batches}) == 1
    later = np.flatnonzero(np.diff(log.user, prepend=-1) == 0)
    stores = np.concatenate([batch.store[batch.where] for batch in batches])
    assert sorted(stores) == sorted(log.store[later])
    assert all((batch.history.last <= batch.when).all() for batch in batches)


def test_one_heavy_user_does_not_set_everyones_padding():
    light = [(f"u{i % 3000}", f"s{i % 7}", i / 100, "x") for i in range(6000)]
    log = log_of(*light, *[("heavy", f"s{i % 900}", i / 100, "x") for i in range(5000)])
    config = PlusConfig().sized(log)
    assert (config.slots, config.dishes) == (8, 8)
    batches = examples.training_stage(config, log).batches(np.random.default_rng(0))
    assert sum(batch.examples for batch in batches) == 3000 + 8
    assert (
        whole(log.select(log.user == log.users.rows(["heavy"])).compact(), dishes=0).store >= 0
    ).sum() == 900


def test_given_settings_stand_and_a_log_without_items_has_no_dishes(city):
    log = city.dataset.orders
    bare = dataclasses.replace(
        log, items=type(log.items).of(), item=log.item[:0], starts=0 * log.starts
    )
    config = PlusConfig(rank=0, epochs=7, dishes=16).sized(bare)
    assert (config.rank, config.areas, config.epochs, config.dishes) == (0, 0, 7, 0)
