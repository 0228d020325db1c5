import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dpvp_jax import StoreRecommender
from gloie_jax import tweedie
from reco_core.reports import insight, shape
from reco_core.reports.charts import Plot, Series


def test_columns_stand_on_zero_and_whiskers_fit():
    plot = Plot("", [Series("", [0, 1], [0.4, 0.8], width=0.5, intervals=[0.1, 0.2])])
    _, y_ticks, [(_, _, marks)] = plot.layout()
    assert (y_ticks[0], y_ticks[-1]) == ((100, "0"), (0, "1"))
    assert [(mark.y, mark.whisker) for mark in marks] == [(60, (70, 50)), (20, (40, 0))]


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.lists(st.floats(-(2.0**100), 2.0**100, width=32), min_size=1, max_size=5))
def test_any_curve_stays_inside_its_axes(values):
    _, y_ticks, [(_, _, marks)] = Plot("", [Series("", range(len(values)), values)]).layout()
    assert 2 <= len({text for _, text in y_ticks}) == len(y_ticks) <= 8
    assert all(0 <= mark.x <= 100 and 0 <= mark.y <= 100 for mark in marks)


def test_the_fitted_histogram_follows_the_exact_density():
    x = np.tile(np.float32([0, 0, 0, 2.9]), (8, 1))
    plot = insight.tweedie_plot({"x": x, "mean": np.ones_like(x), "power": 1.3, "dispersion": 0.7})
    observed, fitted = plot.series
    assert observed.y.tolist() == [0] * 23 + [0.25]
    mass = np.exp(tweedie.log_density(fitted.x, 1.0, 1.3, 0.7)) * 3 / 24
    np.testing.assert_allclose(fitted.y[2:], mass[2:], rtol=0.04)
    zeros = np.exp(-1 / (0.7 * 0.7))
    assert f"75.0% of those observed and {zeros:.0%}"[:-1] in plot.note


def test_the_data_section_counts_the_shop(shop_stores):
    section = shape.data_section(shop_stores.run.recipe)
    assert [tile.value for tile in section.tiles] == ["14", "4", "6", "7"]
    cards = {card.title: card for card in section.cards}
    days = {one.name: dict(zip(one.x, one.y, strict=True)) for one in cards["Orders a day"].series}
    assert days == {
        "Training": {0: 2, 1: 2, 2: 1, 3: 1, 4: 1, 5: 1},
        "Validation": {6: 2},
        "Test": {7: 4},
    }
    assert [sum(one.y) for one in cards["Orders by hour"].series] == [1, 8, 5, 0]
    assert cards["The stores in most orders"].bars[0][:2] == ("pizza", 5)


def test_shares_and_scores_by_food_and_period(shop):
    run = StoreRecommender.fit(shop, model="popularity").run
    shares, scores = insight.insight_cards(run)
    # Before the test day, tea is in one morning, two noon and one evening order.
    assert shares.values[shares.rows.index("tea")].tolist() == [0.25, 0.5, 0.25, 0]
    # Only the noodle bar sells ramen. It has 3 of the 5 noon orders, and 3 of all 10.
    ramen = scores.values[scores.rows.index("ramen")]
    assert ramen[1] - scores.values[scores.rows.index("maki")][1] == pytest.approx((3.3 - 1.1) / 6)
    assert ramen.argmax() == 1
