import dataclasses

import jax
import numpy as np
import pytest

from dpvp_jax.dpvp import Dpvp, DpvpConfig
from dpvp_jax.graphs import PeriodGraphs
from reco_core.data.orders import Column, Orders
from reco_core.models.base import Sizes
from tests.dpvp import dense


def random_log(hours=range(5, 20)):
    """No late-night orders, a store without foods, and one user with many orders."""
    rng = np.random.default_rng(0)
    count = 70
    user = np.where(rng.random(count) < 0.4, 0, rng.integers(12, size=count))
    store = rng.integers(14, size=count)
    time = np.arange(count) * 86_400 + rng.choice(hours, count) * 3600
    order = np.arange(count).repeat(2)
    item = np.where(store[order] == 3, -1, rng.integers(20, size=2 * count))

    def column(codes):
        return Column(codes, [str(i) for i in range(codes.max() + 1)])

    return Orders.from_lines(
        user=column(user[order]), store=column(store[order]), item=column(item), time=time[order]
    )


def build(log, **settings):
    config = DpvpConfig(dim=3, foods=3, batch_size=8, **settings)
    model = Dpvp(config, Sizes.of(log))
    index = model.index(log)
    (stage,) = model.stages(index, log)
    rng = np.random.default_rng(1)
    batch = list(stage.batches(rng))[-1].arrays
    shapes = jax.eval_shape(
        lambda: model.init(jax.random.key(0), stage.graph, batch, method="loss")
    )
    # Far from the initial values, at which the gates are nearly uniform.
    params = jax.tree.map(
        lambda s: rng.normal(size=s.shape) * (0.1 if max(s.shape) > 100 else 0.8), shapes["params"]
    )
    return model, index, stage, batch, params


def all_scores(model, index, log, params, users, hours):
    def scores(module, graph, inputs):
        return module.score(module.encode(graph), inputs, hours * 60)

    inputs = model.inputs(index, log, users)
    return jax.jit(lambda *a: model.apply(*a, method=scores))(
        {"params": params}, index.graph, inputs
    )


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"levels": "global", "layers": 3, "time_unit": "period", "day_inputs": False},
        {"levels": "store", "layers": 4, "time_model": "embedding"},
        {"levels": "food", "time_model": "none"},
        {"levels": "user_food", "layers": 1, "time_model": "none"},
        {"levels": "user_store", "layers": 1},
    ],
    ids=str,
)
def test_scores_match_dense_numpy(settings):
    log = random_log(range(24) if settings else range(5, 20))
    model, index, _, _, params = build(log, **settings)
    users, hours = np.array([0, 3, 5, 5], np.int32), np.array([7, 12, 19, 23], np.int32)
    score = dense.scorer(log, model.config, params)
    expected = [
        [score(user, store, hour) for store in range(len(log.stores))]
        for user, hour in zip(users, hours, strict=True)
    ]
    got = all_scores(model, index, log, params, users, hours)
    np.testing.assert_allclose(got, expected, rtol=1e-4, atol=1e-4)


def test_loss_and_every_gradient_match_dense_numpy():
    log = random_log()
    model, _, stage, batch, params = build(log)
    pairs = batch[0]
    assert not pairs.where.all()
    loss, gradient = jax.jit(
        jax.value_and_grad(lambda p, *a: model.apply({"params": p}, *a, method="loss"))
    )(params, stage.graph, batch)
    np.testing.assert_allclose(loss, dense.loss(log, model.config, params, pairs), rtol=1e-4)
    rng, step = np.random.default_rng(2), 1e-6
    for leaf, slope in zip(jax.tree.leaves(params), jax.tree.leaves(gradient), strict=True):
        direction, ends = rng.normal(size=leaf.shape), []
        for move in (step, -2 * step):
            leaf += move * direction
            ends.append(dense.loss(log, model.config, params, pairs))
        leaf += step * direction
        expected = (ends[0] - ends[1]) / (2 * step)
        np.testing.assert_allclose((slope * direction).sum(), expected, rtol=2e-3, atol=1e-4)


def test_both_kinds_of_two_hop_path_are_in_the_tested_graph():
    log = random_log()
    hops = Dpvp(DpvpConfig(), Sizes.of(log)).index(log).graph.levels[1].from_layer_0
    assert hops.direct.to_graphs_tuple().n_edge > 0
    assert hops.out.to_graphs_tuple().n_edge > 0


def test_a_log_without_items_has_only_user_and_store_tables():
    log = random_log()
    bare = dataclasses.replace(log, starts=np.zeros_like(log.starts), item=log.item[:0]).compact()
    *_, params = build(bare)
    assert {name for name in params if name.startswith("tables")} == {"tables_0"}
    assert set(params["tables_0"]) == {"user_table", "store_table"}


def test_a_period_graph_converts_to_jraph_with_mean_weights():
    log = random_log()
    graph = PeriodGraphs(log).mean("user", "store", graph=2).to_graphs_tuple()
    got = np.zeros((len(log.users), len(log.stores)))
    got[graph.receivers, graph.senders - len(log.users)] = graph.edges
    noon = dense.edge_counts(log, "user", "store", only_period=1)
    np.testing.assert_allclose(got, noon / noon.sum(1, keepdims=True).clip(1), rtol=1e-6)
