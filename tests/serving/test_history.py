"""Orders that came after training: as history, and as the next night's log."""

import numpy as np
import pandas as pd
import pytest

from dpvp_jax import StoreRecommender, UserError
from gloie_jax import BasketRecommender
from reco_core.data.merging import digests, merge
from reco_core.reading import read_dataset

NOON = "2021-03-10 12:00"
TODAY = pd.DataFrame(
    [
        ("eve", "sushi", "2021-03-09 12:00", "maki"),
        ("dan", "cafe", "2021-03-09 08:00", "tea"),
        ("dan", "cafe", "2021-03-09 09:00", "tea"),
        ("dan", "bakery", "2021-03-09 10:00", "bun"),
    ],
    columns=["user", "store", "time", "item"],
)
BASKETS = {f"u{n}": [["tea"], ["tea", "jam"], [f"own{n % 3}"]] for n in range(10)}


def counts(table):
    """What a counting model says each user has had."""
    had = table[table["score"] >= 1]
    return {(user, row): int(score) for user, *_, row, score in had.itertuples(index=False)}


def test_history_counts_for_that_call_alone(shop_stores, caplog):
    table = shop_stores.recommend(["eve", "dan"], time=NOON, history=TODAY)
    assert counts(table) == {("eve", "sushi"): 1, ("dan", "cafe"): 2, ("dan", "noodle"): 1}
    assert "'bakery'" in caplog.text
    assert "unknown user" not in caplog.text
    assert counts(shop_stores.recommend(["eve", "dan"], time=NOON)) == {("dan", "noodle"): 1}


@pytest.mark.parametrize("columns", [["user", "store", "time", "item"], ["user", "store", "time"]])
def test_orders_that_are_known_do_not_count_twice(shop, shop_stores, columns):
    once = shop_stores.with_history(TODAY[columns])
    again = once.with_history(pd.concat([shop, TODAY])[columns])
    pd.testing.assert_frame_equal(again.recommend(time=NOON), once.recommend(time=NOON))


@pytest.mark.parametrize(
    ("name", "text"), [("a.csv", "user,time,item\n"), ("a.json", "{}"), ("a.json", '{"eve": [[]]}')]
)
def test_a_night_without_orders_changes_nothing(shop_baskets, tmp_path, name, text):
    (tmp_path / name).write_text(text)
    table = shop_baskets.recommend(history=tmp_path / name)
    pd.testing.assert_frame_equal(table, shop_baskets.recommend())


def test_a_user_with_nothing_but_unknown_items_is_still_unknown(shop_baskets):
    table = shop_baskets.recommend("eve", k=1, history={"eve": [["bun"]]})
    assert (table["item"][0], table["score"][0]) == ("tea", np.float32(6 / 14))


def test_column_flags_describe_the_history_and_spare_the_queries(shop_baskets):
    history = TODAY.rename(columns={"user": "wer"})
    table = shop_baskets.recommend(queries={"user": ["eve"]}, history=history, user_column="wer")
    assert counts(table) == {("eve", "maki"): 1}


@pytest.mark.parametrize("known", [0, 2, 3], ids=["new", "window", "whole"])
def test_json_history_is_new_baskets_a_window_or_the_whole_history(known):
    baskets = BasketRecommender.fit(BASKETS, model="personal_toppop")
    table = baskets.recommend("u0", history={"u0": [*BASKETS["u0"][3 - known :], ["tea"]]})
    assert counts(table) == {("u0", "tea"): 3, ("u0", "jam"): 1, ("u0", "own0"): 1}


def test_a_basket_like_the_last_one_is_a_new_one():
    regulars = {f"u{n}": [["jam"], ["tea"], ["tea"]] for n in range(10)}
    again = {user: [["tea"], ["tea"], ["jam"]] for user in regulars}
    assert len(merge(*(read_dataset(one, "item").orders for one in (regulars, again)))) == 60


