"""One device, eight devices, and two processes of two: the same flags give the same result."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest

from reco_core.models.base import Sizes
from tests.hosts import experiment

each_model = pytest.mark.parametrize("model", experiment.MODELS)


@pytest.fixture(scope="module")
def two_by_two(tmp_path_factory, processes):
    folder = tmp_path_factory.mktemp("two_by_two")
    assert Sizes.of(experiment.log_and_later_orders()[0].orders) == (131, 21, 37)
    children = processes.start_two(experiment.__file__, folder, devices=2)
    printed = [processes.finish(child)[0].split() for child in children]
    assert printed == [list(experiment.MODELS), []]
    return folder


@pytest.fixture(scope="module")
def one(tmp_path_factory, processes, two_by_two):
    return resuming(two_by_two, tmp_path_factory.mktemp("one"), processes, devices=1)


@pytest.fixture(scope="module")
def eight(tmp_path_factory, processes, one):
    return resuming(one, tmp_path_factory.mktemp("eight"), processes, devices=8)


def resuming(earlier, folder, processes, devices):
    """Runs the experiment in one process, which also finishes the runs that `earlier` stopped."""
    shutil.copytree(earlier / "stopped", folder / "resume")
    processes.finish(processes.start(experiment.__file__, folder, devices=devices))
    return folder


def epochs(workdir):
    return pd.read_json(workdir / "log.jsonl", lines=True, precise_float=True)


def assert_same_figures(path, expected_path):
    got, expected = (pd.json_normalize(json.loads(p.read_text())) for p in (path, expected_path))
    pd.testing.assert_frame_equal(got, expected, rtol=1e-4, atol=1e-6)


def assert_same_run(workdir, expected):
    logs = (epochs(w).drop(columns=["devices", "train_seconds"]) for w in (workdir, expected))
    pd.testing.assert_frame_equal(*logs, rtol=1e-5)
    assert_same_figures(workdir / "metrics.json", expected / "metrics.json")


@each_model
@pytest.mark.parametrize(("topology", "devices"), [("two_by_two", 4), ("eight", 8)])
def test_train_evaluate_and_recommend_agree(request, one, topology, devices, model):
    folder = request.getfixturevalue(topology)
    assert set(epochs(folder / model)["devices"]) == {devices}
    assert_same_run(folder / model, one / model)
    assert_same_figures(folder / f"{model}.json", one / f"{model}.json")
    got, expected = (pd.read_parquet(f / f"{model}.parquet") for f in (folder, one))
    np.testing.assert_allclose(got["score"], expected["score"], rtol=1e-3, atol=1e-5)
    # Scores that are equal but for rounding may change places.
    assert (got.drop(columns="score") == expected.drop(columns="score")).all(axis=1).mean() > 0.99


@each_model
def test_sigterm_to_one_process_makes_both_save_their_share_at_one_step(two_by_two, model):
    [saved] = (two_by_two / "stopped" / model / "checkpoints").iterdir()
    progress = json.loads((saved / "progress.json").read_text())["progress"]
    assert (progress["stage"], progress["epoch"]) == (0, 1) and 1 <= progress["steps"] <= 4
    for process in range(2):
        assert any((saved / "arrays" / f"ocdbt.process_{process}" / "d").iterdir())


@each_model
@pytest.mark.parametrize(("topology", "devices"), [("one", [4, 1]), ("eight", [1, 8])])
def test_a_stopped_run_resumes_elsewhere(request, one, topology, devices, model):
    workdir = request.getfixturevalue(topology) / "resume" / model
    assert epochs(workdir)["devices"].tolist()[:2] == devices
    assert_same_run(workdir, one / model)
