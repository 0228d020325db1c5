"""Logs and recommenders that several areas' tests share."""

import io
import os
from pathlib import Path

import pandas as pd
import pytest
from absl import flags

import dpvp_jax
import gloie_jax
from dpvp_jax.registry import STORES
from gloie_jax.registry import BASKETS
from reco_core.cli.main import dispatch
from reco_core.data.simulator import simulate
from reco_core.errors import UserError

flags.FLAGS.mark_as_parsed()

_SHOP = """user,store,time,item
ann,noodle,2021-03-01 12:00,ramen tea
ann,noodle,2021-03-02 12:00,ramen
ann,pizza,2021-03-03 19:00,slice tea
ann,noodle,2021-03-07 12:00,ramen
ann,pizza,2021-03-08 12:00,slice tea
bob,pizza,2021-03-01 19:00,slice
bob,pizza,2021-03-04 19:00,slice cola
bob,sushi,2021-03-05 12:00,maki tea
bob,pizza,2021-03-07 19:00,slice
bob,taco,2021-03-08 19:00,taco cola
cat,taco,2021-03-02 12:00,taco
cat,cafe,2021-03-06 08:00,tea
cat,grill,2021-03-08 12:00,steak tea
dan,noodle,2021-03-08 12:30,ramen
"""


@pytest.fixture(scope="session")
def shop():
    """Eight days, a row for each order line. The grill, its steak and dan are new on the last."""
    orders = pd.read_csv(io.StringIO(_SHOP))
    return orders.assign(item=orders["item"].str.split()).explode("item", ignore_index=True)


@pytest.fixture(scope="session")
def shop_stores(shop):
    return dpvp_jax.StoreRecommender.fit(shop, model="history")


@pytest.fixture(scope="session")
def shop_baskets(shop):
    return gloie_jax.BasketRecommender.fit(shop, model="personal_toppop")


@pytest.fixture(scope="session")
def town():
    """A small simulated log of sixteen days, a row for each order line."""
    return simulate(users=60, stores=24, foods=48, orders=600, days=16).table()


@pytest.fixture(scope="session", params=["StoreRecommender", "BasketRecommender"])
def town_default(request, town):
    """Each default model, briefly trained."""
    package = dpvp_jax if request.param == "StoreRecommender" else gloie_jax
    return getattr(package, request.param).fit(town, epochs=2)


@pytest.fixture(scope="session")
def real_data():
    """The folder of public data sets."""
    if not os.environ.get("RECO_DATA_DIR"):
        pytest.skip("RECO_DATA_DIR is not set, so there are no real data")
    return Path(os.environ["RECO_DATA_DIR"])


class Shell:
    """Runs `dpvp` and `gloie` in this process, in an empty folder."""

    def __init__(self, capsys):
        self._capsys = capsys

    def __call__(self, command, *arguments):
        """Returns standard output."""
        self._capsys.readouterr()
        if command == "dpvp":
            dispatch(STORES, "dpvp_jax:StoreRecommender", arguments)
        else:
            dispatch(BASKETS, "gloie_jax:BasketRecommender", arguments)
        return self._capsys.readouterr().out

    def refusal(self, *arguments):
        """Returns the message, which must be one line and leave the folder as it was."""
        before = self.contents()
        with pytest.raises(UserError) as error:
            self(*arguments)
        assert "\n" not in str(error.value)
        assert self.contents() == before
        return str(error.value)

    def contents(self):
        return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


@pytest.fixture
def shell(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    return Shell(capsys)