def test_one_users_window_does_not_make_everyones_baskets_old():
    regulars = {f"u{n}": [["bun"], ["jam"], ["tea"]] for n in range(10)}
    added = {user: [["tea"]] for user in regulars} | {"u0": [["jam"], ["tea"]]}
    assert len(merge(*(read_dataset(one, "item").orders for one in (regulars, added)))) == 30 + 11


def test_a_basket_that_lost_an_unknown_item_is_recognised_in_the_next_window():
    baskets = [["bun"], ["jam"], ["tea"], ["bun", "new"], ["new"], ["jam"]]
    log, *windows = (
        read_dataset({f"u{n}": baskets[first:end] for n in range(10)}, "item").orders
        for first, end in ((0, 3), (1, 5), (2, 6))
    )
    assert len(merge(merge(log, windows[0]), windows[1])) == 50


@pytest.mark.parametrize("seed", range(5))
def test_moving_windows_add_up_to_the_whole_histories(seed):
    rng = np.random.default_rng(seed)
    whole = {
        f"u{n}": [[str(item)] for item in rng.permutation(12)[: rng.integers(1, 13)]]
        for n in range(40)
    }
    saved = {user: baskets[: len(baskets) - rng.integers(3)] for user, baskets in whole.items()}
    window = {user: baskets[-5:] for user, baskets in whole.items()}
    log, later, want = (read_dataset(one, "item").orders for one in (saved, window, whole))
    np.testing.assert_array_equal(digests(merge(log, later)), digests(want))


def test_a_mistyped_year_leaves_the_other_users_lists_as_they_were(town, town_default):
    """Popularity lacks the stray order, which is all that the tolerance allows for."""
    order = town.drop(columns="order").head(1).assign(user="typo")
    last = town["time"].max()
    when = {"time": last + pd.Timedelta(days=9)} if town_default.task.command == "dpvp" else {}
    right, mistyped = (
        town_default.score(pairs, history=order.assign(time=time), **when)["score"]
        for pairs in [town[["user", town_default.task.catalogue]].head(300)]
        for time in (last, last + pd.Timedelta(weeks=520))
    )
    np.testing.assert_allclose(mistyped, right, rtol=0.1)


def test_baskets_without_times_follow_the_known_ones_and_leave_the_clock(shop):
    log = read_dataset(shop, "item").orders
    added = {"ann": [["cola"], ["maki"]], "eve": [["tea"]] * 300}
    both = merge(log, read_dataset(added, "item").orders)
    assert (both.end, len(both)) == (log.end, len(log) + 302)
    anns = both.select(both.user == both.users.rows(["ann"]))
    assert both.items.ids[anns.item[-2:]].tolist() == ["cola", "maki"]


def test_a_user_is_their_history(town, town_default):
    user = town["user"][0]
    twin = town[town["user"] == user].assign(user="twin")
    when = {"time": "2021-03-17 12:00"} if isinstance(town_default, StoreRecommender) else {}
    table = town_default.recommend([user, "twin"], history=twin, **when)
    np.testing.assert_allclose(table["score"][:10], table["score"][10:], rtol=1e-5)


def test_a_copy_with_more_history_cannot_pass_for_the_run(shop_stores, tmp_path):
    with pytest.raises(UserError, match="history"):
        shop_stores.with_history(TODAY).save(tmp_path / "run")


def test_training_goes_on_from_the_last_model_with_new_users_stores_and_items(town):
    first = BasketRecommender.fit(town[town["time"] < "2021-03-12"], epochs=1, dim=8)
    newcomers = town.head(40).assign(user=lambda t: t["user"] + "+", item="kelp")
    log = pd.concat([town[town["time"] < "2021-03-13"], newcomers])
    second = BasketRecommender.fit(log, init_from=first, epochs=1, learning_rate=1e-9)
    assert second.run.recipe.config.dim == 8
    before, after = (one.run.weights for one in (first, second))
    rows = after.vocabularies["item"].rows_of(before.vocabularies["item"])
    tables = [weights.variables["params"]["item_embedding"] for weights in (before, after)]
    np.testing.assert_allclose(tables[1][rows], tables[0], atol=1e-6)
    assert "kelp" in second.recommend(newcomers["user"][0], k=3)["item"].tolist()


