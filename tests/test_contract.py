"""What every registered model must do, on a tiny simulated log.

The first name of each class is trained. Its presets, which share its code, are only traced.
"""

import collections
import contextlib
import dataclasses
import re

import flax.linen as nn
import jax
import numpy as np
import pandas as pd
import pytest

from dpvp_jax import StoreRecommender
from gloie_jax import BasketRecommender
from reco_core.data import periods
from reco_core.data.simulator import simulate
from reco_core.models.base import Sizes
from reco_core.models.weights import entity_of
from reco_core.serving import scorer
from reco_core.training import fit
from reco_core.training.train import Request

KINDS = {
    name: kind
    for kind in (StoreRecommender, BasketRecommender)
    for name in kind.task.models.names()
}
FIRST = {kind.task.models.model(name): name for name, kind in reversed(KINDS.items())}
TRAINED = [name for name in KINDS if name in FIRST.values()]
HEADLINE = ["dpvp", "dpvp_plus", "gloie", "gloie_plus"]
SETTINGS = {"epochs": 2, "valid_days": 2, "test_days": 0}
MORNING = "2021-03-11 08:00"


@pytest.fixture(scope="module")
def log():
    """Nobody orders in the morning, and one store has no foods. The last day has new ids."""
    table = simulate(users=30, stores=12, foods=24, orders=200, days=10).table()
    table = table[~table["time"].dt.hour.between(5, 9)]
    bare = table[:1].assign(order=-1, store="bare", item=None)
    new = table[-1:].assign(order=-2, user="new", store="new", item="new")
    return pd.concat([table, bare, new], ignore_index=True)


@dataclasses.dataclass
class Watch:
    """How often each method of a model was traced, and one call of each compiled function."""

    traces: collections.Counter = dataclasses.field(default_factory=collections.Counter)
    calls: dict = dataclasses.field(default_factory=dict)

    @contextlib.contextmanager
    def on(self, model):
        def count(method, arguments, options, context):
            if type(context.module) is model and not inside and context.method_name != "setup":
                self.traces[context.method_name] += 1
            inside.append(context)
            try:
                return method(*arguments, **options)
            finally:
                inside.pop()

        inside = []
        with pytest.MonkeyPatch.context() as patch, nn.intercept_methods(count):
            for module, name in ((fit, "take_steps"), (scorer, "_encode"), (scorer, "_rank")):
                patch.setattr(module, name, self._spy(getattr(module, name), model))
            yield self

    def _spy(self, function, model):
        def abstract(leaf):
            is_array = isinstance(leaf, jax.Array)
            return jax.ShapeDtypeStruct(leaf.shape, leaf.dtype) if is_array else leaf

        def call(*arguments):
            if any(type(leaf) is model for leaf in jax.tree.leaves(arguments[:2])):
                stage = getattr(arguments[0], "loss", None)
                self.calls[function, stage] = jax.tree.map(abstract, arguments)
            return function(*arguments)

        return call


class Case:
    def __init__(self, name, log):
        self.name, self.log, self.kind = name, log, KINDS[name]
        self.model = self.kind.task.models.model(name)
        self.when = {"time": MORNING} if self.kind is StoreRecommender else {}
        with Watch().on(self.model) as self.watch:
            self.trained = self.fit()
        self.lists = self.recommend(self.trained)

    def fit(self, **settings):
        return self.kind.fit(self.log, model=self.name, **SETTINGS | settings)

    def recommend(self, recommender, users=None):
        return recommender.recommend(users, k=40, **self.when)


@pytest.fixture(scope="module", params=TRAINED)
def case(request, log):
    return Case(request.param, log)


def test_training_is_measured_and_logged(case):
    assert 0 < case.trained.metrics["valid"]["ndcg@10"] <= 1
    run = case.trained.run
    assert bool(run.epochs) == bool(run.weights.variables)
    for line in run.epochs:
        assert line.keys() >= {"stage", "epoch", "steps", "examples", "devices", "train_seconds"}
        assert np.isfinite(line["loss"])
    for stage in {line["stage"] for line in run.epochs}:
        assert len({line["loss"] for line in run.epochs if line["stage"] == stage}) == 2


def test_every_id_has_a_finite_score(case, log):
    catalogue = case.kind.task.catalogue
    assert len(case.lists) == log["user"].nunique() * log[catalogue].nunique()
    assert np.isfinite(case.lists["score"]).all()
    assert case.lists["score"].nunique() > 5
    if case.model.probabilities:
        assert case.lists["score"].between(0, 1).all()


