"""dpvp_plus on the device: one model trained on a simulated city, and its properties."""

import dataclasses
import functools

import chex
import jax
import numpy as np
import pytest

from dpvp_jax import StoreRecommender
from dpvp_jax.plus import examples
from dpvp_jax.plus.atlas import CoOrders
from dpvp_jax.plus.config import PlusConfig
from dpvp_jax.plus.history import summarise
from dpvp_jax.plus.model import DpvpPlus
from reco_core.data import periods
from reco_core.data.periods import DAY
from reco_core.data.simulator import simulate
from reco_core.models.base import Sizes

USERS = 256


@pytest.fixture(scope="module")
def city():
    return simulate(users=600, stores=60, foods=96, orders=7000, neighbourhood_stores=20)


@pytest.fixture(scope="module")
def trained(city):
    return StoreRecommender.fit(city.dataset)


@dataclasses.dataclass
class Asker:
    """Calls the trained model on the whole log, for its first users, at noon on the next day."""

    model: DpvpPlus
    variables: dict
    log: object

    def __post_init__(self):
        self.graph = self.model.index(self.log).graph
        self.history = self.summary(slots=64)
        self.when = np.full(USERS, (self.log.end // DAY + 1) * 1440 + 720, dtype=np.int32)

    def summary(self, slots):
        starts, dishes = self.log.user_starts, self.model.config.dishes
        return summarise(
            self.log, starts[:USERS], starts[1 : USERS + 1], dishes=dishes, slots=slots
        )

    def __call__(self, method, *more, **changes):
        given = {"variables": self.variables, "graph": self.graph}
        given |= {"history": self.history, "when": self.when}
        return jax.device_get(_call(self.model, method, *(given | changes).values(), *more))


@functools.partial(jax.jit, static_argnums=(0, 1))
def _call(model, method, variables, graph, *arguments):
    encoded = model.apply(variables, graph, method="encode")
    return model.apply(variables, encoded, *arguments, method=method)


@pytest.fixture(scope="module")
def ask(city, trained):
    log = city.dataset.orders
    model = DpvpPlus(trained.run.recipe.config, Sizes.of(log))
    return Asker(model, trained.run.weights.moved_to(log), log)


def test_it_beats_the_users_own_counts_on_repeats_and_discoveries(trained):
    ours, counts = trained.metrics["test"], trained.metrics["baselines"]["history"]["test"]
    assert ours["ndcg@10"] > 1.15 * counts["ndcg@10"]
    assert ours["repeat_ndcg@10"] > counts["repeat_ndcg@10"]
    assert ours["new_hit@10"] > 2 * counts["new_hit@10"]
    assert ours["calibration_error@10"] < 0.015


def test_scores_are_a_distribution_whatever_the_padding(ask):
    scores = ask("score")
    chex.assert_shape(scores, (USERS, 60))
    assert scores.min() > 0
    np.testing.assert_allclose(scores.sum(axis=1), 1, rtol=1e-5)
    np.testing.assert_allclose(ask("score", history=ask.summary(slots=70)), scores, rtol=1e-4)


def test_the_loss_is_the_log_of_the_score_and_its_sample_is_near(ask):
    wanted = np.arange(USERS) % 60
    where = np.arange(USERS) < USERS - 9
    batch = examples.Examples(0, ask.history, ask.when, 0 * ask.when, wanted, where)
    graph = ask.graph._replace(priors=np.zeros(2, dtype=np.float32))
    model = ask.model.clone(config=ask.model.config.replace(candidates=40))

    @jax.jit
    def losses(graph, keys):
        loss = functools.partial(model.apply, ask.variables, graph, batch, method="loss")
        return jax.lax.map(lambda key: loss(rngs={"noise": key}), keys)

    keys = jax.random.split(jax.random.key(0), 32)
    expected = -np.log(ask("score")[np.arange(USERS), wanted])[where].mean()
    np.testing.assert_allclose(losses(graph, keys), expected, rtol=1e-4)
    chance = examples.draw_chances(ask.log, 40)
    sampled = losses(graph._replace(chance=np.stack([chance, chance.cumsum()])), keys)
    assert sampled.std() > 0
    assert sampled.mean() == pytest.approx(expected, abs=0.03)


def test_the_eigenvectors_signs_and_sequence_do_not_matter(ask):
    atlas = ask.graph.atlas
    signs = np.random.default_rng(0).choice(np.float32([-1, 1]), atlas.spectrum.shape[1])
    other = atlas._replace(place=(atlas.place * signs)[..., ::-1], spectrum=atlas.spectrum[:, ::-1])
    turned = ask("score", graph=ask.graph._replace(atlas=other))
    np.testing.assert_allclose(turned, ask("score"), rtol=1e-4)


@pytest.mark.parametrize("weeks", [-200, 200])
def test_a_time_far_from_the_log_is_like_the_same_hour_near_it(ask, weeks):
    far = ask("score", when=ask.when + weeks * 7 * 1440)
    near = ask("score", when=ask.when + np.sign(weeks) * 5 * 7 * 1440)
    np.testing.assert_allclose(far, near, rtol=1e-5)
    assert np.abs(far - ask("score")).sum(axis=1).mean() < 0.25


def test_a_user_of_every_store_has_nothing_left_to_discover(ask):
    log = ask.log
    one_each = log.select(np.unique(log.store, return_index=True)[1])
    one_each = one_each.select(np.argsort(one_each.time))
    first, dishes = np.zeros(USERS, dtype=int), ask.model.config.dishes
    scores = ask("score", history=summarise(one_each, first, first + 60, dishes=dishes, slots=64))
    assert scores.min() > 0
    np.testing.assert_allclose(scores.sum(axis=1), 1, rtol=1e-5)


def new_store_odds(ask, scores, wanted):
    """The probability of the wanted among the new stores, over their share of those stores."""
    new = ask.log.counts("user", "store").toarray()[:USERS] == 0
    return ((scores * new * wanted).sum() / (scores * new).sum()) / (wanted[new].mean())


def test_discoveries_are_nearby_even_with_no_trained_embeddings(ask, city):
    truth = city.truth
    nearby = truth.user_neighbourhood[:USERS, None] == truth.store_neighbourhood
    params = ask.variables["params"]
    blank = {"params": params | {"item_embedding": 0 * params["item_embedding"]}}
    assert new_store_odds(ask, ask("score", variables=blank), nearby) > 2


def test_discoveries_follow_the_taste_of_the_period(ask, city):
    truth = city.truth
    noon_cuisine = truth.period_taste[:USERS, 1, None] == truth.store_cuisine
    at_noon, at_night = (ask("score", when=ask.when + hours * 60) for hours in (0, 10))
    odds = [new_store_odds(ask, scores, noon_cuisine) for scores in (at_noon, at_night)]
    assert odds[0] > 1.1 * odds[1]


def test_the_gate_favours_the_querys_period(ask):
    when = ask.when + 60 * np.arange(USERS, dtype=np.int32)
    gate = ask("diagnostics", when=when)["time_gate"]
    np.testing.assert_allclose(gate.sum(axis=1), 1, rtol=1e-5)
    assert gate.argmax(axis=1).tolist() == periods.period_of(periods.hour_of(when)).tolist()


def test_reasons_are_the_users_stores_and_periods_and_the_picks_dishes(ask):
    log, picks = ask.log, np.argsort(-ask("score"))[:, :10]
    past, dish, period = ask("explain", picks)
    user = np.broadcast_to(np.arange(USERS)[:, None], picks.shape)
    orders = np.zeros((len(log.users), 60, 4))
    np.add.at(orders, (log.user, log.store, periods.period_of(log.hour)), 1)
    repeat = orders[user, picks].any(axis=-1)
    assert (past[repeat] == picks[repeat]).all()
    assert (past[~repeat] >= 0).mean() > 0.9
    assert orders[user, past, period][past >= 0].all()
    assert (dish >= 0).mean() > 0.5
    assert log.counts("store", "item").toarray()[picks, dish][dish >= 0].all()


def test_a_stores_nearest_embedding_is_in_its_neighbourhood(trained, city):
    log, hood = city.dataset.orders, city.truth.store_neighbourhood
    similar = trained.similar(k=1)
    one, other = (log.stores.rows(similar[name]) for name in ("store", "similar"))
    assert (hood[one] == hood[other]).mean() > 0.9


def test_hops_are_powers_of_the_dense_co_order_graph(city):
    log = city.dataset.orders
    model = DpvpPlus(PlusConfig(hops=2, dishes=0, dim=3).sized(log), Sizes.of(log))
    table = np.random.default_rng(0).normal(size=(60, 3)).astype(np.float32)
    params = {"store_embedding": table, "appeal": np.zeros(9, dtype=np.float32)}
    encode = jax.jit(functools.partial(model.apply, method="encode"))
    got = encode({"params": params}, model.index(log).graph).tastes
    visits = log.counts("user", "store").sign()
    weight, scale, _ = CoOrders.of(visits)
    graph = (visits.toarray().T * weight) @ visits.toarray() * np.outer(scale, scale)
    np.fill_diagonal(graph, 0)
    np.testing.assert_allclose(got, 4 * (graph + graph @ graph) @ table, atol=1e-4)


def test_with_no_items_and_nobody_back_in_training_it_ranks_by_counts(shop):
    orders = shop.drop(columns="item").drop_duplicates()
    early = orders["time"] < "2021-03-07"
    orders = orders[~(early & orders["user"].duplicated())]
    lists = StoreRecommender.fit(orders).recommend(["ann", "bob"], time="2021-03-09 12:00", k=2)
    assert lists["store"].tolist() == ["noodle", "pizza", "pizza", "taco"]


def test_one_epoch_on_meituan_beats_every_peer(real_data):
    data = real_data / "meituan_trd.csv.gz"
    test = StoreRecommender.fit(data, valid_days=2, test_days=2, epochs=1).metrics["test"]
    assert test["targets"] == 9559
    assert test["hit@10"] > 0.422 and test["ndcg@10"] > 0.303
