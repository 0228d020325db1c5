import numpy as np
import pandas as pd
import pytest

from reco_core.data.negatives import NegativeSampler
from reco_core.data.splits import split
from reco_core.errors import UserError
from reco_core.reading import read_dataset
from reco_core.settings import RunOptions


def parts_of(data, catalogue, **options):
    return split(read_dataset(data, catalogue), catalogue, RunOptions(**options))


def targets(held, catalogue):
    ids = np.append(held.history.vocabulary(catalogue).ids, "?")
    baskets = np.split(ids[held.wanted], held.starts[1:-1])
    return dict(zip(held.history.users.ids[held.user], map(set, baskets), strict=True))


def daily(days):
    times = pd.Timestamp("2021-03-01 12:00") + pd.to_timedelta(list(days), unit="D")
    return pd.DataFrame({"user": "ann", "store": "cafe", "time": times, "order": range(len(times))})


def test_store_targets_are_known_users_at_known_stores(shop):
    parts = parts_of(shop, "store")
    assert [len(log) for log in (parts.train, parts.valid.history, parts.test.history)] == [
        8,
        8,
        10,
    ]
    assert targets(parts.valid, "store") == {"ann": {"noodle"}, "bob": {"pizza"}}
    assert targets(parts.test, "store") == {"ann": {"pizza"}, "bob": {"taco"}}
    assert parts.test.left_out == {"unknown_user_orders": 1, "unknown_store_orders": 1}
    assert "grill" not in parts.test.history.stores.ids


def test_basket_targets_are_first_held_out_baskets(shop):
    held = parts_of(shop, "item", test_days=2).test
    assert targets(held, "item") == {"ann": {"ramen"}, "bob": {"slice"}, "cat": {"?", "tea"}}
    assert held.left_out == {"unknown_user_orders": 1, "later_baskets": 2}


@pytest.mark.parametrize(
    ("days", "valid", "test"),
    [
        (range(3), 1, 1),
        (range(8), 1, 1),
        (range(21), 3, 3),
        (range(730), 14, 14),
        (range(0, 28, 7), 5, 3),  # Weekly orders: validation reaches back to some.
        ([-10_000, *range(21)], 4, 4),  # A stray date must not hold the whole log out.
    ],
)
def test_default_days_follow_the_length_of_the_log(days, valid, test):
    options = parts_of(daily(days), "store").options
    assert (options.valid_days, options.test_days) == (valid, test)


@pytest.mark.parametrize("strays", [[3650], [40, 3650, 3651]])
def test_stray_late_orders_leave_the_others_split_as_before(strays):
    days = [*np.repeat(range(16), 20)]
    clean, mistyped = (parts_of(daily(log), "store") for log in (days, [*days, *strays]))
    assert (len(clean.train), len(clean.valid), len(clean.test)) == (240, 40, 40)
    assert (len(mistyped.train), len(mistyped.valid)) == (240, 40)
    assert len(mistyped.test) == 40 + len(strays)
    assert len(parts_of(daily([*days, *strays]), "store", test_days=0).train) == 280


@pytest.mark.parametrize(("later", "day"), [([], 9), ([23], 23), ([24], 9), ([90] * 3, 90)])
def test_the_present_moves_after_a_long_gap_only_with_enough_orders(later, day):
    log = read_dataset(daily([*np.repeat(range(10), 20), *later]), "store").orders
    assert log.present - log.time.min() == day * 86400


def test_two_days_are_enough_only_without_a_test():
    assert parts_of(daily(range(2)), "store", test_days=0).test is None
    with pytest.raises(UserError, match=r"2 day\(s\), too few"):
        parts_of(daily(range(2)), "store")


def test_plain_json_is_split_by_user_and_seed():
    baskets = {f"u{n}": [["tea"], [f"last{n}"]] for n in range(20)}
    parts = parts_of(baskets, "item")
    groups = [parts.train.users.ids, *(targets(held, "item") for held in parts[1:3])]
    assert [len(group) for group in groups] == [14, 2, 4]
    assert set().union(*groups) == baskets.keys()
    assert list(targets(parts.test, "item").values()) == [{"?"}] * 4
    assert len(parts.test.crowd) == 2 * 14
    assert set(parts_of(baskets, "item", seed=1).train.users.ids) != set(groups[0])


def test_negatives_are_exactly_the_unvisited_stores_and_may_run_out(shop):
    everywhere = shop.drop_duplicates("store").assign(user="eve")
    log = read_dataset(pd.concat([shop, everywhere]), "store").orders
    sampler, rng = NegativeSampler(log), np.random.default_rng(0)
    users, names = log.users.rows(["bob", "eve"]), np.append(log.stores.ids, "none")
    bob, eve = names[sampler.draw(users, rng, 3000)]
    shares = pd.Series(bob).value_counts(normalize=True).to_dict()
    assert shares == pytest.approx(dict.fromkeys(["noodle", "cafe", "grill"], 1 / 3), abs=0.03)
    assert set(eve) == {"none"}
    bob, eve = names[sampler.draw_distinct(users, rng, 4)]
    assert sorted(bob) == ["cafe", "grill", "none", "noodle"]
    assert set(eve) == {"none"}


def test_distinct_negatives_are_distinct_and_even(shop):
    log = read_dataset(shop, "store").orders
    users = log.users.rows(["dan"] * 4000)
    drawn = NegativeSampler(log).draw_distinct(users, np.random.default_rng(0), 2)
    assert (drawn[:, 0] != drawn[:, 1]).all()
    shares = np.bincount(drawn.ravel(), minlength=6) / 4000
    np.testing.assert_allclose(shares, np.where(log.stores.ids == "noodle", 0, 2 / 5), atol=0.03)
