"""The evaluator against arithmetic, on a model whose scores are given."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

from dpvp_jax import StoreRecommender
from reco_core.data.simulator import simulate
from reco_core.data.splits import split
from reco_core.errors import UserError
from reco_core.evaluation.evaluator import Evaluator
from reco_core.evaluation.measure import caveats
from reco_core.evaluation.summary import calibration
from reco_core.models.base import Index, Model, Sizes
from reco_core.reading import read_dataset
from reco_core.serving.scorer import Scorer
from reco_core.settings import Config, RunOptions


class Given(Model):
    def score(self, encoded, inputs, when):
        return jnp.broadcast_to(encoded, (len(when), len(encoded)))


def evaluator_of(data, catalogue, seed=0, flops=1e12):
    held = split(read_dataset(data, catalogue), catalogue, RunOptions()).test
    return Evaluator(held, catalogue, seed, flops)


def measure(evaluator, score_of):
    log = evaluator.holdout.history
    scores = np.float32([score_of(one) for one in log.vocabulary(evaluator.catalogue).ids])
    scorer = Scorer(Given(Config(), Sizes.of(log)), {}, Index(scores), log, evaluator.catalogue)
    return evaluator.measure(scorer)


def gain(*places):
    return sum(1 / np.log2(place + 1) for place in places)


@pytest.fixture(scope="module")
def city():
    """Every store is as popular as any other."""
    return simulate(users=1500, stores=200, foods=300, orders=16_000, days=8, skew=0).dataset


def test_store_figures(shop):
    ranking = ["noodle", "sushi", "pizza", "cafe", "taco"]
    figures = measure(evaluator_of(shop, "store"), lambda store: -ranking.index(store)).figures
    # Ann goes back to the pizzeria, third of five, and second of it and the three she never tried.
    # Bob tries the taco shop, fifth of five, and third of it and the two he never tried.
    expected = {
        "hit@10": 1,
        "ndcg@10": gain(3, 5) / 2,
        "mrr": (1 / 3 + 1 / 5) / 2,
        "mrr_interval": 1.96 * (1 / 3 - 1 / 5) / 2,
        "auc": (2 / 4 + 0 / 4) / 2,
        "repeat_ndcg@10": gain(3),
        "new_ndcg@10": gain(5),
        "repeat_share": 0.5,
        "sampled_ndcg@10": gain(2, 3) / 2,
        "sampled_auc": (2 / 3 + 0 / 2) / 2,
        "coverage@10": 1,
        "targets": 2,
        "targets_short_of_negatives": 2,
    }
    assert {key: figures[key] for key in expected} == pytest.approx(expected)
    assert "1 orders are at stores with no earlier order, and are not targets." in caveats(figures)


def test_basket_figures(shop):
    ranking = ["tea", "ramen", "cola", "slice", "maki", "taco"]
    figures = measure(evaluator_of(shop, "item"), lambda item: -ranking.index(item)).figures
    # Ann: tea and slice, both repeats. Bob: cola, a repeat, and taco. Cat: tea, and unseen steak.
    expected = {
        "recall@10": (1 + 1 + 1 / 2) / 3,
        "ndcg@10": (gain(1, 4) + gain(3, 6) + gain(1)) / gain(1, 2) / 3,
        "phr@10": 1,
        "repeat_ndcg@10": (gain(1, 4) / gain(1, 2) + gain(3) + gain(1)) / 3,
        "new_recall@10": (1 + 0) / 2,
        "repeat_share": 4 / 6,
    }
    assert {key: figures[key] for key in expected} == pytest.approx(expected)
    assert "1 target items were never seen before, and count as misses." in caveats(figures)


def test_the_ideal_list_is_cut_at_k():
    lines = [("ann", f"2021-03-0{day}", f"sku{n}") for day in (1, 2, 3) for n in range(25)]
    log = pd.DataFrame(lines, columns=["user", "time", "item"])
    figures = measure(evaluator_of(log, "item"), lambda item: int(item[3:])).figures
    assert (figures["ndcg@10"], figures["recall@10"]) == pytest.approx((1, 10 / 25))
    assert (figures["ndcg@40"], figures["recall@40"]) == pytest.approx((1, 1))


def test_equal_scores_give_chance(city):
    figures = measure(evaluator_of(city, "store"), lambda store: 0).figures
    assert figures["hit@10"] == pytest.approx(10 / 200, abs=0.025)
    assert figures["sampled_hit@10"] == pytest.approx(10 / 100, abs=0.04)
    assert figures["auc"] == pytest.approx(0.5, abs=0.05)


def test_a_score_that_is_no_number_is_an_error(shop):
    with pytest.raises(UserError, match="not finite"):
        measure(evaluator_of(shop, "store"), lambda store: np.nan if store == "cafe" else 0)


def test_negatives_depend_on_the_seed_alone(city):
    def sampled(evaluator, sign):
        rows = evaluator.holdout.history.stores.rows
        return measure(evaluator, lambda store: sign * rows([store])[0]).outcomes["sampled_auc"]

    evaluator = evaluator_of(city, "store")
    forward = sampled(evaluator, 1)
    # A model and its opposite share out the same 99 rivals, in this epoch and in another run.
    np.testing.assert_allclose(forward + sampled(evaluator, -1), 1)
    np.testing.assert_allclose(forward + sampled(evaluator_of(city, "store"), -1), 1)
    assert (forward != sampled(evaluator_of(city, "store", seed=1), 1)).mean() > 0.5


def test_a_sample_of_the_targets_is_announced(city):
    whole, part = (measure(evaluator_of(city, "store", flops=f), len) for f in (1e12, 1))
    ranked = ~np.isnan(part.outcomes["mrr"])
    assert ranked.sum() == 500 < whole.figures["ranked_targets"]
    np.testing.assert_array_equal(part.outcomes["mrr"][ranked], whole.outcomes["mrr"][ranked])
    assert "seeded sample of 500 targets" in " ".join(caveats(part.figures))


def test_calibration():
    probabilities = np.tile([0.9] * 5 + [0.2] * 5, (10, 1)) + np.arange(10) * 1e-9
    hits = np.zeros((10, 10), dtype=bool)
    hits[:6, :5] = True
    expected = {"calibration_error@10": 0.25, "predicted_hits@10": 5.5, "observed_hits@10": 3}
    assert calibration(probabilities, hits) == pytest.approx(expected)


def test_ranked_targets_limits_the_full_ranking_and_not_the_sampled_one(town):
    figures = StoreRecommender.fit(town, model="history", ranked_targets=7).metrics["test"]
    assert figures["ranked_targets"] == 7 < figures["sampled_targets"] == figures["targets"]
