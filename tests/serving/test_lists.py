"""Lists, filters, pairs, reasons and neighbours, on a log small enough to count by eye."""

import datetime
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from dpvp_jax import StoreRecommender, UserError
from gloie_jax import BasketRecommender
from reco_core.data.simulator import simulate

NOON, EVENING = "2021-03-09 12:00", "2021-03-09 19:00"


def lists(table):
    return table.groupby("user", sort=False)[table.columns[-2]].agg(list).to_dict()


def test_lists_have_the_promised_columns_and_follow_the_queries(shop_stores, shop_baskets):
    stores = shop_stores.recommend(["bob", "ann", "bob"], time=[NOON, NOON, EVENING], k=1)
    assert list(stores) == ["user", "time", "rank", "store", "score"]
    assert stores["store"].tolist() == ["pizza", "noodle", "pizza"]
    assert stores["time"].dt.hour.tolist() == [12, 12, 19]
    items = shop_baskets.recommend("bob", k=2)
    assert list(items) == ["user", "rank", "item", "score"]
    assert items[["rank", "item"]].to_numpy().tolist() == [[1, "slice"], [2, "cola"]]
    # Bob's own count, plus a hundredth of the share of all 14 baskets.
    np.testing.assert_allclose(items["score"], [3 + 0.05 / 14, 2 + 0.02 / 14], rtol=1e-6)


def test_everyone_is_answered_from_the_whole_log(shop_stores):
    best = lists(shop_stores.recommend(time=NOON, k=3))
    assert list(best) == ["ann", "bob", "cat", "dan"]
    assert set(best["cat"]) == {"taco", "cafe", "grill"}


@pytest.mark.parametrize("table", [dict, pd.DataFrame, pl.DataFrame, pa.table])
def test_queries_may_be_any_table(shop_stores, table):
    queries = table({"user": ["bob", "ann"], "time": [EVENING, NOON]})
    expected = shop_stores.recommend(["bob", "ann"], time=[EVENING, NOON])
    pd.testing.assert_frame_equal(shop_stores.recommend(queries=queries), expected)
    pd.testing.assert_frame_equal(shop_stores.recommend(queries), expected)


@pytest.mark.parametrize("column", [tuple, np.array, pd.Series, pl.Series, pa.array])
def test_users_may_be_any_column(shop_baskets, column):
    best = lists(shop_baskets.recommend(column(["dan", "bob"]), k=1))
    assert best == {"dan": ["ramen"], "bob": ["slice"]}


def test_no_queries_give_an_empty_table_of_the_same_types(shop_stores):
    options = {"time": NOON, "names": True, "reasons": True, "only": "new", "deny": ["taco"]}
    full, empty = (shop_stores.recommend(users, **options) for users in (["ann"], []))
    pd.testing.assert_frame_equal(empty, full.iloc[:0])
    assert shop_stores.score({"user": [], "store": []}, time=NOON).empty
    assert shop_stores.similar([]).empty


def test_an_unknown_user_gets_what_is_popular_at_that_hour(shop_stores, caplog):
    table = shop_stores.recommend(["eve", "cat", "fay"], time=[NOON, NOON, EVENING], k=1)
    assert lists(table)["eve"] == ["noodle"]
    assert lists(table)["fay"] == ["pizza"]
    assert table["score"][1] > 1
    assert "2 unknown user(s)" in caplog.text


def test_a_list_is_as_long_as_it_can_be_and_holds_no_padding(shop_stores):
    assert len(shop_stores.recommend("ann", time=NOON, k=1000)) == 6
    table = shop_stores.recommend("ann", time=NOON, k=4, allow=["sushi", "pizza"])
    assert table[["rank", "store"]].to_numpy().tolist() == [[1, "pizza"], [2, "sushi"]]


def test_filters_apply_before_the_top_k(shop_baskets):
    assert lists(shop_baskets.recommend("bob", k=1, deny=["slice", "cola"])) == {"bob": ["tea"]}


