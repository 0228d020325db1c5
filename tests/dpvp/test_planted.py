"""DPVP finds the tastes that the simulator planted."""

import numpy as np
import pytest

from dpvp_jax import StoreRecommender
from reco_core.data.simulator import simulate

TIMES = [f"2021-03-29 {hour}:00" for hour in ("08", "12", "18", "22")]


def standard_scores(simulation):
    """[users, periods, stores], each list scaled to mean 0 and variance 1."""
    log = simulation.dataset.orders
    model = StoreRecommender.fit(
        simulation.dataset, model="dpvp", dim=16, foods=5, batch_size=256, learning_rate=0.01,
        epochs=8, valid_days=1, test_days=0,
    )  # fmt: skip
    scores = np.empty((len(log.users), 4, len(log.stores)))
    for period, time in enumerate(TIMES):
        lists = model.recommend(time=time, k=len(log.stores))
        scores[log.users.rows(lists.user), period, log.stores.rows(lists.store)] = lists.score
    return (scores - scores.mean(-1, keepdims=True)) / scores.std(-1, keepdims=True)


@pytest.fixture(scope="module")
def planted():
    simulation = simulate(
        users=400, stores=50, foods=400, orders=6000, habit=0.0, period_taste=0.9, dish_taste=0.8
    )
    return simulation.truth, standard_scores(simulation)


def z_score(scores, higher, lower):
    """How many standard errors the users' mean gap between two sets of scores is above zero."""
    counts = [mask.sum(axis=(1, 2)) for mask in (higher, lower)]
    sums = [(scores * mask).sum(axis=(1, 2)) for mask in (higher, lower)]
    both = np.minimum(*counts) > 0
    gaps = sums[0][both] / counts[0][both] - sums[1][both] / counts[1][both]
    return gaps.mean() / gaps.std() * np.sqrt(len(gaps))


def test_a_users_cuisine_scores_higher_in_its_own_period(planted):
    truth, scores = planted
    now = truth.period_taste[:, :, None] == truth.store_cuisine
    assert z_score(scores, now, now.any(axis=1, keepdims=True) & ~now) > 4


def test_within_that_cuisine_stores_with_the_favourite_dish_score_higher(planted):
    truth, scores = planted
    sells = np.zeros((len(truth.dish_cuisine), len(truth.store_cuisine)), dtype=bool)
    sells[truth.menus[:, 1], truth.menus[:, 0]] = True
    cuisine = truth.period_taste[:, :, None] == truth.store_cuisine
    dish = sells[truth.dish_taste]
    # Against what other fans of the cuisine give the same store, so that popularity cancels.
    lift = scores - (scores * cuisine).sum(axis=0) / cuisine.sum(axis=0).clip(1)
    assert z_score(lift, cuisine & dish, cuisine & ~dish) > 4
