"""One small experiment for every topology. As a script: FOLDER [the flags of `Cluster`]."""

import contextlib
import dataclasses
import functools
import json
import os
import signal
import sys
from pathlib import Path
from unittest import mock

import jax

from dpvp_jax import StoreRecommender
from gloie_jax import BasketRecommender
from reco_core import hosts
from reco_core.cli import flags, process
from reco_core.data.periods import DAY
from reco_core.data.simulator import simulate
from reco_core.ops import mesh
from reco_core.serving.output import write_table
from reco_core.settings import Cluster
from reco_core.storage import files
from reco_core.training import fit, train

MODELS = {
    "dpvp": {"dim": 8, "foods": 2},
    "dpvp_plus": {},
    "gloie": {"dim": 8, "latents": 6},
    "gloie_plus": {},
}
STEPS = 6


@contextlib.contextmanager
def small_scale():
    """Groups of up to four steps, every graph array split, and no time spent on a report."""
    with (
        mock.patch.object(fit, "_GROUP_PARAMETERS", 1),
        mock.patch.object(mesh, "_SMALL", 2),
        mock.patch.object(train, "render_run", return_value=""),
    ):
        yield


@functools.cache
def log_and_later_orders():
    whole = simulate(users=131, stores=21, foods=37, orders=1500, days=14).dataset
    early = whole.orders.time < whole.orders.end - 2 * DAY
    parts = (whole.orders.select(which).compact() for which in (early, ~early))
    return [dataclasses.replace(whole, orders=part) for part in parts]


def run(model, workdir):
    """Neither 4 nor 8 divides the vocabularies or the batch."""
    kind = StoreRecommender if model.startswith("dpvp") else BasketRecommender
    settings = {"epochs": 2, "steps_per_epoch": STEPS, "batch_size": 18, **MODELS[model]}
    with small_scale():
        kind.fit(log_and_later_orders()[0], model=model, workdir=workdir, test_days=0, **settings)
    return kind.load(workdir)


def run_and_serve(model, folder):
    recommender = run(model, folder / model)
    when = {"time": "2021-03-15 12:30"} if model.startswith("dpvp") else {}
    with small_scale():
        write_table(recommender.recommend(k=30, only="new", **when), folder / f"{model}.parquet")
        figures = recommender.evaluate(log_and_later_orders()[1])
        files.write_text(folder / f"{model}.json", json.dumps(figures))


@contextlib.contextmanager
def as_epoch_2_starts(action, loss=None):
    """Calls `action(state)` once, in the first stage or in the one with that loss.

    It may return another state.
    """
    take_steps, actions = fit.take_steps, [action]

    def stepping(objective, state, *rest):
        if actions and loss in (None, objective.loss) and mesh.fetch(state.step) == STEPS:
            state = actions.pop()(state) or state
        return take_steps(objective, state, *rest)

    with mock.patch.object(fit, "take_steps", stepping):
        yield


def run_until_sigterm(model, workdir):
    """Only the last process gets the signal. Returns this process's exit status."""

    def signalling(state):
        if jax.process_index() == jax.process_count() - 1:
            os.kill(os.getpid(), signal.SIGTERM)

    try:
        with as_epoch_2_starts(signalling):
            run(model, workdir)
    except hosts.Stopped as stop:
        return stop.code
    return 0


def main(folder, *arguments):
    """Also finishes any run in `resume/`, and leaves an unfinished one in `stopped/`."""
    folder = Path(folder)
    with process.joined(Cluster(**flags.parse([Cluster], arguments))):
        for model in MODELS:
            run_and_serve(model, folder)
            assert run_until_sigterm(model, folder / "stopped" / model) == 143
            if (folder / "resume" / model).exists():
                run(model, folder / "resume" / model)
            print(model)


if __name__ == "__main__":
    main(*sys.argv[1:])
