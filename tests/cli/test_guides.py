"""The nightly guide's commands and Python, run as they are printed."""

import importlib
import json
import operator
import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd

from dpvp_jax import StoreRecommender

DOCS = Path(__file__).parents[2] / "docs"


def blocks(page):
    return re.findall(r"```(\w+)\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)


def test_the_nightly_guide(shell, town):
    export = town.set_axis(["Order No", "Customer ID", "Restaurant", "Order Time", "Dish"], axis=1)
    recent = town["time"] >= "2021-03-16"
    newcomer = export[recent][:1].assign(**{"Order No": 0, "Customer ID": "zoe"})
    export[~recent].to_csv("orders.csv", index=False)
    pd.concat([export[recent], newcomer]).to_csv("recent.csv", index=False)
    Path("queries.csv").write_text("user,time\nzoe,2021-03-17 12:30\nguest-7,2021-03-17 19:00\n")
    serving = town["store"].drop_duplicates()[:12]
    serving.to_csv("open.csv", index=False)

    names = {}
    for language, text in blocks("nightly.md"):
        if language == "python":
            exec(text, names)
        else:
            for line in text.replace("\\\n", "").splitlines():
                shell(*shlex.split(line))

    assert list(pd.read_csv("sample.csv"))[-2:] == ["name", "reason"]
    lists = pd.read_parquet("lists.parquet")
    assert lists["user"].tolist() == ["zoe"] * 10 + ["guest-7"] * 10
    assert lists["store"].isin(serving).all()
    assert lists["store"].tolist() == names["lists"]["store"].tolist()
    np.testing.assert_allclose(names["scores"]["score"], lists["score"], rtol=1e-4)
    assert json.loads(Path("check.json").read_text())["test"]["targets"] > 10
    tuesday = StoreRecommender.load("runs/tuesday")
    best = tuesday.recommend(names["users"]["user"], time="2021-03-17 12:30", k=1)
    assert best["store"].tolist() == names["best"].tolist()


def test_the_listed_pure_functions_exist_and_the_example_holds():
    section, module, found = (DOCS / "python.md").read_text().partition("## Pure")[2], None, []
    for first, second in re.findall(r"^\|(?: `(\S+)`)? \| (`.*?) \|", section, re.MULTILINE):
        module = importlib.import_module(first) if first else module
        found += [operator.attrgetter(name)(module) for name in re.findall("`(.*?)`", second)]
    assert len(found) > 20
    assert all(function.__doc__ for function in found)
    names = {}
    exec(blocks("python.md")[-1][1], names)
    assert names["means"].tolist() == [[3.0], [4.0]]
