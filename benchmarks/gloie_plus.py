"""The default basket model beside the best decayed count of each user's own history.

    python benchmarks/gloie_plus.py --data=dc,tms,tafeng --seeds=3
    python benchmarks/gloie_plus.py --data=tiny,short,long,few,wide,orders.csv
    python benchmarks/gloie_plus.py --data=dc --part=valid --variants=tweedie=0.5,neighbours=16

The count decays by basket or by day, and adds all-time or recent popularity. Its settings are
chosen on validation, as the best of up to 64. Seconds are CPU time, all threads together.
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
SHOWN = ["recall@10", "ndcg@10", "phr@10", "repeat_ndcg@10", "new_ndcg@10", "coverage@10"]
SHOWN += ["calibration_error@10", "predicted_hits@10", "observed_hits@10", "ranked_targets"]


def counts(held: Holdout) -> Iterator[tuple[np.ndarray, np.ndarray, float]]:
    """Each count: a weight for each order, each item's popularity, and popularity's weight."""
    log = held.history
    baskets = log.user_starts[log.user + 1] - 1 - np.arange(len(log))
    days, timed = (log.end - log.time) / DAY, log.clock != "position"
    decays = [decay**baskets for decay in (0.6, 0.8, 0.9, 0.97, 1.0)]
    decays += [0.5 ** (days / half_life) for half_life in (14, 60, 180) if timed]
    weights = [np.ones(len(log)), *[0.5 ** (days / 14)] * timed]
    popular = [np.bincount(log.item, w[log.line_order], len(log.items)) for w in weights]
    return itertools.product(decays, [p / p.max() for p in popular], (1e-3, 0.3, 1.0, 3.0))


def count_ndcg(held: Holdout, decay: np.ndarray, popular: np.ndarray, weight: float) -> float:
    """Only the user's own items and the K most popular can reach the top K."""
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
    return float(metrics.ndcg(hits, sizes).mean())


def measure(name: str, variant: str) -> dict[str, Any]:
    data = simulate(**SIMULATED[name]).table() if name in SIMULATED else name
    key, _, value = variant.partition("=")
    settings = {key: ast.literal_eval(value)} if variant else {}
    started = time.process_time()
    runs = [BasketRecommender.fit(data, seed=seed, **settings) for seed in range(SEEDS.value)]
    seconds = (time.process_time() - started) / len(runs)
    figures = pd.DataFrame([run.metrics[PART.value] for run in runs])[SHOWN]
    row = {**figures.mean(), "ndcg@10_spread": np.ptp(figures["ndcg@10"]), "seconds": seconds}
    if not variant:
        parts = runs[0].run.recipe.split
        best = int(np.argmax([count_ndcg(parts.valid, *one) for one in counts(parts.valid)]))
        held = getattr(parts, PART.value)
        row["count_ndcg@10"] = count_ndcg(held, *list(counts(held))[best])
        row["gain"] = row["ndcg@10"] / row["count_ndcg@10"] - 1
    return row


def main(_: Sequence[str]) -> None:
    logging.set_verbosity(logging.WARNING)
    for name in DATA.value:
        variants = ["", *VARIANTS.value]
        table = pd.DataFrame({one or "default": measure(name, one) for one in variants})
        print(
            f"{name}{' (simulated)' * (name in SIMULATED)}\n{table.round(4).to_string()}\n",
            flush=True,
        )


if __name__ == "__main__":
    app.run(main)
