"""Training on pairs: each order's store against one that its user has never ordered from."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from reco_core.data.negatives import NegativeSampler
from reco_core.data.orders import Orders
from reco_core.errors import UserError
from reco_core.models.base import Arrays, Stage
from reco_core.models.batching import shuffled_stage
from reco_core.settings import Config, default, setting


@dataclasses.dataclass(frozen=True, kw_only=True)
class BprConfig(Config):
    """The DPVP paper's settings."""

    epochs: int | None = default(Config, "epochs", 100)
    batch_size: int | None = default(Config, "batch_size", 1024)
    learning_rate: float | None = default(Config, "learning_rate", 1e-4)
    weight_decay: float = default(Config, "weight_decay", 1e-5)
    dim: int = setting(100, "Width of the embeddings.", low=1, high=4096)


class Pairs(NamedTuple):
    user: Any
    """int32 [B]."""
    store: Any
    """int32 [B, 2]: the store ordered from, then the negative."""
    hour: Any
    """int32 [B]."""
    where: Any
    """bool [B], False on padding."""


def bpr_stage(
    log: Orders,
    config: Config,
    graph: Arrays,
    extend: Callable[[Pairs], Arrays] = lambda pairs: pairs,
) -> Stage:
    """A pair for each order whose user has a store left to try. `extend` adds to each batch."""
    sampler = NegativeSampler(log)
    usable = np.flatnonzero(sampler.unvisited[log.user] > 0)
    if not len(usable):
        raise UserError(
            "every user has ordered from every store, so this model has no negatives to learn "
            "from; use the default --model"
        )

    def build(rows: np.ndarray, where: np.ndarray, rng: np.random.Generator) -> Arrays:
        orders = usable[rows]
        user = log.user[orders]
        store = np.column_stack([log.store[orders], sampler.draw(user, rng)])
        return extend(Pairs(user, store, log.hour[orders], where))

    assert config.batch_size is not None
    return shuffled_stage("bpr", len(usable), config.batch_size, build, graph=graph)
