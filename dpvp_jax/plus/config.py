"""The settings of `dpvp_plus`, and how those left open follow the size of the log."""

import dataclasses

import numpy as np

from reco_core.data.orders import Orders
from reco_core.data.periods import DAY
from reco_core.ops.padding import bucket
from reco_core.settings import Config, default, setting

_BY_SIZE = " Default: by the log's size."
MOST_EXAMPLES = 200_000
"""An epoch of a larger log is a random sample of this many orders."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class PlusConfig(Config):
    learning_rate: float | None = default(Config, "learning_rate", 0.01)
    embedding_prior: float = setting(25.0, "Precision of the prior on embeddings.", low=0)
    layer_prior: float = setting(4.0, "Precision of the prior on the layers' weights.", low=0)
    folds: int = setting(
        5, "Groups of users; each trains on a graph of the others. 1 leaks targets.", low=1, high=50
    )
    horizon_days: float | None = setting(
        None, "Longest time from a history's end to its target." + _BY_SIZE, low=0, high=3650
    )
    slots: int | None = setting(
        None, "Most stores in a history that is trained on." + _BY_SIZE, low=1, high=4096
    )
    candidates: int = setting(1024, "Stores sampled for a training step's softmax.", low=2)
    rank: int | None = setting(
        None, "Eigenvectors of the co-order graph; 0 for none." + _BY_SIZE, low=0, high=1024
    )
    areas: int | None = setting(
        None, "Soft clusters of users in that graph; 0 for none." + _BY_SIZE, low=0, high=4096
    )
    hops: int = setting(0, "Hops of learned store embeddings over that graph.", low=0, high=8)
    dishes: int | None = setting(
        None, "Latest order lines of a user that are read; 0 for none." + _BY_SIZE, low=0, high=1024
    )
    dim: int = setting(32, "Width of the learned embeddings.", low=1, high=1024)
    hidden: int = setting(48, "Width of the hidden layers.", low=2, high=1024)
    time_of_day: bool = setting(True, "Use the hour, the period and the kind of day.")
    time_gate: bool = setting(True, "Learn which periods count; otherwise only the query's does.")
    recency: bool = setting(True, "Use how long ago orders were placed, and their sequence.")

    def sized(self, log: Orders) -> "PlusConfig":
        """These settings, with every open one filled in from the training log."""
        orders = np.diff(log.user_starts)
        examples = int(np.clip(len(log) - np.count_nonzero(orders), 1, MOST_EXAMPLES))
        stores = np.diff(log.counts("user", "store").indptr)
        lines = np.bincount(log.user[log.line_order], minlength=len(log.users))
        # Users count by their orders, but none for more than the top hundredth do.
        weights = np.minimum(orders, np.quantile(orders[orders > 0], 0.99, method="lower"))
        most_stores = np.quantile(stores, 0.9, weights=weights, method="inverted_cdf")
        usual_lines = np.quantile(lines, 0.5, weights=weights, method="inverted_cdf")
        rank = min(bucket(len(log.stores) // 50, least=16), 128)
        batch_size = self.batch_size or min(bucket(examples // 64, least=32), 256)
        config = self.fill(
            batch_size=batch_size,
            epochs=int(np.clip(round(300 * batch_size / examples), 3, 8)),
            horizon_days=float(np.clip((log.end - log.time.min()) / DAY / 8, 1, 14)),
            slots=min(bucket(int(most_stores)), 256),
            rank=rank,
            areas=min(rank, len(log.stores)),
            dishes=min(bucket(int(usual_lines)), 128),
        )
        return config.replace(
            areas=config.areas if config.rank else 0, dishes=config.dishes if log.items else 0
        )
