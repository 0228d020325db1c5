"""The baselines without message passing, against NumPy written from their papers' formulas."""

import jax
import numpy as np
import pytest

from dpvp_jax import StoreRecommender
from dpvp_jax.baselines import ultragcn
from dpvp_jax.baselines.adjacency import adjacency, normalised
from dpvp_jax.baselines.ease import Ease, EaseConfig
from dpvp_jax.baselines.svd_gcn import top_eigenvectors
from dpvp_jax.registry import MODELS
from reco_core.errors import UserError
from reco_core.models.base import Sizes
from reco_core.training.fit import fit
from reco_core.training.step import initial_variables


@pytest.fixture(scope="module")
def visited(log):
    matrix = np.zeros((len(log.users), len(log.stores)))
    matrix[log.user, log.store] = 1
    return matrix


def softplus(x):
    return np.logaddexp(0, x)


def assert_close(got, wanted):
    np.testing.assert_allclose(got, wanted, atol=1e-4 * np.abs(wanted).max())


def test_dnn_is_the_mlp_on_plain_embeddings(build, log):
    built = build("dnn", log)
    scores = built.mlp(built.params["user_table"][:, None], built.params["store_table"][None])
    assert_close(built.scores(), scores)
    user, store = built.batch.user, built.batch.store
    assert_close(
        built.call("score_pairs", built.encoded(), user, 0 * user, store),
        scores[user[:, None], store],
    )


def test_neumf_adds_a_tower_to_a_factorisation_and_trains_on_the_log_loss(build, log, visited):
    built = build("neumf", log)
    p, (user, store, _) = built.params, built.batch
    scores = p["user_factors"] * p["factor_weights"] @ p["store_factors"].T
    scores += built.mlp(p["user_inputs"][:, None], p["store_inputs"][None], name="tower")
    assert_close(built.scores(), scores)
    labels, logits = visited[user[:, None], store], scores[user[:, None], store]
    np.testing.assert_array_equal(labels, np.tile([1, 0, 0, 0, 0], (16, 1)))
    assert_close(built.loss(built.batch), np.mean(softplus(logits) - labels * logits))


def test_an_epoch_of_enmf_sums_to_the_error_of_the_whole_matrix(build, log, visited):
    built = build("enmf", log, head="dot", dropout=0.0, negative_weight=0.2)
    p = built.params
    scores = p["user_table"] * p["factor_weights"] @ p["store_table"].T
    assert_close(built.scores(), scores)
    errors = np.where(visited, 1, 0.2) * (visited - scores) ** 2
    total = sum(built.loss(batch) * batch.where.sum() for batch in built.epoch())
    assert_close(total, errors[visited.any(axis=1)].sum())


def test_simplex_pools_the_latest_stores_and_ignores_easy_negatives(build, log, visited):
    settings = {"history_stores": 2, "own_share": 0.3, "margin": 0.2, "negative_weight": 7.0}
    built = build("simplex", log, head="dot", **settings)
    p, batch = built.params, built.batch

    def cosines(user, without=None):
        latest = list(dict.fromkeys(log.store[log.user == user][::-1]))[:2]
        kept = [store for store in latest if store != without]
        pooled = p["store_table"][kept].sum(axis=0) / max(len(kept), 1)
        vector = 0.3 * p["user_table"][user] + 0.7 * pooled @ p["history_map"]["kernel"]
        lengths = np.linalg.norm(p["store_table"], axis=1) * np.linalg.norm(vector)
        return p["store_table"] @ vector / np.maximum(lengths, 1e-9)

    def loss(user, store):
        cosine = cosines(user, without=store)
        negatives = [j for j in batch.negatives if not visited[user, j]]
        return 1 - cosine[store] + 7 * np.maximum(cosine[negatives] - 0.2, 0).mean()

    assert_close(built.scores(), [cosines(user) for user in range(len(log.users))])
    assert_close(built.loss(batch), np.mean(list(map(loss, batch.user, batch.store))))


def test_ultragcn_weights_its_loss_by_degrees_and_similar_stores(
    build, log, visited, dense_graph, monkeypatch
):
    monkeypatch.setattr(ultragcn, "_CELLS_AT_ONCE", 60)  # Five stores at a time.
    settings = {"constraint_weight": 2.0, "neighbour_weight": 3.0, "negative_weight": 5.0}
    built = build("ultragcn", log, head="dot", neighbours=3, **settings)
    scores, batch = built.params["user_table"] @ built.params["store_table"].T, built.batch
    of_users, of_stores, _ = np.split(dense_graph(log), np.cumsum(visited.shape))
    shared = of_stores @ of_stores.T
    g = shared.sum(axis=1)

    def loss(user, store):
        degree = of_users[user].sum()
        weight = 1 + 2 / degree * np.sqrt((degree + 1) / (of_stores.sum(axis=1) + 1))
        omega = shared[store] / (g[store] - shared[store, store]) * np.sqrt(g[store] / g.clip(1))
        omega[store] = 0
        similar = np.argsort(-omega)[:3]
        negatives = [j for j in batch.negatives if not visited[user, j]]
        return (
            weight[store] * softplus(-scores[user, store])
            + 5 * np.mean((weight * softplus(scores[user]))[negatives])
            + 3 * omega[similar] @ softplus(-scores[user, similar])
        )

    assert_close(built.loss(batch), np.mean(list(map(loss, batch.user, batch.store))))


