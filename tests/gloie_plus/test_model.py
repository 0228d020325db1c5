"""What the trained model finds in a log with planted habits, and in real data."""

import numpy as np
import pandas as pd
import pytest

from gloie_jax import BasketRecommender

SMALL = {"dim": 8, "hidden": 16, "epochs": 12, "prior": 2.0}


@pytest.fixture(scope="module")
def planted():
    """Bread is in 60% of baskets, milk is rebought after 14 days, and ink follows a printer."""
    rng, rows = np.random.default_rng(0), []
    for user in range(600):
        days = np.sort(rng.choice(80, 12, replace=False))
        milk, brand, printer = -99, user % 3, rng.integers(11)
        for number, day in enumerate(days):
            items = [f"snack{rng.integers(8)}", *["bread"] * (rng.random() < 0.6)]
            if day - milk >= 14:
                milk = day
                items.append("milk")
            items += {0: [f"printer{brand}"], 1: [f"ink{brand}"]}.get(number - printer, [])
            rows += [(f"u{user}", day, item) for item in items]
    return table(rows)


def table(rows):
    orders = pd.DataFrame(rows, columns=["user", "time", "item"])
    return orders.assign(time=pd.Timestamp("2021-01-01") + pd.to_timedelta(orders["time"], "D"))


def newcomer(user, days, last):
    """Snacks on those days, and more in the last basket."""
    snacks = [(user, day, f"snack{number}") for number, day in enumerate(days)]
    return snacks + [(user, days[-1], item) for item in last]


@pytest.fixture(scope="module")
def shop(planted):
    history = [
        *newcomer("fresh", [70, 75, 79], ["milk"]),
        *newcomer("dry", [46, 51, 55], ["milk"]),
        *newcomer("printing", [70, 75, 79], ["printer1"]),
        *newcomer("loyal", [70, 75, 79], []),
        *[("loyal", day, "novelty") for day in (70, 75, 79)],
    ]
    log = pd.concat([planted, table(history)])
    shop = BasketRecommender.fit(log, **SMALL)
    assert "novelty" not in shop.run.weights.vocabularies["item"].ids
    return shop


def chances(shop, user):
    return shop.recommend([user], k=99).set_index("item")["score"]


def test_it_reads_the_days_since_a_purchase(shop):
    assert chances(shop, "dry")["milk"] > 0.5 > 0.3 > chances(shop, "fresh")["milk"]


def test_it_foretells_a_discovery_and_names_its_cause(shop):
    scores = chances(shop, "printing")
    assert scores["ink1"] > 3 * max(scores["ink0"], scores["ink2"], scores["printer1"])
    reasons = shop.recommend(["printing"], k=99, reasons=True).set_index("item")["reason"]
    assert "printer1" in reasons["ink1"]


def test_an_item_that_training_never_saw_is_likely_only_for_its_buyer(shop):
    assert chances(shop, "loyal")["novelty"] > 10 * chances(shop, "fresh")["novelty"]
    assert chances(shop, "fresh").rank(ascending=False)["novelty"] > 10


def test_scores_are_calibrated(shop):
    figures = shop.metrics["test"]
    assert figures["calibration_error@10"] < 0.05
    assert figures["predicted_hits@10"] == pytest.approx(figures["observed_hits@10"], rel=0.1)


def test_a_user_scores_the_same_alone_and_among_others(shop):
    together = shop.recommend(k=99).query("user == 'printing'").set_index("item")["score"]
    alone = chances(shop, "printing")
    np.testing.assert_allclose(together[alone.index], alone, rtol=1e-4)


def test_it_clearly_beats_counting_where_cycles_and_succession_are_planted(planted, shop):
    for decay in (0.7, 0.9, 1.0):
        count = BasketRecommender.fit(planted, model="personal_toppop", decay=decay)
        assert shop.metrics["test"]["ndcg@10"] > 1.05 * count.metrics["test"]["ndcg@10"]


def test_the_papers_parts_train_too(planted, shop):
    other = BasketRecommender.fit(planted, tweedie=0.5, neighbours=4, **SMALL)
    assert np.abs(other.run.weights.variables["params"]["future"]).max() > 0.01
    assert other.metrics["test"]["ndcg@10"] > 0.93 * shop.metrics["test"]["ndcg@10"]


def test_it_beats_the_published_figures_on_dc(real_data):
    figures = BasketRecommender.fit(real_data / "DC.json").metrics["test"]
    assert figures["recall@10"] > 0.4707 and figures["ndcg@10"] > 0.3463
