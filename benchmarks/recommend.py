"""How fast the default models recommend: to everyone, in one warm call, and from the shell.

    python -m benchmarks.recommend --data=meituan,dc,tms,tafeng --runs=runs/serving

`meituan` is `meituan_trd.csv.gz` in $RECO_DATA_DIR, and `demo` the simulator; other names are
basket sets. A model is trained into `--runs` unless it is there already. Every figure is a median,
with k = 10, after a first call that compiles. Lists for everyone include writing their CSV.
"""

import functools
import io
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
from absl import app, flags

from dpvp_jax import StoreRecommender
from gloie_jax import BasketRecommender
from reco_core.serving.output import write_csv

DATA = flags.DEFINE_list("data", ["meituan", "dc", "tms", "tafeng"], "The data sets.")
RUNS = flags.DEFINE_string("runs", "runs/serving", "Where the trained models are kept.")
REPEATS = flags.DEFINE_integer("repeats", 3, "Timings of each slow figure.")
USERS = 200


def median_seconds(calls: Iterable[Callable[[], Any]]) -> float:
    seconds = []
    for call in calls:
        started = time.perf_counter()
        call()
        seconds.append(time.perf_counter() - started)
    return statistics.median(seconds)


def warm_seconds(call: Callable[[], Any]) -> float:
    call()
    return median_seconds([call] * REPEATS.value)


def shell_seconds(*arguments: str) -> float:
    command = [sys.executable, "-m", *arguments]
    return warm_seconds(lambda: subprocess.run(command, check=True, capture_output=True))


def row(name: str) -> str:
    timed = name.partition(":")[0] in ("meituan", "demo")
    kind = StoreRecommender if timed else BasketRecommender
    when: dict[str, Any] = {"time": "2021-03-22 12:30"} if timed else {}
    workdir = Path(RUNS.value, name)
    if not (workdir / "metrics.json").exists():
        meituan = Path(os.environ.get("RECO_DATA_DIR", ""), "meituan_trd.csv.gz")
        kind.fit(meituan if name == "meituan" else name, workdir=workdir)
    recommender = kind.load(workdir)
    users = recommender.run.recipe.dataset.orders.users.ids
    some = np.random.default_rng(0).choice(users, USERS)

    def one_call(**options: Any) -> float:
        calls = [functools.partial(recommender.recommend, u, **when, **options) for u in some]
        median_seconds(calls)
        return median_seconds(calls)

    everyone = warm_seconds(lambda: write_csv(recommender.recommend(**when), io.BytesIO()))
    given = [f"--{k}={v}" for k, v in ({"workdir": workdir, "user": some[0]} | when).items()]
    cells = (
        f"{len(users) / everyone:,.0f}",
        f"{one_call() * 1e3:.2f}",
        f"{one_call(only='new', reasons=True) * 1e3:.2f}",
        f"{shell_seconds(f'{kind.task.command}_jax', 'recommend', *given):.2f}",
    )
    return f"| {name} | {len(users):,} | {' | '.join(cells)} |"


def main(_: list[str]) -> None:
    print("| Data | Users | Lists/s | One call, ms | Only new, with reasons, ms | Shell, s |")
    print("|---|---|---|---|---|---|")
    for name in DATA.value:
        print(row(name), flush=True)
    print(f"\n--help: {shell_seconds('dpvp_jax', 'recommend', '--help'):.2f} s")


if __name__ == "__main__":
    app.run(main)