def test_a_user_scores_the_same_alone_and_in_a_batch(case, log):
    user = log["user"].value_counts().index[15]
    alone, batch = case.recommend(case.trained, user), case.lists[case.lists["user"] == user]
    scores = [table.sort_values(table.columns[-2])["score"] for table in (alone, batch)]
    np.testing.assert_allclose(*scores, rtol=1e-4, atol=1e-5)


def test_new_ids_start_from_zero(case):
    served, weights = case.trained.run.recipe.dataset.orders, case.trained.run.weights
    assert weights.vocabularies["user"].rows(["new"]) == -1
    for path, table in jax.tree.leaves_with_path(weights.moved_to(served)):
        if (entity := entity_of(path)) and served.vocabulary(entity):
            assert len(table) == len(served.vocabulary(entity))
            assert not table[served.vocabulary(entity).rows(["new"])].any()


def test_a_saved_model_is_the_same_model(case, tmp_path, monkeypatch):
    monkeypatch.setattr("reco_core.reports.render_run", lambda *_, **__: "")
    case.trained.save(tmp_path)
    loaded = case.kind.load(tmp_path)
    assert loaded.metrics == case.trained.metrics
    pd.testing.assert_frame_equal(case.recommend(loaded), case.lists, check_exact=True)


def test_the_same_seed_gives_the_same_result_and_traces_nothing_new(case):
    with Watch().on(case.model) as watch:
        again = case.fit()
        pd.testing.assert_frame_equal(case.recommend(again), case.lists, check_exact=True)
    assert again.metrics == case.trained.metrics
    assert not watch.traces


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_the_step_and_the_scorer_lower_with_no_host_call(case, platform):
    assert len(case.watch.calls) >= 2 + bool(case.trained.run.epochs)
    for (function, _), arguments in case.watch.calls.items():
        text = function.jitted().trace(*arguments).lower(lowering_platforms=(platform,)).as_text()
        assert "func.func public @main" in text
        assert not re.search(r"callback|infeed|outfeed|stablehlo\.(send|recv)|tensor<[^>]*\?", text)


def test_few_programs_are_compiled(case):
    # A loss is traced once to initialise, and once for the step.
    assert max(case.watch.traces.values(), default=0) <= 2, case.watch.traces
    if case.name in HEADLINE:
        with Watch().on(case.model) as watch:
            for user in case.lists["user"].unique():
                case.recommend(case.trained, user)
        assert watch.traces.total() <= 2


def test_the_exported_scorer_gives_the_same_scores(case, tmp_path):
    case.trained.export(tmp_path)
    program = jax.export.deserialize(bytearray((tmp_path / "scorer.jaxexport").read_bytes()))
    served, catalogue = case.trained.run.recipe.dataset.orders, case.kind.task.catalogue
    users = np.arange(len(served.users), dtype=np.int32)
    minutes = np.full_like(users, np.datetime64(MORNING, "m").astype(int))
    scores = np.asarray(program.call(users, *[minutes] * len(case.when)))
    cells = [served.vocabulary(role).rows(case.lists[role]) for role in ("user", catalogue)]
    np.testing.assert_allclose(scores[*cells], case.lists["score"], rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("name", [name for name in KINDS if name not in TRAINED])
def test_a_preset_has_a_loss_and_scores(name, log):
    task = KINDS[name].task
    request = Request.of(task, name, SETTINGS)
    recipe = request.recipe(request.read(log))
    train, kind = recipe.split.train, task.models.model(name)
    assert recipe.config != kind.resolve(task.models.config(FIRST[kind], {"epochs": 2}), train)
    model = kind(recipe.config, Sizes.of(train))
    index, rng = model.index(train), np.random.default_rng(0)
    stages = model.stages(index, train)
    examples = [(stage.graph, next(stage.batches(rng)).arrays) for stage in stages]
    inputs = model.inputs(index, train, np.arange(3)), periods.minutes(train.time[:3])

    def everything(module, examples, graph, inputs):
        losses = [getattr(module, s.loss)(*e) for s, e in zip(stages, examples, strict=True)]
        return losses, module.score(module.encode(graph), *inputs)

    def run(*arrays):
        keys = dict.fromkeys(("params", "noise"), jax.random.key(0))
        return model.init_with_output(keys, *arrays, method=everything)[0]

    losses, scores = jax.eval_shape(run, examples, index.graph, inputs)
    assert [loss.shape for loss in losses] == [()] * len(stages)
    assert (scores.shape, scores.dtype) == ((3, len(train.vocabulary(task.catalogue))), np.float32)
