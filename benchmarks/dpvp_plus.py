"""The tables of docs/dpvp-plus.md.

    python -m benchmarks.dpvp_plus --study=seeds       # Meituan, test days
    python -m benchmarks.dpvp_plus --study=ablations   # validation days; --log names another log
    python -m benchmarks.dpvp_plus --study=logs        # other logs, against the best decayed count

The real logs are read from $RECO_DATA_DIR.
"""

import dataclasses
import os
import time
from pathlib import Path
from typing import Any

import flax.linen as nn
import numpy as np
from absl import app, flags

from dpvp_jax import StoreRecommender
from dpvp_jax.baselines.counting import History
from reco_core.data import periods, ragged
from reco_core.data.orders import Orders
from reco_core.data.simulator import simulate
from reco_core.evaluation.evaluator import TEST_FLOPS, Evaluator
from reco_core.models.base import Index
from reco_core.models.counting import OwnCounts, OwnCountsConfig
from reco_core.ops.padding import bucket
from reco_core.run import Recipe
from reco_core.serving.scorer import Scorer
from reco_core.settings import setting

REAL: dict[str, tuple[str, dict[str, Any]]] = {
    "meituan": ("meituan_trd.csv.gz", {"valid_days": 2, "test_days": 2}),
    "zomato": ("zomato_delhi.csv.gz", {"store_column": "Restaurant ID"}),
}
SIMULATED: dict[str, dict[str, Any]] = {
    "demo": {},
    "tiny": {"users": 40, "stores": 20, "foods": 40, "orders": 400, "days": 21},
    "habits": {"users": 300, "stores": 20, "orders": 6_000, "days": 100, "habit": 0.95},
    "two_orders": {"users": 20_000, "stores": 500, "orders": 40_000, "days": 21},
    "skewed": {"users": 2_000, "stores": 1_000, "orders": 30_000, "user_skew": 1.1, "skew": 1.5},
    "two_years": {"users": 80, "stores": 400, "orders": 40_000, "days": 730, "habit": 0.7},
    "wide": {"users": 50_000, "stores": 20_000, "foods": 10_000, "orders": 200_000, "days": 60},
}
ABLATIONS: dict[str, dict[str, Any]] = {
    "default": {},
    "folds": {"folds": 1},
    "graph": {"rank": 0},
    "areas": {"areas": 0},
    "dishes": {"dishes": 0},
    "time_of_day": {"time_of_day": False},
    "time_gate": {"time_gate": False},
    "recency": {"recency": False},
    "hops": {"hops": 3},
}
DECAYS: list[dict[str, Any]] = [
    *({"decay": decay} for decay in (1.0, 0.98, 0.9, 0.7)),
    *({"half_life_days": days} for days in (7.0, 30.0, 120.0)),
]
SHOWN = ("hit@10", "ndcg@10", "repeat_ndcg@10", "new_hit@10", "calibration_error@10")

STUDY = flags.DEFINE_enum("study", "seeds", ["seeds", "ablations", "logs"], "Which table.")
LOG = flags.DEFINE_enum("log", "meituan", [*REAL, *SIMULATED], "The log of seeds and ablations.")
ROWS = flags.DEFINE_list("rows", None, "Only these ablations or logs.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class DecayConfig(OwnCountsConfig):
    half_life_days: float | None = setting(None, "Decay by time, not by sequence.", low=1)


class DecayedHistory(History):
    """The `history` baseline, whose counts may also decay with real time."""

    config: DecayConfig

    @nn.nowrap
    def inputs(self, index: Index, history: Orders, users: np.ndarray) -> OwnCounts:
        if self.config.half_life_days is None:
            return super().inputs(index, history, users)
        last = history.time[history.user_starts[history.user + 1] - 1]
        halvings = (last - history.time) / periods.DAY / self.config.half_life_days
        counts = history.counts("user", "store", np.exp2(-halvings))[users].tocoo()
        shape = len(users), bucket(np.bincount(counts.row).max(), least=64, growth=8)
        return OwnCounts(
            *(ragged.table(counts.row, a, shape, 0) for a in (counts.col, counts.data))
        )


def fit(log: str, **settings: Any) -> StoreRecommender:
    if log in SIMULATED:
        return StoreRecommender.fit(simulate(**SIMULATED[log]).dataset, **settings)
    file, options = REAL[log]
    return StoreRecommender.fit(Path(os.environ["RECO_DATA_DIR"], file), **options, **settings)


def best_count(recipe: Recipe) -> list[float]:
    """The best Hit@10 and the best NDCG@10 of any decay, chosen on the test days themselves."""
    held = recipe.split.test
    assert held is not None
    evaluator, figures = Evaluator(held, "store", 0, TEST_FLOPS), []
    for decay in DECAYS:
        config = DecayConfig(popularity_weight=1e-6, **decay)
        scorer = Scorer.build(DecayedHistory, config, None, "store", held.crowd, held.history)
        measured = evaluator.measure(scorer).figures
        figures.append([measured["hit@10"], measured["ndcg@10"]])
    return np.max(figures, axis=0).tolist()


def show(*cells: Any) -> None:
    texts = (f"{cell:.4f}" if isinstance(cell, float) else str(cell) for cell in cells)
    print("|", " | ".join(texts), "|", flush=True)


def seeds() -> None:
    keys = (*SHOWN, "predicted_hits@10", "sampled_hit@10", "sampled_ndcg@10", "hit@10_interval")
    show("seed", *keys)
    rows = []
    for seed in range(3):
        test = fit(LOG.value, seed=seed).metrics["test"]
        rows.append([test[key] for key in keys])
        show(seed, *rows[-1])
    show("mean", *np.mean(rows, axis=0))


def ablations() -> None:
    show("settings", *SHOWN)
    for name in ROWS.value or ABLATIONS:
        valid = fit(LOG.value, **ABLATIONS[name]).metrics["valid"]
        show(ABLATIONS[name], *(valid[key] for key in SHOWN))


def logs() -> None:
    show("log", "targets", *SHOWN, "count's hit@10", "count's ndcg@10", "CPU seconds")
    for log in ROWS.value or ["zomato", *SIMULATED]:
        started = time.process_time()
        fitted = fit(log)
        seconds, test = round(time.process_time() - started), fitted.metrics["test"]
        figures = [test.get(key) for key in ("targets", *SHOWN)]
        show(log, *figures, *best_count(fitted.run.recipe), seconds)


def main(_: list[str]) -> None:
    {"seeds": seeds, "ablations": ablations, "logs": logs}[STUDY.value]()


if __name__ == "__main__":
    app.run(main)
