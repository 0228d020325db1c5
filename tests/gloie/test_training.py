"""GLOIE through the public interface, on a log with planted tastes."""

import numpy as np
import pandas as pd
import pytest

from gloie_jax import BasketRecommender

CLUBS, SHELF = 4, 12


@pytest.fixture(scope="module")
def orders():
    """Each user buys one staple every day, and one other item from their club's shelf."""
    rng = np.random.default_rng(0)
    lines = [
        (f"u{user}", f"2024-03-{day + 1:02}", f"club{user % CLUBS}-{item}")
        for user in range(240)
        for day in range(1 if user % 10 == 0 else 6)
        for item in (user // CLUBS % SHELF, rng.integers(SHELF))
    ]
    lines.append(("latecomer", "2024-03-06", "novelty"))
    return pd.DataFrame(lines, columns=["user", "time", "item"])


def fit(orders, model):
    settings = {"learning_rate": 0.02, "epochs": 25, "patience": 25, "batch_size": 72, "dim": 8}
    return BasketRecommender.fit(orders, model=model, **settings)


def test_gloie_finds_the_staple_and_then_the_clubs_other_items(orders):
    baskets = fit(orders, "gloie")
    stages = [epoch["stage"] for epoch in baskets.run.epochs]
    assert stages == ["vae"] * 25 + ["fusion"] * 25

    users = [user for user in range(240) if user % 10]
    first = baskets.recommend([f"u{user}" for user in users], k=1)
    assert np.mean(first.item == [f"club{u % CLUBS}-{u // CLUBS % SHELF}" for u in users]) > 0.9
    new = baskets.recommend([f"u{user}" for user in users], k=3, only="new")
    assert np.mean(new.item.str[4].astype(int) == np.repeat(users, 3) % CLUBS) > 0.8


def test_dnntsp_ranks_an_untrained_item_with_the_rarest(rig):
    made = rig("dnntsp", [[[0], [1]], [[2], [3]]], dim=4)
    params = made.variables["params"]
    params["readout"] = np.ones((4, 1), np.float32)
    params["local"]["item_embedding"] = np.float32([[-1] * 4, [-2] * 4, [-1] * 4, [0] * 4])
    scores = made.call("score", [0])[0]
    np.testing.assert_allclose(
        scores[2:], 1 / (1 + np.exp(np.array([4, 8]) - params["bias"])), 1e-5
    )
