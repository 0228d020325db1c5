import numpy as np
import pandas as pd
import pytest

from reco_core.data import periods
from reco_core.data.orders import Column, Orders
from reco_core.data.simulator import simulate
from reco_core.data.simulator_names import CUISINES
from reco_core.errors import UserError


def sizes(log):
    return *(len(np.unique(ids)) for ids in (log.user, log.store, log.item)), len(log)


def repeat_share(log):
    return 1 - log.counts("user", "store").nnz / len(log)


def cuisine_share(simulation, shift=0):
    """The share of orders whose cuisine is the user's taste `shift` periods later."""
    log, truth = simulation.dataset.orders, simulation.truth
    taste = truth.period_taste[log.user, (periods.period_of(log.hour) + shift) % 4]
    return np.mean(truth.store_cuisine[log.store] == taste)


def dish_share(simulation):
    """The share of orders that hold the user's favourite dish of the period."""
    log = simulation.dataset.orders
    favourite = simulation.truth.dish_taste[log.user, periods.period_of(log.hour)]
    return np.sum(log.item == favourite[log.line_order]) / len(log)


@pytest.mark.parametrize(
    ("preset", "published"),
    [
        ("mt_small", (56_887, 4_059, 5_952, 180_283)),
        ("mt_large", (385_381, 18_770, 17_111, 1_492_164)),
    ],
)
def test_presets_have_the_sizes_in_table_3_of_the_dpvp_paper(preset, published):
    log = simulate(preset).dataset.orders
    assert sizes(log) == published
    assert len(np.unique(log.time // periods.DAY)) == 8
    assert len(log.item) / len(log) == pytest.approx(2, abs=0.1)


@pytest.mark.parametrize(
    ("users", "stores", "foods", "orders", "more"),
    [
        (1, 1, 1, 1, {}),
        (300, 300, 7, 300, {"skew": 3, "user_skew": 3}),
        (40, 20, 30_000, 20_000, {"days": 730, "foods_per_order": 10}),
        (500, 20_000, 100, 21_000, {"neighbourhood_stores": 1, "habit": 1}),
    ],
)
def test_every_id_is_used_and_every_dish_is_on_its_menu(users, stores, foods, orders, more):
    simulation = simulate(users=users, stores=stores, foods=foods, orders=orders, **more)
    log = simulation.dataset.orders
    assert sizes(log) == (users, stores, foods, orders)
    assert (len(log.users), len(log.stores), len(log.items)) == (users, stores, foods)
    assert np.diff(log.starts).min() >= 1
    sold = set(zip(log.store[log.line_order].tolist(), log.item.tolist(), strict=True))
    assert sold <= set(map(tuple, simulation.truth.menus.tolist()))


def test_the_table_groups_back_into_the_same_orders():
    simulation = simulate(users=200)
    table, log = simulation.table(), simulation.dataset.orders
    assert list(table) == ["order", "user", "store", "time", "item"]
    assert table.time.is_monotonic_increasing
    again = Orders.from_lines(
        **{role: Column(*pd.factorize(table[role])) for role in ("user", "store", "item")},
        time=table.time.to_numpy().astype(np.int64),
        order=table.order.to_numpy(),
    )
    for field in ("user", "store", "time", "starts", "item"):
        np.testing.assert_array_equal(getattr(again, field), getattr(log, field))


def test_it_is_labelled_as_simulated_and_follows_its_seed():
    first, again, other = (simulate(users=50, seed=seed) for seed in (1, 1, 2))
    assert first.dataset.simulated
    assert "simulated" in first.dataset.source
    assert first.table().equals(again.table())
    assert not first.table().equals(other.table())


def test_names_say_the_cuisine():
    simulation = simulate()
    log, truth = simulation.dataset.orders, simulation.truth
    for name, cuisine in zip(log.stores.ids, truth.store_cuisine, strict=True):
        assert CUISINES[cuisine].store in name
    for name, cuisine in zip(log.items.ids, truth.dish_cuisine, strict=True):
        assert name.split(" ", 1)[1] in CUISINES[cuisine].dishes.split(",")
    np.testing.assert_array_equal(truth.dish_cuisine[truth.dish_taste], truth.period_taste)


def test_the_demo_is_shaped_like_a_takeaway_log():
    simulation = simulate()
    log, truth = simulation.dataset.orders, simulation.truth
    assert 0.33 < repeat_share(log) < 0.41
    at_home = truth.user_neighbourhood[log.user] == truth.store_neighbourhood[log.store]
    assert at_home.mean() == pytest.approx(1 - simulation.settings.roaming, abs=0.02)
    assert np.bincount(log.hour).argmax() in (11, 12)
    for ids in (log.user, log.store, log.item):
        assert np.bincount(ids).max() > 5 * np.median(np.bincount(ids))
    assert np.median(np.bincount(truth.menus[:, 1])) >= 3


def test_each_setting_plants_its_own_signal():
    def plain(**settings):
        return simulate(**{"habit": 0, "period_taste": 0, "dish_taste": 0} | settings)

    none, cuisines = plain(), plain(period_taste=1)
    assert cuisine_share(none) < 0.3 < 0.95 < cuisine_share(cuisines)
    assert cuisine_share(cuisines, shift=2) < 0.2
    assert dish_share(cuisines) < 0.8 < 0.95 < dish_share(plain(dish_taste=1, roaming=0))
    assert (
        repeat_share(none.dataset.orders) < 0.25 < 0.6 < repeat_share(plain(habit=1).dataset.orders)
    )


def test_usual_dishes_make_baskets_repeat():
    def distinct(dish_habit):
        log = simulate(stores=4, users=200, dish_habit=dish_habit).dataset.orders
        return log.counts("user", "item").nnz

    assert distinct(1) < 0.9 * distinct(0)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"preset": "huge"}, "no preset 'huge'"),
        ({"user": 5}, "did you mean --users"),
        ({"habit": 1.5}, "at most 1"),
        ({"users": 200, "orders": 199}, "at least 200"),
    ],
)
def test_a_wrong_setting_is_named(arguments, message):
    with pytest.raises(UserError, match=message):
        simulate(**arguments)