def test_only_new_and_only_repeats_share_out_the_catalogue(shop_baskets, shop_stores):
    repeat, new = (
        lists(shop_baskets.recommend(["cat", "eve"], only=only)) for only in ("repeat", "new")
    )
    assert repeat.keys() == {"cat"}
    assert set(repeat["cat"]) == {"taco", "tea", "steak"}
    assert new["cat"] == ["slice", "ramen", "cola", "maki"]
    assert len(new["eve"]) == 7
    assert lists(shop_stores.recommend("ann", time=NOON, only="repeat"))["ann"] == [
        "noodle",
        "pizza",
    ]


@pytest.mark.parametrize(
    "allow",
    [
        {"ann": ["taco", "pizza"], "bob": "cafe"},
        [["taco", "pizza"], ["cafe"], []],
        {"user": ["bob", "ann", "ann"], "store": ["cafe", "taco", "pizza"]},
        pd.DataFrame({"Customer ID": ["bob", "ann", "ann"], "Store": ["cafe", "taco", "pizza"]}),
    ],
)
def test_allow_lists_per_query(shop_stores, allow, caplog):
    table = shop_stores.recommend(["ann", "bob", "cat"], time=NOON, allow=allow)
    assert lists(table) == {"ann": ["pizza", "taco"], "bob": ["cafe"]}
    assert "nothing to recommend for 1 queries" in caplog.text


def test_filters_by_time_and_by_user_combine(shop_stores):
    open_at = {"time": [NOON, NOON, EVENING, EVENING], "store": ["noodle", "cafe", "pizza", "taco"]}
    table = shop_stores.recommend(
        ["ann", "ann"], time=[NOON, EVENING], allow=open_at, deny={"ann": ["noodle", "pizza"]}
    )
    assert table["store"].tolist() == ["cafe", "taco"]


def test_a_table_of_stores_or_customers_is_not_keyed_by_its_other_columns(shop_stores):
    closed = pd.DataFrame({"store": ["noodle"], "phone": ["555"], "created_at": [EVENING]})
    customers = pd.DataFrame({"user": ["ann"], "created_at": ["2020-01-01 03:00"]})
    table = shop_stores.recommend(queries=customers, time=NOON, deny=closed, k=1)
    assert lists(table) == {"ann": ["pizza"]}


def test_a_filter_for_none_but_strangers_gets_a_notice(shop_stores, caplog):
    shop_stores.recommend("ann", time=NOON, deny={"bob": ["noodle"]})
    assert not caplog.text
    shop_stores.recommend("ann", time=NOON, deny={"555": ["noodle"]})
    assert "--deny is by user" in caplog.text


def test_column_flags_describe_the_queries_and_spare_the_filters(shop_stores):
    options = {"user_column": "who", "time": NOON, "allow": {"store": ["taco"]}}
    assert lists(shop_stores.recommend(queries={"who": ["ann"]}, **options)) == {"ann": ["taco"]}


def test_a_user_called_user_is_not_a_repeated_header(shop_stores):
    queries = {"user": ["user", "user", "ann"], "time": [NOON, "time", NOON]}
    assert shop_stores.recommend(queries=queries, k=1)["user"].tolist() == ["user", "ann"]


@pytest.mark.parametrize("time", ["7pm", "7:00 PM", datetime.time(19), "2021-03-09 00:00"])
def test_a_time_may_be_written_as_people_do(shop_stores, time):
    hour = shop_stores.recommend("ann", time=time)["time"][0].hour
    assert hour == (0 if "2021" in str(time) else 19)


def test_an_empty_allow_list_allows_nothing(shop_stores, caplog):
    assert shop_stores.recommend("ann", time=NOON, allow=[]).empty
    assert len(shop_stores.recommend("ann", time=NOON, deny=["gone"])) == 6
    assert "'gone'" in caplog.text