def test_the_dot_product_scores_until_the_mlp_is_fitted_on_fixed_vectors(build, log):
    built, seen = build("ultragcn", log, epochs=1, learning_rate=0.05), []

    def validate(variables):
        built.variables = jax.tree.map(np.array, variables)
        built.params = built.variables["params"]
        users, stores = built.params["user_table"], built.params["store_table"]
        seen.append((built.scores(), users @ stores.T, built.mlp(users[:, None], stores[None])))
        return "figure", 0.0

    fit(built.model, built.stages, built.variables, validate, seed=0)
    (first, dot, untrained), (second, dot_afterwards, mlp) = seen
    assert_close(first, dot)
    assert_close(second, mlp)
    np.testing.assert_array_equal(dot, dot_afterwards)
    assert not np.allclose(mlp, untrained)


@pytest.mark.parametrize("rank", [4, 20], ids=["iterative", "more than there are"])
def test_the_eigenvectors_of_users_and_stores_are_their_singular_vectors(log, visited, rank):
    degrees = np.outer(visited.sum(axis=1) + 3, visited.sum(axis=0) + 3)
    left, values, right = np.linalg.svd(visited / np.sqrt(degrees), full_matrices=False)
    got, vectors = top_eigenvectors(normalised(adjacency(log, foods=False), 3), rank)
    assert_close(got, np.pad(values, (0, rank))[:rank])
    users, stores = np.split(vectors, [len(visited)])
    assert_close(2 * users * got @ stores.T, (left * values)[:, :rank] @ right[:rank])


def test_svd_gcn_saves_its_weighted_basis_and_only_its_time_setting_sees_the_hour(
    build, log, dense_graph
):
    plain, timed = (build(name, log, rank=3, beta=2.0) for name in ("svd_gcn", "svd_gcn_time"))
    graph = dense_graph(log)
    scale = (graph.sum(axis=1) + plain.model.config.alpha) ** -0.5
    values, vectors = np.linalg.eigh(graph * np.outer(scale, scale))
    wanted = (vectors[:42, -3:] * np.exp(2 * values[-3:]))[:, ::-1]
    saved = initial_variables(plain.model, plain.stages, seed=0)["basis"]
    basis = np.concatenate([saved["user_basis"], saved["store_basis"]])
    assert_close(np.abs(basis), np.abs(wanted) / np.sqrt(np.mean(wanted**2)))

    for built, hours in ((plain, []), (timed, [timed.params["hours"][19]])):
        users, stores = (
            built.variables["basis"][name] @ built.params["map"]["kernel"]
            for name in ("user_basis", "store_basis")
        )
        assert_close(built.scores(hour=19), built.mlp(users[:, None], stores[None], *hours))
    with pytest.raises(UserError, match="leave out --head=dot"):
        MODELS.config("svd_gcn_time", {"head": "dot"})


def test_ease_regresses_each_store_on_the_others(log, visited):
    wanted = np.zeros((12, 12))
    for store in range(12):
        others = np.arange(12) != store
        x = visited[:, others]
        wanted[others, store] = np.linalg.solve(x.T @ x + 4 * np.eye(11), x.T @ visited[:, store])
    model, users = Ease(EaseConfig(ridge=4.0), Sizes.of(log)), np.arange(30)
    index = model.index(log)
    arguments = jax.device_put((index.graph, model.inputs(index, log, users), 0 * users))
    assert_close(model.apply({}, *arguments, method="score"), visited @ wanted)

    terms = visited[:, :, None] * wanted
    reasons = np.where(terms.max(axis=1) > 0, terms.argmax(axis=1), -1)
    evidence = model.apply({}, *arguments, np.tile(np.arange(12), (30, 1)), method="explain")
    np.testing.assert_array_equal(evidence.past, reasons)


def test_ease_refuses_a_catalogue_past_its_limit(town):
    with pytest.raises(UserError, match=r"GB for 24 stores.*--max_stores=24"):
        StoreRecommender.fit(town, model="ease", max_stores=20)
