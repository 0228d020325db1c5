"""A workdir that any released version saved still opens, whole, and gives the same answers.

Each folder here was saved by the version that introduced its format, from simulated orders, and
is never made again. `lists.csv` beside its files holds what it recommended then.
"""

import json
from pathlib import Path

import pandas as pd
import pytest

from dpvp_jax import StoreRecommender
from gloie_jax import BasketRecommender
from reco_core.storage.workdir import FORMAT

HERE = Path(__file__).parent


def test_every_format_has_its_workdirs():
    saved = {json.loads(path.read_text())["format"] for path in HERE.glob("*/*/run.json")}
    assert saved == set(range(1, FORMAT + 1))


@pytest.mark.parametrize(
    "workdir", sorted(HERE.glob("format_*/*/")), ids=lambda path: f"{path.parent.name}/{path.name}"
)
def test_a_saved_workdir_gives_what_it_gave(workdir):
    expected = pd.read_csv(workdir / "lists.csv")
    stores = "store" in expected
    recommender = (StoreRecommender if stores else BasketRecommender).load(workdir)
    when = {"time": expected["time"][0]} if stores else {}
    lists = recommender.recommend(expected["user"].unique(), k=3, **when)
    pd.testing.assert_frame_equal(
        lists.drop(columns="time", errors="ignore"),
        expected.drop(columns="time", errors="ignore"),
        check_dtype=False,
        rtol=1e-3,
    )
    assert recommender.metrics == json.loads((workdir / "metrics.json").read_text())
    assert len(recommender.run.epochs) == len((workdir / "log.jsonl").read_text().splitlines())