def test_a_time_of_day_alone_is_today(shop_stores):
    days = [datetime.date.today()]
    time = shop_stores.recommend("ann", time="19:30")["time"][0]
    assert time.time() == datetime.time(19, 30)
    assert time.date() in [*days, datetime.date.today()]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"k": 0}, "at least 1"),
        ({"only": "old"}, "new, repeat"),
        ({"time": "2021-03-09"}, "no time of day"),
        ({"time": datetime.date(2021, 3, 9)}, "no time of day"),
        ({"time": ["2021-03-09", "2021-03-10"]}, "no time of day"),
        (
            {"users": None, "time": None, "queries": {"user": ["ann"], "time": ["2021-03-09"]}},
            "row 1: time '2021-03-09' has no time of day",
        ),
        ({"deny": {"store": ["taco"], "time": ["2021-03-09"]}}, "no time of day"),
        ({"time": "teatime"}, "teatime"),
        ({"time": [NOON] * 3}, "3 times for 2 users"),
        ({"queries": {"user": ["ann"]}}, "give one of them"),
        ({"users": ["ann", None]}, "empty"),
        ({"allow": [["taco"]]}, "1 lists for 2 queries"),
        ({"deny": {"user": ["ann", None], "store": ["taco", "cafe"]}}, "no user"),
        ({"topk": 3}, "topk"),
    ],
)
def test_a_wrong_argument_is_named(shop_stores, options, message):
    with pytest.raises(UserError, match=message):
        shop_stores.recommend(**{"users": ["ann", "bob"], "time": NOON} | options)


def test_pairs_keep_their_sequence_and_an_unknown_item_has_no_score(shop_baskets):
    pairs = {"user": ["bob", "eve", "ann", "bob"], "item": ["cola", "tea", "gone", "ramen"]}
    table = shop_baskets.score(pairs)
    assert table[["user", "item"]].to_dict("list") == pairs
    np.testing.assert_allclose(table["score"], [2 + 0.02 / 14, 6 / 14, np.nan, 0.04 / 14], 1e-6)


def test_reasons_count_the_users_own_orders(shop_stores):
    table = shop_stores.recommend(["ann", "eve"], time=NOON, k=3, reasons=True)
    said = ["ordered 3 times before", "ordered twice before", *["popular"] * 4]
    assert table["reason"].tolist() == said


def test_names_stand_beside_ids(shop):
    named = shop.rename(columns={"store": "store_id"}).assign(store_name=shop["store"].str.upper())
    stores = StoreRecommender.fit(named, model="history", store_column="store_id")
    table = stores.recommend("ann", time=NOON, k=1, names=True)
    assert table[["store", "name"]].to_numpy().tolist() == [["noodle", "NOODLE"]]
    assert stores.similar("cafe", k=1, names=True)["name"].tolist() == ["GRILL"]


def test_without_embeddings_what_shares_customers_is_similar(shop_stores):
    table = shop_stores.similar(["cafe", "gone"], k=2)
    # Only cat goes to the cafe and the grill; the taco shop has cat and bob.
    assert table["similar"].tolist() == ["grill", "taco"]
    np.testing.assert_allclose(table["score"], [1, 2**-0.5], rtol=1e-6)
    assert len(shop_stores.similar(k=100)) == 6 * 5
    with pytest.raises(UserError, match="no store 'gone'"):
        shop_stores.similar("gone")


def test_ids_stay_as_training_read_them(shop):
    ids = {"ann": "007", "bob": "7.0", "cat": "7.5", "dan": "7"}
    baskets = BasketRecommender.fit(shop.replace({"user": ids}), model="personal_toppop")
    best = lists(baskets.recommend(["7.0", 7, "007"], k=1, only="repeat", deny=["tea"]))
    assert best == {"7.0": ["slice"], "7": ["ramen"], "007": ["ramen"]}


def test_lists_for_everyone_need_no_table_of_users_by_items():
    users, items = 6_000, 8_000
    log = simulate(users=users, stores=400, foods=items, orders=12_000, days=8).dataset
    baskets = BasketRecommender.fit(log, model="personal_toppop", test_days=0)
    tracemalloc.start()
    table = baskets.recommend(only="new", deny=[log.orders.items.ids[0]], reasons=True)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(table) == 10 * users
    assert peak < users * items / 2
