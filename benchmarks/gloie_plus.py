"""The default basket model beside the best decayed count of each user's own history.

    python benchmarks/gloie_plus.py --data=dc,tms,tafeng --seeds=3
    python benchmarks/gloie_plus.py --data=tiny,short,long,few,wide,cycles,cycles_wide,orders.csv
    python benchmarks/gloie_plus.py --data=dc --part=valid --variants=tweedie=0.5,neighbours=16

A count decays by basket or by day. In `own`, popularity only breaks ties; `blend` may add all-time
or recent popularity. Each is the best on validation, of up to 16 and 64. A gain's margin is half
its 95% interval, paired over targets. Seconds are CPU time, all threads together.
"""

import ast
import itertools
import time
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse
from absl import app, flags, logging

from gloie_jax import BasketRecommender
from reco_core.data import ragged
from reco_core.data.periods import DAY
from reco_core.data.simulator import simulate
from reco_core.data.splits import Holdout
from reco_core.ops import metrics

DATA = flags.DEFINE_list("data", ["dc", "tms", "tafeng"], "Data sets, files or simulated logs.")
SEEDS = flags.DEFINE_integer("seeds", 1, "How many seeds to average.", lower_bound=1)
PART = flags.DEFINE_enum("part", "test", ["valid", "test"], "Which targets to report.")
VARIANTS = flags.DEFINE_list("variants", [], "Settings to try one at a time, as name=value.")

K = 10
TIES = 1e-6
"""The weight at which popularity only breaks ties."""
SIMULATED: dict[str, dict[str, Any]] = {
    "tiny": {"users": 40, "stores": 8, "foods": 60, "orders": 500},
    "short": {"users": 20_000, "stores": 300, "foods": 1000, "orders": 40_000, "days": 21},
    "long": {
        "users": 300,
        "stores": 60,
        "foods": 500,
        "orders": 150_000,
        "days": 730,
        "foods_per_order": 5,
    },
    "few": {"users": 2000, "stores": 20, "foods": 100, "orders": 30_000, "days": 180, "habit": 0.7},
    "wide": {"users": 2500, "stores": 10_000, "foods": 100_000, "orders": 40_000, "days": 90},
}
PLANTED = {"cycles": (1000, 1000, 20, 180), "cycles_wide": (5000, 100_000, 8, 90)}
SHOWN = ["recall@10", "ndcg@10", "phr@10", "repeat_ndcg@10", "new_ndcg@10", "coverage@10"]
SHOWN += ["calibration_error@10", "predicted_hits@10", "observed_hits@10", "ranked_targets"]


def planted(users: int, items: int, orders: int, days: int) -> pd.DataFrame:
    """A simulated shop with taste clusters, staples that run out, and items that follow others."""
    rng, rows = np.random.default_rng(0), []
    cycle, follower = rng.uniform(7, 45, items), rng.permutation(items)
    clusters = rng.permutation(items).reshape(20, -1)
    appeal = np.cumsum(1 / np.arange(3, clusters.shape[1] + 3))

    def liked(user: int, count: int) -> list[int]:
        return list(clusters[user % 20, np.searchsorted(appeal, appeal[-1] * rng.random(count))])

    for user in range(users):
        due, basket = dict.fromkeys(liked(user, 8), 0.0), list[int]()
        for day in np.sort(rng.uniform(0, days, 1 + rng.poisson(orders - 1))):
            staples = [item for item in due if due[item] <= day and rng.random() < 0.8]
            due |= {item: day + cycle[item] * rng.lognormal(0, 0.15) for item in staples}
            basket = [follower[item] for item in basket if rng.random() < 0.25]
            basket += staples + liked(user, 1 + rng.poisson(1))
            rows += [(f"user{user}", int(day * 86400), f"item{item}") for item in basket]
    table = pd.DataFrame(rows, columns=["user", "time", "item"])
    return table.assign(time=pd.Timestamp("2021-01-01") + pd.to_timedelta(table["time"], "s"))


