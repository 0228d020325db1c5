"""Kills, full disks, rival runs, divergence and buckets, with a small two-stage model."""

import json
import os
import resource
import shutil
from pathlib import Path
from unittest import mock

import fsspec
import jax
import numpy as np
import orbax.checkpoint as ocp
import pytest
from etils import epath
from fsspec.implementations.dirfs import DirFileSystem

from gloie_jax import BasketRecommender
from reco_core.errors import UserError
from reco_core.storage import checkpoints, files
from reco_core.storage.workdir import Workdir
from reco_core.training import fit
from tests.hosts import experiment

MODEL = "gloie"
"""Its second stage is the one that can recommend."""


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    return experiment.run(MODEL, tmp_path_factory.mktemp("whole"))


@pytest.fixture
def saving_always(monkeypatch):
    monkeypatch.setattr(checkpoints, "_FIRST_SECONDS", 0)
    monkeypatch.setattr(checkpoints, "_TRAINING_PER_SAVING", 0)


def assert_identical(got, expected):
    assert got.metrics == expected.metrics
    assert [e["loss"] for e in got.run.epochs] == [e["loss"] for e in expected.run.epochs]
    variables = (one.run.weights.variables for one in (got, expected))
    jax.tree.map(np.testing.assert_array_equal, *variables)


def listing(folder):
    return {path.relative_to(folder): path.stat().st_size for path in folder.rglob("*")}


def test_a_kill_at_any_change_to_the_workdir_loses_nothing(whole, tmp_path):
    """A kill leaves the disk as it is, so a copy before each rename and deletion stands for one."""
    workdir, moments = tmp_path / "run", []

    def copying(function):
        def call(*arguments, **options):
            if workdir.exists() and (not moments or listing(moments[-1]) != listing(workdir)):
                moments.append(shutil.copytree(workdir, tmp_path / str(len(moments))))
            return function(*arguments, **options)

        return call

    with pytest.MonkeyPatch.context() as patch:
        for name in ("replace", "rename", "rmdir"):
            patch.setattr(os, name, copying(getattr(os, name)))
        patch.setattr(checkpoints, "_TRAINING_PER_SAVING", 10**9)
        experiment.run(MODEL, workdir)

    served = [(moment / "weights.npz").exists() for moment in moments]
    assert served == sorted(served) and sum(served) >= 5 and served.count(False) >= 5
    for moment, has_model in zip(moments, served, strict=True):
        if has_model:
            assert len(BasketRecommender.load(moment).recommend(k=1)) == 131
        else:
            with pytest.raises(UserError, match=r"no run|no model yet"):
                BasketRecommender.load(moment)
        assert_identical(experiment.run(MODEL, moment), whole)
        assert not list(moment.glob(".*.partial"))


@pytest.mark.usefixtures("saving_always")
@pytest.mark.parametrize(
    ("owner", "writer"), [(checkpoints.Checkpoints, "_save"), (Workdir, "finish")]
)
def test_a_full_disk_keeps_the_last_model_and_the_run_resumes(whole, tmp_path, owner, writer):
    write, limits = getattr(owner, writer), resource.getrlimit(resource.RLIMIT_FSIZE)
    published = []

    def with_no_room(*arguments):
        if (tmp_path / "weights.npz").exists():
            published.append((tmp_path / "weights.npz").read_bytes())
            resource.setrlimit(resource.RLIMIT_FSIZE, (1024, limits[1]))
        try:
            write(*arguments)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)

    with (
        mock.patch.object(owner, writer, with_no_room),
        pytest.raises(UserError, match=r"cannot write.*free space") as error,
    ):
        experiment.run(MODEL, tmp_path)
    assert "\n" not in str(error.value)
    assert published == [(tmp_path / "weights.npz").read_bytes()]
    assert len(BasketRecommender.load(tmp_path).recommend(k=1)) == 131
    assert_identical(experiment.run(MODEL, tmp_path), whole)


def test_during_a_train_another_is_refused_and_recommend_works(whole, tmp_path):
    lists = []

    def meanwhile(state):
        with pytest.raises(UserError, match="in use by another `train`"):
            experiment.run(MODEL, tmp_path)
        lists.append(BasketRecommender.load(tmp_path).recommend(k=1))

    with experiment.as_epoch_2_starts(meanwhile, "loss"):
        assert_identical(experiment.run(MODEL, tmp_path), whole)
    assert len(lists[0]) == 131


@pytest.mark.usefixtures("saving_always")
@pytest.mark.parametrize("field", ["variables", "optimiser"])
def test_divergence_never_replaces_a_good_checkpoint(whole, tmp_path, field):
    def poisoned(leaf):
        return leaf * np.nan if leaf.dtype == np.float32 else leaf

    def diverge(state):
        return state._replace(**{field: jax.tree.map(poisoned, getattr(state, field))})

    with (
        experiment.as_epoch_2_starts(diverge, "loss"),
        pytest.raises(UserError, match="diverged in epoch 2"),
    ):
        experiment.run(MODEL, tmp_path)
    assert np.isfinite(BasketRecommender.load(tmp_path).recommend()["score"]).all()
    assert_identical(experiment.run(MODEL, tmp_path), whole)


