"""The settings of `gloie_plus`, and the rules by which they follow a log's size."""

import dataclasses
from typing import Self

import numpy as np

from reco_core.data.orders import Orders
from reco_core.data.periods import DAY
from reco_core.settings import Config, default, setting

LEAST_STEPS = 800
"""A small log gets more epochs, until it has had this many steps."""
GRAPH_ITEMS = 20_000
"""Each step propagates the whole catalogue, so a larger one gets no graph."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class PlusConfig(Config):
    learning_rate: float | None = default(Config, "learning_rate", 0.01)
    weight_decay: float | None = default(Config, "weight_decay", None)  # type: ignore[assignment]
    dim: int = setting(64, "Width of an item's embedding.", low=1)
    hidden: int = setting(32, "Width of the local model's layers.", low=1)
    dropout: float | None = setting(
        None, "Share of the pooled history that training drops.", low=0, high=0.9
    )
    prior: float | None = setting(
        None, "Precision of the Gaussian prior on item embeddings; 0 for none.", low=0
    )
    sampled_items: int | None = setting(
        None, "Items drawn in each step to stand for the catalogue.", low=1
    )
    window: int = setting(2048, "Most order lines of a user's history that are read.", low=1)
    real_time: bool = setting(True, "Use the time between orders, where the log has it.")
    trend_days: float | None = setting(
        None,
        "Shortest half-life of popularity, in days; the others are 4 and 16 times it.",
        low=0.01,
    )
    drift: bool = setting(True, "Tell training how old each example is, and favour recent ones.")
    every_prefix: bool = setting(True, "Train on all of a user's baskets, not only the last.")
    local_model: bool = setting(True, "Score the user's own items with the local model.")
    global_model: bool = setting(True, "Match the pooled history against item embeddings.")
    tweedie: float = setting(
        0.0, "Weight of a Tweedie loss on the decayed sum of the next baskets.", low=0
    )
    neighbours: int | None = setting(
        None, "Neighbours of each item in the co-occurrence graph; 0 for no graph.", low=0
    )

    leads: int = setting(8, "Followers of each item, and as many companions; 0 for none.", low=0)
    cycles: bool = setting(True, "Compare the time since a purchase with its usual gaps and hours.")

    def sized_for(self, log: Orders, *, examples: float, lines: int) -> Self:
        """Fills in what was left open, from an epoch's examples and the lines of all targets."""
        sized = self.fill(
            batch_size=int(np.clip(2 ** round(np.log2(examples / 256 + 1)), 64, 1024)),
            sampled_items=int(np.clip(len(log.items) // 4, 512, 2048)),
            prior=float(np.clip(round(2000 * len(log.items) / lines), 10, 200)),
            neighbours=16 * (bool(lines < 100 * len(log.items)) and len(log.items) <= GRAPH_ITEMS),
            dropout=0.3 if examples < 100_000 else 0.1,
            trend_days=float(np.clip((log.end - log.time.min()) / DAY / 32, 1, 7)),
        )
        steps = max(examples / (sized.batch_size or 1), 1)
        return sized.fill(
            epochs=int(np.clip(np.ceil(LEAST_STEPS / steps), 4, 12)),
            weight_decay=round(min(40 / steps, 5.0), 4),
        )
