"""Reported figures are of a model that never saw its targets, and of the lists that it serves."""

import jax
import numpy as np
import pandas as pd
import pytest

from dpvp_jax import StoreRecommender, UserError
from gloie_jax import BasketRecommender

VALID_CUT, TEST_CUT = "2021-03-13", "2021-03-15"


def scrambled(town, start):
    """From that day on: other choices, fewer orders, and a new user, store and item."""
    held = town[town["time"] >= start]
    held = held.assign(**{role: held[role].to_numpy()[::-1] for role in ("store", "item")})
    new = held.tail(1).assign(order=0, user="zoe", store="grill", item="steak")
    return pd.concat([new, held[held["order"] % 3 > 0], town[town["time"] < start]])


def test_the_test_orders_do_not_change_the_measured_model(town, town_default):
    other = type(town_default).fit(scrambled(town, TEST_CUT), epochs=2)
    assert other.metrics["test"] != town_default.metrics["test"]
    assert other.metrics["valid"] == town_default.metrics["valid"]
    ours, theirs = town_default.run.weights, other.run.weights
    jax.tree.map(np.testing.assert_array_equal, ours.variables, theirs.variables)
    when = {"time": "2021-03-15 12:00"} if isinstance(other, StoreRecommender) else {}
    pd.testing.assert_frame_equal(*(r.measured.recommend(**when) for r in (town_default, other)))


def test_the_validation_orders_do_not_change_what_is_trained_on(town, town_default):
    runs = town_default.run, type(town_default).fit(scrambled(town, VALID_CUT), epochs=2).run
    assert [line["loss"] for line in runs[0].epochs] == [line["loss"] for line in runs[1].epochs]
    for role in ("user", "store", "item"):
        np.testing.assert_array_equal(*(run.weights.vocabularies[role].ids for run in runs))


def test_the_figures_are_those_of_the_measured_lists(town, town_default):
    before, held = town[town["time"] < TEST_CUT], town[town["time"] >= TEST_CUT]
    held, catalogue = held[held["user"].isin(before["user"])], town_default.task.catalogue
    if catalogue == "store":
        held = held[held["store"].isin(before["store"])]
    orders = held.groupby("order").agg({"user": "first", "time": "first", catalogue: set})
    if catalogue == "item":
        orders = orders.sort_values("time").drop_duplicates("user").drop(columns="time")
    table = town_default.measured.recommend(queries=orders.drop(columns=catalogue))
    lists, recall, ndcg = table[catalogue].to_numpy().reshape(-1, 10), [], []
    for listed, wanted in zip(lists, orders[catalogue], strict=True):
        gains = [1 / np.log2(place + 2) for place, one in enumerate(listed) if one in wanted]
        recall.append(len(gains) / len(wanted))
        ndcg.append(sum(gains) / sum(1 / np.log2(n + 2) for n in range(min(len(wanted), 10))))
    figures = town_default.metrics["test"]
    assert figures["targets"] == len(orders)
    assert figures["hit@10" if catalogue == "store" else "recall@10"] == pytest.approx(
        np.mean(recall)
    )
    assert figures["ndcg@10"] == pytest.approx(np.mean(ndcg))
    assert figures["coverage@10"] == table[catalogue].nunique() / before[catalogue].nunique()


@pytest.mark.parametrize(
    ("kind", "model"), [(StoreRecommender, "history"), (BasketRecommender, "personal_toppop")]
)
def test_later_orders_measure_as_the_test_days_would(town, kind, model):
    whole = kind.fit(town, model=model)
    early = kind.fit(town[town["time"] < TEST_CUT], model=model, test_days=0)
    expected = whole.metrics["test"]
    assert early.evaluate(town[town["time"] >= TEST_CUT])["test"] == expected
    assert early.evaluate(town)["test"] == expected
    assert whole.evaluate()["test"] == whole.evaluate(town)["test"] == expected
    with pytest.raises(UserError, match="nothing to measure"):
        early.evaluate(town[town["time"] < VALID_CUT])
    with pytest.raises(UserError, match="no test orders"):
        early.evaluate()


def test_later_json_is_measured_on_last_baskets_that_are_new():
    known = {f"u{n}": [["tea"], ["tea", "jam"], ["bun"]] for n in range(10)}
    baskets = BasketRecommender.fit(known, model="personal_toppop")
    later = known | {"u0": [*known["u0"], ["jam"]], "new": [["bun"], ["bun"]], "once": [["tea"]]}
    later["new"].insert(0, ["bun"])
    figures = baskets.evaluate(later)["test"]
    assert (figures["targets"], figures["repeat_share"]) == (2, 1)
    # The new user's bun comes first; u0's jam is behind their tea, and the more popular bun.
    assert figures["ndcg@10"] == pytest.approx((1 + 1 / np.log2(4)) / 2)
    with pytest.raises(UserError, match="nothing to measure"):
        baskets.evaluate({"u0": known["u0"]})
    for older in (slice(-1), slice(1, None)):
        with pytest.raises(UserError, match="nothing to measure"):
            baskets.evaluate({user: own[older] for user, own in known.items()})


def test_a_later_test_part_holds_other_people_than_the_saved_parts():
    saved = {"train": {"u0": [["tea"]] * 3}, "validate": {"u1": [["tea"], ["jam"]]}}
    baskets = BasketRecommender.fit(saved, model="personal_toppop")
    figures = baskets.evaluate({"test": {"u0": [["jam"], ["jam"]]}})["test"]
    assert (figures["targets"], figures["ndcg@10"]) == (1, 1)


@pytest.mark.parametrize(
    ("name", "published"), [("dc", [0.1618, 0.0880, 0.2274]), ("tms", [0.2627, 0.1627, 0.4619])]
)
def test_toppop_has_the_gloie_papers_figures(real_data, name, published):
    figures = BasketRecommender.fit(name, model="toppop").metrics["test"]
    assert [round(figures[key], 4) for key in ("recall@10", "ndcg@10", "phr@10")] == published


def test_the_meituan_sample_has_9559_targets(real_data):
    log = real_data / "meituan_trd.csv.gz"
    figures = StoreRecommender.fit(log, model="history", valid_days=2, test_days=2).metrics["test"]
    assert figures["targets"] == figures["ranked_targets"] == 9559
    assert figures["hit@10"] == pytest.approx(0.3807, abs=0.002)
