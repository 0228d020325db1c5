"""What only a trained model can show: its pairs, reasons, neighbours and export."""

import json
import subprocess
import sys

import jax
import numpy as np
import pandas as pd
import pytest

from reco_core.errors import UserError
from reco_core.storage import files

NOON = "2021-03-17 12:00"
STRANGER = """
import sys, jax, numpy as np, pyarrow.parquet as pq
folder, timed = sys.argv[1], sys.argv[2] == "store"
scorer = jax.export.deserialize(bytearray(open(f"{folder}/scorer.jaxexport", "rb").read()))
users = np.append(pq.read_table(f"{folder}/user_rows.parquet")["row"], [-1, 10**6]).astype("i4")
minutes = np.full_like(users, np.datetime64("2021-03-17T12:00", "m").astype(int))
np.save(f"{folder}/scores.npy", scorer.call(*[users, minutes][: 1 + timed]))
assert scorer.platforms == ("cpu", "cuda", "tpu")
assert not {"reco_core", "dpvp_jax", "gloie_jax", "flax"} & sys.modules.keys()
"""


@pytest.fixture(scope="module")
def catalogue(town_default):
    return town_default.task.catalogue


@pytest.fixture(scope="module")
def when(catalogue):
    return {"time": NOON} if catalogue == "store" else {}


@pytest.fixture(scope="module")
def everything(town_default, when):
    return town_default.recommend(k=1000, **when)


@pytest.fixture(scope="module")
def exported(town_default, tmp_path_factory):
    folder = tmp_path_factory.mktemp("export")
    town_default.export(folder)
    return folder


def test_pairs_score_as_in_the_lists(town_default, catalogue, when, everything):
    some = everything.sample(200, random_state=0, replace=True)
    table = town_default.score(some[["user", catalogue]], **when)
    np.testing.assert_allclose(table["score"], some["score"], rtol=1e-4)


def test_reasons_name_the_users_own_past(town, town_default, catalogue, when):
    table = town_default.recommend(reasons=True, **when)
    had = town.groupby(["user", catalogue])["order"].nunique()
    for user, pick, reason in table[["user", catalogue, "reason"]].itertuples(index=False):
        count = had.get((user, pick), 0)
        assert reason.startswith(("ordered", "bought")) == bool(count)
        assert count < 3 or f" {count} times" in reason
    past = table["reason"].str.extract(r"goes with (.*), \w+ before")[0].dropna()
    assert len(past) > 10
    assert all(pair in had for pair in zip(table["user"][past.index], past, strict=True))


def test_neighbours_are_nearest_in_the_exported_embeddings(town_default, catalogue, exported):
    table = pd.read_parquet(exported / f"{catalogue}_embeddings.parquet")
    vectors = np.stack(table["embedding"])
    cosines = vectors @ vectors[0] / np.linalg.norm(vectors, axis=1) / np.linalg.norm(vectors[0])
    nearest = np.argsort(-cosines)[1:4]
    found = town_default.similar(table[catalogue][0], k=3)
    assert found["similar"].tolist() == table[catalogue][nearest].tolist()
    np.testing.assert_allclose(found["score"], cosines[nearest], rtol=1e-4)


def test_the_scorer_works_in_a_process_without_the_library(catalogue, exported, everything):
    subprocess.run([sys.executable, "-c", STRANGER, exported, catalogue], check=True, cwd=exported)
    scores = np.load(exported / "scores.npy")
    user, row = (
        everything[role].map(pd.read_parquet(exported / f"{role}_rows.parquet").set_index(role).row)
        for role in ("user", catalogue)
    )
    np.testing.assert_allclose(scores[user, row], everything["score"], rtol=1e-4, atol=1e-8)
    assert np.isnan(scores[-2:]).all()
    assert json.loads((exported / "export.json").read_text())["model"].endswith("_plus")


def test_an_export_replaces_only_its_own_files(shop_stores, shop_baskets, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    shop_stores.export(tmp_path)
    shop_baskets.export(tmp_path)
    names = "export.json item_rows.parquet notes.txt scorer.jaxexport user_rows.parquet"
    assert sorted(path.name for path in tmp_path.iterdir()) == names.split()
    scorer = jax.export.deserialize(bytearray((tmp_path / "scorer.jaxexport").read_bytes()))
    assert [scorer.call(np.zeros(n, np.int32)).shape for n in (1, 3)] == [(1, 7), (3, 7)]


@pytest.mark.parametrize("name", ["user_rows.parquet", "export.json"])
def test_an_export_overwrites_no_file_of_the_users(shop_stores, tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(UserError, match=f"{name} is not from an export"):
        shop_stores.export(tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_a_failed_export_leaves_the_last_one_whole(shell, shop_stores, shop_baskets, monkeypatch):
    shop_stores.export("old")
    before, replacing = shell.contents(), files.replacing

    def full_at_the_end(path):
        if path.name == "export.json":
            raise OSError("No space left on device")
        return replacing(path)

    monkeypatch.setattr(files, "replacing", full_at_the_end)
    for folder in ("old", "new"):
        with pytest.raises(UserError, match="No space left"):
            shop_baskets.export(folder)
    assert shell.contents() == before


def test_a_new_user_scores_as_the_known_one_with_the_same_history(town, town_default, when):
    known = town["user"].iloc[0]
    twins = [f"twin{number}" for number in range(6)]
    orders = pd.concat(town[town["user"] == known].assign(user=twin) for twin in twins)
    lists = town_default.recommend([known, *twins], history=orders.drop(columns="order"), **when)
    scores = lists["score"].to_numpy().reshape(7, -1)
    np.testing.assert_allclose(scores[1:], scores[[0] * 6], rtol=1e-5)