def counts(held: Holdout) -> Iterator[tuple[np.ndarray, np.ndarray, float]]:
    """Each count: a weight for each order, each item's popularity, and popularity's weight."""
    log = held.history
    baskets = log.user_starts[log.user + 1] - 1 - np.arange(len(log))
    days, timed = (log.end - log.time) / DAY, log.clock != "position"
    decays = [decay**baskets for decay in (0.6, 0.8, 0.9, 0.97, 1.0)]
    decays += [0.5 ** (days / half_life) for half_life in (14, 60, 180) if timed]
    weights = [np.ones(len(log)), *[0.5 ** (days / 14)] * timed]
    popular = [np.bincount(log.item, w[log.line_order], len(log.items)) for w in weights]
    return itertools.product(decays, [p / p.max() for p in popular], (TIES, 0.3, 1.0, 3.0))


def count_ndcg(held: Holdout, decay: np.ndarray, popular: np.ndarray, weight: float) -> np.ndarray:
    """Of each target. Only the user's own items and the K most popular can reach the top K."""
    shape, sizes = (len(held), len(popular)), np.diff(held.starts)
    top = np.tile(np.argsort(-popular)[:K], len(held))
    cells = scipy.sparse.csr_array(
        (np.full(len(top), 1e-20), top, np.arange(len(held) + 1) * K), shape
    )
    cells = (cells + held.history.counts("user", "item", decay)[held.user]).tocoo()
    ranked = np.lexsort((-cells.data - weight * popular[cells.col], cells.row))
    lists = ragged.table(cells.row[ranked], cells.col[ranked], (len(held), K), -2)
    owner = np.repeat(np.arange(len(held)), sizes)
    line, place = np.nonzero(lists[owner] == held.wanted[:, None])
    hits = np.zeros(lists.shape, dtype=bool)
    hits[owner[line], place] = True
    return np.asarray(metrics.ndcg(hits, sizes))


def measure(name: str, variant: str) -> dict[str, Any]:
    data = simulate(**SIMULATED[name]).table() if name in SIMULATED else name
    data = planted(*PLANTED[name]) if name in PLANTED else data
    key, _, value = variant.partition("=")
    settings = {key: ast.literal_eval(value)} if variant else {}
    started = time.process_time()
    runs = [BasketRecommender.fit(data, seed=seed, **settings) for seed in range(SEEDS.value)]
    seconds = (time.process_time() - started) / len(runs)
    figures = pd.DataFrame([run.metrics[PART.value] for run in runs])[SHOWN]
    row = {**figures.mean(), "ndcg@10_spread": np.ptp(figures["ndcg@10"]), "seconds": seconds}
    if not variant:
        parts = runs[0].run.recipe.split
        held = getattr(parts, PART.value)
        ours = np.mean([run.run.outcomes[PART.value]["ndcg@10"] for run in runs], axis=0)
        ranked = ~np.isnan(ours)
        candidates = list(counts(held))
        valid = np.array([count_ndcg(parts.valid, *one).mean() for one in counts(parts.valid)])
        alone = np.array([weight == TIES for *_, weight in candidates])
        for count, best in (("own", (valid * alone).argmax()), ("blend", valid.argmax())):
            theirs = count_ndcg(held, *candidates[best])[ranked]
            gain = (ours[ranked] - theirs) / theirs.mean()
            row[f"{count}_ndcg@10"], row[f"{count}_gain"] = theirs.mean(), gain.mean()
            row[f"{count}_gain_margin"] = 1.96 * gain.std() / np.sqrt(len(gain))
    return row


def main(_: Sequence[str]) -> None:
    logging.set_verbosity(logging.WARNING)
    for name in DATA.value:
        variants = ["", *VARIANTS.value]
        table = pd.DataFrame({one or "default": measure(name, one) for one in variants})
        label = name + " (simulated)" * (name in SIMULATED or name in PLANTED)
        print(f"{label}\n{table.round(4).to_string()}\n", flush=True)


if __name__ == "__main__":
    app.run(main)
