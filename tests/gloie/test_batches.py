"""What goes into a batch, and how large it gets."""

import jax
import numpy as np
import pytest

from gloie_jax.histories import Nodes, Targets, Users
from gloie_jax.packing import columns
from gloie_jax.registry import MODELS
from reco_core.errors import UserError
from reco_core.models.base import Sizes


def dnntsp(log, **settings):
    return MODELS.model("dnntsp")(MODELS.config("dnntsp", settings), Sizes.of(log))


def epoch(log, **settings):
    (stage,) = dnntsp(log, **settings).stages(None, log)
    return [batch.arrays for batch in stage.batches(np.random.default_rng(0))]


def examples_in(batch):
    """Each real user's history, as {item: times}, and target basket."""
    nodes, targets = columns(batch, Nodes), columns(batch, Targets)
    return [
        (
            dict(zip(nodes.item[nodes.user == u], nodes.times[nodes.user == u], strict=True)),
            targets.item[targets.user == u].tolist(),
        )
        for u in np.flatnonzero(columns(batch, Users).real)
    ]


def crowd(users, items=20):
    rng = np.random.default_rng(0)
    return [[rng.choice(items, 3, False) for _ in range(4)] for _ in range(users)]


def size_of(batch):
    return sum(table.size for table in batch.values())


def test_the_last_basket_is_the_target_and_single_baskets_are_left_out(log_of):
    log = log_of([[[0, 1], [1], [2, 3]], [[4]], [[3], [0]], [[2], [2]]])
    found = [example for batch in epoch(log, batch_size=2) for example in examples_in(batch)]
    want = [({3: 1}, [0]), ({2: 1}, [2]), ({0: 1, 1: 2}, [2, 3])]
    assert sorted(found, key=lambda example: (len(example[1]), example[1])) == want


def test_a_log_of_single_baskets_trains_on_empty_histories(log_of):
    (batch,) = epoch(log_of([[[0]], [[1, 2]]]))
    assert sorted(examples_in(batch), key=lambda e: e[1]) == [({}, [0]), ({}, [1, 2])]


@pytest.mark.parametrize(
    ("caps", "kept"),
    [
        ({}, {0: 1, 1: 2, 2: 1, 3: 1}),
        ({"max_baskets": 2}, {1: 1, 2: 1, 3: 1}),
        ({"max_lines": 4}, {1: 1, 2: 1, 3: 1}),
        ({"max_lines": 1}, {2: 1, 3: 1}),
    ],
)
def test_caps_keep_the_latest_whole_baskets(log_of, caps, kept):
    log = log_of([[[4]], [[0, 1], [1], [2, 3]]])
    assert examples_in(dnntsp(log, **caps).inputs(None, log, np.array([1]))) == [(kept, [])]


def test_tables_built_in_chunks_are_the_same(log_of, monkeypatch):
    log = log_of(crowd(50, items=6))
    whole = epoch(log, batch_size=16)
    monkeypatch.setattr("gloie_jax.histories._CHUNK_LINES", 20)
    np.testing.assert_equal(epoch(log, batch_size=16), whole)


@pytest.mark.parametrize(
    "heavy", [[[i % 7, 7] for i in range(5000)], [range(500), [0]], [range(500)] * 3]
)
def test_one_heavy_user_does_not_set_everyones_padding(log_of, heavy):
    usual, mixed = epoch(log_of(crowd(2000))), epoch(log_of([*crowd(2000), heavy]))
    sizes = sorted(map(size_of, mixed))
    assert sizes[-2] < 2 * size_of(usual[0])
    # At worst two baskets of 500 x 499 edges, of three columns, in a table a quarter full.
    assert sizes[-1] < 4 * 3 * 2 * 500 * 499


def test_no_array_is_users_or_items_by_items(log_of):
    log = log_of([*crowd(1000), [range(100_000)]])
    model, batch = dnntsp(log), epoch(log)[0]

    def step(key):
        def loss(variables):
            return model.apply(variables, None, batch, method="loss", mutable=["batch_stats"])[0]

        return jax.grad(loss)(model.init(key, None, batch, method="loss"))

    steps = jax.make_jaxpr(step)(jax.random.key(0)).eqns
    assert max(out.aval.size for one in steps for out in one.outvars) == 100_000 * 32


@pytest.mark.parametrize(
    ("name", "settings"), [("dnntsp", {"dim": 30}), ("vae_gaussian", {"exact_density": True})]
)
def test_settings_that_clash_are_refused(name, settings):
    with pytest.raises(UserError, match=f"--{next(iter(settings))}"):
        MODELS.config(name, settings)