def test_weights_that_diverge_in_a_step_with_a_finite_loss_are_not_saved(tmp_path):
    keeper = checkpoints.Checkpoints(Workdir(tmp_path), stages=1, publish=pytest.fail)
    state = jax.device_put(fit.State(np.array([1, np.inf]), (), 1, 0.5))
    with pytest.raises(UserError, match="diverged"):
        keeper.after_steps(fit.Progress(epoch=1), state, best=state.variables)
    assert not (tmp_path / "checkpoints").exists()


@pytest.mark.parametrize("damage", ["arrays", "shapes", "record"])
def test_a_damaged_checkpoint_is_named(tmp_path, damage):
    assert experiment.run_until_sigterm(MODEL, tmp_path) == 143
    [progress] = tmp_path.glob("checkpoints/*/progress.json")
    if damage == "arrays":
        shutil.rmtree(progress.parent / "arrays" / "ocdbt.process_0")
    elif damage == "shapes":
        progress.write_text(json.dumps(json.loads(progress.read_text()) | {"shapes": []}))
    else:
        progress.write_text("[]")
    with pytest.raises(UserError, match="checkpoints is damaged"):
        experiment.run(MODEL, tmp_path)


@pytest.fixture
def bucket(tmp_path, monkeypatch):
    """A folder that stands in for gs://shop, for epath and for Orbax, which has its own client."""
    root = tmp_path / "cloud"
    (root / "shop").mkdir(parents=True)

    class StandIn(DirFileSystem):
        protocol = ("gs", "gcs")

    storage = StandIn(str(root), fsspec.filesystem("file", auto_mkdir=True))
    monkeypatch.setenv("EPATH_USE_TF", "0")
    monkeypatch.setattr(epath.backend.fsspec_backend, "_get_filesystem", lambda name: storage)

    def redirected(method):
        def call(self, folder, *arguments):
            assert str(folder).startswith("gs://shop/run/checkpoints/")
            return method(self, root / str(folder).removeprefix("gs://"), *arguments)

        return call

    for name in ("save", "restore"):
        monkeypatch.setattr(ocp.Checkpointer, name, redirected(getattr(ocp.Checkpointer, name)))
    monkeypatch.chdir(tmp_path)
    yield root / "shop"
    assert list(Path().iterdir()) == [Path("cloud")]


def test_a_run_in_a_bucket_stops_resumes_and_loads(whole, bucket):
    assert experiment.run_until_sigterm(MODEL, "gs://shop/run") == 143
    [saved] = bucket.glob("run/checkpoints/*/progress.json")
    done = experiment.STEPS + json.loads(saved.read_text())["progress"]["steps"]
    with mock.patch.object(fit, "take_steps", wraps=fit.take_steps) as spy:
        assert_identical(experiment.run(MODEL, "gs://shop/run"), whole)
    assert sum(np.count_nonzero(c.args[-1]) for c in spy.mock_calls) == 4 * experiment.STEPS - done
    assert not (bucket / "run" / "checkpoints").exists()


def test_in_a_bucket_the_later_train_takes_over(whole, bucket):
    def rival(state):
        experiment.run(MODEL, "gs://shop/run")

    with (
        experiment.as_epoch_2_starts(rival),
        pytest.raises(UserError, match="taken over by another `train`"),
    ):
        experiment.run(MODEL, "gs://shop/run")
    assert_identical(BasketRecommender.load("gs://shop/run"), whole)


def test_training_data_may_be_in_a_bucket(bucket, shop, shop_baskets):
    shop.to_csv(bucket / "orders.csv.gz", index=False)
    got = BasketRecommender.fit("gs://shop/orders.csv.gz", model="personal_toppop").metrics
    assert got["data"]["source"] == "orders.csv.gz"
    assert got["test"] == shop_baskets.metrics["test"]
    with pytest.raises(UserError, match=r"gs://shop/absent\.csv: cannot be downloaded"):
        BasketRecommender.fit("gs://shop/absent.csv")


def test_a_failed_write_leaves_the_object_as_it_was(bucket):
    files.write_text("gs://shop/lists.csv", "old")
    with pytest.raises(RuntimeError), files.replacing("gs://shop/lists.csv") as stream:
        stream.write(b"half")
        raise RuntimeError
    assert (bucket / "lists.csv").read_text() == "old"


def test_other_kinds_of_storage_are_refused():
    with pytest.raises(UserError, match="give a local or a gs:// path"):
        Workdir("ftp://shop/run")