def test_each_night_can_start_from_the_last_while_the_default_split_grows(town):
    last, days = None, []
    for night in range(12, 16):
        log = town[town["time"] < f"2021-03-{night}"]
        last = StoreRecommender.fit(log, model="popularity", init_from=last)
        days.append((last.run.recipe.options.valid_days, last.run.recipe.options.test_days))
    # Twelve days would hold out 2 + 2, and so a day that the night before trained on.
    assert days == [(1, 1), (2, 1), (2, 2), (2, 2)]


def test_a_stray_date_changes_no_nights_targets(town):
    stray = town.head(1).assign(user="typo", order=-1, time=pd.Timestamp("2031-03-01 12:00"))
    counts = []
    for log in (town, pd.concat([town, stray])):
        last, counts = None, [*counts, []]
        for night in range(12, 15):
            recent = log["time"].between(f"2021-03-{night}", "2021-04-01")
            last = StoreRecommender.fit(log[~recent], model="popularity", init_from=last)
            parts = last.metrics["valid"], last.metrics["test"], last.evaluate(log)["test"]
            counts[-1] += [part["targets"] for part in parts]
    assert counts[0] == counts[1]


@pytest.mark.parametrize(
    ("first", "flags", "items"),
    [
        ("tea", {}, {"tea", "jam"}),
        ("tea|jam", {"item_separator": ""}, {"tea|jam"}),
        ("tea", {"item_column": ""}, set()),
    ],
)
def test_later_nights_keep_what_was_said_of_the_items(shop, first, flags, items):
    orders = shop.drop(columns="item").drop_duplicates()
    last = StoreRecommender.fit(orders.assign(items=first), model="popularity", **flags)
    for _ in range(2):
        last = StoreRecommender.fit(orders.assign(items="tea|jam"), init_from=last)
        assert set(last.run.recipe.dataset.orders.items.ids) == items


def test_each_night_reads_its_file_as_the_first_was_read(town, tmp_path):
    seconds = (town["time"] - pd.Timestamp("1970-01-01 08:00")) // pd.Timedelta(seconds=1)
    export = town.assign(time=seconds, payer=town["user"] + "é", user="till")
    reading = {"user_column": "payer", "timezone": "Asia/Shanghai", "encoding": "cp1252"}
    last = None
    for night in (14, 15, 16):
        seen = town["time"] < f"2021-03-{night}"
        export[seen].to_csv(tmp_path / "orders.csv", index=False, encoding="cp1252")
        flags = {"init_from": last} if last else reading
        last = StoreRecommender.fit(tmp_path / "orders.csv", model="popularity", **flags)
        log = last.run.recipe.dataset.orders
        assert set(log.users.ids) == set(export["payer"][seen])
        assert pd.Timestamp(log.end, unit="s") == town["time"][seen].max()
    export.head(0).to_csv(tmp_path / "orders.csv", index=False)
    with pytest.raises(UserError, match="no orders"):
        StoreRecommender.fit(tmp_path / "orders.csv", init_from=last)


def test_held_out_users_stay_held_out_when_users_are_added():
    first = BasketRecommender.fit(BASKETS, model="toppop")
    more = BASKETS | {f"new{n}": [["tea"], ["jam"]] for n in range(10)}
    second = BasketRecommender.fit(more, init_from=first)
    trained = [set(one.run.recipe.split.train.users.ids) for one in (first, second)]
    assert len(trained[1]) == 14
    assert trained[1] & BASKETS.keys() == trained[0]


def test_a_start_that_has_seen_the_targets_is_refused(shop, shop_stores):
    with pytest.raises(UserError, match="holds out"):
        StoreRecommender.fit(shop, init_from=shop_stores, valid_days=4, test_days=1)
